use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use tracelo::ErrorKind;
use tracelo::prelude::*;

use super::{assert_error, error_of};

fn floats(shape: &[usize]) -> Array {
    ones(shape, DType::F32)
}

#[test]
fn a_shape_mistake_names_the_op_the_types_and_the_line() {
    let (line, mistake) = (line!(), |x: Array| nn::softmax(&x.matmul(&x), -1).sum(..));
    let error = jit(mistake).call(floats(&[2, 3])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Type);
    assert_error(error, line, &["matmul", "f32[2,3]"]);
    assert_error(error_of(mistake(floats(&[2, 3]))), line, &["matmul"]);
    assert_error(error_of(floats(&[2]) + floats(&[3])), line!(), &["add", "f32[2], f32[3]"]);
    assert_error(error_of(nn::softmax(&floats(&[2]), 1)), line!(), &["axis 1"]);
}

#[test]
fn the_first_error_fails_a_trace_even_if_its_result_is_unused() {
    let (line, unused) = (line!(), |x: &Array| drop(x.reshape(7)));
    let function = jit(|x: Array| (unused(&x), x.sum(5)).1);
    assert_error(function.lower(&floats(&[2])).unwrap_err(), line, &["reshape"]);
}

#[test]
fn asking_a_poisoned_array_for_its_shape_gives_its_error() {
    let (line, broken) = (line!(), |x: &Array| x.get(9));
    let uses_shape = |x: &Array| zeros(broken(x).shape(), DType::F32).sum(..);
    assert_error(jit(|x: Array| uses_shape(&x)).call(floats(&[2])).unwrap_err(), line, &["index 9"]);
    assert_error(error_of(grad(uses_shape)(&floats(&[2]))), line, &["index 9"]);
    assert_error(error_of(vmap(uses_shape)(&floats(&[2, 2]))), line, &["index 9"]);
    let panic = catch_unwind(AssertUnwindSafe(|| broken(&floats(&[2])).ndim())).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("index 9"));
}

#[test]
fn a_traced_value_cannot_leave_its_trace_or_be_read() {
    let stash = Mutex::new(None);
    let leak = |x: Array| {
        assert_error(x.to_vec::<f32>().unwrap_err(), line!(), &["traced", "cond"]);
        let (line, made) = (line!(), x.sin());
        std::thread::scope(|scope| {
            scope.spawn(|| assert_error(error_of(made.cos()), line!(), &["another thread"]));
        });
        *stash.lock().unwrap() = Some((format!(":{line}:"), made));
    };
    jit(leak).lower(&floats(&[2])).unwrap();
    let (made_at, leaked) = stash.into_inner().unwrap().unwrap();
    assert_error(error_of(&leaked + 1), line!(), &["outside its trace", &made_at, "return it"]);
    let (line, captures) = (line!(), jit(|x: Array| x + &leaked));
    assert_error(captures.call(floats(&[2])).unwrap_err(), line, &["outside its trace"]);
    assert_error(jit(|x: Array| x).call(leaked).unwrap_err(), line!(), &["outside its trace"]);
}

#[test]
fn control_flow_must_keep_its_types() {
    let x = floats(&[2]);
    let (line, shrunk) = (line!(), fori_loop(0, 3, x.clone(), |_, x| x.sum(..)));
    assert_error(error_of(shrunk), line, &["carry", "f32[2]", "f32[]"]);
    let grow = |carry: Vec<Array>| ([&carry[..], &carry].concat(), ());
    assert_error(error_of(scan_steps(vec![x.clone()], 2, grow).0.remove(1)), line!(), &["carry"]);
    assert_error(error_of(cond(true, || x.clone(), || x.gt(0))), line!(), &["branches", "bool[2]"]);
    assert_error(error_of(cond(x.gt(0), || x.clone(), || x.clone())), line!(), &["scalar", "where_"]);
    assert_error(error_of(while_loop(x.clone(), |x| x.gt(0), |x| x)), line!(), &["bool scalar", "any"]);
    let uneven = (x.clone(), floats(&[3]));
    assert_error(error_of(scan((), &uneven, |(), (x, _)| ((), x)).1), line!(), &["[2, 3]"]);
}

#[test]
fn transformations_say_what_to_do_instead() {
    let (x, add) = (floats(&[2]), |(x, y): &(Array, Array)| x + y);
    assert_error(error_of(vmap(add)(&(x.clone(), floats(&[3])))), line!(), &["[2, 3]", "capture"]);
    assert_error(error_of(vmap(|x: &Array| x.sin())(&floats(&[]))), line!(), &["no axis 0"]);
    assert_error(error_of(grad(|x: &Array| x.sin())(&x)), line!(), &["scalar", "f32[2]", "vjp"]);
    assert_error(error_of(grad(|i: &Array| i.sin())(&1.into())), line!(), &["astype"]);
    let loud = |x: Array| (debug_print("{}", &x), x * 2).1;
    let (line, doubling) = (line!(), |x: &Array| while_loop(x.clone(), |x| x.lt(9), loud));
    assert_error(error_of(grad(doubling)(&floats(&[]))), line, &["effects", "trip count", "scan"]);
    assert_eq!(jvp(doubling, &floats(&[]), &floats(&[])).1.item::<f32>().unwrap(), 16.0);
    let unaffected = |x: &Array| x * stop_gradient(&doubling(x));
    assert_eq!(grad(unaffected)(&floats(&[])).item::<f32>().unwrap(), 16.0);
}

#[test]
fn custom_rules_are_checked() {
    let (x, identity) = (floats(&[]), |x: &Array| x.clone());
    let (line, squaring) = (line!(), |_: &Array, _: &Array, dx: &Array| dx * dx);
    assert_error(error_of(grad(custom_jvp(identity, squaring))(&x)), line, &["linear"]);
    let (line, backward_only) = (line!(), custom_vjp(|x: &Array| (x.clone(), ()), |(), t| -t));
    assert_error(error_of(jvp(&backward_only, &x, &x).1), line, &["forward mode"]);
    let (line, capturing) = (line!(), |y: &Array| custom_jvp(|x: &Array| x * y, |_, _, t| t * y)(&x));
    assert_error(error_of(grad(capturing)(&x)), line, &["captures"]);
}

#[test]
fn a_panic_in_a_closure_leaves_the_library_usable() {
    let function =
        jit(|x: Array| cond(true, || vmap(|_: &Array| -> Array { panic!("on purpose") })(&x), || x.clone()));
    assert!(catch_unwind(AssertUnwindSafe(|| function.call(floats(&[2])))).is_err());
    assert_eq!((floats(&[2]) + 1).to_vec::<f32>().unwrap(), [2.0; 2]);
}

#[test]
fn absurd_arguments_are_errors() {
    let (x, huge) = (floats(&[2, 3]), usize::MAX / 2);
    let attempts = [
        zeros([huge, huge], DType::F32),
        zeros(1usize << 50, DType::F32),
        zeros(-1, DType::F32),
        x.reshape([-1, -1]),
        x.reshape([huge, huge, 0]),
        x.pad(&[(usize::MAX, 0), (0, 0)], 0),
        x.tile([huge, 1]),
        x.transpose([0, 0]),
        x.transpose(0),
        x.get((0, 0, 0)),
        x.get((Ellipsis, Ellipsis)),
        x.get(Slice::from(..).step(0)),
        x.get(x.t().gt(0)),
        x.at(0).set(floats(&[2])),
        x.get(0..0).max(0),
        x.top_k(4).0,
        x.split::<2>(1)[0].clone(),
        x.split_at([2, 1], 1).remove(2),
        x.max_pool(&Pool::new([0, 1])),
        x.conv(&x, &Conv::new().feature_groups(0)),
        x.conv(&x, &Conv::new().layout("NC", "XY", "NC")),
        x.astype(DType::U8) + 300,
        x.astype(DType::F8E5M2) + &x,
        einsum("ij,jk->ik", [&x, &x]),
        einsum("ij->é", [&x]),
        concatenate(Vec::<Array>::new(), 0),
        fft::fft(&x, ()),
        linalg::solve(&x, &x),
        random::normal(&x, 2, DType::F32),
        switch(0, &[]),
        Array::new([2, 2], vec![1, 2, 3]),
        scan_steps((), huge, |()| ((), x.clone())).1,
    ];
    for (position, attempt) in attempts.into_iter().enumerate() {
        let error = attempt.check().expect_err(&format!("attempt {position} should fail"));
        assert_eq!(error.location().map(|(file, ..)| file), Some(file!()), "{position}: {error}");
    }
}
