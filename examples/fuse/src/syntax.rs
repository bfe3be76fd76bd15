//! Parses the part of Python's expressions that we take, with Python's precedence.

use crate::error::{Error, refuse};

/// Every later step recurses on the tree, and this bounds its depth.
const MOST_TOKENS: usize = 200;

/// Loosest first. Signs and `**` bind tighter than all of them.
const LEVELS: [&[&str]; 6] = [&["<", "<=", ">", ">=", "==", "!="], &["|"], &["^"], &["&"], &["+", "-"], &["*", "/"]];

pub struct Expr<'t> {
    /// The offset of its operator, name or bracket.
    pub at: usize,
    pub kind: Kind<'t>,
}

pub enum Kind<'t> {
    Integer(i64),
    Float(f64),
    /// Also `None`, `True`, `False` and `...`.
    Name(&'t str),
    Tuple(Vec<Expr<'t>>),
    /// Start, stop and step.
    Slice([Option<i64>; 3]),
    Index(Box<Expr<'t>>, Vec<Expr<'t>>),
    /// An operator is a call of its symbol, and `x.T` one of `transpose`.
    Call(&'t str, Vec<Argument<'t>>),
}

pub struct Argument<'t> {
    pub keyword: Option<&'t str>,
    pub value: Expr<'t>,
}

pub fn parse(text: &str) -> Result<Expr<'_>, Error> {
    let mut parser = Parser { tokens: tokens(text)?, next: 0 };
    let expr = parser.binary(0)?;
    if parser.peek().is_empty() { Ok(expr) } else { parser.expected("an operator or the end") }
}

/// Each with its offset. The last is empty.
fn tokens(text: &str) -> Result<Vec<(usize, &str)>, Error> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_ascii_start();
        let at = text.len() - rest.len();
        let length = match rest.as_bytes() {
            [] => break,
            _ if tokens.len() == MOST_TOKENS => return refuse(at, format!("more than {MOST_TOKENS} tokens")),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                let goes_on = |pair: &&[u8]| is_word(pair[1]) || matches!(pair, [_, b'.'] | [b'e' | b'E', b'+' | b'-']);
                1 + rest.as_bytes().windows(2).take_while(goes_on).count()
            }
            [first, ..] if is_word(*first) => rest.bytes().take_while(|&byte| is_word(byte)).count(),
            [b'.', b'.', b'.', ..] => 3,
            [b'*', b'*', ..] | [b'/', b'/', ..] | [b'<' | b'>' | b'=' | b'!', b'=', ..] => 2,
            [first, ..] if first.is_ascii_punctuation() => 1,
            _ => return refuse(at, "this character has no meaning here"),
        };
        tokens.push((at, &rest[..length]));
        rest = &rest[length..];
    }
    tokens.push((text.len(), ""));
    Ok(tokens)
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn call<'t>(at: usize, function: &'t str, operands: impl IntoIterator<Item = Expr<'t>>) -> Expr<'t> {
    let arguments = operands.into_iter().map(|value| Argument { keyword: None, value });
    Expr { at, kind: Kind::Call(function, arguments.collect()) }
}

struct Parser<'t> {
    tokens: Vec<(usize, &'t str)>,
    next: usize,
}

impl<'t> Parser<'t> {
    fn at(&self) -> usize {
        self.tokens[self.next].0
    }

    fn peek(&self) -> &'t str {
        self.tokens[self.next].1
    }

    fn take(&mut self) -> (usize, &'t str) {
        self.next += 1;
        self.tokens[self.next - 1]
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.next += usize::from(found);
        found
    }

    fn expected<T>(&self, what: &str) -> Result<T, Error> {
        match self.peek() {
            "" => refuse(self.at(), format!("expected {what}, found the end")),
            found => refuse(self.at(), format!("expected {what}, found `{found}`")),
        }
    }

    /// Items with commas between them, up to and with `close`.
    fn list<T>(&mut self, close: &str, item: fn(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if self.peek() != close && !self.eat(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }

    /// Operators from `LEVELS[loosest]` on.
    fn binary(&mut self, loosest: usize) -> Result<Expr<'t>, Error> {
        let mut left = self.signed()?;
        while let Some(level) = (loosest..LEVELS.len()).find(|&level| LEVELS[level].contains(&self.peek())) {
            let (at, symbol) = self.take();
            left = call(at, symbol, [left, self.binary(level + 1)?]);
            if level == 0 && LEVELS[0].contains(&self.peek()) {
                return refuse(self.at(), "comparisons do not chain; write `(a < b) & (b < c)`");
            }
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expr<'t>, Error> {
        if let "-" | "~" = self.peek() {
            let (at, symbol) = self.take();
            let operand = self.signed()?;
            return Ok(match (symbol, &operand.kind) {
                ("-", Kind::Integer(number)) => Expr { at, kind: Kind::Integer(-number) },
                ("-", Kind::Float(number)) => Expr { at, kind: Kind::Float(-number) },
                _ => call(at, if symbol == "-" { "negative" } else { "invert" }, [operand]),
            });
        }
        let (base, at) = (self.postfix()?, self.at());
        if self.eat("**") { Ok(call(at, "**", [base, self.signed()?])) } else { Ok(base) }
    }

    fn postfix(&mut self) -> Result<Expr<'t>, Error> {
        let mut expr = self.atom()?;
        loop {
            let at = self.at();
            expr = if self.eat("[") {
                Expr { at, kind: Kind::Index(expr.into(), self.list("]", Self::subscript)?) }
            } else if !self.eat(".") {
                return Ok(expr);
            } else if self.eat("T") {
                call(at, "transpose", [expr])
            } else {
                return self.expected("`T`");
            };
        }
    }

    fn atom(&mut self) -> Result<Expr<'t>, Error> {
        let (at, token) = (self.at(), self.peek());
        let kind = match token.as_bytes() {
            b"(" => {
                self.take();
                let mut items = self.list(")", |parser| parser.binary(0))?;
                if items.len() == 1 && self.tokens[self.next - 2].1 != "," {
                    return Ok(items.remove(0));
                }
                Kind::Tuple(items)
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => match (self.take().1.parse(), token.parse()) {
                (Ok(integer), _) => Kind::Integer(integer),
                (_, Ok(float)) if token.contains(['.', 'e', 'E']) => Kind::Float(float),
                _ => return refuse(at, format!("`{token}` is neither an int64 nor a float")),
            },
            [first, ..] if is_word(*first) || token == "..." => {
                self.take();
                if self.eat("(") { Kind::Call(token, self.list(")", Self::argument)?) } else { Kind::Name(token) }
            }
            _ => return self.expected("a name, a number or `(`"),
        };
        Ok(Expr { at, kind })
    }

    fn argument(&mut self) -> Result<Argument<'t>, Error> {
        let keyword = matches!(self.tokens.get(self.next + 1), Some((_, "="))).then(|| self.take().1);
        self.next += usize::from(keyword.is_some());
        Ok(Argument { keyword, value: self.binary(0)? })
    }

    fn subscript(&mut self) -> Result<Expr<'t>, Error> {
        let at = self.at();
        let first = if self.peek() == ":" { None } else { Some(self.binary(0)?) };
        match first {
            Some(expr) if self.peek() != ":" => Ok(expr),
            first => {
                let mut bounds = [first.map(|expr| expr.integer()).transpose()?, None, None];
                for bound in &mut bounds[1..] {
                    if self.eat(":") && !matches!(self.peek(), ":" | "," | "]") {
                        *bound = Some(self.binary(0)?.integer()?);
                    }
                }
                Ok(Expr { at, kind: Kind::Slice(bounds) })
            }
        }
    }
}

impl Expr<'_> {
    pub fn integer(&self) -> Result<i64, Error> {
        match self.kind {
            Kind::Integer(number) => Ok(number),
            _ => refuse(self.at, "expected an integer, written out"),
        }
    }
}
