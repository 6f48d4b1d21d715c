//! Calling, transforming and fusing small kernels.

use std::sync::{Arc, Mutex};

use tracelo::kernels::{Int4Blocks, Int8Channels};

use super::*;

fn applied(output: &Output, y: Array) -> Array {
    output.as_ref().map_or(y.clone(), |output| output.call(&y))
}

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
        assert_eq!(FuseOptions::default().report(mapped, &x).unwrap().is_empty(), size == 1);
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
fn packed_arrays_have_parts_and_only_their_own_rules() {
    let w = Int8Channels::quantize(&[[127f32, -2.], [63.6, 254.]].into(), 0);
    assert_eq!(
        floats(&unpack(&pack(Int8Channels, unpack(&w).unwrap())).unwrap()),
        [127., -1., 64., 127., 1., 2.]
    );
    assert_eq!(floats(&ones(2, DType::F32).matmul(&w)), [191., 252.]);
    let nibbles = Int4Blocks::quantize(&[[7f32], [-3.2], [-14.], [4.]].into(), 2);
    assert_eq!(floats(&decode(&nibbles)), [7., -3., -14., 4.]);
    says(unpack(&1f32.into()), &["ordinary", file!()]);
    says(pack(Int8Channels, [Array::from(1f32)]).check(), &["not the parts", file!()]);
    says(w.astype(DType::F32).check(), &["stablehlo.convert", file!()]);
    says(w.sin().check(), &["no rule for stablehlo.sine", file!()]);
    says(
        Int4Blocks::quantize(&ones([2, 2], DType::F32), 2).matmul(&w).check(),
        &["two fusible dtypes", "dot_general"],
    );
    let carried = jit(|w: Array| fori_loop(0, 2, w, |i, w| cond(i.gt(0), || w.clone(), || w.clone())));
    assert_eq!(floats(&decode(&carried.call(w.clone()).unwrap())), floats(&decode(&w)));
}

#[test]
fn a_physicalized_fusible_is_still_a_fusible() {
    let w = Int8Channels::quantize(&[1f32].into(), 0);
    let k = fusible(|w: Fusion, _: Output| decode(&w.call()) + 1);
    let text = |f: &dyn Fn(&Array) -> Array| jit(|w| f(&w)).trace(&w).unwrap().to_string();
    let (once, twice) = (|w: &Array| k.call(w), |w: &Array| k.call(w) + k.call(w));
    assert!(text(&once).contains("tracelo.pack") && text(&once).contains("tracelo.unpack"));
    assert!(
        !text(&physicalize(once)).contains("pack") && text(&physicalize(once)).contains("tracelo.fusible")
    );
    assert_close(&fuse(physicalize(once))(&w), &[2f32].into());
    assert!(!text(&fuse(twice)).contains("pack"));
    assert!(text(&FuseOptions::default().without_physicalizing().fuse(twice)).contains("tracelo.pack"));
}

#[test]
fn a_body_in_shard_map_sees_shards_and_may_use_collectives() {
    let total = fusible(|x: Fusion, _: Output| {
        assert_eq!(x.shape(), [2]);
        tracelo::sharding::psum(&(2 * x.call()).sum(..), "x")
    });
    let mesh = crate::sharding::line(&crate::sharding::devices(2));
    let mapped =
        tracelo::sharding::shard_map(|x: &Array| total.call(x), &mesh, tracelo::spec!["x"], tracelo::spec![]);
    assert_eq!(floats(&value_and_grad(mapped)(&ones(4, DType::F32))), [8., 2., 2., 2., 2.]);
}
