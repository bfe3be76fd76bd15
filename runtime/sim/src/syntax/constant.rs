//! Literals and constant expressions.

use super::Literal;
use super::lexer::{Token, Tokens};

/// How deeply brackets of any kind may nest.
pub(super) const MAX_DEPTH: usize = 128;

impl Tokens<'_> {
    pub fn constant(&mut self) -> Result<Literal, String> {
        self.binary(0, 0)
    }

    pub fn integer(&mut self) -> Result<i64, String> {
        as_integer(self.constant()?)
    }

    /// A plain number, with no operators.
    pub fn count(&mut self) -> Result<u32, String> {
        let token = self.take();
        match token {
            Token::Number(text) => u32::try_from(as_integer(number(text)?)?).ok(),
            _ => None,
        }
        .ok_or_else(|| format!("expected a number below 2^32, found {token}"))
    }

    fn binary(&mut self, loosest: u8, depth: usize) -> Result<Literal, String> {
        let mut left = self.unary(depth)?;
        while let Token::Mark(operator) = self.peek() {
            let tightness = match operator {
                '|' => 1,
                '^' => 2,
                '&' => 3,
                '<' | '>' if self.peek_at(1) == self.peek() => 4,
                '+' | '-' => 5,
                '*' | '/' => 6,
                _ => break,
            };
            if tightness < loosest {
                break;
            }
            self.at += if tightness == 4 { 2 } else { 1 };
            let (a, b) = (as_integer(left)?, as_integer(self.binary(tightness + 1, depth)?)?);
            left = Literal::Integer(match operator {
                '|' => a | b,
                '^' => a ^ b,
                '&' => a & b,
                '<' => a.unbounded_shl(b as u32),
                '>' => a.unbounded_shr(b as u32),
                '+' => a.wrapping_add(b),
                '-' => a.wrapping_sub(b),
                '*' => a.wrapping_mul(b),
                _ => a.checked_div(b).ok_or("a constant divides by zero or overflows")?,
            });
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<Literal, String> {
        if depth > MAX_DEPTH {
            return Err(format!("a constant nests more than {MAX_DEPTH} deep"));
        }
        Ok(match self.take() {
            Token::Number(text) => number(text)?,
            Token::Name("WARP_SZ") => Literal::Integer(32),
            Token::Mark('+') => self.unary(depth + 1)?,
            Token::Mark('-') => match self.unary(depth + 1)? {
                Literal::Integer(n) => Literal::Integer(n.wrapping_neg()),
                Literal::Single(bits) => Literal::Single(bits ^ 1 << 31),
                Literal::Double(x) => Literal::Double(-x),
            },
            Token::Mark('~') => Literal::Integer(!as_integer(self.unary(depth + 1)?)?),
            Token::Mark('!') => Literal::Integer((as_integer(self.unary(depth + 1)?)? == 0).into()),
            Token::Mark('(') => {
                let inner = self.binary(0, depth + 1)?;
                self.expect(')')?;
                inner
            }
            other => return Err(format!("expected an operand, found {other}")),
        })
    }
}

fn as_integer(literal: Literal) -> Result<i64, String> {
    match literal {
        Literal::Integer(n) => Ok(n),
        _ => Err("expected an integer, found a floating-point literal".into()),
    }
}

pub(super) fn number(text: &str) -> Result<Literal, String> {
    let digits = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    let integer = |text, radix| digits(text, radix).map(|n| Literal::Integer(n as i64));
    match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => integer(&text[2..], 16),
        [b'0', b'b' | b'B', ..] => integer(&text[2..], 2),
        [b'0', b'f' | b'F', ..] if text.len() == 10 => digits(&text[2..], 16).map(|bits| Literal::Single(bits as u32)),
        [b'0', b'd' | b'D', ..] if text.len() == 18 => digits(&text[2..], 16).map(f64::from_bits).map(Literal::Double),
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Literal::Double),
        [b'0', ..] => integer(text, 8),
        _ => integer(text, 10),
    }
    .ok_or_else(|| format!("`{text}` is no 64-bit number"))
}
