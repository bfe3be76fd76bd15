//! Moves registers to and from memory in chunks, as the integers and words that raw accesses take.

use mgpu_dialect::{
    Element,
    attributes::AtomicKind,
    ir::{Type, Value},
    ops::{IntPredicate, Read, Update, Write},
};
use mgpu_layout::{Arithmetic, Chunk};

use super::LaneLowering;
use crate::ints::Int;

/// Where a chunk goes.
#[derive(Clone, Copy)]
pub struct Place<'m> {
    pub base: Value<'m>,
    /// In bytes.
    pub offset: Value<'m>,
    /// For a lone `i4`: 0 or 4, the position of its bits in the byte.
    pub shift: Int<'m>,
    pub enabled: Int<'m>,
    /// In another block's shared memory.
    pub peer: bool,
}

impl<'m> LaneLowering<'_, 'm> {
    /// A scalar or vector in a type whose bits are what memory holds.
    pub(super) fn storable(&self, value: Value<'m>) -> Value<'m> {
        match value.element() {
            Element::I1 => self.e.cast("arith.extui", value, Element::I8),
            Element::Index => self.e.cast("arith.index_cast", value, Element::I64),
            _ => value,
        }
    }

    pub(super) fn stored_element(element: Element) -> Element {
        match element {
            Element::I1 => Element::I8,
            Element::Index => Element::I64,
            other => other,
        }
    }

    /// Elements of four bits, each in a byte of its own.
    pub(super) fn nibbles_in_bytes(&self, value: Value<'m>) -> Value<'m> {
        self.e.cast("arith.extui", self.e.cast("arith.bitcast", value, Element::I4), Element::I8)
    }

    /// The reverse of [`Self::storable`], and of [`Self::nibbles_in_bytes`].
    pub(super) fn restored(&self, value: Value<'m>, element: Element) -> Value<'m> {
        match element {
            Element::I1 => self.e.compare(IntPredicate::Ne, value, self.zero(value.ty())),
            _ if element.is_packed() && value.element() == Element::I8 => {
                self.e.cast("arith.bitcast", self.e.cast("arith.trunci", value, Element::I4), element)
            }
            _ => self.e.cast("arith.index_cast", value, element),
        }
    }

    /// The same bits as a vector of `element`.
    pub(super) fn reinterpret(&self, value: Value<'m>, element: Element) -> Value<'m> {
        let source = value.defining_op().filter(|op| op.name() == "vector.bitcast").map_or(value, |op| op.operand(0));
        let vector = if source.ty().is_vector() { source } else { self.e.pack(&[source]) };
        if vector.element() == element {
            return vector;
        }
        let count = vector.ty().element_count() * i64::from(vector.element().bits()) / i64::from(element.bits());
        self.e.op("vector.bitcast").operand(vector).value(self.e.cx().vector(&[count], element))
    }

    fn raw_type(&self, bits: u32) -> Type<'m> {
        match bits {
            ..=8 => self.scalar_type(Element::I8),
            16 => self.scalar_type(Element::I16),
            32 => self.scalar_type(Element::I32),
            _ => self.e.cx().vector(&[i64::from(bits / 32)], Element::I32),
        }
    }

    /// Splits `elements`, which are in the order of the chunks, into one raw value for each chunk.
    fn to_raw(&self, elements: &[Value<'m>], chunks: &[Chunk]) -> Vec<Value<'m>> {
        let bits = elements[0].element().bits();
        let (mut raw, mut rest) = (Vec::new(), elements);
        // One cast for each run of equal chunks lets it cancel against that of a load.
        for run in chunks.chunk_by(|a, b| a.registers.len() == b.registers.len()) {
            let (count, these) =
                (run[0].registers.len(), rest.split_off(..run.len() * run[0].registers.len()).unwrap_or_default());
            let ty = self.raw_type(count as u32 * bits);
            let units = match count as u32 * bits {
                4 => self.nibbles_in_bytes(self.e.pack(these)),
                _ => self.reinterpret(self.e.pack(these), ty.element().expect("a raw type")),
            };
            raw.extend(self.e.unpack(units).chunks(ty.element_count() as usize).map(|units| self.e.pack_as(ty, units)));
        }
        raw
    }

    /// The elements of all chunks, in their order. A chunk that is not enabled gives `otherwise`, or else zeros.
    pub(super) fn read_chunks(
        &self,
        element: Element,
        chunks: &[Chunk],
        otherwise: Option<&[Value<'m>]>,
        invariant: bool,
        place: impl Fn(&Chunk) -> Place<'m>,
    ) -> Vec<Value<'m>> {
        let mut otherwise = otherwise.map(|elements| self.to_raw(elements, chunks).into_iter());
        let mut elements = Vec::new();
        for run in chunks.chunk_by(|a, b| a.registers.len() == b.registers.len()) {
            let bits = run[0].registers.len() as u32 * element.bits();
            let ty = self.raw_type(bits);
            let mut read = |chunk| {
                let Place { base, offset, shift, enabled, peer } = place(chunk);
                let fallback = otherwise.as_mut().and_then(Iterator::next).unwrap_or_else(|| self.zero(ty));
                let predicate = (peer || enabled != 1.into()).then(|| self.wide.condition(enabled));
                if enabled == 0.into() {
                    return fallback;
                }
                let raw =
                    Read::emit(self.e, base, offset, predicate, predicate.map(|_| fallback), invariant, peer).value(ty);
                if bits > 4 {
                    raw
                } else {
                    self.e.apply("arith.shrui", [raw, self.byte(self.narrow.select(enabled, shift, 0))])
                }
            };
            let units = self.e.pack(&run.iter().flat_map(|chunk| self.e.unpack(read(chunk))).collect::<Vec<_>>());
            let run = if bits > 4 { self.reinterpret(units, element) } else { self.restored(units, element) };
            elements.extend(self.e.unpack(run));
        }
        elements
    }

    pub(super) fn write_chunks(&self, registers: &[Value<'m>], chunks: &[Chunk], place: impl Fn(&Chunk) -> Place<'m>) {
        let elements: Vec<_> = chunks.iter().flat_map(|chunk| &chunk.registers).map(|&r| registers[r]).collect();
        for (chunk, raw) in chunks.iter().zip(self.to_raw(&elements, chunks)) {
            let Place { base, offset, shift, enabled, peer } = place(chunk);
            if chunk.registers.len() == 1 && elements[0].element().is_packed() {
                // The other half of the byte may be another lane's. No bit is cleared only to be set again, since
                // another warpgroup may have stored the same value and be reading it.
                self.when(enabled, || {
                    let shifted = |value| self.e.apply("arith.shli", [value, self.byte(shift)]);
                    let flipped = |value, bits| self.e.apply("arith.xori", [value, self.e.integer(Element::I8, bits)]);
                    let kept = flipped(shifted(flipped(raw, 15)), -1);
                    for (kind, value) in [(AtomicKind::And, kept), (AtomicKind::Or, shifted(raw))] {
                        Update::emit(self.e, value, base, offset, None, kind, false).value(raw.ty());
                    }
                });
            } else if enabled != 0.into() {
                Write::emit(
                    self.e,
                    raw,
                    base,
                    offset,
                    (peer || enabled != 1.into()).then(|| self.wide.condition(enabled)),
                    peer,
                )
                .build();
            }
        }
    }

    fn byte(&self, small: Int<'m>) -> Value<'m> {
        self.e.cast("arith.trunci", self.narrow.value(small), Element::I8)
    }
}

/// Puts the elements of chunks in the order of their registers.
pub fn in_register_order<'m>(elements: &[Value<'m>], chunks: &[Chunk]) -> Vec<Value<'m>> {
    let mut registers = elements.to_vec();
    chunks.iter().flat_map(|chunk| &chunk.registers).zip(elements).for_each(|(&r, &element)| registers[r] = element);
    registers
}
