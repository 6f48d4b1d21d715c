//! The dispatch of a quantized product.

use super::demand::with_rows;
use super::dispatches::Cut;
use super::methods::use_of;
use super::steps::BodyPlanner;
use crate::common::*;
use crate::ir::*;
use crate::passes::QuantizedDot;
use tracelo_runtime::execute::routines::{Activations, QuantizedProduct};
use tracelo_runtime::execute::{BufferId, OpenRoutine, Origin};

impl BodyPlanner<'_> {
    pub(super) fn quantized_product(&mut self, inst: &Inst, out: BufferId) {
        let (body, block) = (self.body, self.limits.needed(self.body, inst.result()));
        let QuantizedDot { format, activations, columns, stack } =
            QuantizedDot::of(body, inst).expect("it has been classified");
        let mut uses = vec![use_of(out, true), use_of(self.leaves(inst.inputs().take(1))[0], false)];
        for &operand in &inst.operands[1..] {
            uses.push(use_of(
                self.conformed(operand, &with_rows(body, operand, &block), &inst.location)[0],
                false,
            ));
        }
        let (rows, target) = (block[..block.len() - 1].iter().product::<Size>(), &self.plan.target);
        let product = QuantizedProduct {
            instructions: target.instructions,
            format,
            activations,
            rows: rows.most(),
            columns,
            stack,
            block_rows: rows.most(),
            shares_columns: false,
        };
        let (machine, terms) = (&target.machine, columns * format.depth);
        let per_cycle = machine.multiply_adds_per_cycle
            * if activations == Activations::Floats { 1 } else { machine.byte_product_gain };
        let cost =
            &rows * terms.div_ceil(per_cycle) + product.matrix_bytes() / machine.routine_bytes_per_cycle;
        let has_rows =
            [true, false].into_iter().chain(inst.operands[1..].iter().map(|&it| body.tensor(it).rank() > 0));
        let localities = has_rows.map(|has_rows| if has_rows { rows.clone() } else { 1.into() }).collect();
        let origin = Origin {
            flops: rows.most().saturating_mul(2 * terms),
            ..self.routine_origin(inst, "stablehlo.dot_general", inst.result(), &uses)
        };
        let (routine, varies) = (OpenRoutine::Quantized { product, rows: rows.formula() }, rows.varies());
        self.push_open(routine, uses, Cut { rows, grain: 1, cost, localities }, origin, varies);
    }
}

/// Returns the bytes of each of a product's uses, if it has this many rows.
pub(in crate::compile) fn used_bytes(product: &QuantizedProduct, rows: &Size) -> Vec<Size> {
    let QuantizedProduct { format, activations, columns, stack, .. } = *product;
    let all = [
        Some(rows * (columns * size_of::<u32>())),
        Some((product.matrix_bytes() * stack.unwrap_or(1)).into()),
        Some(rows * (format.depth * if activations == Activations::Floats { size_of::<f32>() } else { 1 })),
        (activations == Activations::Scaled).then(|| rows * (format.groups() * size_of::<f32>())),
        stack.map(|_| size_of::<i32>().into()),
    ];
    all.into_iter().flatten().collect()
}
