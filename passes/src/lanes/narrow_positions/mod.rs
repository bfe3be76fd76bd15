//! Compares and multiplies positions in 32 bits where they fit.
//!
//! A thread that handles one element spends most of its instructions on positions, and in 64 bits a comparison takes two
//! and a product four. A position such as `block * 32 + thread` may be that large, but not behind a test against an extent:
//!
//! ```mlir
//! %inside = arith.cmpi slt, %i, %rows
//! scf.if %inside {
//!   %row = arith.muli %i, %stride    // one `mul.wide`
//! ```

mod capped;
mod ranges;

use mgpu_dialect::{
    Element, Emitter, Function,
    ir::{Block, Editor, Op, Pass, Value},
    ops::{Arith, For, If, IntPredicate},
};
use rustc_hash::FxHashSet;

use self::{
    capped::Capped,
    ranges::{Ranges, split},
};
use crate::analysis::{Claim, Intervals, Order, is_expression, is_loop, parts_of, whole_steps};

pub static PASS: Pass = Pass {
    name: "mgpu-narrow-positions",
    summary: "In a kernel with mgpu.block, compare and multiply in 32 bits the positions that fit",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.block_attribute().is_some()) {
            let mut search =
                Search { ranges: Ranges::new(Intervals::of_kernel(kernel)), found: Vec::new(), bounded: Vec::new() };
            search.block(kernel.body(), false);
            // Capped positions are made first, since the other forms replace what they are made of.
            let (comparisons, others): (Vec<_>, Vec<_>) =
                search.found.into_iter().partition(|(_, form)| matches!(form, Form::Comparison { .. }));
            comparisons.into_iter().for_each(|(op, form)| narrow(editor, op, form));
            search.bounded.into_iter().for_each(|(arm, capped)| capped.use_in(arm));
            others.into_iter().for_each(|(op, form)| narrow(editor, op, form));
        }
        Ok(())
    },
};

/// A loop of more trips is not expected to be unrolled.
const MOST_STEPS: i64 = 32;
/// A test of more parts stays as it is, since each is compared with all others.
const MOST_PARTS: usize = 512;

#[derive(Clone, Copy)]
enum Form<'m> {
    Comparison {
        is_strict: bool,
        is_reversed: bool,
        capped: Option<Capped<'m>>,
    },
    Product,
    /// A product plus a position with a constant, which is this operand.
    Sum {
        shifted: usize,
    },
    /// Of a start that is not constant.
    Loop,
}

struct Search<'m> {
    ranges: Ranges<'m>,
    found: Vec<(Op<'m>, Form<'m>)>,
    /// Arms that run only where a position is below its cap.
    bounded: Vec<(Block<'m>, Capped<'m>)>,
}

impl<'m> Search<'m> {
    fn block(&mut self, block: Block<'m>, is_in_long_loop: bool) {
        for op in block.ops() {
            self.found.extend(self.form(op, is_in_long_loop).map(|form| (op, form)));
            let is_long = is_loop(op) && For::of(op).and_then(whole_steps).is_none_or(|steps| steps > MOST_STEPS);
            for inner in op.blocks() {
                let claim = If::of(op).map(|branch| (branch.condition(), inner == branch.then_block()));
                let orders = claim.into_iter().flat_map(parts_of).filter_map(|(part, holds)| Order::of(part, holds));
                let lesser = |order: Order<'m>| {
                    Capped::side_of(order, &self.ranges.intervals).filter(|it| it.position == order.less)
                };
                self.bounded.extend(orders.filter_map(lesser).map(|capped| (inner, capped)));
                let assumed = claim.map(|claim| self.ranges.assume(claim)).unwrap_or_default();
                self.block(inner, is_in_long_loop || is_long);
                self.ranges.forget(assumed);
            }
            if op.has(If::JOINED_CHECKS) {
                self.shorten_test(If(op));
                sink_into_original(If(op));
            }
        }
    }

    fn form(&self, op: Op<'m>, is_in_long_loop: bool) -> Option<Form<'m>> {
        if let Some(repeat) = For::of(op) {
            let fits = [repeat.lower(), repeat.upper()].into_iter().all(|bound| self.ranges.is_modest(bound));
            let has_own_start = repeat.lower().as_integer().is_none() && repeat.step().as_integer().is_some();
            let is_plain = !repeat.is_unsigned() && repeat.counter().element() == Element::Index;
            return (fits && has_own_start && is_plain).then_some(Form::Loop);
        }
        let result = *op.results().first()?;
        let all_within = |min: i64, max: i64| {
            op.operands().into_iter().map(|it| self.ranges.get(it)).all(|it| it.min() >= min && it.max() <= max)
        };
        if let Some(order @ Order { less, is_strict, .. }) = Order::of(result, true) {
            let fits = all_within(0, u32::MAX.into());
            let capped = Capped::side_of(order, &self.ranges.intervals).filter(|_| !fits);
            let form = Form::Comparison { is_strict, is_reversed: less != op.operand(0), capped };
            return (fits || capped.is_some()).then_some(form);
        }
        // In a long loop, LLVM turns a product that it can see into a running sum.
        if is_in_long_loop || result.ty().as_scalar() != Some(Element::Index) {
            return None;
        }
        let is_product = |value| {
            let varies = |factor| self.ranges.intervals.get(factor).constant().is_none();
            matches!(Arith::defining(value), Some((Arith::MulI, op)) if op.operands().into_iter().all(varies))
        };
        if let Some((Arith::AddI, _)) = Arith::defining(result) {
            let shifted = (0..2).find(|&i| is_product(op.operand(1 - i)) && split(op.operand(i)).1 != 0)?;
            return Some(Form::Sum { shifted });
        }
        (is_product(result) && all_within(i32::MIN.into(), i32::MAX.into())).then_some(Form::Product)
    }

    /// Of the tests that `i`, `i + 1` and `i + 2` are below an extent, the last is enough.
    fn shorten_test(&self, branch: If<'m>) {
        let (all, e) = (parts_of((branch.condition(), true)), Emitter::before(branch.0));
        if all.len() > MOST_PARTS {
            return;
        }
        let order = |&(condition, holds): &Claim<'m>| Order::of(condition, holds);
        let follows = |weak: &Claim<'m>, strong: &Claim<'m>| {
            order(weak).zip(order(strong)).is_some_and(|(weak, strong)| self.ranges.implies(strong, weak))
        };
        let mut needed = Vec::new();
        for part in all.into_iter().filter(|part| !order(part).is_some_and(|order| self.ranges.is_known(order))) {
            if !needed.iter().any(|other| follows(&part, other)) {
                needed.retain(|other| !follows(other, &part));
                needed.push(part);
            }
        }
        let yes = e.integer(Element::I1, 1);
        let values = needed.into_iter().map(|(it, holds)| if holds { it } else { e.apply(Arith::XorI, [it, yes]) });
        branch.0.set_operand(0, values.reduce(|a, b| e.apply(Arith::AndI, [a, b])).unwrap_or(yes));
    }
}

/// The parts that the test has lost are still in front of it, where every thread would compute them.
fn sink_into_original(branch: If<'_>) {
    let (Some(block), Some(original)) = (branch.0.block(), branch.else_block()) else { return };
    let mut inside: FxHashSet<_> = original.ops().into_iter().flat_map(Op::with_descendants).collect();
    let earlier = Vec::from_iter(block.ops().into_iter().take_while(|&op| op != branch.0));
    for op in earlier.into_iter().rev().take_while(|&op| is_expression(op)) {
        if op.results().into_iter().flat_map(Value::uses).all(|(user, _)| inside.contains(&user)) {
            op.move_before(original.first_op().expect("a terminator"));
            inside.insert(op);
        }
    }
}

fn narrow<'m>(editor: &Editor<'m>, op: Op<'m>, form: Form<'m>) {
    let e = Emitter::before(op);
    let short = |value| e.cast(Arith::IndexCast, value, Element::I32);
    let result = match form {
        Form::Comparison { is_strict, is_reversed, capped } => {
            let side = |value| capped.filter(|it| it.position == value).map_or_else(|| short(value), |it| it.emit(&e));
            let [a, b] = [0, 1].map(|i| side(op.operand(i)));
            let (less, more) = if is_reversed { (b, a) } else { (a, b) };
            e.compare(if is_strict { IntPredicate::Ult } else { IntPredicate::Ule }, less, more)
        }
        // LLVM would fold the casts away, and multiply in 64 bits again.
        Form::Product => {
            let factors = [0, 1].map(|i| short(op.operand(i)));
            let wide = e.pure_asm("mul.wide.s32 $0, $1, $2;", "=l,r,r", &factors, e.cx().scalar(Element::I64));
            e.cast(Arith::IndexCast, wide, Element::Index)
        }
        // An access adds a constant for free, if that comes last.
        Form::Sum { shifted } => {
            let (base, offset) = split(op.operand(shifted));
            e.apply(Arith::AddI, [e.apply(Arith::AddI, [op.operand(1 - shifted), base]), e.index(offset)])
        }
        Form::Loop => return count_from_zero(For(op)),
    };
    editor.replace(op, &[result]);
}

/// LLVM puts the odd trips of an unrolled loop last only if it counts from a constant. Only then does ptxas unroll it
/// further, and a loop that loads and stores has 16 loads in flight, not 4.
fn count_from_zero(repeat: For<'_>) {
    let (lower, counter, uses) = (repeat.lower(), repeat.counter(), repeat.counter().uses());
    let e = Emitter::before(repeat.0);
    repeat.0.set_operand(1, e.apply(Arith::SubI, [repeat.upper(), lower]));
    repeat.0.set_operand(0, e.index(0));
    let position =
        Emitter::before(repeat.0.body().first_op().expect("a terminator")).apply(Arith::AddI, [counter, lower]);
    uses.into_iter().for_each(|(user, operand)| user.set_operand(operand, position));
}
