//! `vector.contract` of two matrices as `mgpu.wgmma`, wherever the types allow.

use mgpu_dialect::{
    Element, WARPGROUP_LANES,
    attributes::Combining,
    ir::{Pass, Value},
    ops::{Arith, Contract, Kind, Store, TF32, Upstream, Wgmma, WgmmaWait},
};
use mgpu_layout::MAX_REGISTERS_PER_VALUE;

use super::Selector;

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
/// Each product of a batch has code of its own.
const MAX_BATCH: i64 = 16;

/// One factor, as the M x K or the K x N matrix.
#[derive(Clone, Copy)]
struct Factor<'m> {
    value: Value<'m>,
    /// The vector is the transpose of the matrix.
    transposed: bool,
    unsigned: bool,
}

impl<'m> Factor<'m> {
    /// Products of extended values are exact either way, so the narrow ones will do.
    fn narrowed(self) -> Self {
        match Arith::defining(self.value) {
            Some((extension @ (Arith::ExtF | Arith::ExtSI | Arith::ExtUI), op)) => {
                Self { value: op.operand(0), unsigned: extension == Arith::ExtUI, ..self }
            }
            _ => self,
        }
    }

    fn shape(self) -> [i64; 2] {
        let shape = self.value.shape();
        if self.transposed { [shape[1], shape[0]] } else { [shape[0], shape[1]] }
    }
}

fn factors(contract: Contract<'_>) -> Option<[Factor<'_>; 2]> {
    use Element::*;
    let maps = contract.maps()?;
    let [m, n] = maps[2][..] else { return None };
    let left = usize::from(!maps[0].contains(&m));
    let k = *maps[left].iter().find(|&&iterator| iterator != m && iterator != n)?;
    let factor = |side: usize, rows, columns| {
        let transposed = maps[side] == [columns, rows];
        (transposed || maps[side] == [rows, columns]).then(|| Factor {
            value: contract.factors()[side],
            transposed,
            unsigned: false,
        })
    };
    let written = [factor(left, m, k)?, factor(1 - left, k, n)?];
    let sum = contract.accumulator().element();
    let suit = |[a, b]: &[Factor<'_>; 2]| match (a.value.element(), b.value.element()) {
        (F16, F16) | (BF16, BF16) | (F8E4M3 | F8E5M2, F8E4M3 | F8E5M2) => sum != F64,
        (F32, F32) => sum == F32 && contract.is_tf32(),
        (I8, I8) => matches!(sum, I8 | I16 | I32),
        _ => false,
    };
    // Extending fp8 asks for the precision of the wider type.
    let narrowed = Some(written.map(Factor::narrowed)).filter(|[a, _]| !matches!(a.value.element(), F8E4M3 | F8E5M2));
    narrowed.into_iter().chain([written]).find(suit).filter(|_| contract.kind() == Combining::Add)
}

/// M, N and K.
fn padded_shape(a: Factor<'_>, b: Factor<'_>) -> [i64; 3] {
    let ([m, k], [_, n]) = (a.shape(), b.shape());
    [(m, 64), (n, 8), (k, 256 / i64::from(a.value.element().bits()))]
        .map(|(extent, unit)| (extent + unit - 1) / unit * unit)
}

impl<'m> Selector<'_, 'm> {
    pub(super) fn expand_contractions(&self) {
        let contractions = || self.kernel.0.descendants().into_iter().filter_map(Contract::of);
        contractions()
            .filter(|contract| self.is_warpgroup_code(contract.0))
            .for_each(|contract| self.expand_contraction(contract));
        // What is left goes by FMA. Its operands are rounded too, so that a shape does not decide the precision.
        for Contract(op) in contractions().filter(|contract| contract.is_tf32()) {
            self.e.move_before(op);
            (0..2).for_each(|side| op.set_operand(side, self.as_tf32(op.operand(side))));
            op.remove_attribute(TF32);
        }
    }

    fn expand_contraction(&self, contract @ Contract(op): Contract<'m>) {
        self.e.move_before(op);
        if let Some([a, b]) = factors(contract).filter(|&[a, b]| self.can_be_padded(a, b)) {
            self.editor.replace(op, &[self.multiply(contract, a, b)]);
        } else if let Some(parts) = self.split_batch(contract) {
            parts.into_iter().for_each(|part| self.expand_contraction(part));
        }
    }

    /// Replaces a product of narrow types whose operands and result all start with one dimension, the batch, by a
    /// product for each position in it.
    fn split_batch(&self, contract @ Contract(op): Contract<'m>) -> Option<Vec<Contract<'m>>> {
        let (e, cx, maps, shape) = (self.e, self.e.cx(), contract.maps()?, op.result(0).shape());
        let batch = *maps[2].first().filter(|&batch| maps.iter().all(|map| map.len() > 2 && map[0] == *batch))?;
        let is_narrow = contract.factors()[0].element().bits() <= 16 || contract.is_tf32();
        if !is_narrow || shape.iter().rev().skip(2).product::<i64>() > MAX_BATCH {
            return None;
        }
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

    /// A thin product may fit where its padded operands or its padded accumulator would not.
    fn can_be_padded(&self, a: Factor<'m>, b: Factor<'m>) -> bool {
        let (limits, [rows, columns, depth]) = (self.kernel.target().limits(), padded_shape(a, b));
        let bytes = (rows + columns) * depth * i64::from(a.value.element().bits() / 8);
        let registers = rows * columns / WARPGROUP_LANES;
        let is_mostly_padding = rows * columns > 2 * a.shape()[0] * b.shape()[1];
        bytes * self.warpgroups() <= limits.shared_bytes
            && registers <= if is_mostly_padding { limits.registers_per_lane } else { MAX_REGISTERS_PER_VALUE }
    }

    fn multiply(&self, contract @ Contract(op): Contract<'m>, a: Factor<'m>, b: Factor<'m>) -> Value<'m> {
        let (e, cx, element, result) = (self.e, self.e.cx(), a.value.element(), op.result(0));
        let ([m, _], [_, n], [rows, columns, depth]) = (a.shape(), b.shape(), padded_shape(a, b));
        let (left, right) = (self.stage_factor(a, [rows, depth], 1), self.stage_factor(b, [depth, columns], 0));

        let (sum, widen, narrow) = match element.is_float() {
            true => (Element::F32, Arith::ExtF, Arith::TruncF),
            false => (Element::I32, Arith::ExtSI, Arith::TruncI),
        };
        let ty = cx.vector(&[rows, columns], sum);
        let zeros = e.splat(ty, cx.bits(sum, 0));
        let corner = |numbers: [i64; 2]| cx.array(&numbers.map(|number| cx.i64(number)));
        let mut total = e.cast(widen, contract.accumulator(), sum);
        if [m, n] != [rows, columns] {
            let insert = e.op("vector.insert_strided_slice").operands([total, zeros]);
            total = insert.attribute("offsets", corner([0, 0])).attribute("strides", corner([1, 1])).value(ty);
        }
        let product = |left, right, start| {
            let flying = Wgmma::emit(e, left, right, start, a.unsigned, b.unsigned, element == Element::F32).value(ty);
            WgmmaWait::emit(e, &[flying], 0).value(ty)
        };
        if element.is_float() && element.bits() == 8 && !contract.has_fast_accumulation() {
            for first in (0..depth).step_by(FP8_STEPS as usize) {
                let steps = FP8_STEPS.min(depth - first);
                let part = product(
                    self.slice(left, &[0, first], &[rows, steps]),
                    self.slice(right, &[first, 0], &[steps, columns]),
                    zeros,
                );
                total = e.apply(Arith::AddF, [total, part]);
            }
        } else {
            total = product(left, right, total);
        }
        if [m, n] != [rows, columns] {
            let extract = e.op("vector.extract_strided_slice").operand(total).attribute("offsets", corner([0, 0]));
            total = extract
                .attribute("sizes", corner([m, n]))
                .attribute("strides", corner([1, 1]))
                .value(cx.vector(&[m, n], sum));
        }
        e.cast(narrow, total, result.element())
    }

    /// The factor in shared memory, with zeros after its end along `k`. What else pads it affects no result.
    fn stage_factor(&self, factor: Factor<'m>, padded: [i64; 2], k: usize) -> Value<'m> {
        let (e, cx, element, shape) = (self.e, self.e.cx(), factor.value.element(), factor.shape());
        // 16-bit types can stay in the order that they have; all others need K last.
        let matrix =
            self.private_matrix(element, padded, if element.bits() == 16 { factor.transposed } else { k == 0 });
        let mut value = self.as_tf32(factor.value);
        if factor.transposed {
            let transpose = e.op("vector.transpose").operand(value).attribute("permutation", cx.i64_array(&[1, 0]));
            value = transpose.value(cx.vector(&shape, element));
        }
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
