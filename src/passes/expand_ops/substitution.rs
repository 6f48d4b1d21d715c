//! Triangular solves of a small order with many right-hand sides, as elementwise ops on whole lines of those.

use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;

/// Substitutes line by line, if the matrices are small and real and each serves many vectors. The density of a normal
/// distribution in a few dimensions is such a solve, and this way it fuses with the ops around it.
pub(super) fn solved(
    b: &mut Builder,
    routine: Routine,
    [a, rhs]: [Value; 2],
    machine: &MachineModel,
) -> Option<Value> {
    let Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, .. } = routine else {
        return None;
    };
    let ty = b.tensor(rhs).clone();
    let (rows, columns) = (ty.rank().checked_sub(2)?, ty.rank() - 1);
    let (along, across) = if left_side { (rows, columns) } else { (columns, rows) };
    let order = ty.shape[along];
    let is_suited = (1..=machine.substituted_order).contains(&order)
        && ty.shape[across] >= machine.substituted_vectors
        && ty.len() > 0
        && matches!(ty.dtype, DType::F32 | DType::F64);
    if !is_suited {
        return None;
    }
    // A solve from the right is one from the left with the transposed matrix.
    let is_turned = transposed == left_side;
    let mut lines = (0..order).map(|line| b.slice_axis(rhs, along, line..line + 1)).collect_vec();
    let (shape, axes) = (Dims::from(b.shape(lines[0])), (0..ty.rank()).collect_vec());
    let entry = |b: &mut Builder, row: usize, column: usize| {
        let (row, column) = if is_turned { (column, row) } else { (row, column) };
        let line = b.slice_axis(a, rows, row..row + 1);
        let element = b.slice_axis(line, columns, column..column + 1);
        b.broadcast(element, &shape, &axes)
    };
    let turns = (0..order).map(|turn| if lower == is_turned { order - 1 - turn } else { turn }).collect_vec();
    for (count, &line) in turns.iter().enumerate() {
        for &known in &turns[..count] {
            let factor = entry(b, line, known);
            let term = b.binary(BinaryOp::Mul, factor, lines[known]);
            lines[line] = b.binary(BinaryOp::Sub, lines[line], term);
        }
        if !unit_diagonal {
            let pivot = entry(b, line, line);
            lines[line] = b.binary(BinaryOp::Div, lines[line], pivot);
        }
    }
    Some(b.concatenate(&lines, along))
}
