//! Buffers and barriers that are made in a loop.
//!
//! Each trip makes new ones, but all trips get the same shared memory. Invariant: no kernel that passes can tell, since
//! a trip has finished with its buffer before the next one touches it.
//!
//! ```mlir
//! scf.for ... iter_args(%old = %first) {
//!   %new = mgpu.alloc
//!   mgpu.store %v, %new
//!   mgpu.load %old          // refused: it would read %v
//!   scf.yield %new
//! }
//! ```

mod buffer;
mod paths;
mod phases;
mod reuse;

use std::cell::{LazyCell, OnceCell};

use mgpu_dialect::{
    Diagnostic, Function, Semantics, WARPGROUP_LANES,
    ir::Pass,
    ops::{Alloc, Barriers, Kind, Peer},
};
use rustc_hash::FxHashMap;

use self::{
    buffer::Buffer,
    paths::Paths,
    phases::check_phases,
    reuse::{Leftovers, Reuse},
};
use crate::analysis::{is_loop, solve};

pub static PASS: Pass = Pass {
    name: "mgpu-separate-trips",
    summary: "Keep each trip of a loop off the buffers that the trip before made, or refuse the kernel",
    run: |editor| Ok(Function::kernels(editor).into_iter().try_for_each(check)?),
};

fn check(kernel: Function<'_>) -> Result<(), Diagnostic> {
    let ops = kernel.0.descendants();
    let places: LazyCell<FxHashMap<_, _>, _> = LazyCell::new(|| ops.iter().copied().zip(0..).collect());
    let (paths, mut buffers) = (Paths { kernel, intervals: OnceCell::new(), by_thread: OnceCell::new() }, Vec::new());
    for &op in ops.iter().filter(|op| matches!(op.name(), Alloc::NAME | Barriers::NAME)) {
        let Some(repeat) = op.ancestors().find(|&outer| is_loop(outer)) else { continue };
        match Kind::of(op) {
            Kind::Barriers(barriers) => check_phases(&paths, barriers)?,
            Kind::Alloc(alloc) if alloc.over().is_none() => buffers.extend(Buffer::new(alloc, repeat, &ops, &places)),
            _ => {}
        }
    }
    if buffers.is_empty() {
        return Ok(());
    }
    let own = buffers.iter().flat_map(|buffer| buffer.own.iter().map(|&view| (view, buffer.alloc))).collect();
    let mut reuse = Reuse { paths: &paths, own, counted: FxHashMap::default(), refusal: None };
    solve(&mut reuse, kernel.body(), Leftovers::default());
    reuse.refusal.map_or(Ok(()), Err)?;
    let has_others = kernel.threads() > WARPGROUP_LANES || kernel.semantics() == Semantics::Lane;
    for buffer in buffers {
        let has_peers = buffer.own.iter().any(|view| view.defining_op().is_some_and(|op| op.name() == Peer::NAME));
        if has_peers || has_others && !Alloc(buffer.alloc).private() {
            buffer.separate_trips(&paths)?;
        }
    }
    Ok(())
}
