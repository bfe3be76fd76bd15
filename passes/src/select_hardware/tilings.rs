//! Gives each buffer the tiling that lets the hardware take most of its uses.

use mgpu_dialect::{
    Diagnostic,
    attributes::DimKind,
    ir::{Op, RefType, Value},
    ops::{Alloc, Kind, Upstream},
};
use mgpu_layout::Tiling;

use super::{Selector, copy::Transfer, shape_of, trace::SharedView};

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

impl<'m> Selector<'_, 'm> {
    pub(super) fn choose_tilings(&self) -> Result<(), Diagnostic> {
        for buffer in self.kernel.0.descendants().into_iter().filter_map(Alloc::of) {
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

    /// Gives whether the hardware can take any of the uses.
    fn choose_tiling(&self, buffer: Alloc<'m>, uses: &[(Op<'m>, usize)]) -> bool {
        let value = buffer.0.result(0);
        let served = |panel: i64, &(user, position): &(Op<'m>, usize)| match Transfer::of(user) {
            Some(copy) => usize::from(self.is_warpgroup_code(user) && self.plan_copy(&copy, Some(panel)).is_ok()),
            // Staging an operand costs more than any number of slower copies.
            None => uses.len() * usize::from(self.reads_in_place(user, position, Some(panel)).is_ok()),
        };
        // A panel as narrow as 16 bytes helps only the tensor cores.
        let panels = [128, 64, 32, 0, 16]
            .into_iter()
            .filter(|&panel| Tiling::new(&shape_of(value), value.element().stored_bits().into(), panel).is_some());
        let scored = panels.map(|panel| (uses.iter().map(|used| served(panel, used)).sum::<usize>(), panel));
        if let Some((1.., panel)) = scored.rev().max_by_key(|&(score, _)| score) {
            buffer.0.set_attribute("tiling", self.e.cx().i64(panel));
        }
        buffer.tiling().is_some()
    }

    /// Whether operand `position` of a `wgmma` can be read where it is. `panel` overrides the buffer's tiling.
    pub(super) fn reads_in_place(
        &self,
        wgmma: Op<'m>,
        position: usize,
        panel: Option<i64>,
    ) -> Result<(), &'static str> {
        let view = SharedView::of(wgmma.operand(position), &self.ranges.borrow());
        let view =
            view.ok_or("it is gathered, reshaped or a peer's, or has passed through control flow or too many views")?;
        let tiling = view
            .tiling(panel.unwrap_or(view.buffer.tiling().unwrap_or(0) as i64))
            .expect("whole bytes, in panels that fit");
        tiling.descriptor(&view.indexer, 1 - position).map(drop)
    }

    /// Of a buffer made for one operand of `wgmma`.
    pub(super) fn tile_for(&self, wgmma: Op<'m>, position: usize) {
        let view = SharedView::of(wgmma.operand(position), &self.ranges.borrow()).expect("a view of a new buffer");
        self.choose_tiling(view.buffer, &[(wgmma, position)]);
    }
}
