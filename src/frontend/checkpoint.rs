//! Trading the memory of reverse mode for time.

use super::custom::mark_leaves;
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::transform::normalize;

/// What a [checkpoint](checkpoint_with) keeps for the backward pass: JAX's `checkpoint_policies`. What is in a loop or a
/// branch inside it is always computed again, so put the checkpoint inside the loop.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Saveable {
    /// Only its arguments.
    #[default]
    Nothing,
    /// The results of products and convolutions.
    Dots,
    /// The results of the products that have no batch axes: a transformer's projections, but not its attention.
    DotsWithoutBatch,
    /// The values to which [`checkpoint_name`] gives one of these names.
    Names(Vec<String>),
    /// Whatever would be kept without a checkpoint.
    Everything,
}

impl Saveable {
    /// [`Saveable::Names`].
    pub fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Names(names.into_iter().map(Into::into).collect())
    }

    fn keeps(&self, op: &Op) -> bool {
        match (self, op) {
            (Self::Dots, Op::DotGeneral(_) | Op::Convolution(_)) => true,
            (Self::DotsWithoutBatch, Op::DotGeneral(dot)) => dot.lhs_batching.is_empty(),
            _ => false,
        }
    }

    fn marked(&self, closure: Closure) -> Result<Closure> {
        if !matches!(self, Self::Dots | Self::DotsWithoutBatch) {
            return Ok(closure);
        }
        let body = normalize(&closure.body)?.rewrite(|b, rewriter, inst| {
            Result::<_>::Ok(self.keeps(&inst.op).then(|| {
                let product = rewriter.copy(b, inst);
                b.emit_with(Op::Derivative(Derivative::Saved), &product, Vec::new())
            }))
        })?;
        Ok(Closure { body: body.into(), ..closure })
    }
}

/// Makes reverse mode compute the insides of `f` again, instead of keeping them in memory.
#[track_caller]
pub fn checkpoint<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out) -> impl Fn(&In) -> Out {
    checkpoint_with(f, Saveable::Nothing)
}

/// A [`checkpoint`] that keeps the values that `policy` selects, and computes only the others again.
#[track_caller]
pub fn checkpoint_with<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out, policy: Saveable) -> impl Fn(&In) -> Out {
    let location = Location::caller();
    move |x| {
        let names = match &policy {
            Saveable::Everything => return f(x),
            Saveable::Names(names) => names.clone(),
            _ => Vec::new(),
        };
        let apply = || {
            let (result, closure) = with_setting(|it| &mut it.saved_names, names, || trace(&(), |()| f(x)));
            let emit = || emit_with(Op::Derivative(Derivative::Checkpoint), [], &[policy.marked(closure?)?]);
            Ok(with_results(&result, emit()))
        };
        lift_at(location.clone(), apply, Out::filled_with)
    }
}

/// The same values, which the enclosing checkpoint keeps if its [`Saveable::Names`] has `name`.
#[track_caller]
pub fn checkpoint_name<T: Tree>(x: &T, name: &str) -> T {
    if !with_context(|context| context.saved_names.iter().any(|saved| saved == name)) {
        return copy(x);
    }
    mark_leaves(x, Derivative::Saved)
}
