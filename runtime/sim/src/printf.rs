//! C's `printf` formats, as `vprintf` on a GPU understands them.

use crate::types::{Class, Type};

/// The most bytes that one conversion may pad to, so that a wild `*` cannot exhaust memory.
const MAX_FIELD: usize = 1 << 16;

/// Where the values come from.
pub(crate) trait Arguments {
    type Error;

    /// The next argument, of 4 or 8 bytes.
    fn next(&mut self, bytes: usize) -> Result<u64, Self::Error>;

    /// The string at `address`, up to its NUL or to `limit` bytes.
    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Self::Error>;
}

#[derive(Default)]
struct Spec {
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What precedes a number that is not negative.
    plus: &'static str,
    width: usize,
    precision: Option<usize>,
}

/// Appends the text to `out`. What is no conversion is copied as it stands.
pub(crate) fn format<A: Arguments>(mut rest: &[u8], arguments: &mut A, out: &mut Vec<u8>) -> Result<(), A::Error> {
    while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
        out.extend(&rest[..start]);
        let whole = &rest[start..];
        rest = &whole[1..];
        let spec = Spec::read(&mut rest, arguments)?;
        let length = take_while(&mut rest, |byte| b"hlLjzt".contains(&byte));
        let bits = match length {
            b"" => 32,
            b"h" => 16,
            b"hh" => 8,
            _ => 64,
        };
        match rest.split_off_first().copied() {
            Some(b'%') => out.push(b'%'),
            Some(b'c') => spec.pad("", &[arguments.next(4)? as u8], false, out),
            Some(b's') => {
                let text = match arguments.next(8)? {
                    0 => b"(null)".into(),
                    address => arguments.string(address, spec.precision.unwrap_or(usize::MAX))?,
                };
                spec.pad("", &text, false, out);
            }
            Some(b'p') => spec.pad("0x", format!("{:x}", arguments.next(8)?).as_bytes(), false, out),
            Some(letter @ (b'd' | b'i' | b'u' | b'o' | b'x' | b'X')) => {
                let ty =
                    Type::scalar(if matches!(letter, b'd' | b'i') { Class::Signed } else { Class::Unsigned }, bits);
                spec.integer(letter, ty.value(arguments.next(ty.bytes().max(4))?), out);
            }
            Some(letter) if b"aAeEfFgG".contains(&letter) => {
                spec.float(letter, f64::from_bits(arguments.next(8)?), out)
            }
            _ => out.extend(&whole[..whole.len() - rest.len()]),
        }
    }
    out.extend(rest);
    Ok(())
}

fn take_while<'f>(rest: &mut &'f [u8], keep: impl Fn(u8) -> bool) -> &'f [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|&&byte| keep(byte)).count());
    taken
}

impl Spec {
    fn read<A: Arguments>(rest: &mut &[u8], arguments: &mut A) -> Result<Self, A::Error> {
        let flags = take_while(rest, |byte| b"-+ #0".contains(&byte));
        let mut number = |rest: &mut &[u8]| {
            if let Some(after) = rest.strip_prefix(b"*") {
                *rest = after;
                return Ok(arguments.next(4)? as i32);
            }
            let digits = take_while(rest, |byte| byte.is_ascii_digit());
            Ok(digits.iter().fold(0_i32, |n, digit| n.saturating_mul(10).saturating_add((digit - b'0').into())))
        };
        let width = number(rest)?;
        let mut precision = None;
        if let Some(after) = rest.strip_prefix(b".") {
            *rest = after;
            precision = usize::try_from(number(rest)?).ok().map(|precision| precision.min(MAX_FIELD / 2));
        }
        Ok(Self {
            left: flags.contains(&b'-') || width < 0,
            zeros: flags.contains(&b'0'),
            alternate: flags.contains(&b'#'),
            plus: ["+", " "].into_iter().find(|sign| flags.contains(&sign.as_bytes()[0])).unwrap_or(""),
            width: (width.unsigned_abs() as usize).min(MAX_FIELD),
            precision,
        })
    }

    fn pad(&self, prefix: &str, body: &[u8], allows_zeros: bool, out: &mut Vec<u8>) {
        let room = self.width.saturating_sub(prefix.len() + body.len());
        let (prefix, spaces, zeros) = (prefix.as_bytes(), &vec![b' '; room][..], &vec![b'0'; room][..]);
        out.extend(match () {
            () if self.left => [prefix, body, spaces].concat(),
            () if self.zeros && allows_zeros => [prefix, zeros, body].concat(),
            () => [spaces, prefix, body].concat(),
        });
    }

    fn integer(&self, letter: u8, value: i128, out: &mut Vec<u8>) {
        let (magnitude, width) = (value.unsigned_abs(), self.precision.unwrap_or(1));
        let digits = match letter {
            _ if (magnitude, width) == (0, 0) => String::new(),
            b'o' => format!("{magnitude:0width$o}"),
            b'x' => format!("{magnitude:0width$x}"),
            b'X' => format!("{magnitude:0width$X}"),
            _ => format!("{magnitude:0width$}"),
        };
        let prefix = match letter {
            b'd' | b'i' if value < 0 => "-",
            b'd' | b'i' => self.plus,
            b'o' if self.alternate && !digits.starts_with('0') => "0",
            b'x' if self.alternate && value != 0 => "0x",
            b'X' if self.alternate && value != 0 => "0X",
            _ => "",
        };
        self.pad(prefix, digits.as_bytes(), self.precision.is_none(), out);
    }

    fn float(&self, letter: u8, value: f64, out: &mut Vec<u8>) {
        let (x, precision) = (value.abs(), self.precision.unwrap_or(6));
        let mut prefix = String::from(if value.is_sign_negative() { "-" } else { self.plus });
        let (mut digits, exponent) = match letter.to_ascii_lowercase() {
            _ if x.is_nan() => ("nan".into(), String::new()),
            _ if x.is_infinite() => ("inf".into(), String::new()),
            b'f' => (format!("{x:.precision$}"), String::new()),
            b'e' => scientific(x, precision).0,
            b'a' => {
                prefix.push_str("0x");
                hexadecimal(x, self.precision)
            }
            _ => self.shortest(x, precision.max(1)),
        };
        if self.alternate && x.is_finite() && !digits.contains('.') {
            digits.push('.');
        }
        digits += &exponent;
        if letter.is_ascii_uppercase() {
            prefix.make_ascii_uppercase();
            digits.make_ascii_uppercase();
        }
        self.pad(&prefix, digits.as_bytes(), x.is_finite(), out);
    }

    /// `%g`, as digits and exponent.
    fn shortest(&self, x: f64, significant: usize) -> (String, String) {
        let (mut text, power) = scientific(x, significant - 1);
        if (-4..significant as i32).contains(&power) {
            text = (format!("{x:.*}", (significant as i32 - 1 - power) as usize), String::new());
        }
        if !self.alternate {
            text.0 = without_trailing_zeros(&text.0);
        }
        text
    }
}

fn without_trailing_zeros(digits: &str) -> String {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }.into()
}

/// `%e`, as digits and exponent, and the power of ten.
fn scientific(x: f64, precision: usize) -> ((String, String), i32) {
    let text = format!("{x:.precision$e}");
    let (digits, power) = text.split_once('e').unwrap_or((&text, ""));
    let power = power.parse().unwrap_or(0);
    ((digits.into(), format!("e{power:+03}")), power)
}

/// `%a`, as digits and exponent.
fn hexadecimal(x: f64, precision: Option<usize>) -> (String, String) {
    let field = (x.to_bits() >> 52) as i32;
    let mantissa = x.to_bits() & ((1 << 52) - 1) | u64::from(field != 0) << 52;
    let unit = (1_u64 << (4 * (13 - precision.unwrap_or(13).min(13)))) as f64;
    let rounded = ((mantissa as f64 / unit).round_ties_even() * unit) as u64;
    let fraction = format!("{:013x}", rounded & ((1 << 52) - 1));
    let digits = match precision {
        None => without_trailing_zeros(&format!("{}.{fraction}", rounded >> 52)),
        Some(0) => format!("{}", rounded >> 52),
        Some(precision) => format!("{}.{fraction:0<precision$.precision$}", rounded >> 52),
    };
    (digits, format!("p{:+}", if x == 0.0 { 0 } else { field.max(1) - 1023 }))
}
