//! The types that instructions name.

use crate::real::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub class: Class,
    /// Of one element.
    pub bits: u32,
    /// Whether a register holds two elements, as for `.f16x2`.
    pub packed: bool,
}

impl Type {
    pub const PRED: Self = Self::scalar(Class::Predicate, 1);
    pub const B16: Self = Self::scalar(Class::Bits, 16);
    pub const B32: Self = Self::scalar(Class::Bits, 32);
    pub const B64: Self = Self::scalar(Class::Bits, 64);
    pub const F32: Self = Self::scalar(Class::Float(Format::F32), 32);

    pub const fn scalar(class: Class, bits: u32) -> Self {
        Self { class, bits, packed: false }
    }

    pub fn named(name: &str) -> Option<Self> {
        let (element, packed) = name.strip_suffix("x2").map_or((name, false), |element| (element, true));
        let (class, bits) = match element {
            "pred" => (Class::Predicate, 1),
            "b128" => (Class::Bits, 128),
            "e4m3" if packed => (Class::Float(Format::E4M3), 8),
            "e5m2" if packed => (Class::Float(Format::E5M2), 8),
            "f16" => (Class::Float(Format::F16), 16),
            "bf16" => (Class::Float(Format::BF16), 16),
            "tf32" => (Class::Float(Format::TF32), 32),
            "f32" => (Class::Float(Format::F32), 32),
            "f64" => (Class::Float(Format::F64), 64),
            _ => match element.split_at_checked(1)? {
                ("b", bits @ ("8" | "16" | "32" | "64")) if !packed => (Class::Bits, bits.parse().ok()?),
                ("u", bits @ ("8" | "16" | "32" | "64")) => (Class::Unsigned, bits.parse().ok()?),
                ("s", bits @ ("8" | "16" | "32" | "64")) => (Class::Signed, bits.parse().ok()?),
                _ => return None,
            },
        };
        (!packed || bits == 16 || matches!(class, Class::Float(_)) && matches!(bits, 8 | 32)).then_some(Self {
            class,
            bits,
            packed,
        })
    }

    /// The bits of all elements together.
    pub fn width(self) -> u32 {
        self.bits << u32::from(self.packed)
    }

    pub fn bytes(self) -> usize {
        self.width().div_ceil(8) as usize
    }

    pub fn format(self) -> Option<Format> {
        if let Class::Float(format) = self.class { Some(format) } else { None }
    }

    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self.class, Class::Signed)
    }

    /// The low element of a register, without the bits above it.
    #[inline]
    pub fn truncate(self, register: u64) -> u64 {
        register & u64::MAX.wrapping_shr(64_u32.wrapping_sub(self.bits))
    }

    /// The low element of a register, extended to 64 bits as its sign asks.
    #[inline]
    pub fn extend(self, register: u64) -> u64 {
        let spare = 64_u32.wrapping_sub(self.bits);
        let high = register.wrapping_shl(spare);
        if self.is_signed() { (high as i64).wrapping_shr(spare) as u64 } else { high.wrapping_shr(spare) }
    }

    /// The integer in the low element of a register.
    #[inline]
    pub fn value(self, register: u64) -> i128 {
        let extended = self.extend(register);
        if self.is_signed() { (extended as i64).into() } else { extended.into() }
    }

    /// The nearest integer of this type, extended to 64 bits.
    pub fn saturate(self, value: i128) -> u64 {
        let half = 1_i128 << (self.bits - 1);
        (if self.is_signed() { value.clamp(-half, half - 1) } else { value.clamp(0, 2 * half - 1) }) as u64
    }

    /// Applies `f` to each element, which it finds in the low bits of its arguments.
    #[inline]
    pub fn each<const N: usize>(self, registers: [u64; N], f: impl Fn([u64; N]) -> u64) -> u64 {
        let low = f(registers);
        if self.packed {
            self.truncate(low) | f(registers.map(|register| register >> self.bits)) << self.bits
        } else {
            low
        }
    }
}
