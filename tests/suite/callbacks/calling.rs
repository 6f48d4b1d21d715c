//! Calling closures, and what happens when they fail.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tracelo::host::{HostFunction, effects_barrier};
use tracelo::{CompileOptions, Engine, ErrorKind};

use super::*;

#[test]
fn a_closure_runs_at_execution_and_alike_everywhere() {
    let log = Log::default();
    let f = |(x, y): (Array, Vec<Array>)| {
        log.callback().debug(&x);
        pure_callback(
            |(x, y): &(Array, Vec<Array>)| Ok((x + &y[1], y[0].clone())),
            &(x.clone(), y[0].clone()),
            &(x, y),
        )
    };
    let argument = (Array::from([1f32, 2.]), vec![Array::from(7), Array::from(10f32)]);
    jit(f).compile(&argument).unwrap();
    assert_eq!(log.take(), [0f32; 0]);
    let mut options = CompileOptions::default();
    options.engine = Engine::Interpreter;
    let interpreted = jit(f).with_options(options).call(argument.clone()).unwrap();
    for (sum, first) in [f(argument.clone()), jit(f).call(argument).unwrap(), interpreted] {
        assert_eq!((floats(sum), first.item::<i32>().unwrap()), (vec![11., 12.], 7));
    }
    assert_eq!(log.take(), [1., 2.].repeat(3));
}

#[test]
fn every_dtype_and_empty_arrays_round_trip() {
    use DType::*;
    let dtypes = [
        Bool,
        I2,
        I4,
        I8,
        I16,
        I32,
        I64,
        U2,
        U4,
        U8,
        U16,
        U32,
        U64,
        F4E2M1FN,
        F6E2M3FN,
        F6E3M2FN,
        F8E3M4,
        F8E4M3,
        F8E4M3FN,
        F8E4M3FNUZ,
        F8E4M3B11FNUZ,
        F8E5M2,
        F8E5M2FNUZ,
        F8E8M0FNU,
        BF16,
        F16,
        F32,
        F64,
        C64,
        C128,
    ];
    let mut arrays: Vec<Array> = dtypes.map(|dtype| Array::from([1f32, 0.5, 3.]).astype(dtype)).into();
    arrays.extend([zeros([2, 0], F32), Array::from(5i64)]);
    let echoed =
        jit(|x: Vec<Array>| io_callback(|x: &Vec<Array>| Ok(x.clone()), &x, &x)).call(arrays.clone());
    assert_eq!(format!("{:?}", echoed.unwrap()), format!("{arrays:?}"));

    let seven = HostFunction::new(|operands| Ok(vec![Array::from(7 + operands.len() as i32)]));
    let from_nothing = jit(|()| Callback::from(seven.clone()).io(&Array::from(0), &()));
    assert_eq!(from_nothing.call(()).unwrap().item::<i32>().unwrap(), 7);
}

#[test]
fn wrong_results_are_errors_and_nothing_is_cast() {
    let call = |results: Vec<Array>| {
        jit(|x: Array| {
            let results = results.clone();
            pure_callback(move |_| Ok(results.clone()), &vec![x.clone(), x.clone()], &x)
        })
        .call(zeros(2, DType::F32))
    };
    let good = zeros(2, DType::F32);
    let error = says(call(vec![good.clone(), zeros(2, DType::F64)]), &["result 1", "f32[2]", "f64[2]"]);
    assert_eq!(error.kind(), ErrorKind::Type);
    says(call(vec![0f32.into(), good.clone()]), &["result 0", "f32[2]", "f32[]"]);
    says(call(vec![good.clone()]), &["result 1", "f32[2]", "missing"]);
    says(call(vec![good; 3]), &["result 2", "should not exist"]);
}

#[test]
fn only_pure_callbacks_are_dropped_when_unused() {
    let log = Log::default();
    let counted = |x: &Array| {
        let record = log.recorder();
        (x.clone(), pure_callback(move |x| record(x).map(|()| x.clone()), x, x))
    };
    let f = jit(|x: Array| {
        counted(&(&x + 1));
        let x = jit(|x: Array| counted(&x)).apply(x).0;
        let twice = log.callback();
        (0..2).for_each(|_| twice.io(&(), &(&x + 2)));
        twice.debug(&(&x + 3));
    });
    f.call(0f32.into()).unwrap();
    assert_eq!(log.take(), [2., 2., 3.]);
}

#[test]
fn a_failure_keeps_its_type_and_place_and_stops_only_that_call() {
    let log = Log::default();
    let check = Callback::new(|x: &Array| match x.item::<i32>()? {
        1 => Err(DiskFull(3).into()),
        2 => panic!("on fire"),
        _ => Ok(x.clone()),
    })
    .ordered();
    let line = line!() + 2;
    let f = jit(|x: Array| {
        let checked = check.io(&x, &x);
        log.callback().ordered().io(&(), &x);
        checked
    });
    for _ in 0..2 {
        let error = says(f.call(1.into()), &["disk 3 is full"]);
        assert_eq!((error.kind(), cause(&error)), (ErrorKind::Callback, Some(&DiskFull(3))));
        assert_eq!(error.location().map(|(file, line, _)| (file, line)), Some((file!(), line)));
        says(f.call(2.into()), &["panicked", "on fire"]);
        f.call(5.into()).unwrap();
        assert_eq!(log.take(), [5.]);
    }
}

#[test]
fn calls_reuse_their_trace_and_never_run_another_programs_closure() {
    let traces = AtomicUsize::new(0);
    let adding = |amount: i32| {
        let traces = &traces;
        jit(move |x: Array| {
            traces.fetch_add(1, SeqCst);
            pure_callback(move |x: &Array| Ok(x + amount), &x, &x)
        })
    };
    let (one, two) = (adding(1), adding(2));
    let results = [&one, &two, &one, &two].map(|f| f.call(0.into()).unwrap().item::<i32>().unwrap());
    assert_eq!((results, traces.load(SeqCst)), ([1, 2, 1, 2], 2));
}

#[test]
fn operands_are_lent_and_results_written_in_place() {
    let addresses = Arc::new(Mutex::new((0, 0)));
    let seen = addresses.clone();
    let double = HostFunction::lending(move |operands, results| {
        let (x, y) = (operands[0].as_slice::<f32>()?, results[0].as_mut_slice::<f32>()?);
        y.iter_mut().zip(x).for_each(|(y, x)| *y = 2. * x);
        *seen.lock().unwrap() = (x.as_ptr().addr(), y.as_ptr().addr());
        Ok(())
    });
    let x = Array::from(vec![3f32; 100]);
    let y = jit(|x: Array| Callback::from(double.clone()).pure(&x, &x)).call(x.clone()).unwrap();
    let address = |x: &Array| x.as_slice::<f32>().unwrap().as_ptr().addr();
    assert_eq!(*addresses.lock().unwrap(), (address(&x), address(&y)));
    assert_eq!(floats(y), [6.; 100]);
}

#[test]
fn a_closure_borrows_its_arrays_and_may_keep_them() {
    let address = |x: &Array| x.as_slice::<f32>().unwrap().as_ptr().addr();
    let (seen, kept) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
    let (sink, store) = (seen.clone(), kept.clone());
    let look = Callback::new(move |x: &Array| {
        sink.lock().unwrap().push(address(x));
        Ok(())
    });
    let x = Array::from(vec![3f32; 1000]);
    let look = look.ordered();
    let both = |x: Array| {
        let y = &x * 2;
        look.io(&(), &x);
        look.io(&(), &y);
        y
    };
    let y = jit(both).call(x.clone()).unwrap();
    assert_eq!(*seen.lock().unwrap(), [address(&x), address(&y)]);

    // The loop updates its carry in place.
    let keep = Callback::new(move |x: &Array| {
        store.lock().unwrap().push(x.clone());
        Ok(())
    })
    .ordered();
    let f = jit(|x: Array| fori_loop(0, 3, x, |_, x| (keep.io(&(), &x), x + 1).1));
    for _ in 0..2 {
        assert_eq!(floats(f.call(x.clone()).unwrap()), [6.; 1000]);
        let all = std::mem::take(&mut *kept.lock().unwrap());
        assert_eq!(all.into_iter().map(floats).collect::<Vec<_>>(), [3., 4., 5.].map(|it| vec![it; 1000]));
    }
}

#[test]
fn the_hidden_token_does_not_shift_donations() {
    let log = Log::default();
    let f = jit(|(kept, given): (Array, Array)| {
        log.callback().ordered().debug(&kept.sum(..));
        given + kept
    })
    .donate(1);
    let given = Array::from(vec![1f32; 256]);
    let address = given.as_slice::<f32>().unwrap().as_ptr();
    let sum = f.call((ones(256, DType::F32), given)).unwrap();
    assert_eq!((sum.as_slice::<f32>().unwrap().as_ptr(), log.take()), (address, vec![256.]));
}

#[test]
fn the_barrier_reports_what_nobody_has_seen() {
    in_child(&[], || {
        let log = Log::default();
        jit(|x: Array| log.callback().io(&(), &x)).call(1.into()).unwrap();
        effects_barrier().unwrap();
        assert_eq!(log.take(), [1.]);

        let x = Array::from(1);
        debug_callback(|_| Err(DiskFull(1).into()), &x);
        drop(io_callback(|_| Err(DiskFull(2).into()), &x, &x));
        assert!(io_callback(|_| Err(DiskFull(3).into()), &x, &x).check().is_err());
        for disk in [1, 2] {
            assert_eq!(cause(&effects_barrier().unwrap_err()), Some(&DiskFull(disk)));
        }
        effects_barrier().unwrap();
    });
}

#[test]
fn print_checks_its_format_when_traced() {
    in_child(&[], || {
        for (format, words) in
            [("{} {}", "needs argument 1"), ("x", "never uses"), ("{", "lone brace"), ("{x}", "\"x\"")]
        {
            says(jit(|x: Array| debug_print(format, &x)).trace(&1.into()), &[words, file!()]);
            debug_print(format, &Array::from(1));
            says(effects_barrier(), &[words]);
        }
    });
}

#[test]
fn print_writes_whole_lines() {
    let print = || {
        let f = jit(|x: Array| debug_print("\n{{{1}}} é {0:.1}", &(x.astype(DType::F32).sum(..), x)));
        let many = || (0..50).for_each(|_| f.call(arange(0..60).reshape([2, 30])).unwrap());
        std::thread::scope(|scope| drop([scope.spawn(many), scope.spawn(many)]));
    };
    let Some(output) = in_child(&[], print) else { return };
    let line = format!("{{{:?}}} é 1770.0", [0..30, 30..60].map(Vec::from_iter));
    assert_eq!(output.lines().filter(|it| *it == line).count(), 100, "{output}");
}

/// Eight threads share one executable, whose callbacks run other programs and fail at random.
fn stress() {
    const SIZE: usize = 1 << 15;
    let inner = Arc::new(jit(|x: Array| {
        let doubled = pure_callback(|x: &Array| Ok(x * 2), &x, &x);
        (arange(0..SIZE as i32) + doubled).min(..)
    }));
    let is_doomed = |seed: i32| (seed as u32).wrapping_mul(2_654_435_761) >> 29 == 0;
    let nested = Callback::new(move |x: &Array| match x.item::<i32>()? {
        seed if is_doomed(seed) && seed % 2 == 0 => Err(DiskFull(seed).into()),
        seed if is_doomed(seed) => std::panic::resume_unwind(Box::new(format!("seed {seed}."))),
        seed if seed % 64 == 1 => Ok(jit(|x: Array| &x + &x).call(x.clone())?),
        _ => Ok(inner.call(x.clone())?),
    })
    .ordered();
    let shared = jit(|seed: Array| {
        let body = |_: &Array, token: &Array, seed: &Array| nested.io(seed, seed) + token;
        let token = thread_map(body, 2, 0, &seed);
        (arange(0..SIZE as i32) + nested.io(&seed, &seed) + token)
            .astype(DType::F32)
            .sqrt()
            .min(..)
            .square()
            .round()
    });
    let threads = || std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count);
    let check = |seed: i32| match shared.call(seed.into()) {
        Ok(twice) => assert_eq!((is_doomed(seed), floats(twice)), (false, vec![2. * seed as f32])),
        Err(error) if seed % 2 == 0 => assert_eq!(cause(&error), Some(&DiskFull(seed))),
        Err(error) => assert!(error.to_string().contains(&format!("seed {seed}.")), "{error}"),
    };
    check(1);
    let before = threads();
    std::thread::scope(|scope| {
        let workers =
            [0, 1, 2, 3, 4, 5, 6, 7].map(|id| scope.spawn(move || (id * 50..id * 50 + 50).for_each(check)));
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
    rayon::scope(|scope| scope.spawn(|_| (400..420).for_each(check)));
    // The system lists a thread for a moment after it has been joined.
    while threads() > before {
        std::thread::yield_now();
    }
}

#[test]
fn shared_executables_survive_nested_and_failing_callbacks() {
    for workers in ["1", "4"] {
        if in_child(&[("RAYON_NUM_THREADS", workers)], || watched(stress)).is_none() {
            return;
        }
    }
}
