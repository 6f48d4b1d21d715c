//! Where an op came from.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A place in the user's Rust source, or in a module's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Location {
    #[default]
    Unknown,
    Rust(&'static std::panic::Location<'static>),
    File {
        name: Arc<str>,
        line: u32,
        column: u32,
    },
    /// A place, with the name that the module's producer gave to its op, such as JAX's `jit(step)/encoder/dot_general`.
    Named(Arc<(Location, Box<str>)>),
}

impl Location {
    #[track_caller]
    pub fn caller() -> Self {
        Self::Rust(std::panic::Location::caller())
    }

    /// Returns the file, line and column.
    pub fn position(&self) -> Option<(&str, u32, u32)> {
        match self {
            Self::Unknown => None,
            Self::Rust(place) => Some((place.file(), place.line(), place.column())),
            Self::File { name, line, column } => Some((name, *line, *column)),
            Self::Named(named) => named.0.position(),
        }
    }
}

/// Whether a terminal shows the character, instead of obeying it.
pub fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns text from a module or a file, with a mark in place of each character that is not [printable](is_printable).
pub fn printable(text: &str) -> String {
    text.replace(|c| !is_printable(c), "\u{fffd}")
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position() {
            Some((file, line, column)) => write!(f, "{}:{line}:{column}", printable(file)),
            None => f.write_str("an unknown place"),
        }
    }
}

impl Serialize for Location {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.position().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Location {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let position = Option::<(String, u32, u32)>::deserialize(deserializer)?;
        let Some((name, line, column)) = position else { return Ok(Self::Unknown) };
        Ok(Self::File { name: name.into(), line, column })
    }
}
