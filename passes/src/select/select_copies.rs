//! Copies: by TMA where it can make them, and otherwise by `cp.async` or ordinary accesses that complete in the same way.

use std::cell::LazyCell;

use mgpu_dialect::{
    Diagnostic, Diagnostics, Emitter, Function,
    ir::{Editor, Op, Pass, Value},
    ops::{
        Arrive, AsyncLoad, AsyncStore, Barriers, BeginFallback, CommitStores, EachWarp, EndCopies, EndFallback, Kind,
        LaneCopy, Prefetch, SetRegisters, TmaLoad, TmaPrefetch, TmaStore, Wait, WaitStores,
    },
};
use mgpu_layout::TmaPlan;

use super::Selector;
use crate::analysis::{BUFFER_ALIGNMENT, Choice, Fallback, Transfer, buffers, footprint, plan_tma, shape_of};

pub static PASS: Pass = Pass {
    name: "mgpu-select-copies",
    summary: "Give copies to TMA or cp.async where they can take them, and to ordinary accesses elsewhere",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let concerns = |kind| {
        matches!(
            kind,
            Kind::Copy(_) | Kind::AsyncLoad(_) | Kind::AsyncStore(_) | Kind::Prefetch(_) | Kind::SetRegisters(_)
        )
    };
    Selector::for_each_kernel(editor, concerns, |selector| {
        selector.record_registers();
        selector.close_last_group();
        let barriers = LazyCell::new(|| selector.barriers_of_copies());
        for copy in selector.kernel.0.descendants().into_iter().filter_map(Transfer::of) {
            selector.e.move_before(copy.op);
            selector.select_copy(&copy, || *barriers)?;
            selector.editor.erase(copy.op);
        }
        Ok(())
    })
}

fn closes_group(op: Op<'_>) -> bool {
    AsyncStore::of(op).is_some_and(|store| !store.open())
}

impl<'m> Selector<'_, 'm> {
    /// The kernel's end waits only for closed groups.
    fn close_last_group(&self) {
        if self.kernel.0.descendants().into_iter().filter_map(AsyncStore::of).any(AsyncStore::open) {
            CommitStores::emit(&Emitter::before(self.kernel.body().last_op().expect("a terminator"))).build();
        }
    }

    /// A kernel that moves registers between warpgroups must start with a known count, and copies in smaller pieces.
    fn record_registers(&self) {
        for set in self.kernel.0.descendants().into_iter().filter_map(SetRegisters::of) {
            match self.kernel.target().limits().moves_registers {
                true => {
                    self.kernel.0.set_attribute(Function::REGISTERS, self.e.cx().i64(self.kernel.first_registers()))
                }
                false => self.editor.erase(set.0),
            }
        }
    }

    fn plan_copy(&self, copy: &Transfer<'m>) -> Result<Choice<'m>, &'static str> {
        plan_tma(self.kernel, &self.intervals.borrow(), copy, None)
    }

    fn select_copy(&self, copy: &Transfer<'m>, own_barriers: impl Fn() -> Option<Value<'m>>) -> Result<(), Diagnostic> {
        let (e, kind) = (self.e, Kind::of(copy.op));
        if !self.is_warpgroup_code(copy.op) {
            self.copy_in_pieces(copy);
            return Ok(());
        }
        if !self.kernel.target().limits().tma {
            return self.copy_by_lanes(copy);
        }
        let waits = matches!(kind, Kind::Copy(_)) && self.plan_copy(copy).is_ok();
        let barrier = match kind {
            Kind::AsyncLoad(load) => Some((load.barriers(), load.index())),
            _ if waits && !copy.stores() => match own_barriers() {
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
        } else if waits || closes_group(copy.op) {
            CommitStores::emit(e).build();
            if waits {
                WaitStores::emit(e, 0, false).build();
            }
        }
        Ok(())
    }

    /// Without TMA, only copies into shared memory can be left to run.
    fn copy_by_lanes(&self, copy: &Transfer<'m>) -> Result<(), Diagnostic> {
        let e = self.e;
        if copy.stores() || copy.to.is_none() {
            let outcome = if copy.stores() { "this copy goes through registers" } else { "this does nothing" };
            self.editor.report(copy.op.remark(format!("`{}` has no TMA, so {outcome}", self.kernel.target())));
            self.as_fallback(copy, || self.copy_in_pieces(copy));
            if closes_group(copy.op) {
                CommitStores::emit(e).build();
            }
            return Ok(());
        }
        match copy.check_fill() {
            _ if EachWarp::holds(copy.op) => self.fall_back(copy, "a single warp starts it")?,
            Ok(()) => self.start_lane_copies(copy),
            Err(reason) => self.fall_back(copy, reason)?,
        }
        if let Some(load) = AsyncLoad::of(copy.op) {
            Arrive::emit(e, load.barriers(), load.index(), None, false).build();
        }
        Ok(())
    }

    /// These too may go through registers, which only the lowering decides.
    fn start_lane_copies(&self, copy: &Transfer<'m>) {
        let fill = copy.fill.filter(|_| copy.check_fill().is_err());
        self.as_fallback(copy, || {
            self.for_each_piece(copy, |from, to| {
                LaneCopy::emit(self.e, from, to, fill, copy.fill.is_some(), copy.clip).build();
            })
        });
        let (barriers, index) = AsyncLoad::of(copy.op).map(|load| (load.barriers(), load.index())).unzip();
        EndCopies::emit(self.e, barriers, index).build();
    }

    /// One for each warpgroup serves all its `mgpu.copy` ops, since each has ended before the next starts.
    fn barriers_of_copies(&self) -> Option<Value<'m>> {
        let make = || {
            let e = Emitter::before(self.kernel.body().first_op().expect("a terminator"));
            e.set_location(self.e.location());
            Barriers::emit(&e, 1, None, false, false, None).value(e.cx().barriers(self.warpgroups()))
        };
        // It is negative where the buffers fit only by sharing memory.
        let spare_bytes = buffers(self.kernel)
            .into_iter()
            .map(footprint)
            .fold(self.kernel.target().limits().shared_bytes, i64::saturating_sub);
        (!(0..BUFFER_ALIGNMENT).contains(&spare_bytes)).then(make)
    }

    fn start_copy(&self, copy: &Transfer<'m>, barrier: Option<(Value<'m>, Value<'m>)>) -> Result<(), Diagnostic> {
        let Choice { tensor, tiling, plan } = match self.plan_copy(copy) {
            Ok(choice) => choice,
            Err(reason) => return self.fall_back(copy, reason),
        };
        let shape = shape_of(copy.from);
        let (order, multicast) = match plan {
            TmaPlan::Boxes { order, .. } if copy.multicast.is_some() && !self.kernel.target().limits().multicast => {
                let message = format!("`{}` has no multicast, so each block loads all of this", self.kernel.target());
                self.editor.report(copy.op.remark(message));
                (order, None)
            }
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
        let start = || match (copy.to, barrier) {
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
        };
        if tensor.ragged.is_empty() {
            start().build();
            return Ok(());
        }
        let edge = "an edge that is not the same for the whole launch";
        self.editor.report(copy.op.remark(format!("the lanes make this copy, and not TMA, where it passes {edge}")));
        let by_tma = || {
            start().build();
            Vec::new()
        };
        let by_lanes = || {
            self.copy_without_tma(copy);
            Vec::new()
        };
        self.e.branch(self.is_inside(&tensor), &[], by_tma, by_lanes);
        Ok(())
    }

    fn fall_back(&self, copy: &Transfer<'m>, reason: &str) -> Result<(), Diagnostic> {
        let unit = if self.kernel.target().limits().tma { "TMA" } else { "`cp.async`" };
        let message = format!("{unit} cannot make this copy, because {reason}");
        if self.kernel.0.has(Function::NO_COPY_FALLBACK) && copy.to.is_some() {
            return Err(copy.op.error(message).help("the fallback to ordinary accesses is switched off"));
        }
        self.editor.report(copy.op.remark(message));
        self.copy_without_tma(copy);
        Ok(())
    }

    fn copy_without_tma(&self, copy: &Transfer<'m>) {
        // Lane copies and the lanes' prefetches are laid out over a whole warpgroup.
        let (fallback, is_whole) = (Fallback::of(&self.intervals.borrow(), copy), !EachWarp::holds(copy.op));
        let prefetches = is_whole && fallback.prefetches && self.kernel.target().limits().tma;
        match Kind::of(copy.op) {
            Kind::Prefetch(_) if prefetches => {
                Prefetch::emit(self.e, copy.from).build();
            }
            Kind::Prefetch(_) => {}
            _ if is_whole && fallback.may_be_async => self.start_lane_copies(copy),
            kind => {
                self.as_fallback(copy, || self.copy_in_pieces(copy));
                if prefetches && matches!(kind, Kind::AsyncLoad(_)) {
                    self.prefetch_later_trip(copy);
                }
            }
        }
    }

    /// Marks the accesses of an asynchronous copy, so that the simulator can still tell when its wait is missing.
    fn as_fallback(&self, copy: &Transfer<'m>, accesses: impl FnOnce()) {
        let (barriers, index) = match Kind::of(copy.op) {
            Kind::AsyncLoad(load) => (Some(load.barriers()), Some(load.index())),
            Kind::AsyncStore(_) => (None, None),
            _ => return accesses(),
        };
        let multicast = copy.multicast.filter(|axes| axes.blocks(self.kernel.cluster()) > 1);
        BeginFallback::emit(self.e, barriers, index, multicast).build();
        accesses();
        EndFallback::emit(self.e).build();
    }
}
