//! A `vector.contract` as the product of two matrices on the tensor cores, and how long that takes either way round.
//!
//! Invariant: the plan, the partition and the expansion into `mgpu.wgmma` all ask here, so they agree on which
//! contractions those are.
//!
//! ```mlir
//! %y = arith.mulf %levels, %scales      // computed, so it is best as the first factor, which may be in registers
//! %c = vector.contract %x, %y, %sum     // hence the transpose: %y.T @ %x.T
//! ```

use mgpu_dialect::{
    Element, WARPGROUP_LANES,
    attributes::Combining,
    ir::{Op, Value},
    ops::{Arith, Contract, Kind, Load, Upstream},
};

use super::{Intervals, Trace, is_argument, is_column_major, shape_of};

/// Each product of a batch has code of its own.
const MAX_BATCH: i64 = 16;
/// Of a lane, for the sums that a promoted product makes apart.
pub const MOST_PARTIAL_REGISTERS: i64 = 96;

/// One factor, as the M x K or the K x N matrix.
#[derive(Clone, Copy)]
pub struct Factor<'m> {
    pub value: Value<'m>,
    /// The vector is the transpose of the matrix.
    pub transposed: bool,
    pub unsigned: bool,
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

    /// Of the matrix, apart from a batch.
    pub fn shape(self) -> [i64; 2] {
        let [.., rows, columns] = self.value.shape()[..] else { unreachable!("a factor is a matrix") };
        if self.transposed { [columns, rows] } else { [rows, columns] }
    }

    /// The load that it is, with the ops after it that a view could stand for, in their order.
    pub fn load(self) -> Option<(Load<'m>, Vec<Op<'m>>)> {
        let (mut op, mut chain) = (self.value.defining_op()?, Vec::new());
        while only_selects(op) {
            chain.insert(0, op);
            op = op.operand(0).defining_op()?;
        }
        Load::of(op).map(|load| (load, chain))
    }
}

/// For each dimension of the result of a `vector.transpose`, that of its operand.
pub fn order_of(transpose: Op<'_>) -> Vec<usize> {
    let order = transpose.attribute("permutation").and_then(|order| order.as_integers()).unwrap_or_default();
    order.into_iter().map(|dim| dim as usize).collect()
}

/// Whether `op` does to a vector what `mgpu.index` and `memref.transpose` can do to a view.
fn only_selects(op: Op<'_>) -> bool {
    let is_longer = |extent: &i64| *extent > 1;
    match Kind::of(op) {
        Kind::Upstream(Upstream::Transpose | Upstream::ExtractSlice) => true,
        Kind::Upstream(Upstream::Extract) => {
            let positions = op.attribute("static_position").and_then(|positions| positions.as_integers());
            positions.is_some_and(|positions| positions.iter().all(|&position| position >= 0))
        }
        Kind::Upstream(Upstream::ShapeCast) => {
            op.operand(0).shape().into_iter().filter(is_longer).eq(op.result(0).shape())
        }
        _ => false,
    }
}

/// It may be a batch of products, along the dimensions with which all operands start.
#[derive(Clone, Copy)]
pub struct Product<'m> {
    pub contract: Contract<'m>,
    pub factors: [Factor<'m>; 2],
}

impl<'m> Product<'m> {
    /// `None` where the tensor cores cannot take the op.
    pub fn of(op: Op<'m>) -> Option<Self> {
        use Element::*;
        let contract = Contract::of(op).filter(|contract| contract.kind() == Combining::Add)?;
        let maps = contract.maps()?;
        let [ref leading @ .., m, n] = maps[2][..] else { return None };
        let own = [maps[0].strip_prefix(leading)?, maps[1].strip_prefix(leading)?];
        let left = usize::from(!own[0].contains(&m));
        let k = *own[left].iter().find(|&&iterator| iterator != m && iterator != n)?;
        let factor = |side: usize, rows, columns| {
            let (value, transposed) = (contract.factors()[side], own[side] == [columns, rows]);
            (transposed || own[side] == [rows, columns]).then_some(Factor { value, transposed, unsigned: false })
        };
        let written = [factor(left, m, k)?, factor(1 - left, k, n)?];
        let sum = contract.accumulator().element();
        let suit = |[a, b]: &[Factor<'_>; 2]| match (a.value.element(), b.value.element()) {
            (F16, F16) | (BF16, BF16) | (F8E4M3 | F8E5M2, F8E4M3 | F8E5M2) => sum != F64,
            (F32, F32) => sum == F32 && contract.is_tf32(),
            (I8, I8) => matches!(sum, I8 | I16 | I32),
            _ => false,
        };
        // Extending fp8 asks for the precision of the wider type, unless the op says otherwise.
        let narrowed = Some(written.map(Factor::narrowed))
            .filter(|[a, _]| contract.is_fp8() || !matches!(a.value.element(), F8E4M3 | F8E5M2));
        let factors = narrowed.into_iter().chain([written]).find(suit)?;
        let batch: i64 = op.result(0).shape()[..leading.len()].iter().product();
        (batch <= MAX_BATCH).then_some(Self { contract, factors })
    }

    pub fn element(self) -> Element {
        self.factors[0].value.element()
    }

    /// Whether factor `side` is loaded, in an order in which the tensor cores can read it from a buffer. Only 16-bit types can
    /// be read across K, and `f32` has to be rounded first.
    pub fn can_read_in_place(self, side: usize, intervals: &Intervals<'m>) -> bool {
        let factor = self.factors[side];
        let Some((load, chain)) = factor.load() else { return false };
        // The dimensions of the view, and of each vector after it, as those of the stage that it would be copied to.
        let mut dims = Vec::from_iter(0..shape_of(load.view()).len());
        let run = match Trace::of(load.view()).filter(|trace| !is_argument(trace.root)) {
            Some(trace) => trace.axes.iter().position(|&axis| axis + 1 == trace.links.len()),
            None => Some(dims.len() - 1 - usize::from(is_column_major(load.view(), intervals))),
        };
        for op in chain {
            dims = match Kind::of(op) {
                Kind::Upstream(Upstream::Transpose) => order_of(op).into_iter().map(|dim| dims[dim]).collect(),
                Kind::Upstream(Upstream::Extract) => dims.split_off(dims.len() - op.result(0).shape().len()),
                Kind::Upstream(Upstream::ShapeCast) => dims
                    .into_iter()
                    .zip(op.operand(0).shape())
                    .filter(|&(_, extent)| extent > 1)
                    .map(|(dim, _)| dim)
                    .collect(),
                _ => dims,
            };
        }
        let matrix = &dims[dims.len() - 2..];
        match self.element().bits() {
            16 => run.is_some_and(|run| matrix.contains(&run)),
            8 => run == Some(matrix[usize::from((side == 0) != factor.transposed)]),
            _ => false,
        }
    }

    /// Sums of fp8 products are made apart, and then added to the accumulator.
    pub fn is_promoted(self) -> bool {
        self.element().is_float() && self.element().bits() == 8 && !self.contract.has_fast_accumulation()
    }

    /// That of the factors' transposes, in the other order.
    #[must_use]
    pub fn transposed(self) -> Self {
        let [a, b] = self.factors.map(|factor| Factor { transposed: !factor.transposed, ..factor });
        Self { factors: [b, a], ..self }
    }

    pub fn size(self) -> ProductSize {
        let ([rows, depth], [_, columns]) = (self.factors[0].shape(), self.factors[1].shape());
        ProductSize { rows, columns, depth, bytes: i64::from(self.element().bits() / 8) }
    }
}

/// M, N and K, and the size of a factor's element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProductSize {
    pub rows: i64,
    pub columns: i64,
    pub depth: i64,
    pub bytes: i64,
}

impl ProductSize {
    /// What the instructions compute.
    #[must_use]
    pub fn padded(self) -> Self {
        let up = |extent: i64, unit: i64| (extent + unit - 1) / unit * unit;
        Self { rows: up(self.rows, 64), columns: up(self.columns, 8), depth: up(self.depth, 32 / self.bytes), ..self }
    }

    #[must_use]
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// The columns of a promoted product that are summed apart at one time. A lane has no registers for a second copy of
    /// a large sum, so that goes in halves, one after the other.
    pub fn promoted_columns(self) -> i64 {
        let Self { rows, columns, .. } = self.padded();
        if rows * columns > MOST_PARTIAL_REGISTERS * WARPGROUP_LANES && columns % 32 == 0 {
            columns / 2
        } else {
            columns
        }
    }

    /// Of the second factor, in shared memory.
    pub fn second_bytes(self) -> i64 {
        let padded = self.padded();
        padded.columns * padded.depth * self.bytes
    }

    /// In the time that a multiprocessor takes for one element of arithmetic. `in_place` says of each factor whether
    /// it lies in shared memory already.
    pub fn time(self, in_place: [bool; 2]) -> i64 {
        let padded = self.padded();
        let instructions = padded.rows / 64 * padded.depth * self.bytes / 32;
        // An instruction takes N / 2 cycles, and shared memory gives it 128 bytes in each.
        let (multiplying, reading) = (64 * padded.columns, 32 * (padded.columns + 64 * i64::from(in_place[0])));
        let staging =
            if in_place[1] && padded.depth == self.depth { 0 } else { exchange_time(padded.columns * padded.depth) };
        let padding = if padded.rows == self.rows { 0 } else { padded.rows * padded.depth };
        instructions * (multiplying.max(reading) + reading / 8) + staging + padding
    }
}

/// Of a value's way through shared memory, with its barriers, in the unit of [`ProductSize::time`].
pub fn exchange_time(elements: i64) -> i64 {
    2 * elements + 8192
}
