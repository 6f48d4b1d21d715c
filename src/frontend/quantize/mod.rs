//! Rounds a module's weights to 8 or 4 bits, and says what that loses.

mod grids;
mod report;
mod samples;

pub use report::{QuantizeReport, QuantizedLayer};

use self::grids::Quantized;
use self::samples::Samples;
use super::{Executable, Module};
use crate::CompileOptions;
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::weight_uses::{Matrices, WeightRewrite, WeightUse, rewrite_weights, with_layers_inlined};
use crate::passes::{self, LEAST_GROUP, TO_COMPUTATIONS, rounded};

/// How [`Module::quantize`] rounds. The default is 8-bit weights, with activations as they are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// The bits of a weight: 8, with a scale for each row, or 4, with a scale and an offset for each 16 weights.
    pub bits: usize,
    /// Whether what meets the weights is rounded to 8 bits too, as each call runs, so that integers are multiplied.
    pub activations: bool,
    /// Inputs of `@main` like those that it will get, one list for each call. They give the report its errors, and 4-bit weights are
    /// fitted to them.
    pub samples: Vec<Vec<Array>>,
}

impl Default for QuantizeOptions {
    fn default() -> Self {
        Self { bits: 8, activations: false, samples: Vec::new() }
    }
}

impl Module {
    /// The module with the constant weights of its products, convolutions and embeddings rounded. It is still plain StableHLO,
    /// which decodes the weights, and it has the same inputs and results. It holds no VJP.
    ///
    /// ```
    /// # use tracelo::prelude::*;
    /// let weights = random::normal(&random::key(0), [128, 64], DType::F32);
    /// let x = random::normal(&random::key(1), [8, 128], DType::F32);
    /// let module = jit(|x: Array| x.matmul(&weights)).lower(&x)?;
    ///
    /// let mut options = tracelo::QuantizeOptions::default();
    /// options.samples.push(vec![x]);
    /// let (_quantized, report) = module.quantize(&options)?;
    /// assert!(report.layers[0].error < 0.01);
    /// # Ok::<(), tracelo::Error>(())
    /// ```
    pub fn quantize(&self, options: &QuantizeOptions) -> Result<(Module, QuantizeReport)> {
        require!(
            matches!(options.bits, 4 | 8),
            invalid!("weights can have 8 or 4 bits, not {}", options.bits)
        );
        untraced(|| {
            let program = with_layers_inlined(&passes::run(TO_COMPUTATIONS, &*self.self_contained()?)?)?;
            let mut found = Found::default();
            rewrite_weights(&program, &mut found)?;
            let samples = Samples::of(&program, &found.weights, options)?;
            let (mut replacing, mut report) =
                (Replacing { weights: Vec::new(), options }, QuantizeReport::default());
            for (number, weight) in found.weights.into_iter().enumerate() {
                if let Some(quantized) =
                    Quantized::of(&weight, options.bits, |layer| samples.rows(number, layer), &mut report)?
                {
                    replacing.weights.push((weight.matrices, quantized));
                }
            }
            let left = found
                .constants
                .iter()
                .unique_by(|it| it.identity())
                .filter(|it| replacing.weights.iter().all(|own| own.0.literal != **it));
            report.left = left.map(|it| it.ty().to_string()).collect();
            let cause = match report.left.first() {
                Some(ty) => format!("its constants, such as one of {ty}, {}", report::WHY_LEFT),
                None => {
                    "they must be large constants of floats, not inputs, and not quantized already".into()
                }
            };
            require!(
                !replacing.weights.is_empty(),
                invalid!("the module has no weights to quantize: {cause}")
            );
            let mut program = rewrite_weights(&program, &mut replacing)?;
            program.interface =
                program.interface.map(|it| Interface { vjp: None, ..Interface::clone(&it) }.into());
            program.verify()?;
            let module = Self::from_program(program);
            report.result_errors = result_errors(&module, &options.samples, samples.results)?;
            Ok((module, report))
        })
    }

    /// Whether the module came from a `jax.export` file, or is otherwise known to take trees or named extents.
    pub fn has_interface(&self) -> bool {
        self.program.interface.is_some()
    }
}

/// Returns how far each result is from the `expected` ones, over all the samples.
fn result_errors(module: &Module, samples: &[Vec<Array>], expected: Vec<Vec<Array>>) -> Result<Vec<f64>> {
    let Some(count) = expected.first().map(Vec::len) else { return Ok(Vec::new()) };
    let executable = Executable::compile(module, &CompileOptions::default())?;
    let found: Vec<_> = samples.iter().map(|inputs| executable.call(inputs.clone())).try_collect()?;
    let joined = |all: &[Vec<Array>], result: usize| {
        super::concatenate(all.iter().map(|it| it[result].ravel().astype(DType::F32)), 0)
    };
    (0..count)
        .map(|result| report::relative_error(&joined(&found, result), &joined(&expected, result)))
        .collect()
}

struct Weight {
    matrices: Matrices,
    location: Location,
    is_multiplied: bool,
}

/// The large constants of floats, and each weight among them as its first product takes it, or else its first gather.
#[derive(Default)]
struct Found {
    weights: Vec<Weight>,
    constants: Vec<Literal>,
}

impl WeightRewrite for Found {
    fn constant(&mut self, _: &mut Builder, literal: &Literal) -> Result<Option<Value>> {
        self.constants.push(literal.clone());
        Ok(None)
    }

    fn before_use(&mut self, _: &mut Builder, inst: &Inst, _: &mut [Value], used: &WeightUse) -> Result<()> {
        let weight = Weight {
            matrices: used.matrices.clone(),
            location: inst.location.clone(),
            is_multiplied: used.input.is_some(),
        };
        match self.weights.iter_mut().find(|it| it.matrices.literal == used.matrices.literal) {
            Some(known) if weight.is_multiplied && !known.is_multiplied => *known = weight,
            Some(_) => {}
            None => self.weights.push(weight),
        }
        Ok(())
    }
}

struct Replacing<'a> {
    weights: Vec<(Matrices, Quantized)>,
    options: &'a QuantizeOptions,
}

impl WeightRewrite for Replacing<'_> {
    fn constant(&mut self, b: &mut Builder, literal: &Literal) -> Result<Option<Value>> {
        let Some((matrices, quantized)) = self.weights.iter().find(|it| it.0.literal == *literal) else {
            return Ok(None);
        };
        let (order, decoded) = (matrices.order(), quantized.emit(b));
        let ordered = b.reshape(decoded, &permuted::<_, Dims>(&literal.ty().shape, &order));
        Ok(Some(b.transpose(ordered, &argsort(&order))))
    }

    fn before_use(
        &mut self,
        b: &mut Builder,
        _: &Inst,
        operands: &mut [Value],
        used: &WeightUse,
    ) -> Result<()> {
        if let Some((side, axes)) = &used.input
            && self.weights.iter().any(|it| it.0 == used.matrices)
        {
            operands[*side] = self.options.rounded_input(b, operands[*side], axes)?;
        }
        Ok(())
    }
}

impl QuantizeOptions {
    /// Returns what a quantized weight multiplies along some axes, in place of `x`.
    fn rounded_input(&self, b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
        let ty = b.array(x);
        // An image whose size varies would be multiplied as floats all the same.
        let has_fixed_rows = axes.iter().all(|&axis| ty.shape[axis].is_some());
        match self.activations && has_fixed_rows && matches!(ty.dtype, DType::F32 | DType::BF16 | DType::F16)
        {
            true => rounded(b, x, axes, (self.bits == 4).then_some(LEAST_GROUP)),
            false => Ok(x),
        }
    }
}
