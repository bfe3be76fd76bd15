//! Copies: by the copy engine where it can make them, and otherwise by ordinary accesses that complete in the same way.

use mgpu_dialect::{
    Diagnostic, Emitter, Function,
    attributes::AtomicKind,
    ir::{Constant, Op, Space, Value},
    ops::{
        Arrive, AsyncLoad, AsyncStore, Barriers, BeginFallback, CommitStores, EndCopies, EndFallback, Kind, LaneCopy,
        TmaLoad, TmaPrefetch, TmaStore, Wait, WaitStores,
    },
};
use mgpu_layout::{Abstract, Arithmetic, Chain, Known, Tiling, TmaCopy, TmaPlan};

use super::{Selector, shape_of, tensor::Tensor, trace::SharedView};
use crate::analysis::SHARED_ALIGNMENT;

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
    multicast: Option<usize>,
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

    fn stores(&self) -> bool {
        self.from.ty().as_ref().is_some_and(|ty| ty.space == Space::Shared)
    }

    fn check_fill(&self) -> Result<(), &'static str> {
        let bits = |fill: Value<'m>| {
            fill.defining_op().filter(|op| op.name() == "arith.constant")?.attribute("value")?.as_constant()
        };
        let is_zero = self.fill.is_none_or(|fill| bits(fill) == Some(Constant::Splat(0)));
        if is_zero { Ok(()) } else { Err("the fill is not a constant zero") }
    }

    pub fn shared(&self) -> Option<Value<'m>> {
        if self.stores() { Some(self.from) } else { self.to }
    }
}

/// What the copy engine would do.
pub struct Choice<'m> {
    tensor: Tensor<'m>,
    tiling: Tiling,
    plan: TmaPlan,
}

impl<'m> Selector<'_, 'm> {
    /// `panel` overrides the tiling that the buffer has.
    pub(super) fn plan_copy(&self, copy: &Transfer<'m>, panel: Option<i64>) -> Result<Choice<'m>, &'static str> {
        let (ranges, shape, element, stores) =
            (self.ranges.borrow(), shape_of(copy.from), copy.from.element(), copy.stores());
        let (global_guarded, shared_guarded) = match stores {
            true => (copy.clip, copy.fill.is_some()),
            false => (copy.fill.is_some() || copy.to.is_none(), copy.clip),
        };
        let (tiling, shared) = match copy.shared() {
            Some(view) => {
                let view = SharedView::of(view, &ranges);
                let view = view
                    .ok_or("the shared view is gathered, reshaped or a peer's, or has passed through control flow or too many views")?;
                (view.tiling(panel.unwrap_or(view.buffer.tiling().unwrap_or(0) as i64)), view.indexer)
            }
            None => {
                let extents: Vec<_> = shape.iter().copied().map(Known::from).collect();
                (Tiling::new(&shape, element.stored_bits().into(), 0), Chain::whole(&extents).indexer)
            }
        };
        let tiling = tiling.filter(|_| !shape.contains(&0)).ok_or("it has no whole bytes")?;
        let whole = Abstract.all(shared.dims.iter().map(|dim| dim.is_whole(&Abstract)).chain([shared.present]));
        if shared_guarded && whole != 1.into() {
            return Err("the shared view may overhang");
        }
        if !stores {
            copy.check_fill()?;
        }
        if copy.reduce.is_some_and(|kind| !kind.suits_copy_engine(element)) {
            return Err("it has no such reduction for this type");
        }
        let global = copy.to.filter(|_| stores).unwrap_or(copy.from);
        let tensor = Tensor::of(global, global_guarded, &self.kernel.facts(), &ranges)?;
        let peers = copy.multicast.map_or(1, |axis| self.kernel.cluster()[axis]);
        let request = TmaCopy {
            shape: &shape,
            address: tensor.address,
            tensor: &tensor.dims,
            tiling: &tiling,
            shared: &shared,
            stores,
            peers,
        };
        Ok(Choice { plan: request.plan()?, tensor, tiling })
    }

    pub(super) fn select_copy(&self, copy: &Transfer<'m>) -> Result<(), Diagnostic> {
        let (e, kind) = (self.e, Kind::of(copy.op));
        if !self.is_warpgroup_code(copy.op) {
            self.copy_in_pieces(copy);
            return Ok(());
        }
        if !self.kernel.target().limits().copy_engine {
            return self.copy_by_lanes(copy);
        }
        let waits = matches!(kind, Kind::Copy(_)) && self.plan_copy(copy, None).is_ok();
        let barrier = match kind {
            Kind::AsyncLoad(load) => Some((load.barriers(), load.index())),
            _ if waits && !copy.stores() => match self.barriers_of_copies() {
                Some(barriers) => Some((barriers, self.warpgroup())),
                None => return self.fall_back(copy, "shared memory has no room left for its barrier"),
            },
            _ => None,
        };
        self.start_copy(copy, barrier)?;
        if let Some((barriers, index)) = barrier {
            Arrive::emit(e, barriers, index, None, false).build();
            if waits {
                Wait::emit(e, barriers, index).build();
            }
        } else if waits || matches!(kind, Kind::AsyncStore(_)) {
            CommitStores::emit(e).build();
            if waits {
                WaitStores::emit(e, 0, false).build();
            }
        }
        Ok(())
    }

    /// Without a copy engine, only copies into shared memory can be left to run.
    fn copy_by_lanes(&self, copy: &Transfer<'m>) -> Result<(), Diagnostic> {
        let e = self.e;
        if copy.stores() || copy.to.is_none() {
            let outcome = if copy.stores() { "this copy goes through registers" } else { "this does nothing" };
            self.editor.report(copy.op.remark(format!("`{}` has no copy engine, so {outcome}", self.kernel.target())));
            self.as_fallback(copy, || self.copy_in_pieces(copy));
            if AsyncStore::of(copy.op).is_some() {
                CommitStores::emit(e).build();
            }
            return Ok(());
        }
        let (barriers, index) = AsyncLoad::of(copy.op).map(|load| (load.barriers(), load.index())).unzip();
        match copy.check_fill() {
            Ok(()) => {
                // These too may go through registers, which only the lowering decides.
                self.as_fallback(copy, || {
                    self.for_each_piece(copy, |from, to| {
                        LaneCopy::emit(e, from, to, copy.fill.is_some(), copy.clip).build();
                    })
                });
                EndCopies::emit(e, barriers, index).build();
            }
            Err(reason) => self.fall_back(copy, reason)?,
        }
        if let Some((barriers, index)) = barriers.zip(index) {
            Arrive::emit(e, barriers, index, None, false).build();
        }
        Ok(())
    }

    /// One for each warpgroup serves all its `mgpu.copy` ops, since each has ended before the next starts.
    fn barriers_of_copies(&self) -> Option<Value<'m>> {
        let make = || {
            let e = Emitter::before(self.kernel.body().first_op().expect("a terminator"));
            e.set_location(self.e.location());
            Barriers::emit(&e, 1, None, false, None).value(e.cx().barriers(self.warpgroups()))
        };
        (!(0..SHARED_ALIGNMENT).contains(&self.spare_bytes)).then(|| *self.copy_barriers.get_or_init(make))
    }

    fn start_copy(&self, copy: &Transfer<'m>, barrier: Option<(Value<'m>, Value<'m>)>) -> Result<(), Diagnostic> {
        let Choice { tensor, tiling, plan } = match self.plan_copy(copy, None) {
            Ok(choice) => choice,
            Err(reason) => return self.fall_back(copy, reason),
        };
        let shape = shape_of(copy.from);
        let (order, multicast) = match plan {
            TmaPlan::Boxes { order, multicast } => (order, copy.multicast.filter(|_| multicast)),
            TmaPlan::Split { dim, at } => {
                return [(0, at), (at, shape[dim] - at)].into_iter().try_for_each(|(start, extent)| {
                    let (mut starts, mut extents) = (vec![0; shape.len()], shape.clone());
                    (starts[dim], extents[dim]) = (start, extent);
                    let part = |whole| self.slice(whole, &starts, &extents);
                    self.start_copy(&Transfer { from: part(copy.from), to: copy.to.map(part), ..*copy }, barrier)
                });
            }
        };
        let (map, coordinates) = match self.describe(&tensor, &order, tiling.swizzle_bytes()) {
            Ok(described) => described,
            Err(reason) => return self.fall_back(copy, reason),
        };
        let place =
            |d| order.iter().position(|&(t, _)| tensor.dims[t].view_dim == Some(d)).expect("a dimension of the view");
        let axes = (0..shape.len()).map(place).collect();
        match (copy.to, barrier) {
            (None, _) => TmaPrefetch::emit(self.e, copy.from, map, &coordinates, axes),
            (Some(to), None) => TmaStore::emit(self.e, copy.from, to, map, &coordinates, axes, copy.clip, copy.reduce),
            (Some(to), Some((barriers, index))) => TmaLoad::emit(
                self.e,
                copy.from,
                to,
                barriers,
                index,
                map,
                &coordinates,
                axes,
                copy.fill.is_some(),
                multicast,
            ),
        }
        .build();
        Ok(())
    }

    fn fall_back(&self, copy: &Transfer<'m>, reason: &str) -> Result<(), Diagnostic> {
        let unit = if self.kernel.target().limits().copy_engine { "the copy engine" } else { "`cp.async`" };
        let message = format!("{unit} cannot make this copy, because {reason}");
        if self.kernel.0.has(Function::NO_COPY_FALLBACK) && copy.to.is_some() {
            return Err(copy.op.error(message).help("the fallback to ordinary accesses is switched off"));
        }
        self.editor.report(copy.op.remark(message));
        self.as_fallback(copy, || self.copy_in_pieces(copy));
        Ok(())
    }

    /// Marks the accesses of an asynchronous copy, so that the simulator can still tell when its wait is missing.
    fn as_fallback(&self, copy: &Transfer<'m>, accesses: impl FnOnce()) {
        let (barriers, index) = match Kind::of(copy.op) {
            Kind::AsyncLoad(load) => (Some(load.barriers()), Some(load.index())),
            Kind::AsyncStore(_) => (None, None),
            _ => return accesses(),
        };
        BeginFallback::emit(self.e, barriers, index).build();
        accesses();
        EndFallback::emit(self.e).build();
    }
}
