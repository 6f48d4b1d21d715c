//! Host callbacks and `thread_map`.

mod asynchronous;
mod calling;
mod cancelling;
mod channels;
mod saving;
mod threads;
mod transforms;

use std::error::Error as _;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tracelo::Error;
use tracelo::host::HostResult;
use tracelo::prelude::*;

use crate::support::{in_child, says};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("disk {0} is full")]
struct DiskFull(i32);

fn cause(error: &Error) -> Option<&DiskFull> {
    error.source()?.downcast_ref()
}

/// The elements that callbacks have seen.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<f32>>>);

impl Log {
    fn recorder(&self) -> impl Fn(&Array) -> HostResult<()> + Send + Sync + use<> {
        let log = self.clone();
        move |x| {
            let elements = x.astype(DType::F32).to_vec::<f32>()?;
            log.0.lock().unwrap().extend(elements);
            Ok(())
        }
    }

    fn callback(&self) -> Callback<Array, ()> {
        Callback::new(self.recorder())
    }

    fn take(&self) -> Vec<f32> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn floats(x: Array) -> Vec<f32> {
    x.to_vec().unwrap()
}

/// Fails a test that hangs.
fn watched(test: impl FnOnce() + Send + 'static) {
    let (done, wait) = mpsc::channel::<()>();
    let thread = std::thread::spawn(move || {
        let _hangs_up_at_the_end = done;
        test();
    });
    assert_ne!(wait.recv_timeout(Duration::from_secs(100)), Err(mpsc::RecvTimeoutError::Timeout), "it hangs");
    thread.join().unwrap();
}
