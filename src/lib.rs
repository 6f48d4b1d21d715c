//! A tracing compiler in the manner of JAX: write array code as plain Rust, transform it, and run it as native code.
//!
//! ```
//! use tracelo::prelude::*;
//!
//! let slopes = jit(|xs: Array| vmap(grad(|x: &Array| x.powi(3)))(&xs));
//! assert_eq!(slopes.call(Array::from([1.0f32, 2.0]))?.to_vec::<f32>()?, [3.0, 12.0]);
//! # Ok::<(), tracelo::Error>(())
//! ```
//!
//! A function becomes a module, and a module becomes machine code. [`Jit::call`] takes all these steps for you; each
//! also has a type, for when you want to stop there.
//!
//! | Step | Type | From the step before | From a file | To a file |
//! | --- | --- | --- | --- | --- |
//! | A Rust function | [`Jit`] | [`jit`] | | [`Jit::export`] |
//! | Its trace for one type of argument | [`Traced`] | [`Jit::trace`] | | [`AheadOfTime::add_traced`] |
//! | StableHLO | [`Module`] | [`Jit::lower`] | [`Module::load`] | [`Module::save`], [`AheadOfTime::add`] |
//! | Machine code | [`Executable`] | [`Executable::compile`] | [`Executable::load`] | |
//!
//! A module and an executable take flat lists of arrays. Two types put trees around an executable: a [`Specialized`], from
//! [`Jit::compile`], takes the Rust function's own types, and a [`Model`], from [`Model::load`], takes the trees that a file
//! names. To run a file of any format, start at `Model`.
//!
//! | To | Start at |
//! | --- | --- |
//! | compute | [`Array`], [`np`], [`random`], [`lax`] |
//! | do science | [`linalg`], [`special`], [`stats`], [`fft`], [`ode`], [`image`] |
//! | train a network | [`nn`], [`optim`], [`tree`] |
//! | compile and transform | [`jit`], [`grad`], [`vmap`], [`scan`], [`macro@Tree`] |
//! | ship without the compiler | [`AheadOfTime`] |
//! | write a library of your own | [`extend`] |
//! | call back into Rust | [`host`] |
//! | write tiled kernels and quantized dtypes | [`fuser`], [`kernels`] |
//! | use several devices, or XLA | [`sharding`], [`colocated`], [`pjrt`] |

#![warn(missing_docs, missing_debug_implementations)]

#[macro_use]
extern crate tracelo_runtime;

// The derive macro names the crate.
extern crate self as tracelo;

mod arguments;
mod channels;
mod common;
mod compile;
mod devices;
mod engine;
mod explain;
mod extent;
mod ffi;
mod frontend;
mod interpret;
mod ir;
mod library;
mod lower;
mod machine;
mod passes;
mod runtime;
mod saving;
mod settings;
mod tensor;
#[cfg(test)]
#[path = "../tests/unit/mod.rs"]
mod unit_tests;
mod weights;

use std::sync::Arc;

pub use arguments::{Axes, Int, KeepDims, Shape};
pub use engine::Engine;
pub use extent::Extent;
pub use frontend::*;
pub use library::{image, kernels, nn, ode, optim, random, stats};
pub use lower::MlirPass;
pub use passes::Stage;
pub use runtime::{CompileOptions, pjrt};
pub use tracelo_runtime::{DType, Error, ErrorKind, Result};
// Their types are in our signatures, so users need the very same versions.
#[cfg(feature = "jit")]
pub use melior;
pub use {half, ndarray, num_complex};

/// StableHLO's own ops, where they differ from NumPy's functions or do more. Names follow `jax.lax`.
pub mod lax {
    pub use crate::frontend::lax::*;
    pub use crate::library::segments::*;
}

/// Factorizations and solves, over the last two axes. Leading axes are batches.
///
/// Names and defaults are NumPy's and SciPy's. As in JAX, what has no solution gives NaN or infinity, not an error.
pub mod linalg {
    pub use crate::frontend::linalg::*;
    pub use crate::library::linalg::*;
}

/// The functions of `jax.numpy` that are not methods of [`Array`], and the fuller forms of some that are.
///
/// Positions and counts are `i32`. Where a result's shape would depend on data, the function takes a size; with `None` it
/// looks at the data, which a traced array does not have.
///
/// ```
/// # use tracelo::prelude::*;
/// let x = Array::from([3f32, 1.0, f32::NAN, 1.0]);
/// assert_eq!(np::nanmedian(&x, ..).item::<f32>()?, 1.0);
/// assert_eq!(np::unique(&x.get(x.is_finite()), None).to_vec::<f32>()?, [1.0, 3.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
pub mod np {
    pub use crate::frontend::np::*;
    pub use crate::library::np::*;
}

/// Special functions, by SciPy's names. All have derivatives in every argument.
pub mod special {
    pub use crate::frontend::special::*;
    pub use crate::library::special::*;
}

/// The fusible dtypes that any module may name.
fn shipped_dtypes() -> Vec<Arc<dyn fuser::FusibleDType>> {
    let own: [Arc<dyn fuser::FusibleDType>; 2] =
        [Arc::new(kernels::Int8Channels), Arc::new(kernels::Int4Blocks)];
    own.into_iter().chain(kernels::GgufBlocks::ALL.iter().map(|&dtype| Arc::new(dtype) as _)).collect()
}

/// What most programs use: `use tracelo::prelude::*;`.
pub mod prelude {
    pub use crate::host::{Callback, debug_callback, debug_print, io_callback, pure_callback, thread_map};
    pub use crate::sharding::{
        Client, Mesh, Sharding, device_put, pmap, shard_map, with_sharding_constraint,
    };
    pub use crate::{
        Array, Conv, DType, Ellipsis, Extent, KeepDims, NewAxis, Padding, Pool, Saveable, Scan, Slice, Tree,
        Vmap, arange, checkpoint, checkpoint_name, checkpoint_with, concatenate, cond, custom_jvp,
        custom_vjp, einsum, eval_shape, eye, fft, fori_loop, full, grad, hessian, image, jacfwd, jacrev, jit,
        jvp, lax, linalg, linear_transpose, linearize, linspace, nn, np, ode, ones, optim, placeholder,
        random, scan, scan_steps, sharding, spec, special, stack, stats, stop_gradient, switch, tree,
        value_and_grad, value_and_grad_aux, vjp, vmap, vmap_axes, where_, while_loop, zeros,
    };
}

/// The examples of the README and the guides run as tests.
#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/from-jax.md")]
    struct FromJax;
    #[doc = include_str!("../docs/from-pytorch.md")]
    struct FromPytorch;
    #[doc = include_str!("../docs/ahead-of-time.md")]
    struct Shipping;
    #[doc = include_str!("../docs/varying-shapes.md")]
    struct VaryingShapes;
    #[doc = include_str!("../docs/quantization.md")]
    struct Quantization;
    #[doc = include_str!("../docs/mlir.md")]
    struct Mlir;
    #[doc = include_str!("../docs/pjrt.md")]
    struct Pjrt;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/training.md")]
    struct Training;
    #[doc = include_str!("../docs/science.md")]
    struct Science;
    #[doc = include_str!("../docs/callbacks.md")]
    struct Callbacks;
    #[doc = include_str!("../docs/ffi.md")]
    struct Ffi;
    #[doc = include_str!("../docs/sharding.md")]
    struct ShardingGuide;
    #[doc = include_str!("../docs/processes.md")]
    struct ProcessesGuide;
    #[doc = include_str!("../docs/colocated.md")]
    struct ColocatedGuide;
    #[doc = include_str!("../docs/fusibles.md")]
    struct Fusibles;
    #[doc = include_str!("../docs/consumers.md")]
    struct Consumers;
}
