//! Copies the body of a helper to where it is called. Upstream's inliner skips a helper that holds an `mgpu` op.

use mgpu_dialect::{
    Emitter, Function,
    ir::{Block, Editor, Location, Op, Value},
};
use rustc_hash::FxHashMap;

/// `bodies` has all that the calls of `kernel` lead to, and none of them calls itself.
pub(super) fn inline_calls<'m>(editor: &Editor<'m>, kernel: Function<'m>, bodies: &FxHashMap<String, Block<'m>>) {
    for call in kernel.0.descendants() {
        if let Some(callee) = Function::callee(call) {
            let results = Instance::expand(bodies, &Emitter::before(call), &callee, call.operands(), call.location());
            editor.replace(call, &results);
        }
    }
}

/// One call of a helper. Calls within it expand from their own originals, so that each op is made once.
struct Instance<'i, 'm> {
    bodies: &'i FxHashMap<String, Block<'m>>,
    emitter: &'i Emitter<'m>,
    caller: Location<'m>,
    copies: FxHashMap<Value<'m>, Value<'m>>,
}

impl<'i, 'm> Instance<'i, 'm> {
    /// Emits the body of `callee`, and gives what it returns.
    fn expand(
        bodies: &'i FxHashMap<String, Block<'m>>,
        emitter: &'i Emitter<'m>,
        callee: &str,
        arguments: Vec<Value<'m>>,
        caller: Location<'m>,
    ) -> Vec<Value<'m>> {
        let body = bodies[callee];
        let mut instance =
            Self { bodies, emitter, caller, copies: body.arguments().into_iter().zip(arguments).collect() };
        let mut ops = body.ops();
        let end = ops.pop().expect("a verified block ends in a terminator");
        ops.into_iter().for_each(|op| instance.copy(op));
        instance.operands(end)
    }

    fn operands(&self, op: Op<'m>) -> Vec<Value<'m>> {
        op.operands().iter().map(|operand| self.copies[operand]).collect()
    }

    fn copy(&mut self, op: Op<'m>) {
        let (emitter, location) = (self.emitter, op.location().called_from(self.caller));
        if let Some(callee) = Function::callee(op) {
            let results = Self::expand(self.bodies, emitter, &callee, self.operands(op), location);
            return self.copies.extend(op.results().into_iter().zip(results));
        }
        emitter.set_location(location);
        let copy = emitter.like(op).operands(self.operands(op)).results(op.result_types()).build();
        for (region, new_region) in op.regions().into_iter().zip(copy.regions()) {
            let Some(block) = region.first_block() else { continue };
            let new_block = new_region.append_block(&[], location);
            for argument in block.arguments() {
                let location = argument.location().called_from(self.caller);
                self.copies.insert(argument, new_block.add_argument(argument.ty(), location));
            }
            emitter.within(new_block, || block.ops().into_iter().for_each(|inner| self.copy(inner)));
        }
        self.copies.extend(op.results().into_iter().zip(copy.results()));
    }
}
