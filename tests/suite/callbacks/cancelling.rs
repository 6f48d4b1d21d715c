//! Calls that another thread stops. A call that missed its cancellation would never end, and so fail its watchdog.

use std::thread::{scope, sleep};

use tracelo::host::{Cancellation, Cancelled, TOP_LEVEL_TOKEN, effects_barrier};
use tracelo::{AheadOfTime, CompileOptions, Engine, ErrorKind, Executable, Result};

use super::*;
use crate::support::Seeded;

type Counted = (Array, Array);
type Function = fn(Counted) -> Array;

/// Runs `call` under a handle that is cancelled after `delay`.
fn cancelled_after<T>(delay: Duration, call: impl FnOnce() -> T) -> T {
    let stop = Cancellation::new();
    scope(|threads| {
        threads.spawn(|| (sleep(delay), stop.cancel()));
        stop.scope(call)
    })
}

fn assert_is_stopped<T>(call: impl FnOnce() -> Result<T>) {
    let error = cancelled_after(Duration::from_millis(30), call).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
    assert!(error.source().unwrap().is::<Cancelled>());
}

/// Applies `step` to `x` as often as `count` says, or for ever if that is negative.
fn repeat((x, count): Counted, step: impl Fn(Array) -> Array) -> Array {
    while_loop((x, count), |(_, left)| left.not_equal(0), |(x, left)| (step(x), (left - 1).maximum(-1))).0
}

fn add_ones(input: Counted) -> Array {
    repeat(input, |x| x + 1)
}

#[test]
fn every_kind_of_loop_stops_and_runs_again() {
    let nested = |(x, count): Counted| repeat((x, count.clone()), |x| add_ones((x, count.abs())) - 2);
    let inner = |(x, count): Counted| fori_loop(0, 3, x, |_, x: Array| add_ones((x, count.clone())) - 2);
    let products = |input: Counted| repeat(input, |x| x.matmul(&eye(64, DType::F32)) + 1);
    let in_waves = |(x, count): Counted| {
        scan(Array::from(0), &x, |carry, row: Array| (carry, add_ones((row, count.clone())))).1
    };
    let functions: [(Function, usize); 5] =
        [(add_ones, 2), (nested, 2), (inner, 2), (products, 64), (in_waves, 64)];
    let mut interpreted = CompileOptions::default();
    interpreted.engine = Engine::Interpreter;
    watched(move || {
        for options in [CompileOptions::default(), CompileOptions::default().emulated(), interpreted] {
            for (function, size) in functions {
                let (f, x) = (jit(function).with_options(options.clone()), zeros([size, size], DType::F32));
                f.call((x.clone(), 1.into())).unwrap();
                assert_is_stopped(|| f.call((x.clone(), (-1).into())));
                assert_eq!(floats(f.call((x, 3.into())).unwrap()), vec![3.; size * size]);
            }
        }
    });
}

#[test]
fn a_call_stops_on_every_device_and_thread_and_from_a_file() {
    watched(|| {
        let mesh = Mesh::new(&Client::cpu(4).devices(), 4, &["x"]).unwrap();
        let x = device_put(&ones([8], DType::F32), &mesh.sharding(spec!["x"]).unwrap());
        let averaged = jit(|input: Counted| repeat(input, |x| &x - x.mean(..) + 2));
        assert_eq!(floats(averaged.call((x.clone(), 2.into())).unwrap()), [2.; 8]);
        assert_is_stopped(|| averaged.call((x, (-1).into())));

        let body = |id: &Array, token: &Array, count: &Array| {
            debug_callback(|_: &Array| Ok(()), &add_ones((id.clone(), count.clone())));
            token.clone()
        };
        let mapped = jit(|count: Array| thread_map(body, 3, TOP_LEVEL_TOKEN, &count));
        mapped.call(1.into()).unwrap();
        let error = cancelled_after(Duration::from_millis(30), || mapped.call((-1).into())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");

        let mut file = AheadOfTime::default();
        file.add_traced("main", &jit(add_ones).trace(&(0f32.into(), 0.into())).unwrap()).unwrap();
        let loaded = Executable::from_bytes(&file.to_bytes().unwrap(), &Default::default()).unwrap();
        assert_is_stopped(|| loaded.call(vec![0f32.into(), (-1).into()]));
        assert_eq!(floats(loaded.call(vec![0f32.into(), 5.into()]).unwrap().remove(0)), [5.]);
    });
}

#[test]
fn an_asynchronous_call_follows_the_scope_that_it_was_made_in() {
    in_child(&[], || {
        let (f, stop) = (jit(add_ones).asynchronous(), Cancellation::new());
        let endless = stop.scope(|| f.call((0f32.into(), (-1).into()))).unwrap();
        let later = f.call((0f32.into(), 4.into())).unwrap();
        // Giving up a wait does no harm to the array.
        assert_is_stopped(|| later.to_vec::<f32>());
        stop.cancel();
        assert_eq!(floats(later), [4.]);
        effects_barrier().unwrap();
        assert_eq!(endless.block_until_ready().unwrap_err().kind(), ErrorKind::Cancelled);
    });
}

#[test]
fn scopes_nest_and_leave_nothing_behind_in_a_function() {
    let (outer, inner) = (Cancellation::new(), Cancellation::new());
    let f = jit(|x: Array| x + linalg::inv(&(eye(40, DType::F32) * 4)).sum(..));
    outer.cancel();
    assert_eq!(outer.scope(|| inner.scope(|| f.call(1f32.into()))).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(floats(inner.scope(|| f.call(1f32.into())).unwrap()), [11.]);
}

#[test]
fn a_routine_that_is_cancelled_half_way_never_gives_a_result() {
    let (mut random, f) = (Seeded(29), |a: Array| {
        let square = a.matmul(&a.t());
        (linalg::eigh(&square).1, linalg::solve(&(square + eye(96, DType::F32)), &a))
    });
    let (f, a) = (jit(f), random.array(&[96, 96]).astype(DType::F32));
    let values = |(vectors, solved): Counted| [floats(vectors), floats(solved)];
    f.call(a.clone()).unwrap();
    let start = std::time::Instant::now();
    let (expected, whole) = (values(f.call(a.clone()).unwrap()), start.elapsed());
    for _ in 0..20 {
        match cancelled_after(whole.mul_f64(random.unit().abs()), || f.call(a.clone())) {
            Ok(results) => assert!(values(results) == expected),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled),
        }
    }
}

#[test]
fn ten_thousand_calls_from_eight_threads_are_right_or_fail_for_their_own_reason() {
    in_child(&[], || {
        let refuse =
            Callback::new(|x: &Array| -> HostResult<Array> { Err(DiskFull(x.size() as i32).into()) });
        let count = jit(add_ones).donate([0]).asynchronous();
        let fail = jit(|x: Array| refuse.pure(&x, &x)).asynchronous();
        let work = |seed: u64| {
            let (mut random, mut x, mut sum) = (Seeded(seed), zeros([300], DType::F32), 0.0);
            for _ in 0..1250 {
                let (stop, steps) = (Cancellation::new(), random.below(20) as i32);
                match random.below(8) {
                    0 => {
                        let endless = stop.scope(|| count.call((x.clone(), (-1).into()))).unwrap();
                        sleep(Duration::from_micros(random.below(200) as u64));
                        stop.cancel();
                        assert_eq!(endless.to_vec::<f32>().unwrap_err().kind(), ErrorKind::Cancelled);
                    }
                    1 => {
                        let raced = stop.scope(|| count.call((x.clone(), steps.into()))).unwrap();
                        stop.cancel();
                        match raced.to_vec::<f32>() {
                            Ok(values) => assert_eq!(values, [sum + steps as f32; 300]),
                            Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled),
                        }
                    }
                    2 => {
                        let dependent = count.call((fail.call(x.clone()).unwrap(), steps.into()));
                        let error = dependent.and_then(|it| it.to_vec::<f32>()).unwrap_err();
                        assert_eq!(cause(&error), Some(&DiskFull(300)));
                    }
                    3 => {
                        let next = count.call((x.clone(), steps.into())).unwrap();
                        x.delete();
                        (x, sum) = (next, sum + steps as f32);
                    }
                    _ => (x, sum) = (count.call((x, steps.into())).unwrap(), sum + steps as f32),
                }
            }
            assert_eq!(floats(x), [sum; 300]);
        };
        scope(|threads| (1..=8).for_each(|seed| drop(threads.spawn(move || work(seed)))));
        effects_barrier().unwrap();
    });
}
