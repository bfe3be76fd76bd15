//! Finds the factors that are loaded from shared memory, and that the tensor cores can as well read there.

use std::iter::successors;

use mgpu_dialect::{
    WARPGROUP_LANES,
    attributes::DimKind,
    ir::{Op, Space, Value},
    ops::{Alloc, Kind, Load, Ring, Synchronises, Upstream},
};
use mgpu_layout::{Abstract, Arithmetic};

use super::Selector;
use crate::{
    analysis::{Product, SharedView, Trace, in_block_of, order_of, shape_of, slice_offsets, touches},
    rewrite::{view_at, view_transposed},
};

/// This many ops may stand between a load and its product.
const MOST_BETWEEN: usize = 2000;

/// A load, and the ops that make a factor of it.
pub type Loaded<'m> = (Load<'m>, Vec<Op<'m>>);

/// The load that factor `side` of `product` can be read in place of.
pub fn view_of<'m>(selector: &Selector<'_, 'm>, product: Product<'m>, side: usize) -> Option<Loaded<'m>> {
    let (factor, size) = (product.factors[side], product.size());
    let (load, chain) = factor.load()?;
    let shared = SharedView::of(load.view(), &selector.intervals.borrow())?;
    let whole = shared.indexer.dims.iter().map(|dim| dim.is_whole(&Abstract)).chain([shared.indexer.present]);
    let (padded, is_inside) =
        (size.padded(), Abstract.all(whole) == 1.into() && shared.indexer.misplaced.is == 0.into());
    let is_unpadded =
        padded.depth == size.depth && if side == 0 { padded.rows == size.rows } else { padded.columns == size.columns };
    let is_readable = product.can_read_in_place(side, &selector.intervals.borrow());
    (is_inside && is_unpadded && is_readable && is_unchanged(selector, shared.buffer, load.0, product.contract.0))
        .then_some((load, chain))
}

/// Whether `buffer` has the same contents at `user` as at `load`.
fn is_unchanged<'m>(selector: &Selector<'_, 'm>, buffer: Alloc<'m>, load: Op<'m>, user: Op<'m>) -> bool {
    let (root, kernel) = (buffer.0.result(0), selector.kernel);
    let users: Vec<_> = root.uses().into_iter().map(|(user, _)| user).collect();
    if buffer.over().is_some() || users.iter().any(|&user| Alloc::of(user).is_some()) {
        return false;
    }
    let ring = users.iter().copied().find_map(Ring::of).map(|ring| ring.0.result(0));
    let is_shared = !buffer.private() && (kernel.threads() > WARPGROUP_LANES || kernel.cluster_size() > 1);
    let changes = |op: Op<'m>| {
        let kind = Kind::of(op);
        let may_be_it = |view: Value<'m>| {
            view.ty().as_ref().is_none_or(|ty| ty.space == Space::Shared)
                && Trace::of(view).is_none_or(|trace| trace.root == root)
        };
        match kind {
            Kind::RingFill(_) | Kind::RingAcquire(_) | Kind::RingRelease(_) => ring == Some(op.operand(0)),
            _ if ring.is_none() && is_shared && kind.sync().contains(&Synchronises::Releases) => true,
            _ => touches(op).iter().any(|touch| touch.effect.writes && may_be_it(touch.through)),
        }
    };
    let Some(last) = in_block_of(load, user) else { return false };
    let between = successors(load.next(), |op| op.next()).take_while(|&op| op != last).chain([last]);
    let mut between = between.flat_map(Op::with_descendants);
    !between.by_ref().take(MOST_BETWEEN).any(changes) && between.next().is_none()
}

impl<'m> Selector<'_, 'm> {
    /// The view that has the elements of the factor's vector.
    pub(super) fn view_for(&self, (load, chain): &Loaded<'m>) -> Value<'m> {
        chain.iter().fold(load.view(), |view, &op| {
            let (shape, result) = (shape_of(view), op.result(0).shape());
            match Kind::of(op) {
                Kind::Upstream(Upstream::Transpose) => view_transposed(self.e, view, &order_of(op)),
                Kind::Upstream(Upstream::ExtractSlice) => self.slice(view, &slice_offsets(op, shape.len()), &result),
                Kind::Upstream(Upstream::Extract) => {
                    let positions = op.attribute("static_position").and_then(|it| it.as_integers()).unwrap_or_default();
                    positions.into_iter().fold(view, |view, position| view_at(self.e, view, self.constant(position)))
                }
                _ => {
                    let dims = shape.iter().map(|&extent| if extent == 1 { DimKind::At } else { DimKind::All });
                    self.view(view, dims.collect(), &vec![self.constant(0); shape.len() - result.len()], &result)
                }
            }
        })
    }
}
