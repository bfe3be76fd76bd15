//! Which accesses of a block may run before which, and may touch the same memory.
//!
//! Invariant: the answers err towards a conflict. Trips of an `mgpu.independent` loop have none in global memory.
//!
//! ```mlir
//! scf.for ... {
//!   %v = mgpu.load %x     // the store of an earlier trip may come first
//!   mgpu.store %v, %y     // and counts, unless the arguments are disjoint
//! }
//! ```

use mgpu_dialect::{
    Function,
    ir::{Op, Space, Value},
    ops::{Arith, For, Kind},
};
use mgpu_layout::Step;
use rustc_hash::FxHashMap;

use super::{Origins, Trace, is_argument, is_defined_within, is_loop, touches};
use crate::ints::Int;

/// Whether `op` is a loop whose trips may depend on each other through global memory.
pub fn repeats(op: Op<'_>) -> bool {
    is_loop(op) && !op.has(For::INDEPENDENT)
}

/// Where ops stand in the text.
pub struct Positions<'m>(FxHashMap<Op<'m>, (usize, usize)>);

impl<'m> Positions<'m> {
    /// `ops` has each op before those of its regions.
    pub fn of(ops: &[Op<'m>]) -> Self {
        let mut spans: FxHashMap<_, _> = ops.iter().zip(0..).map(|(&op, start)| (op, (start, start + 1))).collect();
        for op in ops.iter().rev() {
            let end = spans[op].1;
            op.parent().and_then(|parent| spans.get_mut(&parent)).into_iter().for_each(|span| span.1 = span.1.max(end));
        }
        Self(spans)
    }

    pub fn start(&self, op: Op<'m>) -> usize {
        self.0[&op].0
    }

    /// After the op and all that it holds.
    pub fn end(&self, op: Op<'m>) -> usize {
        self.0[&op].1
    }

    /// Every op that may run before `op`, or before a later trip's `op`, starts before this.
    fn horizon(&self, op: Op<'m>) -> usize {
        op.ancestors().filter(|&outer| repeats(outer)).last().map_or(self.start(op), |outer| self.end(outer))
    }

    pub fn may_precede(&self, earlier: Op<'m>, later: Op<'m>) -> bool {
        self.start(earlier) < self.horizon(later)
    }
}

/// The memory that a ref may lie in: a shared buffer with its overlays, one argument, or any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Region<'m> {
    Root(Value<'m>),
    Arguments,
}

/// An access to one region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access<'m> {
    pub op: Op<'m>,
    pub view: Value<'m>,
    pub region: Region<'m>,
    pub writes: bool,
}

impl Access<'_> {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.region == other.region && (self.writes || other.writes)
    }

    pub fn is_global(&self) -> bool {
        self.view.ty().as_ref().is_none_or(|ty| ty.space == Space::Global)
    }
}

pub struct Precedence<'m> {
    pub positions: Positions<'m>,
    origins: Origins<'m>,
    is_disjoint: bool,
    first_writes: FxHashMap<Region<'m>, Op<'m>>,
    /// The first op after which another warpgroup's writes count, and the first after which another block's do.
    first_barrier: Option<Op<'m>>,
    first_acquire: Option<Op<'m>>,
}

impl<'m> Precedence<'m> {
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        let ops = kernel.0.descendants();
        let first = |test: fn(Kind<'m>) -> bool| ops.iter().copied().find(|&op| test(Kind::of(op)));
        let mut precedence = Self {
            positions: Positions::of(&ops),
            origins: Origins::of_kernel(kernel),
            is_disjoint: kernel.facts().disjoint,
            first_writes: FxHashMap::default(),
            // The barriers of block code only keep its program order.
            first_barrier: first(|kind| kind.is_block_barrier() || kind.awaited_barriers().is_some())
                .filter(|_| !kernel.has_block_tiles()),
            first_acquire: first(Kind::acquires),
        };
        for op in ops {
            for write in precedence.accesses(op).into_iter().filter(|access| access.writes) {
                precedence.first_writes.entry(write.region).or_insert(op);
            }
        }
        precedence
    }

    /// Those of `op` itself.
    pub fn accesses(&self, op: Op<'m>) -> Vec<Access<'m>> {
        let region = |root: Value<'m>| match is_argument(root) {
            true if self.is_disjoint => Region::Root(root),
            true => Region::Arguments,
            false => Region::Root(
                std::iter::successors(Some(root), |it| it.defining_op()?.get_operand(0)).last().unwrap_or(root),
            ),
        };
        let each = touches(op).into_iter().flat_map(|touch| {
            let access =
                move |root| Access { op, view: touch.through, region: region(root), writes: touch.effect.writes };
            self.origins.roots(touch.through).into_iter().map(access)
        });
        each.collect()
    }

    /// Whether `op` would read the same at any earlier point of its block's run, or else why not.
    pub fn may_read_early(&self, op: Op<'m>) -> Result<(), &'static str> {
        let precedes = |other: Option<Op<'m>>| other.is_some_and(|other| self.positions.may_precede(other, op));
        if precedes(self.first_acquire) {
            return Err("it may follow a wait for another block");
        }
        for read in self.accesses(op).into_iter().filter(|access| !access.writes) {
            let write = self.first_writes.get(&read.region).copied();
            if !read.is_global() {
                return Err("its address depends on shared memory");
            }
            if precedes(write) || write.is_some() && precedes(self.first_barrier) {
                return Err(match read.region {
                    Region::Root(_) => "the kernel may write its array first",
                    Region::Arguments => "the kernel may store first, and its arguments may overlap",
                });
            }
        }
        Ok(())
    }
}

/// Whether no two elements of `view` are the same element of its array.
pub fn is_injective(view: Value<'_>) -> bool {
    Trace::of(view).is_some_and(|trace| trace.links.iter().flatten().all(has_a_step))
}

fn has_a_step(link: &Step<Int<'_>>) -> bool {
    !matches!(link, Step::Slice { step, .. } if constant(*step).is_none_or(|step| step == 0))
}

fn constant(int: Int<'_>) -> Option<i64> {
    match int {
        Int::Constant(value) => Some(value),
        Int::Value(value) => value.as_integer(),
    }
}

/// Whether `view` shares no element between any two trips of `the_loop`, because the counter moves it on by its length.
pub fn moves_on<'m>(view: Value<'m>, the_loop: Op<'m>) -> bool {
    let (Some(repeat), Some(trace)) = (For::of(the_loop), Trace::of(view)) else { return false };
    let is_fixed = |link: &Step<Int<'m>>| {
        let mut fixed = has_a_step(link);
        link.map(|int| fixed &= int.as_value().is_none_or(|value| !is_made_in(value, the_loop)));
        fixed
    };
    let advances = |link: &Step<Int<'m>>| {
        let (position, length) = match *link {
            Step::At(position) | Step::Tile { number: position, .. } => (position, Some(1)),
            Step::Slice { start, step, length } => (start, constant(length).filter(|_| constant(step) == Some(1))),
        };
        let distance = position.as_value().and_then(|position| advance(position, repeat, 8));
        distance.zip(length).is_some_and(|(distance, length)| distance.abs() >= length.max(1))
    };
    trace.links.iter().any(|links| links.iter().find(|link| !is_fixed(link)).is_some_and(advances))
}

/// Whether `value` is made anew in each trip. Constants are not.
pub fn is_made_in<'m>(value: Value<'m>, the_loop: Op<'m>) -> bool {
    value.as_constant().is_none() && is_defined_within(value, the_loop)
}

/// What each trip adds to the `index` `value`, followed through at most `depth` ops. Small steps cannot wrap around.
fn advance<'m>(value: Value<'m>, repeat: For<'m>, depth: usize) -> Option<i64> {
    if !is_made_in(value, repeat.0) {
        return Some(0);
    }
    let total = match Arith::defining(value) {
        _ if value == repeat.counter() => repeat.step().as_integer(),
        Some((arith, op)) if depth > 0 => {
            let of = |i| advance(op.operand(i), repeat, depth - 1);
            let scaled = |i: usize| of(i)?.checked_mul(op.operand(1 - i).as_integer()?);
            match arith {
                Arith::AddI => Some(of(0)? + of(1)?),
                Arith::SubI => Some(of(0)? - of(1)?),
                Arith::MulI => scaled(0).or_else(|| scaled(1)),
                _ => None,
            }
        }
        _ => None,
    };
    total.filter(|total| total.unsigned_abs() < 1 << 20)
}
