//! Callbacks under control flow, `grad` and `vmap`.

use tracelo::host::VmapMethod;

use super::*;

fn on_host(f: fn(f32) -> f32, x: &Array) -> Array {
    pure_callback(move |x: &Array| Ok(f(x.item()?).into()), x, x)
}

fn range(count: i32) -> Array {
    arange(0..count).astype(DType::F32)
}

#[test]
fn ordered_callbacks_keep_program_order_across_iterations_and_calls() {
    let log = Log::default();
    let note = log.callback().ordered();
    let inner = jit(|x: Array| note.io(&(), &x));
    let f = jit(|x: Array| {
        inner.apply(x.clone());
        fori_loop(1, 4, (), |i, ()| cond(i.equal(2), || note.debug(&-i), || note.io(&(), i)));
        inner.apply(x + 1);
    });
    [10, 20].into_iter().for_each(|x| f.call(x.into()).unwrap());
    assert_eq!(log.take(), [10., 1., -2., 3., 11., 20., 1., -2., 3., 21.]);
}

#[test]
fn callbacks_run_in_loops_and_in_the_taken_branch() {
    let log = Log::default();
    let f = |x: Array| {
        let increment = Callback::new(|x: &Array| Ok(x + 1));
        let (x, ()) = scan_steps(x, 10, |x| (increment.io(&x, &x), ()));
        let x = while_loop(x, |x| on_host(|x| x * 2., x).lt(26), |x| increment.pure(&x, &x));
        cond(x.gt(0), || log.callback().debug(&x), || log.callback().io(&(), &-&x));
        x
    };
    assert_eq!([floats(f(0f32.into())), floats(jit(f).call(0f32.into()).unwrap())], [[13.]; 2]);
    assert_eq!(log.take(), [13.; 2]);
}

#[test]
fn differentiating_through_a_callback_is_an_error() {
    let (x, log) = (Array::from(2f32), Log::default());
    says(grad(|x| on_host(f32::sin, x))(&x).check(), &["pure callback", "custom_jvp", file!()]);
    says(grad(|x| io_callback(|x: &Array| Ok(x.clone()), x, x))(&x).check(), &["io callback"]);
    says(jvp(|x| (log.callback().io(&(), x), x.sin()).1, &x, &x).1.check(), &["io callback"]);
    let linear = custom_jvp(|x: &Array| x.sin(), |_, _, dx| on_host(|x| x, dx));
    says(grad(linear)(&x).check(), &["cannot transpose tracelo.callback"]);

    let without_tangents = |x: &Array| {
        log.callback().io(&(), &stop_gradient(x));
        x * on_host(|x| x + 1., &4f32.into())
    };
    assert_eq!((floats(grad(without_tangents)(&x)), log.take()), (vec![5.], vec![2.]));
}

#[test]
fn custom_rules_may_call_the_host() {
    let by_jvp = custom_jvp(|x| on_host(f32::sin, x), |x, _, dx| on_host(f32::cos, x) * dx);
    let log = Log::default();
    let by_vjp = custom_vjp(
        |x: &Array| (on_host(f32::sin, x), x.clone()),
        |x, dy| (log.callback().debug(dy), on_host(f32::cos, x) * dy).1,
    );
    let both = jit(|x: Array| (grad(&by_jvp)(&x), grad(&by_vjp)(&x))).call(2f32.into()).unwrap();
    assert_eq!([floats(both.0), floats(both.1), log.take()], [[2f32.cos()], [2f32.cos()], [1.]]);
}

#[test]
fn debug_callbacks_see_primals_once_and_again_when_recomputed() {
    let log = Log::default();
    let square = |x: &Array| (log.callback().debug(x), x * x).1;
    let slope =
        |f: &dyn Fn(&Array) -> Array| (jit(|x: Array| grad(f)(&x)).call(3f32.into()).map(floats), log.take());
    let check = |f: &dyn Fn(&Array) -> Array, expected: f32, seen: &[f32]| {
        let (slope, log) = slope(f);
        assert_eq!((slope.unwrap(), &log[..]), (vec![expected], seen));
    };
    check(&square, 6., &[3.]);
    check(&|x| fori_loop(0, 2, x.clone(), |_, x| square(&x)), 108., &[3., 9.]);
    check(&|x| cond(x.gt(0), || square(x), || square(&-x)), 6., &[3.]);
    check(&checkpoint(square), 6., &[3., 3.]);
    check(&|x| fori_loop(0, 2, x.clone(), |_, x| checkpoint(square)(&x)), 108., &[3., 9., 9., 3.]);
    let writes = checkpoint(|x: &Array| (log.callback().io(&(), &1.into()), x * x).1);
    says(slope(&writes).0, &["checkpoint", "io callback"]);
}

#[test]
fn vmap_calls_a_pure_callback_by_its_method() {
    let shapes = Arc::new(Mutex::new(Vec::new()));
    let mapped = |method: Option<VmapMethod>| {
        let seen = shapes.clone();
        let add = Callback::new(move |(x, y): &(Array, Array)| {
            seen.lock().unwrap().push(format!("{:?}{:?}", x.shape(), y.shape()));
            Ok(x + y)
        });
        let add = method.into_iter().fold(add, Callback::vmap_method);
        jit(|(x, y): (Array, Array)| vmap(|x: &Array| add.pure(x, &(x.clone(), y.clone())))(&x))
            .call((range(4), 10f32.into()))
    };
    says(mapped(None), &["vmap_method"]);
    for (method, calls) in [
        (VmapMethod::Sequential, "[][] [][] [][] [][]"),
        (VmapMethod::ExpandDims, "[4][1]"),
        (VmapMethod::BroadcastAll, "[4][4]"),
    ] {
        assert_eq!(floats(mapped(Some(method)).unwrap()), [10., 11., 12., 13.]);
        assert_eq!(std::mem::take(&mut *shapes.lock().unwrap()).join(" "), calls);
    }
}

#[test]
fn vmap_calls_an_effect_for_each_element() {
    let log = Log::default();
    let mapped = |f: &dyn Fn(&Array)| jit(|x: Array| vmap(f)(&x)).call(range(3)).map(|()| log.take());
    let both = |x: &Array| (log.callback().io(&(), x), log.callback().debug(&(2 * x))).1;
    assert_eq!(mapped(&both).unwrap(), [0., 1., 2., 0., 2., 4.]);
    assert_eq!(mapped(&|_| log.callback().ordered().io(&(), &7.into())).unwrap(), [7.]);
    says(mapped(&|x| log.callback().ordered().io(&(), x)), &["ordered io callback", file!()]);

    assert_eq!(mapped(&|x| cond(x.gt(0), || both(x), || ())).unwrap(), [1., 2., 2., 4.]);
    let count_down =
        |x: &Array| drop(while_loop(x.clone(), |x| x.gt(0), |x| (log.callback().debug(&x), x - 1).1));
    assert_eq!(mapped(&count_down).unwrap(), [1., 2., 1.]);
}
