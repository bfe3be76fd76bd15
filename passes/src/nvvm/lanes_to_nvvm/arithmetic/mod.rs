//! Lowers `arith` and `math` to straight-line LLVM code without calls, poison or undefined behaviour.
//! `docs/numerics.md` says what each op gives.

mod columns;
mod convert;
mod expr;
mod float;
mod format;
mod fp8;
mod integer;
mod math;
mod microscaling;
mod words;

use columns::{Column, by_words, each};
use convert::Rounding;
use expr::Scope;
use mgpu_dialect::{
    Element, Emitter,
    ir::{Cx, Op, Type, Value},
    ops::{Arith, Saturate},
};
use mgpu_layout::Target;
pub(super) use words::origin_of_byte;

/// The element that stands for `element` in LLVM, which has neither `index` nor floats of under 16 bits.
fn stored_as(element: Element) -> Element {
    match element {
        Element::Index => Element::I64,
        Element::F8E4M3 | Element::F8E5M2 | Element::F8E8M0 => Element::I8,
        Element::F4E2M1 => Element::I4,
        _ => element,
    }
}

pub(super) fn llvm_type(cx: Cx<'_>, element: Element) -> Type<'_> {
    cx.scalar(stored_as(element))
}

/// The scalar with these bits, made at the insertion point.
pub(super) fn constant<'m>(e: &Emitter<'m>, element: Element, bits: u64) -> Value<'m> {
    let attribute = e.cx().bits(stored_as(element), bits);
    e.op("llvm.mlir.constant").attribute("value", attribute).value(attribute.ty())
}

/// To f32, exactly; f64 stays as it is.
pub(super) fn widen_float<'m>(e: &Emitter<'m>, target: Target, element: Element, value: Value<'m>) -> Value<'m> {
    convert::widen(&[Scope::new(e, target).wrap(element, value)])[0].value
}

/// Lowers an elementwise op, a select of data or `mgpu.saturate`. Operands and results have a scalar for each element.
pub(super) fn lower<'m>(
    e: &Emitter<'m>,
    target: Target,
    op: Op<'m>,
    operands: &[Vec<Value<'m>>],
) -> Vec<Vec<Value<'m>>> {
    let scope = Scope::new(e, target);
    let column = |(scalars, old): (&Vec<Value<'m>>, Value<'m>)| {
        let element = old.element();
        scalars.iter().map(|&scalar| scope.wrap(element, scalar)).collect()
    };
    let columns: Vec<_> = operands.iter().zip(op.operands()).map(column).collect();
    lower_columns(op, &columns).into_iter().map(|column| column.into_iter().map(|x| x.value).collect()).collect()
}

fn lower_columns<'e, 'm>(op: Op<'m>, operands: &[Column<'e, 'm>]) -> Vec<Column<'e, 'm>> {
    let (first, to) = (&operands[0], op.result(0).element());
    let Some(arith) = Arith::of(op) else {
        return vec![match Saturate::of(op) {
            Some(_) => convert::saturate(first, to),
            None if first.len() == 1 => by_words(&operands[1..], |x| first[0].select(x[0], x[1])),
            None => each(operands, |x| x[0].select(x[1], x[2])),
        }];
    };
    let rounding =
        || Rounding::ALL[op.attribute("roundingmode").and_then(|mode| mode.as_integer()).unwrap_or(0) as usize];
    vec![match arith {
        Arith::CmpI => compare(op, operands),
        Arith::Bitcast => each(operands, |x| x[0].bitcast(to)),
        Arith::ExtSI | Arith::TruncI | Arith::IndexCast => each(operands, |x| x[0].resize(to, true)),
        Arith::ExtUI | Arith::IndexCastUI => each(operands, |x| x[0].resize(to, false)),
        Arith::SIToFP => convert::integer_to_float(first, to, true),
        Arith::UIToFP => convert::integer_to_float(first, to, false),
        Arith::FPToSI => convert::float_to_integer(first, to, true),
        Arith::FPToUI => convert::float_to_integer(first, to, false),
        Arith::ExtF => convert::float_to_float(first, to),
        Arith::TruncF => convert::round(first, to, rounding()),
        Arith::ScalingExtF => microscaling::scaled_up(first, &operands[1], to),
        Arith::ScalingTruncF => convert::round(&microscaling::scaled_down(first, &operands[1]), to, rounding()),
        Arith::CopySign if to == Element::F8E8M0 => first.clone(),
        Arith::CopySign => float::copysign(operands),
        _ if first[0].element.is_float() => return float::lower(op, arith, operands),
        _ => return integer::lower(arith, operands),
    }]
}

fn compare<'e, 'm>(op: Op<'m>, operands: &[Column<'e, 'm>]) -> Column<'e, 'm> {
    let predicate = op.attribute("predicate").and_then(|number| number.as_integer()).expect("a verified comparison");
    each(operands, |x| {
        let [a, b] = if x[0].element.is_float() { float::comparands(predicate, x[0], x[1]) } else { [x[0], x[1]] };
        a.compare(predicate, b)
    })
}
