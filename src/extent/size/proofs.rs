//! Decides inequalities between sizes, for every value of their symbols. What is not proven may still be true.

use std::sync::Arc;

use itertools::Itertools;

use super::{Atom, Form, Size};

/// A proof may replace this many atoms by their bounds.
const MOST_STEPS: usize = 400;

impl Size {
    pub fn is_at_least(&self, other: impl Into<Size>) -> bool {
        let gap = self - other;
        let holds = |size: &Size| size.is_non_negative(&mut { MOST_STEPS });
        holds(&gap) || gap.with_ramps().is_some_and(|it| holds(&it))
    }

    pub fn is_at_most(&self, other: impl Into<Size>) -> bool {
        other.into().is_at_least(self)
    }

    /// Returns the least multiple of the terms that is non-negative just where the size is.
    pub(super) fn reduced(&self) -> Size {
        match (self - self.constant).content() {
            0 | 1 => self.clone(),
            common => self.div_floor(common),
        }
    }

    /// Writes each extreme with a ramp `max(0, d)`, so that those which turn at the same point can cancel, as they do in
    /// `max(0, n - 1) + min(1, n)`. Returns `None` unless some share a ramp.
    fn with_ramps(&self) -> Option<Size> {
        let ordered = |atom: &Atom| match &atom.form {
            Form::Max(a, b) | Form::Min(a, b) => {
                Some(if a - b > b - a { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] })
            }
            _ => None,
        };
        let turns = self.atoms().unique().filter_map(|atom| ordered(atom)).map(|[a, b]| a - b);
        let shared = turns.duplicates().collect_vec();
        let of_atom = |atom: &Arc<Atom>| match ordered(atom).filter(|[a, b]| shared.contains(&(a - b))) {
            Some([a, b]) => {
                let most = (&a - &b).range().1.max(0);
                let ramp = Size::atom(Form::Max(Size::ZERO, &a - &b), (0, most));
                if matches!(atom.form, Form::Max(..)) { b + ramp } else { a - ramp }
            }
            None => Size::of([(vec![atom.clone()], 1)]),
        };
        let terms = self.all_terms().map(|(atoms, it)| atoms.iter().map(of_atom).product::<Size>() * it);
        (!shared.is_empty()).then(|| terms.fold(Size::ZERO, |sum, term| sum + term))
    }

    /// Writes the size as `rest + atom * factor`, for its most complex atom, and replaces that atom by what bounds it.
    fn is_non_negative(&self, steps: &mut usize) -> bool {
        let (low, high) = self.range();
        if low >= 0 || high < 0 || *steps == 0 {
            return low >= 0;
        }
        *steps -= 1;
        let size = self.reduced();
        let atom = size.atoms().max().expect("a size that varies has an atom");
        let (rest, factor): (Vec<_>, Vec<_>) = size.all_terms().partition_map(|(mut atoms, coefficient)| {
            match atoms.iter().position(|other| other == atom).map(|position| atoms.remove(position)) {
                None => itertools::Either::Left((atoms, coefficient)),
                Some(_) => itertools::Either::Right((atoms, coefficient)),
            }
        });
        let (rest, factor) = (Size::of(rest), Size::of(factor));
        let rises = factor.is_non_negative(steps);
        let falls = !rises && (-&factor).is_non_negative(steps);
        let holds_at = |value: &Size, steps: &mut usize| (&rest + &factor * value).is_non_negative(steps);
        let (least, most) = (Size::from(atom.range.0), Size::from(atom.range.1));
        match &atom.form {
            Form::Max(a, b) if rises => holds_at(a, steps) || holds_at(b, steps),
            Form::Min(a, b) if falls => holds_at(a, steps) || holds_at(b, steps),
            Form::Max(a, b) | Form::Min(a, b) => holds_at(a, steps) && holds_at(b, steps),
            // A whole number is at least zero if `divisor` times it is above `-divisor`.
            Form::Quotient(dividend, divisor)
                if (rises || falls) && {
                    let multiple = dividend - if rises { divisor - 1 } else { 0 };
                    (&rest * *divisor + multiple * &factor + (divisor - 1)).is_non_negative(steps)
                } =>
            {
                true
            }
            _ if rises => holds_at(&least, steps),
            _ if falls => holds_at(&most, steps),
            // Whatever the sign of the factor, the product is least at one end of the atom's range.
            _ => holds_at(&least, steps) && holds_at(&most, steps),
        }
    }
}
