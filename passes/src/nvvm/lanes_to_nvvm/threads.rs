//! Where a thread is in its grid, and how it meets others: barriers, shuffles and warp reductions.

use mgpu_artifact::MAX_GRID_EXTENT;
use mgpu_dialect::{
    Diagnostic, Element, Function, WARP_LANES, WARPGROUP_LANES,
    attributes::{Axis, Combining, ShuffleMode, read},
    ir::{Op, Value},
    ops::{IntPredicate, Kind, Redux, Upstream},
};

use super::{NvvmLowering, not_flat, registers::Piece};

/// The last of a block's named barriers. Its warpgroups have those from 1 to 8.
const CONSUMER_BARRIER: i64 = 15;

/// Whether no `gpu.barrier` is within a branch.
pub(super) fn barriers_are_aligned(ops: &[Op<'_>]) -> bool {
    let is_branch = |op: Op<'_>| matches!(Upstream::find(op.name()), Some(Upstream::If | Upstream::IndexSwitch));
    let mut barriers = ops.iter().filter(|op| Upstream::find(op.name()) == Some(Upstream::Barrier));
    barriers.all(|barrier| !barrier.ancestors().any(is_branch))
}

pub(super) fn needs_warpgroup(kernel: Function<'_>, ops: &[Op<'_>]) -> bool {
    let asks = |&op: &Op<'_>| matches!(Kind::find(op), Some(Kind::WarpgroupId(_) | Kind::WarpgroupBarrier(_)));
    kernel.threads() > WARPGROUP_LANES && ops.iter().any(asks)
}

/// The hardware's block has one dimension, in which the threads have the order that they have in the kernel's.
pub(super) fn check_block(kernel: Function<'_>) -> Result<(), Diagnostic> {
    if kernel.block().is_none() {
        let error = kernel.0.error(format!("`@{}` does not state the size of its blocks", kernel.name()));
        return Err(
            error.help("give it with `--block X,Y,Z` or the option `block`, or in the kernel as `known_block_size`")
        );
    }
    let reads_shape = |op: &Op<'_>| {
        let text = op.attribute("asm_string").and_then(|text| text.as_string()).unwrap_or_default();
        ["tid.", "ntid."]
            .iter()
            .any(|name| op.name().contains(&format!("sreg.{name}")) || text.contains(&format!("%{name}")))
    };
    let Some(op) = (!kernel.has_linear_block()).then(|| kernel.0.descendants().into_iter().find(reads_shape)).flatten()
    else {
        return Ok(());
    };
    let error = op.error("`%tid` and `%ntid` do not show the shape of a block of several dimensions");
    Err(error.help("use `gpu.thread_id` and `gpu.block_dim`"))
}

impl<'m> NvvmLowering<'_, 'm> {
    /// A special register whose values are below `limit`.
    fn special(&self, name: &str, limit: i64) -> Value<'m> {
        let range = self.e.cx().attribute(&format!("#llvm.constant_range<i32, 0, {limit}>"));
        self.e.op(&format!("nvvm.read.ptx.sreg.{name}")).attribute("range", range).value(self.ty(Element::I32))
    }

    pub(super) fn thread(&self) -> Value<'m> {
        self.special("tid.x", self.kernel.threads())
    }

    /// The hardware's blocks have one dimension, and ptxas knows more about this than about `%laneid`.
    fn lane(&self) -> Value<'m> {
        self.e.apply("llvm.and", [self.thread(), self.i32(WARP_LANES - 1)])
    }

    fn define_index(&mut self, op: Op<'m>, word: Value<'m>) {
        self.define(op.result(0), self.resize(word, Element::I64));
    }

    fn define_known(&mut self, op: Op<'m>, value: i64) {
        self.values.insert(op.result(0), vec![Piece::Constant(value as u64)]);
    }

    /// A position or an extent in the logical grid, in a form that tells LLVM its range.
    fn within_grid(&self, value: Value<'m>) -> Value<'m> {
        self.e.apply("llvm.and", [self.resize(value, Element::I32), self.i32(MAX_GRID_EXTENT as i64)])
    }

    pub(super) fn block_id(&mut self, op: Op<'m>) {
        let axis = Axis::of(op) as usize;
        if self.kernel.is_persistent() && axis > 0 {
            return self.define_known(op, 0);
        }
        let in_launch = self.special(["ctaid.x", "ctaid.y", "ctaid.z"][axis], MAX_GRID_EXTENT as i64);
        let id = match axis.checked_sub(1).map(|axis| self.parameters.origin[axis]) {
            Some(origin) => self.within_grid(self.e.apply("llvm.add", [in_launch, self.resize(origin, Element::I32)])),
            None => in_launch,
        };
        self.define_index(op, id);
    }

    pub(super) fn grid_dim(&mut self, op: Op<'m>) {
        match Axis::of(op) {
            axis if !self.kernel.is_persistent() => self.logical_grid(op, axis as usize),
            Axis::X => self.define_index(
                op,
                self.within_grid(self.e.op("nvvm.read.ptx.sreg.nctaid.x").value(self.ty(Element::I32))),
            ),
            Axis::Y | Axis::Z => self.define_known(op, 1),
        }
    }

    pub(super) fn logical_grid(&mut self, op: Op<'m>, axis: usize) {
        self.define_index(op, self.within_grid(self.parameters.grid[axis]));
    }

    /// The annotation for the simulator is a comment, which costs a GPU nothing.
    pub(super) fn enter_block(&mut self, op: Op<'m>) {
        let block = [0, 1, 2].map(|axis| {
            let coordinate = self.scalar(op.operand(axis));
            self.resize(coordinate, Element::I32)
        });
        self.ptx("// mgpu-sim: enter.u32 $0, $1, $2;\n", &["r"; 3], &block).build();
        self.record_entry(block);
        self.logical_block = Some(block);
    }

    pub(super) fn block_dim(&mut self, op: Op<'m>) {
        self.define_known(op, self.kernel.block().expect("a checked block")[Axis::of(op) as usize]);
    }

    pub(super) fn thread_id(&mut self, op: Op<'m>) {
        let (block, axis) = (self.kernel.block().expect("a checked block"), Axis::of(op) as usize);
        if axis > 0 && block[axis] == 1 {
            return self.define_known(op, 0);
        }
        let (faster, mut id) = (block[..axis].iter().product::<i64>(), self.thread());
        if faster > 1 {
            id = self.e.apply("llvm.udiv", [id, self.i32(faster)]);
        }
        if faster * block[axis] < self.kernel.threads() {
            id = self.e.apply("llvm.urem", [id, self.i32(block[axis])]);
        }
        self.define_index(op, id);
    }

    pub(super) fn lane_id(&mut self, op: Op<'m>) {
        self.define_index(op, self.lane());
    }

    /// The shuffle shows ptxas that a warp has one value, so that branches on it are known not to diverge. It needs
    /// the whole warp, so it belongs at the start of the kernel.
    pub(super) fn read_warpgroup(&self) -> Value<'m> {
        let own = self.e.apply("llvm.lshr", [self.thread(), self.i32(WARPGROUP_LANES.ilog2().into())]);
        self.shuffle_word("idx", self.i32(-1), own, self.i32(0))
    }

    pub(super) fn warpgroup_id(&mut self, op: Op<'m>) {
        match self.warpgroup {
            Some(warpgroup) => self.define_index(op, warpgroup),
            None => self.define_known(op, 0),
        }
    }

    pub(super) fn warpgroup_barrier(&self) {
        let Some(warpgroup) = self.warpgroup else {
            self.e.op("nvvm.barrier0").build();
            return;
        };
        self.named_barrier(self.e.apply("llvm.add", [warpgroup, self.i32(1)]), 1);
    }

    pub(super) fn consumer_barrier(&self, warpgroups: i64) {
        self.named_barrier(self.i32(CONSUMER_BARRIER), warpgroups);
    }

    fn named_barrier(&self, number: Value<'m>, warpgroups: i64) {
        let (operands, sizes) = ([number, self.i32(warpgroups * WARPGROUP_LANES)], self.e.cx().i32_array(&[1, 1, 0]));
        self.e.op("nvvm.barrier").operands(operands).attribute("operandSegmentSizes", sizes).build();
    }

    /// `bar.sync` promises that the whole block is at one instruction; `barrier.sync` does not.
    pub(super) fn block_barrier(&self) {
        match self.barriers_are_aligned {
            true => self.e.op("nvvm.barrier0").build(),
            false => self.intrinsic("llvm.nvvm.barrier.cta.sync.all", &[self.i32(0)]).build(),
        };
    }

    fn shuffle_word(&self, mode: &str, members: Value<'m>, word: Value<'m>, offset: Value<'m>) -> Value<'m> {
        let kind = self.e.cx().attribute(&format!("#nvvm<shfl_kind {mode}>"));
        let clamp = self.i32(if mode == "up" { 0 } else { WARP_LANES - 1 });
        self.e.op("nvvm.shfl.sync").operands([members, word, offset, clamp]).attribute("kind", kind).value(word.ty())
    }

    /// The first `width` lanes take part. A lane's result is valid if both it and its source are among them.
    pub(super) fn shuffle(&mut self, op: Op<'m>) {
        let whole_warp = self.known(op.operand(2)) == Some(WARP_LANES as u64);
        // The hardware reads five bits of an offset, which suits only some modes.
        let small_offset = self.known(op.operand(1)).is_some_and(|offset| offset < WARP_LANES as u64);
        let (offset, width, lane) = (self.scalar(op.operand(1)), self.scalar(op.operand(2)), self.lane());
        let (mode, source, native) = match read(op, "mode").expect("a verified mode") {
            ShuffleMode::Xor => ("bfly", self.e.apply("llvm.xor", [lane, offset]), true),
            ShuffleMode::Up => ("up", self.e.apply("llvm.sub", [lane, offset]), small_offset),
            ShuffleMode::Down => ("down", self.e.apply("llvm.add", [lane, offset]), small_offset),
            ShuffleMode::Index => ("idx", offset, true),
        };
        let within = |lane| self.compare(IntPredicate::Ult, lane, width);
        let valid = || self.e.apply("llvm.and", [within(lane), within(source)]);
        let (mode, members, offset) = match (whole_warp, native) {
            (true, true) => (mode, self.i32(-1), offset),
            (true, false) => ("idx", self.i32(-1), source),
            (false, _) => {
                // A lane past the width that gets here shuffles with itself alone.
                let last = self.e.apply("llvm.sub", [width, self.i32(1)]);
                let last = self.e.apply("llvm.intr.umin", [last, self.i32(WARP_LANES - 1)]);
                let first_lanes = self.e.apply("llvm.shl", [self.i32(2), last]);
                let first_lanes = self.e.apply("llvm.sub", [first_lanes, self.i32(1)]);
                let members = self.choose(within(lane), first_lanes, self.e.apply("llvm.shl", [self.i32(1), lane]));
                ("idx", members, self.choose(valid(), source, lane))
            }
        };
        if op.result(1).is_used() {
            self.define(op.result(1), valid());
        }
        let words = self.words(op.operand(0));
        let words: Vec<_> = words.into_iter().map(|word| self.shuffle_word(mode, members, word, offset)).collect();
        self.define_by_words(op.result(0), &words);
    }

    pub(super) fn redux(&mut self, op: Redux<'m>) -> Result<(), Diagnostic> {
        let lacking = || not_flat(op.0, "a form of `mgpu.redux` that the hardware lacks");
        let kind = match op.kind() {
            _ if op.value().element() != Element::I32 || op.across().is_some() => return Err(lacking()),
            Combining::Add => "add",
            Combining::MinSigned => "min",
            Combining::MinUnsigned => "umin",
            Combining::MaxSigned => "max",
            Combining::MaxUnsigned => "umax",
            Combining::And => "and",
            Combining::Or => "or",
            Combining::Xor => "xor",
            Combining::Mul | Combining::MinNumber | Combining::MaxNumber | Combining::Minimum | Combining::Maximum => {
                return Err(lacking());
            }
        };
        let kind = self.e.cx().attribute(&format!("#nvvm<redux_kind {kind}>"));
        let mask = op.mask().map(|mask| self.scalar(mask)).unwrap_or_else(|| self.i32(-1));
        let words = self.words(op.value());
        let reduce = |word: Value<'m>| {
            self.e.op("nvvm.redux.sync").operands([word, mask]).attribute("kind", kind).value(word.ty())
        };
        let reduced: Vec<_> = words.into_iter().map(reduce).collect();
        self.define_by_words(op.0.result(0), &reduced);
        Ok(())
    }
}
