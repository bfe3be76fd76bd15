//! Emits integer arithmetic, folding all that constants and intervals decide, and making each value once.

use std::{cell::RefCell, hash::Hash};

use mgpu_dialect::{
    Element, Emitter,
    ir::{Block, Value},
    ops::IntPredicate,
};
use mgpu_layout::{Abstract, Arithmetic, IntOp, Known};
use rustc_hash::FxHashMap;

use crate::analysis::Intervals;

/// An integer, or a condition: 0, 1 or an `i1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Int<'m> {
    Constant(i64),
    Value(Value<'m>),
}

impl From<i64> for Int<'_> {
    fn from(value: i64) -> Self {
        Self::Constant(value)
    }
}

impl<'m> Int<'m> {
    pub fn as_value(self) -> Option<Value<'m>> {
        match self {
            Self::Constant(_) => None,
            Self::Value(value) => Some(value),
        }
    }

    pub fn known(self, intervals: &Intervals<'m>) -> Known {
        match self {
            Self::Constant(value) => value.into(),
            Self::Value(value) => intervals.get(value),
        }
    }

    fn is_condition(self) -> bool {
        self.as_value().is_some_and(|value| value.element() == Element::I1)
    }
}

/// Remembers what was emitted, for as long as it dominates the insertion point. Emission must go in program order.
pub struct Memo<'m, K, V> {
    made: RefCell<FxHashMap<K, (Block<'m>, V)>>,
}

impl<K, V> Default for Memo<'_, K, V> {
    fn default() -> Self {
        Self { made: RefCell::default() }
    }
}

impl<'m, K: Hash + Eq, V: Clone> Memo<'m, K, V> {
    pub fn get_or(&self, emitter: &Emitter<'m>, key: K, make: impl FnOnce() -> V) -> V {
        let around = || std::iter::successors(Some(emitter.block()), |block| block.parent_op()?.block());
        if let Some((_, made)) = self.made.borrow().get(&key).filter(|(home, _)| around().any(|block| block == *home)) {
            return made.clone();
        }
        let made = make();
        self.made.borrow_mut().insert(key, (emitter.block(), made.clone()));
        made
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'m> {
    Binary(IntOp, Int<'m>, Int<'m>),
    Select(Int<'m>, Int<'m>, Int<'m>),
    Cast(Value<'m>),
}

/// Arithmetic in `index`, or in `i32` for numbers that are known to fit.
pub struct Ints<'e, 'm> {
    emitter: &'e Emitter<'m>,
    intervals: &'e RefCell<Intervals<'m>>,
    element: Element,
    memo: Memo<'m, Key<'m>, Value<'m>>,
}

impl<'e, 'm> Ints<'e, 'm> {
    pub fn new(emitter: &'e Emitter<'m>, intervals: &'e RefCell<Intervals<'m>>, element: Element) -> Self {
        Self { emitter, intervals, element, memo: Memo::default() }
    }

    pub fn known(&self, int: Int<'m>) -> Known {
        int.known(&self.intervals.borrow())
    }

    /// A scalar, as a constant where it is known to be one. A vector stays as it is.
    pub fn lift(&self, value: Value<'m>) -> Int<'m> {
        let constant = self.known(Int::Value(value)).constant().filter(|_| !value.ty().is_vector());
        constant.map_or(Int::Value(value), Int::Constant)
    }

    /// The same number in this width, from any other.
    pub fn adopt(&self, int: Int<'m>) -> Int<'m> {
        match int.as_value().filter(|value| value.element() != self.element && !int.is_condition()) {
            Some(value) => self.make(Key::Cast(value), self.known(int), || {
                let cast = if value.element() == Element::Index || self.element == Element::Index {
                    "arith.index_cast"
                } else if value.element().bits() < self.element.bits() {
                    "arith.extsi"
                } else {
                    "arith.trunci"
                };
                self.emitter.cast(cast, value, self.element)
            }),
            None => int,
        }
    }

    pub fn value(&self, int: Int<'m>) -> Value<'m> {
        match int {
            Int::Constant(constant) => self.emitter.integer(self.element, constant),
            Int::Value(value) => value,
        }
    }

    /// The `i1` of a condition.
    pub fn condition(&self, int: Int<'m>) -> Value<'m> {
        match int {
            Int::Constant(constant) => self.emitter.integer(Element::I1, constant),
            Int::Value(value) if int.is_condition() => value,
            Int::Value(value) => {
                self.emitter.compare(IntPredicate::Ne, value, self.emitter.integer(value.element(), 0))
            }
        }
    }

    /// Chooses between values of any type.
    pub fn pick(&self, condition: Int<'m>, yes: Value<'m>, no: Value<'m>) -> Value<'m> {
        match condition {
            Int::Constant(0) => no,
            Int::Constant(_) => yes,
            Int::Value(_) => self.emitter.select(self.condition(condition), yes, no),
        }
    }

    fn make(&self, key: Key<'m>, known: Known, emit: impl FnOnce() -> Value<'m>) -> Int<'m> {
        let known = known.wrapped(self.element.bits());
        if let Some(constant) = known.constant() {
            return constant.into();
        }
        Int::Value(self.memo.get_or(self.emitter, key, || {
            let value = emit();
            self.intervals.borrow_mut().define(value, known);
            value
        }))
    }

    /// An operand that the result equals, if there is one.
    fn shortcut(&self, op: IntOp, a: Int<'m>, b: Int<'m>) -> Option<Int<'m>> {
        use IntOp::*;
        let (x, y) = (self.known(a), self.known(b));
        let natural = x.min() >= 0 && y.min() >= 0;
        let covers = |mask: Known, k: Known| {
            mask.constant().is_some_and(|m| m & m.wrapping_add(1) == 0 && k.min() >= 0 && k.max() <= m)
        };
        match (op, x.constant(), y.constant()) {
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRightUnsigned, _, Some(0)) | (Mul | DivUnsigned, _, Some(1)) => {
                Some(a)
            }
            (Add | Or | Xor, Some(0), _) | (Mul, Some(1), _) => Some(b),
            (Min | Max | MinUnsigned | And | Or, ..) if a == b => Some(a),
            (Sub | Xor | Less | LessUnsigned, ..) if a == b => Some(0.into()),
            (Equal, ..) if a == b => Some(1.into()),
            (And, ..) if covers(y, x) => Some(a),
            (And, ..) if covers(x, y) => Some(b),
            (RemUnsigned, ..) if natural && x.max() < y.min() => Some(a),
            (MinUnsigned, ..) if !natural => None,
            (Min | MinUnsigned | Max, ..) if x.max() <= y.min() => Some(if op == Max { b } else { a }),
            (Min | MinUnsigned | Max, ..) if y.max() <= x.min() => Some(if op == Max { a } else { b }),
            _ => None,
        }
    }
}

impl<'m> Arithmetic for Ints<'_, 'm> {
    type Int = Int<'m>;

    fn apply(&self, op: IntOp, a: Int<'m>, b: Int<'m>) -> Int<'m> {
        if let (Int::Constant(a), Int::Constant(b)) = (a, b) {
            return op.evaluate(a, b).into();
        }
        if let Some(result) = self.shortcut(op, a, b) {
            return result;
        }
        let (mut x, y) = (self.known(a), self.known(b));
        if matches!(op, IntOp::DivUnsigned | IntOp::RemUnsigned | IntOp::ShiftRightUnsigned) {
            x = x.zero_extended(self.element.bits());
        }
        self.make(Key::Binary(op, a, b), Known::apply(op, x, y), || {
            let logical = a.is_condition() || b.is_condition();
            let [a, b] = [a, b].map(|int| if logical { self.condition(int) } else { self.value(int) });
            let name = match op {
                IntOp::Equal => return self.emitter.compare(IntPredicate::Eq, a, b),
                IntOp::Less => return self.emitter.compare(IntPredicate::Slt, a, b),
                IntOp::LessUnsigned => return self.emitter.compare(IntPredicate::Ult, a, b),
                IntOp::Add => "arith.addi",
                IntOp::Sub => "arith.subi",
                IntOp::Mul => "arith.muli",
                IntOp::DivUnsigned => "arith.divui",
                IntOp::RemUnsigned => "arith.remui",
                IntOp::Min => "arith.minsi",
                IntOp::Max => "arith.maxsi",
                IntOp::MinUnsigned => "arith.minui",
                IntOp::And => "arith.andi",
                IntOp::Or => "arith.ori",
                IntOp::Xor => "arith.xori",
                IntOp::ShiftLeft => "arith.shli",
                IntOp::ShiftRightUnsigned => "arith.shrui",
            };
            self.emitter.apply(name, [a, b])
        })
    }

    fn choose(&self, condition: Int<'m>, yes: Int<'m>, no: Int<'m>) -> Int<'m> {
        match condition {
            Int::Constant(0) => no,
            Int::Value(_) if yes != no => {
                let known = Abstract.choose(self.known(condition), self.known(yes), self.known(no));
                self.make(Key::Select(condition, yes, no), known, || {
                    let logical = yes.is_condition() || no.is_condition();
                    let [yes, no] = [yes, no].map(|int| if logical { self.condition(int) } else { self.value(int) });
                    self.emitter.select(self.condition(condition), yes, no)
                })
            }
            _ => yes,
        }
    }

    fn constant(&self, a: Int<'m>) -> Option<i64> {
        self.known(a).constant()
    }
}
