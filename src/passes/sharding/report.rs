//! The report of the communication and replication that partitioning introduced.

use crate::common::*;
use crate::ir::*;

/// Where a partitioned function communicates, and where it could not stay split. `Display` prints a line for each.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShardingReport {
    /// Each collective, with the bytes that one device contributes to it. A collective in a loop is listed once.
    pub collectives: Vec<ShardingNote>,
    /// Each place where an array is replicated although it was split or asked to be, with the array's bytes.
    pub fallbacks: Vec<ShardingNote>,
}

/// One entry of a [`ShardingReport`].
#[derive(Clone, Debug)]
pub struct ShardingNote {
    op: &'static str,
    bytes: usize,
    location: Location,
    detail: String,
}

impl ShardingNote {
    /// The op's name, such as `stablehlo.all_reduce`.
    pub fn op(&self) -> &str {
        self.op
    }

    /// The size of the data, in bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The file, line and column of the op that caused this entry.
    pub fn location(&self) -> Option<(&str, u32, u32)> {
        self.location.position()
    }
}

impl ShardingReport {
    pub(super) fn fall_back(
        &mut self,
        op: &'static str,
        ty: &TensorType,
        location: &Location,
        detail: String,
    ) {
        self.fallbacks.push(ShardingNote { op, bytes: ty.bytes(), location: location.clone(), detail });
    }

    pub(super) fn list_collectives(&mut self, body: &Body) {
        for inst in &body.insts {
            if let Op::Collective(collective) = &inst.op {
                let bytes = inst.operands.iter().map(|&operand| body.tensor(operand).bytes()).sum();
                let (op, detail) = (inst.op.name(), format!("between {:?}", collective.groups));
                self.collectives.push(ShardingNote { op, bytes, location: inst.location.clone(), detail });
            }
            inst.regions.iter().for_each(|region| self.list_collectives(&region.body));
        }
    }
}

impl fmt::Display for ShardingNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.location.to_string().replace(char::is_control, " ");
        write!(f, "{place}: {}, {} bytes: {}", self.op, self.bytes, self.detail)
    }
}

impl fmt::Display for ShardingReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.collectives.iter().try_for_each(|note| writeln!(f, "collective at {note}"))?;
        self.fallbacks.iter().try_for_each(|note| writeln!(f, "replicated at {note}"))
    }
}
