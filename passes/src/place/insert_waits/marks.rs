//! Marks the waits that have nothing left to wait for, and those that arithmetic is meant to overlap.

use mgpu_dialect::{
    Function,
    ir::Op,
    ops::{Kind, Upstream, WgmmaWait},
};
use rustc_hash::FxHashSet;

pub fn mark_waits(kernel: Function<'_>) {
    let ops = kernel.0.descendants();
    let (mut implied, mut overlapped) = (FxHashSet::default(), FxHashSet::default());
    for &op in &ops {
        match Kind::of(op) {
            Kind::Wgmma(_) => overlapped.extend(end_of_overlap(op)),
            Kind::WgmmaWait(wait) => {
                implied.extend(implied_by(wait));
                overlapped.extend(end_of_overlap(op).filter(|_| wait.pending() > 0));
                op.set_flag("implied", implied.contains(&op));
                op.set_flag("overlapped", overlapped.contains(&op));
            }
            _ => {}
        }
    }
}

/// The next wait in the block, if `wait` already ends all the products that it would. Pipelines often end so.
fn implied_by(wait: WgmmaWait<'_>) -> Option<Op<'_>> {
    let matters = |op: Op<'_>| matches!(Kind::of(op), Kind::Wgmma(_) | Kind::WgmmaWait(_) | Kind::Inline(_));
    let mut later = std::iter::successors(wait.0.next(), |op| op.next());
    let next = later.find(|&op| matters(op) || op.descendants().into_iter().any(matters))?;
    WgmmaWait::of(next).is_some_and(|next| next.pending() >= wait.pending()).then_some(next)
}

/// The next wait in the block, if tiles are computed before it while the products at `start` are in flight.
fn end_of_overlap(start: Op<'_>) -> Option<Op<'_>> {
    let mut computes = false;
    for op in std::iter::successors(start.next(), |op| op.next()) {
        match Kind::of(op) {
            Kind::Wgmma(_) => break,
            Kind::WgmmaWait(_) => return computes.then_some(op),
            Kind::Upstream(Upstream::Constant) => {}
            Kind::Convert(convert) if convert.sum() || convert.factor() => {}
            _ => computes |= op.results().iter().any(|result| result.ty().is_vector()),
        }
    }
    None
}
