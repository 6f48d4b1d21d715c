//! Users' own targets for `stablehlo.custom_call`.

use crate::ffi::{FfiHandler, Foreign};
use crate::frontend::common::*;
use crate::interpret::Datum;
use crate::interpret::custom_call::{Target, register};
use crate::ir::*;
use tracelo_runtime::execute::{call_host, check_results};

/// One use of a custom call, as its handler sees it.
#[derive(Debug)]
pub struct CustomCallContext<'a> {
    call: &'a CustomCall,
    operands: Vec<Array>,
}

impl CustomCallContext<'_> {
    /// The operands that are arrays.
    pub fn operands(&self) -> &[Array] {
        &self.operands
    }

    /// The shape and dtype of each array that the handler must return.
    pub fn result_types(&self) -> Vec<(&[usize], DType)> {
        self.call.results.iter().filter_map(Type::as_tensor).map(|ty| (&ty.shape[..], ty.dtype)).collect()
    }

    /// An entry of the call's `backend_config` dictionary, as MLIR text such as `3 : i64`.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.call.option(name)
    }
}

/// Makes `stablehlo.custom_call @target` run `handler`, under every engine and for the whole process.
///
/// Register a target before compiling a module that uses it. The handler replaces an earlier or built-in one of that
/// name, and does not see tokens. Its error becomes the source of the call's error, and a panic becomes an error too.
pub fn register_custom_call<F>(target: &str, handler: F)
where
    F: Fn(&CustomCallContext) -> Result<Vec<Array>, Box<dyn std::error::Error + Send + Sync>>,
    F: Send + Sync + 'static,
{
    let run = move |call: &CustomCall, operands: &[Datum]| {
        let failed = |kind, what: String| Error::new(kind, format!("custom call {:?} {what}", call.target));
        let has_tuples = operands.iter().any(|operand| matches!(operand, Datum::Tuple(_)))
            || call.results.iter().any(|ty| matches!(ty, Type::Tuple(_)));
        require!(!has_tuples, failed(ErrorKind::Unsupported, "takes or returns a tuple".into()));
        let arrays = operands.iter().filter(|operand| matches!(operand, Datum::Tensor(_)));
        let operands = arrays.map(|operand| Array::from_tensor(operand.tensor().clone())).collect();
        let what = format_args!("custom call {:?}", call.target);
        let results = call_host(what, || {
            untraced(|| handler(&CustomCallContext { call, operands })).map_err(|error| {
                failed(ErrorKind::InvalidArgument, format!("failed: {error}")).caused_by(error)
            })
        })?;
        let tensors: Vec<_> = results.into_iter().map(Array::into_tensor).try_collect()?;
        check_results(what, &tensors, call.results.iter().filter_map(Type::as_tensor))?;
        let mut tensors = tensors.into_iter().map(Datum::Tensor);
        let result = |ty: &Type| ty.as_tensor().and_then(|_| tensors.next()).unwrap_or(Datum::Token);
        Ok(call.results.iter().map(result).collect())
    };
    register(target, Target::Closure(Arc::new(run)));
}

/// Makes `stablehlo.custom_call @target` run a handler that was built against XLA's FFI headers, as
/// `jax.ffi.register_ffi_target` does. It fails if the handler is for a version of those that is not served.
///
/// Register a target before compiling a module that uses it. The handler replaces an earlier or built-in one of that
/// name. It works in the function's own memory, and its error becomes an [`FfiError`](crate::host::FfiError), which is the
/// source of the call's. A program that was compiled ahead of time cannot call it.
///
/// ```no_run
/// # use tracelo::host::{FfiFunction, register_ffi_handler};
/// // SAFETY: the library is never unloaded, and its handler checks the shapes that it is given.
/// unsafe {
///     let library = Box::leak(Box::new(libloading::Library::new("librms_norm.so")?));
///     register_ffi_handler("rms_norm", *library.get::<FfiFunction>("RmsNorm")?)?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Safety
/// The functions are such handlers, they stay loaded, and any thread may call them, also several at once. Whatever
/// operands and attributes a module of this process gives them, they keep within their buffers and write only their
/// results.
pub unsafe fn register_ffi_handler(target: &str, handler: impl Into<FfiHandler>) -> Result<()> {
    // SAFETY: passed on from the caller.
    let foreign = unsafe { Foreign::typed(handler.into()) };
    register(
        target,
        Target::Foreign(foreign.map_err(|error| error.within(&format!("cannot register {target:?}")))?),
    );
    Ok(())
}
