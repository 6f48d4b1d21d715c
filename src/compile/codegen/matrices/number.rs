//! An element of a matrix, real or complex.

use crate::compile::codegen::formula::Term;

#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    pub re: Term<'a>,
    pub im: Option<Term<'a>>,
}

impl<'a> From<Term<'a>> for Number<'a> {
    fn from(re: Term<'a>) -> Self {
        Self { re, im: None }
    }
}

impl<'a> Number<'a> {
    pub fn of(parts: &[Term<'a>]) -> Self {
        Self { re: parts[0], im: parts.get(1).copied() }
    }

    pub fn parts(self) -> Vec<Term<'a>> {
        [self.re].into_iter().chain(self.im).collect()
    }

    pub fn map(self, change: impl Fn(Term<'a>) -> Term<'a>) -> Self {
        Self { re: change(self.re), im: self.im.map(change) }
    }

    pub fn conj(self) -> Self {
        Self { im: self.im.map(|im| -im), ..self }
    }

    /// `|re| + |im|`, the magnitude by which LAPACK compares elements.
    pub fn size(self) -> Term<'a> {
        self.im.map_or(self.re.abs(), |im| self.re.abs() + im.abs())
    }

    /// `self - x y`.
    pub fn less(self, x: Self, y: Self) -> Self {
        let re = self.re.plus(-x.re, y.re);
        let (Some(im), Some(x_im), Some(y_im)) = (self.im, x.im, y.im) else { return re.into() };
        Self { re: re.plus(x_im, y_im), im: Some(im.plus(-x.re, y_im).plus(-x_im, y.re)) }
    }

    pub fn over(self, divisor: Self) -> Self {
        let (Some(im), Some(divisor_im)) = (self.im, divisor.im) else {
            return self.map(|part| part / divisor.re);
        };
        // The divisor is scaled first, so that its squared magnitude neither overflows nor underflows.
        let (c, d) = (divisor.re / divisor.size(), divisor_im / divisor.size());
        let turned = Self { re: (self.re * c).plus(im, d), im: Some((im * c).plus(-self.re, d)) };
        turned.map(|part| part / (divisor.re * c).plus(divisor_im, d))
    }

    pub fn unless(self, condition: Term<'a>, other: Self) -> Self {
        let im = self.im.zip(other.im).map(|(own, other)| own.unless(condition, other));
        Self { re: self.re.unless(condition, other.re), im }
    }
}
