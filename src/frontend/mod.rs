//! What users write with: arrays, trees, `jit`, control flow and the transformations.

mod ahead_of_time;
mod array;
mod assumptions;
mod autodiff;
mod callback;
mod checkpoint;
pub mod colocated;
mod common;
mod control;
mod custom;
mod custom_call;
mod display;
mod eager;
mod elements;
mod executable;
mod export;
pub mod extend;
mod freeze;
pub mod fuser;
pub mod host;
mod io;
mod jacobian;
mod jit;
pub(crate) mod lax;
mod model;
mod module;
mod nested;
pub(crate) mod np;
mod ops;
mod placeholder;
mod promote;
mod queue;
pub mod sharding;
mod static_fields;
mod trace;
mod trace_cache;
pub mod tree;
mod vmap;

pub use ahead_of_time::AheadOfTime;
pub use array::Array;
pub use autodiff::{grad, jvp, linear_transpose, linearize, value_and_grad, value_and_grad_aux, vjp};
pub use checkpoint::{Saveable, checkpoint, checkpoint_name, checkpoint_with};
pub use control::{Scan, cond, fori_loop, scan, scan_steps, switch, while_loop};
pub use custom::{custom_jvp, custom_vjp, stop_gradient};
pub use elements::Element;
pub use executable::Executable;
pub use export::ExportOptions;
pub use freeze::freeze;
pub use io::{Gguf, GgufValue, Safetensors, load_npz, load_safetensors, save_npz, save_safetensors};
pub use jacobian::{hessian, jacfwd, jacrev};
pub use jit::{Jit, Specialized, Traced, jit};
pub use model::Model;
pub use module::{Module, TextOptions};
pub use nested::Nested;
pub use ops::{
    At, Conv, Ellipsis, Index, IndexPart, NewAxis, Padding, Pool, Slice, arange, concatenate, einsum, eye,
    fft, full, linspace, ones, stack, where_, zeros,
};
pub(crate) use ops::{linalg, special};
pub use placeholder::{eval_shape, placeholder};
pub use promote::Operand;
pub use static_fields::{StaticFields, probe};
pub use tracelo_derive::Tree;
pub use tree::Tree;
pub use vmap::{InAxes, Vmap, vmap, vmap_axes};
