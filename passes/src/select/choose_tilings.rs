//! Gives each buffer the tiling that lets the hardware take most of its uses.

use mgpu_dialect::{
    Diagnostic, Function,
    attributes::DimKind,
    ir::{Op, Pass, RefType, Value},
    ops::{Alloc, Kind, Upstream},
};
use mgpu_layout::PanelLayout;

use super::{Selector, lengths::resolve_lengths};
use crate::analysis::{displacement, shape_of};

pub static PASS: Pass = Pass {
    name: "mgpu-choose-tilings",
    summary: "Give each shared buffer the tiling that lets TMA and the tensor cores take most of its uses",
    run: |editor| {
        Function::kernels(editor).into_iter().for_each(|kernel| resolve_lengths(editor, kernel));
        Selector::for_each_kernel(editor, |kind| matches!(kind, Kind::Alloc(_)), |selector| selector.choose_tilings())
    },
};

/// The ops that use a buffer through any of its views, each with the operand; or else one that needs plain order.
fn uses(buffer: Alloc<'_>) -> Result<Vec<(Op<'_>, usize)>, Op<'_>> {
    let (mut found, mut pending) = (Vec::new(), vec![buffer.0.result(0)]);
    while let Some(view) = pending.pop() {
        for (user, position) in view.uses() {
            match Kind::of(user) {
                Kind::Index(_) | Kind::View(_) | Kind::Upstream(Upstream::TransposeRef | Upstream::CastRef) => {
                    pending.push(user.result(0))
                }
                Kind::Load(_) | Kind::Store(_) | Kind::Atomic(_) | Kind::Alloc(_) | Kind::Upstream(Upstream::Dim) => {}
                Kind::TmaLoad(_) | Kind::TmaStore(_) | Kind::LaneCopy(_) => {}
                Kind::Copy(_) | Kind::AsyncLoad(_) | Kind::AsyncStore(_) | Kind::Wgmma(_) => {
                    found.push((user, position))
                }
                _ => return Err(user),
            }
        }
    }
    Ok(found)
}

/// Whether no type, and no other buffer, rests on the order in which a buffer is stored.
fn hides_its_order(buffer: Value<'_>) -> bool {
    buffer.uses().into_iter().all(|(user, _)| match Kind::of(user) {
        Kind::Index(_) => {
            user.result(0).ty().as_ref().is_some_and(|ty| ty.offset.is_none() && ty.strides.iter().all(Option::is_none))
        }
        Kind::TmaLoad(_) | Kind::TmaStore(_) => false,
        _ => !user.result_types().iter().any(|ty| ty.is_memref()),
    })
}

/// The hardware's swizzle follows from the address.
fn check_alignment(buffer: Alloc<'_>) -> Result<(), Diagnostic> {
    let (start, alignment) = (displacement(buffer.0), PanelLayout::alignment_of(buffer.tiling().unwrap_or(0) as i64));
    if start % alignment == 0 {
        return Ok(());
    }
    let message = format!("this overlay starts at byte {start}, and its tiling needs a multiple of {alignment}");
    Err(buffer.0.error(message).help("move it, or leave the tiling to the compiler"))
}

impl<'m> Selector<'_, 'm> {
    fn choose_tilings(&self) -> Result<(), Diagnostic> {
        for buffer in self.kernel.0.descendants().into_iter().filter_map(Alloc::of) {
            check_alignment(buffer)?;
            match (buffer.tiling(), uses(buffer)) {
                (None, Ok(uses)) => self.choose_storage(buffer, &uses),
                (Some(1..), Err(user)) => {
                    let error = user.error(format!(
                        "`{}` needs a buffer in row-major order, and this one has a tiling",
                        user.name()
                    ));
                    return Err(error.note(buffer.0.source_location(), "the tiling is pinned here"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Where the hardware can take none of the uses, it may take them with the last two dimensions exchanged, as for
    /// copies of a column-major array.
    fn choose_storage(&self, buffer: Alloc<'m>, uses: &[(Op<'m>, usize)]) {
        let (e, old) = (self.e, buffer.0.result(0));
        let mut ty = old.ty().as_ref().expect("a verified buffer");
        let rank = ty.rank();
        if uses.is_empty()
            || self.choose_tiling(buffer, uses)
            || rank < 2
            || buffer.over().is_some()
            || !hides_its_order(old)
        {
            return;
        }
        e.move_before(buffer.0);
        let view_type = e.cx().memref(&RefType::strided(ty.element, ty.space, ty.extents.clone()));
        ty.extents.swap(rank - 2, rank - 1);
        let turned =
            Alloc(e.like(buffer.0).result(e.cx().memref(&RefType::dense(ty.element, ty.space, ty.extents))).build());
        let mut order: Vec<_> = (0..rank).collect();
        order.swap(rank - 2, rank - 1);
        let stored = self.view(turned.0.result(0), vec![DimKind::All; rank], &[], &shape_of(turned.0.result(0)));
        let view = e.op("memref.transpose").operand(stored);
        let view = view.attribute("permutation", e.cx().projection(rank, &order)).value(view_type);
        old.replace_uses_with(view);
        if !self.choose_tiling(turned, uses) {
            view.replace_uses_with(old);
        }
    }
}
