//! `scf.forall`. The outermost one is shared out among however many blocks there are, and the others become loops.

use mgpu_dialect::{
    Diagnostic, Semantics, WARPGROUP_LANES,
    attributes::Axis,
    ir::{Attribute, Op, Space, Value},
    ops::{Arith, For, IntPredicate, Kind, Upstream},
};

use super::{Importer, Rewritten};

const NO_ORDER: &str =
    "blocks cannot wait for one another: fuse all work into one `scf.forall`, or launch a kernel for each part";

/// For each dimension, its place from the fastest to the slowest. `None` unless the mapping is to blocks.
fn places(op: Op<'_>) -> Result<Option<Vec<usize>>, Diagnostic> {
    let mapping = op.attribute("mapping").and_then(Attribute::as_array).unwrap_or_default();
    let place = |attribute: &Attribute<'_>| {
        let text = attribute.to_string();
        let axis = text.strip_prefix("#gpu.block<")?.strip_suffix('>')?;
        "xyz".find(axis).or_else(|| axis.strip_prefix("linear_dim_")?.parse().ok())
    };
    match mapping.iter().filter_map(place).collect::<Vec<_>>() {
        places if places.is_empty() => Ok(None),
        places if places.len() == mapping.len() => Ok(Some(places)),
        _ => Err(op.error("an `scf.forall` maps all of its dimensions to blocks, or none")),
    }
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn forall(&mut self, op: Op<'m>) -> Rewritten {
        if !self.function.is_kernel() {
            return Err(op.error("an `scf.forall` belongs in a kernel, and not in a helper").help("inline the helper"));
        }
        let mut operands = op.operands().into_iter();
        let [lows, highs, steps] =
            ["staticLowerBound", "staticUpperBound", "staticStep"].map(|name| self.mixed(op, name, &mut operands));
        if let Some(step) = steps.iter().filter_map(|step| step.as_integer()).find(|&step| step <= 0) {
            return Err(op.error(format!("the step of `scf.forall` must be positive, found {step}")));
        }
        let intervals: Vec<_> = (0..lows.len()).map(|d| [lows[d], highs[d], steps[d]]).collect();
        let is_nested = self.inner_foralls.contains(&op);
        let is_mapped = op.attribute("mapping").and_then(Attribute::as_array).is_some_and(|list| !list.is_empty());
        // In a kernel that tells its blocks apart, each has a loop of its own.
        let is_shared = !is_mapped && !is_nested && !self.knows_its_block;
        let places = places(op)?.or_else(|| is_shared.then(|| (0..intervals.len()).rev().collect()));
        self.check_executors(op, places.is_some())?;
        let Some(places) = places else {
            self.nest(&intervals, &[], &|counters, _| {
                let loops = counters.iter().filter_map(|counter| counter.block()?.parent_op());
                loops.for_each(|repeat| repeat.set_flag(For::INDEPENDENT, true));
                self.take_block(op.body(), counters)
            });
            return self.replace(op, &[]);
        };
        if let Some(first) = self.grid_loop {
            let error = op.error("a kernel can map only one `scf.forall` to blocks").help(NO_ORDER);
            return Err(error.note(first.source_location(), "this is the first"));
        }
        let runs_once = |outer: &Op<'m>| matches!(outer.name(), "scf.if" | "scf.index_switch" | "scf.execute_region");
        if let Some(outer) = op.ancestors().take_while(|&outer| outer != self.function.0).find(|op| !runs_once(op)) {
            let error =
                op.error(format!("an `scf.forall` that is mapped to blocks cannot be within `{}`", outer.name()));
            return Err(error.help(NO_ORDER));
        }
        self.grid_loop = self.share_out(op, &intervals, &places);
        self.replace(op, &[])
    }

    /// Every warpgroup or thread of a block runs each of its iterations. That is wrong for `y += x`, unless the author
    /// divides the work among them.
    fn check_executors(&self, op: Op<'m>, over_blocks: bool) -> Rewritten {
        if self.function.semantics() != Semantics::Lane
            && self.function.threads() == WARPGROUP_LANES
            && !self.is_lane_code(op)
        {
            return Ok(());
        }
        let asks_who = |op: Op<'m>| {
            matches!(op.name(), "gpu.global_id" | "gpu.subgroup_id")
                || matches!(
                    Kind::find(op),
                    Some(Kind::WarpgroupId(_) | Kind::Upstream(Upstream::ThreadId | Upstream::LaneId))
                )
        };
        if over_blocks && self.function.0.descendants().into_iter().any(asks_who) {
            return Ok(());
        }
        let error = op.error("each iteration of this `scf.forall` would be run by several threads or warpgroups");
        Err(error.help("give the kernel `mgpu.semantics = \"block\"`, or `\"warpgroup\"` and 128 threads"))
    }

    /// Numbers the iterations and the blocks with x fastest. Each block takes the iteration of its own number, and then
    /// steps by the size of the grid.
    fn share_out(&self, op: Op<'m>, intervals: &[[Value<'m>; 3]], places: &[usize]) -> Option<Op<'m>> {
        let (e, zero, one) = (&self.e, self.e.index(0), self.e.index(1));
        let (mut block, mut blocks) = (zero, one);
        for axis in [Axis::Z, Axis::Y, Axis::X] {
            let [id, size] = ["gpu.block_id", "gpu.grid_dim"].map(|name| e.along(name, axis));
            (block, blocks) = (
                self.arith(Arith::AddI, self.arith(Arith::MulI, block, size), id),
                self.arith(Arith::MulI, blocks, size),
            );
        }
        let count = |&[low, high, step]: &[Value<'m>; 3]| {
            if step.as_integer().is_none() {
                let assert = e.op("cf.assert").operand(e.compare(IntPredicate::Sgt, step, zero));
                assert.attribute("msg", e.cx().string("the step of `scf.forall` must be positive")).build();
            }
            self.arith(Arith::MaxSI, self.arith(Arith::CeilDivSI, self.arith(Arith::SubI, high, low), step), zero)
        };
        let counts: Vec<_> = intervals.iter().map(count).collect();
        let total = counts.iter().fold(one, |total, &count| self.arith(Arith::MulI, total, count));
        let mut order: Vec<_> = (0..intervals.len()).collect();
        order.sort_by_key(|&d| places[d]);
        // The clamps change nothing, and tell the range analysis that the products do not wrap.
        let counts: Vec<_> = counts.into_iter().map(|count| self.arith(Arith::MaxSI, count, one)).collect();
        let range = [self.arith(Arith::MaxSI, block, zero), total, self.arith(Arith::MaxSI, blocks, one)];
        let made = std::cell::Cell::new(None);
        self.nest(&[range], &[], &|number, _| {
            made.set(e.block().parent_op());
            let (mut rest, mut counters) = (number[0], vec![zero; intervals.len()]);
            for (place, &d) in order.iter().enumerate() {
                let digit = match place + 1 == order.len() {
                    true if place == 0 => rest,
                    true => self.arith(Arith::MinSI, rest, self.arith(Arith::SubI, counts[d], one)),
                    false => self.arith(Arith::RemUI, rest, counts[d]),
                };
                counters[d] = self.arith(Arith::AddI, intervals[d][0], self.arith(Arith::MulI, digit, intervals[d][2]));
                rest = self.arith(Arith::DivUI, rest, counts[d]);
            }
            self.take_block(op.body(), &counters)
        });
        made.get().inspect(|repeat| repeat.set_flag(For::INDEPENDENT, true))
    }

    /// Every block runs what is outside the loop, at a time of its own. Arguments may alias, so even a read is refused.
    pub(super) fn check_grid_order(&self) -> Rewritten {
        let Some(grid_loop) = self.grid_loop else { return Ok(()) };
        let is_global = |value: Value<'m>| {
            value.ty().as_ref().map_or(value.ty().address_space().is_some(), |ty| ty.space == Space::Global)
        };
        let touches = |op: Op<'m>, counts: &dyn Fn(Value<'m>) -> bool| match Kind::find(op) {
            Some(Kind::Upstream(Upstream::Call)) => op.operands().into_iter().any(counts),
            Some(Kind::Upstream(Upstream::Assembly)) => true,
            kind => {
                let effects = kind.and_then(Kind::spec).map(|spec| spec.effects(&op.operands()));
                effects.into_iter().flatten().any(|(through, _)| counts(through))
            }
        };
        let outside = || self.function.0.descendants().into_iter().filter(|op| op.ancestors().all(|o| o != grid_loop));
        let refuse = |op: Op<'m>, what: &str| {
            let error = op.error(format!("{what} the `scf.forall` that is mapped to blocks"));
            Err(error.help(NO_ORDER).note(grid_loop.source_location(), "this is the `scf.forall`"))
        };
        if let Some(op) = outside().find(|&op| touches(op, &is_global)) {
            return refuse(op, "global memory cannot be accessed outside");
        }
        // A buffer would hold only what this block's share of the trips left in it.
        let mut later = outside().skip_while(|&op| op != grid_loop);
        later
            .find(|&op| touches(op, &|value| value.ty().is_memref()))
            .map_or(Ok(()), |op| refuse(op, "a buffer cannot be accessed after"))
    }
}
