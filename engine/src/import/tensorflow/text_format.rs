//! Protobuf's text format, read without a schema.

use anyhow::{Error, Result, anyhow};

const MAX_DEPTH: usize = 200;

/// Parses one field's value at a time, as the caller asks for it.
pub struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    fn take_while(&mut self, limit: usize, is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let length = rest.iter().take(limit).take_while(|&&byte| is_wanted(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// The next byte that is no space or comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.take_while(usize::MAX, |byte| byte.is_ascii_whitespace());
            match self.text.get(self.at) {
                Some(b'#') => self.take_while(usize::MAX, |byte| !b"\r\n".contains(&byte)),
                next => return next.copied(),
            };
        }
    }

    fn accept(&mut self, wanted: u8) -> bool {
        let is_next = self.peek() == Some(wanted);
        self.at += usize::from(is_next);
        is_next
    }

    fn expected(&self, what: &str) -> Error {
        let line = 1 + self.text[..self.at].iter().filter(|&&byte| byte == b'\n').count();
        if self.text[self.at..].trim_ascii().is_empty() {
            anyhow!("the text ends inside a field, at line {line}, so it was cut; copy it again")
        } else {
            anyhow!("line {line}: expected {what}; write the file again with TensorFlow")
        }
    }

    /// A name or a number; empty if neither is next.
    pub fn word(&mut self) -> &'a [u8] {
        self.peek();
        self.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte))
    }

    pub fn integer(&mut self) -> Result<i64> {
        let number = std::str::from_utf8(self.word()).ok().and_then(|word| word.parse().ok());
        number.ok_or_else(|| self.expected("a whole number"))
    }

    /// Quoted pieces that follow each other are one string.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        let (mut bytes, mut is_read) = (Vec::new(), false);
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.at += 1;
            loop {
                bytes.extend(self.take_while(usize::MAX, |b| ![quote, b'\\', b'\n'].contains(&b)));
                match self.take_while(1, |byte| byte != b'\n') {
                    b"\\" => bytes.push(self.escaped()?),
                    [] => return Err(self.expected("a closing quote")),
                    _ => break,
                }
            }
            is_read = true;
        }
        if is_read { Ok(bytes) } else { Err(self.expected("text in quotes")) }
    }

    fn escaped(&mut self) -> Result<u8> {
        let number = |digits: &[u8], radix| {
            u8::from_str_radix(std::str::from_utf8(digits).ok()?, radix).ok()
        };
        let byte = match self.take_while(3, |byte| (b'0'..=b'7').contains(&byte)) {
            [] => match self.take_while(1, |_| true) {
                b"x" => number(self.take_while(2, |byte| byte.is_ascii_hexdigit()), 16),
                b"n" => Some(b'\n'),
                b"r" => Some(b'\r'),
                b"t" => Some(b'\t'),
                other => other.first().copied(),
            },
            octal => number(octal, 8),
        };
        byte.ok_or_else(|| self.expected("a character after the backslash"))
    }

    /// Has `read` take the value of each field of the message that is next.
    pub fn message(&mut self, read: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        let closing = match self.peek() {
            _ if self.depth == MAX_DEPTH => return Err(self.expected("less nesting")),
            Some(b'{') => b'}',
            Some(b'<') => b'>',
            _ => return Err(self.expected("{")),
        };
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        self.fields(Some(closing), read)?;
        (self.at, self.depth) = (self.at + 1, self.depth - 1);
        Ok(())
    }

    /// As `message`, for the whole text.
    pub fn document(&mut self, read: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        self.fields(None, read)
    }

    fn fields(
        &mut self,
        closing: Option<u8>,
        mut read: impl FnMut(&mut Self, &[u8]) -> Result<()>,
    ) -> Result<()> {
        while self.peek() != closing {
            let name = if self.accept(b'[') { self.extension_name() } else { self.word() };
            if name.is_empty() {
                return Err(self.expected("a field's name"));
            }
            self.accept(b':');
            if self.accept(b'[') {
                while !self.accept(b']') {
                    read(self, name)?;
                    self.accept(b',');
                }
            } else {
                read(self, name)?;
            }
            _ = self.accept(b',') || self.accept(b';');
        }
        Ok(())
    }

    fn extension_name(&mut self) -> &'a [u8] {
        let name = self.take_while(usize::MAX, |byte| byte != b']');
        self.accept(b']');
        name
    }

    /// Passes over a value of any type.
    pub fn skip(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'{' | b'<') => self.message(|parser, _| parser.skip()),
            Some(b'"' | b'\'') => self.string().map(drop),
            _ if self.word().is_empty() => Err(self.expected("a value")),
            _ => Ok(()),
        }
    }
}
