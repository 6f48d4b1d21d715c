//! Work that is still queued when a barrier is reached, or when the process ends.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tracelo::colocated::{Colocated, colocated};
use tracelo::host::{HostResult, effects_barrier};

use super::*;

/// A function whose calls return at once, and that is slow enough to be overtaken.
fn queued(code: impl Fn(i32) -> HostResult<()> + Send + Sync + 'static) -> Colocated<Array, Array> {
    let slow = move |x: Array| {
        std::thread::sleep(Duration::from_millis(100));
        code(x.item()?).map(|()| x)
    };
    colocated("slow", slow).specialize_results(|x| Ok(x.clone())).unwrap()
}

#[test]
fn the_exit_finishes_queued_work_and_prints_the_failures_that_nobody_has_seen() {
    let folder = tempfile::tempdir().unwrap();
    let output = in_child(&[("FOLDER", folder.path().to_str().unwrap())], || {
        let save = |step: i32| {
            Array::from(step).save_npy(PathBuf::from(std::env::var("FOLDER").unwrap()).join(step.to_string()))
        };
        let fail = queued(|step| Err(format!("step {step} is lost").into()));
        says(fail.call(1.into()).unwrap().item::<i32>(), &["step 1 is lost"]);
        fail.call(2.into()).unwrap();
        let write = queued(move |step| {
            let inner = queued(move |step| Ok(save(step)?));
            inner.call((step + 10).into())?;
            Ok(save(step)?)
        });
        let later = Callback::new(move |x: &Array| Ok(save(x.item::<i32>()? + 100)?));
        jit(|x: Array| later.io(&(), &x)).asynchronous().call(write.call(3.into()).unwrap()).unwrap();
    });
    let Some(output) = output else { return };
    assert!(output.contains("step 2 is lost") && !output.contains("step 1 is lost"), "{output}");
    for step in [3, 13, 103] {
        assert_eq!(
            Array::load_npy(folder.path().join(step.to_string())).unwrap().item::<i32>().unwrap(),
            step
        );
    }
}

#[test]
fn the_barrier_waits_for_colocated_work_of_any_thread_and_for_what_that_queues() {
    in_child(&[], || {
        let count = Arc::new(AtomicUsize::new(0));
        let own = count.clone();
        let inner = queued(move |_| Err(format!("call {} failed", own.fetch_add(1, SeqCst)).into()));
        let outer = queued(move |step| {
            effects_barrier()?;
            Ok(inner.call(step.into()).map(drop)?)
        });
        std::thread::spawn(move || drop(outer.call(1.into()).unwrap())).join().unwrap();
        says(effects_barrier(), &["call 0 failed"]);
        assert_eq!(count.load(SeqCst), 1);
        effects_barrier().unwrap();
    });
}

#[test]
fn the_barrier_reports_a_call_without_effects_and_only_once() {
    in_child(&[], || {
        let gate = Arc::new(std::sync::Barrier::new(2));
        let own = gate.clone();
        let fail = Callback::new(move |_: &Array| -> HostResult<Array> {
            own.wait();
            Err("no value".into())
        });
        let first = jit(|x: Array| fail.pure(&x, &x)).asynchronous().call(1.into()).unwrap();
        jit(|x: Array| x + 1).asynchronous().call(first).unwrap();
        gate.wait();
        says(effects_barrier(), &["no value"]);
        effects_barrier().unwrap();
    });
}

#[test]
fn no_unseen_failure_is_lost_among_many() {
    in_child(&[], || {
        let fail = colocated("fail", |x: Array| -> HostResult<Array> {
            Err(format!("step {} is lost", x.item::<i32>()?).into())
        });
        let fail = fail.specialize_results(|x| Ok(x.clone())).unwrap();
        let results: Vec<_> = (0..1030).map(|step| fail.call(step.into()).unwrap()).collect();
        says(effects_barrier(), &["6 earlier call(s) failed"]);
        for result in &results[6..1029] {
            says(result.item::<i32>(), &["is lost"]);
        }
        says(effects_barrier(), &["step 1029 is lost"]);
        effects_barrier().unwrap();
    });
}

/// What this test prints when it runs `body` in a process of its own, which `body` ends with the status 7.
fn output_of_exit(body: impl FnOnce()) -> String {
    if std::env::var_os("TRACELO_TEST_CHILD").is_some() {
        body();
        panic!("the process has not ended");
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = command.env("TRACELO_TEST_CHILD", "1").output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(7), "{text}");
    text
}

fn announce(step: i32) -> HostResult<()> {
    println!("step {step} has run");
    Ok(())
}

#[test]
fn an_exit_inside_a_callback_finishes_queued_work() {
    let output = output_of_exit(|| {
        let leave = jit(|x: Array| tracelo::host::debug_callback(|_: &Array| std::process::exit(7), &x));
        let (leave, work) = (leave.compile(&0.into()).unwrap(), queued(announce));
        (0..3).for_each(|step| drop(work.call(step.into()).unwrap()));
        leave.call(0.into()).unwrap();
    });
    assert!(output.contains("step 2 has run") && !output.contains("did not finish"), "{output}");
}

#[test]
fn an_exit_inside_queued_work_finishes_the_rest_or_says_what_is_left() {
    let output = output_of_exit(|| {
        let (release, gate) = std::sync::mpsc::channel::<()>();
        let gate = std::sync::Mutex::new(gate);
        let leave = queued(move |_| {
            gate.lock().unwrap().recv()?;
            std::process::exit(7)
        });
        let work = queued(announce);
        leave.call(0.into()).unwrap();
        work.call(9.into()).unwrap();
        std::thread::spawn(move || (0..3).for_each(|step| drop(work.call(step.into()).unwrap())))
            .join()
            .unwrap();
        release.send(()).unwrap();
        effects_barrier().unwrap();
    });
    assert!(
        output.contains("step 2 has run") && output.contains("1 queued call(s) did not finish"),
        "{output}"
    );
}
