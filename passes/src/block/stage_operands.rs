//! Sends the loads that the plan has marked through shared memory, in rings of one stage.
//!
//! ```mlir
//! %a = mgpu.load %tile {staged}       // mgpu.ring_fill %ring, %c0, %tile
//!                                     // %stage = mgpu.ring_take %ring, %c0
//!                                     // %a = mgpu.load %stage
//! %c = vector.contract %a, %b, %sum   // then mgpu.ring_release %ring, %c0
//! ```

use std::iter::successors;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Element, Emitter, Function, WARPGROUP_LANES,
    ir::{Editor, Op, Pass, RefType, Space, Value},
    ops::{Alloc, Kind, Load, Prefetch, Ring, RingFill, RingRelease, RingTake, WarpgroupId},
};
use rustc_hash::FxHashMap;

use super::chosen;
use crate::{
    analysis::{Intervals, Positions, Product, Tile, are_apart, in_block_of, is_column_major, shape_of},
    rewrite::{last_two_exchanged, view_box, view_transposed},
};

pub static PASS: Pass = Pass {
    name: "mgpu-stage-operands",
    summary: "Send the loads that feed products through rings in shared memory",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|&kernel| chosen(kernel, Choice::Stages) > Some(0)) {
            stage_operands(editor, kernel);
        }
        Ok(())
    },
};

/// A tile of up to this size shares its neighbour's ring, and is read into registers at once.
const SMALL_BYTES: i64 = 2048;

/// Tiles that are fetched and released together.
struct Group<'m> {
    tiles: Vec<Tile<'m>>,
    /// They are fetched in front of this op.
    site: Op<'m>,
    /// The last op of that block that reads their stage, unless that is one of their loads.
    last_reader: Option<Op<'m>>,
}

fn stage_operands<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    let (tiles, others): (Vec<_>, _) = Tile::all(kernel).into_iter().partition(|tile| tile.op.has("staged"));
    if tiles.is_empty() || ops.iter().any(|&op| matches!(Kind::of(op), Kind::Inline(_))) {
        return;
    }
    let (positions, intervals) = (Positions::of(&ops), Intervals::of_kernel(kernel));
    let mut products = FxHashMap::<_, Vec<_>>::default();
    for product in ops.iter().copied().filter_map(Product::of) {
        for (load, _) in product.factors.into_iter().filter_map(|factor| factor.load()) {
            products.entry(load.0).or_default().push(product.contract.0);
        }
    }
    let mut groups = Vec::new();
    for run in runs(tiles) {
        let end = run.last().expect("a tile").op;
        for tiles in by_product(run, kernel.cluster_size() > 1) {
            let loads = || tiles.iter().flat_map(|tile| tile.loads.iter().copied());
            let uses = |op: Op<'m>| loads().any(|load| op.operands().contains(&load.result(0)));
            let site =
                successors(end.next(), |op| op.next()).find(|&op| !is_inert(op) || uses(op)).expect("a terminator");
            let readers = loads().flat_map(|load| products.get(&load).into_iter().flatten().copied());
            let copied =
                tiles.iter().filter(|tile| Load::of(tile.op).is_none()).flat_map(|tile| tile.loads.iter().copied());
            let last_reader =
                readers.chain(copied).filter_map(|op| in_block_of(end, op)).max_by_key(|&op| positions.start(op));
            groups.push(Group { tiles, site, last_reader });
        }
    }
    let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
    let top = WarpgroupId::emit(&e).result(editor.cx().scalar(Element::Index)).build();
    let warpgroups = kernel.threads() / WARPGROUP_LANES;
    let mut stager = Stager { e: &e, top, warpgroups, intervals, rings: Vec::new() };
    groups.iter().for_each(|group| stager.stage(group));
    for tile in groups.iter().flat_map(|group| &group.tiles) {
        let buffer = tile.op.get_operand(1).filter(|to| to.ty().is_memref()).and_then(Value::defining_op);
        [tile.op].into_iter().chain(buffer).for_each(|op| editor.erase(op));
    }
    // The producer will make these, some stages before the load.
    let has_producer = chosen(kernel, Choice::Producer) == Some(1) && kernel.target().limits().tma;
    for tile in others
        .iter()
        .filter(|tile| has_producer && tile.bytes() > SMALL_BYTES && tile.suits_tma(kernel, &stager.intervals))
    {
        e.move_before(tile.op);
        Prefetch::emit(&e, tile.source).build();
    }
    if warpgroups == 1 {
        editor.erase(top);
    }
}

/// Whether a load may move past `op`.
fn is_inert(op: Op<'_>) -> bool {
    Kind::of(op).is_pure() || Kind::of(op).is_range_edge()
}

/// Tiles that follow one another in a block, with only inert ops between them that use none of them.
fn runs<'m>(tiles: Vec<Tile<'m>>) -> Vec<Vec<Tile<'m>>> {
    let mut runs: Vec<Vec<Tile<'m>>> = Vec::new();
    for tile in tiles {
        let continues = |run: &&mut Vec<Tile<'m>>| {
            let is_used =
                |op: Op<'m>| run.iter().any(|it| it.op.results().iter().any(|value| op.operands().contains(value)));
            let mut later = successors(run.last().and_then(|last| last.op.next()), |op| op.next());
            later.find(|&op| !is_inert(op) || is_used(op)) == Some(tile.op)
        };
        match runs.last_mut().filter(continues) {
            Some(run) => run.push(tile),
            None => runs.push(vec![tile]),
        }
    }
    runs
}

/// A ring that is multicast has only tiles that the tensor cores read, so in a cluster the small ones have their own.
fn by_product(run: Vec<Tile<'_>>, has_cluster: bool) -> Vec<Vec<Tile<'_>>> {
    let (small, large): (Vec<_>, _) =
        run.into_iter().partition(|tile| tile.product.is_none() && tile.bytes() <= SMALL_BYTES);
    let mut groups: Vec<Vec<Tile<'_>>> = Vec::new();
    for tile in large {
        match groups.iter_mut().find(|group| group[0].product == tile.product) {
            Some(group) => group.push(tile),
            None => groups.push(vec![tile]),
        }
    }
    match groups.first_mut() {
        Some(first) if !has_cluster => first.extend(small),
        _ => groups.extend(Some(small).filter(|small| !small.is_empty())),
    }
    groups
}

struct Stager<'e, 'm> {
    e: &'e Emitter<'m>,
    /// The warpgroup's number. Rings are made in front of it.
    top: Op<'m>,
    warpgroups: i64,
    intervals: Intervals<'m>,
    rings: Vec<Made<'m>>,
}

/// A ring, the types of its buffers, and the ops in front of which it is filled.
struct Made<'m> {
    ring: Value<'m>,
    types: Vec<RefType>,
    sites: Vec<Op<'m>>,
}

impl<'m> Stager<'_, 'm> {
    fn stage(&mut self, Group { tiles, site, last_reader }: &Group<'m>) {
        let (e, cx, intervals) = (self.e, self.e.cx(), &self.intervals);
        let turned = |tile: &Tile<'m>, view: Value<'m>| match is_column_major(tile.source, intervals) {
            true => view_transposed(e, view, &last_two_exchanged(shape_of(view).len())),
            false => view,
        };
        e.move_before(*site);
        // The ring reports a fault at a view that only renames its source.
        let source = |tile: &Tile<'m>| {
            e.set_location(tile.op.location());
            let view = turned(tile, tile.source);
            view_box(e, view, &[], &shape_of(view), false)
        };
        let sources: Vec<_> = tiles.iter().map(source).collect();
        let types = sources.iter().map(|&source| {
            let extents = [self.warpgroups].into_iter().chain(shape_of(source)).map(Some).collect();
            RefType::dense(source.element(), Space::Shared, extents)
        });
        let types: Vec<_> = types.collect();
        let is_free = |made: &Made<'m>| made.types == types && made.sites.iter().all(|&other| are_apart(other, *site));
        let position = self.rings.iter().position(is_free).unwrap_or(self.rings.len());
        if position == self.rings.len() {
            e.move_before(self.top);
            let allocate = |(tile, ty): (&Tile<'m>, &RefType)| {
                e.set_location(tile.op.location());
                Alloc::emit(e, None, false, None, None, None, None).value(cx.memref(ty))
            };
            let buffers: Vec<_> = tiles.iter().zip(&types).map(allocate).collect();
            let ring = Ring::emit(e, &buffers, None, None, None, None).value(cx.ring());
            self.rings.push(Made { ring, types: types.clone(), sites: Vec::new() });
        }
        self.rings[position].sites.push(*site);
        let ring = self.rings[position].ring;

        e.move_before(*site);
        e.set_location(tiles[0].op.location());
        let step = if self.warpgroups == 1 { e.index(0) } else { self.top.result(0) };
        let operands = sources.iter().zip(tiles).flat_map(|(&source, tile)| [source].into_iter().chain(tile.fill));
        RingFill::emit(e, ring, step, &Vec::from_iter(operands)).build();
        let take =
            RingTake::emit(e, ring, step, None).results(types.iter().map(|ty| cx.memref(&ty.at_first()))).build();
        for (tile, stage) in tiles.iter().zip(take.results()) {
            e.set_location(tile.op.location());
            let view = turned(tile, stage);
            match Load::of(tile.op) {
                Some(_) => tile.op.result(0).replace_uses_with(Load::emit(e, view, None).value(tile.op.result(0).ty())),
                None => tile.loads.iter().for_each(|load| load.set_operands(&[view])),
            }
        }
        if let Some(reader) = last_reader {
            e.move_before(reader.next().expect("a terminator"));
        }
        RingRelease::emit(e, ring, step).build();
    }
}
