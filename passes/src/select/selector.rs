//! What the passes of selection share: an emitter with intervals, and ways to make views and buffers.

use std::cell::{OnceCell, RefCell};

use mgpu_dialect::{
    Diagnostic, Diagnostics, Element, Emitter, Function, Semantics, WARPGROUP_LANES,
    attributes::{DimKind, Dims},
    ir::{Editor, Op, RefType, Space, Value},
    ops::{Alloc, Index, Inline, Kind, SetRegisters, WarpgroupId},
};
use mgpu_layout::PanelLayout;
use rustc_hash::FxHashMap;

use crate::{
    analysis::{Intervals, SharedView, Transfer, displacement, plan_tma, reads_in_place, shape_of},
    ints::Ints,
};

pub struct Selector<'e, 'm> {
    pub editor: &'e Editor<'m>,
    pub kernel: Function<'m>,
    pub e: &'e Emitter<'m>,
    pub ints: Ints<'e, 'm>,
    pub intervals: &'e RefCell<Intervals<'m>>,
    pub(super) register_sets: OnceCell<Vec<SetRegisters<'m>>>,
    /// For each op around a copy, the registers of the largest values that an op within it gives.
    pub(super) held_registers: RefCell<FxHashMap<Op<'m>, i64>>,
}

impl<'m> Selector<'_, 'm> {
    /// Runs `work` on each kernel that has an op which `concerns` it.
    pub fn for_each_kernel(
        editor: &Editor<'m>,
        concerns: impl Fn(Kind<'m>) -> bool,
        work: impl Fn(&Selector<'_, 'm>) -> Result<(), Diagnostic>,
    ) -> Result<(), Diagnostics> {
        for kernel in Function::kernels(editor) {
            if kernel.0.descendants().into_iter().map(Kind::of).any(&concerns) {
                let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
                let intervals = RefCell::new(Intervals::of_kernel(kernel));
                let ints = Ints::new(&e, &intervals, Element::Index);
                let (register_sets, held_registers) = Default::default();
                work(&Selector { editor, kernel, e: &e, ints, intervals: &intervals, register_sets, held_registers })?;
            }
        }
        Ok(())
    }

    pub fn is_warpgroup_code(&self, op: Op<'m>) -> bool {
        self.kernel.semantics() == Semantics::Warpgroup && !op.ancestors().any(|outer| Inline::of(outer).is_some())
    }

    pub fn constant(&self, value: i64) -> Value<'m> {
        let constant = self.e.index(value);
        self.intervals.borrow_mut().define(constant, value.into());
        constant
    }

    pub fn warpgroups(&self) -> i64 {
        self.kernel.threads() / WARPGROUP_LANES
    }

    pub fn warpgroup(&self) -> Value<'m> {
        let id = WarpgroupId::emit(self.e).value(self.e.cx().scalar(Element::Index));
        self.intervals.borrow_mut().define(id, mgpu_layout::Known::between(0, self.warpgroups() - 1));
        id
    }

    pub fn view(&self, source: Value<'m>, dims: Vec<DimKind>, operands: &[Value<'m>], extents: &[i64]) -> Value<'m> {
        let RefType { element, space, .. } = source.ty().as_ref().expect("a ref");
        let ty = RefType::strided(element, space, extents.iter().copied().map(Some).collect());
        Index::emit(self.e, source, operands, Dims(dims), false).value(self.e.cx().memref(&ty))
    }

    pub fn slice(&self, whole: Value<'m>, starts: &[i64], extents: &[i64]) -> Value<'m> {
        if extents == shape_of(whole) {
            return whole;
        }
        let operands: Vec<_> = starts.iter().flat_map(|&start| [self.constant(start), self.constant(1)]).collect();
        self.view(whole, vec![DimKind::Slice; starts.len()], &operands, extents)
    }

    /// A matrix in shared memory for this warpgroup alone. With `transposed`, its columns are the buffer's rows.
    pub fn private_matrix(&self, element: Element, [rows, columns]: [i64; 2], transposed: bool) -> Value<'m> {
        let (cx, stored) = (self.e.cx(), if transposed { [columns, rows] } else { [rows, columns] });
        let ty = RefType::dense(element, Space::Shared, stored.map(Some).to_vec());
        let buffer = Alloc::emit(self.e, None, true, None, None, None, None).value(cx.memref(&ty));
        let own = self.view(buffer, vec![DimKind::All; 2], &[], &stored);
        if !transposed {
            return own;
        }
        let swap = self.e.op("memref.transpose").operand(own).attribute("permutation", cx.projection(2, &[1, 0]));
        swap.value(cx.memref(&RefType::strided(element, Space::Shared, vec![Some(rows), Some(columns)])))
    }

    /// Gives whether the hardware can take any of the uses.
    pub fn choose_tiling(&self, buffer: Alloc<'m>, uses: &[(Op<'m>, usize)]) -> bool {
        let (value, intervals) = (buffer.0.result(0), self.intervals.borrow());
        let served = |panel: i64, &(user, position): &(Op<'m>, usize)| match Transfer::of(user) {
            Some(copy) => usize::from(
                self.is_warpgroup_code(user) && plan_tma(self.kernel, &intervals, &copy, Some(panel)).is_ok(),
            ),
            // Staging an operand costs more than any number of slower copies.
            None => uses.len() * usize::from(reads_in_place(&intervals, user, position, Some(panel)).is_ok()),
        };
        // A panel as narrow as 16 bytes helps only the tensor cores.
        let panels = [128, 64, 32, 0, 16]
            .into_iter()
            .filter(|&panel| displacement(buffer.0) % PanelLayout::alignment_of(panel) == 0)
            .filter(|&panel| PanelLayout::new(&shape_of(value), value.element().stored_bits().into(), panel).is_some());
        let scored = panels.map(|panel| (uses.iter().map(|used| served(panel, used)).sum::<usize>(), panel));
        if let Some((1.., panel)) = scored.rev().max_by_key(|&(score, _)| score) {
            buffer.0.set_attribute("tiling", self.e.cx().i64(panel));
        }
        buffer.tiling().is_some()
    }

    /// Of a buffer made for one operand of `wgmma`.
    pub fn tile_for(&self, wgmma: Op<'m>, position: usize) {
        let view = SharedView::of(wgmma.operand(position), &self.intervals.borrow()).expect("a view of a new buffer");
        self.choose_tiling(view.buffer, &[(wgmma, position)]);
    }
}
