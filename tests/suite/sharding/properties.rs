//! Seeded random programs under random shardings give the values that they give on one device.

use tracelo::{CompileOptions, Engine};

use super::*;
use crate::random_programs::Program;
use crate::support::{Choices, for_all};

/// Functions that take and return [8, 8] arrays, which every mesh divides.
const STEPS: &[fn(&Array, &Array) -> Array] = &[
    |a, b| (a * b).tanh() + a,
    |a, b| a.matmul(b) / 8,
    |a, b| a.t().matmul(&b.t()).sin(),
    |a, b| a.sum(0) / 8 + b.max(KeepDims(1)),
    |a, b| a * b.mean(..) + (1 + a / 16).prod(1),
    |a, b| a.reshape([4, 2, 8]).transpose([1, 2, 0]).reshape([8, 8]) - b,
    |a, b| a.reshape([2, 32]).sin().reshape([16, 4]).reshape([8, 8]) * b,
    |a, b| concatenate([a.get(..3), b.get(3..)], 0),
    |a, b| a.flip(1) + b.get((.., 1..)).pad(&[(0, 0), (1, 0)], 1),
    |a, b| a.sort(1) + b.cumsum(0) / 4,
    |a, b| a.get(b.argmax(1)),
    |a, b| a.take_along_axis(&b.argsort(1), 1),
    |a, b| a.at(arange(0..8) % 3).add(b),
    |a, b| einsum("ij,ik->ijk", [a, b]).sin().sum(1) / 4,
    |a, b| nn::softmax(a, 0) + b * eye(8, DType::F64),
    |a, b| {
        a.reshape([8, 8, 1, 1])
            .conv(&b.reshape([8, 8, 1, 1]), &Conv::new().layout("NCHW", "OIHW", "NCHW"))
            .reshape([8, 8])
            / 4
    },
    |a, b| fori_loop(0, 2, a.clone(), |_, x| x.t().matmul(b).tanh()),
    |a, b| scan(b.get(0), a, |carry, row| ((&carry * &row).sin(), carry + row)).1,
    |a, b| cond(a.sum(..).gt(0.123), || a + b, || b.t()),
];

fn random_mesh(random: &mut Choices) -> Mesh {
    let shape = random.pick(&[&[2][..], &[4], &[2, 2], &[8], &[2, 4], &[4, 2], &[2, 2, 2]]);
    Mesh::new(&devices(shape.iter().product()), shape, &["a", "b", "c"][..shape.len()]).unwrap()
}

fn random_sharding(random: &mut Choices, mesh: &Mesh, rank: usize) -> Sharding {
    let (names, mut entries) = (mesh.axis_names(), vec![Vec::new(); rank + 1]);
    random
        .permutation(names.len())
        .into_iter()
        .for_each(|axis| entries[random.below(rank + 1)].push(names[axis]));
    mesh.sharding(entries[..rank].iter().fold(spec![], |spec, entry| spec.then(&entry[..]))).unwrap()
}

fn options(is_compiled: bool) -> CompileOptions {
    let mut options = CompileOptions::default();
    options.engine = if is_compiled { Engine::Jit } else { Engine::Interpreter };
    options
}

#[test]
fn formulas_and_their_gradients_do_not_depend_on_shardings() {
    for_all(40, |random| {
        let (is_compiled, seed) = (random.below(5) == 4, random.data.below(1000) as u64);
        let (mesh, mut steps) = (random_mesh(random), Vec::new());
        for known in 2..4 + random.below(4) {
            let constraint = (random.below(2) == 0).then(|| random_sharding(random, &mesh, 2));
            steps.push((random.below(STEPS.len()), known - 1, random.below(known), constraint));
        }
        let run = |is_sharded: bool, inputs: Vec<Array>| {
            let formula = |inputs: &Vec<Array>| {
                let mut known = inputs.clone();
                for (step, a, b, constraint) in &steps {
                    let next = STEPS[*step](&known[*a], &known[*b]);
                    let constraint = constraint.as_ref().filter(|_| is_sharded);
                    known.push(constraint.map_or(next.clone(), |it| with_sharding_constraint(&next, it)));
                }
                known.pop().unwrap()
            };
            let both = |x: Vec<Array>| (formula(&x), grad(|x| formula(x).sin().sum(..))(&x));
            jit(both).with_options(options(is_sharded && is_compiled)).call(inputs).unwrap()
        };
        let inputs = vec![noise(seed, &[8, 8]), noise(seed + 1000, &[8, 8])];
        let sharded = inputs.map_leaves(|x| device_put(x, &random_sharding(random, &mesh, 2)));
        println!("{steps:?}");
        assert_close(&run(true, sharded), &run(false, inputs));
    });
}

/// These modules have every op and dtype, and extents that the mesh often does not divide.
#[test]
fn modules_do_not_depend_on_shardings() {
    for_all(60, |random| {
        let (is_compiled, (inputs, text)) = (random.below(5) == 4, Program::random(random));
        let (mesh, module) = (random_mesh(random), tracelo::Module::parse("random", &text).unwrap());
        let inputs = crate::random_programs::run(&inputs, Engine::Interpreter, Vec::new()).unwrap();
        let expected = crate::random_programs::run(&text, Engine::Interpreter, inputs.clone()).unwrap();
        let [before, after] = [&inputs, &expected]
            .map(|all| all.iter().map(|x| random_sharding(random, &mesh, x.ndim())).collect::<Vec<_>>());
        let constrain = |all: &[Array], to: &[Sharding]| -> Vec<Array> {
            all.iter().zip(to).map(|(x, to)| with_sharding_constraint(x, to)).collect()
        };
        let sharded = jit(|x: Vec<Array>| constrain(&module.call(&constrain(&x, &before)), &after));
        for (got, want) in
            sharded.with_options(options(is_compiled)).call(inputs).unwrap().iter().zip(&expected)
        {
            let got = device_put(got, &Device::default());
            assert_eq!(crate::random_programs::difference(&got, want), None, "{before:?} {after:?}\n{text}");
        }
    });
}
