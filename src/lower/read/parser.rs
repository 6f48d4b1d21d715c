//! A cursor over the text, and the smallest pieces of the syntax.

use std::borrow::Cow;
use std::ops::Range;

use super::literal::Resources;
use super::{Place, Source};
use crate::common::*;
use crate::ir::*;
use crate::lower::spelling::is_identifier_byte;

/// A position in the text, which is always the first byte of a token, or the end.
pub(super) struct Parser<'a> {
    pub source: &'a Source<'a>,
    /// The source up to the end of the part being read.
    pub text: &'a str,
    pub offset: usize,
    /// Where the last token ended.
    pub token_end: usize,
    depth: usize,
    /// Where the value of each `#attribute` and `!type` alias starts. A use reads it again.
    pub aliases: FxHashMap<&'a str, usize>,
    /// How many more bytes aliases may expand to, so that a short file cannot stand for a huge one.
    expansion_budget: usize,
    pub places: FxHashMap<&'a str, Place<'a>>,
    pub resources: Option<Resources<'a>>,
    pub file_names: FxHashMap<Cow<'a, str>, Arc<str>>,
}

/// A decimal or hexadecimal integer.
pub(in crate::lower) fn parse_integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (digits, radix) = digits.strip_prefix("0x").map_or((digits, 10), |digits| (digits, 16));
    u64::from_str_radix(digits, radix).ok().map(|magnitude| sign * i128::from(magnitude))
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a Source<'a>, range: Range<usize>) -> Self {
        let mut parser = Self {
            source,
            text: &source.text[..range.end],
            offset: range.start,
            token_end: range.start,
            depth: 0,
            aliases: FxHashMap::default(),
            expansion_budget: (1 << 20) + 16 * range.len(),
            places: FxHashMap::default(),
            resources: None,
            file_names: FxHashMap::default(),
        };
        parser.advance(0);
        parser
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    /// The next byte, or 0 at the end.
    pub fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.offset).copied().unwrap_or(0)
    }

    pub fn at_end(&self) -> bool {
        self.offset == self.text.len()
    }

    /// Takes `length` bytes as a token, and skips the spaces and comments after it.
    pub fn advance(&mut self, length: usize) -> &'a str {
        let token = &self.text[self.offset..self.offset + length];
        self.offset += length;
        self.token_end = self.offset;
        loop {
            match self.rest() {
                [b' ' | b'\t' | b'\n' | b'\r' | b'\x0c', ..] => self.offset += 1,
                [b'/', b'/', ..] => self.offset += self.span(0, |byte| byte != b'\n' && byte != b'\r'),
                _ => return token,
            }
        }
    }

    /// Skips `start` bytes and then every byte that `matches`, and returns the total length without advancing.
    pub fn span(&self, start: usize, matches: impl Fn(u8) -> bool) -> usize {
        let (rest, mut length) = (self.rest(), start);
        while length < rest.len() && matches(rest[length]) {
            length += 1;
        }
        length
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        if found {
            self.advance(token.len());
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// The identifier that comes next, or an empty string.
    pub fn peek_word(&self) -> &'a str {
        let starts = self.peek().is_ascii_alphabetic() || self.peek() == b'_';
        &self.text[self.offset..][..if starts { self.span(0, is_identifier_byte) } else { 0 }]
    }

    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        match self.peek_word().len() {
            0 => Err(self.expected(what)),
            length => Ok(self.advance(length)),
        }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    /// `%value`, `#alias`, `!alias` or `^label`, with its sigil.
    pub fn prefixed_name(&mut self, sigil: u8, what: &str) -> Result<&'a str> {
        match self.span(1, |byte| is_identifier_byte(byte) || byte == b'-') {
            length @ 2.. if self.peek() == sigil => Ok(self.advance(length)),
            _ => Err(self.expected(what)),
        }
    }

    pub fn word_or_string(&mut self, what: &str) -> Result<Cow<'a, str>> {
        if self.peek() == b'"' { self.string() } else { self.word(what).map(Cow::Borrowed) }
    }

    pub fn symbol(&mut self) -> Result<Cow<'a, str>> {
        self.expect("@")?;
        self.word_or_string("a symbol's name")
    }

    /// A string literal as written, without its quotes.
    pub fn raw_string(&mut self) -> Result<&'a str> {
        require!(self.peek() == b'"', self.expected("a string"));
        let length = self.string_length(self.offset)?;
        Ok(&self.advance(length)[1..length - 1])
    }

    fn string_length(&self, start: usize) -> Result<usize> {
        let mut end = start + 1;
        while let Some(quote) = self.text[end..].find('"') {
            let piece = &self.text[end..end + quote];
            end += quote + 1;
            if piece.contains('\n') {
                break;
            }
            if piece.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0 {
                return Ok(end - start);
            }
        }
        let cause = if self.text[end..].contains('\n') { "" } else { "; is the file truncated?" };
        Err(self.error(start, &format!("the string does not end on its line{cause}")))
    }

    pub fn string_bytes(&mut self) -> Result<Cow<'a, [u8]>> {
        let (start, raw) = (self.offset, self.raw_string()?);
        if !raw.contains('\\') {
            return Ok(raw.as_bytes().into());
        }
        let (mut bytes, mut rest) = (Vec::new(), raw.as_bytes());
        loop {
            let (byte, length) = match *rest {
                [] => return Ok(bytes.into()),
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', escaped @ (b'\\' | b'"'), ..] => (Some(escaped), 2),
                [b'\\', high, low, ..] => (super::literal::hex_byte([high, low]), 3),
                [byte, ..] => ((byte != b'\\').then_some(byte), 1),
            };
            bytes.push(byte.ok_or_else(|| self.error(start, "the string has an unknown escape"))?);
            rest = &rest[length..];
        }
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        Ok(match self.string_bytes()? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    /// An integer or a float, as written.
    pub fn number(&mut self) -> Result<&'a str> {
        let (rest, sign) = (self.rest(), usize::from(self.peek() == b'-'));
        let digits = |start| self.span(start, |byte| byte.is_ascii_digit());
        let mut length = digits(sign);
        require!(length != sign, self.expected("a number"));
        if rest[sign..].starts_with(b"0x") {
            length = self.span(sign + 2, |byte| byte.is_ascii_hexdigit());
        } else if let [b'.', ..] = rest[length..] {
            length = digits(length + 1);
        }
        match rest[length..] {
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => length = digits(length + 2),
            [b'e' | b'E', b'0'..=b'9', ..] => length = digits(length + 1),
            _ => {}
        }
        Ok(self.advance(length))
    }

    pub fn integer<T: TryFrom<i128>>(&mut self) -> Result<T> {
        let (start, text) = (self.offset, self.number()?);
        let value = parse_integer(text).and_then(|value| value.try_into().ok());
        value.ok_or_else(|| {
            self.error(start, &format!("{text:.40} is not an integer in the range allowed here"))
        })
    }

    /// Items between commas, up to and including `close`.
    pub fn until<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Like [`Self::until`], after an opening bracket; `brackets` is the pair.
    pub fn list<T>(&mut self, brackets: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect(&brackets[..1])?;
        self.until(&brackets[1..], item)
    }

    /// Skips a bracket and everything up to the one that closes it.
    pub fn skip_brackets(&mut self) -> Result<&'a str> {
        let (mut closers, mut length) = (Vec::new(), 0);
        loop {
            match self.rest()[length..] {
                [b'-', b'>', ..] => length += 1,
                [b'>', b'=', ..] if closers.last() != Some(&b'>') => {}
                [b'<', b'=', ..] if length > 0 && closers.last() == Some(&b')') => {}
                [b'"', ..] => length += self.string_length(self.offset + length)? - 1,
                [b'(', ..] => closers.push(b')'),
                [open @ (b'<' | b'[' | b'{'), ..] => closers.push(open + 2),
                [close @ (b'>' | b']' | b'}' | b')'), ..] if closers.last() == Some(&close) => {
                    closers.truncate(closers.len() - 1)
                }
                [b'>' | b']' | b'}' | b')', ..] | [] => {
                    self.offset += length;
                    return Err(self.expected(&format!("`{}`", closers.pop().unwrap_or(b'<') as char)));
                }
                _ => {}
            }
            length += 1;
            if closers.len() > MAX_NESTING {
                return Err(self.too_deep(self.offset + length - 1));
            } else if closers.is_empty() {
                return Ok(self.advance(self.text.ceil_char_boundary(self.offset + length) - self.offset));
            }
        }
    }

    /// Parses one level further in. Every recursion of the parser passes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // The extra levels are for the module around the deepest region, and for the types and attributes inside it.
        require!(self.depth != MAX_NESTING + 8, self.too_deep(self.offset));
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Parses at the offset `start`, and comes back. Returns the result and the number of bytes read there.
    pub fn elsewhere<T>(
        &mut self,
        start: usize,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, usize)> {
        let here = (std::mem::replace(&mut self.offset, start), self.token_end);
        let parsed = (parse(self)?, self.offset - start);
        (self.offset, self.token_end) = here;
        Ok(parsed)
    }

    /// Parses the value of the alias that has just been read at `start`.
    pub fn expand<T>(&mut self, start: usize, alias: &str, parse: fn(&mut Self) -> Result<T>) -> Result<T> {
        let Some(&definition) = self.aliases.get(alias) else {
            return Err(self.error(start, &format!("the alias {alias} is not defined")));
        };
        let (value, length) = self.elsewhere(definition, |parser| parser.nested(parse))?;
        self.charge_expansion(start, length).map(|()| value)
    }

    pub fn charge_expansion(&mut self, start: usize, bytes: usize) -> Result<()> {
        let left = self.expansion_budget.checked_sub(bytes);
        self.expansion_budget = left
            .ok_or_else(|| self.unsupported(start, "aliases expand to more than 16 times the file's size"))?;
        Ok(())
    }

    pub fn error(&self, offset: usize, message: &str) -> Error {
        self.source.error(ErrorKind::Syntax, offset, message)
    }

    pub fn unsupported(&self, offset: usize, message: &str) -> Error {
        self.source.error(ErrorKind::Unsupported, offset, message)
    }

    pub fn too_deep(&self, offset: usize) -> Error {
        self.unsupported(offset, &format!("the nesting is deeper than the limit of {MAX_NESTING}"))
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match (self.peek_word(), self.text[self.offset..].chars().next()) {
            (_, None) => {
                let message = format!("expected {what}, but the file ends here; is it truncated?");
                return self.error(self.text.trim_end().len(), &message);
            }
            ("", Some(other)) => other.escape_debug().to_string(),
            (word, _) => format!("{word:.40}"),
        };
        self.error(self.offset, &format!("expected {what}, but found `{found}`"))
    }
}
