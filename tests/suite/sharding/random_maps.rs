//! Random nestings of maps, collectives, control flow and transformations, against JAX.

use std::collections::BTreeSet;

use serde::Serialize;
use tracelo::sharding::{
    ShardMap, all_gather, all_to_all, axis_index, pmean, ppermute, psum, psum_scatter, pvary,
};

use super::*;
use crate::support::{Seeded, in_project, oracle_python, succeed};

type Axes = Vec<&'static str>;

const COMBINATIONS: &[&str] = &["multiply", "add", "custom_jvp", "cond"];
const UNARY: &[&str] = &["custom_vjp", "ones_like"];
const ALONG_AXES: &[&str] =
    &["psum", "pmean", "pvary", "axis_index", "all_gather", "psum_scatter", "all_to_all", "ppermute"];
/// The ops whose second operand is a function of the first.
const TRANSFORMATIONS: &[&str] = &["grad", "jvp", "vmap", "scan", "checkpoint", "jit"];

/// An expression. All the vectors in it have one length, but for those inside a map.
#[derive(Debug, Serialize)]
struct Node {
    op: &'static str,
    axes: Axes,
    number: usize,
    operands: Vec<Node>,
}

/// What surrounds an expression that is being made up.
#[derive(Clone, Default)]
struct Place {
    manual: Axes,
    in_forward_mode: bool,
}

impl Node {
    fn random(random: &mut Seeded, place: &Place, depth: usize) -> Self {
        let free: Axes = ["x", "y"].into_iter().filter(|axis| !place.manual.contains(axis)).collect();
        let ops: &[&[&str]] = match (place.manual.is_empty(), free.is_empty(), depth) {
            (true, _, ..=3) => &[&["shard_map"]],
            (true, ..) => &[&["grad"], &["grad"], TRANSFORMATIONS, &["shard_map"]],
            (.., 0) => &[&["variable"]],
            (_, false, 2..) if random.below(2) == 0 => &[&["shard_map"]],
            _ => &[
                COMBINATIONS,
                COMBINATIONS,
                UNARY,
                ALONG_AXES,
                ALONG_AXES,
                TRANSFORMATIONS,
                &["grad", "shared_grad"],
            ],
        };
        let ops = random.pick(ops);
        let op = Some(random.pick(ops))
            .filter(|&op| op != "custom_vjp" || !place.in_forward_mode)
            .unwrap_or("psum");
        let choice = if op == "shard_map" { &free } else { &place.manual };
        let mut axes = choice.clone();
        axes.sort();
        if axes.len() == 2 && random.below(3) < 1 + usize::from(op != "shard_map") {
            axes.remove(random.below(2));
        }
        let mut inside = place.clone();
        inside.in_forward_mode |= op == "jvp";
        inside.manual.extend(axes.iter().filter(|_| op == "shard_map"));
        let mut operands = Vec::new();
        if op != "variable" {
            let is_unary = UNARY.contains(&op) || ALONG_AXES.contains(&op);
            operands.push(match place.manual.is_empty() {
                true => Self { op: "variable", axes: Axes::new(), number: 0, operands: Vec::new() },
                false => Self::random(random, place, if is_unary { depth - 1 } else { (depth - 1).min(1) }),
            });
            let depth = if op == "shard_map" && place.manual.is_empty() { 3 } else { depth - 1 };
            operands.extend((!is_unary).then(|| Self::random(random, &inside, depth)));
        }
        if op == "scan" {
            // A carry may start shared and become varying, unless a derivative in the loop depends on how it varies.
            let differentiates = operands[1].ops().iter().any(|op| op.ends_with("grad"));
            axes = if differentiates { place.manual.clone() } else { Axes::new() };
        }
        Self { op, axes, number: random.below(60), operands }
    }

    fn ops(&self) -> BTreeSet<&'static str> {
        self.operands.iter().flat_map(Self::ops).chain([self.op]).collect()
    }

    fn evaluate(&self, mesh: &Mesh, scope: &[Array]) -> Array {
        if self.op == "variable" {
            return scope[scope.len() - 1 - self.number % scope.len()].clone();
        }
        let (x, axes, count) = (self.operands[0].evaluate(mesh, scope), &self.axes[..], parts(&self.axes));
        let second = || self.operands[1].evaluate(mesh, scope);
        let body =
            |value: &Array| self.operands[1].evaluate(mesh, &[scope, std::slice::from_ref(value)].concat());
        match self.op {
            "multiply" => x.sin() * second(),
            "add" => x + second(),
            "custom_jvp" => {
                let rule =
                    |(x, y): &(Array, Array), _: &Array, (dx, dy): &(Array, Array)| y.cos() * dx + 2 * x * dy;
                custom_jvp(|(x, y): &(Array, Array)| x * y, rule)(&(x, second()))
            }
            "cond" => {
                let y = second();
                cond(x.get(0).gt(0), || y.sin(), || &x * &y)
            }
            "custom_vjp" => custom_vjp(|x: &Array| (x.clone(), ()), |(), cotangent| cotangent.tanh())(&x),
            "ones_like" => x.ones_like(),
            "psum" => psum(&x, axes),
            "pmean" => pmean(&x, axes),
            "pvary" => pvary(&x, axes),
            "axis_index" => x + axis_index(axes),
            "all_gather" => {
                let rows = all_gather(&x, axes, 0).reshape([count, x.size()]);
                (rows * arange(1..count + 1).expand_dims(1)).sum(0)
            }
            "psum_scatter" => psum_scatter(&x, axes, 0).tile(count),
            "all_to_all" => all_to_all(&x, axes, 0, 0),
            "ppermute" => {
                let pairs: Vec<_> = (self.number % 2..count).map(|from| (from, (from + 1) % count)).collect();
                ppermute(&x, axes, &pairs)
            }
            "grad" => grad(|value: &Array| (body(value) * value.get(0)).sin().sum(..))(&x),
            "shared_grad" => grad(|value: &Array| pmean(&body(value).sin().sum(..), axes))(&x),
            "jvp" => jvp(body, &x, &x.cos()).1,
            "vmap" => vmap(body)(&stack([&x, &(&x * 0.5)], 0)).sum(0),
            "scan" => {
                let start = if axes.is_empty() { x } else { pvary(&x, axes) };
                scan_steps(start, 2, |carry| (body(&carry), ())).0
            }
            "checkpoint" => checkpoint(body)(&x),
            "jit" => jit(|value: Array| body(&value)).apply(x),
            "shard_map" => self.map(mesh, &scope[scope.len() - 1], &x),
            op => unreachable!("{op}"),
        }
    }

    /// The body sees `outer`, which it captures, and parts of `x` that are split in each way. Its result is summed along
    /// the axes that its spec leaves out.
    fn map(&self, mesh: &Mesh, outer: &Array, x: &Array) -> Array {
        let (axes, length) = (&self.axes[..], x.size() / parts(&self.axes));
        let (kept, summed) = axes.split_at(self.number % (axes.len() + 1));
        let local = |shards: &(Array, Array, Array, Array)| {
            let result =
                self.operands[1].evaluate(mesh, &[vec![outer.get(..length)], shards.leaves()].concat());
            if summed.is_empty() { result } else { psum(&result, summed) }
        };
        let splits = [&[], &axes[..1], &axes[axes.len() - 1..], axes];
        let map = ShardMap::new(mesh, splits.map(|split| spec![split]), spec![kept]).manual_axes(axes);
        map.of(local)(&splits.map(|split| x.get(..length * parts(split))).into()).tile(parts(summed))
    }
}

fn parts(axes: &[&str]) -> usize {
    axes.iter().map(|&axis| if axis == "x" { 3 } else { 2 }).product()
}

#[test]
fn random_maps_and_their_derivatives_agree_with_jax() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let mut random = Seeded(setting("PROPTEST_RNG_SEED", 0));
    let program = |_| {
        let depth = 3 + random.below(3);
        Node::random(&mut random, &Place::default(), depth)
    };
    let programs: Vec<Node> = (0..setting("PROPTEST_CASES", 60)).map(program).collect();
    let seen: BTreeSet<_> = programs.iter().flat_map(Node::ops).collect();
    assert!([COMBINATIONS, UNARY, ALONG_AXES, TRANSFORMATIONS].concat().iter().all(|op| seen.contains(op)));

    let (x, file) = (noise(0, &[36]), tempfile::NamedTempFile::new().unwrap());
    let cases = serde_json::json!({"input": x.to_vec::<f64>().unwrap(), "programs": programs});
    std::fs::write(&file, cases.to_string()).unwrap();
    succeed(oracle_python().arg(in_project("tests/oracle/random_maps.py")).arg(file.path()));
    let expected: Vec<[Vec<f64>; 2]> = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    assert_eq!(expected.len(), programs.len());

    let mesh = Mesh::new(&devices(6), [3, 2], &["x", "y"]).unwrap();
    let mut options = tracelo::CompileOptions::default();
    options.engine = tracelo::Engine::Interpreter;
    for (program, [want, nearby]) in programs.iter().zip(expected) {
        let got = jit(|x: Array| program.evaluate(&mesh, &[x])).with_options(options.clone()).call(x.clone());
        let got =
            got.and_then(|it| it.to_vec::<f64>()).unwrap_or_else(|error| panic!("{error}\n{program:?}"));
        let scale = want.iter().fold(1f64, |most, value| most.max(value.abs()));
        let magnified = want.iter().zip(nearby).fold(0f64, |most, (a, b)| most.max((a - b).abs()));
        let is_close =
            got.iter().zip(&want).all(|(got, want)| (got - want).abs() <= 1e-11 * scale + magnified);
        assert!(is_close && got.len() == want.len(), "{got:?}\nis not\n{want:?}\nfor {program:?}");
    }
}
