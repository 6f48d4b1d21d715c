//! A user's way into the MLIR module.

use crate::common::*;
#[cfg(feature = "jit")]
use tracelo_runtime::error::HostResult;

/// A rewrite of the real MLIR module that a program is lowered to. [`Jit::with_mlir_pass`](crate::Jit::with_mlir_pass),
/// [`CompileOptions::mlir_passes`](crate::CompileOptions::mlir_passes) and
/// [`Module::run_mlir_pass`](crate::Module::run_mlir_pass) take one.
///
/// In that module `func` is a registered dialect, and StableHLO's ops are unregistered ops in their generic form. A constant
/// of over 16 KiB is a `dense_resource` that points at Tracelo's own memory. What the pass leaves is verified and read back.
///
/// ```
/// use tracelo::{MlirPass, TextOptions, prelude::*};
///
/// let anonymous = jit(|x: Array| x.tanh()).with_mlir_pass(MlirPass::pipeline("builtin.module(strip-debuginfo)"));
/// let mut options = TextOptions::default();
/// options.locations = true;
/// assert!(!anonymous.lower(&ones(4, DType::F32))?.to_text(options)?.contains(".rs"));
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("MlirPass({self})")]
pub struct MlirPass(pub(super) Action);

#[derive(Clone)]
pub(super) enum Action {
    Pipeline(Arc<str>),
    #[cfg(feature = "jit")]
    Closure(Arc<Rewrite>),
}

#[cfg(feature = "jit")]
type Rewrite =
    dyn for<'c> Fn(&'c melior::Context, &mut melior::ir::Module<'c>) -> HostResult<()> + Send + Sync;

impl MlirPass {
    /// A pipeline as `mlir-opt --pass-pipeline` takes it, such as `builtin.module(func.func(cse),symbol-dce)`. It may name
    /// MLIR's general transformations, and any pass that this process has registered through melior.
    pub fn pipeline(text: impl AsRef<str>) -> Self {
        Self(Action::Pipeline(text.as_ref().into()))
    }

    /// A pass of your own, written with [melior](crate::melior). Its error or panic becomes the error of lowering.
    /// `examples/mlir_pass.rs` has one.
    #[cfg(feature = "jit")]
    pub fn new(
        rewrite: impl for<'c> Fn(&'c melior::Context, &mut melior::ir::Module<'c>) -> HostResult<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self(Action::Closure(Arc::new(rewrite)))
    }
}

impl fmt::Display for MlirPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Action::Pipeline(text) => write!(f, "the MLIR pipeline {text:?}"),
            #[cfg(feature = "jit")]
            Action::Closure(_) => f.write_str("the MLIR pass"),
        }
    }
}
