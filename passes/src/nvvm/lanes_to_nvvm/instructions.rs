//! The LLVM instructions that several families of ops use.

use mgpu_dialect::{
    Element, OpBuilder,
    ir::{Type, Value},
    ops::IntPredicate,
};

use super::{NvvmLowering, arithmetic};

impl<'m> NvvmLowering<'_, 'm> {
    pub(super) fn ty(&self, element: Element) -> Type<'m> {
        arithmetic::llvm_type(self.e.cx(), element)
    }

    pub(super) fn integer(&self, element: Element, value: i64) -> Value<'m> {
        arithmetic::constant(&self.e, element, value as u64 & (u64::MAX >> (64 - element.bits())))
    }

    pub(super) fn i32(&self, value: i64) -> Value<'m> {
        self.integer(Element::I32, value)
    }

    /// The same bits as another type.
    pub(super) fn reinterpret(&self, value: Value<'m>, ty: Type<'m>) -> Value<'m> {
        if value.ty() == ty { value } else { self.e.op("llvm.bitcast").operand(value).value(ty) }
    }

    /// The bits of a scalar as an integer of its width.
    pub(super) fn as_bits(&self, value: Value<'m>) -> Value<'m> {
        self.reinterpret(value, self.ty(integer_of_width(value.element().bits())))
    }

    /// Truncates an integer, or extends it with zeros.
    pub(super) fn resize(&self, value: Value<'m>, to: Element) -> Value<'m> {
        self.resize_by("llvm.zext", value, to)
    }

    pub(super) fn resize_signed(&self, value: Value<'m>, to: Element) -> Value<'m> {
        self.resize_by("llvm.sext", value, to)
    }

    fn resize_by(&self, extension: &str, value: Value<'m>, to: Element) -> Value<'m> {
        match value.element().bits().cmp(&to.bits()) {
            std::cmp::Ordering::Less => self.e.op(extension).operand(value).value(self.ty(to)),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.e.op("llvm.trunc").operand(value).value(self.ty(to)),
        }
    }

    /// The scalar in the low bits of an integer.
    pub(super) fn low_bits_as(&self, integer: Value<'m>, element: Element) -> Value<'m> {
        self.reinterpret(self.resize(integer, integer_of_width(element.bits())), self.ty(element))
    }

    pub(super) fn compare(&self, predicate: IntPredicate, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        let predicate = self.e.cx().i64(predicate as i64);
        self.e.op("llvm.icmp").operands([a, b]).attribute("predicate", predicate).value(self.ty(Element::I1))
    }

    pub(super) fn choose(&self, condition: Value<'m>, yes: Value<'m>, no: Value<'m>) -> Value<'m> {
        if yes == no { yes } else { self.e.op("llvm.select").operands([condition, yes, no]).value(yes.ty()) }
    }

    pub(super) fn build_vector(&self, scalars: &[Value<'m>]) -> Value<'m> {
        let ty = self.e.cx().vector(&[scalars.len() as i64], scalars[0].element());
        let insert = |vector, (position, &scalar)| {
            self.e.apply("llvm.insertelement", [vector, scalar, self.i32(position as i64)])
        };
        scalars.iter().enumerate().fold(self.e.op("llvm.mlir.zero").value(ty), insert)
    }

    pub(super) fn vector_element(&self, vector: Value<'m>, position: i64) -> Value<'m> {
        self.e.op("llvm.extractelement").operands([vector, self.i32(position)]).value(self.ty(vector.element()))
    }

    pub(super) fn vector_elements(&self, vector: Value<'m>) -> Vec<Value<'m>> {
        (0..vector.ty().element_count()).map(|position| self.vector_element(vector, position)).collect()
    }

    pub(super) fn member(&self, aggregate: Value<'m>, position: i64, ty: Type<'m>) -> Value<'m> {
        let position = self.e.cx().i64_array(&[position]);
        self.e.op("llvm.extractvalue").operand(aggregate).attribute("position", position).value(ty)
    }

    /// `pointer` plus a signed number of bytes. The sum wraps, so it is never poison.
    pub(super) fn advance(&self, pointer: Value<'m>, bytes: Value<'m>) -> Value<'m> {
        let cx = self.e.cx();
        let op = self.e.op("llvm.getelementptr").operands([pointer, bytes]);
        op.attribute("elem_type", self.ty(Element::I8).into())
            .attribute("rawConstantIndices", cx.i32_array(&[i32::MIN]))
            .value(pointer.ty())
    }

    pub(super) fn advance_by(&self, pointer: Value<'m>, bytes: i64) -> Value<'m> {
        if bytes == 0 { pointer } else { self.advance(pointer, self.integer(Element::I64, bytes)) }
    }

    pub(super) fn store(&self, value: Value<'m>, pointer: Value<'m>, alignment: i64) {
        self.e.op("llvm.store").operands([value, pointer]).attribute("alignment", self.e.cx().i64(alignment)).build();
    }

    /// A call of `llvm.call` or `llvm.call_intrinsic`, which still lacks its callee and results.
    pub(super) fn call(&self, name: &str, arguments: &[Value<'m>]) -> OpBuilder<'_, 'm> {
        let cx = self.e.cx();
        let op = self.e.op(name).operands(arguments.iter().copied());
        op.attribute("operandSegmentSizes", cx.i32_array(&[arguments.len() as i32, 0]))
            .attribute("op_bundle_sizes", cx.i32_array(&[]))
    }

    pub(super) fn intrinsic(&self, name: &str, arguments: &[Value<'m>]) -> OpBuilder<'_, 'm> {
        self.call("llvm.call_intrinsic", arguments).attribute("intrin", self.e.cx().string(name))
    }

    /// Inline PTX, which still lacks its result. It keeps its place among memory accesses, and within its branch.
    pub(super) fn ptx(&self, text: &str, constraints: &[&str], operands: &[Value<'m>]) -> OpBuilder<'_, 'm> {
        let cx = self.e.cx();
        let constraints: Vec<_> = constraints.iter().copied().chain(["~{memory}"]).collect();
        let op = self.e.op("llvm.inline_asm").operands(operands.iter().copied());
        op.attribute("asm_string", cx.string(text))
            .attribute("constraints", cx.string(constraints.join(",")))
            .flag("has_side_effects", true)
    }
}

pub(super) fn integer_of_width(bits: u32) -> Element {
    let found = Element::ALL.into_iter().find(|element| !element.is_float() && element.bits() == bits);
    found.expect("every element has an integer of its width")
}
