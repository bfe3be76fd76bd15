//! The upstream ops that a kernel may hold. They mean what upstream says.

use super::{Arith, Level};
use crate::ir::Op;

macro_rules! upstream {
    ($($(#[$doc:meta])* $variant:ident = $($name:literal)|+,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Upstream {
            $($(#[$doc])* $variant,)*
            Arith(Arith),
        }

        impl Upstream {
            /// Every accepted name, but for those of the `nvvm` dialect.
            pub fn names() -> impl Iterator<Item = &'static str> + Clone {
                [$($($name),+),*].into_iter().chain(Arith::NAMES.iter().copied())
            }

            pub fn find(name: &str) -> Option<Self> {
                match name {
                    $($($name)|+ => Some(Self::$variant),)*
                    _ if name.starts_with("nvvm.") => Some(Self::Assembly),
                    _ => Arith::find(name).map(Self::Arith),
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
    Printf = "gpu.printf",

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
            Self::ThreadId | Self::LaneId | Self::Shuffle | Self::Printf | Self::Assembly | Self::Llvm => Level::Lane,
            _ => Level::Both,
        }
    }

    pub fn is_control_flow(self) -> bool {
        matches!(self, Self::For | Self::If | Self::While | Self::IndexSwitch | Self::ExecuteRegion)
    }

    /// Whether the op may be removed when its results are unused.
    pub fn is_pure(self) -> bool {
        use Upstream::*;
        !self.is_control_flow() && !matches!(self, Terminator | Call | Assert | Shuffle | Barrier | Printf | Assembly)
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

    /// Of a verified `arith.cmpi`.
    pub fn of(op: Op<'_>) -> Self {
        Self::ALL[op.attribute("predicate").and_then(|number| number.as_integer()).expect("a predicate") as usize]
    }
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
