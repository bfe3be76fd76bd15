//! Annotations that say which ordinary accesses stand in for asynchronous work. They are comments to `ptxas`.
//!
//! ```text
//! // mgpu-sim: fallback.load [%r1];     until the end of the present phase of the mbarrier at %r1
//! ld.global.b32 %r2, [%rd1];
//! st.shared.b32 [%r3], %r2;
//! // mgpu-sim: fallback.end;
//! ```
//!
//! `fallback.load.x` stands in for a multicast along x, and `fallback.load.x.y` for one along x and y. The lanes of a
//! warpgroup share each piece of work, or with `fallback.warp.load` and `fallback.warp.store` those of a warp.

use super::copy::pending_groups;
use super::{Decoded, Op};
use crate::decode::{Address, Decoder};
use crate::space::Space;

#[derive(Clone, Copy)]
pub(crate) enum Fallback {
    Begin {
        work: Work,
        by_warp: bool,
    },
    End,
    /// Closes a group.
    Commit(Stream),
    /// Ends all but the latest `pending` groups.
    Wait {
        stream: Stream,
        pending: usize,
        reads_only: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// From global to shared memory, with its mbarrier and whether it is a multicast along each axis of the cluster.
    Load { barrier: Address, multicast: [bool; 3] },
    /// From shared memory, to global memory or to registers.
    Grouped(Stream),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Stores,
    Products,
}

const STREAMS: [(&str, Stream); 2] = [("store", Stream::Stores), ("product", Stream::Products)];

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    Ok(Op::Fallback(if d.flag("end") {
        Fallback::End
    } else if d.flag("commit") {
        Fallback::Commit(d.one_of(&STREAMS)?)
    } else if d.flag("wait") {
        Fallback::Wait { stream: d.one_of(&STREAMS)?, reads_only: d.flag("read"), pending: pending_groups(d)? }
    } else {
        let by_warp = d.flag("warp");
        let work = match d.flag("load") {
            true => Work::Load {
                multicast: ["x", "y", "z"].map(|axis| d.flag(axis)),
                barrier: d.address(Some(Space::Shared))?,
            },
            false => Work::Grouped(d.one_of(&STREAMS)?),
        };
        Fallback::Begin { work, by_warp }
    }))
}
