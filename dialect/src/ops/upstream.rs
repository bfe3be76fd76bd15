//! The upstream ops that a kernel may hold. They mean what upstream says.

use super::Level;

macro_rules! upstream {
    ($($(#[$doc:meta])* $variant:ident = $($name:literal)|+,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Upstream {
            $($(#[$doc])* $variant,)*
        }

        impl Upstream {
            /// Every accepted name, but for those of the `nvvm` dialect.
            pub const NAMES: &[&str] = &[$($($name),+),*];

            pub fn find(name: &str) -> Option<Self> {
                match name {
                    $($($name)|+ => Some(Self::$variant),)*
                    _ => name.starts_with("nvvm.").then_some(Self::Assembly),
                }
            }
        }
    };
}

upstream! {
    Constant = "arith.constant",
    Poison = "ub.poison",
    /// Its condition may be a scalar beside vectors, and it may choose between refs.
    Select = "arith.select",
    /// Operands and results have one shape, and each element depends on those at its own position.
    Elementwise = "arith.addi" | "arith.addui_extended" | "arith.subi" | "arith.muli" | "arith.mulsi_extended"
        | "arith.mului_extended" | "arith.divsi" | "arith.divui" | "arith.ceildivsi" | "arith.ceildivui"
        | "arith.floordivsi" | "arith.remsi" | "arith.remui" | "arith.andi" | "arith.ori" | "arith.xori"
        | "arith.shli" | "arith.shrsi" | "arith.shrui" | "arith.minsi" | "arith.minui" | "arith.maxsi" | "arith.maxui"
        | "arith.negf" | "arith.addf" | "arith.subf" | "arith.mulf" | "arith.divf" | "arith.remf"
        | "arith.minimumf" | "arith.maximumf" | "arith.minnumf" | "arith.maxnumf" | "arith.cmpi" | "arith.cmpf"
        | "arith.extsi" | "arith.extui" | "arith.trunci" | "arith.extf" | "arith.truncf" | "arith.sitofp"
        | "arith.uitofp" | "arith.fptosi" | "arith.fptoui" | "arith.index_cast" | "arith.index_castui" | "arith.bitcast"
        | "math.absf" | "math.absi" | "math.copysign" | "math.fma" | "math.clampf" | "math.ceil" | "math.floor"
        | "math.round" | "math.roundeven" | "math.trunc" | "math.ctlz" | "math.cttz" | "math.ctpop"
        | "math.isfinite" | "math.isinf" | "math.isnan" | "math.isnormal" | "math.sqrt" | "math.rsqrt" | "math.cbrt"
        | "math.exp" | "math.exp2" | "math.expm1" | "math.log" | "math.log2" | "math.log10" | "math.log1p"
        | "math.powf" | "math.fpowi" | "math.ipowi" | "math.sin" | "math.cos" | "math.sincos" | "math.tan"
        | "math.asin" | "math.acos" | "math.atan" | "math.atan2" | "math.sinh" | "math.cosh" | "math.tanh"
        | "math.asinh" | "math.acosh" | "math.atanh" | "math.erf" | "math.erfc" | "vector.fma",

    For = "scf.for",
    If = "scf.if",
    While = "scf.while",
    IndexSwitch = "scf.index_switch",
    /// With one block.
    ExecuteRegion = "scf.execute_region",
    Terminator = "scf.yield" | "scf.condition" | "func.return",
    Call = "func.call",
    Assert = "cf.assert",

    BlockId = "gpu.block_id",
    GridDim = "gpu.grid_dim",
    BlockDim = "gpu.block_dim",
    ThreadId = "gpu.thread_id",
    LaneId = "gpu.lane_id",
    Shuffle = "gpu.shuffle",
    Barrier = "gpu.barrier",

    Dim = "memref.dim",
    TransposeRef = "memref.transpose",
    CastRef = "memref.cast",
    AlignedPointer = "memref.extract_aligned_pointer_as_index",

    Broadcast = "vector.broadcast",
    ShapeCast = "vector.shape_cast",
    Transpose = "vector.transpose",
    Step = "vector.step",
    Extract = "vector.extract",
    Insert = "vector.insert",
    ExtractSlice = "vector.extract_strided_slice",
    InsertSlice = "vector.insert_strided_slice",
    Bitcast = "vector.bitcast",
    FromElements = "vector.from_elements",
    ToElements = "vector.to_elements",
    Reduction = "vector.reduction",
    MultiReduction = "vector.multi_reduction",
    Scan = "vector.scan",
    Contract = "vector.contract",

    /// Inline PTX, and every `nvvm` op.
    Assembly = "llvm.inline_asm",
    /// What it takes to feed assembly and unpack its results.
    Llvm = "llvm.extractvalue" | "llvm.insertvalue" | "llvm.mlir.undef" | "llvm.mlir.poison" | "llvm.mlir.constant"
        | "llvm.bitcast" | "llvm.ptrtoint" | "llvm.inttoptr" | "llvm.getelementptr" | "llvm.addrspacecast",
}

impl Upstream {
    pub fn level(self) -> Level {
        match self {
            Self::ThreadId | Self::LaneId | Self::Shuffle | Self::Assembly | Self::Llvm => Level::Lane,
            _ => Level::Both,
        }
    }

    pub fn is_control_flow(self) -> bool {
        matches!(self, Self::For | Self::If | Self::While | Self::IndexSwitch | Self::ExecuteRegion)
    }

    /// Whether the op may be removed when its results are unused.
    pub fn is_pure(self) -> bool {
        use Upstream::*;
        !self.is_control_flow() && !matches!(self, Terminator | Call | Assert | Shuffle | Barrier | Assembly)
    }
}

/// The predicates of `arith.cmpi`, with upstream's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntPredicate {
    Eq,
    Ne,
    Slt,
    Sle,
    Sgt,
    Sge,
    Ult,
    Ule,
    Ugt,
    Uge,
}

impl IntPredicate {
    pub const ALL: [Self; 10] = {
        use IntPredicate::*;
        [Eq, Ne, Slt, Sle, Sgt, Sge, Ult, Ule, Ugt, Uge]
    };
}

/// The predicates of `arith.cmpf`, with upstream's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatPredicate {
    Oeq = 1,
    Ogt,
    Oge,
    Olt,
    Ole,
    One,
    Ord,
    Ueq,
    Ugt,
    Uge,
    Ult,
    Ule,
    Une,
    Uno,
}
