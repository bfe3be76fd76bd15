//! The rules of memory accesses.

use super::{
    Verdict,
    rules::{has_type, result_is},
    types::{byte_count, ref_type},
};
use crate::{
    Diagnostic, Element,
    attributes::AtomicKind,
    ir::{Op, Space, Type, Value},
    ops::{Alloc, Atomic, Copy, Load, Local, Read, Store, Table, Update, Write},
};

/// Far above any shared memory, whose true limit `allocate-shared` applies, but within 32-bit arithmetic.
const MAX_SHARED_BYTES: i64 = 1 << 30;
const LOCAL_ATOMIC: &str = "a thread's own memory has no atomics; load and store it";
const OVERLAY_ALIGNMENT: usize = 128;

pub(super) fn load(load: Load<'_>) -> Verdict {
    fits_view(load.0, "the result", load.0.result(0), load.view())?;
    check_fill(load.0, load.fill(), load.view())
}

pub(super) fn store(store: Store<'_>) -> Verdict {
    fits_view(store.0, "the value", store.value(), store.view())
}

pub(super) fn atomic(atomic: Atomic<'_>) -> Verdict {
    fits_view(atomic.0, "the value", atomic.value(), atomic.view())?;
    require!(atomic.0, ref_type(atomic.view()).space != Space::Local, "{LOCAL_ATOMIC}");
    check_atomic(atomic.0, atomic.kind(), atomic.value(), atomic.expected())
}

pub(super) fn update(update: Update<'_>) -> Verdict {
    let is_shared = update.base().ty().as_pointer() == Some(Space::Shared);
    require!(update.0, is_shared || !update.peer(), "`peer` needs a pointer into shared memory");
    require!(update.0, update.base().ty().as_pointer() != Some(Space::Local), "{LOCAL_ATOMIC}");
    check_atomic(update.0, update.kind(), update.value(), update.expected())
}

pub(super) fn local(local: Local<'_>) -> Verdict {
    require!(local.0, local.bytes() <= Local::MAX_BYTES,
        "an array of a thread's own has {} bytes; the limit is {}", local.bytes(), Local::MAX_BYTES; "pass it as an argument");
    result_is(local.0, local.0.cx().pointer(Space::Local))
}

pub(super) fn table(table: Table<'_>) -> Verdict {
    require!(
        table.0,
        table.bytes().is_some_and(|bytes| bytes.len() <= Table::MAX_BYTES),
        "`hex` must have two hexadecimal digits for each of up to {} bytes",
        Table::MAX_BYTES
    );
    result_is(table.0, table.0.cx().pointer(Space::Global))
}

pub(super) fn alloc(alloc: Alloc<'_>) -> Verdict {
    let (op, ty) = (alloc.0, alloc.0.result(0).ty());
    let Some(buffer) = ty.as_ref().filter(|buffer| buffer.space == Space::Shared) else {
        let error = op.error(format!("the result of `mgpu.alloc` must be a memref in shared memory, found `{ty}`"));
        return Err(error.help("give it the memory space `#gpu.address_space<workgroup>`"));
    };
    static_shape(op, op.result(0))?;
    require!(op, buffer.row_major, "the result of `mgpu.alloc` takes no layout, found `{ty}`";
        "the compiler chooses how a buffer is stored");
    check_shared_size(op, op.result(0))?;
    let (offset, size) = (alloc.offset().unwrap_or(0) as i64, i64::from(buffer.element.stored_bits().div_ceil(8)));
    require!(
        op,
        offset % size == 0 && offset <= MAX_SHARED_BYTES,
        "the offset of `mgpu.alloc` must be a multiple of {size} within shared memory, found {offset}"
    );
    let Some(at) = alloc.at() else { return Ok(()) };
    require!(op, alloc.over().is_some(), "`at` needs a buffer to lay this one over");
    require!(op, at.is_multiple_of(OVERLAY_ALIGNMENT) && at as u64 <= MAX_SHARED_BYTES as u64,
        "an overlay starts at a multiple of {OVERLAY_ALIGNMENT} bytes within shared memory, found {at}";
        "for any other start, reinterpret a slice of the buffer");
    Ok(())
}

pub(super) fn copy(copy: Copy<'_>) -> Verdict {
    check_transfer(copy.0, copy.from(), copy.to())?;
    check_fill(copy.0, copy.fill(), copy.from())
}

pub(super) fn check_transfer<'m>(op: Op<'m>, from: Value<'m>, to: Value<'m>) -> Verdict {
    require!(op, ref_type(from).space != ref_type(to).space,
        "`{}` goes between global and shared memory, found `{}` and `{}`", op.name(), from.ty(), to.ty();
        "within one memory, use `mgpu.load` and `mgpu.store`");
    require!(
        op,
        static_shape(op, from)? == static_shape(op, to)? && from.element() == to.element(),
        "the views of `{}` must have one shape and element type, found `{}` and `{}`",
        op.name(),
        from.ty(),
        to.ty()
    );
    check_shared_size(op, to)
}

pub(super) fn read(read: Read<'_>) -> Verdict {
    let (op, ty) = (read.0, read.0.result(0).ty());
    check_raw(op, ty)?;
    check_peer(op, read.base(), read.predicate())?;
    require!(
        op,
        read.predicate().is_some() == read.otherwise().is_some(),
        "`mgpu.read` takes `predicate` and `otherwise` together"
    );
    read.otherwise().map_or(Ok(()), |otherwise| has_type(op, "`otherwise`", otherwise, ty))
}

pub(super) fn write(write: Write<'_>) -> Verdict {
    check_peer(write.0, write.base(), write.predicate())?;
    check_raw(write.0, write.value().ty())
}

fn check_peer<'m>(op: Op<'m>, base: Value<'m>, predicate: Option<Value<'m>>) -> Verdict {
    require!(
        op,
        !op.has("peer") || predicate.is_some() && base.ty().as_pointer() == Some(Space::Shared),
        "`peer` needs a pointer into shared memory, and a predicate"
    );
    Ok(())
}

pub(super) fn static_shape(op: Op<'_>, view: Value<'_>) -> Result<Vec<i64>, Diagnostic> {
    ref_type(view).static_shape().ok_or_else(|| {
        op.error(format!("`{}` needs a static shape, found `{}`", op.name(), view.ty()))
            .help("take a tile or a slice of static extent")
    })
}

fn fits_view<'m>(op: Op<'m>, what: &str, value: Value<'m>, view: Value<'m>) -> Verdict {
    let (shape, cx) = (static_shape(op, view)?, op.cx());
    require!(op, !shape.contains(&0), "`{}` needs a view with elements, found `{}`", op.name(), view.ty());
    match value.ty() == cx.vector(&shape, view.element()) {
        true => Ok(()),
        false => has_type(op, what, value, cx.tile(&shape, view.element())),
    }
}

pub(super) fn check_fill<'m>(op: Op<'m>, fill: Option<Value<'m>>, view: Value<'m>) -> Verdict {
    fill.map_or(Ok(()), |fill| has_type(op, "the fill", fill, op.cx().scalar(view.element())))
}

fn check_shared_size(op: Op<'_>, view: Value<'_>) -> Verdict {
    let bytes = byte_count(&ref_type(view));
    require!(op, bytes.is_some_and(|bytes| bytes <= MAX_SHARED_BYTES),
        "`{}` takes {} bytes, which no shared memory holds", view.ty(),
        bytes.map_or("over 2^63".into(), |bytes| bytes.to_string());
        "work on smaller tiles, in a loop or in more blocks");
    Ok(())
}

fn check_atomic<'m>(op: Op<'m>, kind: AtomicKind, value: Value<'m>, expected: Option<Value<'m>>) -> Verdict {
    require!(
        op,
        kind.applies_to(value.element()),
        "the atomic `{}` does not apply to {}",
        kind.name(),
        value.element()
    );
    require!(
        op,
        expected.is_some() == (kind == AtomicKind::CompareAndSwap),
        "`{}` takes the operand `expected` with the kind `cas`, and with no other",
        op.name()
    );
    expected.map_or(Ok(()), |expected| has_type(op, "`expected`", expected, value.ty()))?;
    result_is(op, value.ty())
}

fn check_raw(op: Op<'_>, ty: Type<'_>) -> Verdict {
    use Element::{I8, I16, I32};
    let words = ty.element() == Some(I32) && matches!(*ty.shape(), [2 | 4]);
    require!(op, words || matches!(ty.as_scalar(), Some(I8 | I16 | I32)),
        "`{}` moves `i8`, `i16`, `i32`, `vector<2xi32>` or `vector<4xi32>`, found `{ty}`", op.name();
        "convert with `arith.bitcast` or `vector.bitcast`");
    Ok(())
}
