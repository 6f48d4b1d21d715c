//! Whole numbers that depend on a function's symbolic extents.
//!
//! A [`Size`] is a polynomial with whole coefficients. Its variables are *atoms*: symbols, and the quotients, extremes and
//! tests of other sizes. Polynomials are kept in one normal form, so most sizes that are always equal are equal values.
//! Every symbol has bounds, from which `proofs` decides inequalities.

mod proofs;
mod text;

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Neg, Sub};

use std::sync::Arc;

use itertools::Itertools;
use num_integer::gcd;
use tracelo_runtime::tensor::Formula;

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Debug)]
#[debug("{self}")]
pub(crate) struct Size {
    /// The terms, in order, if there are any. Most sizes are plain numbers, and allocate nothing.
    terms: Option<Arc<[Term]>>,
    constant: i64,
}

/// A product of atoms, in order, and its coefficient.
type Term = (Vec<Arc<Atom>>, i64);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Atom {
    /// How many atoms it is made of, itself included. This comes first, so an atom sorts after its parts.
    weight: usize,
    form: Form,
    range: (i64, i64),
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Form {
    Symbol(usize, Arc<str>),
    Quotient(Size, i64),
    Max(Size, Size),
    Min(Size, Size),
    IsNonNegative(Size),
}

impl Size {
    pub const ZERO: Self = Self { terms: None, constant: 0 };

    /// Returns the symbol that has this number and this range. One that has only one value is that value.
    pub fn symbol(number: usize, name: &str, range: (i64, i64)) -> Self {
        Self::atom(Form::Symbol(number, name.into()), range)
    }

    fn atom(form: Form, range: (i64, i64)) -> Self {
        let parts = match &form {
            _ if range.0 == range.1 => return range.0.into(),
            Form::Symbol(..) => 0,
            Form::Quotient(only, _) | Form::IsNonNegative(only) => only.weight(),
            Form::Max(a, b) | Form::Min(a, b) => a.weight().saturating_add(b.weight()),
        };
        Self::of([(vec![Atom { weight: parts.saturating_add(1), form, range }.into()], 1)])
    }

    /// Sums terms. One without atoms is a constant.
    fn of(terms: impl IntoIterator<Item = Term>) -> Self {
        let mut sums = BTreeMap::<_, i64>::new();
        for (atoms, coefficient) in terms {
            let sum = sums.entry(atoms).or_default();
            *sum = sum.saturating_add(coefficient);
        }
        let constant = sums.remove(&Vec::new()).unwrap_or(0);
        sums.retain(|_, coefficient| *coefficient != 0);
        Self { terms: (!sums.is_empty()).then(|| sums.into_iter().collect()), constant }
    }

    fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    fn all_terms(&self) -> impl Iterator<Item = Term> + Clone {
        self.terms().iter().cloned().chain([(Vec::new(), self.constant)])
    }

    fn atoms(&self) -> impl Iterator<Item = &Arc<Atom>> {
        self.terms().iter().flat_map(|term| &term.0)
    }

    /// How many atoms it takes to write the size out.
    pub fn weight(&self) -> usize {
        self.atoms().map(|atom| atom.weight).fold(0, usize::saturating_add)
    }

    pub fn as_number(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    pub fn varies(&self) -> bool {
        self.terms.is_some()
    }

    /// Returns the constant term, and each other term as a product of atoms and its coefficient.
    pub fn expanded(&self) -> (i64, impl Iterator<Item = (Size, i64)>) {
        (
            self.constant,
            self.terms().iter().map(|(atoms, coefficient)| (Self::of([(atoms.clone(), 1)]), *coefficient)),
        )
    }

    /// Returns the number of the symbol that the size is, if it is just one.
    pub fn as_symbol(&self) -> Option<usize> {
        let ([(atoms, 1)], 0) = (self.terms(), self.constant) else { return None };
        let Form::Symbol(number, _) = atoms.iter().exactly_one().ok()?.form else { return None };
        Some(number)
    }

    /// Whether the size depends on a symbol whose number `is_wanted`.
    pub fn mentions(&self, is_wanted: &dyn Fn(usize) -> bool) -> bool {
        self.atoms().any(|atom| match &atom.form {
            Form::Symbol(number, _) => is_wanted(*number),
            Form::Quotient(only, _) | Form::IsNonNegative(only) => only.mentions(is_wanted),
            Form::Max(a, b) | Form::Min(a, b) => a.mentions(is_wanted) || b.mentions(is_wanted),
        })
    }

    /// Returns the symbols that the size depends on, with repeats.
    pub fn symbols(&self) -> Vec<Size> {
        let of_atom = |atom: &Arc<Atom>| match &atom.form {
            Form::Symbol(..) => vec![Self::of([(vec![atom.clone()], 1)])],
            Form::Quotient(only, _) | Form::IsNonNegative(only) => only.symbols(),
            Form::Max(a, b) | Form::Min(a, b) => [a.symbols(), b.symbols()].concat(),
        };
        self.atoms().flat_map(of_atom).collect()
    }

    /// Writes the size as `symbol * scale + rest`, if that symbol is the only one in it that `is_unknown`.
    pub fn linear_in(&self, is_unknown: &dyn Fn(usize) -> bool) -> Option<(usize, i64, Size)> {
        let (part, scale) = self.expanded().1.find(|term| term.0.mentions(is_unknown))?;
        let (symbol, rest) = (part.as_symbol()?, self - &part * scale);
        (!rest.mentions(is_unknown)).then_some((symbol, scale, rest))
    }

    /// Returns bounds on the size, which it need not reach.
    pub fn range(&self) -> (i64, i64) {
        let times = |(a, b): (i64, i64), atom: &Arc<Atom>| {
            let products = [(a, atom.range.0), (a, atom.range.1), (b, atom.range.0), (b, atom.range.1)];
            products
                .into_iter()
                .map(|(x, y)| x.saturating_mul(y))
                .minmax()
                .into_option()
                .expect("four products")
        };
        let terms = self.terms().iter().map(|(atoms, it)| atoms.iter().fold((*it, *it), times));
        terms
            .fold((self.constant, self.constant), |(a, b), (c, d)| (a.saturating_add(c), b.saturating_add(d)))
    }

    /// An upper bound on a size that counts something.
    pub fn most(&self) -> usize {
        self.range().1.max(0) as usize
    }

    /// The static extent of an axis of this size. An axis of one element may be broadcast or dropped, so one that varies
    /// has at least two.
    pub fn capacity(&self) -> usize {
        self.most().max(if self.varies() { 2 } else { 0 })
    }

    /// Returns the greatest number that the form of the size shows it to be a multiple of.
    pub fn content(&self) -> i64 {
        self.terms()
            .iter()
            .fold(self.constant.saturating_abs(), |common, term| gcd(common, term.1.saturating_abs()))
    }

    pub fn is_multiple_of(&self, factor: usize) -> bool {
        (self.content() as usize).is_multiple_of(factor)
    }

    /// Divides by a positive number, and rounds down.
    pub fn div_floor(&self, divisor: i64) -> Size {
        if !self.varies() {
            return self.constant.div_euclid(divisor).into();
        }
        let part = |of: fn(i64, i64) -> i64| {
            Self::of(self.terms().iter().map(|(atoms, it)| (atoms.clone(), of(*it, divisor))))
        };
        let (whole, rest) =
            (part(i64::wrapping_div) + self.constant.div_euclid(divisor), part(i64::wrapping_rem));
        let (remainder, common) = (self.constant.rem_euclid(divisor), gcd(rest.content(), divisor));
        whole
            + match rest.terms() {
                [] => Size::ZERO,
                _ if common > 1 => (rest.div_floor(common) + remainder / common).div_floor(divisor / common),
                [(_, ..=0), ..] => -(-(rest + remainder)).div_ceil(divisor),
                [(atoms, 1)]
                    if let [atom] = &atoms[..]
                        && let Form::Quotient(inner, first) = &atom.form
                        && let Some(both) = first.checked_mul(divisor) =>
                {
                    (inner + remainder * first).div_floor(both)
                }
                _ => {
                    let dividend = rest + remainder;
                    let (low, high) = dividend.range();
                    Self::atom(
                        Form::Quotient(dividend, divisor),
                        (low.div_euclid(divisor), high.div_euclid(divisor)),
                    )
                }
            }
    }

    pub fn div_ceil(&self, divisor: i64) -> Size {
        (self + (divisor - 1)).div_floor(divisor)
    }

    /// Divides one polynomial by another, if that leaves no remainder.
    pub fn exact_quotient(&self, divisor: &Size) -> Option<Size> {
        let leading = |size: &Size| size.all_terms().max_by_key(|(atoms, _)| (atoms.len(), atoms.clone()));
        let ((atoms, scale), mut rest, mut quotient) = (leading(divisor)?, self.clone(), Size::ZERO);
        while rest != 0 {
            let (mut left, coefficient) = leading(&rest).filter(|it| it.1.checked_rem(scale) == Some(0))?;
            for atom in &atoms {
                left.remove(left.iter().position(|other| other == atom)?);
            }
            let term = Self::of([(left, coefficient / scale)]);
            (rest, quotient) = (rest - &term * divisor, quotient + term);
        }
        Some(quotient)
    }

    /// Returns `max(0, self)` in a form in which ramps that turn at the same point are one atom, and so can cancel.
    pub fn ramp(&self) -> Size {
        match self.terms() {
            _ if self.is_at_least(0) => self.clone(),
            _ if self.is_at_most(0) => Size::ZERO,
            [(_, ..=0), ..] => self + (-self).ramp(),
            [(atoms, 1)]
                if let [atom] = &atoms[..]
                    && let Form::Max(zero, inner) = &atom.form
                    && *zero == 0 =>
            {
                (inner + self.constant).ramp()
            }
            _ => self.at_least(0),
        }
    }

    pub fn at_least(&self, other: impl Into<Size>) -> Size {
        self.extreme(other.into(), true)
    }

    pub fn at_most(&self, other: impl Into<Size>) -> Size {
        self.extreme(other.into(), false)
    }

    fn extreme(&self, other: Size, is_max: bool) -> Size {
        if let Some([small, large]) =
            [[self, &other], [&other, self]].into_iter().find(|[a, b]| a.is_at_most(*b))
        {
            return if is_max { large } else { small }.clone();
        }
        let (of, (a, b)) = (if is_max { i64::max } else { i64::min }, (self.range(), other.range()));
        let (first, second) = if *self < other { (self.clone(), other) } else { (other, self.clone()) };
        Self::atom(if is_max { Form::Max } else { Form::Min }(first, second), (of(a.0, b.0), of(a.1, b.1)))
    }

    /// Returns the size that is one where this is at least `other`, and zero elsewhere.
    pub fn reaches(&self, other: impl Into<Size>) -> Size {
        match self - other {
            gap if gap.is_at_least(0) => 1.into(),
            gap if gap.is_at_most(-1) => Size::ZERO,
            gap => Self::atom(Form::IsNonNegative(gap.reduced()), (0, 1)),
        }
    }

    /// Returns the size that is one where this equals `other`, and zero elsewhere.
    pub fn equals(&self, other: &Size) -> Size {
        self.reaches(other) * other.reaches(self)
    }

    /// If the size is a product of [tests](Self::reaches), returns what each needs to be at least zero.
    pub fn as_tests(&self) -> Option<Vec<Size>> {
        let ([(atoms, 1)], 0) = (self.terms(), self.constant) else { return None };
        atoms
            .iter()
            .map(|atom| if let Form::IsNonNegative(it) = &atom.form { Some(it.clone()) } else { None })
            .collect()
    }

    pub fn formula(&self) -> Formula {
        let atom = |atom: &Arc<Atom>| match &atom.form {
            Form::Symbol(number, _) => Formula::Symbol(*number),
            Form::Quotient(dividend, divisor) => Formula::Quotient(dividend.formula().into(), *divisor),
            Form::Max(a, b) => Formula::Max([a.formula(), b.formula()].into()),
            Form::Min(a, b) => Formula::Min([a.formula(), b.formula()].into()),
            Form::IsNonNegative(tested) => Formula::IsNonNegative(tested.formula().into()),
        };
        let joined = |parts: Vec<Formula>, join: fn(Vec<Formula>) -> Formula| {
            parts.into_iter().exactly_one().unwrap_or_else(|parts| join(parts.collect()))
        };
        let term = |(atoms, coefficient): &Term| {
            let coefficient = (*coefficient != 1).then_some(Formula::Number(*coefficient));
            joined(atoms.iter().map(atom).chain(coefficient).collect(), Formula::Product)
        };
        if !self.varies() {
            return Formula::Number(self.constant);
        }
        let constant = (self.constant != 0).then_some(Formula::Number(self.constant));
        joined(self.terms().iter().map(term).chain(constant).collect(), Formula::Sum)
    }

    /// The inverse of [`Self::formula`]. `symbols` has each symbol at its number.
    pub fn of_formula(formula: &Formula, symbols: &[Size]) -> Size {
        let of = |formula: &Formula| Self::of_formula(formula, symbols);
        match formula {
            Formula::Number(number) => (*number).into(),
            Formula::Symbol(number) => symbols[*number].clone(),
            Formula::Sum(terms) => terms.iter().map(of).fold(Size::ZERO, Add::add),
            Formula::Product(factors) => factors.iter().map(of).product(),
            Formula::Quotient(dividend, divisor) => of(dividend).div_floor(*divisor),
            Formula::Max(pair) => of(&pair[0]).at_least(of(&pair[1])),
            Formula::Min(pair) => of(&pair[0]).at_most(of(&pair[1])),
            Formula::IsNonNegative(tested) => of(tested).reaches(0),
        }
    }

    fn sum(&self, other: Size) -> Size {
        match (&self.terms, &other.terms) {
            (None, terms) | (terms, None) => {
                Self { terms: terms.clone(), constant: self.constant.saturating_add(other.constant) }
            }
            _ => Self::of(self.all_terms().chain(other.all_terms())),
        }
    }

    fn product(&self, other: Size) -> Size {
        if !self.varies() && !other.varies() {
            return self.constant.saturating_mul(other.constant).into();
        }
        let times = |((a, x), (b, y)): (Term, Term)| {
            // A test is zero or one, and so is its own square.
            let is_repeated_test =
                |a: &Arc<Atom>, b: &Arc<Atom>| a == b && matches!(a.form, Form::IsNonNegative(_));
            (a.into_iter().merge(b).dedup_by(is_repeated_test).collect(), x.saturating_mul(y))
        };
        Self::of(self.all_terms().cartesian_product(other.all_terms()).map(times))
    }
}

macro_rules! operators {
    ($($size:ty),*) => {$(
        impl<T: Into<Size>> Add<T> for $size {
            type Output = Size;
            fn add(self, other: T) -> Size { self.sum(other.into()) }
        }
        impl<T: Into<Size>> Sub<T> for $size {
            type Output = Size;
            fn sub(self, other: T) -> Size { self.sum(-other.into()) }
        }
        impl<T: Into<Size>> Mul<T> for $size {
            type Output = Size;
            fn mul(self, other: T) -> Size { self.product(other.into()) }
        }
        impl Neg for $size {
            type Output = Size;
            fn neg(self) -> Size { self.product((-1).into()) }
        }
    )*};
}
operators!(Size, &Size);

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Size {
            fn from(number: $number) -> Self {
                Self { terms: None, constant: number.try_into().unwrap_or(i64::MAX) }
            }
        }
    )*};
}
numbers!(i32, i64, usize);

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

impl PartialEq<i64> for Size {
    fn eq(&self, number: &i64) -> bool {
        self.as_number() == Some(*number)
    }
}

impl<T: Into<Size>> std::iter::Product<T> for Size {
    fn product<I: Iterator<Item = T>>(factors: I) -> Self {
        factors.fold(1.into(), Mul::mul)
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/size.rs"]
mod tests;
