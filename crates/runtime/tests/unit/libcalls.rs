use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Sender, channel};

use super::{SCRATCH, scratch, take_late_scratch};
use crate::execute::{Code, Executor, Plan, Symbols};

/// When dropped, it reports whether the scratch memory is gone, is reused all the same, and is freed by the end of a call.
struct Late(Sender<[bool; 3]>);

impl Drop for Late {
    fn drop(&mut self) {
        let is_reused = scratch(1000) == scratch(100);
        let (plan, code) = (Plan::default(), Code::load(&[], &Symbols::default(), &[]).unwrap());
        let has_kept = AtomicBool::default();
        // SAFETY: the plan has no steps.
        unsafe { Executor::new(&plan, &code, &|_, _, _, _| Ok(()), &has_kept).call(Vec::new()).unwrap() };
        self.0
            .send([SCRATCH.try_with(|_| ()).is_err(), is_reused, take_late_scratch().capacity() == 0])
            .unwrap();
    }
}

#[test]
fn a_thread_that_is_ending_leaks_no_scratch_memory() {
    thread_local! {
        static LATE: std::cell::Cell<Option<Late>> = const { std::cell::Cell::new(None) };
    }
    let (sender, report) = channel();
    std::thread::spawn(|| {
        // Thread-locals are destroyed in the reverse order of their first use.
        LATE.set(Some(Late(sender)));
        scratch(10);
    });
    assert_eq!(report.recv().unwrap(), [true; 3]);
}
