//! The named barriers of a block.

use super::{Decoded, Op};
use crate::decode::Decoder;
use crate::registers::{Predicate, Reg};
use crate::types::Type;

pub(crate) struct Barrier {
    pub name: Reg,
    /// None for all that have not exited.
    pub threads: Option<Reg>,
    /// False for `bar.arrive`.
    pub waits: bool,
    /// Whether the lanes of a warp promise to arrive at the same instruction.
    pub aligned: bool,
    /// For `bar.red`: what to work out, of which predicate, and where to leave it.
    pub tally: Option<(Tally, Predicate, Reg)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Count,
    All,
    Any,
}

impl Tally {
    pub fn result(self, true_votes: u32, votes: u32) -> u64 {
        match self {
            Self::Count => true_votes.into(),
            Self::All => (true_votes == votes).into(),
            Self::Any => (true_votes > 0).into(),
        }
    }
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    d.flag("cta");
    let aligned = d.opcode() == "bar" || d.flag("aligned");
    let (waits, reduces) = d.one_of(&[("sync", (true, false)), ("arrive", (false, false)), ("red", (true, true))])?;
    let mut reduction = None;
    if reduces {
        let (tally, ty) =
            d.one_of(&[("popc", (Tally::Count, "u32")), ("and", (Tally::All, "pred")), ("or", (Tally::Any, "pred"))])?;
        let ty = d.ty(ty)?;
        reduction = Some((tally, d.destination(ty)?));
    }
    let name = d.source(Type::B32)?;
    let threads = if !waits || d.remaining().len() > usize::from(reduces) { Some(d.source(Type::B32)?) } else { None };
    let tally = match reduction {
        Some((tally, result)) => Some((tally, d.predicate()?, result)),
        None => None,
    };
    Ok(Op::Barrier(Box::new(Barrier { name, threads, waits, aligned, tally })))
}
