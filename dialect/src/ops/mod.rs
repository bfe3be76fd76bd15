//! The op table: every `mgpu` op, declared once, and the upstream ops that a kernel may hold.

#[macro_use]
mod declare;

mod access;
mod arith;
mod assembly;
mod barrier;
mod control;
mod copy;
mod debug;
mod exchange;
mod grid;
mod index;
mod inline;
mod memory;
mod printf;
mod random;
mod range;
mod reduce;
mod ring;
mod sort;
mod tile;
mod upstream;
mod views;
mod warps;
mod wgmma;

pub use access::{Alloc, Atomic, Load, Read, Store, Update, Write};
pub use arith::Arith;
pub use assembly::ElementwisePtx;
pub use barrier::{
    Arrive, Barriers, ConsumerBarrier, ProxyFence, SetRegisters, TestPhase, Wait, WarpgroupBarrier, WarpgroupId,
};
pub use control::{Join, joins};
pub use copy::{
    AsyncLoad, AsyncStore, BeginFallback, CommitStores, Copy, EndCopies, EndFallback, LaneCopy, Prefetch, TensorMap,
    TmaLoad, TmaPrefetch, TmaStore, WaitStores,
};
pub use debug::{Fault, FormatPiece, Print};
pub use declare::{AttributeSpec, Count, Effect, Level, OpSpec, OperandKind, OperandSpec, Synchronises, Work};
pub use exchange::{Convert, KeepFactor, UseScratch};
pub use grid::{AdmitNextKernel, Await, AwaitPreviousKernel, ClusterBarrier, EnterBlock, LogicalGrid, Peer, Signal};
pub use index::{Address, Index, IsAligned, Reinterpret, Reshape, Stride, View};
pub use inline::{Inline, Yield};
pub use memory::{Local, Table};
pub use printf::printf_format;
pub use random::Random;
pub use range::{BeginRange, EndRange};
pub use reduce::{Reduce, Redux, Scan};
pub use ring::{Ring, RingAcquire, RingFill, RingRelease, RingTake, Roles};
pub use sort::{BitonicSort, Sort};
pub use tile::{Concat, Iota, Pin, Saturate, Take};
pub use upstream::{FloatPredicate, IntPredicate, Upstream};
pub use views::{Constant, Contract, For, If, IndexSwitch, While};
pub use warps::EachWarp;
pub use wgmma::{Wgmma, WgmmaWait};

use crate::{
    attributes::Ordering,
    ir::{Op, Value},
};

/// The layout that an op works in, as `infer-layouts` chose it. Any op in a warpgroup kernel may carry it.
pub const LAYOUT: &str = "mgpu.layout";

/// A flag on `vector.contract`: operands of type `f32` are rounded to tf32.
pub const TF32: &str = "mgpu.tf32";
/// A flag on `vector.contract`: sums of fp8 products may stay in the tensor cores' short accumulator for all of K.
pub const FAST_ACCUMULATION: &str = "mgpu.fast_accumulation";
/// A flag of `vector.contract`: factors that are extended from fp8 are multiplied as fp8. Upstream's op wants one type for
/// both, so this is the way to multiply e4m3 by e5m2.
pub const FP8: &str = "mgpu.fp8";

/// Whether a flag of `vector.contract` is there, and is not `false` or 0.
pub fn is_on(op: Op<'_>, flag: &str) -> bool {
    op.attribute(flag).is_some_and(|value| value.as_integer() != Some(0))
}

macro_rules! table {
    ($($view:ident),* $(,)?) => {
        /// An op by its kind. Passes match it exhaustively, so that a new op shows what it still needs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind<'m> {
            $($view($view<'m>),)*
            Upstream(Upstream),
        }

        pub const TABLE: &[&OpSpec] = &[$(&$view::SPEC),*];

        impl<'m> Kind<'m> {
            /// `None` for an op that no kernel may hold.
            pub fn find(op: Op<'m>) -> Option<Self> {
                match op.name() {
                    $($view::NAME => Some(Self::$view($view(op))),)*
                    name => Upstream::find(name).map(Self::Upstream),
                }
            }

            /// The declaration of an `mgpu` op.
            pub fn spec(self) -> Option<&'static OpSpec> {
                match self {
                    $(Self::$view(_) => Some(&$view::SPEC),)*
                    Self::Upstream(_) => None,
                }
            }
        }
    };
}

table! {
    Index, Reshape, Reinterpret, View, Stride, Address, IsAligned,
    Load, Store, Atomic, Alloc, Local, Table, Read, Write, Update,
    Copy, AsyncLoad, AsyncStore, WaitStores, Prefetch, TensorMap, TmaLoad, TmaStore, TmaPrefetch, CommitStores,
    LaneCopy, EndCopies, BeginFallback, EndFallback,
    Wgmma, WgmmaWait,
    Redux, Reduce, Scan,
    Sort, BitonicSort, Random,
    Iota, Concat, Take, Pin, Saturate, ElementwisePtx,
    Convert, KeepFactor, UseScratch,
    Inline, Yield,
    Ring, RingFill, RingAcquire, RingTake, RingRelease, Roles, EachWarp,
    WarpgroupId, WarpgroupBarrier, ConsumerBarrier, Barriers, Arrive, Wait, TestPhase, ProxyFence, SetRegisters,
    ClusterBarrier, Peer, Signal, Await, AwaitPreviousKernel, AdmitNextKernel, LogicalGrid, EnterBlock,
    Print, Fault, BeginRange, EndRange,
}

impl<'m> Kind<'m> {
    /// The kind of a verified op.
    pub fn of(op: Op<'m>) -> Self {
        Self::find(op).unwrap_or_else(|| panic!("`{}` got past the verifier", op.name()))
    }

    pub fn level(self) -> Level {
        match self {
            Self::Upstream(upstream) => upstream.level(),
            _ => self.spec().map_or(Level::Both, |spec| spec.level),
        }
    }

    /// Whether block code may hold the op: it means the same however the block's threads share the work.
    pub fn suits_blocks(self) -> bool {
        use Kind::*;
        match self {
            Upstream(upstream) => {
                upstream.level() != Level::Lane
                    && !matches!(upstream, self::Upstream::Barrier | self::Upstream::BlockDim)
            }
            Index(_) | Reshape(_) | Reinterpret(_) | View(_) | Stride(_) | Address(_) | IsAligned(_) => true,
            Load(_) | Store(_) | Atomic(_) | Alloc(_) | Table(_) | Copy(_) | Prefetch(_) => true,
            Reduce(_) | Yield(_) | Iota(_) | Concat(_) | Take(_) | Pin(_) | Saturate(_) => true,
            Scan(_) | Sort(_) | BitonicSort(_) | Random(_) | ElementwisePtx(_) => true,
            Signal(_) | Await(_) | AwaitPreviousKernel(_) | AdmitNextKernel(_) => true,
            Print(_) | BeginRange(_) | EndRange(_) => true,
            _ => false,
        }
    }

    /// Whether one warp can do the op without the others, given that it has no tiles.
    pub fn suits_warps(self) -> bool {
        use Kind::*;
        match self {
            Upstream(upstream) => upstream != self::Upstream::Barrier,
            Index(_) | Reshape(_) | Reinterpret(_) | View(_) | Stride(_) | Address(_) | IsAligned(_) | Peer(_) => true,
            Table(_) => true,
            Load(_) | Store(_) | Atomic(_) | Saturate(_) | Random(_) | ElementwisePtx(_) | Inline(_) | Yield(_) => true,
            AsyncLoad(_) | AsyncStore(_) | CommitStores(_) | WaitStores(_) | Prefetch(_) => true,
            TensorMap(_) | TmaLoad(_) | TmaStore(_) | TmaPrefetch(_) | BeginFallback(_) | EndFallback(_) => true,
            Arrive(_) | Wait(_) | TestPhase(_) | WarpgroupBarrier(_) | ProxyFence(_) | Signal(_) | Await(_) => true,
            AwaitPreviousKernel(_) | AdmitNextKernel(_) | WarpgroupId(_) | LogicalGrid(_) | Print(_) | Fault(_) => true,
            _ => false,
        }
    }

    pub fn is_range_edge(self) -> bool {
        matches!(self, Self::BeginRange(_) | Self::EndRange(_))
    }

    /// Whether it is `gpu.barrier`, or what stands for that beside a producer.
    pub fn is_block_barrier(self) -> bool {
        matches!(self, Self::ConsumerBarrier(_) | Self::Upstream(Upstream::Barrier))
    }

    /// Of the op itself, apart from those in its regions.
    pub fn sync(self) -> &'static [Synchronises] {
        match self {
            Self::Upstream(Upstream::Barrier) => &[Synchronises::Meets, Synchronises::Releases],
            Self::Atomic(atomic) => match atomic.order() {
                None | Some(Ordering::Relaxed) => &[],
                Some(Ordering::Acquire) => &[Synchronises::Acquires],
                Some(Ordering::Release) => &[Synchronises::Meets, Synchronises::Releases],
                Some(Ordering::AcquireRelease) => {
                    &[Synchronises::Meets, Synchronises::Releases, Synchronises::Acquires]
                }
            },
            _ => self.spec().map_or(&[], |spec| spec.sync),
        }
    }

    /// Whether other blocks may rely on what came before the op.
    pub fn publishes(self) -> bool {
        matches!(self, Self::Signal(_) | Self::ClusterBarrier(_) | Self::Atomic(_))
            && self.sync().contains(&Synchronises::Releases)
    }

    /// Whether what follows the op may rely on other blocks.
    pub fn acquires(self) -> bool {
        self.sync().contains(&Synchronises::Acquires)
    }

    pub fn starts(self) -> Option<Work> {
        self.sync().iter().find_map(|sync| if let Synchronises::Starts(work) = *sync { Some(work) } else { None })
    }

    pub fn completes(self) -> Option<Work> {
        self.sync().iter().find_map(|sync| if let Synchronises::Completes(work) = *sync { Some(work) } else { None })
    }

    /// The array of barriers of which the op may see a phase complete.
    pub fn awaited_barriers(self) -> Option<Value<'m>> {
        match self {
            Self::Wait(wait) => Some(wait.barriers()),
            Self::TestPhase(test) => Some(test.barriers()),
            _ => None,
        }
    }

    pub fn meets(self) -> bool {
        self.sync().contains(&Synchronises::Meets)
    }

    /// Whether the op may be removed when its results are unused.
    pub fn is_pure(self) -> bool {
        match self {
            Self::Upstream(upstream) => upstream.is_pure(),
            Self::Take(take) => take.fill().is_some(),
            _ => self.spec().is_some_and(|spec| spec.pure),
        }
    }
}
