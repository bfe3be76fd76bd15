//! The fields of each float type.

use mgpu_dialect::Element;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// The stored bits of the significand.
    pub fraction: i64,
    pub bias: i64,
    pub largest: f64,
}

impl Format {
    pub fn of(element: Element) -> Self {
        let (fraction, bias, largest) = match element {
            Element::F4E2M1 => (1, 1, 6.0),
            // Code 0 is a normal number too, so the others count as if from 1.
            Element::F8E8M0 => (0, 128, power_of_two(127)),
            Element::F8E4M3 => (3, 7, 448.0),
            Element::F8E5M2 => (2, 15, 57344.0),
            Element::F16 => (10, 15, 65504.0),
            Element::BF16 => (7, 127, f32::from_bits(0x7f7f_0000).into()),
            Element::F32 => (23, 127, f32::MAX.into()),
            Element::F64 => (52, 1023, f64::MAX),
            integer => panic!("{integer} is no float"),
        };
        Self { fraction, bias, largest }
    }

    pub fn smallest_normal(self) -> f64 {
        power_of_two(1 - self.bias)
    }
}

/// For the exponents of normal numbers.
pub const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
