//! How a function's inputs and results are nested and named.

use super::EntryRecord;
use crate::common::*;

/// Trees are read to this depth.
const DEEPEST: usize = 64;

/// A tree without its leaves.
#[derive(Clone, Debug, PartialEq)]
pub enum Skeleton {
    Leaf,
    None,
    Tuple(Vec<Skeleton>),
    List(Vec<Skeleton>),
    /// A dictionary, whose entries are in the order of its leaves.
    Dict(Vec<(String, Skeleton)>),
}

impl Skeleton {
    pub fn flat(count: usize) -> Self {
        Self::Tuple(vec![Self::Leaf; count])
    }

    pub fn leaf_count(&self) -> usize {
        match self {
            Self::Leaf => 1,
            Self::None => 0,
            Self::Tuple(parts) | Self::List(parts) => parts.iter().map(Self::leaf_count).sum(),
            Self::Dict(entries) => entries.iter().map(|entry| entry.1.leaf_count()).sum(),
        }
    }

    /// Writes the tree as Python prints it, with what `leaf` gives for each leaf.
    pub fn show(&self, leaf: &mut dyn FnMut() -> String) -> String {
        match self {
            Self::Leaf => leaf(),
            Self::None => "None".into(),
            Self::Tuple(parts) => format!("({})", parts.iter().map(|part| part.show(leaf)).join(", ")),
            Self::List(parts) => format!("[{}]", parts.iter().map(|part| part.show(leaf)).join(", ")),
            Self::Dict(entries) => {
                let mut entries = entries.iter().map(|(key, part)| format!("{key:?}: {}", part.show(leaf)));
                format!("{{{}}}", entries.join(", "))
            }
        }
    }

    /// Lists the path to each leaf: its keys and positions, joined by dots.
    fn paths(&self) -> Vec<String> {
        let below = |key: String, part: &Self| match part {
            Self::Leaf => vec![key],
            _ => part.paths().into_iter().map(|path| format!("{key}.{path}")).collect(),
        };
        match self {
            Self::Leaf => vec!["0".into()],
            Self::None => Vec::new(),
            Self::Tuple(parts) | Self::List(parts) => parts
                .iter()
                .enumerate()
                .flat_map(|(position, part)| below(position.to_string(), part))
                .collect(),
            Self::Dict(entries) => entries.iter().flat_map(|(key, part)| below(key.clone(), part)).collect(),
        }
    }
}

impl fmt::Display for Skeleton {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.show(&mut || "array".into()))
    }
}

/// A function's name and trees. `Display` gives them with the types of their leaves.
#[derive(derive_more::Display)]
#[display("{text}")]
pub struct Trees {
    pub text: String,
    /// The function's name, escaped for printing.
    pub name: String,
    /// A tuple of the positional arguments, and a dictionary of those given by keyword.
    pub arguments: [Skeleton; 2],
    pub results: Skeleton,
}

impl Trees {
    /// Reads a signature in the form that a compiled program keeps:
    /// `f({"w": f32[3,4]}, f32[b,3]) with {"scale": f32[]} -> [f32[b,4], None]`.
    fn parse(text: &str) -> Option<Self> {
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

impl EntryRecord {
    /// The trees with which the function was exported, or else flat tuples.
    pub fn trees(&self) -> Result<Trees> {
        let text = self.interface.clone().unwrap_or_else(|| self.signature());
        Trees::parse(&text).ok_or_else(|| malformed!("cannot read the signature {text:?}"))
    }

    /// The names of the inputs, and those of the results. Where paths do not tell the arrays apart, they go by position.
    pub(crate) fn names(&self) -> [Vec<String>; 2] {
        let paths = self.trees().map(|Trees { arguments: [positional, keywords], results, .. }| {
            let positional = match &positional {
                Skeleton::Tuple(parts) if matches!(parts[..], [Skeleton::Dict(_)]) => parts[0].paths(),
                all => all.paths(),
            };
            [[positional, keywords.paths()].concat(), results.paths()]
        });
        let [inputs, results] = paths.unwrap_or_default();
        [(inputs, self.inputs.len()), (results, self.outputs.len())].map(|(paths, count)| {
            if paths.len() == count && paths.iter().all_unique() {
                paths
            } else {
                Skeleton::flat(count).paths()
            }
        })
    }
}

fn eat(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn tree(rest: &mut &str, depth: usize) -> Option<Skeleton> {
    let part = |rest: &mut &str| (depth <= DEEPEST).then(|| tree(rest, depth + 1))?;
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
