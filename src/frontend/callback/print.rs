//! Printing from compiled code.

use std::io::Write;

use super::Callback;
use crate::frontend::common::*;
use crate::frontend::display::one_line;
use crate::host::HostFunction;
use crate::ir::*;

/// This name is registered in every process, so that a program that prints can be saved.
pub(super) const NAME: &str = "tracelo.print";

/// Writes one line to standard output each time that control reaches it, in program order.
///
/// Each `{}` in `format` stands for the next leaf of `arguments`, `{1}` for that leaf, and `{:.3}` sets the digits
/// of floats; `{{` and `}}` are braces. Every leaf must be used.
#[track_caller]
pub fn debug_print<In: Tree>(format: &str, arguments: &In) {
    lift_like(&(), || {
        let function = HostFunction::registered(NAME, &(format, arguments.leaves().len()))?;
        Callback::<In, ()>::from(function).ordered().emit(CallbackKind::Debug, &[], arguments)
    });
}

enum Piece {
    Text(char),
    Leaf { position: usize, precision: Option<usize> },
}

pub(super) fn restore((format, leaves): (String, usize)) -> Result<HostFunction> {
    let pieces = parse(&format, leaves)?;
    Ok(HostFunction::new(move |leaves: &[Array]| {
        let mut line = String::new();
        for piece in &pieces {
            match *piece {
                Piece::Text(letter) => line.push(letter),
                Piece::Leaf { position, precision } => {
                    line +=
                        &one_line(leaves.get(position).ok_or("an operand is missing")?.tensor()?, precision);
                }
            }
        }
        line.push('\n');
        // The line is written at once under the lock, so that no other thread's line can break it.
        std::io::stdout().lock().write_all(line.as_bytes())?;
        Ok(Vec::new())
    }))
}

fn parse(format: &str, leaves: usize) -> Result<Vec<Piece>> {
    let wrong = |reason: String| invalid!("the format {format:?} {reason}");
    let (mut pieces, mut rest, mut next) = (Vec::new(), format, 0..);
    while let Some(letter) = rest.chars().next() {
        let is_brace = matches!(letter, '{' | '}');
        rest = &rest[letter.len_utf8()..];
        if !is_brace || rest.starts_with(letter) {
            rest = &rest[usize::from(is_brace)..];
            pieces.push(Piece::Text(letter));
            continue;
        }
        let (inside, after) =
            rest.split_once('}').filter(|_| letter == '{').ok_or_else(|| wrong("has a lone brace".into()))?;
        let number = |digits: &str| match digits.parse::<u16>() {
            Ok(number) => Ok(usize::from(number)),
            Err(_) => {
                Err(wrong(format!("has {inside:?} in braces, which is not like {{}}, {{1}} or {{:.3}}")))
            }
        };
        let (position, precision) = inside.split_once(":.").map_or((inside, None), |(a, b)| (a, Some(b)));
        let position = if position.is_empty() { next.next().unwrap_or_default() } else { number(position)? };
        require!(position < leaves, wrong(format!("needs argument {position}, but there are {leaves}")));
        pieces.push(Piece::Leaf { position, precision: precision.map(number).transpose()? });
        rest = after;
    }
    let is_used =
        |leaf| pieces.iter().any(|piece| matches!(piece, Piece::Leaf { position, .. } if *position == leaf));
    match (0..leaves).find(|&leaf| !is_used(leaf)) {
        Some(unused) => Err(wrong(format!("never uses argument {unused} of {leaves}"))),
        None => Ok(pieces),
    }
}
