//! Sizes as `jax.export` writes them, such as `2*b + floordiv(n + 1, 2)`.

use std::fmt;
use std::iter::Peekable;

use itertools::Itertools;

use super::{Atom, Form, Size};

/// No real extent comes near this length, which bounds the depth of the parser and the size of what it builds.
const MOST_TOKENS: usize = 128;
const HIGHEST_POWER: i64 = 8;

type Tokens<'a> = Peekable<std::vec::IntoIter<&'a str>>;

impl Size {
    /// Reads a size. `symbol` gives the one that a name stands for.
    pub fn parse(text: &str, symbol: &mut dyn FnMut(&str) -> Size) -> Option<Size> {
        let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
        let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
        while let Some(first) = rest.chars().next() {
            let end =
                if is_in_word(first) { rest.find(|it| !is_in_word(it)) } else { Some(first.len_utf8()) };
            let (token, after) = rest.split_at(end.unwrap_or(rest.len()));
            tokens.push(token);
            rest = after.trim_start();
        }
        let tokens = &mut (tokens.len() <= MOST_TOKENS).then_some(tokens)?.into_iter().peekable();
        sum(tokens, symbol).filter(|_| tokens.next().is_none())
    }
}

fn sum(tokens: &mut Tokens, symbol: &mut dyn FnMut(&str) -> Size) -> Option<Size> {
    let (mut total, mut sign) = (Size::ZERO, tokens.next_if_eq(&"-").or(Some("+")));
    while let Some(own) = sign {
        let mut term = factor(tokens, symbol)?;
        while tokens.next_if_eq(&"*").is_some() {
            term = Some(term * factor(tokens, symbol)?).filter(|it| it.weight() <= MOST_TOKENS)?;
        }
        total = if own == "-" { total - term } else { total + term };
        sign = tokens.next_if(|it| matches!(*it, "+" | "-"));
    }
    Some(total)
}

fn factor(tokens: &mut Tokens, symbol: &mut dyn FnMut(&str) -> Size) -> Option<Size> {
    let word =
        tokens.next().filter(|it| it.starts_with(|first: char| first.is_alphanumeric() || first == '_'))?;
    if word.starts_with(|first: char| first.is_ascii_digit()) {
        return word.parse::<i64>().ok().map(Size::from);
    } else if tokens.next_if_eq(&"(").is_none() {
        let power = if tokens.next_if_eq(&"^").is_some() { tokens.next()?.parse().ok()? } else { 1 };
        return (0..=HIGHEST_POWER)
            .contains(&power)
            .then(|| std::iter::repeat_n(symbol(word), power as usize).product());
    }
    let [a, b] = [",", ")"].map(|end| sum(tokens, symbol).filter(|_| tokens.next() == Some(end)));
    let (a, b) = (a?, b?);
    let divisor = b.as_number().filter(|&it| it > 0);
    match word {
        "floordiv" => Some(a.div_floor(divisor?)),
        "mod" => Some(&a - a.div_floor(divisor?) * b),
        "max" => Some(a.at_least(b)),
        "min" => Some(a.at_most(b)),
        _ => None,
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.all_terms().filter(|term| term.1 != 0 || !self.varies());
        for (position, (atoms, coefficient)) in terms.enumerate() {
            let signs = if position == 0 { ["", "-"] } else { [" + ", " - "] };
            let magnitude = Some(coefficient.unsigned_abs()).filter(|&it| it != 1 || atoms.is_empty());
            let factors =
                magnitude.map(|it| it.to_string()).into_iter().chain(atoms.iter().map(ToString::to_string));
            write!(f, "{}{}", signs[usize::from(coefficient < 0)], factors.format("*"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.form {
            Form::Symbol(_, name) => f.write_str(name),
            Form::Quotient(dividend, divisor) => write!(f, "floordiv({dividend}, {divisor})"),
            Form::Max(a, b) => write!(f, "max({a}, {b})"),
            Form::Min(a, b) => write!(f, "min({a}, {b})"),
            Form::IsNonNegative(tested) => write!(f, "({tested} >= 0)"),
        }
    }
}
