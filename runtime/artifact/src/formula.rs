use serde::{Deserialize, Serialize};

/// An integer that a launch computes from its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Formula {
    Constant(i64),
    /// The launch's Nth 64-bit parameter, in the order of the calling convention. It is never a hidden one.
    Word(usize),
    Apply(FormulaOp, Box<Formula>, Box<Formula>),
    /// The second where the first is not zero, otherwise the third.
    Select(Box<Formula>, Box<Formula>, Box<Formula>),
}

/// Arithmetic wraps at 64 bits. A comparison gives 0 or 1. Division by zero gives 0, as does a shift by 64 or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FormulaOp {
    Add,
    Sub,
    Mul,
    DivUnsigned,
    RemUnsigned,
    CeilDivUnsigned,
    /// Rounds towards zero.
    Div,
    Rem,
    FloorDiv,
    CeilDiv,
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

impl FormulaOp {
    pub fn apply(self, a: i64, b: i64) -> i64 {
        let (x, y) = (a as u64, b as u64);
        let (quotient, rest) = if b == 0 { (0, 0) } else { (a.wrapping_div(b), a.wrapping_rem(b)) };
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::DivUnsigned => x.checked_div(y).unwrap_or(0) as i64,
            Self::RemUnsigned => x.checked_rem(y).unwrap_or(0) as i64,
            Self::CeilDivUnsigned if y == 0 => 0,
            Self::CeilDivUnsigned => x.div_ceil(y) as i64,
            Self::Div => quotient,
            Self::Rem => rest,
            Self::FloorDiv => quotient - i64::from(rest != 0 && (rest < 0) != (b < 0)),
            Self::CeilDiv => quotient + i64::from(rest != 0 && (rest < 0) == (b < 0)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::MinUnsigned => x.min(y) as i64,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => x.unbounded_shl(y.min(64) as u32) as i64,
            Self::ShiftRightUnsigned => x.unbounded_shr(y.min(64) as u32) as i64,
            Self::Equal => (a == b).into(),
            Self::Less => (a < b).into(),
            Self::LessUnsigned => (x < y).into(),
        }
    }
}

impl Formula {
    /// The deepest formula that an artefact holds; a constant or a word has depth 1.
    pub const MAX_DEPTH: usize = 48;

    /// `None` where it names a word that `words` lacks.
    pub fn evaluate(&self, words: &[u64]) -> Option<i64> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Word(position) => words.get(*position).map(|&word| word as i64),
            Self::Apply(op, a, b) => Some(op.apply(a.evaluate(words)?, b.evaluate(words)?)),
            Self::Select(condition, a, b) => if condition.evaluate(words)? != 0 { a } else { b }.evaluate(words),
        }
    }

    /// Whether it is at most `depth` deep, and names only the first `words` words.
    pub(crate) fn fits(&self, words: usize, depth: usize) -> bool {
        let fits = |part: &Self| part.fits(words, depth - 1);
        match self {
            _ if depth == 0 => false,
            Self::Constant(_) => true,
            Self::Word(position) => *position < words,
            Self::Apply(_, a, b) => fits(a) && fits(b),
            Self::Select(condition, a, b) => fits(condition) && fits(a) && fits(b),
        }
    }
}
