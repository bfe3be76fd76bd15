//! Whether TMA can make a copy, and whether the tensor cores can read a factor where it is.
//!
//! Invariant: the answers hold for every launch with the kernel's facts, and asking changes nothing.
//!
//! ```mlir
//! %tile = mgpu.index %x, %i {tile, all}    // rows of stride 1, 16-byte aligned: one box
//! mgpu.async_load %tile, %buffer, ...
//! ```

use mgpu_dialect::{
    Function,
    attributes::{AtomicKind, ClusterAxes},
    ir::{Constant, Op, Space, Value},
    ops::Kind,
};
use mgpu_layout::{Abstract, Arithmetic, Chain, Known, PanelLayout, TmaCopy, TmaPlan};

use super::{Intervals, SharedView, Tensor, shape_of};

/// A copy of any kind, or a part of one.
#[derive(Clone, Copy)]
pub struct Transfer<'m> {
    pub op: Op<'m>,
    pub from: Value<'m>,
    /// A prefetch has none.
    pub to: Option<Value<'m>>,
    pub fill: Option<Value<'m>>,
    pub clip: bool,
    pub reduce: Option<AtomicKind>,
    pub multicast: Option<ClusterAxes>,
}

impl<'m> Transfer<'m> {
    pub fn between(op: Op<'m>, from: Value<'m>, to: Option<Value<'m>>) -> Self {
        Self { op, from, to, fill: None, clip: false, reduce: None, multicast: None }
    }

    pub fn of(op: Op<'m>) -> Option<Self> {
        let plain = || Self::between(op, op.operand(0), op.get_operand(1));
        match Kind::of(op) {
            Kind::Copy(copy) => Some(Self { fill: copy.fill(), clip: copy.clip(), ..plain() }),
            Kind::AsyncLoad(load) => Some(Self { fill: load.fill(), multicast: load.multicast(), ..plain() }),
            Kind::AsyncStore(store) => Some(Self { clip: store.clip(), reduce: store.reduce(), ..plain() }),
            Kind::Prefetch(_) => Some(plain()),
            _ => None,
        }
    }

    pub fn stores(&self) -> bool {
        self.from.ty().as_ref().is_some_and(|ty| ty.space == Space::Shared)
    }

    pub fn check_fill(&self) -> Result<(), &'static str> {
        let is_zero = self.fill.is_none_or(|fill| fill.as_constant() == Some(Constant::Splat(0)));
        if is_zero { Ok(()) } else { Err("the fill is not a constant zero") }
    }

    pub fn shared(&self) -> Option<Value<'m>> {
        if self.stores() { Some(self.from) } else { self.to }
    }
}

/// How TMA would make a copy.
pub struct Choice<'m> {
    pub tensor: Tensor<'m>,
    pub tiling: PanelLayout,
    pub plan: TmaPlan,
}

/// How TMA makes a copy, or why it cannot. `panel` overrides the tiling that the buffer has.
pub fn plan_tma<'m>(
    kernel: Function<'m>,
    intervals: &Intervals<'m>,
    copy: &Transfer<'m>,
    panel: Option<i64>,
) -> Result<Choice<'m>, &'static str> {
    let (shape, element, stores) = (shape_of(copy.from), copy.from.element(), copy.stores());
    let (global_guarded, shared_guarded) = match stores {
        true => (copy.clip, copy.fill.is_some()),
        false => (copy.fill.is_some() || copy.to.is_none(), copy.clip),
    };
    let (tiling, shared) = match copy.shared() {
        Some(view) => {
            let view = SharedView::of(view, intervals);
            let view = view
                    .ok_or("the shared view is gathered, reshaped or a peer's, or has passed through control flow or too many views")?;
            (view.tiling(panel.unwrap_or(view.buffer.tiling().unwrap_or(0) as i64)), view.indexer)
        }
        None => {
            let extents: Vec<_> = shape.iter().copied().map(Known::from).collect();
            (PanelLayout::new(&shape, element.stored_bits().into(), 0), Chain::whole(&extents).indexer)
        }
    };
    let tiling = tiling.filter(|_| !shape.contains(&0)).ok_or("its rows are no whole bytes")?;
    let whole = Abstract.all(shared.dims.iter().map(|dim| dim.is_whole(&Abstract)).chain([shared.present]));
    if shared_guarded && whole != 1.into() {
        return Err("the shared view may overhang");
    }
    if !stores {
        copy.check_fill()?;
    }
    if copy.reduce.is_some_and(|kind| !kind.suits_tma(element)) {
        return Err("it has no such reduction for this type");
    }
    let global = copy.to.filter(|_| stores).unwrap_or(copy.from);
    let peers = copy.multicast.map_or(1, |axes| axes.blocks(kernel.cluster()));
    // Peers would have to agree on the branch, and TMA's sums are atomic only towards one another.
    let may_branch = peers == 1 && copy.reduce.is_none() && !kernel.0.has(Function::NO_COPY_FALLBACK);
    let tensor = Tensor::of(global, [global_guarded, may_branch], &kernel.facts(), intervals)?;
    let request = TmaCopy {
        shape: &shape,
        address: tensor.address,
        tensor: &tensor.dims,
        tiling: &tiling,
        shared: &shared,
        stores,
        peers: if kernel.target().limits().multicast { peers } else { 1 },
    };
    Ok(Choice { plan: request.plan()?, tensor, tiling })
}

/// Whether operand `position` of a `wgmma` can be read where it is. `panel` overrides the buffer's tiling.
pub fn reads_in_place<'m>(
    intervals: &Intervals<'m>,
    wgmma: Op<'m>,
    position: usize,
    panel: Option<i64>,
) -> Result<(), &'static str> {
    let view = SharedView::of(wgmma.operand(position), intervals);
    let view =
        view.ok_or("it is gathered, reshaped or a peer's, or has passed through control flow or too many views")?;
    let tiling = view
        .tiling(panel.unwrap_or(view.buffer.tiling().unwrap_or(0) as i64))
        .expect("whole bytes, in panels that fit");
    tiling.descriptor(&view.indexer, 1 - position).map(drop)
}
