//! The tensor cores' instructions.
//!
//! One `mgpu.wgmma` is one piece of assembly, from its fence to its commit, so that LLVM can move no arithmetic on the
//! accumulator in between. ptxas would serialise the multiplies if it did.

use std::fmt::Write;

use mgpu_dialect::{
    Element,
    ir::{Constant, Value},
    ops::{Convert, KeepFactor, Wgmma, WgmmaWait},
};
use mgpu_layout::{Arithmetic, Host, Layout, MatrixDescriptor, PanelLayout};

use super::{LaneLowering, tile::LaneTile};
use crate::{analysis::MergedView, ints::Int};

pub const ROWS: i64 = 64;
const MAX_COLUMNS: i64 = 256;
/// What the assembler wants beside an instruction's sums, within the registers that the kernel starts with.
const OTHER_REGISTERS: i64 = 32;
pub const K_BYTES: i64 = 32;

/// An operand in shared memory.
pub struct Matrix<'m> {
    /// Of its first element, before the swizzle.
    pub address: Int<'m>,
    pub fields: MatrixDescriptor,
    pub tiling: PanelLayout,
    pub axes: [usize; 2],
    /// Its first column within a panel.
    pub first_column: i64,
}

impl Matrix<'_> {
    /// The coordinates of `corner`, from the start of the matrix's first panel.
    pub fn place(&self, corner: [i64; 2]) -> Vec<i64> {
        let mut at = vec![0; self.tiling.shape.len()];
        *at.last_mut().expect("a matrix") = self.first_column;
        self.axes.iter().zip(corner).for_each(|(&axis, c)| at[axis] += c);
        at
    }

    /// What to add to the descriptor to start at `corner`.
    fn advance(&self, corner: [i64; 2]) -> i64 {
        let [first, wanted] = [[0, 0], corner].map(|corner| self.tiling.unswizzled(&Host, &self.place(corner)));
        (wanted - first) / 16
    }
}

/// Which words of an `a` in registers hold the step of K that starts at `corner`, in the hardware's order.
pub fn words_at(layout: &Layout, element: Element, [row, k]: [i64; 2]) -> [usize; 4] {
    let (registers, half) = (layout.registers(), K_BYTES * 4 / i64::from(element.bits()));
    let register = |(down, across)| registers.find(&[row + down, k + across]).expect("a fragment");
    [(0, 0), (8, 0), (0, half), (8, half)].map(|corner| register(corner) * element.bits() as usize / 32)
}

/// Which words of an accumulator hold its 64 rows and `width` columns from `corner` on, in the hardware's order.
pub fn sum_words_at(layout: &Layout, sum: Element, [row, column]: [i64; 2], width: i64) -> Vec<usize> {
    let (registers, per_word) = (layout.registers(), 32 / sum.bits() as usize);
    let word = |[r, c]: [i64; 2]| registers.find(&[row + r, column + c]).expect("a register") / per_word;
    Layout::wgmma_order(ROWS, width).step_by(per_word).map(word).collect()
}

/// What the instructions' registers hold of an accumulator. Two neighbours of `f16` share one.
pub fn sum_word(sum: Element) -> Element {
    if sum == Element::F16 { Element::I32 } else { sum }
}

pub fn sum_name(sum: Element) -> &'static str {
    if sum.is_float() { sum.name() } else { "s32" }
}

pub fn operand_types(wgmma: Wgmma<'_>) -> String {
    [type_name(wgmma.a().element(), wgmma.a_unsigned()), type_name(wgmma.b().element(), wgmma.b_unsigned())].join(".")
}

fn type_name(element: Element, unsigned: bool) -> &'static str {
    match element {
        Element::F32 => "tf32",
        Element::F8E4M3 => "e4m3",
        Element::F8E5M2 => "e5m2",
        Element::I8 if unsigned => "u8",
        Element::I8 => "s8",
        other => other.name(),
    }
}

/// The first column and the width of each instruction. For integers, widths above 24 are multiples of 16.
fn column_runs(columns: i64, integers: bool, registers: i64) -> Vec<(i64, i64)> {
    let widest = (2 * (registers - OTHER_REGISTERS) / 64 * 64).clamp(8, MAX_COLUMNS);
    let (mut runs, mut first) = (Vec::new(), 0);
    while first < columns {
        let most = (columns - first).min(widest);
        runs.push((first, if integers && most > 24 { most / 16 * 16 } else { most }));
        first += runs[runs.len() - 1].1;
    }
    runs
}

pub fn operand_list(numbers: impl IntoIterator<Item = usize>) -> String {
    format!("{{{}}}", numbers.into_iter().map(|number| format!("${number}")).collect::<Vec<_>>().join(", "))
}

impl<'m> LaneLowering<'_, 'm> {
    /// After a fault the product is taken from the start of the buffer, since a branch here would serialise it.
    fn matrix(&self, old: Value<'m>, k: usize) -> Result<Matrix<'m>, &'static str> {
        let (a, view) = (&self.narrow, MergedView::of(old));
        let (tiling, known) =
            (self.tiling_of(&view).ok_or("it is no plain view of a buffer")?, view.known(&self.intervals.borrow()));
        let fields = tiling.descriptor(&known, k)?;
        let inside = self.check_view(&view, false);
        let base = self.address_bits(self.base(view.root, view.space), Element::I32);
        let first_column = known.start.last().and_then(|column| column.constant()).unwrap_or(0);
        let first_column = first_column.rem_euclid(tiling.panel_columns());
        let fallback = a.add(Int::Value(base), first_column * tiling.element_bits / 8);
        let address = a.select(inside, self.hardware_address(&view, &[]), fallback);
        Ok(Matrix { address, fields, tiling, axes: [known.dims[0].axis, known.dims[1].axis], first_column })
    }

    /// `a`, unless it is in registers, and `b`. `None` after an error.
    pub(super) fn matrices(&self, wgmma: Wgmma<'m>) -> Option<(Option<Matrix<'m>>, Matrix<'m>)> {
        let (right, a) = (self.matrix(wgmma.b(), 0), wgmma.a());
        let left = a.ty().is_memref().then(|| self.matrix(a, 1)).transpose();
        right.and_then(|right| Ok((left?, right))).inspect_err(|reason| self.refuse_view(reason)).ok()
    }

    pub(super) fn words(&self, old: Value<'m>, layout: &Layout) -> Vec<Value<'m>> {
        let tile = self.tile(old, layout);
        let packed = self.packed_factors.borrow().get(&old).cloned();
        packed.unwrap_or_else(|| self.e.unpack(self.reinterpret(tile.value, Element::I32)))
    }

    pub(super) fn sum_words(&self, tile: &LaneTile<'m>) -> Vec<Value<'m>> {
        self.e.unpack(self.reinterpret(tile.value, sum_word(tile.value.element())))
    }

    /// The reverse of [`Self::sum_words`].
    pub(super) fn sum_of(&self, layout: &Layout, sum: Element, words: &[Value<'m>]) -> LaneTile<'m> {
        LaneTile { layout: layout.clone(), value: self.reinterpret(self.e.pack(words), sum) }
    }

    /// Copies the words of a factor by an instruction that LLVM cannot move, and that ptxas removes.
    pub(super) fn hold_factor(&self, convert: Convert<'m>, layout: &Layout) -> LaneTile<'m> {
        let words = self.words(convert.value(), layout);
        let copy = |word| format!("or.b32 ${word}, ${}, 0;", words.len() + word);
        let text: String = (0..words.len()).map(copy).collect();
        let held = self.ptx(&text, &vec![Element::I32; words.len()], &words, &[]);
        self.packed_factors.borrow_mut().insert(convert.0.result(0), held);
        self.tile(convert.value(), layout)
    }

    /// Uses the words of a factor in a branch that is never taken.
    pub(super) fn keep_factor(&self, keep: KeepFactor<'m>) {
        let Some(words) = self.packed_factors.borrow().get(&keep.factor()).cloned() else { return };
        let stores: String =
            (0..words.len()).map(|word| format!("st.volatile.shared.b32 [blocks], ${word}; ")).collect();
        let test = ".reg .pred always; .reg .b32 blocks; mov.u32 blocks, %nctaid.x; setp.ne.u32 always, blocks, 0;";
        self.ptx(&format!("{test} @always bra.uni kept; {stores}kept:"), &[], &words, &[]);
    }

    pub(super) fn copy_sum(&self, convert: Convert<'m>, layout: &Layout) -> LaneTile<'m> {
        let (sum, registers) = (convert.value().element(), self.sum_words(&self.tile(convert.value(), layout)));
        let text: String = (0..registers.len()).map(|r| format!("mov.b32 ${r}, ${};", registers.len() + r)).collect();
        self.sum_of(layout, sum, &self.ptx(&text, &vec![sum_word(sum); registers.len()], &registers, &[]))
    }

    fn descriptor(&self, matrix: &Matrix<'m>) -> Value<'m> {
        let (a, bits) = (&self.narrow, matrix.fields.bits());
        let low = a.or(a.and(a.shr(matrix.address, 4), 0x3fff), bits as u32 as i64);
        let low = self.e.cast("arith.extui", a.value(low), Element::I64);
        self.e.apply("arith.ori", [low, self.e.integer(Element::I64, (bits >> 32 << 32) as i64)])
    }

    pub(super) fn wgmma(&self, wgmma: Wgmma<'m>) -> LaneTile<'m> {
        let (a, b, start) = (wgmma.a(), wgmma.b(), wgmma.accumulator());
        let (element, sum, shape) = (a.element(), start.element(), start.shape());
        let layout = Layout::wgmma(&shape).expect("a verified accumulator");
        let count = layout.register_count() as usize * sum.bits() as usize / 32;
        let (depth, step) = (MergedView::of(b).shape[0], K_BYTES * 8 / i64::from(element.bits()));
        let from_zero = start.as_constant() == Some(Constant::Splat(0)) && wgmma.predicate().is_none();
        let initial = if from_zero { Vec::new() } else { self.sum_words(&self.tile(start, &layout)) };

        // The inputs: the descriptor of `b`, then that of `a` or its words.
        let Some((left, right)) = self.matrices(wgmma) else { return self.tile(start, &layout) };
        let fragments = Layout::wgmma_operand(&[shape[0], depth], element.bits().into());
        let mut inputs = vec![self.descriptor(&right)];
        match &left {
            Some(left) => inputs.push(self.descriptor(left)),
            None => inputs.extend(self.words(a, &fragments)),
        }

        let (types, sum_name) = (operand_types(wgmma), sum_name(sum));
        let mut text =
            String::from(".reg .b64 a, b; .reg .pred keep, drop; setp.eq.u32 keep, 0, 0; setp.ne.u32 drop, 0, 0;\n");
        // ptxas would give each predicated instruction a group of its own, and serialises products in an LLVM branch.
        if let Some(predicate) = wgmma.predicate() {
            writeln!(text, ".reg .pred skip; setp.eq.u32 skip, ${}, 0; @skip bra.uni skipped;", count + inputs.len())
                .expect("a string");
            inputs.push(self.e.cast("arith.extui", self.scalar(predicate), Element::I32));
        }
        text += "wgmma.fence.sync.aligned;\n";
        for k in (0..depth).step_by(step as usize) {
            for row in (0..shape[0]).step_by(ROWS as usize) {
                let source = match &left {
                    Some(left) => {
                        writeln!(text, "add.s64 a, ${}, {};", count + 1, left.advance([row, k])).expect("a string");
                        "a".into()
                    }
                    None => operand_list(words_at(&fragments, element, [row, k]).map(|word| count + 1 + word)),
                };
                for (column, width) in column_runs(shape[1], !sum.is_float(), self.kernel.first_registers()) {
                    let target = operand_list(sum_words_at(&layout, sum, [row, column], width));
                    let mut flags = String::from(if from_zero && k == 0 { "drop" } else { "keep" });
                    flags += if sum.is_float() { ", 1, 1" } else { "" };
                    for matrix in left.iter().chain([&right]).filter(|_| element.bits() == 16) {
                        flags += if matrix.fields.transposed { ", 1" } else { ", 0" };
                    }
                    writeln!(text, "add.s64 b, ${count}, {};", right.advance([k, column])).expect("a string");
                    writeln!(text, "wgmma.mma_async.sync.aligned.m64n{width}k{step}.{sum_name}.{types} {target}, {source}, b, {flags};")
                        .expect("a string");
                }
            }
        }
        text += "wgmma.commit_group.sync.aligned;";
        if wgmma.predicate().is_some() {
            // With one commit behind the label, ptxas would make two groups of the product.
            text += " bra.uni started; skipped: wgmma.fence.sync.aligned; wgmma.commit_group.sync.aligned; started:";
        }
        self.sum_of(&layout, sum, &self.ptx(&text, &vec![sum_word(sum); count], &inputs, &initial))
    }

    /// The accumulators pass through the wait, so that nothing that uses them can move above it.
    pub(super) fn wgmma_wait(&self, wait: WgmmaWait<'m>) -> Vec<LaneTile<'m>> {
        let tile = |old: Value<'m>| self.tile(old, &Layout::wgmma(&old.shape()).expect("a verified accumulator"));
        let tiles: Vec<_> = wait.accumulators().into_iter().map(tile).collect();
        if !self.kernel.target().limits().wgmma {
            return tiles;
        }
        let words: Vec<_> = tiles.iter().map(|tile| self.sum_words(tile)).collect();
        let registers = words.concat();
        let elements: Vec<_> = registers.iter().map(|register| register.element()).collect();
        let instruction = format!("wgmma.wait_group.sync.aligned {};", wait.pending());
        let text = match wait.implied() {
            true => String::new(),
            // ptxas moves a wait above the work that was to overlap the product, but not out of a loop.
            false if wait.overlapped() => format!(
                ".reg .pred never; .reg .b32 blocks; mov.u32 blocks, %nctaid.x; setp.eq.u32 never, blocks, 0; \
                 again: {instruction} @never bra.uni again;"
            ),
            false => instruction,
        };
        let mut complete = self.ptx(&text, &elements, &[], &registers).into_iter();
        let rebuild = |(tile, words): (&LaneTile<'m>, Vec<_>)| {
            self.sum_of(&tile.layout, tile.value.element(), &complete.by_ref().take(words.len()).collect::<Vec<_>>())
        };
        tiles.iter().zip(words).map(rebuild).collect()
    }
}
