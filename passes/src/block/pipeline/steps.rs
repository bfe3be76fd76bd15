//! Numbers the steps of rings with a counter that wraps at their stages, and carries it through control flow.

use mgpu_dialect::{
    Emitter, Function,
    ir::{Block, Editor, Op, Value},
    ops::{Arith, IntPredicate},
};

use crate::{
    analysis::{PlainRing, is_loop},
    rewrite::{carry, pass_on},
};

/// A ring with its stages.
pub type Deep<'m> = (PlainRing<'m>, i64);

/// The stage after `stage`, as an `i32`.
pub fn after<'m>(e: &Emitter<'m>, stage: Value<'m>, depth: i64) -> Value<'m> {
    let (next, last) = (e.apply(Arith::AddI, [stage, e.i32(1)]), e.i32(depth - 1));
    // The limit changes no result, and shows that no remainder is needed.
    e.apply(Arith::MinUI, [e.select(e.compare(IntPredicate::Sgt, next, last), e.i32(0), next), last])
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
    let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
    for (group, depth) in sharing_counters(rings) {
        let mut path: Vec<_> = group[0].site.ancestors().take_while(|&outer| outer != kernel.0).collect();
        let counter = Counter { editor, e: &e, rings: &group, depth, block: group[0].site.block().expect("a block") };
        counter.count(&mut path, e.i32(depth - 1));
    }
}

struct Counter<'e, 'm> {
    editor: &'e Editor<'m>,
    e: &'e Emitter<'m>,
    rings: &'e [PlainRing<'m>],
    depth: i64,
    block: Block<'m>,
}

impl<'m> Counter<'_, 'm> {
    /// Takes the last stage used before the outermost op of `path`, and gives the last one after it.
    fn count(&self, path: &mut Vec<Op<'m>>, before: Value<'m>) -> Value<'m> {
        let Some(outer) = path.pop() else {
            self.e.move_before(self.block.first_op().expect("a terminator"));
            let step = after(self.e, before, self.depth);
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
