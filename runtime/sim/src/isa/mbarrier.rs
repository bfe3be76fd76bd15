//! Barriers in shared memory, and the barrier of a cluster.

use super::access::SCOPES;
use super::{Decoded, Op, Scope, Semantics, lanewise};
use crate::decode::{Address, Decoder};
use crate::registers::Reg;
use crate::space::Space;
use crate::types::Type;

pub(crate) struct Mbarrier {
    pub action: MbarrierAction,
    pub address: Address,
    /// A count of arrivals or of bytes, a parity or a state, as the action has it.
    pub operand: Reg,
    pub result: Reg,
    pub semantics: Semantics,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MbarrierAction {
    Init,
    Invalidate,
    Expect,
    Complete,
    Arrive {
        expects: bool,
        drops: bool,
        may_complete: bool,
    },
    /// An arrival once the thread's earlier `cp.async` have ended. Unless it is `counted` already, it adds itself.
    ArriveAfterCopies {
        counted: bool,
    },
    Wait {
        by_parity: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum ClusterBarrier {
    Arrive { releases: bool },
    Wait,
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    use MbarrierAction::*;
    let ty = d.ty("b64")?;
    if d.flag("pending_count") {
        return lanewise(d.destination(Type::B32)?, d.sources([ty])?, |[state]| state >> 32);
    }
    let action = if let Some(drops) = d.choice(&[("arrive", false), ("arrive_drop", true)]) {
        Arrive { expects: d.flag("expect_tx"), drops, may_complete: !d.flag("noComplete") }
    } else if d.flag("test_wait") || d.flag("try_wait") {
        Wait { by_parity: d.flag("parity") }
    } else {
        d.one_of(&[("init", Init), ("inval", Invalidate), ("expect_tx", Expect), ("complete_tx", Complete)])?
    };
    let is_wait = matches!(action, Wait { .. });
    let orders = d.flag(if is_wait { "acquire" } else { "release" }) || !d.flag("relaxed");
    let scope = d.choice(&SCOPES[..2]).unwrap_or(Scope::Block);
    let semantics =
        Semantics { acquires: orders && is_wait, releases: orders && !is_wait, scope, ..Semantics::RELAXED };
    let space = d.choice(&Space::SHARED_MODIFIERS);
    let result = match action {
        Arrive { .. } => d.destination(ty)?,
        Wait { .. } => d.destination(Type::PRED)?,
        _ => d.sink(),
    };
    let address = d.address(space)?;
    let operand = match action {
        Invalidate | Arrive { expects: false, .. } if d.remaining().is_empty() => d.literal(1),
        Wait { by_parity: false } => d.source(ty)?,
        _ => d.source(Type::B32)?,
    };
    if is_wait && !d.remaining().is_empty() {
        // How long the thread may be suspended.
        d.source(Type::B32)?;
    }
    Ok(Op::Mbarrier(Box::new(Mbarrier { action, address, operand, result, semantics })))
}

/// `cp.async.mbarrier.arrive`.
pub(super) fn arrive_after_copies(d: &mut Decoder<'_, '_>) -> Decoded {
    d.require("arrive")?;
    d.ty("b64")?;
    let action = MbarrierAction::ArriveAfterCopies { counted: d.flag("noinc") };
    let space = d.choice(&Space::SHARED_MODIFIERS);
    let (address, operand, result) = (d.address(space)?, d.literal(1), d.sink());
    Ok(Op::Mbarrier(Box::new(Mbarrier { action, address, operand, result, semantics: Semantics::RELAXED })))
}

pub(super) fn cluster_barrier(d: &mut Decoder<'_, '_>) -> Decoded {
    d.flag("aligned");
    Ok(Op::ClusterBarrier(if d.one_of(&[("arrive", true), ("wait", false)])? {
        ClusterBarrier::Arrive { releases: d.flag("release") || !d.flag("relaxed") }
    } else {
        d.flag("acquire");
        ClusterBarrier::Wait
    }))
}
