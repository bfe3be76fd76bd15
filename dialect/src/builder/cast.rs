//! Conversions between element types.

use std::cmp::Ordering;

use super::{Value, operand::Sign, site::Site, types::Data};
use crate::{
    Element,
    ops::{FloatPredicate, IntPredicate, Saturate},
};

impl Value<'_> {
    /// The same numbers in another element type.
    ///
    /// Integers extend by their sign and narrow by wrapping. Floats round once, to nearest even, and go to integers
    /// towards zero. `true` becomes 1, and whatever is not zero becomes `true`.
    #[track_caller]
    pub fn cast(self, to: Element) -> Self {
        self.derive(|site, data| Ok(site.cast(self, &data, to, Sign::Signed)))
    }

    /// Narrows a float; what is too large, infinity included, becomes the largest finite value. NaN stays NaN.
    #[track_caller]
    pub fn saturate(self, to: Element) -> Self {
        self.derive(|site, data| {
            if !data.element.is_float() || !to.is_float() || to.bits() >= data.element.bits() {
                let message = format!("`saturate` makes a float narrower; found `{}` to `{to}`", data.element);
                return site.refuse(message, "use `clamp` and `cast`");
            }
            Ok(site.op(Saturate::NAME, [self]).value(data.of(to)))
        })
    }

    /// Widens a float and multiplies it by `scale`, or divides it by `scale` and narrows it, as the MX formats do.
    ///
    /// The scale is rounded to [`Element::F8E8M0`], a power of two, and the two shapes broadcast.
    #[track_caller]
    pub fn scaled_cast(self, scale: Self, to: Element) -> Self {
        self.derive(|site, data| {
            let scales = site.data(scale)?;
            if ![data.element, scales.element, to].iter().all(|it| it.is_float()) || to.bits() == data.element.bits() {
                let message = format!(
                    "`scaled_cast` takes floats, and changes their width; found `{}` by `{}` to `{to}`",
                    data.element, scales.element
                );
                return site.refuse(message, "use `cast` or `bitcast` first");
            }
            let shape = site.common_shape([&data.shape, &scales.shape])?;
            let operands = [site.broadcast(self, &data, &shape)?, site.broadcast(scale, &scales, &shape)?];
            let name = if to.bits() > data.element.bits() { "arith.scaling_extf" } else { "arith.scaling_truncf" };
            Ok(site.op(name, operands).value(Data::new(to, &shape)))
        })
    }

    /// The same bits under another element type. Where the widths differ, the last dimension grows or shrinks.
    #[track_caller]
    pub fn bitcast(self, to: Element) -> Self {
        self.derive(|site, data| {
            let sized = |element| if element == Element::Index { Element::I64 } else { element };
            let (from_bits, to_bits) = (i64::from(data.element.bits()), i64::from(to.bits()));
            let (mut result, mut name) = (data.of(sized(to)), "arith.bitcast");
            match result.shape.last_mut() {
                _ if from_bits == to_bits => {}
                Some(last) if *last * from_bits % to_bits == 0 => {
                    (*last, name) = (*last * from_bits / to_bits, "vector.bitcast");
                }
                _ => {
                    let message = format!("the bits of `{data}` are no whole number of `{to}` along a last dimension");
                    return site.refuse(message, "reshape it first");
                }
            }
            let source = site.cast(self, &data, sized(data.element), Sign::Signed);
            let bits = site.op(name, [source]).value(result.clone());
            Ok(site.cast(bits, &result, to, Sign::Signed))
        })
    }
}

impl<'b> Site<'b> {
    pub fn cast(&self, value: Value<'b>, data: &Data, to: Element, sign: Sign) -> Value<'b> {
        use Element::{F32, I1, I64, Index};
        let from = data.element;
        let through = |middle| self.cast(self.cast(value, data, middle, sign), &data.of(middle), to, sign);
        let by_sign = |signed, unsigned| if sign.of(from) == Sign::Unsigned { unsigned } else { signed };
        let name = match (from.is_float(), to.is_float(), from.bits().cmp(&to.bits())) {
            _ if from == to => return value,
            // It has no zero to compare with.
            _ if from == Element::F8E8M0 && to == I1 => return through(F32),
            _ if to == I1 => {
                let zero = self.splat(data, move |cx| cx.bits(from, 0));
                return self.comparison(IntPredicate::Ne, FloatPredicate::Une, [value, zero], data);
            }
            (true, true, Ordering::Less) => "arith.extf",
            (true, true, Ordering::Greater) => "arith.truncf",
            // The first step is exact, so this still rounds once.
            (true, true, Ordering::Equal) => return through(F32),
            (false, false, _) if from == Index || to == Index => by_sign("arith.index_cast", "arith.index_castui"),
            (false, false, Ordering::Less) => by_sign("arith.extsi", "arith.extui"),
            (false, false, _) => "arith.trunci",
            _ if from == Index || to == Index => return through(I64),
            (false, true, _) => by_sign("arith.sitofp", "arith.uitofp"),
            (true, false, _) => by_sign("arith.fptosi", "arith.fptoui"),
        };
        self.op(name, [value]).value(data.of(to))
    }
}
