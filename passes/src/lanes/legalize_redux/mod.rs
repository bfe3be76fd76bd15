//! `mgpu-legalize-redux`: rewrites each `mgpu.redux` into the `redux.sync` and shuffles that the target has.

mod group;
mod instruction;
mod shuffles;

use group::Group;
use mgpu_dialect::{
    Diagnostics, Element, Emitter, Function,
    attributes::Combining,
    ir::{Editor, Pass, Value},
    ops::{Arith, Redux},
};
use mgpu_layout::Target;

pub static PASS: Pass = Pass {
    name: "mgpu-legalize-redux",
    summary: "Rewrite warp reductions of every kind and type into the forms that the target has",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for function in Function::all(editor) {
        for redux in function.0.descendants().into_iter().filter_map(Redux::of) {
            editor.replace(redux.0, &[legalize(redux, function.target())]);
        }
    }
    Ok(())
}

fn legalize<'m>(redux: Redux<'m>, target: Target) -> Value<'m> {
    let (value, kind, e) = (redux.value(), redux.kind(), &Emitter::before(redux.0));
    let group = Group::of(e, redux);
    if group.most_lanes() <= 1 {
        return value;
    }
    let scalars: Vec<_> = e.unpack(value).into_iter().map(|x| from_index(e, x)).collect();
    let reduced = match group.own_mask() {
        Some(mask) if target.limits().float_redux && instruction::has_float_form(kind, value.element()) => {
            scalars.into_iter().map(|x| instruction::reduce_floats(e, kind, x, mask)).collect()
        }
        Some(mask) if target.limits().integer_redux && instruction::can_reduce(kind, value.element()) => {
            scalars.into_iter().map(|x| instruction::reduce(e, kind, x, mask)).collect()
        }
        _ => shuffles::reduce(e, kind, &scalars, group),
    };
    let restored: Vec<_> = reduced.into_iter().map(|x| e.cast(Arith::IndexCast, x, value.element())).collect();
    e.pack_as(value.ty(), &restored)
}

fn from_index<'m>(e: &Emitter<'m>, x: Value<'m>) -> Value<'m> {
    if x.element() == Element::Index { e.cast(Arith::IndexCast, x, Element::I64) } else { x }
}

/// The op that widens an integer without changing what `kind` makes of it.
fn extension(kind: Combining) -> Arith {
    if matches!(kind, Combining::MinSigned | Combining::MaxSigned) { Arith::ExtSI } else { Arith::ExtUI }
}

/// The low and the high `i32` of an `i64`.
fn halves<'m>(e: &Emitter<'m>, x: Value<'m>) -> [Value<'m>; 2] {
    let high = e.apply(Arith::ShrUI, [x, e.integer(Element::I64, 32)]);
    [x, high].map(|half| e.cast(Arith::TruncI, half, Element::I32))
}

fn from_halves<'m>(e: &Emitter<'m>, halves: [Value<'m>; 2]) -> Value<'m> {
    let [low, high] = halves.map(|half| e.cast(Arith::ExtUI, half, Element::I64));
    e.apply(Arith::OrI, [low, e.apply(Arith::ShlI, [high, e.integer(Element::I64, 32)])])
}
