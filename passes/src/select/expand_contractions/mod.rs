//! `vector.contract` of two matrices as `mgpu.wgmma`, wherever the types allow.
//!
//! A factor that is loaded from shared memory is read there. Otherwise the first stays in registers, and the second
//! goes into a buffer of the warpgroup's own.

mod in_place;
mod orient;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Element, WARPGROUP_LANES,
    attributes::Axis,
    ir::{Constant, Op, Pass, Space, Value},
    ops::{Alloc, Arith, Concat, Contract, IntPredicate, Kind, Load, Ring, Store, TF32, Upstream, Wgmma, WgmmaWait},
};
use mgpu_layout::MAX_REGISTERS_PER_VALUE;

use self::in_place::view_of;
use super::Selector;
use crate::{
    analysis::{Budget, Factor, Product, ProductSize, buffers, footprint},
    rewrite::{vector_box, view_transposed},
};

pub static PASS: Pass = Pass {
    name: "mgpu-expand-contractions",
    summary: "Rewrite vector.contract as mgpu.wgmma wherever the types allow",
    run: |editor| {
        Selector::for_each_kernel(
            editor,
            |kind| kind == Kind::Upstream(Upstream::Contract),
            |selector| {
                selector.expand_contractions();
                Ok(())
            },
        )
    },
};

/// The steps of K after which a sum of fp8 products moves into `f32`.
const FP8_STEPS: i64 = 128;
/// A larger first factor goes through shared memory if there is room, to spare the registers.
const MOST_FACTOR_REGISTERS: i64 = 64;

impl<'m> Selector<'_, 'm> {
    pub(super) fn expand_contractions(&self) {
        let contractions = || self.kernel.0.descendants().into_iter().filter_map(Contract::of);
        let all = || contractions().filter(|it| self.is_warpgroup_code(it.0)).filter_map(|it| Product::of(it.0));
        let mut batches: Vec<_> = all().map(|product| product.contract).collect();
        while let Some(contract) = batches.pop() {
            self.e.move_before(contract.0);
            batches.extend(self.split_batch(contract).into_iter().flatten());
        }
        let (products, room) = (Vec::from_iter(all()), self.room_for_factors());
        let (mut factors, mut turned) = (Vec::new(), Vec::new());
        for (product, turns) in products.iter().zip(self.orient(&products)) {
            // An earlier product may have been a factor of this one.
            let op = product.contract.0;
            let Some((product, turns)) = Product::of(op).zip(turns) else { continue };
            self.e.move_before(op);
            factors.extend(product.contract.factors().into_iter().filter_map(Value::defining_op));
            let result = match turns {
                true => self.transposed(self.multiply(product.transposed(), self.transposed(op.operand(2)), room)),
                false => self.multiply(product, op.operand(2), room),
            };
            self.editor.replace(op, &[result]);
            turned.extend(turns.then_some(result));
        }
        factors.into_iter().for_each(|op| self.erase_if_unused(op));
        turned.into_iter().filter(|it| it.block().is_some()).for_each(|result| self.carry_transposed(result));
        // What is left goes by FMA. Its operands are rounded too, so that a shape does not decide the precision.
        for Contract(op) in contractions().filter(|contract| contract.is_tf32()) {
            self.e.move_before(op);
            (0..2).for_each(|side| op.set_operand(side, self.as_tf32(op.operand(side))));
            op.remove_attribute(TF32);
        }
    }

    /// A load is unused here only if the tensor cores read its view, which cannot fault.
    fn erase_if_unused(&self, op: Op<'m>) {
        let is_idle = Load::of(op).is_some() || Kind::of(op).is_pure();
        if op.block().is_some() && is_idle && op.result_count() == 1 && !op.result(0).is_used() {
            let source = op.get_operand(0).filter(|source| source.ty().is_vector()).and_then(Value::defining_op);
            self.editor.erase(op);
            source.into_iter().for_each(|source| self.erase_if_unused(source));
        }
    }

    /// Replaces a product by one for each position in the first dimension of its batch.
    fn split_batch(&self, contract @ Contract(op): Contract<'m>) -> Option<Vec<Contract<'m>>> {
        let (e, cx, maps, shape) = (self.e, self.e.cx(), contract.maps()?, op.result(0).shape());
        let batch = *maps[2].first().filter(|_| shape.len() > 2)?;
        let mut iterators = op.attribute("iterator_types")?.as_array()?;
        iterators.remove(batch);
        let rest = |map: &Vec<usize>| map[1..].iter().map(|&i| i - usize::from(i > batch)).collect::<Vec<_>>();
        let maps: Vec<_> = maps.iter().map(|map| cx.projection(iterators.len(), &rest(map))).collect();
        let (mut parts, mut total) = (Vec::new(), contract.accumulator());
        for position in 0..shape[0] {
            let at = |name| e.op(name).attribute("static_position", cx.i64_array(&[position]));
            let part_type = |whole: Value<'m>| cx.vector(&whole.shape()[1..], whole.element());
            let operands =
                op.operands().into_iter().map(|whole| at("vector.extract").operand(whole).value(part_type(whole)));
            let part = e.like(op).operands(operands).attribute("indexing_maps", cx.array(&maps));
            let part = part.attribute("iterator_types", cx.array(&iterators)).result(part_type(total)).build();
            total = at("vector.insert").operands([part.result(0), total]).value(total.ty());
            parts.push(Contract(part));
        }
        self.editor.replace(op, &[total]);
        Some(parts)
    }

    /// The shared memory that each warpgroup has for copies of factors.
    fn room_for_factors(&self) -> i64 {
        let (kernel, ops) = (self.kernel, self.kernel.0.descendants());
        if kernel.plan().get(Choice::Stages).is_none() {
            return kernel.target().limits().shared_bytes / self.warpgroups().max(1);
        }
        // The buffers of a lone warpgroup may share their memory, but the stages of its rings are always in use.
        let budget = Budget { resident_blocks: 1, ..Budget::of_kernel(kernel) };
        let is_held = |buffer: &Op<'m>| {
            let is_stage = buffer.result(0).uses().iter().any(|&(user, _)| Ring::of(user).is_some());
            is_stage || budget.all_warpgroups() > 1 && Alloc::of(*buffer).is_some()
        };
        let held: i64 =
            buffers(kernel).into_iter().filter(is_held).map(|buffer| (footprint(buffer) + 1023) / 1024 * 1024).sum();
        let rings = ops.into_iter().filter_map(Ring::of).count();
        (budget.shared_bytes(rings) - held) / budget.all_warpgroups() / 1024 * 1024
    }

    /// A thin product may fit where its padded factors or its padded accumulator would not.
    fn fits(&self, product: Product<'m>, in_place: [bool; 2], room: i64) -> bool {
        let (size, padded) = (product.size(), product.size().padded());
        let registers = padded.rows * padded.columns / WARPGROUP_LANES;
        let is_mostly_padding = padded.rows * padded.columns > 2 * size.rows * size.columns;
        let most = match is_mostly_padding {
            true => self.kernel.target().limits().registers_per_lane,
            false => MAX_REGISTERS_PER_VALUE * if self.kernel.has_block_tiles() { 4 } else { 1 },
        };
        let first = if in_place[0] || !self.stages_padding(size) { 0 } else { first_bytes(size) };
        first + i64::from(!in_place[1]) * size.second_bytes() <= room && registers <= most
    }

    /// The factors as `mgpu.wgmma` takes them.
    fn operands(&self, product: Product<'m>, room: i64) -> [Value<'m>; 2] {
        let (size, padded, [a, b]) = (product.size(), product.size().padded(), product.factors);
        let [left, right] = [0, 1].map(|side| {
            let view = self.view_for(&view_of(self, product, side)?);
            Some(if product.factors[side].transposed { view_transposed(self.e, view, &[1, 0]) } else { view })
        });
        let has_room = first_bytes(size) + i64::from(right.is_none()) * size.second_bytes() <= room;
        // The layout of a factor in registers would make the loads from global memory narrow.
        let is_global =
            |(load, _): (Load<'m>, _)| load.view().ty().as_ref().is_some_and(|ty| ty.space == Space::Global);
        let is_unwieldy =
            a.load().is_some_and(is_global) || first_bytes(size) > MOST_FACTOR_REGISTERS * 4 * WARPGROUP_LANES;
        let left = left.unwrap_or_else(|| match self.stages_padding(size) || is_unwieldy && has_room {
            true => self.stage_factor(a, [padded.rows, padded.depth], 1),
            false => self.pad(self.as_matrix(a), [padded.rows, padded.depth]),
        });
        [left, right.unwrap_or_else(|| self.stage_factor(b, [padded.depth, padded.columns], 0))]
    }

    /// Whether the first factor is smaller than the instructions take, and is made up in shared memory. A few more
    /// rows in registers cost nothing, since they are those of other warps.
    fn stages_padding(&self, size: ProductSize) -> bool {
        let padded = size.padded();
        let is_light = size.rows % 16 == 0 && first_bytes(size) <= MOST_FACTOR_REGISTERS * 4 * WARPGROUP_LANES;
        padded.depth != size.depth || padded.rows != size.rows && !(is_light && self.kernel.target().limits().wgmma)
    }

    /// With any values after its ends, which reach no result.
    fn pad(&self, matrix: Value<'m>, shape: [i64; 2]) -> Value<'m> {
        let (e, cx) = (self.e, self.e.cx());
        if matrix.shape() == shape {
            return matrix;
        }
        let (ty, both) = (cx.vector(&shape, matrix.element()), |number| cx.array(&[cx.i64(number); 2]));
        let insert = e.op("vector.insert_strided_slice").operands([matrix, e.op("ub.poison").value(ty)]);
        insert.attribute("offsets", both(0)).attribute("strides", both(1)).value(ty)
    }

    fn multiply(&self, product: Product<'m>, accumulator: Value<'m>, room: i64) -> Value<'m> {
        let (e, cx, element, [a, b]) = (self.e, self.e.cx(), product.element(), product.factors);
        let (ProductSize { rows, columns, depth, .. }, shape) = (product.size().padded(), accumulator.shape());
        let [left, right] = self.operands(product, room);

        let (sum, widen, narrow) = match element.is_float() {
            true => (Element::F32, Arith::ExtF, Arith::TruncF),
            false => (Element::I32, Arith::ExtSI, Arith::TruncI),
        };
        let ty = cx.vector(&[rows, columns], sum);
        let zeros = e.splat(ty, cx.bits(sum, 0));
        let mut sources = std::iter::successors(Some(accumulator), |it| {
            it.defining_op().filter(|op| op.has("permutation")).map(|op| op.operand(0))
        });
        let is_zero = sources.any(|source| source.as_constant() == Some(Constant::Splat(0)));
        let mut total = if is_zero { zeros } else { self.pad(e.cast(widen, accumulator, sum), [rows, columns]) };
        let start = |left, right, start: Value<'m>| {
            let flying = Wgmma::emit(e, left, right, start, None, a.unsigned, b.unsigned, element == Element::F32);
            WgmmaWait::emit(e, &[flying.value(start.ty())], 0).value(start.ty())
        };
        let promoted = |mut total, right, zeros: Value<'m>| {
            for first in (0..depth).step_by(FP8_STEPS as usize) {
                let steps = FP8_STEPS.min(depth - first);
                let left = match left.ty().is_vector() {
                    true => vector_box(e, left, &[0, first], &[rows, steps]),
                    false => self.slice(left, &[0, first], &[rows, steps]),
                };
                let part = start(left, self.slice(right, &[first, 0], &[steps, zeros.shape()[1]]), zeros);
                total = if total == zeros { part } else { e.apply(Arith::AddF, [total, part]) };
            }
            total
        };
        let span = product.size().promoted_columns();
        total = if !product.is_promoted() {
            start(left, right, total)
        } else if span == columns || is_zero {
            promoted(total, right, zeros)
        } else {
            let zeros = e.splat(cx.vector(&[rows, span], sum), cx.bits(sum, 0));
            let [low, high] = [0, span].map(|first| vector_box(e, total, &[0, first], &[rows, span]));
            let add = |half, first| promoted(half, self.slice(right, &[0, first], &[depth, span]), zeros);
            // Within one basic block, ptxas would start the second half before it adds the first, and spill.
            let low = e.branch(self.opaque_truth(), &[low.ty()], || vec![add(low, 0)], || vec![low])[0];
            Concat::emit(e, &[low, add(high, span)], 1).value(ty)
        };
        e.cast(narrow, vector_box(e, total, &[0, 0], &shape), accumulator.element())
    }

    /// A condition that always holds, and that neither LLVM nor ptxas folds.
    fn opaque_truth(&self) -> Value<'m> {
        let [own, all] = ["gpu.block_id", "gpu.grid_dim"].map(|name| self.e.along(name, Axis::X));
        self.e.compare(IntPredicate::Ult, own, all)
    }

    fn as_matrix(&self, factor: Factor<'m>) -> Value<'m> {
        let value = self.as_tf32(factor.value);
        if factor.transposed { self.transposed(value) } else { value }
    }

    /// The factor in shared memory, with zeros after its end along `k`. What else pads it affects no result.
    fn stage_factor(&self, factor: Factor<'m>, padded: [i64; 2], k: usize) -> Value<'m> {
        let (e, cx, element, shape) = (self.e, self.e.cx(), factor.value.element(), factor.shape());
        // 16-bit types can stay in the order that they have; all others need K last.
        let matrix =
            self.private_matrix(element, padded, if element.bits() == 16 { factor.transposed } else { k == 0 });
        let value = self.as_matrix(factor);
        Store::emit(e, value, self.slice(matrix, &[0, 0], &shape), false).build();
        // `ldmatrix` is an ordinary read, and checkers report those of memory that nothing wrote.
        let across = (!self.kernel.target().limits().wgmma).then_some(1 - k);
        let mut filled = shape;
        for dim in [k].into_iter().chain(across).filter(|&dim| padded[dim] > shape[dim]) {
            let (mut starts, mut extents) = ([0, 0], filled);
            (starts[dim], extents[dim], filled[dim]) = (shape[dim], padded[dim] - shape[dim], padded[dim]);
            let zeros = e.splat(cx.vector(&extents, element), cx.bits(element, 0));
            Store::emit(e, zeros, self.slice(matrix, &starts, &extents), false).build();
        }
        matrix
    }
}

fn first_bytes(size: ProductSize) -> i64 {
    size.padded().rows * size.padded().depth * size.bytes
}
