//! `thread_map`.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tracelo::Module;
use tracelo::host::{Cancellation, THREAD_TOKEN, TOP_LEVEL_TOKEN, ThreadMap};

use super::*;

/// A body that calls `closure` with its thread's id.
fn calling(
    closure: impl Fn(i32) -> HostResult<()> + Send + Sync + 'static,
) -> impl Fn(&Array, &Array, &()) -> Array {
    let callback = Callback::new(move |id: &Array| closure(id.item()?));
    move |id, token, ()| (callback.io(&(), id), token.clone()).1
}

fn sorted(log: &Log) -> Vec<f32> {
    let mut seen = log.take();
    seen.sort_by(f32::total_cmp);
    seen
}

#[test]
fn each_thread_gets_its_id_a_fresh_token_and_the_arguments() {
    watched(|| {
        let (log, traces, table) = (Log::default(), AtomicUsize::new(0), arange(0..2000));
        let f = |(token, x): (Array, Array)| {
            let outer = &x * 2;
            let body = |id: &Array, token: &Array, (a, b): &(Array, Vec<Array>)| {
                traces.fetch_add(1, SeqCst);
                assert_eq!((id.dtype(), id.ndim(), token.dtype()), (DType::I32, 0, DType::I32));
                log.callback().io(&(), &(table.get(id) + token - THREAD_TOKEN + a + &b[0] + &outer));
                token + 1
            };
            thread_map(body, 3, token, &(x.clone(), vec![x]))
        };
        let compiled = jit(f);
        let traced = compiled.trace(&(0.into(), 0.into())).unwrap().to_string();
        assert_eq!((traced.matches("tracelo.callback").count(), traces.load(SeqCst)), (1, 1));
        assert!(
            traced.contains("kind = \"io\"")
                && !traced.contains("ordered")
                && traced.contains(") -> tensor<i32>")
        );
        for x in [10, 20] {
            assert_eq!(compiled.call((TOP_LEVEL_TOKEN.into(), x.into())).unwrap().item::<i32>().unwrap(), 42);
            assert_eq!(sorted(&log), [0., 1., 2.].map(|id| id + 4. * x as f32));
        }
        assert_eq!(f((5.into(), 0.into())).item::<i32>().unwrap(), 5);
        assert_eq!(sorted(&log), [0., 1., 2.]);
    });
}

#[test]
fn one_thread_is_inlined() {
    let map = ThreadMap::new(1).ordered().on_error(|_, _, _| unreachable!());
    let f = jit(|token: Array| map.run(|id, token, x| id + token + x, token, &Array::from(100)));
    assert_eq!(f.call(5.into()).unwrap().item::<i32>().unwrap(), 105);
    assert!(!f.trace(&5.into()).unwrap().to_string().contains("callback"));
}

#[test]
fn all_threads_are_live_together_and_done_before_the_token() {
    watched(|| {
        let state = Arc::new((Barrier::new(8), AtomicUsize::new(0), AtomicUsize::new(0)));
        let shared = state.clone();
        let meet = calling(move |_| {
            let (barrier, live, peak) = &*shared;
            peak.fetch_max(live.fetch_add(1, SeqCst) + 1, SeqCst);
            barrier.wait();
            live.fetch_sub(1, SeqCst);
            Ok(())
        });
        let counts = Callback::new(move |_: &Array| {
            Ok(Array::from([state.1.load(SeqCst) as i32, state.2.swap(0, SeqCst) as i32]))
        });
        let flat = || thread_map(&meet, 8, 0, &());
        let nested = || thread_map(|_, token, ()| thread_map(&meet, 4, token, &()), 2, 0, &());
        for map in [&flat as &dyn Fn() -> Array, &nested] {
            let seen = jit(|()| counts.io(&zeros(2, DType::I32), &map())).call(()).unwrap();
            assert_eq!(seen.to_vec::<i32>().unwrap(), [0, 8]);
        }
    });
}

#[test]
fn threads_keep_their_own_order_and_run_though_the_token_is_unused() {
    watched(|| {
        let log = Log::default();
        let note = log.callback().ordered();
        let body = |id: &Array, token: &Array, _: &()| {
            fori_loop(0, 5, token.clone(), |step, token| (note.io(&(), &(id * 10 + step)), token).1)
        };
        let f = jit(|()| {
            note.io(&(), &(-1).into());
            ThreadMap::new(3).ordered().run(body, 0, &());
            note.io(&(), &(-2).into());
        });
        assert_eq!(f.trace(&()).unwrap().to_string().matches("ordered = true").count(), 3);
        f.call(()).unwrap();
        let seen = log.take();
        assert_eq!((seen.len(), seen[0], seen[16]), (17, -1., -2.));
        for first in [0., 10., 20.] {
            let own: Vec<f32> =
                seen.iter().map(|x| x - first).filter(|step| (0. ..5.).contains(step)).collect();
            assert_eq!(own, [0., 1., 2., 3., 4.]);
        }
    });
}

#[test]
fn the_body_is_compiled_with_its_caller() {
    let text =
        "func.func @main() { stablehlo.custom_call @nowhere() {has_side_effect = true} : () -> () return }";
    let module = Module::parse("body.mlir", text).unwrap();
    let f = jit(|()| thread_map(|_, token, ()| (module.call(&[]), token.clone()).1, 2, 0, &()));
    f.lower(&()).unwrap();
    says(f.compile(&()), &["nowhere"]);
}

#[test]
fn running_compiles_nothing() {
    let folder = tempfile::tempdir().unwrap();
    in_child(&[("TRACELO_DUMP", folder.path().to_str().unwrap())], || {
        let programs = || std::fs::read_dir(std::env::var("TRACELO_DUMP").unwrap()).unwrap().count();
        let compiled = jit(|()| thread_map(calling(|_| Ok(())), 4, 0, &())).compile(&()).unwrap();
        assert_eq!(programs(), 2);
        compiled.call(()).unwrap();
        assert_eq!(programs(), 2);
    });
}

#[test]
fn the_root_cause_is_reported_and_the_others_are_cancelled() {
    watched(|| {
        let hooked = Arc::new(Mutex::new(Vec::new()));
        let line = line!() + 3;
        let body = |id: &Array, token: &Array, culprit: &Array| {
            let operands = (id.clone(), culprit.clone());
            io_callback(fail_or_wait, &(), &operands);
            token.clone()
        };
        let f = jit(|(culprit, device): (Array, Array)| {
            let hooked = hooked.clone();
            let hook = move |error: &Error, device, token| {
                hooked.lock().unwrap().push((error.thread(), device, token))
            };
            ThreadMap::new(4).device(device).on_error(hook).run(body, TOP_LEVEL_TOKEN, &culprit)
        });
        let error = says(f.call((2.into(), 6.into())), &["thread 2", "disk 2 is full"]);
        assert_eq!(
            (cause(&error), error.thread(), error.location().unwrap().1),
            (Some(&DiskFull(2)), Some(2), line)
        );
        let is_cancelled = |other: &&Error| other.source().unwrap().is::<tracelo::host::Cancelled>();
        assert_eq!(error.others().iter().filter(is_cancelled).count(), 3);
        f.call(((-1).into(), 7.into())).unwrap();
        assert_eq!(*hooked.lock().unwrap(), [(Some(2), Some(6), 42)]);
    });
}

fn fail_or_wait((id, culprit): &(Array, Array)) -> HostResult<()> {
    match (id.item::<i32>()?, culprit.item::<i32>()?) {
        (_, -1) => Ok(()),
        (id, culprit) if id == culprit => Err(DiskFull(id).into()),
        _ => loop {
            Cancellation::current().check()?;
            std::thread::yield_now();
        },
    }
}

#[test]
fn a_secondary_failure_is_not_the_root_even_if_it_comes_first() {
    watched(|| {
        let body = calling(|id| {
            while id == 1 && Cancellation::current().check().is_ok() {
                std::thread::yield_now();
            }
            Err(if id == 0 { tracelo::host::Cancelled.into() } else { DiskFull(id).into() })
        });
        assert_eq!(cause(&says(thread_map(body, 2, 0, &()).check(), &[])), Some(&DiskFull(1)));
    });
}

#[test]
fn bad_counts_and_panics_are_errors() {
    watched(|| {
        let idle = calling(|_| Ok(()));
        for count in [0, 1 << 20] {
            says(jit(|()| thread_map(&idle, count, 0, &())).trace(&()), &["threads", file!()]);
        }
        says(thread_map(&idle, 2, 1.5, &()).check(), &["token", "i32"]);
        let calls = AtomicUsize::new(0);
        let once =
            calling(
                move |id| if id == 1 && calls.fetch_add(1, SeqCst) == 0 { panic!("on fire") } else { Ok(()) },
            );
        let f = jit(|()| ThreadMap::new(2).on_error(|_, _, _| panic!("hook too")).run(&once, 0, &()));
        let error = says(f.call(()), &["hook too"]);
        assert!(error.others()[0].to_string().contains("on fire"));
        f.call(()).unwrap();
    });
}

#[test]
fn it_is_an_io_callback_to_control_flow_and_transformations() {
    watched(|| {
        let log = Log::default();
        let map = |x: &Array| {
            thread_map(|id, token, x| (log.callback().debug(&(x + id)), token.clone()).1, 2, 0, x)
        };
        let f = jit(|x: Array| {
            scan((), &x, |(), x| ((), map(&x)));
            while_loop(Array::from(30f32), |x| x.lt(31), |x| map(&x) + x + 1);
            cond(x.sum(..).gt(0), || map(&40f32.into()), || map(&50f32.into()));
            vmap(map)(&(x + 50));
        });
        f.call([10f32, 20.].into()).unwrap();
        assert_eq!(sorted(&log), [10., 11., 20., 21., 30., 31., 40., 41., 60., 61., 70., 71.]);
        says(grad(|x: &Array| (map(x), x * x).1)(&1f32.into()).check(), &["io callback"]);
    });
}
