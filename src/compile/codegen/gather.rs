//! Vector loads whose lanes lie anywhere, as one scalar load for each lane.
//!
//! AMD's gather instructions are microcoded, and so are Intel's on the CPUs that have the fix for Downfall. LLVM's own
//! expansion computes a vector of whole addresses and branches on each lane's mask, which takes three times as long as this.

use super::instructions::Operand;
use super::kernel::{Cast, I32, I64, Opcode, Scalar};
use super::writer::{Reg, Writer};

impl Writer {
    /// Reads the element of `base` at each of the scalar `positions`, which must all be valid. `settled` is as for
    /// [`Self::load`].
    pub fn gather(&mut self, scalar: Scalar, base: Reg, positions: &[Reg], settled: bool) -> Reg {
        let ty = scalar.times(positions.len());
        let empty = self.constant(ty, 0);
        positions.iter().zip(0i64..).fold(empty, |vector, (&position, lane)| {
            let address = self.address(base, position, scalar);
            let operands = [vector, self.load(scalar.times(1), address, None, settled), lane.like(self, I32)];
            self.pure(Opcode::Insert, &operands, ty)
        })
    }

    /// Takes apart a vector of positions, of which none is negative. Those of 32 bits leave the vector in pairs.
    pub fn positions_in(&mut self, vector: Reg) -> Vec<Reg> {
        let lanes = vector.ty.lanes;
        if vector.ty.scalar == I64 {
            return (0..lanes).map(|lane| self.shuffle(vector, vector, [lane])).collect();
        }
        let pairs = self.pure(Opcode::Cast(Cast::Bitcast), &[vector], I64.times(lanes / 2));
        let of_pair = |pair: usize| {
            let both = if lanes == 2 { pairs } else { self.shuffle(pairs, pairs, [pair]) };
            [self.and(both, i64::from(u32::MAX)), self.lshr(both, 32)]
        };
        (0..lanes / 2).flat_map(of_pair).collect()
    }
}
