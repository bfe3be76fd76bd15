//! Floating-point formats, and arithmetic that rounds exactly once in any direction.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub const MODIFIERS: [(&str, Self); 4] =
        [("rn", Self::NearestEven), ("rz", Self::Zero), ("rm", Self::Down), ("rp", Self::Up)];

    pub fn to_integer(self, x: f64) -> f64 {
        match self {
            Self::NearestEven => x.round_ties_even(),
            Self::NearestAway => x.round(),
            Self::Zero => x.trunc(),
            Self::Down => x.floor(),
            Self::Up => x.ceil(),
        }
    }
}

/// A result before rounding.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Real {
    Nan,
    Infinite { negative: bool },
    Finite(Finite),
}

/// `mantissa * 2^exponent`. An inexact result has over 56 bits with the lowest set, so it rounds as the true one does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finite {
    negative: bool,
    mantissa: u128,
    exponent: i32,
}

impl Finite {
    fn of(x: f64) -> Self {
        let (field, fraction) = ((x.to_bits() >> 52 & 0x7ff) as i32, x.to_bits() & ((1 << 52) - 1));
        let mantissa = (fraction | u64::from(field != 0) << 52).into();
        Self { negative: x.is_sign_negative(), mantissa, exponent: field.max(1) - 1075 }
    }

    /// The same number, not zero, with its leading one at bit `top`.
    fn normalised(self, top: u32) -> Self {
        let shift = top - self.mantissa.ilog2();
        Self { mantissa: self.mantissa << shift, exponent: self.exponent - shift as i32, ..self }
    }

    fn sum(self, other: Self, rounding: Rounding) -> Self {
        let cancelled = Self { negative: rounding == Rounding::Down, mantissa: 0, exponent: 0 };
        match (self.mantissa, other.mantissa) {
            (0, 0) if self.negative != other.negative => return cancelled,
            (_, 0) => return self,
            (0, _) => return other,
            _ => {}
        }
        let (a, b) = (self.normalised(125), other.normalised(125));
        let (large, small) = if (a.exponent, a.mantissa) >= (b.exponent, b.mantissa) { (a, b) } else { (b, a) };
        let shift = large.exponent.abs_diff(small.exponent).min(127);
        let aligned = small.mantissa >> shift | u128::from(small.mantissa.trailing_zeros() < shift);
        let mantissa = if a.negative == b.negative { large.mantissa + aligned } else { large.mantissa - aligned };
        if mantissa == 0 { cancelled } else { Self { mantissa, ..large } }
    }

    fn product(self, other: Self) -> Self {
        let (mantissa, exponent) = (self.mantissa * other.mantissa, self.exponent + other.exponent);
        Self { negative: self.negative != other.negative, mantissa, exponent }
    }
}

impl From<f64> for Real {
    fn from(x: f64) -> Self {
        match x {
            _ if x.is_finite() => Self::Finite(Finite::of(x)),
            _ if x.is_nan() => Self::Nan,
            _ => Self::Infinite { negative: x < 0.0 },
        }
    }
}

impl Real {
    pub fn integer(n: i128) -> Self {
        Self::Finite(Finite { negative: n < 0, mantissa: n.unsigned_abs(), exponent: 0 })
    }

    pub fn product(a: f64, b: f64) -> Self {
        if a.is_finite() && b.is_finite() { Self::Finite(Finite::of(a).product(Finite::of(b))) } else { (a * b).into() }
    }

    /// `a * b + c`. The rounding decides the sign of a zero.
    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Self {
        match Self::product(a, b) {
            Self::Finite(product) if c.is_finite() => Self::Finite(product.sum(Finite::of(c), rounding)),
            Self::Finite(_) => c.into(),
            _ => (a * b + c).into(),
        }
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        if !a.is_finite() || !b.is_finite() || a == 0.0 || b == 0.0 {
            return (a / b).into();
        }
        let (a, b) = (Finite::of(a).normalised(126), Finite::of(b));
        let mantissa = (a.mantissa / b.mantissa) | u128::from(!a.mantissa.is_multiple_of(b.mantissa));
        Self::Finite(Finite { negative: a.negative != b.negative, mantissa, exponent: a.exponent - b.exponent })
    }

    pub fn square_root(a: f64) -> Self {
        if !a.is_finite() || a <= 0.0 {
            return a.sqrt().into();
        }
        let a = Finite::of(a).normalised(124);
        let square = a.mantissa << (a.exponent & 1);
        let root = square.isqrt();
        Self::Finite(Finite {
            negative: false,
            mantissa: root | u128::from(root * root != square),
            exponent: a.exponent >> 1,
        })
    }
}

/// A binary format. Methods that take bits ignore those above the format's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u8,
    fraction_bits: u8,
}

impl Format {
    /// It has no infinity, and its one NaN of each sign follows its largest number.
    pub const E4M3: Self = Self { exponent_bits: 4, fraction_bits: 3 };
    pub const E5M2: Self = Self { exponent_bits: 5, fraction_bits: 2 };
    pub const F16: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    pub const BF16: Self = Self { exponent_bits: 8, fraction_bits: 7 };
    pub const TF32: Self = Self { exponent_bits: 8, fraction_bits: 10 };
    pub const F32: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub const F64: Self = Self { exponent_bits: 11, fraction_bits: 52 };

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    pub fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign() - 1)
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits
    }

    fn largest(self) -> u64 {
        if self == Self::E4M3 { 0x7e } else { self.sign() - (1 << self.fraction_bits) - 1 }
    }

    /// The NaN that the hardware makes.
    pub fn canonical_nan(self) -> u64 {
        if self == Self::F64 { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    /// The quiet NaN with the sign of `bits`, a NaN of the format `from`, and as much of its payload as fits.
    pub fn nan_from(self, from: Self, bits: u64) -> u64 {
        let payload = bits << (64 - from.fraction_bits) | 1 << 63;
        let sign = if bits & from.sign() == 0 { 0 } else { self.sign() };
        sign | (self.largest() + 1) | payload >> (64 - self.fraction_bits)
    }

    pub fn is_nan(self, bits: u64) -> bool {
        self.magnitude(bits) > self.largest() + u64::from(self != Self::E4M3)
    }

    pub fn is_subnormal(self, bits: u64) -> bool {
        (1..1 << self.fraction_bits).contains(&self.magnitude(bits))
    }

    /// Turns a subnormal number into a zero of its sign, if `enabled`.
    pub fn flush(self, bits: u64, enabled: bool) -> u64 {
        if enabled && self.is_subnormal(bits) { bits & self.sign() } else { bits }
    }

    /// Clamps a rounded result to the largest finite number. It must not be a NaN.
    pub fn saturate_finite(self, bits: u64) -> u64 {
        bits & self.sign() | self.magnitude(bits).min(self.largest())
    }

    /// Clamps to the range from 0 to 1, with NaN as 0.
    pub fn saturate_unit(self, bits: u64) -> u64 {
        if self.is_nan(bits) || bits & self.sign() != 0 { 0 } else { self.magnitude(bits).min(self.one()) }
    }

    pub fn relu(self, bits: u64) -> u64 {
        if bits & self.sign() != 0 && !self.is_nan(bits) { 0 } else { bits }
    }

    /// The exact value.
    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::BF16 => f32::from_bits((bits as u32) << 16).into(),
            _ => {
                let magnitude = match self.magnitude(bits) {
                    _ if self.is_nan(bits) => f64::NAN,
                    magnitude if magnitude > self.largest() => f64::INFINITY,
                    magnitude => {
                        let field = (magnitude >> self.fraction_bits).max(1);
                        let scale = field as i32 - self.bias() - i32::from(self.fraction_bits);
                        let mantissa = magnitude - ((field - 1) << self.fraction_bits);
                        mantissa as f64 * f64::from_bits(((scale + 1023) as u64) << 52)
                    }
                };
                if bits & self.sign() == 0 { magnitude } else { -magnitude }
            }
        }
    }

    /// Gives zero where the result, rounded as if exponents had no limit, is below the smallest normal number.
    ///
    /// So 2^-126 * (1 - 2^-24) is zero in f32, though [`Self::round`] takes it up to 2^-126.
    pub fn round_flushing(self, real: Real, rounding: Rounding) -> u64 {
        let bits = self.round(real, rounding);
        let Real::Finite(finite) = real else { return bits };
        let doubled = self.round(Real::Finite(Finite { exponent: finite.exponent + 1, ..finite }), rounding);
        if self.magnitude(doubled) < 2 << self.fraction_bits { bits & self.sign() } else { bits }
    }

    /// Overflow gives the code that follows the largest number, which is infinity where there is one.
    pub fn round(self, real: Real, rounding: Rounding) -> u64 {
        let sign = |negative| if negative { self.sign() } else { 0 };
        let Finite { negative, mantissa, exponent } = match real {
            Real::Nan => return self.canonical_nan(),
            Real::Infinite { negative } => return sign(negative) | (self.largest() + 1),
            Real::Finite(Finite { negative, mantissa: 0, .. }) => return sign(negative),
            Real::Finite(finite) => finite.normalised(126),
        };
        let field = (exponent + 126 + self.bias()).max(1);
        let dropped = (field - self.bias() - i32::from(self.fraction_bits) - exponent).min(128) as u32;
        let kept = mantissa.unbounded_shr(dropped);
        let (rest, half) = (mantissa << (128 - dropped), 1 << 127);
        let truncates = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => false,
            Rounding::Zero => true,
            Rounding::Down => !negative,
            Rounding::Up => negative,
        };
        let up = match rounding {
            Rounding::NearestEven => rest > half || rest == half && kept & 1 == 1,
            Rounding::NearestAway => rest >= half,
            _ => rest != 0 && !truncates,
        };
        // The leading one of a normal number adds the missing 1 to the exponent field, as does a carry.
        let magnitude = (((field - 1) as u128) << self.fraction_bits) + kept + u128::from(up);
        sign(negative) | magnitude.min((self.largest() + u64::from(!truncates)).into()) as u64
    }
}
