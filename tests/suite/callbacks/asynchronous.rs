//! Calls that return before they have run, and the barriers that wait for them.

use std::sync::Barrier;

use tracelo::host::effects_barrier;

use super::*;

/// A callback that gives back its operand once the other side has come to the barrier.
fn gate() -> (Callback<Array, Array>, Arc<Barrier>) {
    let barrier = Arc::new(Barrier::new(2));
    let own = barrier.clone();
    (Callback::new(move |x: &Array| Ok((own.wait(), x.clone()).1)), barrier)
}

#[test]
fn a_call_returns_before_its_results_are_ready() {
    watched(|| {
        let (held, barrier) = gate();
        let first = jit(|x: Array| held.io(&x, &x) + 1).asynchronous().call(1f32.into()).unwrap();
        let second = jit(|x: Array| x * 10).asynchronous().call(first.clone()).unwrap();
        assert!(!first.is_ready() && !second.is_ready() && second.dtype() == DType::F32);
        second.copy_to_host_async().unwrap();
        barrier.wait();
        assert!(second.block_until_ready().unwrap().is_ready() && first.is_ready());
        assert_eq!(floats(second + first), [22.]);
    });
}

#[test]
fn calls_keep_their_order_among_themselves_and_with_those_that_wait() {
    in_child(&[], || {
        let log = Log::default();
        let note = |x: Array| log.callback().ordered().io(&(), &x);
        let (later, now) = (jit(note).asynchronous(), jit(note));
        for step in 0..100 {
            if step % 40 == 39 { &now } else { &later }.call(step.into()).unwrap();
        }
        effects_barrier().unwrap();
        assert_eq!(log.take(), floats(arange(0..100).astype(DType::F32)));
    });
}

#[test]
fn a_failure_comes_out_of_its_results_or_else_the_barrier() {
    in_child(&[], || {
        let fail = Callback::new(|_: &Array| -> HostResult<Array> { Err(DiskFull(3).into()) });
        let f = jit(|x: Array| fail.io(&x, &x)).asynchronous();
        let dependent = jit(|x: Array| x + 1).asynchronous().call(f.call(1.into()).unwrap());
        let error = dependent.and_then(|it| it.block_until_ready().map(drop)).unwrap_err();
        assert_eq!(cause(&error), Some(&DiskFull(3)));
        effects_barrier().unwrap();
        drop(f.call(1.into()).unwrap());
        assert_eq!(cause(&effects_barrier().unwrap_err()), Some(&DiskFull(3)));
    });
}

#[test]
fn the_barrier_covers_every_thread() {
    in_child(&[], || {
        let (log, started) = (Log::default(), Arc::new(Barrier::new(2)));
        let (record, own) = (log.recorder(), started.clone());
        let slow = Callback::new(move |x: &Array| -> HostResult<()> {
            own.wait();
            std::thread::sleep(Duration::from_millis(100));
            effects_barrier()?;
            record(x)?;
            Err(DiskFull(5).into())
        });
        std::thread::spawn(move || jit(|x: Array| slow.io(&(), &x)).asynchronous().call(4.into()));
        started.wait();
        assert_eq!(cause(&effects_barrier().unwrap_err()), Some(&DiskFull(5)));
        effects_barrier().unwrap();
        assert_eq!(log.take(), [4.]);
    });
}
