//! Values that follow from a kernel's arguments alone, as formulas that the runtime can evaluate before a launch. It
//! builds tensor maps from them.
//!
//! Invariant: a value has a formula only if it is the same for the whole launch and reads no memory.
//!
//! ```mlir
//! %n = memref.dim %x, %c0         // a word of the calling convention
//! %half = arith.divui %n, %c2     // a formula
//! %i = gpu.block_id x             // none
//! ```

use mgpu_artifact::{Formula, FormulaOp};
use mgpu_dialect::{
    Element,
    ir::Value,
    ops::{Arith, IntPredicate, Kind, Upstream},
};

use crate::analysis::is_argument;

/// A formula is a tree, so a value that is used twice counts twice.
const MAX_NODES: usize = 4096;
/// The limit for a user's own expression. It leaves room for the extents and strides that are computed from it.
const MAX_USER_NODES: usize = 24;

pub fn is_launch_constant(value: Value<'_>) -> bool {
    Builder { nodes: MAX_USER_NODES }.build(value).is_some()
}

pub fn launch_formula(value: Value<'_>) -> Option<Formula> {
    Builder { nodes: MAX_NODES }.build(value).filter(|formula| depth(formula) <= Formula::MAX_DEPTH)
}

fn depth(formula: &Formula) -> usize {
    1 + match formula {
        Formula::Constant(_) | Formula::Word(_) => 0,
        Formula::Apply(_, a, b) => depth(a).max(depth(b)),
        Formula::Select(condition, a, b) => depth(condition).max(depth(a)).max(depth(b)),
    }
}

/// The parameters of the calling convention that an argument takes: its own, then each open extent and stride.
fn words(argument: Value<'_>) -> Vec<Option<i64>> {
    let sizes = argument.ty().as_ref().map(|ty| [ty.extents, ty.strides].concat());
    [vec![None], sizes.unwrap_or_default()].concat()
}

/// Entry `position` of the [`words`] of a kernel argument.
fn word(argument: Value<'_>, position: usize) -> Option<Formula> {
    let before = argument.block().filter(|_| is_argument(argument))?.arguments().into_iter().take(argument.position());
    let own = words(argument);
    let open = before.flat_map(words).chain(own.get(..position)?.iter().copied()).filter(Option::is_none).count();
    Some(own.get(position)?.map_or(Formula::Word(open), Formula::Constant))
}

fn apply(op: FormulaOp, a: Formula, b: Formula) -> Formula {
    Formula::Apply(op, Box::new(a), Box::new(b))
}

struct Builder {
    nodes: usize,
}

impl Builder {
    fn build(&mut self, value: Value<'_>) -> Option<Formula> {
        use FormulaOp::*;
        self.nodes = self.nodes.checked_sub(1)?;
        let is_condition = match value.ty().as_scalar()? {
            Element::Index | Element::I64 => false,
            Element::I1 => true,
            _ => return None,
        };
        let Some(op) = value.defining_op() else { return word(value, 0).filter(|_| !is_condition) };
        let mut operand = |position| self.build(op.operand(position));
        match Kind::find(op)? {
            Kind::Upstream(Upstream::Constant) => {
                value.as_integer().map(|n| Formula::Constant(if is_condition { n & 1 } else { n }))
            }
            Kind::Upstream(Upstream::Dim) => {
                let dim = usize::try_from(op.operand(1).as_integer()?).ok()?;
                word(op.operand(0), 1 + dim)
            }
            Kind::Stride(stride) => word(stride.source(), 1 + stride.source().ty().as_ref()?.rank() + stride.dim()),
            Kind::Upstream(Upstream::Select) => {
                Some(Formula::Select(Box::new(operand(0)?), Box::new(operand(1)?), Box::new(operand(2)?)))
            }
            Kind::Upstream(Upstream::Arith(arith)) => {
                let on_conditions = op.operand(0).element() == Element::I1;
                let formula_op = match arith {
                    Arith::AndI => And,
                    Arith::OrI => Or,
                    Arith::XorI => Xor,
                    _ if on_conditions => return None,
                    Arith::CmpI => {
                        return Some(compare(IntPredicate::of(op), operand(0)?, operand(1)?));
                    }
                    _ if is_condition => return None,
                    Arith::IndexCast | Arith::IndexCastUI => return operand(0),
                    Arith::AddI => Add,
                    Arith::SubI => Sub,
                    Arith::MulI => Mul,
                    Arith::DivUI => DivUnsigned,
                    Arith::RemUI => RemUnsigned,
                    Arith::CeilDivUI => CeilDivUnsigned,
                    Arith::DivSI => Div,
                    Arith::RemSI => Rem,
                    Arith::FloorDivSI => FloorDiv,
                    Arith::CeilDivSI => CeilDiv,
                    Arith::MinSI => Min,
                    Arith::MaxSI => Max,
                    Arith::MinUI => MinUnsigned,
                    Arith::ShlI => ShiftLeft,
                    Arith::ShrUI => ShiftRightUnsigned,
                    _ => return None,
                };
                Some(apply(formula_op, operand(0)?, operand(1)?))
            }
            _ => None,
        }
    }
}

fn compare(predicate: IntPredicate, a: Formula, b: Formula) -> Formula {
    use IntPredicate::*;
    let holds = match predicate {
        Eq | Ne => apply(FormulaOp::Equal, a, b),
        Slt | Sge => apply(FormulaOp::Less, a, b),
        Sgt | Sle => apply(FormulaOp::Less, b, a),
        Ult | Uge => apply(FormulaOp::LessUnsigned, a, b),
        Ugt | Ule => apply(FormulaOp::LessUnsigned, b, a),
    };
    if matches!(predicate, Ne | Sge | Sle | Uge | Ule) {
        apply(FormulaOp::Xor, holds, Formula::Constant(1))
    } else {
        holds
    }
}
