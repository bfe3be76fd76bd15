//! Shares each tile of a block among its warpgroups, as [`Partition`] says.
//!
//! ```mlir
//! %v = mgpu.load %tile : vector<128x64xf32>    // %own = mgpu.index %tile[64 * warpgroup_id, 64 rows]
//!                                              // %v = mgpu.load %own : vector<64x64xf32>
//! ```

mod barriers;
mod crossing;
mod delivery;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Element, Emitter, Function, WARPGROUP_LANES,
    ir::{Block, Editor, Op, Pass, Value},
    ops::{Alloc, IntPredicate, Kind, Upstream, WarpgroupId, joins},
};
use rustc_hash::FxHashMap;

use self::barriers::Owner;
use super::chosen;
use crate::{
    analysis::{Cut, Partition, is_block_code, part_shape},
    parts::fit_attributes,
};

pub static PASS: Pass = Pass {
    name: "mgpu-partition",
    summary: "Share each tile of a block among the warpgroups of its plan",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            if let Some(parts) = chosen(kernel, Choice::Warpgroups).filter(|&parts| parts > 1 && is_block_code(kernel))
            {
                partition(editor, kernel, parts);
            }
        }
        Ok(())
    },
};

struct Partitioner<'e, 'm> {
    editor: &'e Editor<'m>,
    e: &'e Emitter<'m>,
    partition: Partition<'m>,
    /// The warpgroup's number. Buffers are made in front of it.
    number: Value<'m>,
    /// The values that have been cut so far.
    held: FxHashMap<Value<'m>, usize>,
    /// A part of a value that is remade or whole.
    parts: FxHashMap<(Value<'m>, Option<usize>), Value<'m>>,
    /// The buffer that has all of a value that is cut.
    exchanged: FxHashMap<Value<'m>, Value<'m>>,
    /// Of the accesses that not every warpgroup makes whole.
    owners: FxHashMap<Op<'m>, Owner<'m>>,
    /// For an operand of control flow, a value of its join.
    joined: FxHashMap<(Op<'m>, usize), Value<'m>>,
    /// Ops that are replaced once all their users have been.
    remade: Vec<Op<'m>>,
}

fn partition<'m>(editor: &Editor<'m>, kernel: Function<'m>, parts: i64) {
    let (cx, partition) = (editor.cx(), Partition::of_kernel(kernel, parts));
    if partition.exchange_bytes().is_none() {
        return super::record(kernel, Choice::Warpgroups, 1);
    }
    let ops = kernel.body().ops();
    let e = Emitter::before(ops[0]);
    let number = WarpgroupId::emit(&e).value(cx.scalar(Element::Index));
    let is_first = e.compare(IntPredicate::Eq, number, e.index(0));
    let (held, parts_made, exchanged, owners, joined, remade) = Default::default();
    let mut partitioner =
        Partitioner { editor, e: &e, partition, number, held, parts: parts_made, exchanged, owners, joined, remade };
    ops.into_iter().for_each(|op| partitioner.rewrite(op));
    partitioner.erase_remade();
    kernel.0.set_attribute(Function::THREADS, cx.i64(parts * WARPGROUP_LANES));

    barriers::insert(kernel, &partitioner.owners);
    let firsts = kernel.0.descendants().into_iter().filter(|op| partitioner.owners.get(op) == Some(&Owner::First));
    for op in firsts {
        e.move_before(op);
        let Some(&found) = op.results().first().filter(|result| result.is_used()) else {
            e.when(is_first, || op.move_to_end(e.block()));
            continue;
        };
        let (uses, zero) = (found.uses(), e.splat(found.ty(), cx.bits(found.element(), 0)));
        let alone = || {
            op.move_to_end(e.block());
            vec![found]
        };
        let result = e.branch(is_first, &[found.ty()], alone, || vec![zero])[0];
        uses.into_iter().for_each(|(user, position)| user.set_operand(position, result));
    }
}

impl<'m> Partitioner<'_, 'm> {
    fn rewrite(&mut self, op: Op<'m>) {
        let has_vectors = op.operands().iter().chain(&op.results()).any(|value| value.ty().is_vector());
        match Kind::of(op) {
            Kind::Upstream(upstream) if upstream.is_control_flow() => self.rewrite_control_flow(op),
            Kind::Upstream(Upstream::Terminator) => self.join(op),
            Kind::Ring(_) => op.set_attribute("consumers", self.e.cx().i64(self.partition.parts)),
            // A buffer of block code belongs to the block.
            Kind::Alloc(_) => op.set_flag("private", false),
            _ if op.result_count() == 1 && self.partition.is_remade(op.result(0)) => self.remade.push(op),
            _ => match self.partition.cut(op).cloned() {
                Some(cut) => self.cut(op, &cut),
                None => self.leave_whole(op, has_vectors),
            },
        }
    }

    fn rewrite_control_flow(&mut self, op: Op<'m>) {
        for join in joins(op).into_iter().filter(|join| join.targets[0].ty().is_vector()) {
            self.joined.extend(join.sources.iter().map(|&source| (source, join.targets[0])));
            join.targets.into_iter().for_each(|target| self.shrink(target, self.partition.held(target)));
        }
        self.join(op);
        op.blocks().into_iter().flat_map(Block::ops).for_each(|inner| self.rewrite(inner));
    }

    fn join(&mut self, op: Op<'m>) {
        for (position, operand) in op.operands().into_iter().enumerate() {
            if let Some(target) = self.joined.get(&(op, position)) {
                op.set_operand(position, self.deliver(operand, self.held.get(target).copied(), op));
            }
        }
    }

    fn shrink(&mut self, value: Value<'m>, dim: Option<usize>) {
        if let Some(dim) = dim {
            value.set_type(self.e.cx().vector(&part_shape(value, Some(dim), self.partition.parts), value.element()));
            self.held.insert(value, dim);
        }
    }

    /// Makes `op` one warpgroup's part of itself.
    fn cut(&mut self, op: Op<'m>, cut: &Cut) {
        for (position, (operand, &dim)) in op.operands().into_iter().zip(&cut.operands).enumerate() {
            match dim {
                Some(dim) if operand.ty().is_memref() => {
                    let is_guarded =
                        op.has("clip") || matches!(Kind::of(op), Kind::Load(load) if load.fill().is_some());
                    let own = self.own_gather(operand, dim, op).unwrap_or_else(|| {
                        self.e.move_before(op);
                        self.own_view(operand, dim, !is_guarded)
                    });
                    op.set_operand(position, own);
                    self.owners.insert(op, Owner::Each { whole: operand, dim });
                }
                _ if operand.ty().is_vector() => op.set_operand(position, self.deliver(operand, dim, op)),
                _ => {}
            }
        }
        op.results().into_iter().zip(&cut.results).for_each(|(result, &dim)| self.shrink(result, dim));
        fit_attributes(op);
        if cut.crosses {
            self.cross(op);
        }
    }

    /// Every warpgroup computes all of `op`, and the first alone has its effects.
    fn leave_whole(&mut self, op: Op<'m>, has_vectors: bool) {
        for (position, operand) in
            op.operands().into_iter().enumerate().filter(|(_, it)| has_vectors && it.ty().is_vector())
        {
            op.set_operand(position, self.deliver(operand, None, op));
        }
        let kind = Kind::of(op);
        if matches!(kind, Kind::Atomic(_)) && op.result(0).is_used() {
            self.hand_on(op);
        } else if matches!(
            kind,
            Kind::Store(_)
                | Kind::Atomic(_)
                | Kind::Copy(_)
                | Kind::RingFill(_)
                | Kind::Prefetch(_)
                | Kind::Signal(_)
                | Kind::Print(_)
        ) {
            self.owners.insert(op, Owner::First);
        }
    }

    /// A buffer of the block, at the top of the kernel.
    fn allocate(&self, shape: &[i64], element: Element) -> Value<'m> {
        let (top, extents) = (self.number.defining_op().expect("an op"), shape.iter().copied().map(Some).collect());
        let e = Emitter::before(top);
        e.set_location(self.e.location());
        let ty = mgpu_dialect::ir::RefType::dense(element, mgpu_dialect::ir::Space::Shared, extents);
        Alloc::emit(&e, None, false, None, None, None, None).value(e.cx().memref(&ty))
    }
}
