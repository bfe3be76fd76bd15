//! Kernels and helpers, and the attributes that they carry.

use mgpu_artifact::{Choice, Facts, Plan};
use mgpu_layout::Target;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Stage,
    attributes::Syntax,
    ir::{Attribute, Block, Editor, Op},
};

/// Lanes in a warp.
pub const WARP_LANES: i64 = 32;
/// Lanes in a warpgroup.
pub const WARPGROUP_LANES: i64 = 128;
/// Threads in a block, at most.
pub const MAX_THREADS: i64 = 1024;

/// Who executes one op of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[warn(missing_docs)]
pub enum Semantics {
    /// 128 lanes together. A vector is one tile, and the compiler orders the accesses to memory.
    Warpgroup,
    /// Each CUDA thread, on its own registers.
    Lane,
    /// The whole block, of as many threads as the compiler chooses. A vector is one tile of the block.
    Block,
}

#[warn(missing_docs)]
impl Semantics {
    /// The value of `mgpu.semantics`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Warpgroup => "warpgroup",
            Self::Lane => "lane",
            Self::Block => "block",
        }
    }
}

/// A `func.func`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function<'m>(pub Op<'m>);

impl<'m> Function<'m> {
    /// `"block"`, `"warpgroup"` or `"lane"`.
    pub const SEMANTICS: &'static str = "mgpu.semantics";
    /// CUDA threads in a block.
    pub const THREADS: &'static str = "mgpu.threads";
    /// `array<i32: X, Y, Z>`: the threads of a block of lane code, in place of [`Self::THREADS`]. Without a value, the
    /// launch gives them.
    pub const BLOCK: &'static str = "mgpu.block";
    /// `#mgpu.facts<...>`: what the passes may assume of the arguments.
    pub const FACTS: &'static str = "mgpu.facts";
    /// A [`Plan`], as a dictionary: the choices that are pinned, and after `mgpu-plan` all that were made.
    pub const PLAN: &'static str = "mgpu.plan";
    /// A flag that `mgpu-plan` sets: [`Self::PLAN`] is complete, and the passes after it follow it.
    pub const PLANNED: &'static str = "mgpu.planned";
    /// The name of the target, as a string.
    pub const TARGET: &'static str = "mgpu.target";
    /// A flag: report no bounds faults, and take every access without `fill` or `clip` to be inside.
    pub const NO_BOUNDS_CHECKS: &'static str = "mgpu.no_bounds_checks";
    /// A flag: refuse a layout conversion that no `mgpu.pin` asks for.
    pub const NO_CONVERSIONS: &'static str = "mgpu.no_conversions";
    /// A flag: refuse a copy that cannot use TMA.
    pub const NO_COPY_FALLBACK: &'static str = "mgpu.no_copy_fallback";
    /// A flag: record the times of the kernel's ranges.
    pub const PROFILE: &'static str = "mgpu.profile";
    /// `"block"`, `"warpgroup"` or `"thread"`: of these, only the first of the whole grid runs the kernel.
    pub const ONLY_FIRST: &'static str = "mgpu.only_first";
    /// `array<i32: ...>`: the arguments that no assembly writes, although it may get their addresses.
    pub const ONLY_READ: &'static str = "mgpu.only_read";
    /// `array<i32: X, Y, Z>`: the blocks of a cluster.
    pub const CLUSTER: &'static str = "mgpu.cluster";
    /// A flag: the launch has one axis and as many clusters as the GPU holds, and the kernel loops over the logical blocks.
    pub const PERSISTENT: &'static str = "mgpu.persistent";
    /// The most blocks that run on a multiprocessor at once.
    pub const RESIDENT_BLOCKS: &'static str = "mgpu.resident_blocks";
    /// The registers that each lane starts with, in a kernel that redistributes them.
    pub const REGISTERS: &'static str = "mgpu.registers";
    /// The name of a [`Stage`]. Without it, a kernel is input.
    pub const STAGE: &'static str = "mgpu.stage";
    /// The shared memory that the passes have given out so far.
    pub const SHARED_BYTES: &'static str = "mgpu.shared_bytes";

    pub fn all(editor: &Editor<'m>) -> Vec<Self> {
        editor.root().body().ops().into_iter().filter(|op| op.name() == "func.func").map(Self).collect()
    }

    pub fn kernels(editor: &Editor<'m>) -> Vec<Self> {
        Self::all(editor).into_iter().filter(|function| function.is_kernel()).collect()
    }

    pub fn is_kernel(self) -> bool {
        self.0.attribute("sym_visibility").and_then(|a| a.as_string()).is_none_or(|visibility| visibility == "public")
    }

    pub fn name(self) -> String {
        self.0.attribute("sym_name").and_then(|name| name.as_string()).unwrap_or_default().into_owned()
    }

    /// The name of the function that `op` calls, if it is a call.
    pub fn callee(op: Op<'m>) -> Option<String> {
        (op.name() == "func.call").then(|| op.attribute("callee")?.as_symbol())?.map(Into::into)
    }

    pub fn by_name(editor: &Editor<'m>) -> FxHashMap<String, Self> {
        Self::all(editor).into_iter().map(|function| (function.name(), function)).collect()
    }

    /// The verified `functions`, and all that their calls lead to.
    pub fn with_callees(mut functions: Vec<Self>, by_name: &FxHashMap<String, Self>) -> Vec<Self> {
        let (mut seen, mut next) = (FxHashSet::default(), 0);
        while let Some(function) = functions.get(next) {
            let callees = function.0.descendants().into_iter().filter_map(Self::callee);
            functions.extend(callees.map(|name| by_name[&name]).filter(|callee| seen.insert(callee.0)));
            next += 1;
        }
        functions
    }

    pub fn body(self) -> Block<'m> {
        self.0.body()
    }

    /// Of a verified kernel.
    pub fn semantics(self) -> Semantics {
        match self.0.attribute(Self::SEMANTICS).and_then(|name| name.as_string()).as_deref() {
            Some("lane") => Semantics::Lane,
            Some("block") => Semantics::Block,
            _ => Semantics::Warpgroup,
        }
    }

    pub fn stage(self) -> Stage {
        crate::attributes::read(self.0, Self::STAGE).unwrap_or_default()
    }

    pub fn set_stage(self, editor: &Editor<'m>, stage: Stage) {
        self.0.set_attribute(Self::STAGE, stage.to_attribute(editor.cx()));
    }

    /// [`Self::BLOCK`], or upstream's attribute for the same on a `func.func` of lane code.
    pub fn block_attribute(self) -> Option<Attribute<'m>> {
        let is_open = || !self.0.has(Self::THREADS) && self.semantics() == Semantics::Lane;
        self.0.attribute(Self::BLOCK).or_else(|| self.0.attribute("gpu.known_block_size").filter(|_| is_open()))
    }

    /// The threads along x, y and z, which are numbered with x fastest. `None` while they are left to the launch.
    pub fn block(self) -> Option<[i64; 3]> {
        let threads = || self.0.attribute(Self::THREADS).and_then(|count| count.as_integer());
        match self.block_attribute() {
            Some(shape) => shape.as_integers()?.try_into().ok(),
            None => Some([threads().unwrap_or(WARPGROUP_LANES), 1, 1]),
        }
    }

    /// Whether a thread's number is its `gpu.thread_id x`.
    pub fn has_linear_block(self) -> bool {
        self.block().is_some_and(|[_, y, z]| y == 1 && z == 1)
    }

    /// The most that there can be, while they are left to the launch.
    pub fn threads(self) -> i64 {
        self.block().map_or(MAX_THREADS, |block| block.into_iter().fold(1, i64::saturating_mul))
    }

    /// The `mgpu.block` of this shape, or why there is none.
    pub fn check_block(shape: &[i64]) -> Result<[i32; 3], String> {
        let fits =
            shape.iter().all(|&n| n > 0) && shape.iter().fold(1, |all: i64, &n| all.saturating_mul(n)) <= MAX_THREADS;
        let block = <[i64; 3]>::try_from(shape).ok().filter(|_| fits).map(|block| block.map(|n| n as i32));
        block.ok_or_else(|| format!("a block has 1 to {MAX_THREADS} threads in three dimensions, found {shape:?}"))
    }

    /// The most registers that each lane can start with.
    pub fn first_registers(self) -> i64 {
        let (limits, blocks) = (self.target().limits(), self.plan().get(Choice::ResidentBlocks).map_or(1, i64::from));
        (limits.registers_per_block / self.threads() / blocks).min(limits.registers_per_lane) / 8 * 8
    }

    pub fn resident_blocks(self) -> Option<i64> {
        self.0.attribute(Self::RESIDENT_BLOCKS)?.as_integer()
    }

    pub fn cluster(self) -> [i64; 3] {
        self.0.attribute(Self::CLUSTER).and_then(|shape| shape.as_integers()?.try_into().ok()).unwrap_or([1; 3])
    }

    pub fn is_persistent(self) -> bool {
        self.0.has(Self::PERSISTENT)
    }

    pub fn cluster_size(self) -> i64 {
        self.cluster().into_iter().product()
    }

    pub fn facts(self) -> Facts {
        self.0.attribute(Self::FACTS).and_then(|facts| Facts::from_attribute(facts).ok()).unwrap_or_default()
    }

    /// What `mgpu-plan` and the passes after it have chosen: nothing, before it has run or where it has no say.
    pub fn plan(self) -> Plan {
        if self.0.has(Self::PLANNED) { self.pins() } else { Plan::default() }
    }

    /// All that [`Self::PLAN`] states.
    pub fn pins(self) -> Plan {
        crate::attributes::read(self.0, Self::PLAN).unwrap_or_default()
    }

    /// Whether it is block code or was made from that, so that its values may be as large as four warpgroups hold.
    pub fn has_block_tiles(self) -> bool {
        self.semantics() == Semantics::Block || self.plan().get(Choice::Warpgroups).is_some()
    }

    pub fn target(self) -> Target {
        self.0.attribute(Self::TARGET).and_then(|name| name.as_string()?.parse().ok()).unwrap_or_default()
    }

    pub fn checks_bounds(self) -> bool {
        !self.0.has(Self::NO_BOUNDS_CHECKS)
    }

    pub fn shared_bytes(self) -> i64 {
        self.0.attribute(Self::SHARED_BYTES).and_then(|bytes| bytes.as_integer()).unwrap_or(0)
    }
}
