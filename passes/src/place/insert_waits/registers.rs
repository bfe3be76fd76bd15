//! Follows a vector's registers through control flow, and through the ops that only rename them.

use mgpu_dialect::{
    ir::{Block, Op, Value},
    ops::{Arith, Kind, Upstream, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::is_loop;

/// How vectors pass through control flow.
#[derive(Default)]
pub struct Carried<'m> {
    sources: FxHashMap<Value<'m>, Vec<(Op<'m>, usize)>>,
    targets: FxHashMap<(Op<'m>, usize), Vec<Value<'m>>>,
}

impl<'m> Carried<'m> {
    pub fn among(ops: &[Op<'m>]) -> Self {
        let mut carried = Self::default();
        for join in ops.iter().flat_map(|&op| joins(op)) {
            carried.sources.extend(join.targets.iter().map(|&target| (target, join.sources.clone())));
            carried.targets.extend(join.sources.iter().map(|&source| (source, join.targets.clone())));
        }
        carried
    }

    /// Whether on some path another op uses the registers of this operand, under any of their names.
    pub fn may_have_been_read(&self, user: Op<'m>, position: usize) -> bool {
        let (mut seen, mut uses) = (FxHashSet::default(), vec![(user, position)]);
        while let Some(used @ (user, position)) = uses.pop() {
            let value = user.operand(position);
            if !value.ty().is_vector() || value.as_constant().is_some() || !seen.insert(used) {
                continue;
            }
            if value.uses().into_iter().any(|other| other != used && !exclude_each_other(other.0, user)) {
                return true;
            }
            match (self.sources.get(&value), value.defining_op().map(|op| (op, Kind::of(op)))) {
                (Some(sources), _) => uses.extend(sources),
                (None, Some((_, Kind::Wgmma(_))) | None) => {}
                (None, Some((wait, Kind::WgmmaWait(_)))) => uses.push((wait, value.position())),
                // Lane code may hand an operand back.
                (None, Some((op, Kind::Inline(_)))) => {
                    let is_alike = |&i: &usize| op.operand(i).ty().element_count() >= value.ty().element_count();
                    uses.extend((0..op.operand_count()).filter(is_alike).map(|i| (op, i)));
                }
                (None, Some((op, _))) => {
                    uses.extend((0..op.operand_count()).filter(|_| !computes_anew(op)).map(|i| (op, i)))
                }
            }
        }
        false
    }

    /// The ops that write the registers of `values`. An op that only renames registers leaves them those of its
    /// operands, so the ops that write those count too.
    pub fn writers(&self, mut values: Vec<Value<'m>>) -> Vec<Op<'m>> {
        let (mut seen, mut writers) = (FxHashSet::default(), Vec::new());
        while let Some(value) = values.pop() {
            match (self.sources.get(&value), value.defining_op().map(|op| (op, Kind::of(op)))) {
                _ if !value.ty().is_vector() || !seen.insert(value) => {}
                (Some(sources), _) => values.extend(sources.iter().map(|&(user, position)| user.operand(position))),
                (None, Some((_, Kind::Wgmma(earlier)))) => values.push(earlier.accumulator()),
                (None, Some((_, Kind::WgmmaWait(_) | Kind::Upstream(Upstream::Constant))) | None) => {}
                (None, Some((writer, _))) => {
                    writers.push(writer);
                    values.extend(writer.operands().into_iter().filter(|_| !computes_anew(writer)));
                }
            }
        }
        writers
    }

    /// The earliest points at which a later trip may give `value` new contents: the start of a block that makes
    /// it, or a loop that carries it.
    pub fn first_writes(&self, value: Value<'m>) -> Vec<Op<'m>> {
        let (mut seen, mut values, mut places) = (FxHashSet::default(), vec![value], Vec::new());
        while let Some(value) = values.pop() {
            let maker = value.defining_op().or_else(|| value.block()?.parent_op()).expect("a kernel");
            match self.sources.get(&value) {
                _ if !value.ty().is_vector() || value.as_constant().is_some() || !seen.insert(value) => {}
                Some(_) if value.defining_op().is_none() => places.push(maker),
                Some(sources) => values.extend(sources.iter().map(|&(user, position)| user.operand(position))),
                None => {
                    places.extend(maker.block().and_then(Block::first_op).filter(|&first| !is_loop(first)));
                    places.push(maker);
                    values.extend(maker.operands().into_iter().filter(|_| !computes_anew(maker)));
                }
            }
        }
        places
    }

    /// The values that `sum` becomes, if on some path no op takes it. LLVM then takes its registers to be free.
    pub fn dropped(&self, sum: Value<'m>) -> Option<Vec<Value<'m>>> {
        let (mut all, mut next, mut is_dropped) = (vec![sum], 0, false);
        while let Some(&value) = all.get(next) {
            let uses = value.uses();
            is_dropped |= uses.iter().all(|(user, _)| user.block() != value.block());
            let targets: Vec<_> = uses.iter().filter_map(|used| self.targets.get(used)).flatten().collect();
            for &target in targets {
                if !all.contains(&target) {
                    all.push(target);
                }
            }
            next += 1;
        }
        is_dropped.then_some(all)
    }
}

/// Whether the two are in different arms of one branch.
fn exclude_each_other<'m>(a: Op<'m>, b: Op<'m>) -> bool {
    let blocks = |op: Op<'m>| [op].into_iter().chain(op.ancestors()).filter_map(Op::block);
    let is_arm = |block: &Block<'m>| block.parent_op().is_some_and(|around| !is_loop(around));
    blocks(a).filter(is_arm).any(|own| blocks(b).any(|other| other != own && other.parent_op() == own.parent_op()))
}

fn computes_anew(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Upstream(Upstream::Arith(arith)) => arith != Arith::Bitcast,
        Kind::Convert(convert) => convert.sum(),
        Kind::Inline(_) => {
            let yielded = op.body().last_op().expect("a terminator").operands();
            yielded.into_iter().all(|value| value.defining_op().is_some_and(computes_anew))
        }
        kind => matches!(kind, Kind::Saturate(_) | Kind::Upstream(Upstream::Assembly)),
    }
}
