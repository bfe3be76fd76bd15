//! What is certain of an integer before it is computed: a range, and its lowest bits.

use crate::{Arithmetic, IntOp};

/// The values from `min` to `max` whose lowest `low_bits` bits are those of `residue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Known {
    min: i64,
    max: i64,
    low_bits: u32,
    residue: i64,
}

fn low_mask(bits: u32) -> i64 {
    1i64.checked_shl(bits).unwrap_or(0).wrapping_sub(1)
}

impl From<i64> for Known {
    fn from(value: i64) -> Self {
        Self { min: value, max: value, low_bits: 64, residue: value }
    }
}

impl Known {
    pub const ANY: Self = Self { min: i64::MIN, max: i64::MAX, low_bits: 0, residue: 0 };

    fn new((min, max): (i64, i64), low_bits: u32, residue: i64) -> Self {
        match low_bits {
            _ if min == max => min.into(),
            64.. => residue.into(),
            _ => Self { min, max, low_bits, residue: residue & low_mask(low_bits) },
        }
    }

    /// Both ends included.
    pub fn between(min: i64, max: i64) -> Self {
        Self::new((min, max.max(min)), 0, 0)
    }

    /// Every value of a signed integer of this width; 0 and 1 for a width of one.
    pub fn of_width(bits: u32) -> Self {
        if bits == 1 { Self::between(0, 1) } else { Self::between(i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)) }
    }

    /// The same range, known to be `residue` modulo a power of two.
    pub fn congruent(self, residue: i64, modulus: u64) -> Self {
        Self::new((self.min, self.max), modulus.trailing_zeros(), residue)
    }

    /// The same lowest bits, in the range of `other`.
    pub fn with_range_of(self, other: Self) -> Self {
        Self::new((other.min, other.max), self.low_bits.min(62), self.residue)
    }

    pub fn min(self) -> i64 {
        self.min
    }

    pub fn max(self) -> i64 {
        self.max
    }

    pub fn constant(self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    /// The largest power of two that divides every value, up to 2^62.
    pub fn divisor(self) -> i64 {
        1 << self.residue.trailing_zeros().min(self.low_bits).min(62)
    }

    pub fn admits(self, value: i64) -> bool {
        (self.min..=self.max).contains(&value) && (value ^ self.residue) & low_mask(self.low_bits) == 0
    }

    /// What holds of a value that is either of the two.
    pub fn union(self, other: Self) -> Self {
        self.either(other, (self.min.min(other.min), self.max.max(other.max)))
    }

    fn either(self, other: Self, range: (i64, i64)) -> Self {
        let agreed = (self.residue ^ other.residue).trailing_zeros();
        Self::new(range, self.low_bits.min(other.low_bits).min(agreed), self.residue)
    }

    /// After wrapping to a width, as [`Self::of_width`] reads it.
    pub fn wrapped(self, bits: u32) -> Self {
        let all = Self::of_width(bits);
        if all.min <= self.min && self.max <= all.max {
            self
        } else if self.low_bits < bits {
            self.with_range_of(all)
        } else if bits == 1 {
            (self.residue & 1).into()
        } else {
            (self.residue << (64 - bits) >> (64 - bits)).into()
        }
    }

    /// The value of `bits` bits, read as unsigned.
    pub fn zero_extended(self, bits: u32) -> Self {
        if self.min >= 0 { self } else { Self::apply(IntOp::And, self, low_mask(bits).into()) }
    }

    pub fn apply(op: IntOp, a: Self, b: Self) -> Self {
        let partial = matches!(op, IntOp::DivUnsigned | IntOp::RemUnsigned) && b.admits(0)
            || matches!(op, IntOp::ShiftLeft | IntOp::ShiftRightUnsigned) && (b.min < 0 || b.max > 63);
        if partial {
            return Self::ANY;
        }
        if let (Some(a), Some(b)) = (a.constant(), b.constant()) {
            return op.evaluate(a, b).into();
        }
        let full = (i64::MIN, i64::MAX);
        let corners = |f: fn(i64, i64) -> Option<i64>| {
            let corners = [f(a.min, b.min)?, f(a.min, b.max)?, f(a.max, b.min)?, f(a.max, b.max)?];
            Some((corners.into_iter().min()?, corners.into_iter().max()?))
        };
        let common_bits = a.low_bits.min(b.low_bits);
        let exact_low = |range| Self::new(range, common_bits, op.evaluate(a.residue, b.residue));
        let natural = a.min >= 0 && b.min >= 0;
        let power = b.constant().filter(|b| *b > 0 && b.count_ones() == 1);
        let decided = |yes: bool, no: bool| Self::between(yes.into(), (!no).into());
        match op {
            IntOp::Add => exact_low(corners(i64::checked_add).unwrap_or(full)),
            IntOp::Sub => exact_low(corners(i64::checked_sub).unwrap_or(full)),
            IntOp::Mul => {
                let zeros = |k: Self| k.residue.trailing_zeros().min(k.low_bits);
                let low_bits = (a.low_bits + zeros(b)).min(b.low_bits + zeros(a));
                Self::new(corners(i64::checked_mul).unwrap_or(full), low_bits, a.residue.wrapping_mul(b.residue))
            }
            IntOp::DivUnsigned => match power {
                Some(power) => Self::apply(IntOp::ShiftRightUnsigned, a, i64::from(power.ilog2()).into()),
                None if natural => Self::between(a.min / b.max, a.max / b.min.max(1)),
                None => Self::ANY,
            },
            IntOp::RemUnsigned => match power {
                _ if natural && a.max < b.min => a,
                Some(power) => Self::apply(IntOp::And, a, (power - 1).into()),
                None if b.min > 0 => Self::new((0, b.max - 1), a.low_bits.min(b.divisor().ilog2()), a.residue),
                None => Self::ANY,
            },
            IntOp::Min if a.max <= b.min => a,
            IntOp::Min if b.max <= a.min => b,
            IntOp::Min => a.either(b, (a.min.min(b.min), a.max.min(b.max))),
            IntOp::Max if a.max <= b.min => b,
            IntOp::Max if b.max <= a.min => a,
            IntOp::Max => a.either(b, (a.min.max(b.min), a.max.max(b.max))),
            IntOp::MinUnsigned if natural => Self::apply(IntOp::Min, a, b),
            IntOp::MinUnsigned if a.min >= 0 => a.either(b, (0, a.max)),
            IntOp::MinUnsigned if b.min >= 0 => a.either(b, (0, b.max)),
            IntOp::MinUnsigned => a.union(b),
            IntOp::And => {
                let ceiling = [a, b].into_iter().filter(|k| k.min >= 0).map(|k| k.max).min();
                let range = ceiling.map_or(full, |max| (0, max));
                let zeros = a.divisor().max(b.divisor()).ilog2();
                let known = if zeros > common_bits { Self::new(range, zeros, 0) } else { exact_low(range) };
                known.tightened()
            }
            IntOp::Or | IntOp::Xor if natural => {
                let floor = if op == IntOp::Or { a.min.max(b.min) } else { 0 };
                exact_low((floor, low_mask(64 - a.max.max(b.max).leading_zeros())))
            }
            IntOp::Or | IntOp::Xor => exact_low(full),
            IntOp::ShiftLeft => match b.constant() {
                Some(shift) => Self::apply(IntOp::Mul, a, (1i64 << shift).into()),
                None => Self::ANY.congruent(0, a.divisor() as u64),
            },
            IntOp::ShiftRightUnsigned => match b.constant() {
                Some(0) => a,
                Some(shift) => {
                    let range =
                        if a.min >= 0 { (a.min >> shift, a.max >> shift) } else { (0, i64::MAX >> (shift - 1)) };
                    Self::new(range, a.low_bits.saturating_sub(shift as u32), a.residue >> shift)
                }
                None if a.min >= 0 => Self::between(0, a.max),
                None => Self::ANY,
            },
            IntOp::Equal => {
                let apart = a.max < b.min || b.max < a.min || (a.residue ^ b.residue) & low_mask(common_bits) != 0;
                decided(false, apart)
            }
            IntOp::LessUnsigned if !natural => decided(a.min >= 0 && b.max < 0, a.max < 0 && b.min >= 0),
            IntOp::Less | IntOp::LessUnsigned => decided(a.max < b.min, a.min >= b.max),
        }
    }

    /// A constant, where the range is too short to hold two values with these lowest bits.
    fn tightened(self) -> Self {
        if self.min >= 0 && self.max <= low_mask(self.low_bits.min(63)) { self.residue.into() } else { self }
    }
}

/// Arithmetic on what is known.
#[derive(Clone, Copy, Debug)]
pub struct Abstract;

impl Arithmetic for Abstract {
    type Int = Known;

    fn apply(&self, op: IntOp, a: Known, b: Known) -> Known {
        Known::apply(op, a, b)
    }

    fn choose(&self, condition: Known, yes: Known, no: Known) -> Known {
        match condition.constant() {
            Some(0) => no,
            Some(_) => yes,
            None => yes.union(no),
        }
    }

    fn constant(&self, a: Known) -> Option<i64> {
        a.constant()
    }
}
