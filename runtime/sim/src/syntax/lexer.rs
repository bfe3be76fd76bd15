//! Splits PTX into tokens. It never fails: what it does not know is a [`Token::Mark`], which the parser refuses.

use std::fmt;

/// Starts a comment that the simulator reads as an instruction.
const ANNOTATION: &str = "// mgpu-sim:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// A directive or modifier, without its dot.
    Dotted(&'a str),
    Number(&'a str),
    /// Without its quotes, and with its escapes.
    Text(&'a str),
    Mark(char),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Number(text) => write!(f, "`{text}`"),
            Self::Dotted(text) => write!(f, "`.{text}`"),
            Self::Text(_) => f.write_str("a string"),
            Self::Mark(mark) => write!(f, "`{}`", mark.escape_debug()),
            Self::End => f.write_str("the end of the PTX"),
        }
    }
}

/// The tokens of a text with their lines, and a place among them.
pub(super) struct Tokens<'a> {
    tokens: Vec<(Token<'a>, u32)>,
    pub at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(mut text: &'a str) -> Self {
        let mut tokens = Vec::new();
        let mut line = 1;
        while !text.is_empty() {
            let (token, length) = first_token(text);
            tokens.extend(token.map(|token| (token, line)));
            line += text[..length].bytes().filter(|&byte| byte == b'\n').count() as u32;
            text = &text[length..];
        }
        Self { tokens, at: 0 }
    }

    pub fn peek_at(&self, ahead: usize) -> Token<'a> {
        self.tokens.get(self.at + ahead).map_or(Token::End, |&(token, _)| token)
    }

    pub fn peek(&self) -> Token<'a> {
        self.peek_at(0)
    }

    pub fn take(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at += 1;
        token
    }

    /// The line of the token last taken.
    pub fn line(&self) -> u32 {
        self.tokens.get(self.at.saturating_sub(1)).or(self.tokens.last()).map_or(1, |&(_, line)| line)
    }

    pub fn eat(&mut self, mark: char) -> bool {
        let found = self.peek() == Token::Mark(mark);
        self.at += usize::from(found);
        found
    }

    pub fn expect(&mut self, mark: char) -> Result<(), String> {
        match self.take() {
            Token::Mark(found) if found == mark => Ok(()),
            other => Err(format!("expected `{mark}`, found {other}")),
        }
    }

    pub fn name(&mut self) -> Result<&'a str, String> {
        match self.take() {
            Token::Name(name) => Ok(name),
            other => Err(format!("expected a name, found {other}")),
        }
    }
}

/// The token that `text` starts with, if it is no space or comment, and its length.
fn first_token(text: &str) -> (Option<Token<'_>>, usize) {
    let bytes = text.as_bytes();
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
    let word_end = |from: usize| from + bytes[from..].iter().take_while(|&&byte| is_word(byte)).count();
    let mark = || {
        let mark = text.chars().next().unwrap_or_default();
        (Some(Token::Mark(mark)), mark.len_utf8())
    };
    match bytes {
        [space, ..] if space.is_ascii_whitespace() => (None, 1),
        _ if text.starts_with(ANNOTATION) => (None, ANNOTATION.len()),
        [b'/', b'/', ..] => (None, text.find('\n').unwrap_or(text.len())),
        [b'/', b'*', ..] => (None, text[2..].find("*/").map_or(text.len(), |end| end + 4)),
        [b'"', ..] => {
            let mut end = 1;
            while end < bytes.len() && bytes[end] != b'"' {
                end += if bytes[end] == b'\\' { 2 } else { 1 };
            }
            if end < bytes.len() { (Some(Token::Text(&text[1..end])), end + 1) } else { mark() }
        }
        [b'.', next, ..] if is_word(*next) => {
            let mut end = word_end(1);
            while bytes[end..].starts_with(b"::") {
                end = word_end(end + 2);
            }
            (Some(Token::Dotted(&text[1..end])), end)
        }
        [b'0'..=b'9', ..] => {
            let mut end = word_end(0);
            if bytes.get(end) == Some(&b'.') {
                end = word_end(end + 1);
            }
            let is_decimal = bytes[..end - 1].iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
            if is_decimal && matches!(bytes[end - 1..], [b'e' | b'E', b'+' | b'-', ..]) {
                end = word_end(end + 1);
            }
            (Some(Token::Number(&text[..end])), end)
        }
        [first, ..] if is_word(*first) || *first == b'%' => {
            let end = word_end(1);
            (Some(Token::Name(&text[..end])), end)
        }
        _ => mark(),
    }
}

/// Undoes the escapes of a string. LLVM writes each byte beyond ASCII as three octal digits.
pub(super) fn unescape(text: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4),
            [b'\\', b'b', ..] => (8, 2),
            [b'\\', b'f', ..] => (12, 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
