//! Hand-written kernels, and the logical element types that they read.

use crate::ir::*;

/// `tracelo.fusible`. Its region is the body as traced without fusions, and takes the operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fusible {
    pub name: Arc<str>,
    /// How many of the first operands the body captured.
    pub captured: usize,
    /// The body's closure, with its argument tree and output prefix. Without it, the op cannot be fused.
    pub kernel: Option<Handle>,
    /// The `vmap`s around the kernel, outermost first. The results have an axis for each, which the closure knows nothing of.
    pub maps: Vec<KernelMap>,
}

/// A `vmap` around a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelMap {
    pub size: usize,
    /// Whether each operand has the mapped axis.
    pub is_mapped: Vec<bool>,
}

/// `tracelo.pack` and `tracelo.unpack`. A packed value has the tensor type that it decodes to, and is known to be
/// packed by where it comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    pub dtype: Arc<str>,
    pub results: Vec<TensorType>,
    /// The dtype's rules, which `physicalize` applies. Text has only the dtype's name.
    pub rules: Option<Handle>,
}
