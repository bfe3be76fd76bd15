//! Numbers the steps of rings with a counter that wraps at their stages, and carries it through control flow.

use mgpu_dialect::{
    Element, Emitter, Function,
    ir::{Block, Editor, Op, Value},
    ops::{Arith, For, IntPredicate},
};

use crate::{
    analysis::{PlainRing, Slice, is_launch_constant, is_loop, repeats},
    rewrite::{Copier, carry, pass_on},
};

/// A ring with its stages.
pub type Deep<'m> = (PlainRing<'m>, i64);

/// A ring with up to so many stages always uses them all.
const ALWAYS_USED: i64 = 4;

/// The stage after `stage`, as an `i32`, in a ring that uses those up to `last`.
pub fn after<'m>(e: &Emitter<'m>, stage: Value<'m>, last: Value<'m>) -> Value<'m> {
    let next = e.apply(Arith::AddI, [stage, e.i32(1)]);
    // The limit changes no result, and shows that no remainder is needed.
    e.apply(Arith::MinUI, [e.select(e.compare(IntPredicate::Sgt, next, last), e.i32(0), next), last])
}

/// The last stage that a ring uses. Loads that run more than two tiles ahead only hold up the stores, so a loop of few trips
/// leaves stages out. It is emitted at the top of the kernel, and so needs the trips to follow from its arguments.
fn last_stage<'m>(e: &Emitter<'m>, kernel: Function<'m>, (ring, depth): Deep<'m>) -> Value<'m> {
    let repeat = ring.site.parent().and_then(For::of).filter(|repeat| repeats(repeat.0));
    let is_fixed = |repeat: &For<'m>| {
        repeat.bounds().into_iter().all(|it| it.element() == Element::Index && is_launch_constant(it))
    };
    let Some(repeat) = repeat.filter(|repeat| depth > ALWAYS_USED && kernel.is_persistent() && is_fixed(repeat)) else {
        return e.i32(depth - 1);
    };
    let (slice, mut copier) = (Slice::of_data(repeat.bounds()), Copier::default());
    let ops: Vec<_> = kernel.0.descendants().into_iter().filter(|op| slice.ops.contains(op)).collect();
    ops.into_iter().for_each(|op| _ = copier.copy(e, op));
    let [lower, upper, step] = repeat.bounds().map(|bound| copier.get(bound));
    let trips =
        e.apply(Arith::DivUI, [e.apply(Arith::SubI, [upper, lower]), e.apply(Arith::MaxSI, [step, e.index(1)])]);
    let trips = e.cast(Arith::IndexCast, e.apply(Arith::MinUI, [trips, e.index(depth)]), Element::I32);
    let used = e.apply(Arith::MaxUI, [e.apply(Arith::AddI, [trips, trips]), e.i32(ALWAYS_USED)]);
    e.apply(Arith::MinUI, [e.apply(Arith::SubI, [used, e.i32(1)]), e.i32(depth - 1)])
}

/// Rings of one depth in one block can share a counter.
pub fn sharing_counters<'m>(rings: &[Deep<'m>]) -> Vec<(Vec<PlainRing<'m>>, i64)> {
    let mut groups: Vec<(Vec<PlainRing<'m>>, i64)> = Vec::new();
    for &(ring, depth) in rings.iter().filter(|&&(_, depth)| depth > 1) {
        match groups.iter_mut().find(|(group, own)| *own == depth && group[0].site.block() == ring.site.block()) {
            Some((group, _)) => group.push(ring),
            None => groups.push((vec![ring], depth)),
        }
    }
    groups
}

/// Counts on through the whole kernel, so that a producer can run ahead from one loop into the next.
pub fn number<'m>(editor: &Editor<'m>, kernel: Function<'m>, rings: &[Deep<'m>]) {
    for (group, depth) in sharing_counters(rings) {
        let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
        let last = last_stage(&e, kernel, (group[0], depth));
        let mut path: Vec<_> = group[0].site.ancestors().take_while(|&outer| outer != kernel.0).collect();
        let counter = Counter { editor, e: &e, rings: &group, last, block: group[0].site.block().expect("a block") };
        counter.count(&mut path, last);
    }
}

struct Counter<'e, 'm> {
    editor: &'e Editor<'m>,
    e: &'e Emitter<'m>,
    rings: &'e [PlainRing<'m>],
    last: Value<'m>,
    block: Block<'m>,
}

impl<'m> Counter<'_, 'm> {
    /// Takes the last stage used before the outermost op of `path`, and gives the last one after it.
    fn count(&self, path: &mut Vec<Op<'m>>, before: Value<'m>) -> Value<'m> {
        let Some(outer) = path.pop() else {
            self.e.move_before(self.block.first_op().expect("a terminator"));
            let step = after(self.e, before, self.last);
            self.rings
                .iter()
                .flat_map(|it| [it.fill.0, it.take.0, it.release.0])
                .for_each(|op| op.set_operand(1, step));
            return step;
        };
        let inner = path.last().and_then(|inner| inner.block()).unwrap_or(self.block);
        let outer = carry(self.editor, outer, before);
        for block in outer.blocks() {
            let entering = if is_loop(outer) { block.arguments().pop().expect("the counter") } else { before };
            pass_on(self.editor, block, if block == inner { self.count(path, entering) } else { entering });
        }
        outer.results().pop().expect("the counter")
    }
}
