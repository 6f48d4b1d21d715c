//! What a file says of its contents.

use serde::{Deserialize, Serialize};

use super::Channel;
use crate::common::*;
use crate::execute::{InstructionSet, Plan};
use crate::reference::{Closeness, Elementwise, RngAlgorithm, RngDistribution};
use crate::tensor::TensorType;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Index {
    pub entries: Vec<EntryRecord>,
}

/// Where a blob is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub offset: usize,
    pub bytes: usize,
}

/// A function for one set of input types. Several may have one name.
#[derive(Debug, Serialize, Deserialize)]
pub struct EntryRecord {
    pub name: String,
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    /// How the inputs and results were nested and named when it was exported, for people to read.
    pub interface: Option<String>,
    pub channels: Vec<Channel>,
    pub callbacks: Vec<Callback>,
    /// The names of the [`Action::Named`] that must be bound before a call.
    pub needs: Vec<String>,
    pub variants: Vec<Variant>,
}

/// Channels that one closure served when the function was compiled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Callback {
    pub name: String,
    pub sends: Vec<u16>,
    pub recvs: Vec<u16>,
    /// The only operand is a dummy, which the closure does not see.
    pub is_triggered: bool,
    /// The closure's own. Empty ones may have no channel, and a channel that is left over takes zeros.
    pub results: Vec<TensorType>,
    /// The closure as a saved callback, if it could be saved. Only the compiler's crate can restore one.
    pub saved: Option<Vec<u8>>,
}

/// A function's plan for one kind of CPU, and so many threads.
#[derive(Debug, Serialize, Deserialize)]
pub struct Variant {
    pub instructions: InstructionSet,
    pub threads: usize,
    /// A [`PlanRecord`].
    pub plan: Span,
    pub image: Span,
    /// The image's [`Symbols`](crate::execute::Symbols).
    pub symbols: Span,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PlanRecord {
    pub plan: Plan,
    pub constants: Vec<Span>,
    /// For each kernel, its position among the functions of the symbols.
    pub kernels: Vec<Option<usize>>,
    pub callees: Vec<Callee>,
    /// The workspace that each dispatch was given, so that a routine that has come to need more cannot overrun it.
    pub workspaces: Vec<usize>,
}

/// What a [`Step::Call`](crate::execute::Step::Call) does.
#[derive(Debug, Serialize, Deserialize)]
pub struct Callee {
    pub action: Action,
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    pub location: Location,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Send(u16),
    Recv(u16),
    /// A custom call, an infeed or an outfeed, which the host serves by name.
    Named {
        name: String,
        attributes: Vec<(String, String)>,
    },
    Elementwise(Elementwise),
    Bitcast,
    Rng(RngDistribution),
    RngBitGenerator(RngAlgorithm),
    /// Compares the first operand with the second, or with these bytes.
    Check {
        name: String,
        closeness: Closeness,
        expected: Option<Span>,
    },
    CheckEq,
}

impl Action {
    pub fn is_interpreted(&self) -> bool {
        !matches!(self, Self::Send(_) | Self::Recv(_) | Self::Named { .. })
    }
}

impl EntryRecord {
    /// Like `main(f32[8,3]) -> (f32[8])`.
    pub fn signature(&self) -> String {
        let [inputs, outputs] = [&self.inputs, &self.outputs].map(|types| types.iter().format(", "));
        format!("{}({inputs}) -> ({outputs})", self.name.escape_debug())
    }
}
