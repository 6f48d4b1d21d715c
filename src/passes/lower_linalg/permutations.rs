//! Permutations as matrices. A product with one moves finite elements exactly, costs little beside a factorization, and
//! needs neither a sort nor a gather with batch axes, which older releases of StableHLO lack.

use crate::common::*;
use crate::ir::Direction::Lt;
use crate::passes::term::Term;

/// The matrix, of the dtype of `like`, that moves each column to its element of the row `places`.
pub(super) fn moving<'a>(places: Term<'a>, like: Term<'a>) -> Term<'a> {
    // IREE would fuse a conversion of booleans into the product, and then fail to compile that.
    let one = like.filled(like.ty().dtype.real(), [1, 1], 1.0);
    one.only(places.transposed().equals(places.columns())).promoted(like)
}

/// The matrix that sorts columns stably by the row `keys`.
pub(super) fn sorting<'a>(keys: Term<'a>, like: Term<'a>) -> Term<'a> {
    let others = keys.transposed();
    let is_earlier = others.is(Lt, keys) | others.equals(keys) & others.rows().is(Lt, keys.columns());
    moving(is_earlier.converted(DType::I32).sum_along(-2), like)
}
