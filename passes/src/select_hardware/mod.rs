//! Decides what the copy engine and the tensor cores do, and how the buffers that they touch are stored. All else
//! becomes loads and stores, with a remark.
//!
//! It runs before `merge-indexers`, since a tensor map needs the part of a chain that is the same for the whole launch.

mod contract;
mod copy;
mod flight;
mod lengths;
mod multiply;
mod pieces;
mod registers;
mod tensor;
mod tilings;
mod trace;

use std::cell::{OnceCell, RefCell};

use mgpu_dialect::{
    Diagnostic, Diagnostics, Element, Emitter, Function, LANES, Semantics,
    attributes::{DimKind, Dims},
    ir::{Editor, Op, Pass, RefType, Space, Value},
    ops::{Alloc, Index, Inline, Kind, Upstream, WarpgroupId},
};

use crate::{
    allocate_shared::{buffers, footprint},
    analysis::Ranges,
    check_target::check_target,
    dead_code::remove_dead_code,
    ints::Ints,
    prerequisites,
};

pub static PASS: Pass = Pass {
    name: "mgpu-select-hardware",
    summary: "Give copies to the copy engine and products to the tensor cores where they can take them",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    prerequisites::inline_helpers(editor)?;
    for kernel in Function::kernels(editor) {
        check_target(kernel)?;
        let concerned = |op: Op<'_>| match Kind::of(op) {
            Kind::Copy(_) | Kind::AsyncLoad(_) | Kind::AsyncStore(_) | Kind::Prefetch(_) | Kind::Wgmma(_) => true,
            Kind::Alloc(alloc) => alloc.tiling().is_some(),
            kind => matches!(kind, Kind::SetRegisters(_) | Kind::Upstream(Upstream::Contract)),
        };
        if !kernel.0.descendants().into_iter().any(concerned) {
            continue;
        }
        registers::check_budgets(kernel)?;
        lengths::resolve_lengths(editor, kernel);
        let emitter = Emitter::before(kernel.body().first_op().expect("a terminator"));
        let ranges = RefCell::new(Ranges::of_kernel(kernel));
        let ints = Ints::new(&emitter, &ranges, Element::Index);
        let taken = buffers(kernel).into_iter().map(footprint).fold(0, i64::saturating_add);
        let spare_bytes = kernel.target().limits().shared_bytes - taken;
        let selector = Selector {
            editor,
            kernel,
            e: &emitter,
            ints,
            ranges: &ranges,
            spare_bytes,
            copy_barriers: OnceCell::new(),
        };
        selector.expand_contractions();
        flight::check_accumulators(kernel)?;
        selector.choose_tilings()?;
        kernel.0.descendants().into_iter().try_for_each(|op| selector.select(op))?;
        remove_dead_code(editor, kernel.body());
    }
    Ok(())
}

struct Selector<'e, 'm> {
    editor: &'e Editor<'m>,
    kernel: Function<'m>,
    e: &'e Emitter<'m>,
    ints: Ints<'e, 'm>,
    ranges: &'e RefCell<Ranges<'m>>,
    /// The shared memory left beside the author's buffers; negative where those only fit by sharing.
    spare_bytes: i64,
    copy_barriers: OnceCell<Value<'m>>,
}

impl<'m> Selector<'_, 'm> {
    fn select(&self, op: Op<'m>) -> Result<(), Diagnostic> {
        if let Some(copy) = copy::Transfer::of(op) {
            self.e.move_before(op);
            self.select_copy(&copy)?;
            self.editor.erase(op);
        } else if matches!(Kind::of(op), Kind::SetRegisters(_)) && !self.kernel.target().limits().moves_registers {
            self.editor.erase(op);
        } else if let Kind::Wgmma(wgmma) = Kind::of(op) {
            self.stage_operands(wgmma);
            if self.kernel.target().limits().wgmma {
                self.protect_registers(wgmma);
            }
        }
        Ok(())
    }

    fn is_warpgroup_code(&self, op: Op<'m>) -> bool {
        self.kernel.semantics() == Semantics::Warpgroup && !op.ancestors().any(|outer| Inline::of(outer).is_some())
    }

    fn constant(&self, value: i64) -> Value<'m> {
        let constant = self.e.index(value);
        self.ranges.borrow_mut().set(constant, value.into());
        constant
    }

    fn warpgroups(&self) -> i64 {
        self.kernel.threads() / LANES
    }

    fn warpgroup(&self) -> Value<'m> {
        let id = WarpgroupId::emit(self.e).value(self.e.cx().scalar(Element::Index));
        self.ranges.borrow_mut().set(id, mgpu_layout::Known::between(0, self.warpgroups() - 1));
        id
    }

    fn view(&self, source: Value<'m>, dims: Vec<DimKind>, operands: &[Value<'m>], extents: &[i64]) -> Value<'m> {
        let RefType { element, space, .. } = source.ty().as_ref().expect("a ref");
        let ty = RefType::strided(element, space, extents.iter().copied().map(Some).collect());
        Index::emit(self.e, source, operands, Dims(dims)).value(self.e.cx().memref(&ty))
    }

    fn slice(&self, whole: Value<'m>, starts: &[i64], extents: &[i64]) -> Value<'m> {
        if extents == shape_of(whole) {
            return whole;
        }
        let operands: Vec<_> = starts.iter().flat_map(|&start| [self.constant(start), self.constant(1)]).collect();
        self.view(whole, vec![DimKind::Slice; starts.len()], &operands, extents)
    }

    /// A matrix in shared memory for this warpgroup alone. With `transposed`, its columns are the buffer's rows.
    fn private_matrix(&self, element: Element, [rows, columns]: [i64; 2], transposed: bool) -> Value<'m> {
        let (cx, stored) = (self.e.cx(), if transposed { [columns, rows] } else { [rows, columns] });
        let ty = RefType::dense(element, Space::Shared, stored.map(Some).to_vec());
        let buffer = Alloc::emit(self.e, None, true, None, None, None).value(cx.memref(&ty));
        let own = self.view(buffer, vec![DimKind::All; 2], &[], &stored);
        if !transposed {
            return own;
        }
        let swap = self.e.op("memref.transpose").operand(own).attribute("permutation", cx.projection(2, &[1, 0]));
        swap.value(cx.memref(&RefType::strided(element, Space::Shared, vec![Some(rows), Some(columns)])))
    }
}

/// Of a vector, or of a ref whose shape is static.
fn shape_of(value: Value<'_>) -> Vec<i64> {
    value.ty().as_ref().map_or_else(|| value.shape(), |ty| ty.static_shape().expect("a verified shape"))
}
