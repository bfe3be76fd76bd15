//! Counter-based random numbers.

use super::{
    Builder, Operand, Value,
    operand::{Given, Sign},
    site::{Built, Site},
    types::Data,
};
use crate::{
    Element::{self, BF16, F16, F32, F64, I1, I32, I64},
    ops::Random,
};

/// `erfinv(x) / x` in single precision, from Giles, "Approximating the erfinv function". With `w = -ln(1 - x²)`, these are
/// polynomials in `w - 2.5` below 5, and in `sqrt(w) - 3` from there on. The highest power comes first.
const CENTRE: [f64; 9] = [
    2.81022636e-8,
    3.43273939e-7,
    -3.5233877e-6,
    -4.39150654e-6,
    2.1858087e-4,
    -1.25372503e-3,
    -4.17768164e-3,
    0.246640727,
    1.50140941,
];
const TAIL: [f64; 9] = [
    -2.00214257e-4,
    1.00950558e-4,
    1.34934322e-3,
    -3.67342844e-3,
    5.73950773e-3,
    -7.6224613e-3,
    9.43887047e-3,
    1.00167406,
    2.83297682,
];

impl Builder {
    /// 32 random bits for each of `positions`, as `i32`, by Philox 4x32-10. They depend on the seed, the subsequence and the
    /// position alone. Each of the three is an integer that is taken to 64 bits by its sign. `seed` is a scalar, and
    /// `subsequence` broadcasts against `positions`.
    ///
    /// It is four times as fast where the positions count up along the last dimension from a multiple of four. For rows
    /// of other lengths, make the row the subsequence, and the column the position.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("noise", Semantics::Block);
    /// let positions = b.block_id(Axis::X) * 1024 + b.iota(Element::Index, &[1024], 0);
    /// let bits = b.random_bits(b.scalar(Element::I64), 0, positions);
    /// assert_eq!(bits.element(), Element::I32);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn random_bits<'b>(
        &'b self,
        seed: impl Into<Operand<'b>>,
        subsequence: impl Into<Operand<'b>>,
        positions: Value<'b>,
    ) -> Value<'b> {
        self.make(Data::new(I32, &positions.shape()), |site| {
            let seed = site.integer_scalar(seed.into(), I64, Sign::Either)?;
            let (subsequence, positions) = (site.counter(subsequence.into())?, site.counter(positions.into())?);
            let data = site.common_type(&[subsequence.into(), positions.into()])?;
            let whole = |value: Value<'b>| site.fit(value.into(), &data, Sign::Either);
            let subsequence = if subsequence.shape().is_empty() { subsequence } else { whole(subsequence)? };
            Ok(site.op(Random::NAME, [seed, subsequence, whole(positions)?]).value(data.of(I32)))
        })
    }

    /// Floats that are uniform in [0, 1), from the highest of [`Self::random_bits`]: as many as `element` holds exactly.
    #[track_caller]
    pub fn random_uniform<'b>(
        &'b self,
        element: Element,
        seed: impl Into<Operand<'b>>,
        subsequence: impl Into<Operand<'b>>,
        positions: Value<'b>,
    ) -> Value<'b> {
        let bits = self.random_bits(seed, subsequence, positions);
        self.make(Data::new(element, &bits.shape()), |site| {
            let digits = site.digits(element)?;
            let whole = (bits.unsigned() >> (32 - digits)).unsigned().cast(if element == F64 { F64 } else { F32 });
            Ok((whole * 0.5f64.powi(digits)).cast(element))
        })
    }

    /// Floats from the standard normal distribution. Each is the quantile of the highest 24 of [`Self::random_bits`],
    /// computed in `f32`, so none lies beyond 5.5.
    #[track_caller]
    pub fn random_normal<'b>(
        &'b self,
        element: Element,
        seed: impl Into<Operand<'b>>,
        subsequence: impl Into<Operand<'b>>,
        positions: Value<'b>,
    ) -> Value<'b> {
        let bits = self.random_bits(seed, subsequence, positions);
        self.make(Data::new(element, &bits.shape()), |site| {
            site.digits(element)?;
            let normal = || {
                // The middle of one of 2^24 steps from -1 to 1.
                let x = (bits >> 8i32).cast(F32).mul_add(0.5f64.powi(23), 0.5f64.powi(24));
                let w = -(-x).mul_add(x, 1.0).ln();
                let is_central = w.lt(5.0);
                let t = is_central.select(w - 2.5, w.sqrt() - 3.0);
                let polynomial = |c: [f64; 9]| c[2..].iter().fold(t.mul_add(c[0], c[1]), |sum, &c| sum.mul_add(t, c));
                is_central.select(polynomial(CENTRE), polynomial(TAIL)) * x * std::f64::consts::SQRT_2
            };
            Ok(self.located(site.location.clone(), normal).cast(element))
        })
    }
}

impl<'b> Site<'b> {
    /// A position or a subsequence, in 64 bits.
    fn counter(&self, operand: Operand<'b>) -> Built<Value<'b>> {
        let Given::Value(value) = operand.0 else { return self.fit(operand, &Data::scalar(I64), Sign::Either) };
        let data = self.data(value)?;
        if data.element.is_float() || data.element == I1 {
            let message = format!("positions and subsequences are integers, found `{data}`");
            return self.refuse(message, "number the elements with `iota`");
        }
        Ok(self.cast(value, &data, I64, Sign::Signed))
    }

    /// How many random bits a float takes.
    fn digits(&self, element: Element) -> Built<i32> {
        match element {
            BF16 => Ok(8),
            F16 => Ok(11),
            F32 => Ok(24),
            F64 => Ok(32),
            _ => self.refuse(
                format!("random floats are `f16`, `bf16`, `f32` or `f64`, not `{element}`"),
                "`random_bits` gives integers, and `cast` other floats",
            ),
        }
    }
}
