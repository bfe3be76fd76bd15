//! The `index` dialect, as `arith`.

use mgpu_dialect::{
    Element,
    ir::{Attribute, Op},
    ops::{Arith, IntPredicate},
};

use super::{Importer, Rewritten};

/// The op that does the same as the one of this name.
pub(super) fn counterpart(name: &str) -> Option<Arith> {
    Some(match name.strip_prefix("index.")? {
        "add" => Arith::AddI,
        "sub" => Arith::SubI,
        "mul" => Arith::MulI,
        "divs" => Arith::DivSI,
        "divu" => Arith::DivUI,
        "ceildivs" => Arith::CeilDivSI,
        "ceildivu" => Arith::CeilDivUI,
        "floordivs" => Arith::FloorDivSI,
        "rems" => Arith::RemSI,
        "remu" => Arith::RemUI,
        "maxs" => Arith::MaxSI,
        "maxu" => Arith::MaxUI,
        "mins" => Arith::MinSI,
        "minu" => Arith::MinUI,
        "shl" => Arith::ShlI,
        "shrs" => Arith::ShrSI,
        "shru" => Arith::ShrUI,
        "and" => Arith::AndI,
        "or" => Arith::OrI,
        "xor" => Arith::XorI,
        "casts" => Arith::IndexCast,
        "castu" => Arith::IndexCastUI,
        _ => return None,
    })
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn index(&self, op: Op<'m>) -> Rewritten {
        let (e, ty) = (&self.e, op.result(0).ty());
        let result = match (counterpart(op.name()), op.name()) {
            (Some(arith), _) => e.op(arith.name()).operands(op.operands()).value(ty),
            (_, "index.sizeof") => e.index(Element::Index.bits().into()),
            (_, "index.cmp") => {
                let spelling = op.attribute("pred").as_ref().map(Attribute::to_string).unwrap_or_default();
                let is_spelt = |it: &IntPredicate| spelling.ends_with(&format!(" {it:?}>").to_lowercase());
                e.compare(
                    IntPredicate::ALL.into_iter().find(is_spelt).expect("a predicate"),
                    op.operand(0),
                    op.operand(1),
                )
            }
            _ => e.constant(op.attribute("value").expect("a constant's value")),
        };
        self.replace(op, &[result])
    }
}
