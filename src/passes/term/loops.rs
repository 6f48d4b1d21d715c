//! Loops over terms. Their closures use the terms around them freely, and those become the regions' captures.

use super::Term;
use crate::common::*;
use crate::ir::*;

/// Emits `for index in 0..count { carry = step(index, carry) }`. The index is an `i32` scalar.
pub(in crate::passes) fn repeated<'a, const N: usize>(
    count: usize,
    carry: [Term<'a>; N],
    step: impl FnOnce(Term<'a>, [Term<'a>; N]) -> [Term<'a>; N],
) -> [Term<'a>; N] {
    if count == 0 {
        return carry;
    }
    repeated_while(carry, |index, _| index.is(Direction::Lt, Extent::from(count)), step)
}

/// Like [`repeated`], for as long as `goes_on` holds anywhere in the array that it returns.
pub(in crate::passes) fn repeated_while<'a, const N: usize>(
    carry: [Term<'a>; N],
    goes_on: impl FnOnce(Term<'a>, [Term<'a>; N]) -> Term<'a>,
    step: impl FnOnce(Term<'a>, [Term<'a>; N]) -> [Term<'a>; N],
) -> [Term<'a>; N] {
    let inits = [&[carry[0].full(&TensorType::scalar(DType::I32), 0.0)][..], &carry].concat();
    let after_index = |all: &[Term<'a>]| std::array::from_fn(|at| all[at + 1]);
    let condition = outlined(&inits, |all| {
        let goes_on = goes_on(all[0], after_index(all));
        let axes = (0..goes_on.ty().rank()).collect_vec();
        vec![
            goes_on.then(|b, x| if axes.is_empty() { x } else { b.reduce_from(BinaryOp::Or, x, 0.0, &axes) }),
        ]
    });
    let body = outlined(&inits, |all| [&[all[0] + 1.0][..], &step(all[0], after_index(all))].concat());
    let (builder, inits) = (carry[0].builder, inits.iter().map(|term| term.value).collect_vec());
    let results = builder.borrow_mut().emit_with(Op::While, &inits, vec![condition, body]);
    std::array::from_fn(|at| Term { builder, value: results[at + 1] })
}

/// Returns the region that `write` describes, for arguments of the types of `like`. The ops are first written into the
/// enclosing body, where they are left as dead code, so that terms from inside and outside have one builder.
fn outlined<'a>(like: &[Term<'a>], write: impl FnOnce(&[Term<'a>]) -> Vec<Term<'a>>) -> Region {
    let builder = like[0].builder;
    let first = builder.borrow().insts.len();
    // A stand-in must be a new value and no constant, which a nested region would copy.
    let stand_in = |term: &Term<'a>| term.then(|b, x| b.emit(Op::Convert(b.tensor(x).dtype), &[x]));
    let stand_ins = like.iter().map(stand_in).collect_vec();
    let results = write(&stand_ins);
    let [stand_ins, results] = [stand_ins, results].map(|all| all.iter().map(|it| it.value).collect_vec());

    let outer = builder.borrow();
    let written = &outer.insts[first + like.len()..];
    let reads = written.iter().flat_map(Inst::inputs).chain(results.iter().copied());
    let captures =
        reads.filter(|&value| outer.position(value).is_none_or(|at| at < first)).unique().collect_vec();
    let copy = |inner: &mut Builder, arguments: &[Value], captured: &[Value]| {
        let mut rewriter = Rewriter::unbound(&outer);
        rewriter.bind(&stand_ins, arguments);
        rewriter.bind(&captures, captured);
        written.iter().for_each(|inst| drop(rewriter.copy(inner, inst)));
        Ok(rewriter.all(&results))
    };
    region(&outer, outer.types(&stand_ins), &captures, copy).expect("copying cannot fail")
}
