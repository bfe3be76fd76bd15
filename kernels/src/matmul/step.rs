//! One step along K, for each kind of factors.

use mgpu::builder::*;

use super::config::Footprint;
use super::operands::{Matrix, Operands, Role, as_column};
use super::order::Tile;
use crate::number::bytes;

/// The side of the blocks of fp8 elements that may share a scale.
pub(super) const SCALE_BLOCK: i64 = 128;
/// The weights that share a scale in MXFP4.
pub(super) const MX_GROUP: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Plain,
    Tf32,
    Fp8 {
        fast_accumulation: bool,
        /// Whether a scale of `a` is for a block of rows, and one of `b` for a block of columns.
        blocked: [bool; 2],
    },
    /// `b` holds rows `2i` and `2i + 1` in the low and high half of its bytes.
    Int4 {
        group_size: i64,
    },
    /// The same for `f4E2M1FN`, with a power of two for each [`MX_GROUP`].
    Mxfp4,
    /// `b` has a leading dimension, and its matrix `g` is for the rows from `ends[g - 1]` up to `ends[g]`.
    Grouped,
}

impl Kind {
    /// Each operand comes as its element, and whether it changes down its rows and along its columns.
    pub fn footprint(self, operands: &Operands<(Element, [bool; 2])>) -> Footprint {
        let loaded = |axes: [bool; 2]| {
            let terms = [Role::Bias, Role::Residual].map(|role| operands.get(role));
            let scales = [Role::ScaleA, Role::ScaleB].map(|role| operands.get(role).filter(|it| it.1 != [true; 2]));
            terms.into_iter().chain(scales).flatten().filter(|it| it.1 == axes).map(|it| bytes(it.0)).sum()
        };
        let factor = operands[Role::A].0;
        let is_fast = matches!(self, Self::Fp8 { fast_accumulation: true, .. });
        Footprint {
            factor,
            out: operands[Role::Out].0,
            group_size: self.group_size(),
            promoted: factor.is_float() && factor.bits() == 8 && !is_fast,
            gated: operands.get(Role::Gate).is_some(),
            row_bytes: loaded([true, false]),
            column_bytes: loaded([false, true]),
            element_bytes: loaded([true, true]),
        }
    }

    /// For weights of four bits, how many share a scale.
    pub fn group_size(self) -> Option<i64> {
        match self {
            Self::Int4 { group_size } => Some(group_size),
            Self::Mxfp4 => Some(MX_GROUP),
            _ => None,
        }
    }

    pub fn blocked(self) -> [bool; 2] {
        if let Self::Fp8 { blocked, .. } = self { blocked } else { [false; 2] }
    }

    /// Adds the products of `depth` elements of K to `sums`: those of `b`, and then those of any gate.
    pub fn step<'b>(
        self,
        operands: &Operands<Matrix<'b>>,
        tile: &Tile<'b>,
        (step, depth): (Value<'b>, i64),
        sums: Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let (b, [rows, columns]) = (step.builder(), tile.place());
        let along = |depth| slice(step * depth, 1, depth);
        let by_fma = self == Self::Plain && operands[Role::A].element() == Element::F32;
        let left = operands[Role::A].load_factor(&tile.batch, [rows, along(depth)], by_fma);
        if let Some(group_size) = self.group_size() {
            let bytes = operands[Role::B].transposed().load(&tile.batch, [columns, along(depth / 2)]);
            let scales = group_scales(operands[Role::WeightScales], tile, (step, depth), group_size);
            let weights = match self {
                Self::Mxfp4 => {
                    bytes.bitcast(Element::F4E2M1).scaled_cast(scales.bitcast(Element::F8E8M0), left.element())
                }
                _ => levels(bytes, left.element()) * scales,
            };
            return vec![left.contract("mk,nk->mn", weights, sums[0])];
        }
        let seconds = [Role::B, Role::Gate].into_iter().filter_map(|role| operands.get(role));
        let rights: Vec<_> =
            seconds.map(|right| right.load_factor(&tile.batch, [along(depth), columns], by_fma)).collect();
        let scales = self.scales(operands, tile, Some((step, depth)));
        let multiply = |right, sum| match self {
            Self::Tf32 => b.with_tf32(|| left.matmul(right, sum)),
            Self::Fp8 { fast_accumulation: true, .. } => b.with_fast_accumulation(|| left.matmul(right, sum)),
            _ => left.matmul(right, sum),
        };
        let add = |(right, sum)| match scales.iter().copied().reduce(|x, y| x * y) {
            Some(scale) => multiply(right, b.full(Element::F32, &tile.shape, 0)).mul_add(scale, sum),
            None => multiply(right, sum),
        };
        rights.into_iter().zip(sums).map(add).collect()
    }

    /// The scales of fp8 factors that belong to a step, or without one those that hold for all of K. They broadcast to
    /// the tile, which lies within one block of any scale that is blocked.
    pub fn scales<'b>(
        self,
        operands: &Operands<Matrix<'b>>,
        tile: &Tile<'b>,
        step: Option<(Value<'b>, i64)>,
    ) -> Vec<Value<'b>> {
        let load = |(side, role): (usize, Role)| {
            let scale = operands.get(role).filter(|scale| scale.axes[1 - side] == step.is_some())?;
            let mut place = tile.place();
            if self.blocked()[side] {
                place[side] = at(tile.corner[side].unsigned() / SCALE_BLOCK);
            }
            if let Some((step, depth)) = step {
                place[1 - side] = at(step.unsigned() / (SCALE_BLOCK / depth));
            }
            let values = scale.load(&tile.batch, place);
            Some(if side == 0 { as_column(values) } else { values })
        };
        [Role::ScaleA, Role::ScaleB].into_iter().enumerate().filter_map(load).collect()
    }
}

/// For a step's weights, with a row for each column of the tile.
fn group_scales<'b>(scales: Matrix<'b>, tile: &Tile<'b>, (step, depth): (Value<'b>, i64), size: i64) -> Value<'b> {
    let (columns, width, groups) = (tile.place()[1], tile.shape[1], depth / size);
    if groups <= 1 {
        return as_column(scales.load(&tile.batch, [at(step.unsigned() / (size / depth)), columns]));
    }
    let values = scales.transposed().load(&tile.batch, [columns, slice(step * groups, 1, groups)]);
    values.reshape(&[width, groups, 1]).broadcast(&[width, groups, size]).reshape(&[width, depth])
}

/// The two signed halves of each byte as 16-bit floats, in three instructions.
///
/// The tensor cores give each lane pairs along K, so a lane reads single bytes. One product spreads a byte over the two
/// halves of a register, and each half becomes the low bits of a float whose last digit is worth 1.
fn levels(bytes: Value<'_>, element: Element) -> Value<'_> {
    let (base, bits) = if element == Element::F16 { (1024, 0x6400) } else { (128, 0x4300) };
    let spread = bytes.unsigned().cast(Element::I32) * 0x1001;
    // ptxas would leave (x & mask) ^ bits as two instructions.
    let text = format!("lop3.b32 $0, $1, 0x000f000f, {:#x}, 0x6a;", (bits + 8) * 0x1_0001);
    bytes.builder().elementwise_ptx(&text, "=r,r", 1, spread, &[Element::I32])[0].bitcast(element) - (base + 8)
}
