//! `mgpu.wgmma` on a target that has only the warp's `mma.sync`.
//!
//! A warp has 16 rows of every 64 in `#mgpu.wgmma`, and each 16x8 block of them lies in its lanes as `mma.sync` wants
//! it. So does an `a` in registers. What is in shared memory comes by `ldmatrix`, and nothing is left in flight.

use mgpu_dialect::{Element, WARP_LANES, ir::Value, ops::Wgmma};
use mgpu_layout::{Arithmetic, Host, Layout};

use super::{
    LaneLowering,
    tile::LaneTile,
    wgmma::{K_BYTES, Matrix, ROWS, operand_list, operand_types, sum_name, sum_word, sum_words_at, words_at},
};
use crate::{analysis::MergedView, ints::Int};

const WARP_ROWS: i64 = 16;
const COLUMNS: i64 = 8;

/// A lane's words of one operand of an instruction: four of `a`, or two of `b`.
type Fragment<'m> = Vec<Value<'m>>;

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn mma_where(&self, predicate: Value<'m>, wgmma: Wgmma<'m>) -> LaneTile<'m> {
        let layout = Layout::wgmma(&wgmma.accumulator().shape()).expect("a verified accumulator");
        let start = self.tile(wgmma.accumulator(), &layout).value;
        let sum = self.e.branch(predicate, &[start.ty()], || vec![self.mma(wgmma).value], || vec![start]);
        LaneTile { value: sum[0], layout }
    }

    pub(super) fn mma(&self, wgmma: Wgmma<'m>) -> LaneTile<'m> {
        let (a, b, start) = (wgmma.a(), wgmma.b(), wgmma.accumulator());
        let (element, sum, shape) = (a.element(), start.element(), start.shape());
        let layout = Layout::wgmma(&shape).expect("a verified accumulator");
        let (depth, step) = (MergedView::of(b).shape[0], K_BYTES * 8 / i64::from(element.bits()));
        let initial = self.tile(start, &layout);
        let Some((left, right)) = self.matrices(wgmma) else { return initial };
        let mut sums = self.sum_words(&initial);
        let held = Layout::wgmma_operand(&[shape[0], depth], element.bits().into());
        let words = if left.is_none() { self.words(a, &held) } else { Vec::new() };

        // Sums of fp8 products in `f16` would take a later version of PTX.
        let takes_fp8 = self.kernel.target().limits().fp8_mma && sum == Element::F32;
        let widens = element.is_float() && element.bits() == 8 && !takes_fp8;
        let (types, k) = if widens { ("f16.f16".into(), step / 2) } else { (operand_types(wgmma), step) };
        let (sum_name, n) = (sum_name(sum), sum.bits() as usize / 8);
        let operands = [0..n, n..n + 4, n + 4..n + 6, 0..n].map(operand_list).join(", ");
        let text = format!("mma.sync.aligned.m16n8k{k}.row.col.{sum_name}.{types}.{sum_name} {operands};");
        let parts = |words: &[Value<'m>], element| if widens { self.widen(words, element) } else { vec![words.into()] };

        // Each eight lanes point to the rows of one word, in the order in which the instruction takes the words.
        let (i, lane) = (&self.narrow, self.lane(&layout));
        let bit = |number: i64, weight: i64| i.mul(i.and(i.shr(lane, number), 1), weight);
        let left_lanes = [i.add(i.mul(i.div(lane, WARP_LANES), WARP_ROWS), bit(3, 8)), bit(4, step / 2)];
        let right_lanes = [bit(3, step / 2), bit(4, COLUMNS)];
        for k in (0..depth).step_by(step as usize) {
            let fragment = |row| match &left {
                Some(left) => self.load_fragments(left, left_lanes, [row, k], 4),
                None => words_at(&held, element, [row, k]).map(|word| words[word]).into(),
            };
            let rows: Vec<_> =
                (0..shape[0]).step_by(ROWS as usize).map(|row| (row, parts(&fragment(row), element))).collect();
            for first in (0..shape[1]).step_by(2 * COLUMNS as usize) {
                let count = if first + COLUMNS < shape[1] { 4 } else { 2 };
                let loaded = self.load_fragments(&right, right_lanes, [k, first], count);
                for (column, fragment) in [first, first + COLUMNS].into_iter().zip(loaded.chunks(2)) {
                    let right_parts = parts(fragment, b.element());
                    for (row, left_parts) in &rows {
                        let places = sum_words_at(&layout, sum, [*row, column], COLUMNS);
                        let mut block: Vec<_> = places.iter().map(|&place| sums[place]).collect();
                        for (a, b) in left_parts.iter().zip(&right_parts) {
                            block = self.ptx(&text, &vec![sum_word(sum); n], &[&a[..], &b[..]].concat(), &block);
                        }
                        places.into_iter().zip(block).for_each(|(place, value)| sums[place] = value);
                    }
                }
            }
        }
        self.sum_of(&layout, sum, &sums)
    }

    /// `count` words, of the 8x8 matrices that start at `corner` plus each lane's `lanes`.
    fn load_fragments(&self, matrix: &Matrix<'m>, lanes: [Int<'m>; 2], corner: [i64; 2], count: usize) -> Fragment<'m> {
        let (a, tiling) = (&self.narrow, &matrix.tiling);
        let last = tiling.shape.len() - 1;
        // The swizzle is the same in each panel and each eight rows, so those are constant offsets from few addresses.
        let mut fixed = matrix.place(corner);
        let mut varying = vec![Int::from(0); last + 1];
        let within = fixed[last] % tiling.panel_columns();
        fixed[last] -= within;
        (varying[last - 1], varying[last]) = (a.and(self.thread.get(), 7), within.into());
        matrix.axes.iter().zip(lanes).for_each(|(&axis, c)| varying[axis] = a.add(varying[axis], c));
        let panel = a.sub(matrix.address, matrix.first_column * tiling.element_bits / 8);
        let address = a.value(a.add(panel, tiling.offset(a, &varying)));
        let text = format!(
            "ldmatrix.sync.aligned.m8n8.x{count}{}.shared.b16 {}, [${count}+{}];",
            if matrix.fields.transposed { ".trans" } else { "" },
            operand_list(0..count),
            tiling.unswizzled(&Host, &fixed)
        );
        self.ptx(&text, &vec![Element::I32; count], &[address], &[])
    }

    /// A fragment of fp8 as two of `f16`. That permutes K, but alike in both operands.
    fn widen(&self, words: &[Value<'m>], element: Element) -> Vec<Fragment<'m>> {
        let widen = |half: &[Value<'m>]| {
            let wide = self.e.cast("arith.extf", self.reinterpret(self.e.pack(half), element), Element::F16);
            let pairs = self.e.unpack(self.reinterpret(wide, Element::I32));
            (0..2).flat_map(|part| pairs.iter().copied().skip(part).step_by(2)).collect()
        };
        words.chunks(words.len() / 2).map(widen).collect()
    }
}
