//! What is known of each integer and pointer of a kernel. For a vector, what holds of all its elements.
//!
//! Invariant: a value's interval holds wherever the value is visible. It is set once, by the value's definition, so a
//! fact that holds only in one branch needs a value of its own.
//!
//! ```mlir
//! scf.for %i = %c0 to %c64 step %c16 {    // 0 to 48, and a multiple of 16
//!   %j = arith.addi %i, %c1               // 1 to 49, and 1 more than a multiple of 16
//! ```

use mgpu_artifact::{ArrayFacts, Facts, GridFacts, IntFact, ParamFacts};
use mgpu_dialect::{
    Element, Function, WARP_LANES, WARPGROUP_LANES,
    attributes::Axis,
    ir::{Block, Constant, Op, Value},
    ops::{Arith, For, IntPredicate, Join, Kind, Upstream, joins},
};
use mgpu_layout::{Abstract, Arithmetic, IntOp, Known};
use rustc_hash::FxHashMap;

use super::{Forward, is_loop, solve};

/// Shared buffers start at a multiple of this many bytes.
pub const BUFFER_ALIGNMENT: i64 = 128;

/// After this many widenings, a loop's carried values get the whole range of their types.
const MAX_WIDENINGS: usize = 32;

pub struct Intervals<'m> {
    known: FxHashMap<Value<'m>, Known>,
    facts: Facts,
    /// The threads along each axis.
    block: [Known; 3],
    warpgroups: Known,
    /// How often the intervals of each loop's carried values have had to be widened.
    widenings: FxHashMap<Op<'m>, usize>,
    /// Their sum.
    wrong: usize,
}

impl<'m> Forward<'m> for Intervals<'m> {
    /// The number of widenings, so that a loop is swept again after each. The intervals themselves are kept by value.
    type State = usize;

    fn transfer(&mut self, op: Op<'m>, wrong: &mut usize) {
        match Kind::of(op) {
            Kind::Inline(_) => {
                let passed = op.body().arguments().into_iter().zip(op.operands());
                let scalars = passed.filter(|(inner, _)| inner.ty().as_scalar().is_some());
                scalars.for_each(|(inner, outer)| self.set(inner, self.get(outer)));
            }
            Kind::EachWarp(_) => {
                self.set(op.body().arguments()[0], Known::between(0, WARPGROUP_LANES / WARP_LANES - 1))
            }
            Kind::Reduce(_) | Kind::Scan(_) => drop(solve(self, op.body(), 0)),
            Kind::Upstream(Upstream::Terminator) => {
                let parent = op.parent().expect("an op around a terminator");
                // A branch's results are set when it is left.
                let joins = if is_loop(parent) { joins(parent) } else { Vec::new() };
                for join in joins.iter().filter(|join| join.sources.iter().any(|&(user, _)| user == op)) {
                    match join.sources.len() {
                        1 => self.set_targets(join, self.met(join)),
                        _ if self.widen(parent, join) => *wrong = self.count_widening(parent),
                        _ => {}
                    }
                }
            }
            kind @ Kind::Upstream(Upstream::For | Upstream::While) => {
                if kind == Kind::Upstream(Upstream::For) {
                    self.count(For(op));
                }
                joins(op).iter().for_each(|join| self.enter(op, join));
            }
            Kind::Upstream(upstream) if upstream.is_control_flow() => {}
            kind => {
                if let Some(known) = self.of_result(op, kind) {
                    self.set(op.result(0), known);
                }
            }
        }
    }

    fn leave(&mut self, op: Op<'m>, _: &mut usize) {
        if !is_loop(op) {
            joins(op).iter().for_each(|join| self.set_targets(join, self.met(join)));
        }
    }
}

impl<'m> Intervals<'m> {
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        Self::among(kernel, Known::between(0, (kernel.threads() - 1) / WARPGROUP_LANES))
    }

    /// The intervals where `mgpu.warpgroup_id` is `warpgroup`.
    pub fn of_warpgroup(kernel: Function<'m>, warpgroup: i64) -> Self {
        Self::among(kernel, warpgroup.into())
    }

    fn among(kernel: Function<'m>, warpgroups: Known) -> Self {
        let block = kernel.block().map_or([Known::between(1, kernel.threads()); 3], |block| block.map(Known::from));
        let (facts, (known, widenings)) = (kernel.facts(), Default::default());
        let mut intervals = Self { known, facts, block, warpgroups, widenings, wrong: 0 };
        for (argument, facts) in kernel.body().arguments().into_iter().zip(intervals.facts.params.clone()) {
            if let (ParamFacts::Scalar(fact), Some(Element::Index)) = (facts, argument.ty().as_scalar()) {
                intervals.set(argument, refined(Known::ANY, fact));
            }
        }
        solve(&mut intervals, kernel.body(), 0);
        intervals
    }

    pub fn get(&self, value: Value<'m>) -> Known {
        self.known.get(&value).copied().unwrap_or_else(|| any_of(value))
    }

    /// For a value that a pass has just made. One that has an interval keeps it.
    pub fn define(&mut self, value: Value<'m>, known: Known) {
        self.known.entry(value).or_insert(known);
    }

    fn set(&mut self, value: Value<'m>, known: Known) {
        self.known.insert(value, known);
    }

    fn array_facts(&self, root: Value<'m>) -> Option<&ArrayFacts> {
        match self.facts.params.get(root.position()) {
            Some(ParamFacts::Array(facts)) if is_argument(root) => Some(facts),
            _ => None,
        }
    }

    fn largest(&self, root: Value<'m>) -> i64 {
        if (self.facts.small || self.facts.bounded) && is_argument(root) { i32::MAX.into() } else { i64::MAX }
    }

    pub fn extent(&self, root: Value<'m>, dim: usize) -> Known {
        let fact = self.array_facts(root).map_or(IntFact::ANY, |facts| facts.extents[dim]);
        let open = || refined(Known::between(0, self.largest(root)), fact);
        root.ty().as_ref().and_then(|ty| ty.extents[dim]).map_or_else(open, Known::from)
    }

    /// A pointer counts as one dense dimension.
    pub fn stride(&self, root: Value<'m>, dim: usize) -> Known {
        let Some(ty) = root.ty().as_ref() else { return 1.into() };
        let fact = self.array_facts(root).map_or(IntFact::ANY, |facts| facts.strides[dim]);
        let open = || refined(Known::between(!self.largest(root), self.largest(root)), fact);
        ty.strides[dim].map_or_else(open, Known::from)
    }

    /// The address of a root's first element, in bytes.
    pub fn address(&self, root: Value<'m>) -> Known {
        let Some(element) = root.ty().element() else { return self.get(root) };
        let natural = u64::from(element.stored_bits().div_ceil(8));
        match (self.array_facts(root), root.defining_op().map(Kind::of)) {
            (Some(facts), _) if u64::from(facts.alignment) > natural => {
                Known::ANY.congruent(facts.phase.into(), facts.alignment.into())
            }
            (_, Some(Kind::Alloc(_) | Kind::Peer(_))) => Known::ANY.congruent(0, BUFFER_ALIGNMENT as u64),
            _ => Known::ANY.congruent(0, natural),
        }
    }

    fn met(&self, join: &Join<'m>) -> Known {
        join.source_values().map(|source| self.get(source)).reduce(Known::union).unwrap_or(Known::ANY)
    }

    fn set_targets(&mut self, join: &Join<'m>, known: Known) {
        join.targets.iter().for_each(|&target| self.set(target, known));
    }

    /// Guesses that a carried value stays as it enters the loop, or as it was in earlier sweeps.
    fn enter(&mut self, op: Op<'m>, join: &Join<'m>) {
        if let Some(&(_, position)) = join.sources.iter().find(|&&(user, _)| user == op) {
            let (entering, target) = (self.get(op.operand(position)), join.targets[0]);
            let guess = self.known.get(&target).map_or(entering, |&earlier| earlier.union(entering));
            self.set_targets(join, guess);
        }
    }

    /// Widens a carried value that has left its guessed interval, keeping only what holds of its lowest bits. Returns
    /// whether it had to.
    fn widen(&mut self, the_loop: Op<'m>, join: &Join<'m>) -> bool {
        let (guess, any) = (self.get(join.targets[0]), any_of(join.targets[0]));
        let met = self.met(join).union(guess);
        let gives_up = self.widenings.get(&the_loop).is_some_and(|&count| count >= MAX_WIDENINGS);
        let wider = if gives_up { any } else { met.with_range_of(any) };
        let is_wrong = met != guess && wider != guess;
        if is_wrong {
            self.set_targets(join, wider);
        }
        is_wrong
    }

    fn count_widening(&mut self, the_loop: Op<'m>) -> usize {
        *self.widenings.entry(the_loop).or_default() += 1;
        self.wrong += 1;
        self.wrong
    }

    fn count(&mut self, repeat: For<'m>) {
        let [low, high, step] = repeat.bounds().map(|bound| self.get(bound));
        let counter = repeat.counter();
        let signed = !repeat.is_unsigned() || low.min() >= 0 && high.min() >= 0;
        let range = if signed { Known::between(low.min(), high.max().saturating_sub(1)) } else { any_of(counter) };
        let last = match (low.constant(), step.constant()) {
            (Some(low), Some(step @ 1..)) if signed => {
                range.max().checked_sub(low).map(|span| low + span / step * step)
            }
            _ => None,
        };
        let range = Known::between(range.min(), last.unwrap_or(range.max()));
        self.set(counter, Abstract.add(low, Abstract.mul(step, Known::ANY)).with_range_of(range));
    }

    /// The interval of the first result of an op without regions.
    fn of_result(&self, op: Op<'m>, kind: Kind<'m>) -> Option<Known> {
        let result = (op.result_count() > 0).then(|| op.result(0))?;
        let operand = |i| self.get(op.operand(i));
        if let Kind::Address(address) = kind {
            let is_root = is_argument(address.source())
                || matches!(address.source().defining_op().map(Kind::of), Some(Kind::Alloc(_)));
            return is_root.then(|| self.address(address.source()));
        }
        if matches!(kind, Kind::Local(_) | Kind::Table(_)) {
            return Some(Known::ANY.congruent(0, 16));
        }
        if kind == Kind::Upstream(Upstream::Select) {
            return Some(Abstract.choose(operand(0), operand(1), operand(2)));
        }
        let bits = result.ty().element().filter(|element| !element.is_float())?.bits();
        let threads = || self.block[Axis::of(op) as usize];
        let known = match kind {
            Kind::Upstream(Upstream::Constant) => {
                let known = |raw: u64| Known::from(raw as i64).wrapped(bits);
                match result.as_constant()? {
                    Constant::Splat(raw) => known(raw),
                    Constant::Elements(all) => all.into_iter().map(known).reduce(Known::union)?,
                }
            }
            Kind::Upstream(Upstream::Arith(arith)) => self.arithmetic(op, arith, bits),
            Kind::Upstream(Upstream::Broadcast | Upstream::ShapeCast | Upstream::Transpose) => operand(0),
            Kind::Convert(_) => operand(0),
            Kind::Upstream(Upstream::Step) => Known::between(0, result.shape()[0] - 1),
            Kind::Iota(iota) => Known::between(0, result.shape()[iota.dim()] - 1),
            Kind::Upstream(Upstream::BlockId) => Known::between(0, i64::from(i32::MAX) - 1),
            Kind::Upstream(Upstream::GridDim) => Known::between(1, i32::MAX.into()),
            Kind::LogicalGrid(extent) => {
                let GridFacts { even, few, .. } = self.facts.grid.unwrap_or_default();
                let known = Known::between(1, if few { GridFacts::FEW as i64 } else { i32::MAX.into() });
                if even.get(extent.dim()) == Some(&true) { known.congruent(0, 2) } else { known }
            }
            Kind::Upstream(Upstream::BlockDim) => threads(),
            Kind::Upstream(Upstream::ThreadId) => Known::between(0, threads().max() - 1),
            Kind::Upstream(Upstream::LaneId) => Known::between(0, WARP_LANES - 1),
            Kind::WarpgroupId(_) => self.warpgroups,
            Kind::Upstream(Upstream::Dim) => {
                let rank = op.operand(0).ty().as_ref()?.rank();
                self.extent(op.operand(0), usize::try_from(operand(1).constant()?).ok().filter(|&dim| dim < rank)?)
            }
            Kind::Stride(stride) if is_argument(stride.source()) => self.stride(stride.source(), stride.dim()),
            _ => return Some(any_of(result)),
        };
        Some(known.wrapped(bits))
    }

    fn arithmetic(&self, op: Op<'m>, arith: Arith, bits: u32) -> Known {
        let (any, a) = (Known::of_width(bits), self.get(op.operand(0)));
        let source_bits = op.operand(0).element().bits();
        let b = op.get_operand(1).map_or(Known::ANY, |b| self.get(b));
        let natural = a.min() >= 0 && b.min() >= 0;
        let shifts = b.min() >= 0 && b.max() < bits.into();
        let int_op = match arith {
            Arith::AndI => IntOp::And,
            Arith::OrI => IntOp::Or,
            Arith::XorI => IntOp::Xor,
            Arith::ExtUI | Arith::IndexCastUI => return a.zero_extended(source_bits),
            // An `i1` is kept as 0 or 1, which is not its signed value.
            _ if source_bits == 1 => return any,
            Arith::ExtSI | Arith::TruncI | Arith::IndexCast => return a,
            Arith::CmpI => return compare(IntPredicate::of(op), a, b),
            Arith::AddI => IntOp::Add,
            Arith::SubI => IntOp::Sub,
            Arith::MulI => IntOp::Mul,
            Arith::MinSI => IntOp::Min,
            Arith::MaxSI => IntOp::Max,
            Arith::MinUI => IntOp::MinUnsigned,
            Arith::MaxUI if natural => IntOp::Max,
            Arith::DivUI | Arith::DivSI | Arith::FloorDivSI if natural => IntOp::DivUnsigned,
            Arith::CeilDivUI | Arith::CeilDivSI if natural && b.min() > 0 => {
                return Known::between(a.min() / b.max(), (a.max() as u64).div_ceil(b.min() as u64) as i64);
            }
            Arith::RemSI if natural => IntOp::RemUnsigned,
            Arith::RemUI if b.min() >= 0 => return Abstract.rem(a.zero_extended(bits), b),
            Arith::ShlI if shifts => IntOp::ShiftLeft,
            Arith::ShrSI if shifts && natural => IntOp::ShiftRightUnsigned,
            Arith::ShrUI if shifts => return Abstract.shr(a.zero_extended(bits), b),
            _ => return any,
        };
        Known::apply(int_op, a, b)
    }
}

fn compare(predicate: IntPredicate, a: Known, b: Known) -> Known {
    use IntPredicate::*;
    let holds = match predicate {
        Eq | Ne => Abstract.equal(a, b),
        Slt | Sge => Abstract.less(a, b),
        Sgt | Sle => Abstract.less(b, a),
        Ult | Uge => Abstract.less_unsigned(a, b),
        Ugt | Ule => Abstract.less_unsigned(b, a),
    };
    if matches!(predicate, Ne | Sge | Sle | Uge | Ule) { Abstract.not(holds) } else { holds }
}

fn refined(known: Known, fact: IntFact) -> Known {
    match fact {
        IntFact::Equals(value) => value.into(),
        IntFact::MultipleOf(divisor) => known.congruent(0, divisor.into()),
        _ => known,
    }
}

fn any_of(value: Value<'_>) -> Known {
    value
        .ty()
        .element()
        .filter(|element| !element.is_float())
        .map_or(Known::ANY, |element| Known::of_width(element.bits()))
}

/// Whether `value` is an argument of its kernel.
pub fn is_argument(value: Value<'_>) -> bool {
    value.defining_op().is_none() && value.block().and_then(Block::parent_op).is_some_and(|op| op.name() == "func.func")
}
