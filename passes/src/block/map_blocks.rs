//! Gives the grid's blocks to those of the hardware, and leaves warpgroup code of one warpgroup.
//!
//! In a persistent kernel each cluster takes every nth unit of work, where a unit is as many blocks as the cluster has.
//!
//! ```mlir
//! scf.for %unit = %own_cluster to %units step %clusters {
//!   mgpu.enter_block %x, %y, %z    // what `gpu.block_id` now stands for
//!   ...
//! } {mgpu.independent}
//! ```

use mgpu_artifact::{Choice, GridFacts};
use mgpu_dialect::{
    Element, Emitter, Function, Semantics,
    attributes::Axis,
    ir::{Editor, Op, Pass, Value},
    ops::{
        AdmitNextKernel,
        Arith::{AddI, AndI, DivUI, IndexCast, IndexCastUI, MaxSI, MinUI, MulI, RemUI, SubI},
        AwaitPreviousKernel, EnterBlock, For, IntPredicate, Kind, LogicalGrid, Upstream,
    },
};

use super::chosen;
use crate::analysis::{divisor, is_loop, set_up, uses_block_id};

pub static PASS: Pass = Pass {
    name: "mgpu-map-blocks",
    summary: "Give the grid's blocks to those of the hardware, in the order of the plan",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.semantics() == Semantics::Block) {
            kernel.0.set_attribute(Function::SEMANTICS, editor.cx().string(Semantics::Warpgroup.name()));
            let is_persistent = chosen(kernel, Choice::Persistent) == Some(1);
            if let (Some(band @ 2..), false) = (chosen(kernel, Choice::Band), is_persistent) {
                run_in_bands(editor, kernel, band);
            }
            match chosen(kernel, Choice::EarlyLaunch) {
                Some(0) => {}
                Some(_) => launch_early(kernel, chosen(kernel, Choice::Stages) > Some(0)),
                // The wait alone takes half a microsecond off the launch. But no load after it may be invariant,
                // which in a loop would keep loads behind earlier stores.
                None if kernel.target().limits().sm90_instructions
                    && !kernel.0.descendants().into_iter().any(is_loop) =>
                {
                    launch_early(kernel, false)
                }
                None => {}
            }
            if is_persistent {
                make_persistent(editor, kernel);
            }
        }
        Ok(())
    },
};

/// The set-up of barriers then overlaps the end of the kernel before. An author who has used these ops has placed them.
///
/// Blocks that start early land wherever there is room, so unless it `always` does, only a small grid lets the next start.
fn launch_early(kernel: Function<'_>, always: bool) {
    let is_placed = |op| matches!(Kind::of(op), Kind::AwaitPreviousKernel(_) | Kind::AdmitNextKernel(_));
    if !kernel.0.descendants().into_iter().any(is_placed) {
        let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
        e.set_location(kernel.0.location());
        AwaitPreviousKernel::emit(&e, false).build();
        let admit = || _ = AdmitNextKernel::emit(&e).build();
        if always {
            return admit();
        }
        let extent = |axis| e.along("gpu.grid_dim", axis);
        let blocks = e.apply(MulI, [e.apply(MulI, [extent(Axis::X), extent(Axis::Y)]), extent(Axis::Z)]);
        e.when(e.compare(IntPredicate::Ule, blocks, e.index(GridFacts::FEW as i64)), admit);
    }
}

/// The hardware starts blocks with x fastest. Within each whole band of y, they are renumbered so that y is.
fn run_in_bands<'m>(editor: &Editor<'m>, kernel: Function<'m>, band: i64) {
    let old = kernel.0.descendants();
    let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
    e.set_location(kernel.0.location());
    let [x, y, z] = [Axis::X, Axis::Y, Axis::Z].map(|axis| e.along("gpu.block_id", axis));
    let [across, down] = [Axis::X, Axis::Y].map(|axis| e.along("gpu.grid_dim", axis));
    let (band, row) = (e.index(band), e.apply(RemUI, [y, e.index(band)]));
    let first = e.apply(SubI, [y, row]);
    let (new_x, new_row) = divide(&e, e.apply(AddI, [e.apply(MulI, [row, across]), x]), band);
    let is_whole = e.compare(IntPredicate::Ule, e.apply(AddI, [first, band]), down);
    let renumbered = |new, old| as_block_id(&e, e.cast(IndexCast, e.select(is_whole, new, old), Element::I32));
    let ids = [renumbered(new_x, x), renumbered(e.apply(AddI, [first, new_row]), y), z];
    EnterBlock::emit(&e, ids[0], ids[1], ids[2]).build();
    for op in old.into_iter().filter(|&op| Kind::of(op) == Kind::Upstream(Upstream::BlockId)) {
        editor.replace(op, &[ids[Axis::of(op) as usize]]);
    }
}

/// The limit changes no result, and keeps the interval that `gpu.block_id` has.
fn as_block_id<'m>(e: &Emitter<'m>, id: Value<'m>) -> Value<'m> {
    e.cast(IndexCastUI, e.apply(MinUI, [id, e.i32(i64::from(i32::MAX) - 1)]), Element::Index)
}

fn make_persistent<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let (cx, old) = (editor.cx(), kernel.0.descendants());
    let get = |choice, default| chosen(kernel, choice).unwrap_or(default);
    let (cluster, cluster_axis) = (get(Choice::Cluster, 1), get(Choice::ClusterAxis, 0) as usize);
    let is_paired = get(Choice::Paired, 0) == 1;
    kernel.0.set_flag(Function::PERSISTENT, true);
    if cluster > 1 {
        kernel.0.set_attribute(Function::CLUSTER, cx.i32_array(&[cluster as i32, 1, 1]));
    }
    let (mut work, kept) = (kernel.body().ops(), set_up(kernel));
    let e = Emitter::before(work.pop().expect("a terminator"));
    e.set_location(kernel.0.location());
    work.retain(|op| !kept.contains(op));

    // The grid has fewer than 2^31 blocks, and division is far cheaper in 32 bits.
    let (index, narrow) = (cx.scalar(Element::Index), |value| e.cast(IndexCast, value, Element::I32));
    let grid = [0, 1, 2].map(|dim| LogicalGrid::emit(&e, dim).value(index));
    let mut units = grid.map(narrow);
    units[cluster_axis] = e.apply(DivUI, [units[cluster_axis], e.i32(cluster)]);
    let [own, all] = ["gpu.block_id", "gpu.grid_dim"].map(|name| e.along(name, Axis::X));
    let clusters = e.apply(MaxSI, [e.apply(DivUI, [all, e.index(cluster)]), e.index(1)]);
    let total = e.cast(IndexCastUI, e.apply(MulI, [e.apply(MulI, [units[0], units[1]]), units[2]]), Element::Index);
    let repeat = For::emit(&e, [e.apply(DivUI, [own, e.index(cluster)]), total, clusters], &[]);
    repeat.0.set_flag(For::INDEPENDENT, true);
    e.move_to_end(repeat.body());
    let end = e.op("scf.yield").build();
    e.move_before(end);

    let (mut number, band) = (narrow(repeat.counter()), get(Choice::Band, 0));
    if is_paired {
        number = in_pairs(&e, number, narrow(clusters), narrow(total));
    }
    let mut place = unit_at(&e, number, units, if cluster_axis == 0 { (band + cluster - 1) / cluster } else { band });
    if is_paired {
        place[0] = from_both_ends(&e, place, units);
    }
    let unit = e.cast(IndexCastUI, place[cluster_axis], Element::Index);
    if cluster > 1 {
        let rank = narrow(e.apply(RemUI, [own, e.index(cluster)]));
        place[cluster_axis] = e.apply(AddI, [e.apply(MulI, [place[cluster_axis], e.i32(cluster)]), rank]);
    }
    let ids = place.map(|id| as_block_id(&e, id));
    EnterBlock::emit(&e, ids[0], ids[1], ids[2]).build();
    work.into_iter().for_each(|op| op.move_before(end));
    // What the blocks of a cluster have in common must not seem to depend on their ranks.
    for &op in old.iter().filter(|&&op| cluster > 1 && uses_block_id(op, cluster_axis, None)) {
        if let Some(divisor) = divisor(op).filter(|divisor| divisor % cluster == 0) {
            e.move_before(op);
            op.result(0).replace_uses_with(e.apply(DivUI, [unit, e.index(divisor / cluster)]));
        }
    }
    let replace = |op: Op<'m>, values: [Value<'m>; 3]| editor.replace(op, &[values[Axis::of(op) as usize]]);
    for op in old {
        match Kind::of(op) {
            Kind::Upstream(Upstream::BlockId) => replace(op, ids),
            Kind::Upstream(Upstream::GridDim) => replace(op, grid),
            _ => {}
        }
    }
}

fn divide<'m>(e: &Emitter<'m>, a: Value<'m>, b: Value<'m>) -> (Value<'m>, Value<'m>) {
    let quotient = e.apply(DivUI, [a, b]);
    (quotient, e.apply(SubI, [a, e.apply(MulI, [quotient, b])]))
}

/// Renumbers the units, so that each cluster gets two neighbours in every two rounds. In the last two, the first of
/// each pair are all handed out before any second.
fn in_pairs<'m>(e: &Emitter<'m>, number: Value<'m>, clusters: Value<'m>, total: Value<'m>) -> Value<'m> {
    let twice = |value| e.apply(AddI, [value, value]);
    let within = e.apply(RemUI, [number, twice(clusters)]);
    let first = e.apply(SubI, [number, within]);
    let pairs = e
        .apply(MinUI, [clusters, e.apply(DivUI, [e.apply(AddI, [e.apply(SubI, [total, first]), e.i32(1)]), e.i32(2)])]);
    let second = e.apply(AddI, [twice(e.apply(SubI, [within, pairs])), e.i32(1)]);
    e.apply(AddI, [first, e.select(e.compare(IntPredicate::Ult, within, pairs), twice(within), second)])
}

/// An order along x in which each pair has one unit from either end, the last first. Where the count is odd, the middle
/// units of two rows make a pair, so that all pairs still take the same time.
fn from_both_ends<'m>(e: &Emitter<'m>, [x, y, z]: [Value<'m>; 3], [across, down, _]: [Value<'m>; 3]) -> Value<'m> {
    let row = e.apply(AddI, [e.apply(MulI, [z, down]), y]);
    let (is_late, last) = (e.apply(AndI, [e.apply(AndI, [row, across]), e.i32(1)]), e.apply(SubI, [across, e.i32(1)]));
    // Below 0, the unsigned difference is past the last.
    let (half, side) = divide(e, e.apply(MinUI, [e.apply(SubI, [x, is_late]), last]), e.i32(2));
    e.select(e.compare(IntPredicate::Eq, side, e.i32(0)), e.apply(SubI, [last, half]), half)
}

/// The coordinates of unit `number`. Bands of `band` along x each run through all of y, with x fastest.
fn unit_at<'m>(e: &Emitter<'m>, number: Value<'m>, [across, down, _]: [Value<'m>; 3], band: i64) -> [Value<'m>; 3] {
    let (z, within) = divide(e, number, e.apply(MulI, [across, down]));
    if band == 0 {
        let (y, x) = divide(e, within, across);
        return [x, y, z];
    }
    let width = e.apply(MinUI, [e.i32(band), across]);
    let (bands, within) = divide(e, within, e.apply(MulI, [width, down]));
    let first = e.apply(MulI, [bands, width]);
    let (y, x) = divide(e, within, e.apply(MinUI, [width, e.apply(SubI, [across, first])]));
    [e.apply(AddI, [first, x]), y, z]
}
