//! `jit`, the transformations and the passes change how a function runs, and never what it means.

use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tracelo::host::{debug_callback, pure_callback};
use tracelo::prelude::*;
use tracelo::{CompileOptions, Executable};

/// A setting whose `Hash` is lawful, but the same for every value.
#[derive(Clone, PartialEq)]
struct Rate(f32);

impl Hash for Rate {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Hash)]
struct OnlyHashed(u8);

#[derive(Tree)]
enum Scaled<'a> {
    Owned(Array, #[tree(static)] Rate),
    Shared(Array, #[tree(static)] Rc<Rate>),
    Borrowed(Array, #[tree(static)] &'a Rate),
    Hashed(Array, #[tree(static)] OnlyHashed, #[tree(static)] Vec<&'a str>),
}

#[test]
fn static_fields_are_compared_by_equality() {
    let rates = [2.0, 3.0, f32::NAN, 2.0].map(Rate);
    let scale = jit(|(_, all): ((), Vec<Option<Scaled>>)| match all[0].as_ref().unwrap() {
        Scaled::Owned(x, Rate(rate)) | Scaled::Borrowed(x, Rate(rate)) => x * *rate,
        Scaled::Shared(x, rate) => x * rate.0,
        Scaled::Hashed(x, rate, _) => x * if rate.0 == 0 { f32::NAN } else { rate.0.into() },
    });
    let one = || Array::from(1f32);
    for rate in &rates {
        for scaled in [
            Scaled::Owned(one(), rate.clone()),
            Scaled::Shared(one(), rate.clone().into()),
            Scaled::Borrowed(one(), rate),
            Scaled::Hashed(one(), OnlyHashed(rate.0 as u8), vec!["name"]),
        ] {
            let result = scale.call(((), vec![Some(scaled)])).unwrap().item::<f32>().unwrap();
            assert_eq!(result.to_string(), rate.0.to_string());
        }
    }
    let step =
        |rate: f32| fori_loop(0, 2, Scaled::Owned(one(), Rate(1.0)), |_, _| Scaled::Owned(one(), Rate(rate)));
    assert!(step(1.0).leaves()[0].check().is_ok() && step(2.0).leaves()[0].check().is_err());
}

#[test]
fn weak_arrays_stay_weak() {
    let x = ones(2, DType::BF16);
    let mask = |x: &Array| where_(x.gt(0), 1.0, 0.5);
    let product = jit(|(x, factor): (Array, Array)| x * factor);
    let products = [
        &x * jit(|x: Array| mask(&x)).apply(x.clone()),
        jit(|x: Array| &x * jit(|x: Array| mask(&x)).apply(x.clone())).apply(x.clone()),
        &x * cond(true, || mask(&x), || mask(&x)),
        &x * switch(1, &[&|| mask(&x), &|| mask(&x)]),
        &x * vmap(mask)(&x),
        &x * checkpoint(mask)(&x),
        &x * jvp(mask, &x, &x).0,
        &x * scan((), &x, |(), x| ((), mask(&x))).1,
        product.apply((x.clone(), mask(&x))),
        vmap(|(x, factor): &(Array, Array)| x * factor)(&(x.clone(), mask(&x))),
        scan((), &(x.clone(), mask(&x)), |(), (x, factor)| ((), x * factor)).1,
        vjp(|factor| &x * factor, &mask(&x)).0,
    ];
    assert_eq!(products.map(|product| product.dtype()), [DType::BF16; 12]);
    let strong = ones(2, DType::F32);
    assert_eq!(product.apply((x.clone(), strong.clone())).dtype(), DType::F32);
    assert_eq!((&x * cond(true, || mask(&x), || strong.clone())).dtype(), DType::F32);
}

#[test]
fn a_module_does_not_depend_on_the_first_use_of_its_function() {
    let x = Array::from([1f32, 2.0]);
    let [fresh, used] = [(); 2].map(|()| jit(|x: Array| (x.powi(2) * 3.0 + 1.0).sum(..)));
    grad(|x: &Array| used.apply(x.clone()))(&x).check().unwrap();
    assert_eq!(used.lower(&x).unwrap().to_string(), fresh.lower(&x).unwrap().to_string());
}

#[test]
fn a_mapped_loop_runs_only_on_the_values_that_reach_it() {
    // This loop never ends unless it starts above 0.
    let shrink = |x: &Array| while_loop(x.clone(), |y| y.le(0) | y.gt(1), |y| y / 2);
    let guarded = |x: &Array| cond(x.gt(0), || shrink(x), || -x);
    let nested = |x: &Array| while_loop(x.clone(), |y| y.gt(0), |y| shrink(&y) - 2);
    let run = |function: &dyn Fn(&Array) -> Array, xs: &[f32]| {
        jit(|xs: Array| vmap(function)(&xs))
            .call(Array::new(xs.len(), xs.to_vec()))
            .unwrap()
            .to_vec::<f32>()
            .unwrap()
    };
    assert_eq!(run(&guarded, &[8.0, -3.0, 6.0]), [1.0, 3.0, 0.75]);
    assert_eq!((run(&guarded, &[-1.0, -3.0]), run(&guarded, &[])), (vec![1.0, 3.0], vec![]));
    assert_eq!(run(&nested, &[8.0, -3.0]), [-1.0, -3.0]);
    assert_eq!(run(&|x| jvp(guarded, x, &x.ones_like()).1, &[8.0, -3.0]), [0.125, -1.0]);
    let twice = vmap(vmap(guarded))(&Array::from([[8f32, -3.0], [-1.0, -2.0]]));
    assert_eq!(twice.to_vec::<f32>().unwrap(), [1.0, 3.0, 1.0, 2.0]);
}

#[test]
fn passes_keep_the_closures_of_callbacks() {
    let x = Array::from(2f32);
    let triple = jit(|x: Array| pure_callback(|x: &Array| Ok(x * 3.0), &x, &x));
    for whole in [triple.trace(&x).unwrap().module().clone(), triple.lower(&x).unwrap()] {
        for passes in [&["cse"][..], &["canonicalize"], &["lower-callbacks", "strip-debuginfo", "dce"]] {
            let module = whole.run_passes(passes, &Default::default()).unwrap();
            let results =
                Executable::compile(&module, &CompileOptions::default()).unwrap().call(vec![x.clone()]);
            assert_eq!(results.unwrap()[0].item::<f32>().unwrap(), 6.0, "{passes:?}");
        }
    }
}

#[test]
fn a_cached_loop_calls_the_closures_of_each_call_and_keeps_none() {
    let mesh = Mesh::new(&tracelo::sharding::Client::cpu(2).devices(), [2], &["x"]).unwrap();
    let plain = ones(2, DType::I32);
    for start in [device_put(&plain, &mesh.sharding(spec!["x"]).unwrap()), plain] {
        for call in 0..3 {
            let seen = Arc::new(Mutex::new(Vec::new()));
            let step = |i: &Array, x: Array| {
                let seen = seen.clone();
                let log = move |i: &Array| {
                    seen.lock().unwrap().push(i.item::<i32>()? + call);
                    Ok(())
                };
                debug_callback(log, i);
                x * 2
            };
            assert_eq!(fori_loop(0, 2, start.clone(), step).to_vec::<i32>().unwrap(), [4, 4]);
            assert_eq!(Arc::into_inner(seen).unwrap().into_inner().unwrap(), [call, call + 1]);
        }
    }
}
