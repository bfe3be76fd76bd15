//! The accesses, copies and buffers of the `memref` dialect.

use mgpu_dialect::{
    ir::{Op, RefType, Space, Value},
    ops::{Alloc, Arith, Load, Local, Store, Upstream},
};

use super::{
    Importer, Rewritten,
    masks::Mask,
    views::{DimIndex, ref_type},
    window::{Side, Window},
};

/// The elements that a copy moves at a time, in warpgroup code and in lane code.
const WARPGROUP_TILE: i64 = 1024;
const LANE_TILE: i64 = 4;
/// The most that a copy takes of a `?` dimension at a time, unless it is the only one.
const OPEN_SIDE: i64 = 64;
/// The ops that are followed to bound the size of a buffer.
const DEPTH: usize = 8;

impl<'m> Importer<'_, 'm> {
    pub(super) fn element_access(&self, op: Op<'m>) -> Rewritten {
        let mut operands = op.operands().into_iter();
        let stored = if op.name() == "memref.store" { operands.next() } else { None };
        let source = self.with_proven_type(operands.next().expect("a source"));
        let at: Vec<_> = operands.collect();
        match stored {
            Some(value) => self.store_at(value, source, &at),
            None => return self.replace(op, &[self.load_at(source, &at)]),
        }
        self.replace(op, &[])
    }

    /// A view of rank 0.
    pub(super) fn element(&self, source: Value<'m>, at: &[Value<'m>]) -> Value<'m> {
        self.view(source, &at.iter().copied().map(DimIndex::At).collect::<Vec<_>>())
    }

    pub(super) fn load_at(&self, source: Value<'m>, at: &[Value<'m>]) -> Value<'m> {
        Load::emit(&self.e, self.element(source, at), None).value(self.e.cx().scalar(source.element()))
    }

    pub(super) fn store_at(&self, value: Value<'m>, target: Value<'m>, at: &[Value<'m>]) {
        Store::emit(&self.e, value, self.element(target, at), false).build();
    }

    /// Bufferisation leaves copies of a view onto itself.
    pub(super) fn copy(&self, op: Op<'m>) -> Rewritten {
        let [from, to] = [0, 1].map(|i| self.with_proven_type(op.operand(i)));
        if self.is_same_view(from, to) {
            return self.replace(op, &[]);
        }
        let extents = ref_type(from).extents;
        let (mut room, mut sides) = (if self.is_lane_code(op) { LANE_TILE } else { WARPGROUP_TILE }, Vec::new());
        for (dim, extent) in extents.iter().enumerate().rev() {
            let length = extent.unwrap_or(if dim == 0 { room } else { OPEN_SIDE }).clamp(1, room);
            room /= length;
            sides.insert(0, Side { dim, length, in_bounds: true });
        }
        let range = |side: &Side| [self.e.index(0), self.extent(from, side.dim), self.e.index(side.length)];
        let intervals: Vec<_> = sides.iter().map(range).collect();
        self.nest(&intervals, &[], &|starts, _| {
            let left = intervals.iter().zip(starts).map(|(range, &start)| self.arith(Arith::SubI, range[1], start));
            let mask = if starts.is_empty() { Mask::All } else { Mask::Leading(left.collect()) };
            let window = |source| Window { source, starts: starts.to_vec(), sides: sides.clone() };
            let tile = self.read(&window(from), &mask, self.zero(self.e.cx().scalar(from.element())));
            self.write(&window(to), &mask, tile);
            Vec::new()
        });
        self.replace(op, &[])
    }

    /// A buffer without a memory space belongs to whoever makes it, so each warpgroup or thread gets its own.
    pub(super) fn alloc(&mut self, op: Op<'m>) -> Rewritten {
        let (name, ty) = (op.name(), ref_type(op.result(0)));
        let mut sizes = op.operands().into_iter();
        let sizes: Vec<_> = ty.extents.iter().map(|extent| extent.is_none().then(|| sizes.next()).flatten()).collect();
        let padded =
            |(extent, size): (&Option<i64>, &Option<Value<'m>>)| extent.or_else(|| self.bound((*size)?, DEPTH));
        let extents: Vec<_> = ty.extents.iter().zip(&sizes).map(padded).collect();
        if extents.contains(&None) || !ty.row_major {
            let found = op.result(0).ty();
            let error =
                op.error(format!("`{name}` needs no layout, and a constant bound on each extent, found `{found}`"));
            return Err(error.help("a kernel has no heap; bound the size with `affine.min`, or pass an argument"));
        }
        let private = ty.space != Space::Shared;
        let buffer = if private && self.is_lane_code(op) {
            let bits = extents
                .iter()
                .flatten()
                .fold(ty.element.stored_bits() as usize, |bits, &n| bits.saturating_mul(n as usize));
            let address = Local::emit(&self.e, bits.div_ceil(8)).value(self.e.cx().pointer(Space::Local));
            self.whole_memory(address, &RefType::dense(ty.element, Space::Local, extents))
        } else {
            let shared = self.e.cx().memref(&RefType::dense(ty.element, Space::Shared, extents));
            Alloc::emit(&self.e, None, private, None, None, None, None).value(shared)
        };
        let used = |size: Option<Value<'m>>| size.map_or(DimIndex::All, |size| self.run_from(self.e.index(0), size));
        // It gets no link, since the padding would break up the rows of a reshape.
        let entries: Vec<_> = sizes.into_iter().map(used).collect();
        let view = self.view(buffer, &entries);
        self.used_parts.insert(view, entries);
        self.replace_ref(op, view)
    }

    /// The most that `size` can be, as tiling leaves it: a minimum with a constant, or the extent of such a subview.
    fn bound(&self, size: Value<'m>, depth: usize) -> Option<i64> {
        let (op, depth) = (size.defining_op()?, depth.checked_sub(1)?);
        match Upstream::find(op.name())? {
            Upstream::Arith(Arith::MinSI) => op.operands().into_iter().filter_map(|side| self.bound(side, depth)).min(),
            Upstream::Dim => self.bound(self.length_behind(size)?, depth),
            _ => size.as_integer().filter(|&size| size > 0),
        }
    }
}
