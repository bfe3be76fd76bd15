//! The slots of shared memory through which each warpgroup's results leave.

use mgpu_dialect::{
    Element, Emitter, Function, WARPGROUP_LANES,
    ir::{Editor, Op, RefType, Space, Value},
    ops::{Alloc, Arith, AsyncStore, Store, WaitStores, WarpgroupId, Wgmma},
};
use mgpu_layout::{Host, unflatten};
use rustc_hash::FxHashMap;

use super::Output;
use crate::{
    analysis::{Budget, Intervals, Transfer, footprint, is_column_major, place, plan_tma, repeats, shape_of},
    rewrite::{last_two_exchanged, vector_box, view_at, view_box, view_transposed},
};

/// The rows of one instruction of the tensor cores, and the most columns of a piece.
const PIECE: i64 = 64;
const MOST_SLOTS: i64 = 4;

pub struct Outbox<'e, 'm> {
    editor: &'e Editor<'m>,
    e: &'e Emitter<'m>,
    kernel: Function<'m>,
    /// Of this warpgroup, among the `warpgroups` that compute.
    number: Value<'m>,
    warpgroups: i64,
    free: i64,
    /// For each kind of piece, a buffer and how many slots each warpgroup has in it.
    buffers: FxHashMap<(Vec<i64>, Element), (Value<'m>, i64)>,
    /// Those that lie over no other.
    own: Vec<(Value<'m>, i64)>,
}

impl<'e, 'm> Outbox<'e, 'm> {
    /// `e` stands at the top of the kernel.
    pub fn new(editor: &'e Editor<'m>, e: &'e Emitter<'m>, kernel: Function<'m>) -> Self {
        let budget = Budget::of_kernel(kernel);
        let warpgroups = (kernel.threads() / WARPGROUP_LANES - i64::from(budget.has_producer)).max(1);
        let id = WarpgroupId::emit(e).value(e.cx().scalar(Element::Index));
        // The limit leaves out the producer, and spares the bounds checks.
        let number = e.apply(Arith::MinSI, [id, e.index(warpgroups - 1)]);
        let free = budget.shared_bytes(0) - place(kernel).bytes;
        Self { editor, e, kernel, number, warpgroups, free, buffers: FxHashMap::default(), own: Vec::new() }
    }

    /// Emits what stands for `output` in front of it, and gives the first of those ops.
    pub fn send(&mut self, &Output { op, value, view, reduce }: &Output<'m>) -> Result<Op<'m>, &'static str> {
        let (e, shape, clip) = (self.e, shape_of(view), op.has("clip"));
        let (rank, is_turned) = (shape.len(), is_column_major(view, &Intervals::of_kernel(self.kernel)));
        let mut piece = vec![1; rank];
        for (dim, is_run) in [(rank - 2, is_turned), (rank - 1, !is_turned)] {
            let most = if is_run && value.element().bits() > 16 { PIECE / 2 } else { PIECE };
            piece[dim] = if shape[dim] % 32 == 0 { (1 << shape[dim].trailing_zeros()).min(most) } else { shape[dim] };
        }
        // A piece has all 64 rows of an instruction. In a product that was transposed, those are columns.
        let [down, across] = if is_transposed(value) { [rank - 1, rank - 2] } else { [rank - 2, rank - 1] };
        if shape[down] % PIECE == 0 && piece[down] < PIECE {
            (piece[down], piece[across]) = (PIECE, if piece[across] == PIECE { PIECE / 2 } else { piece[across] });
        }
        let counts: Vec<_> = shape.iter().zip(&piece).map(|(extent, piece)| extent / piece).collect();
        let (pieces, mut stored) = (counts.iter().product(), piece.clone());
        stored.swap(rank - 1, rank - 1 - usize::from(is_turned));
        let (buffer, slots) = self.buffer(op, (stored, value.element()), pieces)?;

        e.move_before(op);
        let turned = |view| if is_turned { view_transposed(e, view, &last_two_exchanged(rank)) } else { view };
        let first = e.apply(Arith::MulI, [self.number, e.index(slots)]);
        let store_piece = |number| {
            let offsets: Vec<_> =
                unflatten(&Host, &counts, number).iter().zip(&piece).map(|(n, piece)| n * piece).collect();
            let slot = view_at(e, buffer, e.apply(Arith::AddI, [first, e.index(number % slots)]));
            let starts: Vec<_> =
                (0..rank).filter(|&dim| counts[dim] > 1).map(|dim| (dim, e.index(offsets[dim]))).collect();
            let target = turned(view_box(e, view, &starts, &piece, !clip));
            Store::emit(e, vector_box(e, value, &offsets, &piece), turned(slot), false).build();
            (slot, target)
        };
        // Each turn has a fence, which is slow while products read shared memory.
        let is_among_products =
            op.parent().is_some_and(|it| repeats(it) && it.body().ops().into_iter().any(|op| Wgmma::of(op).is_some()));
        let (together, mut copies) = (if is_among_products && slots == pieces { slots } else { 1 }, Vec::new());
        for turn in 0..pieces / together {
            WaitStores::emit(e, (slots - together) as usize, true).build();
            for (slot, target) in Vec::from_iter((turn * together..(turn + 1) * together).map(store_piece)) {
                copies.push(
                    Transfer::of(AsyncStore::emit(e, slot, target, clip, reduce, false).build()).expect("a copy"),
                );
            }
        }
        let (first, intervals) = (first.defining_op().expect("an op"), Intervals::of_kernel(self.kernel));
        // Lanes that must do the sums themselves gain nothing by the detour.
        if reduce.is_none() {
            return Ok(first);
        }
        let suits =
            |panel| copies.iter().try_for_each(|copy| plan_tma(self.kernel, &intervals, copy, Some(panel)).map(drop));
        let verdict = [128, 64, 32].into_iter().map(suits).find(Result::is_ok).unwrap_or_else(|| suits(0));
        verdict.map(|()| first).inspect_err(|_| self.take_back(first, op))
    }

    /// Erases what [`Self::send`] emitted.
    pub fn take_back(&self, first: Op<'m>, output: Op<'m>) {
        let made: Vec<_> = std::iter::successors(Some(first), |op| op.next()).take_while(|&op| op != output).collect();
        made.into_iter().rev().for_each(|op| self.editor.erase(op));
    }

    /// Erases the buffers that nothing uses.
    pub fn close(self) {
        let unused = self.buffers.into_values().filter(|(buffer, _)| !buffer.is_used());
        unused.filter_map(|(buffer, _)| buffer.defining_op()).for_each(|op| self.editor.erase(op));
    }

    /// Slots are used in turn from one store into the next, so their number divides that of the pieces.
    fn buffer(
        &mut self,
        user: Op<'m>,
        kind: (Vec<i64>, Element),
        pieces: i64,
    ) -> Result<(Value<'m>, i64), &'static str> {
        if let Some(&(buffer, slots)) = self.buffers.get(&kind) {
            return if pieces % slots == 0 {
                Ok((buffer, slots))
            } else {
                Err("its pieces do not suit the buffer of another")
            };
        }
        let bytes = kind.0.iter().product::<i64>() * i64::from(kind.1.bits() / 8) * self.warpgroups;
        let padded = |bytes: i64| if bytes % 1024 == 0 { bytes } else { bytes + 2048 };
        let slots =
            (1..=pieces.min(MOST_SLOTS)).rfind(|slots| pieces % slots == 0 && padded(slots * bytes) <= self.free);
        let (over, slots) = match slots {
            Some(slots) => (None, slots),
            // Slots of one size can take turns in the same memory, whatever they hold.
            None => {
                let suits = |&&(buffer, slots): &&(Value<'m>, i64)| {
                    footprint(buffer.defining_op().expect("an op")) == slots * bytes && pieces % slots == 0
                };
                let &(buffer, slots) = self.own.iter().find(suits).ok_or("shared memory has no room left")?;
                (Some(buffer), slots)
            }
        };
        let extents = [slots * self.warpgroups].into_iter().chain(kind.0.iter().copied()).map(Some).collect();
        let top = Emitter::before(self.number.defining_op().expect("an op"));
        top.set_location(user.location());
        let ty = top.cx().memref(&RefType::dense(kind.1, Space::Shared, extents));
        let buffer = Alloc::emit(&top, over, false, None, None, None, None).result(ty).build();
        if over.is_none() {
            self.free -= padded(footprint(buffer));
            self.own.push((buffer.result(0), slots));
        }
        self.buffers.insert(kind, (buffer.result(0), slots));
        Ok((buffer.result(0), slots))
    }
}

/// Whether `value` is computed element by element from a transpose.
fn is_transposed(value: Value<'_>) -> bool {
    let source = |op: &Op<'_>| Arith::of(*op).is_some();
    let mut makers =
        std::iter::successors(value.defining_op(), |op| source(op).then(|| op.operand(0).defining_op())?);
    makers.any(|op| op.name() == "vector.transpose")
}
