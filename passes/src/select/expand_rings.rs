//! Rewrites rings into barriers and asynchronous loads, and roles into branches on the warpgroup's number.
//!
//! Each stage has a `full` barrier, and in a ring with consumers an `empty` one, whose first wait passes at once.
//!
//! ```mlir
//! mgpu.ring_fill %ring, %step, %from    // mgpu.wait %empty, %stage
//!                                       // mgpu.async_load %from, %buffer[%stage], %full, %stage
//! mgpu.ring_take %ring, %step           // mgpu.wait %full, %stage
//! mgpu.ring_release %ring, %step        // mgpu.arrive %empty, %stage, in each block that fills the stage
//! ```
//!
//! Later passes choose the hardware for the loads and place the fences, so nothing here depends on the target.

use mgpu_dialect::{
    Diagnostics, Element, Emitter, Function,
    attributes::{Axis, ClusterAxes, DimKind, Dims},
    ir::{Editor, Op, Pass, Type, Value},
    ops::{
        Arith::{AddI, IndexCast, MaxSI, MinSI, MulI, RemUI, SubI},
        Arrive, AsyncLoad, Barriers, BeginRange, EndRange, Index, IntPredicate, Kind, Ring, RingFill, Roles,
        SetRegisters, Wait, WarpgroupId,
    },
};

pub static PASS: Pass = Pass {
    name: "mgpu-expand-rings",
    summary: "Rewrite rings into barriers and asynchronous loads, and roles into branches",
    run: |editor| run(editor, false),
};

pub static PLANNED: Pass = Pass {
    name: "mgpu-expand-planned-rings",
    summary: "As mgpu-expand-rings, for the rings and roles that the plan has led to",
    run: |editor| run(editor, true),
};

fn run(editor: &Editor<'_>, planned: bool) -> Result<(), Diagnostics> {
    for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.0.has(Function::PLANNED) == planned) {
        for op in kernel.0.descendants() {
            if let Some(ring) = Ring::of(op) {
                expand_ring(editor, ring, kernel.cluster());
            } else if let Some(roles) = Roles::of(op) {
                expand_roles(editor, roles);
            }
        }
    }
    Ok(())
}

fn expand_roles<'m>(editor: &Editor<'m>, roles: Roles<'m>) {
    let e = Emitter::before(roles.0);
    let id = WarpgroupId::emit(&e).value(e.cx().scalar(Element::Index));
    dispatch(&e, roles, id, roles.0.regions().len() - 1);
    editor.erase(roles.0);
}

/// Sends each warpgroup of the roles up to `last` to its own.
fn dispatch<'m>(e: &Emitter<'m>, roles: Roles<'m>, id: Value<'m>, last: usize) {
    let counts = roles.warpgroups();
    let (first, count) = (counts[..last].iter().sum::<usize>() as i64, counts[last] as i64);
    let enter = || {
        if let Some(registers) = roles.registers() {
            SetRegisters::emit(e, registers[last]).build();
        }
        let body = roles.0.blocks()[last];
        if let Some(number) = body.arguments().pop().filter(|number| number.is_used()) {
            // The limits change no result, and spare the bounds checks.
            let within = match first {
                0 => id,
                _ => e.apply(MaxSI, [e.apply(SubI, [id, e.index(first)]), e.index(0)]),
            };
            number.replace_uses_with(e.apply(MinSI, [within, e.index(count - 1)]));
        }
        let mut ops = body.ops();
        ops.pop();
        ops.into_iter().for_each(|op| op.move_to_end(e.block()));
        Vec::new()
    };
    if last == 0 {
        enter();
        return;
    }
    let predicate = if count == 1 { IntPredicate::Eq } else { IntPredicate::Sge };
    e.branch(e.compare(predicate, id, e.index(first)), &[], enter, || {
        dispatch(e, roles, id, last - 1);
        Vec::new()
    });
}

fn expand_ring<'m>(editor: &Editor<'m>, ring: Ring<'m>, cluster: [i64; 3]) {
    let expansion = Expansion::new(ring, cluster);
    for (user, _) in ring.0.result(0).uses() {
        editor.replace(user, &expansion.of(user));
    }
    editor.erase(ring.0);
}

struct Expansion<'m> {
    /// Its constants are made in the ring's block, which dominates all that uses the ring.
    e: Emitter<'m>,
    ring: Ring<'m>,
    /// For each buffer, the axis along which several blocks fill it together.
    multicast: Vec<Option<usize>>,
    /// The ranks of the blocks that write into this block's stages; none without multicast.
    writers: Vec<Value<'m>>,
    full: Value<'m>,
    empty: Option<Value<'m>>,
}

impl<'m> Expansion<'m> {
    fn new(ring: Ring<'m>, cluster: [i64; 3]) -> Self {
        let (e, buffers) = (Emitter::before(ring.0), ring.buffers().len());
        let lists = ring.multicast().unwrap_or_else(|| vec![Vec::new(); buffers]);
        let multicast: Vec<_> = lists.iter().map(|axes| axes.first().copied().filter(|&it| cluster[it] > 1)).collect();
        let writers = writers(&e, cluster, &multicast);
        let barriers = |count, arrivals, primed| {
            Barriers::emit(&e, arrivals, None, primed, true, None).value(e.cx().barriers(count))
        };
        let full = barriers(ring.full_barriers(), ring.arrivals().unwrap_or(buffers), false);
        let empty = ring.consumers().map(|consumers| barriers(ring.stages(), consumers * writers.len().max(1), true));
        Self { e, ring, multicast, writers, full, empty }
    }

    /// Emits what `user` stands for, and gives its results.
    fn of(&self, user: Op<'m>) -> Vec<Value<'m>> {
        self.e.move_before(user);
        let stage = self.remainder(user.operand(1), self.ring.stages());
        let views = || {
            let typed = self.ring.buffers().into_iter().zip(user.result_types());
            typed.map(|(buffer, ty)| self.view(buffer, stage, ty)).collect::<Vec<_>>()
        };
        match Kind::of(user) {
            Kind::RingFill(fill) => self.fill(fill, stage),
            Kind::RingRelease(_) => self.release(stage),
            Kind::RingAcquire(acquire) => {
                self.wait_until_free(stage);
                return [views(), vec![self.full, self.full_index(stage, acquire.turn())]].concat();
            }
            Kind::RingTake(take) => {
                self.wait("wait for data", self.full, self.full_index(stage, take.turn()));
                return views();
            }
            _ => unreachable!("a verified `{}` takes no ring", user.name()),
        }
        Vec::new()
    }

    /// As an `i32`. It proves a position in range, and LLVM removes it from a counter that already wraps.
    fn remainder(&self, number: Value<'m>, divisor: i64) -> Value<'m> {
        let rest = self.e.apply(RemUI, [number, self.e.integer(number.element(), divisor)]);
        self.e.cast(IndexCast, rest, Element::I32)
    }

    fn as_index(&self, position: Value<'m>) -> Value<'m> {
        self.e.cast(IndexCast, position, Element::Index)
    }

    fn full_index(&self, stage: Value<'m>, turn: Option<Value<'m>>) -> Value<'m> {
        let Some((turn, turns)) = turn.zip(self.ring.turns()) else { return self.as_index(stage) };
        let first = self.e.apply(MulI, [self.remainder(turn, turns as i64), self.e.i32(self.ring.stages())]);
        self.as_index(self.e.apply(AddI, [first, stage]))
    }

    fn view(&self, buffer: Value<'m>, stage: Value<'m>, ty: Type<'m>) -> Value<'m> {
        let mut dims = vec![DimKind::At];
        dims.resize(1 + ty.as_ref().expect("a verified view").rank(), DimKind::All);
        Index::emit(&self.e, buffer, &[self.as_index(stage)], Dims(dims), false).value(ty)
    }

    /// Within a range of the profiler's.
    fn wait(&self, range: &str, barriers: Value<'m>, index: Value<'m>) {
        BeginRange::emit(&self.e, range.into()).build();
        Wait::emit(&self.e, barriers, index).build();
        EndRange::emit(&self.e).build();
    }

    fn wait_until_free(&self, stage: Value<'m>) {
        if let Some(empty) = self.empty {
            self.wait("wait for a free stage", empty, self.as_index(stage));
        }
    }

    fn fill(&self, fill: RingFill<'m>, stage: Value<'m>) {
        self.wait_until_free(stage);
        let index = self.full_index(stage, fill.turn());
        for (((from, padding), buffer), &axis) in fill.views().into_iter().zip(self.ring.buffers()).zip(&self.multicast)
        {
            let ty = self.e.cx().memref(&buffer.ty().as_ref().expect("a verified buffer").at_first());
            // One fill may stand for several loads, each of which has left its location on a view that only renames.
            let renames = |index: &Index<'m>| index.dims().0.iter().all(|&dim| dim == DimKind::All);
            self.e.set_location(
                from.defining_op().and_then(Index::of).filter(renames).map_or(fill.0, |it| it.0).location(),
            );
            AsyncLoad::emit(
                &self.e,
                from,
                self.view(buffer, stage, ty),
                self.full,
                index,
                padding,
                ClusterAxes::new(axis),
            )
            .build();
        }
    }

    fn release(&self, stage: Value<'m>) {
        let Some(empty) = self.empty else { return };
        let index = self.as_index(stage);
        if self.writers.is_empty() {
            Arrive::emit(&self.e, empty, index, None, false).build();
        }
        for &rank in &self.writers {
            Arrive::emit(&self.e, empty, index, Some(rank), true).build();
        }
    }
}

/// The ranks of the blocks that differ from this one only along axes of `multicast`, its own included.
fn writers<'m>(e: &Emitter<'m>, cluster: [i64; 3], multicast: &[Option<usize>]) -> Vec<Value<'m>> {
    if multicast.iter().all(Option::is_none) {
        return Vec::new();
    }
    let (mut offsets, mut first, mut stride) = (vec![0], None, 1);
    for (axis, blocks) in cluster.into_iter().enumerate().filter(|&(_, blocks)| blocks > 1) {
        if multicast.contains(&Some(axis)) {
            offsets = (0..blocks).flat_map(|along| offsets.iter().map(move |offset| offset + along * stride)).collect();
        } else {
            let id = e.along("gpu.block_id", Axis::ALL[axis]);
            let own = e.apply(MulI, [e.apply(RemUI, [id, e.index(blocks)]), e.index(stride)]);
            first = Some(first.map_or(own, |first| e.apply(AddI, [first, own])));
        }
        stride *= blocks;
    }
    let rank = |offset| first.map_or(e.index(offset), |first| e.apply(AddI, [first, e.index(offset)]));
    offsets.into_iter().map(rank).collect()
}
