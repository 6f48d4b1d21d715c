//! Element types that users define, made of several physical arrays.
//!
//! A packed array is a tree of its parts, so `jit`, loops and transformations pass it on without knowing of it. An op
//! that is given one is traced as it is, on a `tracelo.pack` of the parts, and the pass `physicalize` later replaces it
//! by the dtype's rule.

use std::any::Any;
use std::hash::{Hash, Hasher};

use super::output::Bundle;
use super::{Fusion, Tile};
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::Pass;
use crate::passes::run_on_body;
use tracelo_runtime::tensor::addressable;

/// A logical element type whose arrays consist of physical ones, such as `i8` values and `f32` scales.
pub trait FusibleDType: Any + Send + Sync {
    /// The name in messages and modules. Two values of one Rust type with the same name are the same dtype.
    fn name(&self) -> String;

    /// The shape and dtype that parts of these shapes and dtypes stand for, if they fit together.
    fn unpacked_type(&self, parts: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)>;

    /// The values that the parts stand for.
    fn decode(&self, parts: &[Array]) -> Array;

    /// A tile of the array, packed or decoded, made from tiles of its parts. `tile` always lies within the array.
    fn tile(&self, parts: &[Fusion], tile: &Tile) -> Array;

    /// The results of an op that has an operand of this dtype, or `None` if there is no rule for it.
    ///
    /// The operands are traced, and the results must have the op's own types. `physicalize` calls this; tracing has it
    /// called once before that, only to learn which results are packed.
    fn rule(&self, _operation: &Operation) -> Option<Vec<Array>> {
        None
    }
}

/// An op for which a [`FusibleDType`] is asked its rule.
#[derive(derive_more::Debug)]
#[debug("{}({})", self.name(), describe(operands))]
pub struct Operation<'a> {
    pub(super) op: &'a Op,
    pub(super) operands: Vec<Array>,
    pub(super) closures: &'a [Closure],
}

impl Operation<'_> {
    /// The name in MLIR, such as `stablehlo.dot_general`.
    pub fn name(&self) -> &str {
        self.op.name()
    }

    /// The operands, of which at least one is packed.
    pub fn operands(&self) -> &[Array] {
        &self.operands
    }

    /// For a `stablehlo.dot_general`, the axes of each operand that it sums over.
    pub fn contracted_axes(&self) -> Option<[&[usize]; 2]> {
        let Op::DotGeneral(dot) = self.op else { return None };
        Some([&dot.lhs_contracting, &dot.rhs_contracting])
    }

    /// The same op, with its attributes, on other operands.
    pub fn apply(&self, operands: &[Array]) -> Vec<Array> {
        emit_with(self.op.clone(), operands, self.closures).unwrap_or_else(|error| vec![poison(error)])
    }
}

/// An array of a fusible dtype.
pub(crate) struct Packed {
    pub dtype: Arc<dyn FusibleDType>,
    pub parts: Vec<Array>,
    /// The type that it decodes to. This can be an error, since mapping over a tree can leave parts that do not fit
    /// together.
    pub ty: Result<TensorType>,
}

/// Runs code to which a packed array is one leaf, and not a tree of its parts.
pub(super) fn with_whole_leaves<T>(code: impl FnOnce() -> T) -> T {
    with_setting(|context| &mut context.has_whole_leaves, true, code)
}

impl Packed {
    pub fn array(dtype: Arc<dyn FusibleDType>, parts: Vec<Array>) -> Array {
        let ty = || {
            let types = parts.iter().map(|part| part.ty().map(|ty| (&ty.shape[..], ty.dtype)));
            let misfit = || type_error!("({}) are not the parts of a {:?}", describe(&parts), dtype.name());
            let types = types.collect::<Result<Vec<_>>>()?;
            require!(!(&*dtype as &dyn Any).is::<Bundle>(), Bundle::misused());
            let symbolic = || {
                unsupported!("a fusible dtype needs extents that are numbers, unlike ({})", describe(&parts))
            };
            require!(!types.iter().any(|ty| is_symbolic(ty.0)), symbolic());
            let (shape, dtype) = dtype.unpacked_type(&types).ok_or_else(misfit)?;
            addressable(TensorType::new(dtype, &shape))
        };
        Repr::Packed(Arc::new(Self { ty: ty(), dtype, parts })).into()
    }

    pub fn hash_dtype(&self, mut state: &mut dyn Hasher) {
        (self.identity(), self.parts.len()).hash(&mut state);
    }

    pub fn has_no_data(&self) -> Error {
        let name = self.dtype.name();
        type_error!("an array of the fusible dtype {name:?} must be decoded or unpacked for this")
    }

    pub(super) fn identity(&self) -> (std::any::TypeId, String) {
        ((&*self.dtype as &dyn Any).type_id(), self.dtype.name())
    }
}

impl Array {
    /// The array's fusible dtype, if it has one. [`dtype`](Self::dtype) is then what it decodes to.
    pub fn fusible_dtype(&self) -> Option<&dyn FusibleDType> {
        self.packed().map(|packed| &*packed.dtype)
    }

    pub(in crate::frontend) fn packed(&self) -> Option<&Packed> {
        if let Repr::Packed(packed) = &self.repr { Some(packed) } else { None }
    }

    /// Returns the packed array, unless trees currently treat it as one leaf.
    pub(in crate::frontend) fn as_subtree(&self) -> Option<&Packed> {
        self.packed().filter(|_| !with_context(|context| context.has_whole_leaves))
    }
}

/// The array of `dtype` that has these parts.
#[track_caller]
pub fn pack(dtype: impl FusibleDType, parts: impl Into<Vec<Array>>) -> Array {
    let parts: Vec<Array> = parts.into();
    let nested = parts.iter().find_map(Array::packed).map(Packed::has_no_data);
    let array = Packed::array(Arc::new(dtype), parts);
    let location = Location::caller();
    nested.or(array.ty().err()).map_or(array, |error| poison(error.at(&location)))
}

/// The parts of an array of a fusible dtype. Any other array is an error.
#[track_caller]
pub fn unpack(x: &Array) -> Result<Vec<Array>> {
    let ordinary = |ty| type_error!("cannot unpack a {ty}, whose dtype is ordinary");
    let Some(packed) = x.packed() else { return Err(ordinary(x.ty()?).at(&Location::caller())) };
    Ok(packed.parts.clone())
}

/// The values that an array of a fusible dtype stands for. Any other array is returned as it is.
#[track_caller]
pub fn decode(x: &Array) -> Array {
    x.packed().map_or_else(|| x.clone(), |packed| lift(|| x.ty().map(|_| packed.dtype.decode(&packed.parts))))
}

/// `f` with every packed value in its trace replaced by its parts. A fusible in it stays a fusible.
#[track_caller]
pub fn physicalize<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out) -> impl Fn(&In) -> Out {
    lifted(move |x: &In| {
        let (result, closure) = trace(x, |x| f(&x));
        let inline = |it: Closure| it.inline(&*run_on_body(&[Pass::Physicalize], &it.body)?, &x.leaves());
        with_leaves(&result, closure.and_then(inline))
    })
}
