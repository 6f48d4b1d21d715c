//! Vector loads whose lanes lie anywhere, as one scalar load for each lane.
//!
//! AMD's gather instructions are microcoded, and so are Intel's on the CPUs that have the fix for Downfall. LLVM's own
//! expansion computes a vector of whole addresses and branches on each lane's mask, which takes longer than this.

use super::instructions::Operand;
use super::kernel::{I32, I64, Opcode, Ty};
use super::writer::{Reg, Writer};

impl Writer {
    /// Reads the element of `base` at each of the scalar `positions`, which must all be valid, into the first lanes of a
    /// vector. `settled` is as for [`Self::load`].
    pub fn gather(&mut self, ty: Ty, base: Reg, positions: &[Reg], settled: bool) -> Reg {
        let empty = self.constant(ty, 0);
        positions.iter().zip(0i64..).fold(empty, |vector, (&position, lane)| {
            let position = self.resize(position, I64, false);
            let address = self.address(base, position, ty.scalar);
            let operands =
                [vector, self.load(ty.scalar.times(1), address, None, settled), lane.like(self, I32)];
            self.pure(Opcode::Insert, &operands, ty)
        })
    }
}
