//! The state that belongs to one call of a program.

use super::HostFunction;
use crate::devices::Process;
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
}

impl Environment {
    pub fn on(process: Process) -> Self {
        Self { process: Some(process), ..Self::default() }
    }

    pub fn process(&self) -> Process {
        self.process.clone().unwrap_or_else(Process::alone)
    }
}
