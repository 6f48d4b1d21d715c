//! The text of a file, and errors that point into it.

use std::borrow::Cow;
use std::ops::Range;

use super::{Parser, build};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::error::is_printable;

/// How many characters of a long line an error shows on each side of the place.
const EXCERPT_REACH: usize = 100;

pub(crate) struct Source<'a> {
    name: Arc<str>,
    pub(super) text: Cow<'a, str>,
    line_starts: Vec<usize>,
    /// For a module that has no text, the location that each offset stands for.
    locations: Vec<Location>,
}

impl<'a> Source<'a> {
    pub fn new(name: &str, bytes: &'a [u8]) -> Self {
        // Lossy decoding is safe: MLIR's syntax is ASCII, so invalid UTF-8 is in a comment or a string, or is an error.
        Self::of_text(name, encoding_rs::UTF_8.decode(bytes).0)
    }

    pub(super) fn of_text(name: &str, text: Cow<'a, str>) -> Self {
        let line_starts = [0].into_iter().chain(line_ends(&text)).collect();
        Self { name: name.into(), text, line_starts, locations: Vec::new() }
    }

    /// Wraps the text of one attribute.
    pub fn of(attribute: &'a str) -> Self {
        Self::of_text("<attribute>", attribute.into())
    }

    pub(super) fn parser(&self) -> Parser<'_> {
        Parser::new(self, 0..self.text.len())
    }

    pub(super) fn without_text(locations: Vec<Location>) -> Self {
        Self { locations, ..Self::of_text("", "".into()) }
    }

    pub fn read(&self) -> Result<Program> {
        self.read_range(0..self.text.len())
    }

    /// Reads text that is one `dense<...> : type`.
    pub fn read_literal(&self) -> Result<Literal> {
        self.parser().literal()
    }

    /// Reads text that is one string literal.
    pub(in crate::lower) fn read_string(&self) -> Result<Vec<u8>> {
        Ok(self.parser().string_bytes()?.into())
    }

    /// Reads each part between `// -----` lines, and returns it with the number of its first line.
    pub fn read_parts(&self) -> Vec<(u32, Result<Program>)> {
        let mut starts = vec![(1, 0)];
        for (index, &start) in self.line_starts.iter().enumerate() {
            let end = self.line_starts.get(index + 1).copied().unwrap_or(self.text.len());
            if self.text[start..end].trim() == "// -----" {
                starts.push((index as u32 + 1, start));
            }
        }
        let ends = starts.iter().skip(1).map(|&(_, start)| start).chain([self.text.len()]);
        starts.iter().zip(ends).map(|(&(line, start), end)| (line, self.read_range(start..end))).collect()
    }

    fn read_range(&self, range: Range<usize>) -> Result<Program> {
        let mut parser = Parser::new(self, range);
        let operations = parser.file()?;
        build::program(&parser, operations, &[])
    }

    /// Returns the location that a binary form recorded, or else the line and column. Columns count bytes, as in MLIR.
    pub(super) fn location(&self, offset: usize) -> Location {
        if let Some(recorded) = self.locations.get(offset) {
            return recorded.clone();
        }
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let column = offset - self.line_starts[line - 1] + 1;
        Location::File { name: self.name.clone(), line: line as u32, column: column as u32 }
    }

    /// An error that shows the line, with a caret under `offset`.
    pub(super) fn error(&self, kind: ErrorKind, offset: usize, message: &str) -> Error {
        if let Some(location) = self.locations.get(offset) {
            return Error::new(kind, message).at(location);
        } else if self.is_binary() {
            return malformed!("this is binary data, not MLIR text (UTF-16 needs a byte order mark)")
                .at(&self.location(offset));
        }
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(offset));
        let shown = |side: &mut dyn Iterator<Item = char>| {
            let line = side.take_while(|&c| c != '\n' && c != '\r').take(EXCERPT_REACH + 1);
            let mut line: Vec<_> = line.map(|c| if is_printable(c) { c } else { ' ' }).collect();
            if line.len() > EXCERPT_REACH {
                line.splice(EXCERPT_REACH.., ['.'; 3]);
            }
            line
        };
        let (before, after) = (shown(&mut before.chars().rev()), shown(&mut after.chars()));
        let line: String = before.iter().rev().chain(&after).collect();
        let message = format!("{message}\n  {line}\n  {:>1$}", '^', before.len() + 1);
        Error::new(kind, message).at(&self.location(offset))
    }

    /// Guesses whether the input is binary data. Text in another encoding has invalid bytes too, but no control
    /// characters.
    fn is_binary(&self) -> bool {
        let start = || self.text.chars().take(4096);
        start().any(|c| c == '\0')
            || (start().any(|c| c == char::REPLACEMENT_CHARACTER)
                && start().any(|c| c.is_ascii_control() && !c.is_ascii_whitespace()))
    }
}

/// The offset after each LF, CRLF or lone CR.
fn line_ends(text: &str) -> impl Iterator<Item = usize> {
    let ends = text.match_indices(['\n', '\r']).filter(|&(at, _)| !text[at..].starts_with("\r\n"));
    ends.map(|(at, _)| at + 1)
}
