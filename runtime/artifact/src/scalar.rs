use std::fmt;

use crate::Element;

/// A value of an [`Element`] type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    element: Element,
    bits: u64,
}

/// A number that is no value of the type asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ScalarError {
    /// An integer does not fit.
    #[error("{value} does not fit {element}; expected {least} to {most}")]
    OutOfRange {
        /// The integer.
        value: i128,
        /// The type.
        element: Element,
        /// The least that fits.
        least: i128,
        /// The greatest that fits.
        most: i128,
    },
    /// A number is beyond the largest of a float type, or is infinite and the type has no infinity.
    #[error("{text} does not fit {element}, whose largest value is {:?}", largest(*element))]
    Overflow {
        /// What was given.
        text: String,
        /// The type.
        element: Element,
    },
    /// It is no number, or none of the type's kind.
    #[error("{text:?} is not a value of {element}; expected {}", expected(*element))]
    Malformed {
        /// What was given.
        text: String,
        /// The type.
        element: Element,
    },
}

impl Scalar {
    /// Takes the low [`Element::bits`] of `bits`.
    #[inline]
    pub fn from_bits(element: Element, bits: u64) -> Self {
        Self { element, bits: bits & (u64::MAX >> (64 - element.bits())) }
    }

    /// A value of type `index`.
    #[inline]
    pub fn index(value: i64) -> Self {
        Self::from_bits(Element::Index, value as u64)
    }

    /// Integer types are signless, so `i8` takes -128 to 255; `index` is signed. Float types round.
    pub fn from_int(element: Element, value: i128) -> Result<Self, ScalarError> {
        if element == Element::F32 {
            return Ok((value as f32).into());
        }
        if element.is_float() {
            return Self::from_float(element, value as f64);
        }
        let least = -(1i128 << (element.bits() - 1));
        let most = if element == Element::Index { -least - 1 } else { -2 * least - 1 };
        if !(least..=most).contains(&value) {
            return Err(ScalarError::OutOfRange { value, element, least, most });
        }
        Ok(Self::from_bits(element, value as u64))
    }

    /// Rounds once, to nearest even. It refuses a number that overflows, and a NaN or a sign that the type lacks.
    pub fn from_float(element: Element, value: f64) -> Result<Self, ScalarError> {
        if !element.is_float() {
            return Err(ScalarError::Malformed { text: format!("{value:?}"), element });
        }
        if element == Element::F4E2M1 && value.is_nan() || element == Element::F8E8M0 && value < 0.0 {
            return Err(ScalarError::Malformed { text: format!("{value:?}"), element });
        }
        let scalar = Self::rounded(element, value);
        let held = scalar.to_f64();
        // 7 lies halfway between 6 and what would be the next number.
        let has_saturated = element == Element::F4E2M1 && value.abs() >= 7.0;
        if held.is_finite() && !has_saturated || held == value || value.is_nan() {
            return Ok(scalar);
        }
        Err(ScalarError::Overflow { text: format!("{value:?}"), element })
    }

    /// Rounds as `arith.truncf` does: too large a value becomes infinity, or NaN in a type that has none, or
    /// the largest value in one that has neither.
    ///
    /// # Panics
    /// If `element` is no float type.
    pub fn rounded(element: Element, value: f64) -> Self {
        match element {
            Element::F64 => value.into(),
            Element::F32 => (value as f32).into(),
            Element::F8E8M0 => Self::from_bits(element, encode_power(value)),
            _ => Self::from_bits(element, NarrowFloat::of(element).expect("a float type").encode(value)),
        }
    }

    /// Reads a decimal number; also `inf` and `nan` for a float type, and `true` and `false` for `i1`.
    pub fn parse(element: Element, text: &str) -> Result<Self, ScalarError> {
        let malformed = || ScalarError::Malformed { text: text.to_owned(), element };
        match element {
            Element::I1 if text.eq_ignore_ascii_case("true") => Ok(true.into()),
            Element::I1 if text.eq_ignore_ascii_case("false") => Ok(false.into()),
            _ if element.is_float() => {
                // Through f64, an f32 would be rounded twice.
                let value = if element == Element::F32 { text.parse::<f32>().map(f64::from) } else { text.parse() };
                let value = value.map_err(|_| malformed())?;
                if value.is_infinite() && text.contains(|letter: char| letter.is_ascii_digit()) {
                    return Err(ScalarError::Overflow { text: text.to_owned(), element });
                }
                Self::from_float(element, value)
            }
            _ => Self::from_int(element, text.parse().map_err(|_| malformed())?),
        }
    }

    /// Its type.
    #[inline]
    pub fn element(self) -> Element {
        self.element
    }

    /// Zero-extended.
    #[inline]
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value, with integers other than `i1` read as signed. Exact but for integers beyond 2^53.
    pub fn to_f64(self) -> f64 {
        match (self.element, NarrowFloat::of(self.element)) {
            (Element::F64, _) => f64::from_bits(self.bits),
            (Element::F32, _) => f32::from_bits(self.bits as u32).into(),
            (Element::I1, _) => self.bits as f64,
            (Element::F8E8M0, _) if self.bits == POWER_NAN => f64::NAN,
            (Element::F8E8M0, _) => f64::from_bits((self.bits + POWER_OFFSET) << 52),
            (_, Some(format)) => format.decode(self.bits),
            (_, None) => self.signed() as f64,
        }
    }

    fn signed(self) -> i64 {
        let spare = 64 - self.element.bits();
        (self.bits as i64) << spare >> spare
    }
}

fn expected(element: Element) -> &'static str {
    match element {
        Element::F8E8M0 => "a number that is not negative",
        _ if element.is_float() => "a number",
        _ => "an integer",
    }
}

/// The last code of `f8E8M0FNU`.
const POWER_NAN: u64 = 0xff;
/// From a code of `f8E8M0FNU` to the exponent field of f64.
const POWER_OFFSET: u64 = 1023 - 127;

/// The code of the power of two that is nearest to the magnitude. A tie goes up, since a significand of 1 is odd.
fn encode_power(value: f64) -> u64 {
    ((value.abs().to_bits() + (1 << 51)) >> 52).saturating_sub(POWER_OFFSET).min(POWER_NAN)
}

/// The largest finite value of a float type.
fn largest(element: Element) -> f64 {
    match NarrowFloat::of(element) {
        Some(format) => format.decode(format.overflow() - 1),
        None if element == Element::F8E8M0 => 2f64.powi(127),
        None if element == Element::F32 => f32::MAX.into(),
        None => f64::MAX,
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element {
            Element::I1 => fmt::Display::fmt(&(self.bits != 0), f),
            Element::F64 => fmt::Debug::fmt(&self.to_f64(), f),
            element if element.is_float() => fmt::Debug::fmt(&(self.to_f64() as f32), f),
            _ => fmt::Display::fmt(&self.signed(), f),
        }
    }
}

macro_rules! scalar_from {
    ($($native:ty => $element:ident by $bits:expr),* $(,)?) => {$(
        impl From<$native> for Scalar {
            #[inline]
            fn from(value: $native) -> Self {
                Self::from_bits(Element::$element, $bits(value).into())
            }
        }
    )*};
}

scalar_from! {
    bool => I1 by u8::from,
    i8 => I8 by i8::cast_unsigned,
    i16 => I16 by i16::cast_unsigned,
    i32 => I32 by i32::cast_unsigned,
    i64 => I64 by i64::cast_unsigned,
    f32 => F32 by f32::to_bits,
    f64 => F64 by f64::to_bits,
}

/// A signed float of up to 16 bits. The crates for these round twice on the way from f64, or saturate.
struct NarrowFloat {
    exponent_bits: u32,
    fraction_bits: u32,
    has_infinity: bool,
    has_nan: bool,
}

impl NarrowFloat {
    fn of(element: Element) -> Option<Self> {
        let (exponent_bits, fraction_bits) = match element {
            Element::F4E2M1 => (2, 1),
            Element::F8E4M3 => (4, 3),
            Element::F8E5M2 => (5, 2),
            Element::F16 => (5, 10),
            Element::BF16 => (8, 7),
            _ => return None,
        };
        let has_nan = element != Element::F4E2M1;
        Some(Self { exponent_bits, fraction_bits, has_infinity: has_nan && element != Element::F8E4M3, has_nan })
    }

    fn sign(&self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The code after that of the largest finite value.
    fn overflow(&self) -> u64 {
        self.sign() - if self.has_infinity { 1 << self.fraction_bits } else { self.has_nan.into() }
    }

    /// The distance between neighbours, `binade` doublings above the denormals.
    fn spacing(&self, binade: u64) -> f64 {
        let least_exponent = 2 - (1 << (self.exponent_bits - 1)) - i64::from(self.fraction_bits);
        f64::from_bits(((1023 + least_exponent) as u64 + binade) << 52)
    }

    fn encode(&self, value: f64) -> u64 {
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        let last = self.overflow() - u64::from(!self.has_nan);
        if value.is_nan() {
            return sign | last | 1 << (self.fraction_bits - 1);
        }
        let least_normal = self.spacing(self.fraction_bits.into());
        let binade = (value.abs().to_bits() >> 52).saturating_sub(least_normal.to_bits() >> 52);
        let binade = binade.min(1 << self.exponent_bits);
        // The leading one, and any carry from rounding, add to the exponent field.
        let steps = (value.abs() / self.spacing(binade)).round_ties_even() as u64;
        sign | (binade << self.fraction_bits).saturating_add(steps).min(last)
    }

    fn decode(&self, bits: u64) -> f64 {
        let code = bits & (self.sign() - 1);
        let binade = (code >> self.fraction_bits).saturating_sub(1);
        let magnitude = if code < self.overflow() {
            (code - (binade << self.fraction_bits)) as f64 * self.spacing(binade)
        } else if code == self.overflow() && self.has_infinity {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits == code { magnitude } else { -magnitude }
    }
}
