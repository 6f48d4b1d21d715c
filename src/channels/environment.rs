//! The state that belongs to one call of a program.

use super::HostFunction;
use crate::devices::{Process, RunId};
use crate::ffi::{Run, UserData};
use tracelo_runtime::execute::Mailbox;

/// What effects and custom calls need from outside the program.
#[derive(Default)]
pub(crate) struct Environment {
    pub mailbox: Mailbox,
    /// The closures of this call, for a body whose callbacks name theirs by slot.
    pub closures: Vec<HostFunction>,
    /// The device that makes this call, if it is one of several.
    pub process: Option<Process>,
    /// Whether the call is a process of `interpreter.run_parallel`, whose transfers all stay between its processes.
    pub is_test_process: bool,
    pub run_id: RunId,
    /// The number of the device, if the caller has its own for it. Otherwise that is its position among the call's.
    pub device: Option<usize>,
    pub user_data: UserData,
}

impl Environment {
    pub fn on(process: Process) -> Self {
        Self::default().moved_to(process)
    }

    pub fn moved_to(self, process: Process) -> Self {
        Self { run_id: process.exchange.run_id, process: Some(process), ..self }
    }

    /// The call, as a foreign handler sees it.
    pub fn run(&self) -> Run<'_> {
        let process = self.process.as_ref();
        let device = self.device.or(process.map(|process| process.id)).unwrap_or(0);
        Run { id: self.run_id, device, process, user_data: &self.user_data }
    }

    pub fn process(&self) -> Process {
        self.process.clone().unwrap_or_else(Process::alone)
    }
}
