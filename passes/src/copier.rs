//! Makes copies of ops that use one another's results, and removes what a rewrite has left unused.

use mgpu_dialect::{
    Emitter,
    attributes::{DimKind, Dims},
    ir::{Editor, Op, RefType, Value},
    ops::{Index, Load},
};
use rustc_hash::FxHashMap;

use crate::analysis::{checked_view, is_expression};

pub struct Copier<'e, 'm> {
    pub e: &'e Emitter<'m>,
    copies: FxHashMap<Value<'m>, Value<'m>>,
}

impl<'e, 'm> Copier<'e, 'm> {
    pub fn new(e: &'e Emitter<'m>) -> Self {
        Self { e, copies: FxHashMap::default() }
    }

    /// What stands for `value` in the copies: itself, unless it has been copied or set.
    pub fn get(&self, value: Value<'m>) -> Value<'m> {
        self.copies.get(&value).copied().unwrap_or(value)
    }

    pub fn set(&mut self, value: Value<'m>, copy: Value<'m>) {
        self.copies.insert(value, copy);
    }

    /// With its regions, and its own location.
    pub fn copy(&mut self, op: Op<'m>) -> Op<'m> {
        let e = self.e;
        e.set_location(op.location());
        let operands = op.operands().into_iter().map(|operand| self.get(operand));
        let copy = e.like(op).operands(operands).results(op.result_types()).build();
        for (region, new_region) in op.regions().into_iter().zip(copy.regions()) {
            let Some(block) = region.first_block() else { continue };
            let new_block = new_region.append_block(&[], op.location());
            for argument in block.arguments() {
                self.set(argument, new_block.add_argument(argument.ty(), argument.location()));
            }
            e.within(new_block, || block.ops().into_iter().for_each(|inner| _ = self.copy(inner)));
        }
        self.copies.extend(op.results().into_iter().zip(copy.results()));
        copy
    }

    /// A load that faults just as the load, store or atomic `access` does. Nothing uses it, so only its check remains.
    pub fn check(&self, access: Op<'m>) {
        let (e, cx, (view, is_guarded)) = (self.e, self.e.cx(), checked_view(access).expect("an access"));
        let (view, ty) = (self.get(view), view.ty().as_ref().expect("a ref"));
        e.set_location(access.location());
        if !is_guarded {
            Load::emit(e, view, None).value(cx.tile(&ty.static_shape().expect("a verified shape"), ty.element));
            return;
        }
        // With a fill, all elements of a view fault alike.
        let corner = Index::emit(e, view, &vec![e.index(0); ty.rank()], Dims(vec![DimKind::At; ty.rank()]), false);
        let corner = corner.value(cx.memref(&RefType::strided(ty.element, ty.space, Vec::new())));
        Load::emit(e, corner, Some(e.constant(cx.bits(ty.element, 0)))).value(cx.scalar(ty.element));
    }
}

/// Erases the expressions that only `value` used, if nothing uses it. `mgpu-simplify-values` would leave those on refs.
pub fn erase_unused<'m>(editor: &Editor<'m>, value: Value<'m>) {
    let is_unused = |op: &Op<'m>| op.block().is_some() && !op.results().into_iter().any(Value::is_used);
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        if let Some(op) = value.defining_op().filter(|op| is_unused(op) && is_expression(*op)) {
            pending.extend(op.operands());
            editor.erase(op);
        }
    }
}
