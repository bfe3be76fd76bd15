//! Keeps products in flight while other work goes on.
//!
//! ```mlir
//! scf.for ... {
//!   %sum = mgpu.wgmma ...
//!   mgpu.wgmma_wait %sum {pending = 0}    // now {pending = 1}, for the product of the trip before,
//!   mgpu.ring_release %ring, %step        // whose stage is released in place of this one
//! }
//! ```

mod hoist;
mod releases;
mod rotate;
mod turns;
mod waits;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Emitter, Function,
    ir::{Editor, Op, Pass, Value},
    ops::{For, Kind, Ring, RingTake, Upstream, Wgmma, WgmmaWait},
};

use super::{chosen, record};
use crate::analysis::{Budget, Pressure, registers, repeats};

pub static PASS: Pass = Pass {
    name: "mgpu-overlap",
    summary: "Start products early and wait for them late, across the trips of loops too",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.target().limits().wgmma) {
            if chosen(kernel, Choice::Stages) > Some(0) {
                overlap(editor, kernel);
            }
        }
        Ok(())
    },
};

struct Scheduler<'e, 'm> {
    editor: &'e Editor<'m>,
    e: &'e Emitter<'m>,
    budget: Budget<'m>,
}

/// The wait that follows `product` at once and ends it.
fn own_wait(product: Wgmma<'_>) -> Option<Op<'_>> {
    let wait = product.0.next().and_then(WgmmaWait::of)?;
    (wait.pending() == 0 && wait.accumulators() == product.0.results()).then_some(wait.0)
}

fn overlap<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    let products: Vec<_> = ops.iter().copied().filter_map(Wgmma::of).collect();
    let Some(waits) = products.iter().copied().map(own_wait).collect::<Option<Vec<_>>>() else { return };
    let has_lane_code = ops.iter().any(|&op| matches!(Kind::of(op), Kind::Inline(_)));
    if has_lane_code || !ops.iter().any(|&op| Ring::of(op).is_some()) {
        return;
    }
    waits.into_iter().for_each(|wait| editor.replace(wait, &wait.operands()));
    let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
    let scheduler = Scheduler { editor, e: &e, budget: Budget::of_kernel(kernel) };

    let has_own_products = |repeat: &For<'m>| {
        let mut within = repeat.0.descendants().into_iter().filter(|&op| Wgmma::of(op).is_some()).peekable();
        repeats(repeat.0) && within.peek().is_some() && within.all(|product| product.parent() == Some(repeat.0))
    };
    let mut done = [(Choice::Rotate, None), (Choice::Hold, None), (Choice::Turns, None)];
    let mut guarded = Vec::new();
    for repeat in ops.into_iter().filter_map(For::of).filter(has_own_products).collect::<Vec<_>>() {
        for (made, (_, all)) in scheduler.schedule(repeat, &mut guarded).into_iter().zip(&mut done) {
            *all = made.max(*all);
        }
    }
    kernel.0.descendants().into_iter().filter_map(For::of).filter(has_own_products).for_each(releases::join_fences);
    scheduler.place_waits(kernel.body());
    for (op, product) in guarded {
        e.move_before(op);
        e.when(product.predicate().expect("it is in a tail"), || op.move_to_end(e.block()));
    }
    let pinned = |choice| chosen(kernel, choice).map(|_| false);
    let made: Vec<_> = done.into_iter().filter_map(|(choice, made)| Some((choice, made.or(pinned(choice))?))).collect();
    for &(choice, _) in made.iter().filter(|&&(choice, made)| !made && chosen(kernel, choice) == Some(1)) {
        let message = format!("`{}` is 0 and not 1 as pinned, because no loop allows it", choice.name());
        editor.report(kernel.0.remark(message));
    }
    made.iter().for_each(|&(choice, made)| record(kernel, choice, made));
    if !made.is_empty() {
        let list: Vec<_> = made.iter().map(|&(choice, made)| format!("{}={}", choice.name(), u8::from(made))).collect();
        editor.report(kernel.0.remark(format!("plan of its loops: {}", list.join(", "))));
    }
}

impl<'m> Scheduler<'_, 'm> {
    fn wants(&self, choice: Choice, default: bool) -> bool {
        chosen(self.budget.kernel, choice).map_or(default, |pinned| pinned == 1)
    }

    /// Without those of the values `apart`.
    fn spare_registers(&self, repeat: For<'m>, apart: &[Value<'m>]) -> i64 {
        let size = |value| if apart.contains(&value) { 0 } else { registers(value) };
        self.budget.tile_registers() - Pressure::of_kernel(self.budget.kernel, size).peak_within(repeat.0)
    }

    /// Gives whether it rotated the loop, held a factor and set up turns, each where the question arose.
    fn schedule(&self, repeat: For<'m>, guarded: &mut Vec<rotate::Guarded<'m>>) -> [Option<bool>; 3] {
        self.start_early(repeat);
        let decline =
            |reason: &str| self.editor.report(repeat.0.remark(format!("this loop is not rotated, because {reason}")));
        let tail = rotate::Tail::of(repeat);
        // Once the loop is rotated, the tail's factors take their registers all through the trip.
        let factors = Vec::from_iter(tail.iter().flat_map(rotate::Tail::factors));
        let spare = self.spare_registers(repeat, &factors) - factors.iter().copied().map(registers).sum::<i64>();
        let rotates = tail.as_ref().map(|tail| match tail.obstacle(repeat) {
            Some(reason) => {
                decline(reason);
                false
            }
            None if self.wants(Choice::Rotate, spare >= 0) => true,
            None => {
                decline(if spare < 0 { "registers are short" } else { "the plan says so" });
                false
            }
        });
        let tail = tail.filter(|_| rotates == Some(true));
        let spare = if tail.is_some() { spare } else { self.spare_registers(repeat, &[]) };
        let has_arithmetic = repeat.body().ops().into_iter().any(is_arithmetic);
        let holds = has_arithmetic.then(|| self.hold_factors(repeat, spare)).flatten();
        let turns = tail.and_then(|tail| {
            let has_head = tail.has_head(repeat);
            let rotated = self.rotate(repeat, &tail, guarded);
            // Two warpgroups come to alternate by themselves.
            (has_head && self.budget.warpgroups > 1)
                .then(|| self.wants(Choice::Turns, self.budget.warpgroups > 2) && self.take_turns(rotated))
        });
        [rotates, holds, turns]
    }
}

/// Whether `op` works on a tile, so that products could overlap it.
fn is_arithmetic(op: Op<'_>) -> bool {
    let is_tile = |value: &Value<'_>| value.ty().is_vector() && registers(*value) > 2;
    match Kind::of(op) {
        Kind::Wgmma(_) | Kind::Upstream(Upstream::Constant | Upstream::Terminator) => false,
        _ => op.results().iter().chain(&op.operands()).any(is_tile) || op.descendants().into_iter().any(is_arithmetic),
    }
}

/// The take that `view` is made from.
fn stage_of(view: Value<'_>) -> Option<RingTake<'_>> {
    let mut sources = std::iter::successors(view.defining_op(), |op| match Kind::of(*op) {
        Kind::Index(_) | Kind::Upstream(Upstream::TransposeRef) => op.operand(0).defining_op(),
        _ => None,
    });
    sources.find_map(RingTake::of)
}

/// The take behind each operand of `product` that is a view. `None` if one is of another buffer.
fn stages_read(product: Op<'_>) -> Option<Vec<RingTake<'_>>> {
    product.operands().into_iter().filter(|operand| operand.ty().is_memref()).map(stage_of).collect()
}

/// The op that ends what `take` began.
fn release_of<'m>(take: RingTake<'m>) -> Option<Op<'m>> {
    let is_own = |op: &Op<'m>| matches!(Kind::of(*op), Kind::RingRelease(_)) && op.operands() == take.0.operands();
    std::iter::successors(take.0.next(), |op| op.next()).find(is_own)
}

/// Whether the ring of `user` has a stage to fill while another is held.
fn is_deep(user: Op<'_>) -> bool {
    Ring::used_by(user).is_some_and(|ring| ring.stages() > 1 && user.operand(1).element() == mgpu_dialect::Element::I32)
}
