//! What depends on who executes an op: a block, a warpgroup, a warp or each lane. A helper is checked for each that calls it.

use mgpu_layout::MAX_REGISTERS_PER_VALUE;
use rustc_hash::FxHashSet;

use super::{Errors, Verdict, calls::CallGraph, types};
use crate::{
    Element, Function, Semantics, WARPGROUP_LANES,
    ir::{Block, Op, Space, Type, Value},
    ops::{Kind, Level},
};

/// Narrow elements may be unpacked, each into a register of its own.
pub(super) const MAX_ELEMENTS_PER_LANE: i64 = 2048;
/// The most warpgroups that share a tile of block code.
const BLOCK_WARPGROUPS: i64 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Executor {
    semantics: Semantics,
    whole_warpgroups: bool,
    /// Within `mgpu.each_warp`.
    single_warp: bool,
    /// How many warpgroups' registers a value may fill.
    holders: i64,
}

pub(super) fn check(graph: &CallGraph<'_>, errors: &mut Errors) {
    let mut seen = FxHashSet::default();
    let mut walk = Walk { errors, sized: FxHashSet::default(), refused: FxHashSet::default() };
    for (position, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.function.is_kernel()) {
        let kernel = node.function;
        let executor = Executor {
            semantics: kernel.semantics(),
            whole_warpgroups: kernel.block().is_some() && kernel.threads() % WARPGROUP_LANES == 0,
            single_warp: false,
            holders: if kernel.has_block_tiles() { BLOCK_WARPGROUPS } else { 1 },
        };
        let mut pending = vec![(position, None)];
        while let Some((position, call)) = pending.pop() {
            let node = &graph.nodes[position];
            if let Some(call) = call
                && let Err(error) = check_declared(call, node.function, executor.semantics)
            {
                walk.errors.push(error);
            } else if seen.insert((position, executor)) {
                walk.op(node.function.0, executor, call);
                pending.extend(node.calls.iter().rev().map(|call| (call.callee, Some(call.op))));
            }
        }
    }
    // Upstream's passes fold the vectors of a helper that nothing calls, too.
    let reached: FxHashSet<_> = seen.into_iter().map(|(position, _)| position).collect();
    let unreached = graph.nodes.iter().enumerate().filter(|(position, _)| !reached.contains(position));
    let has_blocks = graph.nodes.iter().any(|node| node.function.has_block_tiles());
    let lanes = WARPGROUP_LANES * if has_blocks { BLOCK_WARPGROUPS } else { 1 };
    for op in unreached.flat_map(|(_, node)| node.function.0.descendants()) {
        let per_lane = |ty: Type<'_>| (ty.element_count() as u64).div_ceil(lanes as u64) as i64;
        errors.record(op.result_types().into_iter().try_for_each(|ty| check_registers(op, ty, per_lane(ty))));
    }
}

fn check_declared(call: Op<'_>, helper: Function<'_>, semantics: Semantics) -> Verdict {
    require!(
        call,
        !helper.0.has(Function::SEMANTICS) || helper.semantics() == semantics,
        "`@{}` is declared with {} semantics, and is called under {} semantics",
        helper.name(),
        helper.semantics().name(),
        semantics.name()
    );
    Ok(())
}

struct Walk<'e, 'm> {
    errors: &'e mut Errors,
    /// A type is looked at once in each kind of code.
    sized: FxHashSet<(Type<'m>, Executor)>,
    refused: FxHashSet<Op<'m>>,
}

impl<'m> Walk<'_, 'm> {
    /// `call` is how the function around `op` was reached.
    fn op(&mut self, op: Op<'m>, executor: Executor, call: Option<Op<'m>>) {
        let kind = Kind::find(op);
        let inner = match kind {
            Some(Kind::Inline(_)) => Executor { semantics: Semantics::Lane, ..executor },
            Some(Kind::EachWarp(_)) => Executor { single_warp: true, ..executor },
            _ => executor,
        };
        let blocks = op.blocks();
        let verdict = kind
            .map_or(Ok(()), |kind| check_level(op, kind, executor))
            .and_then(|()| self.values(op, op.results(), executor))
            .and_then(|()| self.values(op, blocks.iter().copied().flat_map(Block::arguments), inner));
        if let Err(error) = verdict
            && self.refused.insert(op)
        {
            self.errors.push(match call {
                Some(call) => error.note(call.source_location(), "called from here"),
                None => error,
            });
        }
        blocks.into_iter().flat_map(Block::ops).for_each(|op| self.op(op, inner, call));
    }

    fn values(&mut self, op: Op<'m>, values: impl IntoIterator<Item = Value<'m>>, executor: Executor) -> Verdict {
        for ty in values.into_iter().map(Value::ty).filter(|&ty| self.sized.insert((ty, executor))) {
            let count = (ty.element_count() as u64).div_ceil(executor.holders as u64);
            if executor.semantics == Semantics::Lane {
                check_registers(op, ty, count as i64)?;
                continue;
            }
            check_registers(op, ty, count.div_ceil(WARPGROUP_LANES as u64) as i64)?;
            let is_local = ty.as_pointer().or(ty.as_ref().map(|ty| ty.space)) == Some(Space::Local);
            require!(op, !is_local && (!types::is_llvm(ty) || ty.as_pointer().is_some()), "`{ty}` is a type of lane code";
                "use it within `mgpu.inline`");
        }
        Ok(())
    }
}

fn check_level(op: Op<'_>, kind: Kind<'_>, executor: Executor) -> Verdict {
    let name = op.name();
    match executor.semantics {
        Semantics::Block => require!(op, kind.suits_blocks(),
            "`{name}` depends on how a block's threads share the work, which the compiler chooses under block semantics";
            format!("remove it, or give the kernel `mgpu.semantics = {:?}`", if kind.level() == Level::Lane { "lane" } else { "warpgroup" })),
        Semantics::Warpgroup => require!(op, kind.level() != Level::Lane,
            "`{name}` is lane-level, and this is warpgroup code";
            "put it within `mgpu.inline`, or give the kernel `mgpu.semantics = \"lane\"`"),
        Semantics::Lane => require!(op, kind.level() != Level::Warpgroup,
            "`{name}` is warpgroup-level, and this is lane code";
            "it belongs in a kernel with `mgpu.semantics = \"warpgroup\"`, outside `mgpu.inline`"),
    }
    require!(op, executor.whole_warpgroups || !matches!(kind, Kind::WarpgroupBarrier(_)),
        "`{name}` needs a block of whole warpgroups";
        format!("make `mgpu.threads` a multiple of {WARPGROUP_LANES}, or use `gpu.barrier`"));
    if executor.single_warp { check_in_warp(op, kind, executor.semantics) } else { Ok(()) }
}

fn check_in_warp(op: Op<'_>, kind: Kind<'_>, semantics: Semantics) -> Verdict {
    let suits = match semantics {
        Semantics::Lane => {
            !kind.is_block_barrier() && !matches!(kind, Kind::WarpgroupBarrier(_) | Kind::ClusterBarrier(_))
        }
        _ => {
            if let Some(tile) = op.operands().into_iter().chain(op.results()).find(|value| value.ty().is_vector()) {
                let message = format!("`{}` has a tile, `{}`, in code that single warps run", op.name(), tile.ty());
                return Err(op
                    .error(message)
                    .help("a tile is spread over four warps: use scalars, or an asynchronous copy"));
            }
            kind.suits_warps()
        }
    };
    require!(op, suits, "`{}` needs the whole warpgroup, and single warps run this code", op.name();
        "move it out of `mgpu.each_warp`");
    Ok(())
}

/// Refuses a vector of which each lane would hold `elements`, if they are too many.
pub(super) fn check_registers(op: Op<'_>, ty: Type<'_>, elements: i64) -> Verdict {
    let Some(element) = ty.element().filter(|_| ty.is_vector()) else { return Ok(()) };
    // The positions of a take or a gather have the shape of its result, and so must fit whenever that does.
    let bits = if element == Element::Index { 32 } else { element.bits() };
    let registers = (elements as u128 * u128::from(bits)).div_ceil(32);
    let at_least = if ty.element_count() == i64::MAX { "over " } else { "" };
    require!(op, registers <= MAX_REGISTERS_PER_VALUE as u128 && elements <= MAX_ELEMENTS_PER_LANE,
        "`{ty}` is too large for the registers: each lane would hold {at_least}{elements} elements in {registers} \
         registers, and the limits are {MAX_ELEMENTS_PER_LANE} and {MAX_REGISTERS_PER_VALUE}";
        "work on smaller tiles, in a loop or in more blocks");
    Ok(())
}
