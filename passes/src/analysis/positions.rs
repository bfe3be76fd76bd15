//! What is known of a vector of positions from the ops that make it: all its elements, or how neighbours differ.
//!
//! Invariant: a change of layout between those ops changes no answer, so the passes that plan and lower agree.
//!
//! ```mlir
//! %i = mgpu.iota
//! %j = arith.xori %i, %ones       // 1, 0, 3, 2, ...
//! %k = arith.addi %i, %start      // counts in fours, if %start is one multiple of four
//! ```

use mgpu_dialect::{
    ir::{Constant, Op, Value},
    ops::{Arith, IntPredicate, Kind, Random, Upstream},
};
use mgpu_layout::{Host, flatten, unflatten};
use rustc_hash::FxHashMap;

use super::{Intervals, order_of};

/// The longest chain of ops that is followed.
const MOST_DEPTH: usize = 32;

/// The op that makes `value`, in whichever layout.
fn maker(value: Value<'_>) -> Option<Op<'_>> {
    let op = value.defining_op()?;
    if matches!(Kind::of(op), Kind::Convert(_) | Kind::Pin(_)) { maker(op.operand(0)) } else { Some(op) }
}

/// The elements of `value` in row-major order, as signed numbers, if they follow from constants and coordinates.
pub fn known_elements(value: Value<'_>) -> Option<Vec<i64>> {
    let (op, mut known) = (maker(value)?, FxHashMap::default());
    evaluate(op, MOST_DEPTH, &mut known)?;
    known.remove(&op).map(|(_, elements)| elements)
}

/// Adds the elements of `op` to `known`. Gives the longest chain behind them, which must not exceed `depth`.
fn evaluate<'m>(op: Op<'m>, depth: usize, known: &mut FxHashMap<Op<'m>, (usize, Vec<i64>)>) -> Option<usize> {
    use Upstream::*;
    if let Some(&(height, _)) = known.get(&op) {
        return (height <= depth).then_some(height);
    }
    let kind = Kind::of(op);
    let is_followed = matches!(
        kind,
        Kind::Iota(_) | Kind::Upstream(Constant | Step | Broadcast | ShapeCast | Transpose | Select | Arith(_))
    );
    if !is_followed || op.result_count() != 1 || op.result(0).ty().element()?.is_float() {
        return None;
    }
    let (inputs, mut height) = (op.operands().into_iter().map(maker).collect::<Option<Vec<_>>>()?, 0);
    for &input in &inputs {
        height = height.max(1 + evaluate(input, depth.checked_sub(1)?, known)?);
    }
    let inputs = Vec::from_iter(inputs.iter().map(|input| &known[input].1));
    let (result, from) = (op.result(0), op.get_operand(0).map(Value::shape).unwrap_or_default());
    let (shape, spare) = (result.shape(), 64 - result.element().bits());
    let each = |element: &dyn Fn(i64) -> Option<i64>| {
        (0..shape.iter().product()).map(|i| Some(element(i)? << spare >> spare)).collect::<Option<Vec<_>>>()
    };
    let at = |input: usize, i: i64| inputs[input][i as usize % inputs[input].len()];
    let moved = |along: Vec<usize>| {
        each(&|i| {
            let target = unflatten(&Host, &shape, i);
            let source = Vec::from_iter(along.iter().zip(&from).map(|(&dim, extent)| target[dim] % extent));
            Some(at(0, flatten(&Host, &from, &source)))
        })
    };
    let elements = match kind {
        Kind::Iota(iota) => each(&|i| Some(unflatten(&Host, &shape, i)[iota.dim()])),
        Kind::Upstream(Step) => each(&Some),
        Kind::Upstream(Constant) => match result.as_constant()? {
            self::Constant::Splat(bits) => each(&|_| Some(bits as i64)),
            self::Constant::Elements(all) => each(&|i| Some(all[i as usize] as i64)),
        },
        Kind::Upstream(Broadcast) => moved(Vec::from_iter(shape.len() - from.len()..shape.len())),
        Kind::Upstream(Transpose) => {
            let (order, mut along) = (order_of(op), Vec::from_iter(0..from.len()));
            along.sort_by_key(|&dim| order[dim]);
            moved(along)
        }
        Kind::Upstream(Select) => each(&|i| Some(at(if at(0, i) != 0 { 1 } else { 2 }, i))),
        Kind::Upstream(Arith(arith)) => {
            let (bits, predicate) = (op.operand(0).element().bits(), op.has("predicate").then(|| IntPredicate::of(op)));
            each(&|i| apply(arith, predicate, bits, [at(0, i), at(inputs.len() - 1, i)]))
        }
        _ => each(&|i| Some(at(0, i))),
    }?;
    known.insert(op, (height, elements));
    Some(height)
}

/// `None` for an op that is not followed, and for a result that upstream leaves open.
fn apply(arith: Arith, predicate: Option<IntPredicate>, bits: u32, [a, b]: [i64; 2]) -> Option<i64> {
    use {Arith::*, IntPredicate::*};
    let [x, y] = [a, b].map(|signed| signed as u64 & u64::MAX >> (64 - bits));
    let shift = (y < bits.into()).then_some(y);
    Some(match arith {
        AddI => a.wrapping_add(b),
        SubI => a.wrapping_sub(b),
        MulI => a.wrapping_mul(b),
        DivSI => a.checked_div(b)?,
        RemSI => a.checked_rem(b)?,
        FloorDivSI => a.checked_div(b)? - i64::from(a % b != 0 && (a ^ b) < 0),
        DivUI => x.checked_div(y)? as i64,
        RemUI => x.checked_rem(y)? as i64,
        AndI => a & b,
        OrI => a | b,
        XorI => a ^ b,
        ShlI => a << shift?,
        ShrSI => a >> shift?,
        ShrUI => (x >> shift?) as i64,
        MinSI => a.min(b),
        MaxSI => a.max(b),
        MinUI => x.min(y) as i64,
        MaxUI => x.max(y) as i64,
        AbsI => a.wrapping_abs(),
        ExtSI | TruncI | IndexCast => a,
        ExtUI | IndexCastUI => x as i64,
        CmpI => i64::from(match predicate? {
            Eq => a == b,
            Ne => a != b,
            Slt => a < b,
            Sle => a <= b,
            Sgt => a > b,
            Sge => a >= b,
            Ult => x < y,
            Ule => x <= y,
            Ugt => x > y,
            Uge => x >= y,
        }),
        _ => return None,
    })
}

/// What holds of every four neighbours along the last dimension that start at a multiple of four.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fours {
    Equal,
    /// They count up by one from a multiple of four.
    Counting,
}

/// Whether each such four take the four words of one counter, in order.
pub fn shares_counters<'m>(random: Random<'m>, intervals: &Intervals<'m>) -> bool {
    let of = |value| fours(value, intervals, &mut (4 * MOST_DEPTH));
    of(random.positions()) == Some(Fours::Counting) && of(random.subsequence()) == Some(Fours::Equal)
}

/// Looks at no more than `budget` ops.
fn fours<'m>(value: Value<'m>, intervals: &Intervals<'m>, budget: &mut usize) -> Option<Fours> {
    use {Arith::*, Fours::*};
    let shape = value.shape();
    if shape.last().is_none_or(|&extent| extent == 1) {
        return Some(Equal);
    }
    *budget = budget.checked_sub(1)?;
    let op = maker(value)?;
    let mut of = |operand| fours(operand, intervals, budget);
    match Kind::of(op) {
        Kind::Iota(iota) if iota.dim() + 1 < shape.len() => Some(Equal),
        Kind::Iota(_) | Kind::Upstream(Upstream::Step) => (value.element().bits() > 1).then_some(Counting),
        Kind::Upstream(Upstream::Constant) => {
            matches!(op.result(0).as_constant()?, Constant::Splat(_)).then_some(Equal)
        }
        Kind::Upstream(Upstream::Broadcast) => of(op.operand(0)),
        Kind::Upstream(Upstream::ShapeCast) => {
            let from = op.operand(0).shape().last().copied().unwrap_or(1);
            let to = shape[shape.len() - 1];
            of(op.operand(0)).filter(|_| from == to || from % 4 == 0 && to % 4 == 0)
        }
        Kind::Upstream(Upstream::Arith(arith)) => {
            let operands = op.operands().into_iter().map(of).collect::<Option<Vec<_>>>()?;
            let is_aligned = |i| intervals.get(op.operand(i)).divisor() >= 4;
            match (arith, operands.as_slice()) {
                (_, all) if !all.contains(&Counting) => Some(Equal),
                (ExtSI | ExtUI | TruncI | IndexCast | IndexCastUI, _) => {
                    (value.element().bits() > 1).then_some(Counting)
                }
                (AddI | SubI | OrI, [Counting, Equal]) => is_aligned(1).then_some(Counting),
                (AddI | OrI, [Equal, Counting]) => is_aligned(0).then_some(Counting),
                _ => None,
            }
        }
        _ => None,
    }
}
