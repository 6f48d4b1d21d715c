//! Householder reflectors in LAPACK's form, and the factorizations that are made of them. Reflector `j` is
//! `I - tau v v'`, where `v` is 1 at its head and is stored in column `j` below that. The taus are a row.

use super::elimination::first_greatest;
use crate::common::*;
use crate::ir::Direction::{Eq, Ge, Gt, Lt};
use crate::passes::term::{Term, repeated};

#[derive(Clone, Copy)]
pub(super) struct Reflector<'a> {
    /// The column as it is stored, of which only the part below the head is read.
    pub packed: Term<'a>,
    /// The scalar index of the row where `v` is 1.
    head: Term<'a>,
    pub tau: Term<'a>,
}

impl<'a> Reflector<'a> {
    /// The reflector whose adjoint zeroes `column` below `head`, and leaves a real number there. That number has the
    /// sign opposite to the old one's, unless there was nothing to do.
    pub fn zeroing(column: Term<'a>, head: Term<'a>) -> Self {
        let rows = column.rows();
        let [x, unit] = column.only(rows.is(Ge, head)).normalized();
        let alpha = x.line(-2, head);
        let is_needed = (rows.is(Gt, head) & !column.is_zero()).max_along(-2) | !alpha.imag().equals(0.0);
        let beta = -x.squared_modulus().sum_along(-2).sqrt().signed_like(alpha.real());
        let gap = alpha - beta.promoted(x);
        let reflected = (x / gap).unless(rows.equals(head), (beta * unit).promoted(x));
        let packed = column.unless(rows.is(Ge, head) & is_needed, reflected);
        Self { packed, head, tau: (-gap.over(beta)).only(is_needed) }
    }

    pub fn adjoint(self) -> Self {
        Self { tau: self.tau.conj(), ..self }
    }

    /// Returns the reflector times `c`.
    pub fn before(self, c: Term<'a>) -> Term<'a> {
        let v = self.vector();
        self.reflect(c, -2, v, v.conj())
    }

    /// Returns `c` times the reflector.
    pub fn after(self, c: Term<'a>) -> Term<'a> {
        let v = self.vector().transposed();
        self.reflect(c, -1, v.conj(), v)
    }

    fn vector(self) -> Term<'a> {
        self.packed.unless(self.packed.rows().equals(self.head), 1.0)
    }

    /// The lines before the head are masked, not multiplied by zero, so that a NaN neither enters nor leaves them.
    fn reflect(self, c: Term<'a>, axis: isize, direction: Term<'a>, weights: Term<'a>) -> Term<'a> {
        let is_reached = direction.position(axis).is(Ge, self.head);
        let overlaps = (weights * c).only(is_reached).sum_along(axis);
        c.unless(is_reached & !self.tau.is_zero(), c - direction * (self.tau * overlaps))
    }
}

/// Zeroes column `own` below `head` from the left, and stores the reflector there. Returns the matrix and the reflector.
fn eliminate<'a>(a: Term<'a>, own: Term<'a>, head: Term<'a>) -> (Term<'a>, Reflector<'a>) {
    let (reflector, columns) = (Reflector::zeroing(a.line(-1, own), head), a.columns());
    let a = a.unless(columns.is(Gt, own), reflector.adjoint().before(a));
    (a.unless(columns.equals(own), reflector.packed), reflector)
}

/// Returns R with the reflectors below it, and the taus.
pub(super) fn qr(a: Term<'_>) -> [Term<'_>; 2] {
    let count = a.extent(-2).min(a.extent(-1));
    repeated(count, [a, a.filled(a.ty().dtype, [1, count], 0.0)], |own, [a, taus]| {
        let (a, reflector) = eliminate(a, own, own);
        [a, taus.with_lines(-1, own, reflector.tau)]
    })
}

/// Like [`qr`], but first come the columns whose `marks` are not 0, and then always the longest one that is left. The
/// second result is their order, counted from 1.
pub(super) fn pivoted_qr<'a>(a: Term<'a>, marks: Option<Term<'a>>) -> [Term<'a>; 3] {
    let unmarked = [a, a.columns() + 1.0, a.filled(DType::I32, [1, 1], 0.0)];
    let [a, order, fixed] = marks.map_or(unmarked, |marks| {
        repeated(a.extent(-1), unmarked, |own, [a, order, fixed]| {
            let is_free = marks.line(-1, own).equals(0.0);
            let place = fixed.unless(is_free, own);
            [a.swapped(-1, own, place), order.swapped(-1, own, place), (fixed + 1.0).unless(is_free, fixed)]
        })
    });
    let count = a.extent(-2).min(a.extent(-1));
    repeated(count, [a, order, a.filled(a.ty().dtype, [1, count], 0.0)], |own, [a, order, taus]| {
        let longest = first_greatest(a.only(a.rows().is(Ge, own)).length(-2), -1, own);
        let best = longest.unless(own.is(Lt, fixed), own);
        let (a, reflector) = eliminate(a.swapped(-1, own, best), own, own);
        [a, order.swapped(-1, own, best), taus.with_lines(-1, own, reflector.tau)]
    })
}

/// Multiplies `c` from the left by the product of the reflectors, or by its adjoint.
pub(super) fn apply<'a>(packed: Term<'a>, taus: Term<'a>, adjoint: bool, c: Term<'a>) -> Term<'a> {
    let count = taus.extent(-1);
    repeated(count, [c], |step, [c]| {
        let head = if adjoint { step } else { step.constant(Extent::from(count) - 1) - step };
        let reflector = Reflector { packed: packed.line(-1, head), head, tau: taus.line(-1, head) };
        [if adjoint { reflector.adjoint() } else { reflector }.before(c)]
    })[0]
}

/// Returns the Hessenberg form with the reflectors below it, and the taus.
pub(super) fn hessenberg(a: Term<'_>) -> [Term<'_>; 2] {
    let count = a.extent(-1) - 1;
    repeated(count, [a, a.filled(a.ty().dtype, [1, count], 0.0)], |own, [a, taus]| {
        let (a, reflector) = eliminate(a, own, own + 1.0);
        [reflector.after(a), taus.with_lines(-1, own, reflector.tau)]
    })
}

/// Returns the tridiagonal form with the reflectors in one triangle, its diagonal, what is beside that, and the taus.
pub(super) fn tridiagonal(a: Term<'_>, lower: bool) -> [Term<'_>; 4] {
    // LAPACK reduces an upper triangle from its last column on, as a lower one in reverse order.
    let turned = |x| if lower { x } else { Term::reversed(x, -1).reversed(-2) };
    let [form, taus] = hessenberg(turned(a).hermitian(true));
    let form = form.unless(form.is_row(Eq), form.real().promoted(form));
    let [diagonal, beside] = [0.0, 1.0].map(|below| form.band(below).real());
    let beside = beside.part(-2, 1..a.extent(-1));
    [turned(a).unless(a.is_row(Ge), form), diagonal, beside, taus].map(turned)
}

impl Term<'_> {
    /// The diagonal that is this far below the main one, as a column. Each element stays in its row, and the rows that
    /// have none get zero.
    pub(super) fn band(self, below: f64) -> Self {
        self.picked(-1, self.rows() - below)
    }
}
