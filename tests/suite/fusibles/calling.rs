//! Calling, transforming and fusing small kernels.

use std::sync::{Arc, Mutex};

use super::*;

fn product() -> Fusible<(Array, Array), Array> {
    fusible(|(x, y): (Fusion, Fusion), output: Output| applied(&output, x.call() * y.call()))
}

#[test]
fn a_call_is_one_op_whose_captures_come_first() {
    let runs = Arc::new(Mutex::new(Vec::new()));
    let f = |(x, scale): &(Array, Array)| {
        let (scale, runs, offset) = (scale.clone(), runs.clone(), 1);
        let body = move |x: FusionTree<[Array; 1]>, output: Output| {
            runs.lock().unwrap().push(output.as_ref().map(|it| format!("{it:?}")));
            applied(&output, x.get(|x| &x[0]).call() * &scale + offset)
        };
        fusible(body).named("scaled").call(std::array::from_ref(x)).sum(..)
    };
    let (argument, compiled) = ((Array::from([1f32, 2.]), Array::from(3f32)), jit(|it| f(&it)));
    let traced = compiled.trace(&argument).unwrap().to_string();
    assert!(
        traced.contains("\"tracelo.fusible\"(%arg1, %arg0)") && traced.contains("captured = 1"),
        "{traced}"
    );
    assert!(!compiled.lower(&argument).unwrap().to_string().contains("tracelo."));
    assert_eq!(floats(&compiled.call(argument.clone()).unwrap()), [11.]);
    assert_eq!(*runs.lock().unwrap(), [None]);
    assert_eq!(floats(&fuse(f)(&argument)), [11.]);
    assert_eq!(runs.lock().unwrap()[2].as_deref(), Some("OutputFusion([([2], F32)] -> [([], F32)])"));
    assert_eq!(
        floats(&(f(&argument), grad(f)(&argument), grad(fuse(f))(&argument))),
        [11., 3., 3., 3., 3., 3., 3.]
    );
}

#[test]
fn fusibles_are_differentiated_and_mapped() {
    let (k, at) = (product(), (Array::from(2f32), Array::from(3f32)));
    assert_eq!(floats(&value_and_grad(|it| k.call(it))(&at)), [6., 3., 2.]);
    assert_eq!(floats(&grad(|it: &(Array, Array)| k.call(it) + &it.0)(&at)), [4., 2.]);
    let forward = jit(|(x, y): (Array, Array)| jvp(|x| k.call(&(x.clone(), y.clone())), &x, &x));
    assert!(!forward.lower(&at).unwrap().to_string().contains("constant"));
    assert_eq!(floats(&forward.call(at).unwrap()), [6., 6.]);
    let mapped = |x: &Array| vmap(|x: &Array| k.call(&(x.clone(), 4f32.into())))(x) + 1;
    for size in [0, 1, 3] {
        let x = noise(0, &[size, 2]);
        [mapped(&x), fuse(mapped)(&x)].iter().for_each(|y| assert_close(y, &(&x * 4 + 1)));
        assert_eq!(FuseOptions::default().report(mapped, &x).unwrap().len(), 0);
    }
}

#[test]
fn fusibles_work_in_control_flow_and_derivative_rules() {
    let k = product();
    let (plain, fused) =
        (|it: &(Array, Array)| k.call(it), fuse(|it: &(Array, Array)| -k.call(&(-&it.0, it.1.clone()))));
    for times in [&plain as &dyn Fn(&(Array, Array)) -> Array, &fused] {
        let square = |x: &Array| times(&(x.clone(), x.clone()));
        let by_jvp = custom_jvp(square, |x, _, dx| times(&(2 * x, dx.clone())));
        let by_vjp = custom_vjp(|x: &Array| (square(x), x.clone()), |x, dy| times(&(2 * x, dy.clone())));
        let looped = |x: &Array| {
            scan_steps(x.clone(), 1, |x| (cond(x.gt(0), || checkpoint(square)(&x), || -&x), ())).0
        };
        let powers = jit(|x: Array| while_loop(x, |x| x.lt(50), |x| square(&x)));
        assert_eq!(floats(&powers.call(3f32.into()).unwrap()), [81.]);
        let all = jit(|x: Array| {
            (grad(&by_jvp)(&x), grad(&by_vjp)(&x), grad(looped)(&x), vmap(square)(&x.ravel()))
        });
        assert_eq!(floats(&all.call(3f32.into()).unwrap()), [6., 6., 6., 9.]);
    }
}

#[test]
fn groups_are_fused_apart_and_come_back_in_order() {
    let k = fusible(|x: Fusion, (a, (b, c)): (Output, (Output, Output))| {
        assert!(b.is_none());
        (applied(&a, x.call() + 1), (x.call() + 2, applied(&c, x.call() + 3)))
    });
    let f = fuse(|x: &Array| {
        let (a, (b, c)) = k.call(x);
        (b, (&a * 2, &a + &a + x), c * 10, x - 1)
    });
    assert_eq!(floats(&f(&1f32.into())), [3., 4., 5., 40., 0.]);
    let mixed = fuse(|x: &Array| Some(k.call(x)).map(|(a, (_, c))| a + c).unwrap());
    says(mixed(&1f32.into()).check(), &["groups 0 and 2", "stablehlo.add", file!()]);
    let misfit = fusible(|x: Fusion, _: [Output; 2]| vec![x.call()]);
    says(jit(|x| misfit.call(&x)).call(1.into()), &["2 entries"]);
}

#[test]
fn fuse_finds_the_first_fusible_that_it_can_reach() {
    let (x, double) = (Array::from(3f32), fusible(|x: Fusion, _: Output| x.call() * 2));
    assert_eq!(floats(&fuse(|x| double.call(x) * 10)(&x)), [60.]);
    assert_eq!(
        floats(&fuse(|x: &Array| product().call(&(jit(|x| double.call(&x)).apply(x.clone()), x + 1)))(&x)),
        [24.]
    );
    assert_eq!(floats(&fuse(|x| (double.call(x), x + 1).1)(&x)), [4.]);
    assert_eq!(
        floats(&fuse(|x| double.call(x).astype(DType::BF16).astype(DType::F32))(&128.25f32.into())),
        [256.]
    );
    says(fuse(|x: &Array| x + 1)(&x).check(), &["calls a fusible"]);
    says(
        fuse(|x: &Array| fori_loop(0, 2, x.clone(), |_, x| double.call(&x)))(&x).check(),
        &["stablehlo.while", file!()],
    );
    let broken = fusible(|x: Fusion, _: Output| x.call().reshape(7)).named("broken");
    says(broken.call(&x).check(), &["\"broken\"", file!()]);
    let wrong = fusible(|x: Fusion, output: Output| output.map_or(x.call(), |it| it.call(&x.call().ravel())));
    says(fuse(|x| wrong.call(x) + 1)(&x).check(), &["takes (f32[]), not (f32[1])"]);
}

#[test]
fn effects_run_once_and_in_order() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let seen = log.clone();
    let record = move |x: &Array| {
        seen.lock().unwrap().push(x.item::<i32>()?);
        Ok(x + 1)
    };
    let note = Arc::new(Callback::new(record).ordered());
    let inner = note.clone();
    let k = fusible(move |x: Fusion, _: Output| inner.io(&x.call(), &(x.call() + x.call())));
    let f = |x: &Array| {
        k.call(&note.io(x, x));
        note.io(x, &(x + 8)) * 2
    };
    assert_eq!(floats(&jit(|x: Array| (f(&x), fuse(f)(&x))).call(1.into()).unwrap()), [20., 20.]);
    assert_eq!(*log.lock().unwrap(), [1, 4, 9, 1, 4, 9]);
}

#[test]
fn a_body_in_shard_map_sees_shards_and_may_use_collectives() {
    let total = fusible(|x: Fusion, _: Output| {
        assert_eq!(x.shape(), [2]);
        tracelo::sharding::psum(&(2 * x.call()).sum(..), "x")
    });
    let mesh = crate::sharding::line(&crate::sharding::devices(2));
    let (plain, fused) = (|x: &Array| total.call(x), fuse(|x: &Array| total.call(&(x * 2)) / 2));
    for body in [&plain as &dyn Fn(&Array) -> Array, &fused] {
        let mapped = shard_map(body, &mesh, spec!["x"], spec![]);
        assert_eq!(floats(&value_and_grad(mapped)(&ones(4, DType::F32))), [8., 2., 2., 2., 2.]);
    }
}

#[test]
fn a_dead_fusible_does_not_run_and_is_no_error_even_in_a_cached_jit() {
    let k = fusible(|x: Fusion, _: Output| x.call().sin());
    let inner = jit(|x: Array| (k.call(&x), x + 1).1);
    for _first_traced_and_then_cached in 0..2 {
        assert!(!lowered(fuse(|x: &Array| inner.apply(x.clone())), &1f32.into()).contains("sine"));
    }
}

#[test]
fn a_fusion_holds_just_what_its_operand_needs() {
    let k = fusible(|(x, y, _): (Fusion, Fusion, Fusion), _: Output| {
        assert_eq!((x.shape(), y.dtype()), (&[8][..], DType::F32));
        tiles(8, 2, |tile| x.tile(tile) + y.tile(tile))
    });
    let f = |(x, unused): &(Array, Array)| {
        Some(x.sin()).map(|it| k.call(&(it.exp(), it.tanh(), unused.cos()))).unwrap()
    };
    let text = lowered(fuse(f), &(noise(0, &[8]), noise(1, &[8])));
    let sines: Vec<&str> = text.lines().filter(|line| line.contains("stablehlo.sine")).collect();
    assert!(sines.len() == 2 && sines.iter().all(|line| line.ends_with("tensor<2xf32>")), "{text}");
    assert!(!text.contains("cosine") && text.matches("%arg1").count() == 1, "{text}");
}

#[test]
fn a_fusion_tells_whether_its_tiles_are_computed() {
    let k = fusible(|inputs: [Fusion; 2], _: Output| Array::from(inputs.map(|it| it.is_computed())));
    let f = |x: &Array| k.call(&[x.clone(), x.sin()]);
    assert_eq!(floats(&[f(&1f32.into()), fuse(f)(&1f32.into())]), [0., 0., 0., 1.]);
}

#[test]
fn a_mapped_kernel_still_fuses_its_inputs_and_outputs() {
    let f = |(x, y, gains): &(Array, Array, Array)| {
        let element = |(x, gain): &(Array, Array)| {
            let gain = gain.clone();
            let k = fusible(move |(x, y): (Fusion, Fusion), _: (Output, Output)| {
                (tiles(x.shape(), 2, |tile| x.tile(tile) * y.tile(tile) * &gain), x.call().sum(..))
            });
            k.call(&(x.sin(), y.clone()))
        };
        let row = |x: &Array| vmap(element)(&(x.clone(), gains.clone()));
        let (products, sums) = vmap_axes(row, 1, 0)(x);
        (products.tanh(), sums * gains)
    };
    let at = (noise(0, &[3, 4, 5]), noise(1, &[5]), noise(2, &[3]));
    let (fused, sines) = (FuseOptions::default().strict().fuse(f), at.0.swapaxes(0, 1).sin());
    let (products, sums) = jit(|it| fused(&it)).call(at.clone()).unwrap();
    assert_close(&products, &(&sines * &at.1 * at.2.expand_dims(1)).tanh());
    assert_close(&sums, &(sines.sum(2) * &at.2));
    let text = lowered(&fused, &at);
    let is_whole = |line: &str| (line.contains("sine") || line.contains("tanh")) && line.contains("x4x");
    assert!(!text.lines().any(is_whole), "{text}");
}

#[test]
fn inputs_and_groups_may_be_arrays_and_options() {
    let k = fusible(|([x, y], gain): ([Fusion; 2], Option<Fusion>), [first, second]: [Output; 2]| {
        [applied(&first, x.call()), applied(&second, gain.map_or(y.call(), |gain| y.call() * gain.call()))]
    });
    let f = fuse(|it: &([Array; 2], Option<Array>)| k.call(it).map(|y| y + 1));
    assert_eq!(floats(&f(&([2.into(), 3.into()], Some(10.into())))), [3., 31.]);
    assert_eq!(floats(&f(&([2.into(), 3.into()], None))), [3., 4.]);
    says(Tile::new([0], -1).of(&arange(0..3)).check(), &["negative", file!()]);
}
