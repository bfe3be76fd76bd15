//! Edits of structured control flow that several passes make: copying ops, and carrying more values through them.

use mgpu_dialect::{
    Emitter, Function,
    attributes::{DimKind, Dims},
    ir::{Block, Editor, Op, RefType, Type, Value},
    ops::{For, Index, Load, While},
};
use rustc_hash::FxHashMap;

use crate::analysis::{Intervals, checked_view, faults_by_element, is_expression, may_fault, shape_of};

/// Copies ops, with the copies of their operands where it has made or been given any.
#[derive(Clone, Default)]
pub struct Copier<'m>(FxHashMap<Value<'m>, Value<'m>>);

impl<'m> Copier<'m> {
    pub fn get(&self, value: Value<'m>) -> Value<'m> {
        self.0.get(&value).copied().unwrap_or(value)
    }

    pub fn all(&self, values: &[Value<'m>]) -> Vec<Value<'m>> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    pub fn set(&mut self, old: &[Value<'m>], new: &[Value<'m>]) {
        self.0.extend(old.iter().copied().zip(new.iter().copied()));
    }

    /// With its regions.
    pub fn copy(&mut self, e: &Emitter<'m>, op: Op<'m>) -> Op<'m> {
        e.set_location(op.location());
        let copy = e.like(op).operands(self.all(&op.operands())).results(op.result_types()).build();
        self.copy_regions(e, op, copy);
        self.set(&op.results(), &copy.results());
        copy
    }

    /// Into the empty regions of `copy`.
    pub fn copy_regions(&mut self, e: &Emitter<'m>, op: Op<'m>, copy: Op<'m>) {
        for (region, new_region) in op.regions().into_iter().zip(copy.regions()) {
            let Some(block) = region.first_block() else { continue };
            let types: Vec<_> = block.arguments().into_iter().map(Value::ty).collect();
            let new_block = new_region.append_block(&types, op.location());
            self.set(&block.arguments(), &new_block.arguments());
            e.within(new_block, || {
                for inner in block.ops() {
                    self.copy(e, inner);
                }
            });
        }
    }
}

pub fn terminator(block: Block<'_>) -> Op<'_> {
    block.last_op().expect("a terminator")
}

/// Has `block` pass on one more value.
pub fn pass_on<'m>(editor: &Editor<'m>, block: Block<'m>, value: Value<'m>) {
    let end = terminator(block);
    Emitter::before(end).like(end).operands(end.operands()).operand(value).build();
    editor.erase(end);
}

/// Replaces control flow by the same with one more result, of the type of `initial`. A loop starts with that value, and
/// its blocks get it as their last argument. The caller has each block [`pass_on`] one.
pub fn carry<'m>(editor: &Editor<'m>, op: Op<'m>, initial: Value<'m>) -> Op<'m> {
    let (e, is_loop) = (Emitter::before(op), For::of(op).is_some() || While::of(op).is_some());
    let operands = op.operands().into_iter().chain(is_loop.then_some(initial));
    let new = e.like(op).operands(operands).results(op.result_types()).result(initial.ty()).build();
    for (region, old) in new.regions().into_iter().zip(op.regions()) {
        region.take_body(old);
        match region.first_block() {
            Some(block) if is_loop => _ = block.add_argument(initial.ty(), op.location()),
            Some(_) => {}
            None => _ = e.within(region.append_block(&[], op.location()), || e.op("scf.yield").build()),
        }
    }
    editor.replace(op, &new.results()[..op.result_count()]);
    new
}

/// The type of a view of `source` with this shape, which claims no strides.
pub fn view_type<'m>(source: Value<'m>, shape: &[i64]) -> Type<'m> {
    let RefType { element, space, .. } = source.ty().as_ref().expect("a ref");
    source.ty().cx().memref(&RefType::strided(element, space, shape.iter().copied().map(Some).collect()))
}

/// The elements of `view` at `position` of its first dimension.
pub fn view_at<'m>(e: &Emitter<'m>, view: Value<'m>, position: Value<'m>) -> Value<'m> {
    let shape = shape_of(view);
    let mut dims = vec![DimKind::All; shape.len()];
    dims[0] = DimKind::At;
    Index::emit(e, view, &[position], Dims(dims), false).value(view_type(view, &shape[1..]))
}

/// The box of `view` with this shape, which starts at `starts` in the dimensions that it names and fills the others.
/// With `part`, an access to it faults as one to all of `view` would.
pub fn view_box<'m>(
    e: &Emitter<'m>,
    view: Value<'m>,
    starts: &[(usize, Value<'m>)],
    shape: &[i64],
    part: bool,
) -> Value<'m> {
    let (mut dims, mut operands) = (vec![DimKind::All; shape.len()], Vec::new());
    for &(dim, start) in starts {
        dims[dim] = DimKind::Slice;
        operands.extend([start, e.index(1)]);
    }
    Index::emit(e, view, &operands, Dims(dims), part).value(view_type(view, shape))
}

/// `view`, with dimension `order[d]` as its dimension `d`.
pub fn view_transposed<'m>(e: &Emitter<'m>, view: Value<'m>, order: &[usize]) -> Value<'m> {
    let shape = shape_of(view);
    let loose = Index::emit(e, view, &[], Dims(vec![DimKind::All; shape.len()]), false).value(view_type(view, &shape));
    let turned: Vec<_> = order.iter().map(|&dim| shape[dim]).collect();
    let op = e.op("memref.transpose").operand(loose).attribute("permutation", e.cx().projection(order.len(), order));
    op.value(view_type(view, &turned))
}

/// The order that exchanges the last two of `rank` dimensions.
pub fn last_two_exchanged(rank: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rank);
    order.swap(rank - 2, rank - 1);
    order
}

/// The box of `vector` with this shape, from `offsets` on.
pub fn vector_box<'m>(e: &Emitter<'m>, vector: Value<'m>, offsets: &[i64], shape: &[i64]) -> Value<'m> {
    if shape == vector.shape() {
        return vector;
    }
    let cx = e.cx();
    let list = |numbers: &[i64]| cx.array(&Vec::from_iter(numbers.iter().map(|&number| cx.i64(number))));
    let op = e.op("vector.extract_strided_slice").operand(vector).attribute("offsets", list(offsets));
    op.attribute("sizes", list(shape))
        .attribute("strides", list(&vec![1; shape.len()]))
        .value(cx.vector(shape, vector.element()))
}

/// A load that faults just as the load, store or atomic `access` would with `view`. Nothing uses it, so only its check
/// remains.
pub fn check_like<'m>(e: &Emitter<'m>, access: Op<'m>, view: Value<'m>) {
    let (cx, shape, element) = (e.cx(), shape_of(view), view.element());
    e.set_location(access.location());
    let is_guarded = checked_view(access).is_some_and(|(_, is_guarded)| is_guarded);
    if !is_guarded && faults_by_element(access) {
        Load::emit(e, view, None).value(cx.tile(&shape, element));
        return;
    }
    // With a fill, or as a part, all elements of a view fault alike.
    let corner =
        Index::emit(e, view, &vec![e.index(0); shape.len()], Dims(vec![DimKind::At; shape.len()]), !is_guarded);
    let fill = is_guarded.then(|| e.constant(cx.bits(element, 0)));
    Load::emit(e, corner.value(view_type(view, &[])), fill).value(cx.scalar(element));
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

/// Erases the expressions and loads of tiles that a pass has made again in other shapes. Only their bounds checks stay.
pub fn erase_leftovers<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let intervals = Intervals::of_kernel(kernel);
    for op in kernel.0.descendants().into_iter().rev().filter(|op| op.block().is_some() && op.result_count() > 0) {
        match Load::of(op) {
            Some(load) if op.result(0).ty().is_vector() && !op.result(0).is_used() && !faults_by_element(op) => {
                if may_fault(op, &intervals) {
                    check_like(&Emitter::before(op), op, load.view());
                }
                editor.erase(op);
            }
            _ => erase_unused(editor, op.result(0)),
        }
    }
}
