//! The trees that a model takes and returns.

use crate::ir::*;
use crate::{Module, Result};

/// A model's name and trees. `Display` gives them with the types of their leaves.
#[derive(derive_more::Display)]
#[display("{text}")]
pub(super) struct Signature {
    text: String,
    /// The function's name, escaped for printing.
    pub name: String,
    /// A tuple of the positional arguments, and a dictionary of those given by keyword.
    pub arguments: [Skeleton; 2],
    pub results: Skeleton,
}

impl Signature {
    /// Returns the signature that the module was exported with, or else flat tuples of the arrays that a caller sees.
    pub fn of(module: &Module) -> Result<Self> {
        let main = &module.program.function("main")?.body;
        let avals = |values| -> Result<_> {
            main.types(values).iter().filter(|ty| !matches!(ty, Type::Token)).map(Aval::of).collect()
        };
        let interface = match &module.program.interface {
            Some(interface) => Interface::clone(interface),
            None => {
                let params = &main.params[..main.params.len() - module.captures.len()];
                Interface::flat("main", avals(params)?, avals(&main.results)?)
            }
        };
        let (text, Interface { name, arguments, results, .. }) = (interface.to_string(), interface);
        Ok(Self { text, name: name.escape_debug().to_string(), arguments, results })
    }

    /// Reads a signature as an [`Interface`] prints it, which is the form that a compiled program keeps:
    /// `f({"w": f32[3,4]}, f32[b,3]) with {"scale": f32[]} -> [f32[b,4], None]`.
    pub fn parse(text: &str) -> Option<Self> {
        // The name may hold parentheses too, so any of them could open the arguments.
        text.match_indices('(').find_map(|(at, _)| {
            let (name, mut rest) = text.split_at(at);
            let positional = tree(&mut rest, 0)?;
            let keywords =
                if eat(&mut rest, " with ") { tree(&mut rest, 0)? } else { Skeleton::Dict(Vec::new()) };
            rest = rest.strip_prefix(" -> ")?;
            let (arguments, results) = ([positional, keywords], tree(&mut rest, 0)?);
            rest.is_empty().then(|| Self { text: text.into(), name: name.into(), arguments, results })
        })
    }
}

fn eat(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn tree(rest: &mut &str, depth: usize) -> Option<Skeleton> {
    let part = |rest: &mut &str| (depth <= MAX_NESTING).then(|| tree(rest, depth + 1))?;
    if eat(rest, "(") {
        list(rest, ")", part).map(Skeleton::Tuple)
    } else if eat(rest, "[") {
        list(rest, "]", part).map(Skeleton::List)
    } else if eat(rest, "{") {
        list(rest, "}", |rest| Some((key(rest)?, part(rest)?))).map(Skeleton::Dict)
    } else if eat(rest, "None") {
        Some(Skeleton::None)
    } else {
        *rest = rest.split_once(']')?.1;
        Some(Skeleton::Leaf)
    }
}

fn list<T>(rest: &mut &str, close: &str, item: impl Fn(&mut &str) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while !eat(rest, close) {
        *rest = rest.strip_prefix(if items.is_empty() { "" } else { ", " })?;
        items.push(item(rest)?);
    }
    Some(items)
}

/// Reads a string with the escapes that `Debug` writes, and the colon after it.
fn key(rest: &mut &str) -> Option<String> {
    let (mut chars, mut key) = (rest.strip_prefix('"')?.chars(), String::new());
    loop {
        key.push(match chars.next()? {
            '"' => break,
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                '0' => '\0',
                'u' => {
                    let digits: String = chars.by_ref().skip(1).take_while(|&it| it != '}').collect();
                    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
                }
                itself => itself,
            },
            plain => plain,
        });
    }
    *rest = chars.as_str().strip_prefix(": ")?;
    Some(key)
}
