//! Sends the results of products out through shared memory and TMA, in pieces, so that the next tile need not wait for them.
//!
//! Where TMA cannot take a view, the lanes copy the pieces out. That still spares the whole tile a conversion of its layout.
//!
//! ```mlir
//! mgpu.store %result, %tile    // for each piece:
//!                              //   mgpu.wait_stores {pending = 1, sources}
//!                              //   mgpu.store %piece, %slot
//!                              //   mgpu.async_store %slot, %tile[piece]
//! ```

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Element, Emitter, Function, WARPGROUP_LANES,
    ir::{Editor, Op, Pass, RefType, Space, Value},
    ops::{Alloc, Arith, AsyncStore, Kind, Store, Upstream, WaitStores, WarpgroupId},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::chosen;
use crate::{
    analysis::{Budget, Intervals, Precedence, is_column_major, is_made_in, moves_on, place, repeats, shape_of},
    rewrite::{last_two_exchanged, vector_box, view_at, view_box, view_transposed},
};

pub static PASS: Pass = Pass {
    name: "mgpu-stage-results",
    summary: "Store the results of products through shared memory and TMA, while the next tile starts",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            if chosen(kernel, Choice::Stages) > Some(0) && !kernel.0.descendants().into_iter().any(has_own_order) {
                stage_results(editor, kernel);
            }
        }
        Ok(())
    },
};

/// The rows of one instruction of the tensor cores, and the most columns of a piece.
const PIECE: i64 = 64;

/// Whether `op` rests on an order of stores that this pass cannot keep.
fn has_own_order(op: Op<'_>) -> bool {
    matches!(
        Kind::of(op),
        Kind::AsyncStore(_) | Kind::TmaStore(_) | Kind::Signal(_) | Kind::ClusterBarrier(_) | Kind::Inline(_)
    )
}

/// The stores of what products have made.
fn stored_results<'m>(ops: &[Op<'m>]) -> Vec<Store<'m>> {
    let mut pending: Vec<_> =
        ops.iter().filter(|&&op| matches!(Kind::of(op), Kind::WgmmaWait(_))).flat_map(|op| op.results()).collect();
    let joins = ops.iter().flat_map(|&op| mgpu_dialect::ops::joins(op));
    let targets: FxHashMap<_, _> =
        joins.flat_map(|join| join.sources.clone().into_iter().map(move |it| (it, join.targets.clone()))).collect();
    let mut made = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if value.ty().is_vector() && made.insert(value) {
            for used @ (user, _) in value.uses() {
                pending.extend(targets.get(&used).cloned().unwrap_or_else(|| user.results()));
            }
        }
    }
    let is_tile = |store: &Store<'m>| {
        let (value, shape) = (store.value(), shape_of(store.view()));
        made.contains(&value)
            && matches!(shape[..], [.., rows, columns] if rows >= 8 && columns >= 8 && rows * columns >= 1024)
            && value.element().bits() >= 8
            && store.view().ty().as_ref().is_some_and(|ty| ty.space == Space::Global)
    };
    ops.iter().copied().filter_map(Store::of).filter(is_tile).collect()
}

fn stage_results<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    let stores = stored_results(&ops);
    if stores.is_empty() {
        return;
    }
    let (budget, precedence) = (Budget::of_kernel(kernel), Precedence::of_kernel(kernel));
    let warpgroups = kernel.threads() / WARPGROUP_LANES - i64::from(budget.has_producer);
    let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
    let id = WarpgroupId::emit(&e).value(e.cx().scalar(Element::Index));
    // The limit leaves out the producer, and spares the bounds checks.
    let number = e.apply(Arith::MinSI, [id, e.index(warpgroups - 1)]);
    let free = budget.shared_bytes(0) - (place(kernel).bytes + 1023) / 1024 * 1024 + 1024;
    let mut outbox = Outbox { kernel, e: &e, number, warpgroups, free, slots: FxHashMap::default() };
    let mut waiting = FxHashSet::default();
    let followers: Vec<_> = stores.iter().map(|&store| followers(kernel, &ops, &precedence, store)).collect();
    let mut starts = FxHashMap::default();
    for (&store, followers) in stores.iter().zip(followers) {
        match outbox.send(store) {
            Ok(first) => {
                starts.insert(store.0, first);
                waiting.extend(followers);
            }
            Err(reason) => {
                editor.report(store.0.remark(format!("this result is stored from registers, because {reason}")))
            }
        }
    }
    for op in ops.into_iter().filter(|op| waiting.contains(op)) {
        e.move_before(starts.get(&op).copied().unwrap_or(op));
        WaitStores::emit(&e, 0, false).build();
    }
    starts.into_keys().for_each(|store| editor.erase(store));
}

/// The ops that need `store` to be complete: accesses that may touch the same memory later, and if there are any, the
/// barriers through which other warpgroups learn of it.
fn followers<'m>(kernel: Function<'m>, ops: &[Op<'m>], precedence: &Precedence<'m>, store: Store<'m>) -> Vec<Op<'m>> {
    let writes = precedence.accesses(store.0);
    let is_ordered_by_text = kernel.has_block_tiles() || kernel.threads() == WARPGROUP_LANES;
    let follows = |op: Op<'m>| match op == store.0 {
        true => op
            .ancestors()
            .filter(|&it| repeats(it))
            .any(|it| !is_made_in(store.view(), it) || !moves_on(store.view(), it)),
        false => !is_ordered_by_text || precedence.positions.may_precede(store.0, op),
    };
    let conflicts =
        |op: Op<'m>| precedence.accesses(op).iter().any(|it| writes.iter().any(|write| write.conflicts_with(it)));
    let mut found: Vec<_> = ops.iter().copied().filter(|&op| conflicts(op) && follows(op)).collect();
    let meets = |&op: &Op<'m>| match Kind::of(op) {
        Kind::Arrive(arrive) => op
            .next()
            .is_some_and(|next| matches!(Kind::of(next), Kind::Wait(wait) if wait.barriers() == arrive.barriers())),
        kind => kind == Kind::Upstream(Upstream::Barrier),
    };
    if !found.is_empty() || !is_ordered_by_text {
        found.extend(ops.iter().copied().filter(meets));
    }
    found
}

struct Outbox<'e, 'm> {
    kernel: Function<'m>,
    e: &'e Emitter<'m>,
    number: Value<'m>,
    warpgroups: i64,
    free: i64,
    /// For each kind of piece, a buffer and how many slots each warpgroup has in it.
    slots: FxHashMap<(Vec<i64>, Element), (Value<'m>, i64)>,
}

impl<'m> Outbox<'_, 'm> {
    /// Emits what stands for `store` in front of it, and gives the first of those ops.
    fn send(&mut self, store: Store<'m>) -> Result<Op<'m>, &'static str> {
        let (e, shape, element) = (self.e, shape_of(store.view()), store.value().element());
        let rank = shape.len();
        let is_turned = is_column_major(store.view(), &Intervals::of_kernel(self.kernel));
        let mut piece = vec![1; rank];
        for (dim, is_run) in [(rank - 2, is_turned), (rank - 1, !is_turned)] {
            let most = if is_run { PIECE.min(128 * 8 / i64::from(element.bits())).max(32) } else { PIECE };
            piece[dim] = if shape[dim] % 32 == 0 { (1 << shape[dim].trailing_zeros()).min(most) } else { shape[dim] };
        }
        let counts: Vec<_> = shape.iter().zip(&piece).map(|(extent, piece)| extent / piece).collect();
        let pieces: i64 = counts.iter().product();
        let mut stored = piece.clone();
        stored.swap(rank - 1, rank - 1 - usize::from(is_turned));
        let (buffer, slots) = self.buffer(store, stored, pieces)?;

        e.move_before(store.0);
        let turned = |view| if is_turned { view_transposed(e, view, &last_two_exchanged(rank)) } else { view };
        let first = e.apply(Arith::MulI, [self.number, e.index(slots)]);
        for number in 0..pieces {
            let offsets: Vec<_> = mgpu_layout::unflatten(&mgpu_layout::Host, &counts, number)
                .iter()
                .zip(&piece)
                .map(|(n, piece)| n * piece)
                .collect();
            let slot = view_at(e, buffer, e.apply(Arith::AddI, [first, e.index(number % slots)]));
            let starts: Vec<_> =
                (0..rank).filter(|&dim| counts[dim] > 1).map(|dim| (dim, e.index(offsets[dim]))).collect();
            let target = turned(view_box(e, store.view(), &starts, &piece, !store.clip()));
            let value = vector_box(e, store.value(), &offsets, &piece);
            WaitStores::emit(e, slots as usize - 1, true).build();
            Store::emit(e, value, turned(slot), false).build();
            AsyncStore::emit(e, slot, target, store.clip(), None).build();
        }
        Ok(first.defining_op().expect("an op"))
    }

    /// Slots are used in turn from one store into the next, so their number divides that of the pieces.
    fn buffer(&mut self, store: Store<'m>, shape: Vec<i64>, pieces: i64) -> Result<(Value<'m>, i64), &'static str> {
        let (cx, element) = (self.e.cx(), store.value().element());
        let key = (shape.clone(), element);
        if let Some(&(buffer, slots)) = self.slots.get(&key) {
            return if pieces % slots == 0 {
                Ok((buffer, slots))
            } else {
                Err("its pieces do not suit the buffer of another")
            };
        }
        let bytes =
            (shape.iter().product::<i64>() * i64::from(element.bits() / 8) * self.warpgroups + 1023) / 1024 * 1024;
        let slots = (1..=pieces.min(4)).rfind(|slots| pieces % slots == 0 && slots * bytes <= self.free);
        let slots = slots.ok_or("shared memory has no room left")?;
        self.free -= slots * bytes;
        let extents = [slots * self.warpgroups].into_iter().chain(shape).map(Some).collect();
        let top = Emitter::before(self.number.defining_op().expect("an op"));
        top.set_location(store.0.location());
        let buffer = Alloc::emit(&top, None, false, None, None, None).value(cx.memref(&RefType::dense(
            element,
            Space::Shared,
            extents,
        )));
        self.slots.insert(key, (buffer, slots));
        Ok((buffer, slots))
    }
}
