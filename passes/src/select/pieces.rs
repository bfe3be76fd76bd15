//! A copy as loads and stores of pieces that fit in registers.

use mgpu_dialect::{
    Function,
    attributes::DimKind,
    ir::Value,
    ops::{Atomic, For, Load, Store},
};
use mgpu_layout::{Host, Known, unflatten};

use super::Selector;
use crate::{
    analysis::{Transfer, shape_of},
    ints::Int,
};

/// 32 elements for each lane of a warpgroup.
const PIECE_ELEMENTS: i64 = 4096;
/// For a kernel in which the warpgroup that copies may have given most of its registers away.
const LEAN_PIECE_ELEMENTS: i64 = 512;
/// More pieces than this, all of one shape, go round a loop.
const MAX_UNROLLED: i64 = 2;

impl<'m> Selector<'_, 'm> {
    pub(super) fn copy_in_pieces(&self, copy: &Transfer<'m>) {
        let e = self.e;
        self.for_each_piece(copy, |from, to| {
            let value = Load::emit(e, from, copy.fill).value(e.cx().tile(&shape_of(to), to.element()));
            match copy.reduce {
                Some(kind) => Atomic::emit(e, value, to, None, kind, copy.clip).result(value.ty()).build(),
                None => Store::emit(e, value, to, copy.clip).build(),
            };
        });
    }

    /// `emit` gets the source and the target of a piece.
    pub(super) fn for_each_piece(&self, copy: &Transfer<'m>, emit: impl Fn(Value<'m>, Value<'m>)) {
        let (e, shape) = (self.e, shape_of(copy.from));
        let Some(to) = copy.to else { return };
        let mut room = match self.is_warpgroup_code(copy.op) {
            true if self.kernel.0.has(Function::REGISTERS) => LEAN_PIECE_ELEMENTS,
            true => PIECE_ELEMENTS,
            false => 64,
        };
        let mut piece = shape.clone();
        for extent in piece.iter_mut().rev() {
            *extent = (*extent).min(1 << room.max(1).ilog2()).max(1);
            room /= *extent;
        }
        let transfer = |part: &dyn Fn(Value<'m>) -> Value<'m>| emit(part(copy.from), part(to));
        let counts: Vec<_> = shape.iter().zip(&piece).map(|(extent, piece)| (extent + piece - 1) / piece).collect();
        let count: i64 = counts.iter().product();
        if count > MAX_UNROLLED && shape.iter().zip(&piece).all(|(extent, piece)| extent % piece == 0) {
            let repeat = For::emit(e, [0, count, 1].map(|bound| self.constant(bound)), &[]);
            let number = repeat.counter();
            self.intervals.borrow_mut().define(number, Known::between(0, count - 1));
            return e.within(repeat.body(), || {
                let tiles: Vec<_> = unflatten(&self.ints, &counts, Int::Value(number))
                    .into_iter()
                    .map(|n| self.ints.value(n))
                    .collect();
                transfer(&|whole| self.view(whole, vec![DimKind::Tile; shape.len()], &tiles, &piece));
                e.op("scf.yield").build();
            });
        }
        for number in 0..count {
            let starts: Vec<_> =
                unflatten(&Host, &counts, number).iter().zip(&piece).map(|(n, piece)| n * piece).collect();
            let extents: Vec<_> = (0..shape.len()).map(|dim| piece[dim].min(shape[dim] - starts[dim])).collect();
            transfer(&|whole| self.slice(whole, &starts, &extents));
        }
    }
}
