//! Numbers the steps of rings with a counter that wraps at their stages, and carries it through control flow.

use mgpu_dialect::{
    Element, Emitter, Function,
    ir::{Block, Editor, Op, Value},
    ops::{Arith, For, IntPredicate},
};
use rustc_hash::FxHashSet;

use crate::{
    analysis::{PlainRing, Slice, is_launch_constant, is_loop, repeats},
    rewrite::{Copier, carry, pass_on},
};

/// The uses of a ring, with its stages.
pub type Deep<'m> = (Vec<PlainRing<'m>>, i64);

/// A ring with up to this many stages always uses them all.
const ALWAYS_USED: i64 = 4;

/// The stage after `stage`, as an `i32`, in a ring that uses those up to `last`.
pub fn after<'m>(e: &Emitter<'m>, stage: Value<'m>, last: Value<'m>) -> Value<'m> {
    let next = e.apply(Arith::AddI, [stage, e.i32(1)]);
    // The limit changes no result, and shows that no remainder is needed.
    e.apply(Arith::MinUI, [e.select(e.compare(IntPredicate::Sgt, next, last), e.i32(0), next), last])
}

/// The last stage that a ring uses. Loads that run more than two tiles ahead only hold up the stores, so a loop of few trips
/// leaves stages out. It is emitted at the top of the kernel, and so needs the trips to follow from its arguments.
fn last_stage<'m>(e: &Emitter<'m>, kernel: Function<'m>, (uses, depth): (&[PlainRing<'m>], i64)) -> Value<'m> {
    let only = uses[0].site.parent().filter(|_| uses.iter().all(|it| it.site.block() == uses[0].site.block()));
    let repeat = only.and_then(For::of).filter(|repeat| repeats(repeat.0));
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

/// Rings of one depth that are used in the same blocks can share a counter. Gives the uses of each such group.
pub fn sharing_counters<'m>(rings: impl IntoIterator<Item = Deep<'m>>) -> Vec<Deep<'m>> {
    let blocks = |uses: &[PlainRing<'m>]| FxHashSet::from_iter(uses.iter().map(|it| it.site.block()));
    let mut groups: Vec<Deep<'m>> = Vec::new();
    for (uses, depth) in rings.into_iter().filter(|&(_, depth)| depth > 1) {
        match groups.iter_mut().find(|(group, own)| *own == depth && blocks(group) == blocks(&uses)) {
            Some((group, _)) => group.extend(uses),
            None => groups.push((uses, depth)),
        }
    }
    groups
}

/// Counts on through the whole kernel, so that a producer can run ahead from one loop into the next.
pub fn number<'m>(editor: &Editor<'m>, kernel: Function<'m>, rings: &[Deep<'m>]) {
    for (uses, depth) in sharing_counters(rings.to_vec()) {
        let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
        let last = last_stage(&e, kernel, (&uses, depth));
        let around = uses.iter().flat_map(|it| it.site.ancestors()).collect();
        Counter { editor, e: &e, uses: &uses, around, last }.count(kernel.body(), last);
    }
}

struct Counter<'e, 'm> {
    editor: &'e Editor<'m>,
    e: &'e Emitter<'m>,
    uses: &'e [PlainRing<'m>],
    /// The ops that hold a use.
    around: FxHashSet<Op<'m>>,
    last: Value<'m>,
}

impl<'m> Counter<'_, 'm> {
    /// Takes the last stage used before `block`, and gives the last one after it.
    fn count(&self, block: Block<'m>, mut stage: Value<'m>) -> Value<'m> {
        let own: Vec<_> = self.uses.iter().filter(|it| it.site.block() == Some(block)).collect();
        if let Some(first) = block.ops().into_iter().find(|&op| own.iter().any(|it| it.site == op)) {
            self.e.move_before(first);
            stage = after(self.e, stage, self.last);
            own.iter().flat_map(|it| [it.fill.0, it.take.0, it.release.0]).for_each(|op| op.set_operand(1, stage));
        }
        for outer in block.ops().into_iter().filter(|op| self.around.contains(op)) {
            let outer = carry(self.editor, outer, stage);
            for inner in outer.blocks() {
                let entering = if is_loop(outer) { inner.arguments().pop().expect("the counter") } else { stage };
                pass_on(self.editor, inner, self.count(inner, entering));
            }
            stage = outer.results().pop().expect("the counter");
        }
        stage
    }
}
