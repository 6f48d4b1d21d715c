//! Where an op came from.

use std::fmt;
use std::sync::Arc;

/// A place in the user's Rust source, or in a module's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    #[default]
    Unknown,
    Rust(&'static std::panic::Location<'static>),
    File {
        name: Arc<str>,
        line: u32,
        column: u32,
    },
}

impl Location {
    #[track_caller]
    pub fn caller() -> Self {
        Self::Rust(std::panic::Location::caller())
    }

    /// Whether it is in Tracelo's own source.
    pub fn is_internal(&self) -> bool {
        let source =
            file!().trim_end_matches("location.rs").trim_end_matches(['/', '\\']).trim_end_matches("error");
        let Self::Rust(place) = self else { return false };
        place
            .file()
            .strip_prefix(source)
            .is_some_and(|rest| rest.starts_with("frontend") || rest.starts_with("kernels"))
    }

    /// The file, line and column.
    pub fn position(&self) -> Option<(&str, u32, u32)> {
        match self {
            Self::Unknown => None,
            Self::Rust(place) => Some((place.file(), place.line(), place.column())),
            Self::File { name, line, column } => Some((name, *line, *column)),
        }
    }
}

/// Whether a terminal shows the character, instead of obeying it.
pub(crate) fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position() {
            Some((file, line, column)) => {
                // A module can name any file.
                let shown = |c| if is_printable(c) { c } else { char::REPLACEMENT_CHARACTER };
                write!(f, "{}:{line}:{column}", file.chars().map(shown).collect::<String>())
            }
            None => f.write_str("an unknown place"),
        }
    }
}
