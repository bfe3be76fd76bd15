//! Which dimensions of the refs that pass through `scf` ops and selects may be gathered, and so travel with positions.

use mgpu_dialect::{
    Function,
    attributes::DimKind,
    ir::{Op, Value},
    ops::{Index, Join, Kind, Upstream, View, joins},
};
use rustc_hash::FxHashMap;

use crate::analysis::MergedView;

/// A bit for each dimension.
type Dims = u32;

#[derive(Default)]
pub(super) struct Gathered<'m> {
    dims: FxHashMap<Value<'m>, Dims>,
    /// For each operand that goes into a join, what it becomes.
    targets: FxHashMap<(Op<'m>, usize), Vec<Value<'m>>>,
}

impl<'m> Gathered<'m> {
    pub(super) fn of_kernel(kernel: Function<'m>) -> Self {
        let (mut found, ops) = (Self::default(), kernel.0.descendants());
        let gathers = |&op: &Op<'m>| match View::of(op) {
            Some(_) => Some(MergedView::of(op.result(0)).gathers().into_iter().fold(0, |dims, (d, _)| dims | 1 << d)),
            None => Index::of(op).map(|index| after_index(index, 0)),
        };
        let mut pending: Vec<_> =
            ops.iter().filter_map(|op| Some((gathers(op).filter(|&dims| dims != 0)?, op.result(0)))).collect();
        for &op in ops.iter().filter(|_| !pending.is_empty()) {
            let select = (Kind::of(op) == Kind::Upstream(Upstream::Select))
                .then(|| Join { targets: op.results(), sources: vec![(op, 1), (op, 2)] });
            for Join { targets, sources } in joins(op).into_iter().chain(select) {
                found.targets.extend(sources.into_iter().map(|source| (source, targets.clone())));
            }
        }
        while let Some((dims, value)) = pending.pop() {
            let known = found.dims.entry(value).or_default();
            if dims & !*known == 0 {
                continue;
            }
            *known |= dims;
            for (user, position) in value.uses() {
                match found.targets.get(&(user, position)) {
                    Some(targets) => pending.extend(targets.iter().map(|&target| (dims, target))),
                    None => pending.extend(after_view(user, dims).map(|dims| (dims, user.result(0)))),
                }
            }
        }
        found
    }

    /// Each gathered dimension of `target` that has a static extent, with that.
    pub(super) fn of(&self, target: Value<'m>) -> Vec<(usize, i64)> {
        let Some(dims) = self.dims.get(&target) else { return Vec::new() };
        let extents = target.ty().as_ref().expect("a verified ref").extents.into_iter().enumerate();
        extents
            .filter_map(|(d, extent)| Some((d, extent.filter(|&extent| extent > 0 && dims >> d & 1 == 1)?)))
            .collect()
    }

    /// The same for what an operand becomes.
    pub(super) fn of_operand(&self, user: Op<'m>, position: usize) -> Vec<(usize, i64)> {
        self.targets.get(&(user, position)).map_or(Vec::new(), |targets| self.of(targets[0]))
    }
}

fn after_index(index: Index<'_>, dims: Dims) -> Dims {
    let kept = index.dims().0.into_iter().enumerate().filter(|&(_, kind)| kind != DimKind::At);
    bits(kept.map(|(d, kind)| kind == DimKind::Gather || dims >> d & 1 == 1))
}

fn after_view(op: Op<'_>, dims: Dims) -> Option<Dims> {
    Some(match Kind::of(op) {
        Kind::Index(index) => after_index(index, dims),
        Kind::Reinterpret(_) | Kind::Upstream(Upstream::CastRef) => dims,
        Kind::Upstream(Upstream::TransposeRef) => {
            bits(op.attribute("permutation")?.as_projection()?.into_iter().map(|d| dims >> d & 1 == 1))
        }
        // A gathered dimension keeps its extent, and has no static stride.
        Kind::Reshape(reshape) => {
            let (from, to) = (reshape.source().ty().as_ref()?, op.result(0).ty().as_ref()?);
            let is_gathered = |extent| (0..from.rank()).any(|d| dims >> d & 1 == 1 && from.extents[d] == extent);
            bits(to.extents.into_iter().zip(to.strides).map(|(extent, stride)| stride.is_none() && is_gathered(extent)))
        }
        _ => return None,
    })
}

fn bits(flags: impl Iterator<Item = bool>) -> Dims {
    flags.enumerate().fold(0, |dims, (d, flag)| dims | Dims::from(flag) << d)
}
