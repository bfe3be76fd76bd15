//! Flat lane code to an `llvm.func`, which is built while the old function is read.

mod access;
mod arithmetic;
mod assembly;
mod assertions;
mod control;
mod debug;
mod entry;
mod instructions;
mod lines;
mod memory;
mod profiler;
mod registers;
mod tensor_map;
mod threads;

use mgpu_artifact::{FaultSite, RangeBuffer, TensorMapRecipe};
use mgpu_dialect::{
    Diagnostic, Diagnostics, Element, Emitter, Function, Semantics,
    ir::{Block, Constant, Editor, Op, Pass, Value},
    ops::{self, Kind, Upstream},
};
use rustc_hash::FxHashMap;

pub(crate) use self::entry::LaunchInfo;
use self::{
    entry::{Parameters, Symbols},
    lines::Lines,
    profiler::Recorder,
    registers::{Extracted, Piece},
};

pub static PASS: Pass =
    Pass { name: "mgpu-lanes-to-nvvm", summary: "Lower flat lane code to the llvm and nvvm dialects", run };

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let functions = Function::all(editor);
    let mut symbols = Symbols::default();
    for kernel in functions.iter().copied().filter(|function| function.is_kernel()) {
        if kernel.semantics() != Semantics::Lane {
            return Err(not_flat(kernel.0, "a kernel of warpgroup semantics").into());
        }
        threads::check_block(kernel)?;
        let mut lowering = NvvmLowering::begin(kernel, &mut symbols);
        lowering.lower_block(kernel.body())?;
        lowering.finish();
    }
    functions.into_iter().for_each(|function| editor.erase(function.0));
    Ok(())
}

fn not_flat(op: Op<'_>, found: impl std::fmt::Display) -> Diagnostic {
    op.error(format!("{} takes only flat lane code, but found {found}", PASS.name))
        .help("run mgpu-lower-to-lanes and mgpu-legalize-redux first, or mgpu-lower-to-nvvm for the whole way")
}

/// One kernel on its way.
struct NvvmLowering<'s, 'm> {
    kernel: Function<'m>,
    /// The new `llvm.func`.
    function: Op<'m>,
    e: Emitter<'m>,
    symbols: &'s mut Symbols,
    lines: Lines<'m>,
    parameters: Parameters<'m>,
    /// The elements of each old value. A pointer or a struct counts as one element.
    values: FxHashMap<Value<'m>, Vec<Piece<'m>>>,
    extracted: Extracted<'m>,
    /// An `i32`, in kernels of several warpgroups that ask for it.
    warpgroup: Option<Value<'m>>,
    /// The `i32` coordinates that the `mgpu.enter_block` in force gave.
    logical_block: Option<[Value<'m>; 3]>,
    /// Whether all threads meet at one and the same `gpu.barrier` each time.
    barriers_are_aligned: bool,
    /// See [`Self::make_failure_flag`].
    failure_flag: Option<Value<'m>>,
    fault_sites: Vec<FaultSite>,
    /// The position of each among `fault_sites`.
    site_positions: FxHashMap<FaultSite, usize>,
    /// Each with its parameter.
    tensor_maps: Vec<(TensorMapRecipe, Value<'m>)>,
    /// `None` unless the kernel is profiled.
    recorder: Option<Recorder<'m>>,
}

impl<'m> NvvmLowering<'_, 'm> {
    /// Lowers the ops of `block`, and gives its terminator, which is left to the caller.
    fn lower_block(&mut self, block: Block<'m>) -> Result<Op<'m>, Diagnostic> {
        let mut ops = block.ops();
        let terminator = ops.pop().expect("a verified block");
        let outer = self.logical_block;
        for op in ops {
            self.locate(op);
            self.lower(op)?;
        }
        self.locate(terminator);
        self.logical_block = outer;
        self.require_values(terminator)?;
        Ok(terminator)
    }

    fn locate(&mut self, op: Op<'m>) {
        self.e.set_location(self.lines.location(op));
    }

    /// Refs have no value here: an op may name one only to ask for its address or its shape.
    fn require_values(&self, op: Op<'m>) -> Result<(), Diagnostic> {
        match op.operands().into_iter().chain(op.results()).find(|value| value.ty().is_memref()) {
            Some(value) => Err(not_flat(op, format_args!("`{}` on a `{}`", op.name(), value.ty()))),
            None => Ok(()),
        }
    }

    fn lower(&mut self, op: Op<'m>) -> Result<(), Diagnostic> {
        let unexpected = || not_flat(op, format_args!("`{}`", op.name()));
        let kind = Kind::find(op).ok_or_else(unexpected)?;
        match kind {
            Kind::Upstream(upstream) => self.lower_upstream(op, upstream)?,
            // It is only ever named by `mgpu.address`.
            Kind::Alloc(_) => {}
            Kind::Address(address) => self.address(address)?,
            Kind::Local(local) => self.local(local),
            Kind::Table(table) => self.table(table),
            Kind::Stride(stride) => self.stride(stride)?,
            Kind::Read(read) => self.read(read),
            Kind::Write(write) => self.write(write),
            Kind::Update(update) => self.update(update),
            Kind::Redux(redux) => self.redux(redux)?,
            Kind::Saturate(_) => self.elementwise(op),
            Kind::WarpgroupId(_) => self.warpgroup_id(op),
            Kind::WarpgroupBarrier(_) => self.warpgroup_barrier(),
            Kind::ConsumerBarrier(barrier) => self.consumer_barrier(barrier.warpgroups() as i64),
            Kind::LogicalGrid(extent) => self.logical_grid(op, extent.dim()),
            Kind::EnterBlock(_) => self.enter_block(op),
            Kind::Print(print) => self.print(print)?,
            Kind::Fault(fault) => self.fault(fault),
            Kind::BeginRange(range) => self.begin_range(range),
            Kind::EndRange(_) => self.record(RangeBuffer::END),
            Kind::TensorMap(map) => self.tensor_map(map)?,
            Kind::AsyncLoad(_)
            | Kind::AsyncStore(_)
            | Kind::WaitStores(_)
            | Kind::Prefetch(_)
            | Kind::TmaLoad(_)
            | Kind::TmaStore(_)
            | Kind::TmaPrefetch(_)
            | Kind::CommitStores(_)
            | Kind::LaneCopy(_)
            | Kind::EndCopies(_)
            | Kind::BeginFallback(_)
            | Kind::EndFallback(_)
            | Kind::Wgmma(_)
            | Kind::WgmmaWait(_)
            | Kind::Barriers(_)
            | Kind::Arrive(_)
            | Kind::Wait(_)
            | Kind::TestPhase(_)
            | Kind::ProxyFence(_)
            | Kind::SetRegisters(_)
            | Kind::Ring(_)
            | Kind::RingFill(_)
            | Kind::RingAcquire(_)
            | Kind::RingTake(_)
            | Kind::RingRelease(_)
            | Kind::Roles(_)
            | Kind::EachWarp(_)
            | Kind::ClusterBarrier(_)
            | Kind::Peer(_)
            | Kind::Signal(_)
            | Kind::Await(_)
            | Kind::AwaitPreviousKernel(_)
            | Kind::AdmitNextKernel(_)
            | Kind::Index(_)
            | Kind::Reshape(_)
            | Kind::Reinterpret(_)
            | Kind::IsAligned(_)
            | Kind::View(_)
            | Kind::Load(_)
            | Kind::Store(_)
            | Kind::Atomic(_)
            | Kind::Copy(_)
            | Kind::Reduce(_)
            | Kind::Scan(_)
            | Kind::Sort(_)
            | Kind::BitonicSort(_)
            | Kind::Random(_)
            | Kind::ElementwisePtx(_)
            | Kind::Iota(_)
            | Kind::Concat(_)
            | Kind::Take(_)
            | Kind::Pin(_)
            | Kind::Convert(_)
            | Kind::UseScratch(_)
            | Kind::KeepFactor(_)
            | Kind::Inline(_)
            | Kind::Yield(_) => return Err(unexpected()),
        }
        Ok(())
    }

    fn lower_upstream(&mut self, op: Op<'m>, upstream: Upstream) -> Result<(), Diagnostic> {
        use Upstream::*;
        if upstream != Dim {
            self.require_values(op)?;
        }
        match upstream {
            Constant => self.constant(op)?,
            Poison => self.zero(op),
            Select => self.select(op),
            Arith(ops::Arith::Bitcast) => self.bitcast(op),
            Arith(_) => self.elementwise(op),
            Bitcast => self.bitcast(op),
            FromElements => {
                let pieces = op.operands().into_iter().flat_map(|operand| self.pieces(operand)).collect();
                self.values.insert(op.result(0), pieces);
            }
            ToElements => {
                let pieces = self.pieces(op.operand(0));
                self.values.extend(op.results().into_iter().zip(pieces.into_iter().map(|piece| vec![piece])));
            }
            For => self.for_loop(ops::For(op))?,
            If => self.conditional(ops::If(op))?,
            While => self.while_loop(ops::While(op))?,
            IndexSwitch => self.switch(ops::IndexSwitch(op))?,
            ExecuteRegion => self.execute_region(op)?,
            BlockId => self.block_id(op),
            GridDim => self.grid_dim(op),
            BlockDim => self.block_dim(op),
            ThreadId => self.thread_id(op),
            LaneId => self.lane_id(op),
            Shuffle => self.shuffle(op),
            Barrier => self.block_barrier(),
            Printf => self.printf(op),
            Dim => self.extent(op)?,
            Assembly | Llvm => self.pass_through(op),
            Terminator | Call | Assert | TransposeRef | CastRef | AlignedPointer | Broadcast | ShapeCast
            | Transpose | Step | Extract | Insert | ExtractSlice | InsertSlice | Reduction | MultiReduction | Scan
            | Contract => {
                return Err(not_flat(op, format_args!("`{}`", op.name())));
            }
        }
        Ok(())
    }

    fn constant(&mut self, op: Op<'m>) -> Result<(), Diagnostic> {
        let result = op.result(0);
        let pieces = match ops::Constant(op).bits() {
            Some(Constant::Splat(bits)) => vec![Piece::Constant(bits); result.ty().element_count() as usize],
            Some(Constant::Elements(bits)) => bits.into_iter().map(Piece::Constant).collect(),
            None => return Err(not_flat(op, format_args!("a constant of type `{}`", result.ty()))),
        };
        self.values.insert(result, pieces);
        Ok(())
    }

    /// What stands in for poison, which would let LLVM delete a bounds check.
    fn zero(&mut self, op: Op<'m>) {
        let result = op.result(0);
        let pieces = match result.ty().element() {
            Some(_) => vec![Piece::Constant(0); result.ty().element_count() as usize],
            None => vec![Piece::Whole(self.e.op("llvm.mlir.zero").value(result.ty()))],
        };
        self.values.insert(result, pieces);
    }

    fn elementwise(&mut self, op: Op<'m>) {
        let operands: Vec<_> = op.operands().into_iter().map(|operand| self.scalars(operand)).collect();
        for (result, scalars) in
            op.results().into_iter().zip(arithmetic::lower(&self.e, self.kernel.target(), op, &operands))
        {
            let piece = |scalar| match arithmetic::origin_of_byte(scalar) {
                Some((word, shift)) => Piece::Field { word, shift },
                None => Piece::Whole(scalar),
            };
            self.values.insert(result, scalars.into_iter().map(piece).collect());
        }
    }

    /// One condition for a whole vector chooses between words, unless that would mean packing them first.
    fn select(&mut self, op: Op<'m>) {
        let (condition, yes, no) = (op.operand(0), op.operand(1), op.operand(2));
        let is_packed = |value| !self.values[&value].iter().any(|piece| matches!(piece, Piece::Whole(_)));
        let is_data = yes.ty().element().is_some_and(|element| element != Element::I1);
        let by_words = yes.ty().is_vector() && is_data && is_packed(yes) && is_packed(no);
        if condition.ty().is_vector() || (yes.ty().element().is_some() && !by_words) {
            return self.elementwise(op);
        }
        let condition = self.scalar(condition);
        let pairs = self.carry(&[yes]).into_iter().zip(self.carry(&[no]));
        let chosen: Vec<_> = pairs.map(|(yes, no)| self.choose(condition, yes, no)).collect();
        self.receive(&[op.result(0)], &chosen);
    }
}
