//! Reductions and broadcasts over a warp or a block, whose last warp may lack some lanes.

use mgpu_dialect::{
    Element, MAX_THREADS, WARP_LANES,
    attributes::{Combining, ShuffleMode, Syntax},
    ir::{Attribute, Op, RefType, Space, Value},
    ops::{Alloc, Arith, IntPredicate, Redux},
};

use super::{Importer, Rewritten};
use crate::analysis::is_loop;

/// The bits of a lane's number.
pub(super) const WHOLE_WARP: i64 = WARP_LANES - 1;

/// Whether the rewrite of `op` depends on the threads that reach it.
pub(super) fn is_collective(op: Op<'_>) -> bool {
    matches!(op.name(), "gpu.subgroup_reduce" | "gpu.subgroup_broadcast" | "gpu.all_reduce")
}

fn kind_of(op: Op<'_>) -> Option<Combining> {
    let spelling = op.attribute("op")?.to_string();
    Combining::from_word(spelling.strip_suffix('>')?.rsplit(' ').next()?).ok()
}

fn number(op: Op<'_>, attribute: &str) -> Option<i64> {
    op.attribute(attribute).and_then(Attribute::as_integer)
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn subgroup_reduce(&mut self, op: Op<'m>) -> Rewritten {
        let stride = number(op, "cluster_stride").unwrap_or(1);
        let across = number(op, "cluster_size").map_or(WHOLE_WARP, |size| (size - 1) * stride);
        if !(0..=WHOLE_WARP).contains(&across) {
            return Err(
                op.error(format!("the clusters of `{}` reach past the {WARP_LANES} lanes of a warp", op.name()))
            );
        }
        self.require_lane_code(op)?;
        let lanes = self.lanes_at(op);
        self.replace(op, &[self.reduce_lanes(kind_of(op).expect("a kind"), op.operand(0), lanes, across)])
    }

    pub(super) fn subgroup_broadcast(&mut self, op: Op<'m>) -> Rewritten {
        self.require_lane_code(op)?;
        let (lanes, value) = (self.lanes_at(op), op.operand(0));
        if value.ty().is_memref() {
            return Err(op.error(format!("`{}` takes no memref", op.name())).help("broadcast the position in it"));
        }
        let source = op.get_operand(1).unwrap_or_else(|| self.e.apply(Arith::Cttz, [lanes]));
        let bits = self.bits_of(value);
        let own = self.e.select(self.e.compare(IntPredicate::Eq, self.lane(), source), bits, self.zero(bits.ty()));
        let all = self.reduce_lanes(Combining::Or, own, lanes, WHOLE_WARP);
        self.replace(op, &[self.e.cast(Arith::Bitcast, all, value.element())])
    }

    pub(super) fn rotate(&self, op: Op<'m>) -> Rewritten {
        self.require_lane_code(op)?;
        let (e, [offset, width]) = (&self.e, ["offset", "width"].map(|name| number(op, name).unwrap_or(1)));
        if width > WARP_LANES {
            return Err(op.error(format!("the width of `gpu.rotate` is {width}, and a warp has {WARP_LANES} lanes")));
        }
        let source = e.apply(Arith::RemUI, [e.apply(Arith::AddI, [self.lane(), e.i32(offset)]), e.i32(width)]);
        let shuffle = e.op("gpu.shuffle").operands([op.operand(0), source, e.i32(width)]).results(op.result_types());
        self.replace(op, &shuffle.attribute("mode", ShuffleMode::Index.to_attribute(e.cx())).build().results())
    }

    pub(super) fn all_reduce(&self, op: Op<'m>) -> Rewritten {
        self.require_lane_code(op)?;
        let result = match kind_of(op) {
            Some(kind) => self.reduce_by_warps(kind, op.operand(0)),
            None if op.blocks().len() == 1 => self.reduce_by_tree(op),
            None => return Err(op.error("the region of `gpu.all_reduce` must have one block")),
        };
        // The next trip writes the same buffer.
        if op.ancestors().any(is_loop) {
            self.barrier();
        }
        self.replace(op, &[result])
    }

    fn reduce_by_warps(&self, kind: Combining, value: Value<'m>) -> Value<'m> {
        let (e, element, lanes) = (&self.e, value.element(), self.lanes_of_warp());
        let (parts, part) =
            (self.buffer(element, MAX_THREADS / WARP_LANES), self.reduce_lanes(kind, value, lanes, WHOLE_WARP));
        e.when(e.compare(IntPredicate::Eq, self.lane(), e.i32(0)), || self.store_at(part, parts, &[self.warp()]));
        self.barrier();
        let by_lanes = || {
            let (lane, identity) =
                (e.cast(Arith::IndexCast, self.lane(), Element::Index), kind.identity(e.cx(), element));
            let has_part = e.compare(IntPredicate::Ult, lane, self.warps());
            let own =
                e.branch(has_part, &[value.ty()], || vec![self.load_at(parts, &[lane])], || vec![e.constant(identity)]);
            vec![Redux::emit(e, own[0], None, kind, None).value(value.ty())]
        };
        let in_turn = || {
            self.nest(&[[e.index(1), self.warps(), e.index(1)]], &[self.load_at(parts, &[e.index(0)])], &|warp, sum| {
                vec![e.apply(
                    kind.op_name(element).expect("MLIR has checked the kind"),
                    [sum[0], self.load_at(parts, warp)],
                )]
            })
        };
        e.branch(self.has_whole_warps(), &[value.ty()], by_lanes, in_turn)[0]
    }

    /// Each round joins neighbouring runs of threads, so the combiner is written once and need not be commutative.
    fn reduce_by_tree(&self, op: Op<'m>) -> Value<'m> {
        let (e, value, one) = (&self.e, op.operand(0), self.e.index(1));
        let (parts, thread, threads) = (self.buffer(value.element(), MAX_THREADS), e.thread_number(), self.threads());
        self.store_at(value, parts, &[thread]);
        self.barrier();
        let unused_bits = e.apply(Arith::Ctlz, [self.arith(Arith::SubI, threads, one)]);
        let rounds = self.arith(Arith::SubI, e.index(Element::Index.bits().into()), unused_bits);
        self.nest(&[[e.index(0), rounds, one]], &[], &|round, _| {
            let run = e.apply(Arith::ShlI, [one, round[0]]);
            let (partner, pair) = (self.arith(Arith::AddI, thread, run), self.arith(Arith::AddI, run, run));
            let within_pair = e.apply(Arith::AndI, [thread, self.arith(Arith::SubI, pair, one)]);
            let is_first = e.compare(IntPredicate::Eq, within_pair, e.index(0));
            e.when(self.all([is_first, e.compare(IntPredicate::Ult, partner, threads)]), || {
                let both = [thread, partner].map(|at| self.load_at(parts, &[at]));
                self.store_at(self.take_block(op.body(), &both)[0], parts, &[thread]);
            });
            self.barrier();
            Vec::new()
        });
        self.load_at(parts, &[e.index(0)])
    }

    fn buffer(&self, element: Element, count: i64) -> Value<'m> {
        let ty = self.e.cx().memref(&RefType::dense(element, Space::Shared, vec![Some(count)]));
        Alloc::emit(&self.e, None, false, None, None, None, None).value(ty)
    }

    fn barrier(&self) {
        self.e.op("gpu.barrier").build();
    }

    pub(super) fn lane(&self) -> Value<'m> {
        self.e.cast(Arith::IndexCast, self.e.op("gpu.lane_id").value(self.e.cx().scalar(Element::Index)), Element::I32)
    }

    fn has_whole_warps(&self) -> Value<'m> {
        let rest = self.e.apply(Arith::AndI, [self.threads(), self.e.index(WHOLE_WARP)]);
        self.e.compare(IntPredicate::Eq, rest, self.e.index(0))
    }

    /// The mask of the lanes that this warp has.
    pub(super) fn lanes_of_warp(&self) -> Value<'m> {
        let (e, full) = (&self.e, self.e.index(WARP_LANES));
        let left = self.arith(Arith::SubI, self.threads(), self.arith(Arith::MulI, self.warp(), full));
        let missing =
            e.cast(Arith::IndexCast, self.arith(Arith::SubI, full, self.arith(Arith::MinUI, left, full)), Element::I32);
        e.select(self.has_whole_warps(), e.i32(-1), e.apply(Arith::ShrUI, [e.i32(-1), missing]))
    }

    /// Reduces over those of `lanes` whose numbers differ from this lane's only in the bits `across`.
    pub(super) fn reduce_lanes(&self, kind: Combining, value: Value<'m>, lanes: Value<'m>, across: i64) -> Value<'m> {
        let (e, ty) = (&self.e, value.ty());
        let of_all =
            || vec![Redux::emit(e, value, None, kind, (across != WHOLE_WARP).then_some(across as usize)).value(ty)];
        let of_some = || {
            let first_group =
                (0..WARP_LANES).filter(|lane| lane & !across == 0).fold(0u32, |mask, lane| mask | 1 << lane);
            let first_lane = e.apply(Arith::AndI, [self.lane(), e.i32(WHOLE_WARP & !across)]);
            let group = e.apply(Arith::ShlI, [e.i32((first_group as i32).into()), first_lane]);
            vec![Redux::emit(e, value, Some(e.apply(Arith::AndI, [lanes, group])), kind, None).value(ty)]
        };
        if across == 0 {
            value
        } else {
            e.branch(e.compare(IntPredicate::Eq, lanes, e.i32(-1)), &[ty], of_all, of_some)[0]
        }
    }
}
