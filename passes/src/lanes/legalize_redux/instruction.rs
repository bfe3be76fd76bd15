//! Reductions by `redux.sync`, which takes 32-bit integers, and on some targets `f32`.

use mgpu_dialect::{
    Element::{self, I8, I16, I32, I64},
    Emitter,
    attributes::Combining::{self, *},
    ir::Value,
    ops::{Arith, IntPredicate},
};

use super::{extension, from_halves, halves};

pub fn can_reduce(kind: Combining, element: Element) -> bool {
    kind != Mul && !(kind == Add && element.is_float())
}

pub fn reduce<'m>(e: &Emitter<'m>, kind: Combining, x: Value<'m>, mask: Value<'m>) -> Value<'m> {
    let lanes = Lanes { e, mask };
    if x.element().is_float() { lanes.float_extreme(kind, x) } else { lanes.integer(kind, x) }
}

pub fn has_float_form(kind: Combining, element: Element) -> bool {
    element == Element::F32 && matches!(kind, Minimum | Maximum | MinNumber | MaxNumber)
}

pub fn reduce_floats<'m>(e: &Emitter<'m>, kind: Combining, x: Value<'m>, mask: Value<'m>) -> Value<'m> {
    let name = if matches!(kind, Maximum | MaxNumber) { "fmax" } else { "fmin" };
    let spreads_nan = matches!(kind, Minimum | Maximum);
    let redux =
        e.op("nvvm.redux.sync").operands([x, mask]).attribute("nan", e.cx().attribute(&spreads_nan.to_string()));
    redux.attribute("kind", e.cx().attribute(&format!("#nvvm<redux_kind {name}>"))).value(x.ty())
}

struct Lanes<'e, 'm> {
    e: &'e Emitter<'m>,
    mask: Value<'m>,
}

impl<'m> Lanes<'_, 'm> {
    fn word(&self, kind: Combining, x: Value<'m>) -> Value<'m> {
        let name = match kind {
            MinSigned => "min",
            MaxSigned => "max",
            MinUnsigned => "umin",
            MaxUnsigned => "umax",
            _ => kind.name(),
        };
        let kind = self.e.cx().attribute(&format!("#nvvm<redux_kind {name}>"));
        self.e.op("nvvm.redux.sync").operands([x, self.mask]).attribute("kind", kind).value(x.ty())
    }

    fn integer(&self, kind: Combining, x: Value<'m>) -> Value<'m> {
        let e = self.e;
        if x.element() != I64 {
            return e.cast(Arith::TruncI, self.word(kind, e.cast(extension(kind), x, I32)), x.element());
        }
        match kind {
            Add => self.long_sum(x),
            MinSigned | MinUnsigned => self.long_extreme(kind, MinUnsigned, x),
            MaxSigned | MaxUnsigned => self.long_extreme(kind, MaxUnsigned, x),
            _ => from_halves(e, halves(e, x).map(|half| self.word(kind, half))),
        }
    }

    /// The high half may wrap. The low half goes as two limbs of 16 bits, whose sums cannot.
    fn long_sum(&self, x: Value<'m>) -> Value<'m> {
        let e = self.e;
        let [low, high] = halves(e, x);
        let limbs = [e.apply(Arith::AndI, [low, e.i32(0xffff)]), e.apply(Arith::ShrUI, [low, e.i32(16)]), high];
        let [low, middle, high] = limbs.map(|limb| self.word(Add, limb));
        let middle = e.apply(Arith::ShlI, [e.cast(Arith::ExtUI, middle, I64), e.integer(I64, 16)]);
        e.apply(Arith::AddI, [from_halves(e, [low, high]), middle])
    }

    /// The high half, and then the low half of the lanes that tie.
    fn long_extreme(&self, kind: Combining, unsigned: Combining, x: Value<'m>) -> Value<'m> {
        let e = self.e;
        let [low, high] = halves(e, x);
        let best = self.word(kind, high);
        let ties = e.compare(IntPredicate::Eq, high, best);
        let low = e.select(ties, low, e.constant(unsigned.identity(e.cx(), I32)));
        from_halves(e, [self.word(unsigned, low), best])
    }

    /// With the magnitude of negative numbers inverted, the bits of floats are ordered as signed integers:
    /// `-NaN < -∞ < -0 < +0 < +∞ < +NaN`. An offset wraps the NaNs of one end around to the other, so that they all
    /// win or all lose. Narrow floats sit in the top bits of the key.
    fn float_extreme(&self, kind: Combining, x: Value<'m>) -> Value<'m> {
        let (e, element) = (self.e, x.element());
        let (stored, last_number) = match element {
            Element::F8E4M3 => (I8, 0x7e),
            Element::F8E5M2 => (I8, 0x7c),
            Element::F16 => (I16, 0x7c00),
            Element::BF16 => (I16, 0x7f80),
            Element::F32 => (I32, 0x7f80_0000),
            _ => (I64, 0x7ff0 << 48),
        };
        let key = if stored == I64 { I64 } else { I32 };
        let (padding, magnitude) = (i64::from(key.bits() - stored.bits()), i64::MAX >> (64 - key.bits()));
        let with = |name, x, n| if n == 0 { x } else { e.apply(name, [x, e.integer(key, n)]) };
        let invert_negative = |x| {
            let sign = with(Arith::ShrSI, x, i64::from(key.bits() - 1));
            e.apply(Arith::XorI, [x, with(Arith::AndI, sign, magnitude)])
        };
        let nans = magnitude - (last_number << padding);
        let offset = if matches!(kind, Maximum | MinNumber) { -nans } else { nans };
        let order = if matches!(kind, Maximum | MaxNumber) { MaxSigned } else { MinSigned };

        let bits = with(Arith::ShlI, e.cast(Arith::ExtUI, e.cast(Arith::Bitcast, x, stored), key), padding);
        let best = self.integer(order, with(Arith::AddI, invert_negative(bits), offset));
        let bits = with(Arith::ShrUI, invert_negative(with(Arith::SubI, best, offset)), padding);
        e.cast(Arith::Bitcast, e.cast(Arith::TruncI, bits, stored), element)
    }
}
