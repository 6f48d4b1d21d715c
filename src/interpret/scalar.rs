//! Regions over scalars, which reductions, scatters and sorts call once for each element.

use super::{Closure, Datum};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::reference::{Kernel, kernel};
use tracelo_runtime::tensor::Bits;

/// A region, prepared so that calling it allocates nothing if all its ops are elementwise.
pub(super) struct ScalarFunction<'a> {
    closure: Closure<'a>,
    steps: Option<Vec<Instruction>>,
    /// The bits of each of the body's values.
    slots: Vec<Bits>,
    results: Vec<Bits>,
}

struct Instruction {
    kernel: Kernel,
    operands: [usize; 3],
    result: usize,
}

impl<'a> ScalarFunction<'a> {
    pub fn new(closure: Closure<'a>) -> Self {
        let body = &closure.region.body;
        let (mut slots, mut steps) = (vec![0; body.value_count()], steps(body));
        for (param, capture) in closure.region.captured().iter().zip(closure.captures) {
            match capture {
                Datum::Tensor(tensor) if tensor.shape().is_empty() => {
                    slots[param.index()] = tensor.bits_at(0)
                }
                _ => steps = None,
            }
        }
        Self { closure, steps, slots, results: Vec::new() }
    }

    pub fn call(&mut self, arguments: impl IntoIterator<Item = Bits>) -> Result<&[Bits]> {
        let body = &self.closure.region.body;
        let arguments = body.params.iter().zip(arguments);
        self.results.clear();
        if let Some(steps) = &self.steps {
            arguments.for_each(|(param, bits)| self.slots[param.index()] = bits);
            for step in steps {
                self.slots[step.result] = (step.kernel)(step.operands.map(|operand| self.slots[operand]));
            }
            self.results.extend(body.results.iter().map(|result| self.slots[result.index()]));
        } else {
            let scalars =
                arguments.map(|(&param, bits)| Tensor::from_bits(body.tensor(param).dtype, bits).into());
            let results = self.closure.call(scalars.collect())?;
            self.results.extend(results.iter().map(|result| result.tensor().bits_at(0)));
        }
        Ok(&self.results)
    }

    /// Replaces `accumulator` by its combination with `elements`.
    pub fn accumulate(
        &mut self,
        accumulator: &mut [Bits],
        elements: impl Iterator<Item = Bits>,
    ) -> Result<()> {
        let combined = self.call(accumulator.iter().copied().chain(elements))?;
        accumulator.copy_from_slice(combined);
        Ok(())
    }
}

fn steps(body: &Body) -> Option<Vec<Instruction>> {
    let step = |inst: &Inst| {
        let [result] = inst.results[..] else { return None };
        body.ty(result).as_tensor().filter(|ty| ty.rank() == 0)?;
        let kernel: Kernel = match &inst.op {
            Op::Constant(literal) => {
                let bits = literal.as_splat()?.bits_at(0);
                Box::new(move |_| bits)
            }
            op => kernel(op.as_elementwise()?, body.ty(*inst.operands.first()?).as_tensor()?.dtype),
        };
        let operands = std::array::from_fn(|i| inst.operands.get(i).unwrap_or(&result).index());
        Some(Instruction { kernel, operands, result: result.index() })
    };
    body.insts.iter().map(step).collect()
}
