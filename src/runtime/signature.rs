//! What a compiled function takes and gives.

use super::CompileOptions;
use crate::common::*;
use crate::ir::*;

/// The tensors among a lowered function's parameters and results.
pub(super) struct Signature {
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    /// The positions of the donated parameters, among those of the lowered function.
    pub donated_params: Vec<usize>,
}

impl Signature {
    /// `entry` is what lowering has made of the `traced` function that the options are about.
    pub fn of(traced: &Program, entry: &Function, options: &CompileOptions) -> Result<Self> {
        let original = traced.function(&options.entry)?;
        let (body, params) = (&entry.body, original.body.params.len());
        if let Some(position) = options.donated.iter().find(|&&position| position >= params) {
            return Err(invalid!("cannot donate parameter {position} of a function that has {params}"));
        }
        // A plugin reads the module's own marks for itself.
        let marked =
            original.param_attributes.iter().positions(is_donor).filter(|_| options.plugin.is_none());
        let donated = options.donated.iter().copied().chain(marked).unique();
        // Lowering may have put a token first.
        let donated_params = donated.map(|it| it + body.params.len() - params).collect_vec();
        let tensors =
            |values: &[Value]| values.iter().flat_map(|&it| body.ty(it).tensors()).cloned().collect_vec();
        Ok(Self { inputs: tensors(&body.params), outputs: tensors(&body.results), donated_params })
    }
}
