//! Where the elements of a value are, and their packing into 32-bit words.
//!
//! An element that arrives in a word stays there until arithmetic needs it. So sixteen loaded bytes can be cast,
//! taken apart, put together, carried round a loop and stored without one instruction.

use mgpu_dialect::{
    Element,
    ir::{Op, Type, Value},
};
use rustc_hash::FxHashMap;

use super::{NvvmLowering, arithmetic};

const WORD_BITS: u32 = 32;

/// One element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Piece<'m> {
    /// An LLVM value of the element's type.
    Whole(Value<'m>),
    /// Bits of an `i32`, from `shift` on. Nothing is known of the other bits.
    Field {
        word: Value<'m>,
        shift: u32,
    },
    Constant(u64),
}

/// The pieces that were made into LLVM values at points that dominate the present one.
#[derive(Default)]
pub(super) struct Extracted<'m> {
    values: FxHashMap<(Piece<'m>, Element), Value<'m>>,
    order: Vec<(Piece<'m>, Element)>,
}

/// Vectors of narrow elements cross between blocks in words. Masks do not, since they live in predicates.
fn packed_element(ty: Type<'_>) -> Option<Element> {
    ty.element().filter(|element| (2..WORD_BITS).contains(&element.bits()) && ty.element_count() > 1)
}

fn word_count(element: Element, count: usize) -> usize {
    (count * element.bits() as usize).div_ceil(WORD_BITS as usize)
}

impl<'m> NvvmLowering<'_, 'm> {
    /// Runs `lower` for code that does not dominate what follows it.
    pub(super) fn in_branch<R>(&mut self, lower: impl FnOnce(&mut Self) -> R) -> R {
        let known = self.extracted.order.len();
        let result = lower(self);
        for key in self.extracted.order.drain(known..) {
            self.extracted.values.remove(&key);
        }
        result
    }

    pub(super) fn pieces(&self, old: Value<'m>) -> Vec<Piece<'m>> {
        self.values[&old].clone()
    }

    pub(super) fn define(&mut self, old: Value<'m>, new: Value<'m>) {
        self.values.insert(old, vec![Piece::Whole(new)]);
    }

    /// The bits of a scalar, if it is a constant.
    pub(super) fn known(&self, old: Value<'m>) -> Option<u64> {
        match self.values[&old][..] {
            [Piece::Constant(bits)] => Some(bits),
            _ => None,
        }
    }

    /// The LLVM value of a scalar, a pointer or a struct.
    pub(super) fn scalar(&mut self, old: Value<'m>) -> Value<'m> {
        match self.values[&old][0] {
            Piece::Whole(value) => value,
            piece => self.extract(piece, old.element()),
        }
    }

    pub(super) fn scalars(&mut self, old: Value<'m>) -> Vec<Value<'m>> {
        match old.ty().element() {
            Some(element) => self.pieces(old).into_iter().map(|piece| self.extract(piece, element)).collect(),
            None => vec![self.scalar(old)],
        }
    }

    pub(super) fn extract(&mut self, piece: Piece<'m>, element: Element) -> Value<'m> {
        if let Piece::Whole(value) = piece {
            return value;
        }
        if let Some(&value) = self.extracted.values.get(&(piece, element)) {
            return value;
        }
        let value = match piece {
            Piece::Whole(value) => value,
            Piece::Constant(bits) => arithmetic::constant(&self.e, element, bits),
            Piece::Field { word, shift } if element.bits() == 16 => {
                let halves = self.reinterpret(word, self.e.cx().vector(&[2], element));
                self.vector_element(halves, (shift / 16).into())
            }
            Piece::Field { word, shift: 0 } => self.low_bits_as(word, element),
            Piece::Field { word, shift } => {
                self.low_bits_as(self.e.apply("llvm.lshr", [word, self.i32(shift.into())]), element)
            }
        };
        self.extracted.values.insert((piece, element), value);
        self.extracted.order.push((piece, element));
        value
    }

    /// The bits of a scalar or vector as `i32` values. The spare bits of the last are arbitrary.
    pub(super) fn words(&mut self, old: Value<'m>) -> Vec<Value<'m>> {
        let words = self.pack(&self.pieces(old), old.element());
        words.into_iter().map(|word| self.extract(word, Element::I32)).collect()
    }

    /// The reverse of [`Self::words`].
    pub(super) fn define_by_words(&mut self, old: Value<'m>, words: &[Value<'m>]) {
        let words: Vec<_> = words.iter().copied().map(Piece::Whole).collect();
        let pieces = self.unpack(&words, old.element(), old.ty().element_count() as usize);
        self.values.insert(old, pieces);
    }

    pub(super) fn bitcast(&mut self, op: Op<'m>) {
        let (from, to) = (op.operand(0), op.result(0));
        let (pieces, element) = (self.pieces(from), to.element());
        let pieces = if from.element().bits() == element.bits() {
            pieces.into_iter().map(|piece| self.retype(piece, element)).collect()
        } else {
            let words = self.pack(&pieces, from.element());
            self.unpack(&words, element, to.ty().element_count() as usize)
        };
        self.values.insert(to, pieces);
    }

    /// The same bits as an element of the same width.
    fn retype(&self, piece: Piece<'m>, element: Element) -> Piece<'m> {
        match piece {
            Piece::Whole(value) => Piece::Whole(self.reinterpret(value, self.ty(element))),
            Piece::Field { .. } | Piece::Constant(_) => piece,
        }
    }

    fn pack(&mut self, pieces: &[Piece<'m>], element: Element) -> Vec<Piece<'m>> {
        match element.bits() {
            64 => pieces.iter().flat_map(|&piece| self.halves(piece, element)).collect(),
            WORD_BITS => pieces.iter().map(|&piece| self.retype(piece, Element::I32)).collect(),
            bits => pieces.chunks((WORD_BITS / bits) as usize).map(|group| self.pack_word(group, element)).collect(),
        }
    }

    fn halves(&mut self, piece: Piece<'m>, element: Element) -> [Piece<'m>; 2] {
        if let Piece::Constant(bits) = piece {
            return [bits & u64::from(u32::MAX), bits >> WORD_BITS].map(Piece::Constant);
        }
        let whole = self.extract(piece, element);
        let pair = self.reinterpret(whole, self.e.cx().vector(&[2], Element::I32));
        [0, 1].map(|half| Piece::Whole(self.vector_element(pair, half)))
    }

    fn pack_word(&mut self, group: &[Piece<'m>], element: Element) -> Piece<'m> {
        let bits = element.bits();
        let placed = || group.iter().copied().zip((0..WORD_BITS).step_by(bits as usize));
        let constant = |(piece, shift)| if let Piece::Constant(value) = piece { Some(value << shift) } else { None };
        if let Some(word) = placed().map(constant).sum() {
            return Piece::Constant(word);
        }
        if let Piece::Field { word, .. } = group[0]
            && placed().all(|(piece, shift)| piece == Piece::Field { word, shift })
        {
            return Piece::Whole(word);
        }
        let all_fields = group.iter().all(|piece| matches!(piece, Piece::Field { .. }));
        Piece::Whole(match (bits, group) {
            // In this form, two conversions to f16 or bf16 become one instruction.
            (16, &[low, high]) if !all_fields => {
                let halves = [self.extract(low, element), self.extract(high, element)];
                self.reinterpret(self.build_vector(&halves), self.ty(Element::I32))
            }
            (8 | 16, _) => self.permute_bytes(group, element),
            _ => {
                let widened: Vec<_> = placed().map(|(piece, shift)| (self.widen(piece, element), shift)).collect();
                let shifted = |(value, shift): (_, u32)| self.e.apply("llvm.shl", [value, self.i32(shift.into())]);
                let merged = widened.into_iter().map(shifted).reduce(|a, b| self.e.apply("llvm.or", [a, b]));
                merged.expect("a group has an element")
            }
        })
    }

    /// A word with the element in its low bits, and zeros above.
    fn widen(&mut self, piece: Piece<'m>, element: Element) -> Value<'m> {
        let scalar = self.extract(piece, element);
        self.resize(self.as_bits(scalar), Element::I32)
    }

    /// Gathers elements of one or two bytes with a `prmt` for each source word after the first.
    fn permute_bytes(&mut self, group: &[Piece<'m>], element: Element) -> Value<'m> {
        let mut bytes = Vec::new();
        for &piece in group {
            let (word, first) = match piece {
                Piece::Field { word, shift } => (word, shift / 8),
                Piece::Whole(_) | Piece::Constant(_) => (self.widen(piece, element), 0),
            };
            bytes.extend((first..first + element.bits() / 8).map(|byte| (word, byte)));
        }
        let mut gathered = bytes[0].0;
        while !bytes.iter().zip(0..).all(|(&source, place)| source == (gathered, place)) {
            let other = bytes.iter().map(|&(word, _)| word).find(|&word| word != gathered).unwrap_or(gathered);
            let nibble = |&(word, byte): &(Value<'m>, u32)| if word == gathered { byte } else { byte + 4 };
            let selector = bytes.iter().rev().fold(0, |selector, source| selector << 4 | nibble(source));
            let operands = [gathered, other, self.i32(selector.into())];
            let permuted = self.intrinsic("llvm.nvvm.prmt", &operands).value(self.ty(Element::I32));
            for (source, place) in bytes.iter_mut().zip(0..) {
                if source.0 == gathered || source.0 == other {
                    *source = (permuted, place);
                }
            }
            gathered = permuted;
        }
        gathered
    }

    fn unpack(&mut self, words: &[Piece<'m>], element: Element, count: usize) -> Vec<Piece<'m>> {
        match element.bits() {
            64 => words.chunks(2).map(|pair| self.join_halves(pair[0], pair[1], element)).collect(),
            WORD_BITS => words.iter().map(|&word| self.retype(word, element)).collect(),
            bits => {
                let field = |position: u32| {
                    let shift = position * bits % WORD_BITS;
                    match words[(position * bits / WORD_BITS) as usize] {
                        Piece::Constant(word) => Piece::Constant(word >> shift & ((1 << bits) - 1)),
                        word => Piece::Field { word: self.extract(word, Element::I32), shift },
                    }
                };
                (0..count as u32).map(field).collect()
            }
        }
    }

    fn join_halves(&mut self, low: Piece<'m>, high: Piece<'m>, element: Element) -> Piece<'m> {
        if let (Piece::Constant(low), Piece::Constant(high)) = (low, high) {
            return Piece::Constant(high << WORD_BITS | low);
        }
        let pair = [self.extract(low, Element::I32), self.extract(high, Element::I32)];
        Piece::Whole(self.reinterpret(self.build_vector(&pair), self.ty(element)))
    }

    /// The types in which these values cross from one block to another.
    pub(super) fn carried_types(&self, old: &[Value<'m>]) -> Vec<Type<'m>> {
        let types = |value: &Value<'m>| {
            let (ty, count) = (value.ty(), value.ty().element_count() as usize);
            match (packed_element(ty), ty.element()) {
                (Some(element), _) => vec![self.ty(Element::I32); word_count(element, count)],
                (None, Some(element)) => vec![self.ty(element); count],
                (None, None) => vec![ty],
            }
        };
        old.iter().flat_map(types).collect()
    }

    /// These values in their [`Self::carried_types`].
    pub(super) fn carry(&mut self, old: &[Value<'m>]) -> Vec<Value<'m>> {
        let carried = |&value: &Value<'m>| match packed_element(value.ty()) {
            Some(_) => self.words(value),
            None => self.scalars(value),
        };
        old.iter().flat_map(carried).collect()
    }

    /// The reverse of [`Self::carry`].
    pub(super) fn receive(&mut self, old: &[Value<'m>], mut carried: &[Value<'m>]) {
        for &value in old {
            let (own, rest) = carried.split_at(self.carried_types(&[value]).len());
            carried = rest;
            if packed_element(value.ty()).is_some() {
                self.define_by_words(value, own);
            } else {
                self.values.insert(value, own.iter().copied().map(Piece::Whole).collect());
            }
        }
    }
}
