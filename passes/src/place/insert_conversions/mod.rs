//! Gives each op of warpgroup code its operands in the layouts that it works in, and scratch space for its exchanges.
//!
//! Invariant: afterwards every vector has one layout, which follows from the op that defines it. A carried value has
//! that of its sources.
//!
//! ```mlir
//! %a2 = mgpu.convert %a          // inserted, in front of the loop since %a comes from there
//! scf.for ... {
//!   mgpu.wgmma %a2, ...
//! ```

mod scratch;

use mgpu_dialect::{
    Diagnostic, Diagnostics, Emitter, Function, Semantics,
    attributes::{LayoutName, Syntax},
    ir::{Block, Editor, Op, Pass, Value},
    ops::{Convert, Kind, LAYOUT, Upstream, View, joins},
};
use mgpu_layout::Layout;
use rustc_hash::FxHashMap;

use crate::analysis::{
    Derived, Exchange, Intervals, MergedView, Relation, Rule, chosen_layout, exchanges, outside_loops, warpgroup_ops,
};

pub static PASS: Pass = Pass {
    name: "mgpu-insert-conversions",
    summary: "Write each change of layout as an op, outside the loops that it can leave, and give it scratch space",
    run,
};

/// A conversion whose result takes at most this many registers is cheap to hoist out of a loop.
const FEW_REGISTERS: i64 = 4;

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let mut errors = Vec::new();
    for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.semantics() == Semantics::Warpgroup) {
        let ops = warpgroup_ops(kernel);
        let carried = ops.iter().flat_map(|&op| joins(op)).filter(|join| join.targets[0].ty().is_vector());
        let mut inserter = Inserter {
            editor,
            kernel,
            intervals: Intervals::of_kernel(kernel),
            derived: Derived::among(&ops),
            targets: carried
                .flat_map(|join| join.sources.into_iter().map(move |it| (it, join.targets.clone())))
                .collect(),
            layouts: FxHashMap::default(),
            copies: FxHashMap::default(),
            needs: Vec::new(),
            errors: &mut errors,
        };
        let (derived, others): (Vec<_>, Vec<_>) = ops.into_iter().partition(|&op| inserter.derived.defines(op));
        others.into_iter().for_each(|op| inserter.visit(op));
        scratch::provide(kernel, inserter.needs);
        // Lane code may still capture a constant.
        derived.into_iter().rev().filter(|op| !op.result(0).is_used()).for_each(|op| editor.erase(op));
    }
    if errors.is_empty() { Ok(()) } else { Err(Diagnostics(errors)) }
}

struct Inserter<'e, 'm> {
    editor: &'e Editor<'m>,
    kernel: Function<'m>,
    intervals: Intervals<'m>,
    derived: Derived<'m>,
    /// The results and block arguments to which each operand of control flow is passed.
    targets: FxHashMap<(Op<'m>, usize), Vec<Value<'m>>>,
    layouts: FxHashMap<Value<'m>, Layout>,
    /// The conversions made so far, by value, layout and the block that holds them.
    copies: FxHashMap<(Value<'m>, Layout, Block<'m>), Value<'m>>,
    /// The ops that make exchanges through shared memory.
    needs: Vec<(Op<'m>, Vec<Exchange<'m>>)>,
    errors: &'e mut Vec<Diagnostic>,
}

impl<'m> Inserter<'_, 'm> {
    fn visit(&mut self, op: Op<'m>) {
        match Kind::of(op) {
            // Inference has put it in front of control flow, to say in which layout the value is carried.
            Kind::Convert(convert) => {
                let layout = chosen_layout(op, &convert.value().shape());
                let value = self.obtain(convert.value(), &layout, op, op);
                self.editor.replace(op, &[value]);
            }
            Kind::Upstream(upstream) if upstream.is_control_flow() || upstream == Upstream::Terminator => {
                for (position, operand) in op.operands().into_iter().enumerate() {
                    for &target in self.targets.get(&(op, position)).into_iter().flatten() {
                        self.layouts.insert(target, self.layouts[&operand].clone());
                    }
                }
            }
            Kind::View(_) => {}
            _ => self.provide_for(op, op, op),
        }
    }

    /// Converts the operands of `op`. The new ops go in front of `place`, and remarks on them point at `user`.
    fn provide_for(&mut self, op: Op<'m>, place: Op<'m>, user: Op<'m>) {
        let rule = Rule::of(op);
        let frame = chosen_layout(op, &rule.shape);
        let mut inputs = rule.inputs.iter().map(|(_, relation)| relation);
        for (position, operand) in op.operands().into_iter().enumerate().filter(|(_, value)| value.ty().is_vector()) {
            let relation = inputs.next().expect("a relation for each vector");
            let wanted = match Kind::of(op) {
                Kind::Upstream(Upstream::ToElements) => {
                    Some(Layout::replicated(&operand.shape(), Layout::WARPGROUP_BITS))
                }
                _ => relation.apply(&frame, &operand.shape()),
            };
            if self.derived.contains(operand) || !takes_any_layout(op, position) {
                let wanted = wanted.unwrap_or_else(|| Layout::default_for(&operand.shape()));
                op.set_operand(position, self.obtain(operand, &wanted, place, user));
            }
        }
        self.provide_positions(op, &frame, inputs.collect());
        for (result, relation) in op.results().into_iter().zip(&rule.outputs).filter(|(it, _)| it.ty().is_vector()) {
            self.layouts.insert(result, relation.apply(&frame, &result.shape()).expect("a result has a layout"));
        }
        self.account_for(op, &rule, &frame, user);
        if matches!(Kind::of(op), Kind::Atomic(_)) && op.result(0).is_used() && frame.copy_mask() != 0 {
            self.share_result(op, &frame);
        }
    }

    /// An access gets a view of its own for each gather, with the positions in the layouts of its dimensions.
    fn provide_positions(&mut self, op: Op<'m>, frame: &Layout, relations: Vec<&Relation>) {
        let mut relations = relations.into_iter().peekable();
        for (position, operand) in op.operands().into_iter().enumerate() {
            let Some(View(view)) = operand.defining_op().and_then(View::of) else { continue };
            if relations.peek().is_none() || MergedView::of(operand).gathers().is_empty() {
                continue;
            }
            let mut values = view.operands();
            for value in values.iter_mut().filter(|value| value.ty().is_vector()) {
                let layout = relations.next().and_then(|relation| relation.apply(frame, &value.shape()));
                *value = self.obtain(*value, &layout.expect("a relation for each gather"), op, op);
            }
            let e = Emitter::before(op);
            e.set_location(view.location());
            op.set_operand(position, e.like(view).operands(values).value(operand.ty()));
            if !operand.is_used() {
                self.editor.erase(view);
            }
        }
    }

    /// Only the lane that owns an element does its atomic, so the result is sent to the other lanes that hold a copy.
    fn share_result(&mut self, atomic: Op<'m>, frame: &Layout) {
        let (result, e) = (atomic.result(0), Emitter::before(atomic.next().expect("a terminator")));
        e.set_location(atomic.location());
        let (uses, is_scalar) = (result.uses(), !result.ty().is_vector());
        let ty = e.cx().vector(&result.shape(), result.element());
        let tile = if is_scalar { e.op("vector.broadcast").operand(result).value(ty) } else { result };
        self.layouts.insert(tile, frame.clone());
        let mut shared = self.emit_conversion(&e, tile, frame, true, atomic);
        if is_scalar {
            let extract =
                e.op("vector.extract").operand(shared).attribute("static_position", e.cx().attribute("array<i64>"));
            shared = extract.value(result.ty());
        }
        self.intervals.define(shared, self.intervals.get(result));
        uses.into_iter().for_each(|(user, position)| user.set_operand(position, shared));
    }

    /// `value` in `layout`, where `place` can use it.
    fn obtain(&mut self, value: Value<'m>, layout: &Layout, place: Op<'m>, user: Op<'m>) -> Value<'m> {
        let own = self.layouts.get(&value);
        if own == Some(layout) {
            return value;
        }
        let mut around = [place].into_iter().chain(place.ancestors()).filter_map(Op::block);
        if let Some(&copy) = around.find_map(|block| self.copies.get(&(value, layout.clone(), block))) {
            return copy;
        }
        // A product in flight still reads the registers of `a`, so converting it in each trip would need a wait.
        let is_factor = matches!(Kind::of(user), Kind::Wgmma(wgmma) if wgmma.a() == value);
        let is_cheap = own.is_some_and(|own| layout.register_count() <= own.register_count().max(FEW_REGISTERS));
        let place = if is_factor || is_cheap { outside_loops(value, place) } else { place };
        let e = Emitter::before(place);
        let copy = match value.defining_op().filter(|_| self.derived.contains(value)) {
            Some(original) => {
                e.set_location(original.location());
                let copy = e.like(original).operands(original.operands()).results([value.ty()]).build();
                set_layout(copy, layout);
                self.provide_for(copy, copy, user);
                copy.result(0)
            }
            None => {
                e.set_location(user.location());
                self.emit_conversion(&e, value, layout, false, user)
            }
        };
        self.copies.insert((value, layout.clone(), e.block()), copy);
        copy
    }

    fn emit_conversion(
        &mut self,
        e: &Emitter<'m>,
        value: Value<'m>,
        layout: &Layout,
        from_owners: bool,
        user: Op<'m>,
    ) -> Value<'m> {
        let op = Convert::emit(e, value, from_owners, false, false).result(value.ty()).build();
        set_layout(op, layout);
        self.layouts.insert(op.result(0), layout.clone());
        self.account_for(op, &Rule::of(op), layout, user);
        op.result(0)
    }

    /// Reports the slow exchanges of `op`, and remembers those that need memory.
    fn account_for(&mut self, op: Op<'m>, rule: &Rule<'m>, frame: &Layout, user: Op<'m>) {
        let mut all = exchanges(op, rule, frame, |value| self.layouts[&value].clone(), &self.intervals);
        for exchange in &all {
            match *exchange {
                Exchange::Conversion { of, bytes } => {
                    let shape: String = of.shape().iter().map(|extent| format!("{extent}x")).collect();
                    let means = if bytes.is_some() { "through shared memory" } else { "by shuffles" };
                    let message = format!("converts the layout of a {shape}{} tile {means}", of.element());
                    if self.kernel.0.has(Function::NO_CONVERSIONS) && !serves_pin(user) {
                        let help = "conversions are switched off; `mgpu.pin` asks for one";
                        self.errors.push(user.error(format!("this op {message}")).help(help));
                    } else {
                        self.editor.report(user.remark(message));
                    }
                }
                Exchange::Lookup { .. } => {
                    self.editor.report(user.remark("indexes a tile at run time, through shared memory"))
                }
                Exchange::Permutation { .. } => {
                    self.editor.report(user.remark("permutes a tile through shared memory"))
                }
                Exchange::Factors { .. } => self.editor.report(user.remark("multiplies without the tensor cores")),
                Exchange::Inherent { .. } => {}
            }
        }
        all.retain(|exchange| exchange.bytes().is_some());
        if !all.is_empty() {
            self.needs.push((op, all));
        }
    }
}

/// Whether the op moves this operand's elements itself, from wherever they are.
fn takes_any_layout(op: Op<'_>, position: usize) -> bool {
    use Upstream::*;
    match Kind::of(op) {
        Kind::Concat(_) => true,
        Kind::Take(_)
        | Kind::Upstream(Broadcast | ShapeCast | Transpose | ExtractSlice | Extract | Insert | InsertSlice) => {
            position == 0
        }
        Kind::Upstream(Contract) => position < 2,
        // An inclusive scan ignores its initial value.
        Kind::Upstream(Scan) => {
            position == 1 && op.attribute("inclusive").and_then(|flag| flag.as_integer()) != Some(0)
        }
        _ => false,
    }
}

/// Whether `op` is an `mgpu.pin`, or a shape cast that flattens a vector for one or restores its shape afterwards.
fn serves_pin(op: Op<'_>) -> bool {
    let is_pin = |op: Op<'_>| matches!(Kind::of(op), Kind::Pin(_));
    let is_beside_pin = || {
        op.operand(0).defining_op().is_some_and(is_pin) || op.result(0).uses().into_iter().any(|(user, _)| is_pin(user))
    };
    is_pin(op) || Kind::of(op) == Kind::Upstream(Upstream::ShapeCast) && is_beside_pin()
}

fn set_layout(op: Op<'_>, layout: &Layout) {
    if !layout.shape().is_empty() {
        op.set_attribute(LAYOUT, LayoutName::from(layout).to_attribute(op.cx()));
    }
}
