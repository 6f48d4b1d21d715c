//! What one call of a program has around it.

use super::HostFunction;
use crate::devices::Process;
use tracelo_runtime::execute::Mailbox;

/// What effects and custom calls need from outside the program.
#[derive(Default)]
pub(crate) struct Environment {
    pub mailbox: Mailbox,
    /// What the callbacks of a body with slots call.
    pub closures: Vec<HostFunction>,
    /// Which of several devices this is.
    pub process: Option<Process>,
    /// Whether it is one of `interpreter.run_parallel`, whose transfers all stay between its processes.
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
