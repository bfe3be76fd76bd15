//! Rewrites a kernel as flat lane code: scalars and vectors of rank 1, raw accesses, and explicit checks.
//!
//! Lane code goes the same way as warpgroup code, with layouts that have no lane bits. So there is one lowering of each
//! op for both semantics, and for the bodies of `mgpu.inline`.

mod access;
mod address;
mod assembly;
mod barrier;
mod bounds;
mod combine;
mod contract;
mod control;
mod debug;
mod elementwise_ptx;
mod fallback;
mod frugal;
mod grid;
mod inline;
mod lane_copy;
mod matrices;
mod mma;
mod random;
mod realigned;
mod rearrange;
mod reduce;
mod scan;
mod scratch;
mod shape;
mod sort;
mod tile;
mod tma;
mod transfer;
mod warps;
mod wgmma;

use std::cell::{Cell, OnceCell, RefCell};

use mgpu_dialect::{
    Diagnostic, Diagnostics, Element, Emitter, Function, Semantics,
    ir::{Block, Editor, Op, Pass, Type, Value},
    ops::{BeginFallback, Effect, Kind, LAYOUT, Upstream, UseScratch},
};
use mgpu_layout::{Layout, Mapping};
use rustc_hash::FxHashMap;

use self::{
    barrier::{CLUSTER_BARRIER, Synchronisation},
    scratch::Scratch,
    tile::LaneTile,
};
use crate::{
    analysis::{Intervals, MergedView, Origins, Rule, argument_effects, chosen_layout},
    ints::{Int, Ints, Memo},
};

pub static PASS: Pass = Pass {
    name: "mgpu-lower-to-lanes",
    summary: "Rewrite tiles as each lane's registers, and views as addresses and bounds checks",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    Function::kernels(editor).into_iter().try_for_each(|kernel| lower_kernel(editor, kernel))
}

fn lower_kernel<'m>(editor: &Editor<'m>, old: Function<'m>) -> Result<(), Diagnostics> {
    let cx = editor.cx();
    let new = Function(Emitter::before(old.0).like(old.0).build());
    new.0.set_attribute(Function::SEMANTICS, cx.string(Semantics::Lane.name()));
    // Copies become assembly, which no longer shows what they do.
    let effects = argument_effects(old);
    let only_read = Vec::from_iter((0..).zip(&effects).filter(|(_, it)| it.reads && !it.writes).map(|(at, _)| at));
    if !only_read.is_empty() {
        new.0.set_attribute(Function::ONLY_READ, cx.i32_array(&only_read));
    }
    let body = new.0.regions()[0].append_block(&[], old.0.location());
    let emitter = Emitter::at_end(body, old.0.location());
    let intervals = RefCell::new(Intervals::of_kernel(old));
    let lowering = LaneLowering {
        editor,
        kernel: old,
        e: &emitter,
        wide: Ints::new(&emitter, &intervals, Element::Index),
        narrow: Ints::new(&emitter, &intervals, Element::I32),
        intervals: &intervals,
        effects,
        semantics: Cell::new(old.semantics()),
        is_single_warp: Cell::new(false),
        user: Cell::new(old.0),
        thread: Cell::new(0.into()),
        values: RefCell::default(),
        queries: Memo::default(),
        scratch: Scratch::default(),
        sync: Synchronisation::default(),
        private_pitch: OnceCell::new(),
        origins: OnceCell::new(),
        has_store_fallbacks: fallback::has_store_fallbacks(old),
        packed_factors: RefCell::default(),
        fallback: Cell::new(None),
        is_frugal: Cell::new(false),
        errors: RefCell::default(),
    };
    for argument in old.body().arguments() {
        lowering.bind(argument, body.add_argument(argument.ty(), argument.location()));
    }
    lowering.find_thread();
    lowering.prologue();
    let end = lowering.lower_body(old.body());
    lowering.epilogue();
    emitter.like(end).build();
    editor.erase(old.0);
    let errors = lowering.errors.take();
    if errors.is_empty() { Ok(()) } else { Err(Diagnostics(errors)) }
}

struct LaneLowering<'e, 'm> {
    editor: &'e Editor<'m>,
    /// The old function.
    kernel: Function<'m>,
    e: &'e Emitter<'m>,
    /// For offsets in global memory, and users' indices.
    wide: Ints<'e, 'm>,
    /// For lanes, coordinates within a tile, and offsets in shared memory.
    narrow: Ints<'e, 'm>,
    intervals: &'e RefCell<Intervals<'m>>,
    /// Of the kernel on each argument.
    effects: Vec<Effect>,
    /// Of the code being lowered.
    semantics: Cell<Semantics>,
    /// That code is within `mgpu.each_warp`.
    is_single_warp: Cell<bool>,
    /// The op being lowered, to which remarks go.
    user: Cell<Op<'m>>,
    /// Within the block. A single warp counts as the first of its warpgroup.
    thread: Cell<Int<'m>>,
    /// The new form of each old value.
    values: RefCell<FxHashMap<Value<'m>, LaneTile<'m>>>,
    /// The strides of roots by axis, and their addresses.
    queries: Memo<'m, (Value<'m>, Option<usize>), Value<'m>>,
    scratch: Scratch<'m>,
    sync: Synchronisation<'m>,
    private_pitch: OnceCell<i64>,
    origins: OnceCell<Origins<'m>>,
    has_store_fallbacks: bool,
    /// The words of the factors that have registers of their own.
    packed_factors: RefCell<FxHashMap<Value<'m>, Vec<Value<'m>>>>,
    /// The copy whose fallback is being lowered.
    fallback: Cell<Option<BeginFallback<'m>>>,
    /// The access being lowered computes its addresses anew in each trip.
    is_frugal: Cell<bool>,
    errors: RefCell<Vec<Diagnostic>>,
}

impl<'m> LaneLowering<'_, 'm> {
    /// Lowers all but the terminator, and returns that.
    fn lower_body(&self, block: Block<'m>) -> Op<'m> {
        let mut ops = block.ops();
        let terminator = ops.pop().expect("a terminator");
        let mut ops = ops.into_iter();
        while let Some(op) = ops.next() {
            match UseScratch::of(op) {
                Some(scratch) => {
                    self.with_scratch(scratch, || self.lower_op(ops.next().expect("an op after its scratch")))
                }
                None => self.lower_op(op),
            }
        }
        self.locate_at(terminator);
        terminator
    }

    fn locate_at(&self, op: Op<'m>) {
        self.user.set(op);
        self.e.set_location(op.location());
    }

    fn lower_op(&self, op: Op<'m>) {
        self.locate_at(op);
        match Kind::of(op) {
            Kind::View(_) | Kind::Barriers(_) => {}
            Kind::Upstream(upstream) if upstream.is_control_flow() => self.control_flow(op),
            _ => {
                let rule = Rule::of(op);
                let frame = match self.semantics.get() {
                    Semantics::Warpgroup | Semantics::Block => chosen_layout(op, &rule.shape),
                    Semantics::Lane => Layout::replicated(&rule.shape, 0),
                };
                for (old, tile) in op.results().into_iter().zip(self.compute(op, &rule, &frame)) {
                    self.define(old, tile);
                }
            }
        }
    }

    /// The results of `op`, when it works in `frame`.
    fn compute(&self, op: Op<'m>, rule: &Rule<'m>, frame: &Layout) -> Vec<LaneTile<'m>> {
        use Upstream::*;
        let one = |tile| vec![tile];
        let instruction = |text| none(|| self.instruction(text, &[]));
        let limits = self.kernel.target().limits();
        match Kind::of(op) {
            Kind::ProxyFence(_) if !limits.tma => Vec::new(),
            Kind::SetRegisters(_) if !limits.moves_registers => Vec::new(),
            // Without these, kernels never overlap.
            Kind::AwaitPreviousKernel(_) | Kind::AdmitNextKernel(_) if !limits.sm90_instructions => Vec::new(),
            Kind::ClusterBarrier(_) if limits.cluster_size == 1 => {
                self.e.op("gpu.barrier").build();
                Vec::new()
            }
            Kind::LaneCopy(copy) => none(|| self.lane_copy(copy, frame)),
            Kind::Prefetch(prefetch) => none(|| self.prefetch(prefetch)),
            Kind::EndCopies(end) => none(|| self.end_copies(end)),
            Kind::Load(load) => one(self.load(load, frame)),
            Kind::Store(store) => self.store(store, frame),
            Kind::Atomic(atomic) => one(self.in_order(atomic, frame, || self.atomic(atomic, frame))),
            Kind::Address(address) => one(self.scalar_tile(self.first_element(&MergedView::of(address.source())))),
            Kind::IsAligned(test) => one(self.scalar_tile(self.is_aligned(test))),
            Kind::Reduce(reduce) => self.reduce_with_combiner(reduce, frame),
            Kind::Scan(scan) => self.scan_with_combiner(scan, frame),
            Kind::BitonicSort(sort) => self.bitonic_sort(sort),
            Kind::ElementwisePtx(ptx) => one(self.elementwise_ptx(ptx, frame)),
            Kind::Random(random) => one(self.random(random, frame)),
            Kind::Iota(iota) => one(self.iota(op.result(0), iota.dim(), frame)),
            Kind::Concat(concat) => one(self.concat(concat, frame)),
            Kind::Take(take) => one(self.take(take, frame)),
            Kind::Pin(pin) => {
                one(self.tile(pin.value(), &rule.outputs[0].apply(frame, &pin.value().shape()).expect("a layout")))
            }
            Kind::Convert(convert) if convert.factor() => one(self.hold_factor(convert, frame)),
            Kind::Convert(convert) if convert.sum() => one(self.copy_sum(convert, frame)),
            Kind::Convert(convert) if convert.from_owners() => {
                one(self.copied_from_owners(&self.tile(convert.value(), frame)))
            }
            Kind::Convert(convert) => {
                one(self.rearrange(&self.any_tile(convert.value()), frame, &Mapping::identity(frame.shape().len())))
            }
            Kind::KeepFactor(keep) => none(|| self.keep_factor(keep)),
            Kind::Inline(inline) => self.inline(inline),
            Kind::EachWarp(warps) => none(|| self.each_warp(warps)),
            Kind::WarpgroupBarrier(_) => none(|| self.wait_for_warpgroup()),
            Kind::Print(print) => self.print(print, frame),
            Kind::BeginRange(_) | Kind::EndRange(_) => self.copy_op(op, frame),
            Kind::LogicalGrid(_) | Kind::EnterBlock(_) | Kind::Local(_) | Kind::Table(_) => self.copy_op(op, frame),
            Kind::Saturate(_) | Kind::Redux(_) | Kind::Read(_) | Kind::Write(_) | Kind::Update(_) | Kind::Fault(_) => {
                self.copy_op(op, frame)
            }
            Kind::Wgmma(wgmma) if self.kernel.target().limits().wgmma => one(self.wgmma(wgmma)),
            Kind::Wgmma(wgmma) => one(self.annotated_mma(wgmma)),
            Kind::WgmmaWait(wait) => {
                self.annotate_product_wait(wait);
                self.wgmma_wait(wait)
            }
            Kind::Peer(peer) => one(self.scalar_tile(self.peer(peer))),
            Kind::TmaLoad(load) => none(|| self.tma_load(load)),
            Kind::TmaStore(store) => none(|| self.tma_store(store)),
            Kind::TmaPrefetch(prefetch) => none(|| self.tma_prefetch(prefetch)),
            Kind::CommitStores(_) => none(|| {
                self.commit_stores();
                self.annotate_commit();
            }),
            Kind::WaitStores(wait) => none(|| {
                self.wait_for_stores(wait.pending(), wait.sources());
                self.annotate_store_wait(wait);
            }),
            Kind::BeginFallback(begin) => none(|| self.begin_fallback(begin)),
            Kind::EndFallback(_) => none(|| self.end_fallback()),
            Kind::Arrive(arrive) => none(|| self.arrive(arrive)),
            Kind::Wait(wait) => none(|| self.wait(wait)),
            Kind::TestPhase(test) => one(self.scalar_tile(self.test_phase(test))),
            Kind::Signal(signal) => none(|| self.signal(signal)),
            Kind::Await(wait) => none(|| self.await_semaphore(wait)),
            Kind::SetRegisters(set) => none(|| self.set_registers(set)),
            Kind::ProxyFence(fence) => none(|| self.proxy_fence(fence)),
            Kind::ClusterBarrier(_) => instruction(CLUSTER_BARRIER),
            Kind::AwaitPreviousKernel(_) => instruction("griddepcontrol.wait;"),
            Kind::AdmitNextKernel(_) => instruction("griddepcontrol.launch_dependents;"),
            Kind::Alloc(alloc) => one(self.scalar_tile(self.buffer(alloc))),
            Kind::TensorMap(_) | Kind::Stride(_) | Kind::WarpgroupId(_) | Kind::ConsumerBarrier(_) => {
                self.copy_op(op, frame)
            }
            Kind::Upstream(upstream) => match upstream {
                Constant => one(self.constant(op, frame)),
                Poison | Select | Arith(_) | Terminator | BlockId | GridDim | BlockDim | ThreadId | LaneId
                | Shuffle | Barrier | Printf | Dim | Assembly | Llvm => self.copy_op(op, frame),
                AlignedPointer => one(self.scalar_tile(self.aligned_pointer(op.operand(0)))),
                Assert => self.assert(op),
                Step => one(self.iota(op.result(0), 0, frame)),
                Broadcast | ShapeCast | Transpose | ExtractSlice | Extract => one(self.extract(op, rule, frame)),
                Insert | InsertSlice => one(self.insert(op, frame)),
                Bitcast => one(self.bitcast(op, rule, frame)),
                FromElements => one(self.assemble(op, frame)),
                ToElements => self.disassemble(op.operand(0)),
                Reduction | MultiReduction => one(self.reduce_by_kind(op, frame)),
                Scan => self.scan_by_kind(op, frame),
                Contract => one(self.contract(op, frame)),
                For | If | While | IndexSwitch | ExecuteRegion => unreachable!("control flow has no frame"),
                Call | TransposeRef | CastRef => unreachable!("`{}` is gone by now", op.name()),
            },
            Kind::Index(_)
            | Kind::Reshape(_)
            | Kind::Reinterpret(_)
            | Kind::Sort(_)
            | Kind::Copy(_)
            | Kind::AsyncLoad(_)
            | Kind::AsyncStore(_)
            | Kind::Ring(_)
            | Kind::RingFill(_)
            | Kind::RingAcquire(_)
            | Kind::RingTake(_)
            | Kind::RingRelease(_)
            | Kind::Roles(_)
            | Kind::Barriers(_)
            | Kind::View(_)
            | Kind::UseScratch(_)
            | Kind::Yield(_) => {
                unreachable!("`{}` is not lowered on its own", op.name())
            }
        }
    }

    /// An op that each lane does to its own registers, just as it is.
    fn copy_op(&self, op: Op<'m>, frame: &Layout) -> Vec<LaneTile<'m>> {
        // Only assembly and raw accesses mix shapes, and those are lane code.
        let layout = |value: Value<'m>| match value.shape() {
            shape if shape == frame.shape() => frame.clone(),
            shape => self.everywhere(&shape),
        };
        let operands: Vec<_> = op.operands().into_iter().map(|old| self.tile(old, &layout(old)).value).collect();
        let types: Vec<_> = op.results().into_iter().map(|old| self.register_type(old.ty(), &layout(old))).collect();
        let new = self.e.like(op).without(LAYOUT).operands(operands).results(types).build();
        op.results()
            .into_iter()
            .zip(new.results())
            .map(|(old, value)| LaneTile { layout: layout(old), value })
            .collect()
    }

    fn scalar_type(&self, element: Element) -> Type<'m> {
        self.e.cx().scalar(element)
    }
}

/// Runs what has no results, where some are asked for.
fn none<T>(run: impl FnOnce()) -> Vec<T> {
    run();
    Vec::new()
}
