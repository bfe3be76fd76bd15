//! Scalar expressions with Rust's operators, so that a formula reads as its maths: `x.fma(x, 1.0).sqrt()`.

use std::{cell::RefCell, ops};

use mgpu_dialect::{
    Element, Emitter, OpBuilder,
    ir::{Attribute, Type, Value},
    ops::{FloatPredicate, IntPredicate},
};
use mgpu_layout::{Limits, Target};
use rustc_hash::FxHashMap;

use super::{llvm_type, stored_as};

/// A run of straight-line code, within which each constant is made once.
pub struct Scope<'e, 'm> {
    pub e: &'e Emitter<'m>,
    pub limits: &'static Limits,
    constants: RefCell<FxHashMap<Attribute<'m>, Value<'m>>>,
}

impl<'e, 'm> Scope<'e, 'm> {
    pub fn new(e: &'e Emitter<'m>, target: Target) -> Self {
        Self { e, limits: target.limits(), constants: RefCell::default() }
    }

    pub fn wrap(&'e self, element: Element, value: Value<'m>) -> Expr<'e, 'm> {
        Expr { scope: self, element: if element == Element::Index { Element::I64 } else { element }, value }
    }

    fn constant(&'e self, element: Element, attribute: Attribute<'m>) -> Expr<'e, 'm> {
        let make = || self.e.op("llvm.mlir.constant").attribute("value", attribute).value(attribute.ty());
        self.wrap(element, *self.constants.borrow_mut().entry(attribute).or_insert_with(make))
    }

    pub fn bits(&'e self, element: Element, bits: u64) -> Expr<'e, 'm> {
        self.constant(element, self.e.cx().bits(stored_as(element), bits))
    }
}

/// An LLVM value and the element type that it stands for. Between [`Self::pack`] and [`Self::unpack`] it is a vector.
#[derive(Clone, Copy)]
pub struct Expr<'e, 'm> {
    pub scope: &'e Scope<'e, 'm>,
    pub element: Element,
    pub value: Value<'m>,
}

/// An expression, or a literal that takes the type of the expression beside it.
pub trait Operand<'e, 'm>: Copy {
    fn beside(self, other: Expr<'e, 'm>) -> Expr<'e, 'm>;
}

impl<'e, 'm> Operand<'e, 'm> for Expr<'e, 'm> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'e, 'm> Operand<'e, 'm> for f64 {
    fn beside(self, other: Expr<'e, 'm>) -> Expr<'e, 'm> {
        other.scope.constant(other.element, other.scope.e.cx().float(other.element, self))
    }
}

impl<'e, 'm> Operand<'e, 'm> for i64 {
    fn beside(self, other: Expr<'e, 'm>) -> Expr<'e, 'm> {
        other.scope.bits(other.element, self as u64)
    }
}

impl<'e, 'm> Expr<'e, 'm> {
    /// A constant of the same type.
    pub fn literal(self, number: impl Operand<'e, 'm>) -> Self {
        number.beside(self)
    }

    pub fn as_constant(self) -> Option<Attribute<'m>> {
        self.value.defining_op().filter(|op| op.name() == "llvm.mlir.constant")?.attribute("value")
    }

    pub fn op(name: &str, operands: &[Self]) -> OpBuilder<'e, 'm> {
        operands[0].scope.e.op(name).operands(operands.iter().map(|operand| operand.value))
    }

    /// Finishes an op whose result has this expression's type.
    pub fn same(self, op: OpBuilder<'e, 'm>) -> Self {
        Self { value: op.value(self.value.ty()), ..self }
    }

    fn scalar(self, element: Element, op: OpBuilder<'e, 'm>) -> Self {
        self.scope.wrap(element, op.value(llvm_type(self.scope.e.cx(), element)))
    }

    pub fn unary(self, name: &str) -> Self {
        self.same(Self::op(name, &[self]))
    }

    pub fn binary(self, name: &str, other: impl Operand<'e, 'm>) -> Self {
        self.same(Self::op(name, &[self, other.beside(self)]))
    }

    /// A conversion such as `llvm.zext`; none where the LLVM type stays the same.
    pub fn cast(self, name: &str, to: Element) -> Self {
        match self.value.ty() == llvm_type(self.scope.e.cx(), to) {
            true => self.scope.wrap(to, self.value),
            false => self.scalar(to, Self::op(name, &[self])),
        }
    }

    pub fn bitcast(self, to: Element) -> Self {
        self.cast("llvm.bitcast", to)
    }

    /// The same bits as an integer.
    pub fn bits(self) -> Self {
        let integer = Element::ALL.into_iter().find(|e| !e.is_float() && e.bits() == self.element.bits());
        self.bitcast(integer.expect("an integer type of each width"))
    }

    /// An integer at another width.
    pub fn resize(self, to: Element, signed: bool) -> Self {
        let extension = if signed { "llvm.sext" } else { "llvm.zext" };
        self.cast(if to.bits() < self.element.bits() { "llvm.trunc" } else { extension }, to)
    }

    /// An `llvm.nvvm.*` intrinsic, which is one PTX instruction.
    pub fn intrinsic(name: &str, operands: &[Self], result: Type<'m>) -> Self {
        let cx = result.cx();
        let call = Self::op("llvm.call_intrinsic", operands)
            .attribute("intrin", cx.string(format!("llvm.nvvm.{name}")))
            .attribute("operandSegmentSizes", cx.i32_array(&[operands.len() as i32, 0]))
            .attribute("op_bundle_sizes", cx.i32_array(&[]));
        operands[0].scope.wrap(result.element().expect("a result of numbers"), call.value(result))
    }

    pub fn instruction(self, intrinsic: &str) -> Self {
        Self::intrinsic(intrinsic, &[self], self.value.ty())
    }

    /// Inline PTX without side effects. `$0` is the first result, and the operands follow the results.
    pub fn assembly(ptx: &str, results: &[Element], operands: &[Self]) -> Vec<Self> {
        let (scope, cx) = (operands[0].scope, operands[0].scope.e.cx());
        let register = |element: Element| match (element, element.bits()) {
            (Element::F32, _) => "f",
            (Element::F64, _) => "d",
            (_, 64) => "l",
            (_, 32) => "r",
            _ => "h",
        };
        let outputs = results.iter().map(|&result| format!("={}", register(result)));
        let constraints: Vec<_> = outputs.chain(operands.iter().map(|x| register(x.element).to_owned())).collect();
        let values: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        let emit = |ty| scope.e.pure_asm(ptx, &constraints.join(","), &values, ty);
        if let &[result] = results {
            return vec![scope.wrap(result, emit(llvm_type(cx, result)))];
        }
        let fields: Vec<_> = results.iter().map(|result| result.name()).collect();
        let all = emit(cx.ty(&format!("!llvm.struct<({})>", fields.join(", "))));
        let field = |i| scope.e.op("llvm.extractvalue").operand(all).attribute("position", cx.i64_array(&[i]));
        (0..).zip(results).map(|(i, &result)| operands[0].scalar(result, field(i))).collect()
    }

    /// One vector of all `elements`.
    pub fn pack(elements: &[Self]) -> Self {
        let (first, e) = (elements[0], elements[0].scope.e);
        let ty = e.cx().vector(&[elements.len() as i64], stored_as(first.element));
        let empty = Self { value: e.op("llvm.mlir.poison").value(ty), ..first };
        (0..).zip(elements).fold(empty, |vector, (i, &element)| {
            vector.same(Self::op("llvm.insertelement", &[vector, element, first.scope.bits(Element::I32, i)]))
        })
    }

    pub fn unpack(self) -> Vec<Self> {
        let at = |i| Self::op("llvm.extractelement", &[self, self.scope.bits(Element::I32, i as u64)]);
        (0..self.value.ty().element_count()).map(|i| self.scalar(self.element, at(i))).collect()
    }

    /// Compares by upstream's number of a predicate, which is also LLVM's.
    pub fn compare(self, predicate: i64, other: impl Operand<'e, 'm>) -> Self {
        let name = if self.element.is_float() { "llvm.fcmp" } else { "llvm.icmp" };
        let op = Self::op(name, &[self, other.beside(self)]);
        self.scalar(Element::I1, op.attribute("predicate", self.scope.e.cx().i64(predicate)))
    }

    /// Unsigned less-than.
    pub fn below(self, other: impl Operand<'e, 'm>) -> Self {
        self.compare(IntPredicate::Ult as i64, other)
    }

    pub fn is_nan(self) -> Self {
        self.compare(FloatPredicate::Uno as i64, self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    /// Of a float, negative zero included.
    pub fn has_sign(self) -> Self {
        self.bits().lt(0)
    }

    pub fn select(self, yes: Self, no: impl Operand<'e, 'm>) -> Self {
        yes.same(Self::op("llvm.select", &[self, yes, no.beside(yes)]))
    }

    /// This value, except that it is `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand<'e, 'm>) -> Self {
        condition.select(other.beside(self), self)
    }

    /// `self * factor + term`, rounded once.
    pub fn fma(self, factor: impl Operand<'e, 'm>, term: impl Operand<'e, 'm>) -> Self {
        self.same(Self::op("llvm.intr.fma", &[self, factor.beside(self), term.beside(self)]))
    }

    pub fn abs(self) -> Self {
        self.unary("llvm.intr.fabs")
    }

    pub fn sqrt(self) -> Self {
        self.unary("llvm.intr.sqrt")
    }

    pub fn trunc(self) -> Self {
        self.unary("llvm.intr.trunc")
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.binary("llvm.intr.copysign", sign)
    }

    /// Of floats; NaN stays NaN.
    pub fn clamp(self, least: f64, most: f64) -> Self {
        match self.element {
            // The hardware's f64 minimum drops a NaN.
            Element::F64 => self.unless(self.lt(least), least).unless(self.gt(most), most),
            _ => self.binary("llvm.intr.maximum", least).binary("llvm.intr.minimum", most),
        }
    }
}

macro_rules! comparisons {
    ($($method:ident: $integer:ident $float:ident),*) => {
        /// Integers compare as signed. Every comparison with NaN is false, `ne` too.
        impl<'e, 'm> Expr<'e, 'm> {
            $(pub fn $method(self, other: impl Operand<'e, 'm>) -> Self {
                let (integer, float) = (IntPredicate::$integer as i64, FloatPredicate::$float as i64);
                self.compare(if self.element.is_float() { float } else { integer }, other)
            })*
        }
    };
}

comparisons!(eq: Eq Oeq, ne: Ne One, lt: Slt Olt, gt: Sgt Ogt, ge: Sge Oge);

macro_rules! operators {
    ($($operator:ident $method:ident: $integer:literal $(or $float:literal)?,)*) => {$(
        impl<'e, 'm, T: Operand<'e, 'm>> ops::$operator<T> for Expr<'e, 'm> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                $(if self.element.is_float() {
                    return self.binary($float, other);
                })?
                self.binary($integer, other)
            }
        }

        $(impl<'e, 'm> ops::$operator<Expr<'e, 'm>> for f64 {
            type Output = Expr<'e, 'm>;

            fn $method(self, other: Expr<'e, 'm>) -> Expr<'e, 'm> {
                other.literal(self).binary($float, other)
            }
        })?
    )*};
}

// Floats round to nearest and are never contracted. Integers wrap, and are signed where it matters.
operators! {
    Add add: "llvm.add" or "llvm.fadd",
    Sub sub: "llvm.sub" or "llvm.fsub",
    Mul mul: "llvm.mul" or "llvm.fmul",
    Div div: "llvm.sdiv" or "llvm.fdiv",
    BitAnd bitand: "llvm.and",
    BitOr bitor: "llvm.or",
    BitXor bitxor: "llvm.xor",
    Shl shl: "llvm.shl",
    Shr shr: "llvm.ashr",
}

impl ops::Neg for Expr<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.element.is_float() { self.unary("llvm.fneg") } else { self.literal(0) - self }
    }
}

impl ops::Not for Expr<'_, '_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
