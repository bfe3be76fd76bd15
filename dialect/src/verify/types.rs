//! The types that a kernel may hold.

use mgpu_layout::MAX_RANK;

use super::{BUFFERIZE, Verdict, hopper::MAX_BARRIERS, level::MAX_ELEMENTS_PER_LANE};
use crate::{
    Element,
    ir::{Op, RefType, Space, Type, Value},
};

pub(super) fn check(op: Op<'_>, ty: Type<'_>) -> Verdict {
    let rank = match ty.as_ref() {
        Some(memref) => {
            require!(op, !memref.row_major || byte_count(&memref).is_some(), "`{ty}` is larger than any memory");
            require!(op, memref.space != Space::Local || memref.element.stored_bits() >= 8,
                "the elements of a thread's own array have 8 bits or more, found `{ty}`"; "widen them, or hold them in a vector");
            memref.rank()
        }
        None if ty.element().is_some() && !ty.is_memref() => ty.shape().len(),
        None if is_llvm(ty) => {
            require!(op, longest_array(&ty.to_string()) <= MAX_ELEMENTS_PER_LANE,
                "`{ty}` is too large for the registers; the limit is {MAX_ELEMENTS_PER_LANE} elements";
                "keep the array in memory");
            0
        }
        None if ty.as_barriers().is_some_and(|count| (1..=MAX_BARRIERS).contains(&count)) => 0,
        None if ty.is_ring() => 0,
        None => return Err(op.error(format!("unsupported type `{ty}`")).help(way_out(ty))),
    };
    require!(op, rank <= MAX_RANK, "`{ty}` has rank {rank}; the limit is {MAX_RANK}"; "merge some dimensions");
    Ok(())
}

/// A pointer, a struct or an array, as assembly takes and gives them.
pub(super) fn is_llvm(ty: Type<'_>) -> bool {
    ty.element().is_none() && {
        let spelling = ty.to_string();
        ["!llvm.ptr", "!llvm.struct<", "!llvm.array<"].iter().any(|head| spelling.starts_with(head))
    }
}

/// The most elements that arrays within one another come to, in the spelling of an LLVM type.
fn longest_array(spelling: &str) -> i64 {
    let (mut counts, mut longest) = (vec![1i64], 1);
    for (position, bracket) in spelling.match_indices(['<', '>']) {
        if bracket == ">" {
            counts.pop();
            continue;
        }
        let (digits, _) = spelling[position + 1..].split_once(|c: char| !c.is_ascii_digit()).unwrap_or_default();
        let is_length = !digits.is_empty() && !spelling[..position].ends_with("ptr");
        let length = if is_length { digits.parse().unwrap_or(i64::MAX) } else { 1 };
        let count = counts.last().unwrap_or(&1).saturating_mul(length);
        counts.push(count);
        longest = longest.max(count);
    }
    longest
}

/// The bytes that the static dimensions of a dense ref span, leaving out empty ones.
pub(super) fn byte_count(memref: &RefType) -> Option<i64> {
    let count = memref.extents.iter().flatten().try_fold(1i64, |count, &extent| count.checked_mul(extent.max(1)))?;
    i64::try_from((count as u128 * u128::from(memref.element.stored_bits())).div_ceil(8)).ok()
}

/// The type of an operand that is declared as a ref.
pub(super) fn ref_type(operand: Value<'_>) -> RefType {
    operand.ty().as_ref().expect("the declaration was checked")
}

fn way_out(ty: Type<'_>) -> String {
    let spelling = ty.to_string();
    if spelling.starts_with("tensor<") {
        format!("hold values in a `vector`, and memory in a `memref`; or {BUFFERIZE}")
    } else if spelling.starts_with("!mgpu.") {
        format!("the types of the dialect are `!mgpu.ring` and `!mgpu.barriers<N>`, with N from 1 to {MAX_BARRIERS}")
    } else if spelling.starts_with("memref<*") {
        "give the memref a rank; its extents may be `?`".into()
    } else if spelling.starts_with("vector<") && !ty.is_vector() {
        "vectors have a fixed size; scalable ones are not supported".into()
    } else if ty.is_memref() && ty.element().is_some() {
        "a memref has a strided layout, and is in global, workgroup or private memory".into()
    } else {
        format!("integers are signless, and the element types are {}", Element::ALL.map(Element::name).join(", "))
    }
}
