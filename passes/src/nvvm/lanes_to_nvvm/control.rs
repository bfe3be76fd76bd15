//! `scf` ops as blocks and branches.

use mgpu_dialect::{
    Diagnostic, Element,
    ir::{Block, Op, Value},
    ops::{Fault, For, If, IndexSwitch, IntPredicate, While},
};

use super::NvvmLowering;

/// The weights of a branch to a fault and of the other way. They move faults to the end of the kernel.
const COLD: i32 = 1;
const HOT: i32 = 1 << 20;

/// When a loop goes on. The usual `next < upper` is wrong where the sum wraps: an `i8` loop from 0 to 127 in steps
/// of 100 would go on at -56.
enum Latch<'m> {
    /// The first value past the end, wrapped or not. ptxas unrolls this form, but it takes a division by the step.
    NextIsNot(Value<'m>),
    /// The upper bound less the step, saturated.
    CounterIsBelow(Value<'m>),
}

type Edge<'a, 'm> = (Block<'m>, &'a [Value<'m>]);

fn faults(block: Option<Block<'_>>) -> bool {
    block.is_some_and(|block| block.ops().into_iter().any(|op| Fault::of(op).is_some()))
}

impl<'m> NvvmLowering<'_, 'm> {
    /// A new block whose arguments carry the old `values`. It takes its place in the function in [`Self::enter`].
    fn block_for(&self, values: &[Value<'m>]) -> Block<'m> {
        self.function.regions()[0].append_block(&self.carried_types(values), self.e.location())
    }

    /// Goes on in `block`, whose arguments now stand for the old `values`.
    fn enter(&mut self, block: Block<'m>, values: &[Value<'m>]) {
        block.move_after(self.e.block());
        self.e.move_to_end(block);
        self.receive(values, &block.arguments());
    }

    fn jump(&mut self, target: Block<'m>, values: &[Value<'m>]) {
        let carried = self.carry(values);
        self.e.op("llvm.br").operands(carried).successors([target]).build();
    }

    fn branch(&self, condition: Value<'m>, yes: Edge<'_, 'm>, no: Edge<'_, 'm>) -> Op<'m> {
        let sizes = self.e.cx().i32_array(&[1, yes.1.len() as i32, no.1.len() as i32]);
        let op = self.e.op("llvm.cond_br").operand(condition).operands(yes.1.iter().chain(no.1).copied());
        op.attribute("operandSegmentSizes", sizes).successors([yes.0, no.0]).build()
    }

    /// Lowers `old` into `new`, and takes what it yields to `target`.
    fn arm(&mut self, old: Block<'m>, new: Block<'m>, target: Block<'m>) -> Result<(), Diagnostic> {
        self.in_branch(|this| {
            this.enter(new, &old.arguments());
            let end = this.lower_block(old)?;
            this.jump(target, &end.operands());
            Ok(())
        })
    }

    pub(super) fn execute_region(&mut self, op: Op<'m>) -> Result<(), Diagnostic> {
        let end = self.lower_block(op.body())?;
        for (result, yielded) in op.results().into_iter().zip(end.operands()) {
            self.values.insert(result, self.pieces(yielded));
        }
        Ok(())
    }

    pub(super) fn conditional(&mut self, choice @ If(op): If<'m>) -> Result<(), Diagnostic> {
        let condition = self.scalar(choice.condition());
        let join = self.block_for(&op.results());
        let old = [Some(choice.then_block()), choice.else_block()];
        let new = old.map(|arm| arm.map_or(join, |_| self.block_for(&[])));
        let branch = self.branch(condition, (new[0], &[]), (new[1], &[]));
        if faults(old[0]) != faults(old[1]) {
            let weights = old.map(|arm| if faults(arm) { COLD } else { HOT });
            branch.set_attribute("branch_weights", self.e.cx().i32_array(&weights));
        }
        for (old, new) in old.into_iter().zip(new) {
            old.map_or(Ok(()), |old| self.arm(old, new, join))?;
        }
        self.enter(join, &op.results());
        Ok(())
    }

    pub(super) fn switch(&mut self, choice @ IndexSwitch(op): IndexSwitch<'m>) -> Result<(), Diagnostic> {
        let cx = self.e.cx();
        let selector = self.scalar(choice.selector());
        let (cases, blocks): (Vec<_>, Vec<_>) = choice.cases().into_iter().unzip();
        let join = self.block_for(&op.results());
        let arms: Vec<_> =
            [choice.default_block()].into_iter().chain(blocks).map(|old| (old, self.block_for(&[]))).collect();
        if cases.is_empty() {
            self.jump(arms[0].1, &[]);
        } else {
            let values: Vec<_> = cases.iter().map(|&case| cx.i64(case)).collect();
            let switch = self.e.op("llvm.switch").operand(selector).successors(arms.iter().map(|&(_, new)| new));
            switch
                .attribute("case_values", cx.dense(cx.vector(&[cases.len() as i64], Element::I64), &values))
                .attribute("case_operand_segments", cx.i32_array(&vec![0; cases.len()]))
                .attribute("operandSegmentSizes", cx.i32_array(&[1, 0, 0]))
                .build();
        }
        arms.into_iter().try_for_each(|(old, new)| self.arm(old, new, join))?;
        self.enter(join, &op.results());
        Ok(())
    }

    pub(super) fn while_loop(&mut self, repeat @ While(op): While<'m>) -> Result<(), Diagnostic> {
        let (before, after) = (repeat.before(), repeat.after());
        let (head, body) = (self.block_for(&before.arguments()), self.block_for(&after.arguments()));
        let exit = self.block_for(&op.results());
        self.jump(head, &repeat.initial());
        self.enter(head, &before.arguments());
        self.lower_block(before)?;
        let (condition, carried) = (self.goes_on(repeat), self.carry(&repeat.forwarded()));
        self.branch(condition, (body, &carried), (exit, &carried));
        self.arm(after, body, head)?;
        self.enter(exit, &op.results());
        Ok(())
    }

    pub(super) fn for_loop(&mut self, repeat @ For(op): For<'m>) -> Result<(), Diagnostic> {
        let less = if repeat.is_unsigned() { IntPredicate::Ult } else { IntPredicate::Slt };
        let bounds @ [lower, upper, step] = repeat.bounds().map(|bound| self.scalar(bound));
        let latch = self.latch(bounds, self.known(repeat.step()), less);

        let (old, location) = (op.body().arguments(), self.e.location());
        let (body, exit) = (self.block_for(&old), self.block_for(&op.results()));
        let initial = self.carry(&repeat.initial());
        self.branch(self.compare(less, lower, upper), (body, &[&[lower], &initial[..]].concat()), (exit, &initial));
        self.in_branch(|this| {
            this.enter(body, &old);
            let end = this.lower_block(op.body())?;
            let (counter, carried) = (this.scalar(repeat.counter()), this.carry(&end.operands()));
            this.e.set_location(location);
            let next = this.e.apply("llvm.add", [counter, step]);
            let goes_on = match latch {
                Latch::NextIsNot(end) => this.compare(IntPredicate::Ne, next, end),
                Latch::CounterIsBelow(last) => this.compare(less, counter, last),
            };
            this.branch(goes_on, (body, &[&[next], &carried[..]].concat()), (exit, &carried));
            Ok::<_, Diagnostic>(())
        })?;
        self.enter(exit, &op.results());
        Ok(())
    }

    /// For a loop that runs at least once.
    fn latch(&self, [lower, upper, step]: [Value<'m>; 3], known_step: Option<u64>, less: IntPredicate) -> Latch<'m> {
        let (e, element) = (&self.e, step.element());
        match known_step {
            Some(1) => Latch::NextIsNot(upper),
            Some(2..) => {
                let reach = e.apply("llvm.sub", [e.apply("llvm.sub", [upper, lower]), self.integer(element, 1)]);
                let to_last = e.apply("llvm.mul", [e.apply("llvm.udiv", [reach, step]), step]);
                Latch::NextIsNot(e.apply("llvm.add", [e.apply("llvm.add", [lower, to_last]), step]))
            }
            Some(0) | None => {
                let (greater_of, least) = match less {
                    IntPredicate::Ult => ("llvm.intr.umax", 0),
                    _ => ("llvm.intr.smax", i64::MIN >> (64 - element.bits())),
                };
                let clamped = e.apply(greater_of, [upper, e.apply("llvm.add", [self.integer(element, least), step])]);
                Latch::CounterIsBelow(e.apply("llvm.sub", [clamped, step]))
            }
        }
    }
}
