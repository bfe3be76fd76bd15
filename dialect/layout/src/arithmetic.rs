//! Integer formulas are written once, against [`Arithmetic`]. Tests run them on numbers, and passes on SSA values.

/// Wrapping operations on 64 bits. A comparison gives 0 or 1, and `And`, `Or` and `Xor` also combine those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntOp {
    Add,
    Sub,
    Mul,
    /// Division by zero gives some value.
    DivUnsigned,
    RemUnsigned,
    Min,
    Max,
    MinUnsigned,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRightUnsigned,
    Equal,
    Less,
    LessUnsigned,
}

impl IntOp {
    pub fn evaluate(self, a: i64, b: i64) -> i64 {
        let (x, y) = (a as u64, b as u64);
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::DivUnsigned => x.checked_div(y).unwrap_or(0) as i64,
            Self::RemUnsigned => x.checked_rem(y).unwrap_or(0) as i64,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::MinUnsigned => x.min(y) as i64,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.wrapping_shl(b as u32),
            Self::ShiftRightUnsigned => x.wrapping_shr(b as u32) as i64,
            Self::Equal => (a == b).into(),
            Self::Less => (a < b).into(),
            Self::LessUnsigned => (x < y).into(),
        }
    }
}

macro_rules! shorthands {
    ($($name:ident = $op:ident),* $(,)?) => {
        $(fn $name(&self, a: impl Into<Self::Int>, b: impl Into<Self::Int>) -> Self::Int {
            self.apply(IntOp::$op, a.into(), b.into())
        })*
    };
}

pub trait Arithmetic {
    type Int: Copy + PartialEq + From<i64>;

    fn apply(&self, op: IntOp, a: Self::Int, b: Self::Int) -> Self::Int;
    fn choose(&self, condition: Self::Int, yes: Self::Int, no: Self::Int) -> Self::Int;
    /// The value, where it is known now.
    fn constant(&self, a: Self::Int) -> Option<i64>;

    shorthands! {
        add = Add, sub = Sub, mul = Mul, div = DivUnsigned, rem = RemUnsigned, min = Min, max = Max,
        min_unsigned = MinUnsigned, and = And, or = Or, xor = Xor, shl = ShiftLeft, shr = ShiftRightUnsigned,
        equal = Equal, less = Less, less_unsigned = LessUnsigned,
    }

    fn select(&self, condition: Self::Int, yes: impl Into<Self::Int>, no: impl Into<Self::Int>) -> Self::Int {
        self.choose(condition, yes.into(), no.into())
    }

    /// [`Self::select`] that computes only the side needed, where the condition is known.
    fn select_lazily(
        &self,
        condition: Self::Int,
        yes: impl FnOnce() -> Self::Int,
        no: impl FnOnce() -> Self::Int,
    ) -> Self::Int {
        match self.constant(condition) {
            Some(0) => no(),
            Some(_) => yes(),
            None => self.choose(condition, yes(), no()),
        }
    }

    fn not(&self, condition: Self::Int) -> Self::Int {
        self.xor(condition, 1)
    }

    fn all(&self, conditions: impl IntoIterator<Item = Self::Int>) -> Self::Int {
        conditions.into_iter().fold(1.into(), |all, condition| self.and(all, condition))
    }

    /// `first <= a < end`, signed.
    fn within(&self, a: Self::Int, first: Self::Int, end: Self::Int) -> Self::Int {
        self.and(self.not(self.less(a, first)), self.less(a, end))
    }
}

/// Arithmetic on numbers.
#[derive(Clone, Copy, Debug)]
pub struct Host;

impl Arithmetic for Host {
    type Int = i64;

    fn apply(&self, op: IntOp, a: i64, b: i64) -> i64 {
        op.evaluate(a, b)
    }

    fn choose(&self, condition: i64, yes: i64, no: i64) -> i64 {
        if condition != 0 { yes } else { no }
    }

    fn constant(&self, a: i64) -> Option<i64> {
        Some(a)
    }
}
