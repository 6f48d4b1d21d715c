//! What quantizing has saved and lost.

use crate::frontend::common::*;

pub(super) const WHY_LEFT: &str =
    "are not finite, or are not read as they are by a plain product, convolution or gather";

/// What [`Module::quantize`](crate::Module::quantize) has done. An error is the root of the mean square of a difference, relative to
/// that of the exact values. `Display` gives a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeReport {
    /// The matrices, in the order in which the program first reads them.
    pub layers: Vec<QuantizedLayer>,
    /// The types of the large constants of floats that were left as they are.
    pub left: Vec<String>,
    /// The error of each result of `@main`, over all the samples. Without samples there are none.
    pub result_errors: Vec<f64>,
    /// The bytes that these weights took.
    pub original_bytes: usize,
    /// The bytes that they take now, with their scales.
    pub quantized_bytes: usize,
}

/// One matrix of a [`QuantizeReport`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizedLayer {
    /// The constant's type, such as `f32[384,1536]`.
    pub weights: String,
    /// Its position in the constant, if that is a stack of layers.
    pub layer: Option<usize>,
    /// JAX's name for the op that reads it, or else where that op was written.
    pub place: String,
    /// The bits of a weight. Rows that are no multiple of 16 long always get 8.
    pub bits: usize,
    /// The error that this layer adds to its own result, given exact inputs.
    pub error: f64,
    /// Whether that was measured on samples. Otherwise it is the error of the weights themselves.
    pub is_sampled: bool,
}

pub(super) fn relative_error(found: &Array, exact: &Array) -> Result<f64> {
    let norm = |x: &Array| x.astype(DType::F64).square().sum(..).sqrt().item::<f64>();
    let error = norm(&(found - exact))?;
    Ok(if error == 0.0 { 0.0 } else { error / norm(exact)? })
}

impl fmt::Display for QuantizeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<28} bits   error  of        read by", "weights")?;
        for QuantizedLayer { weights, layer, place, bits, error, is_sampled } in &self.layers {
            let name = layer.map_or(weights.clone(), |layer| format!("{weights} layer {layer}"));
            writeln!(
                f,
                "{name:<28} {bits:>4} {:>6.2}%  {}   {place}",
                100.0 * error,
                if *is_sampled { "product" } else { "weights" }
            )?;
        }
        if !self.left.is_empty() {
            writeln!(f, "left alone, since they {WHY_LEFT}: {}", self.left.join(", "))?;
        }
        for (result, error) in self.result_errors.iter().enumerate() {
            writeln!(f, "result {result} is off by {:.2}% on the samples", 100.0 * error)?;
        }
        let [before, after] = [self.original_bytes, self.quantized_bytes].map(|bytes| bytes as f64 / 1e6);
        writeln!(f, "{before:.2} MB of weights have become {after:.2} MB")
    }
}
