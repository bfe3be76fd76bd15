//! The only place that calls the C APIs of MLIR and LLVM, with the threads and processes in which they run.
//!
//! Handles are `Copy` and borrow the module for `'m`. They stay valid for all of `'m` because nothing is freed
//! during it: [`Editor::erase`] only queues, and the queue is emptied when the edit returns. Every `unsafe` block
//! here rests on that, and on the kind checks that precede casts, so the blocks do not repeat it.
#![allow(clippy::undocumented_unsafe_blocks)]

/// Declares a `Copy` handle that compares and hashes by identity.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'m> {
            pub(super) raw: $raw,
            module: std::marker::PhantomData<fn(&'m ()) -> &'m ()>,
        }

        #[allow(dead_code)]
        impl $name<'_> {
            pub(super) fn wrap(raw: $raw) -> Self {
                Self { raw, module: std::marker::PhantomData }
            }

            pub(super) fn non_null(raw: $raw) -> Option<Self> {
                (!raw.ptr.is_null()).then(|| Self::wrap(raw))
            }
        }

        impl PartialEq for $name<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.raw.ptr == other.raw.ptr
            }
        }

        impl Eq for $name<'_> {}

        impl std::hash::Hash for $name<'_> {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.raw.ptr.hash(state);
            }
        }
    };
}

/// Implements `Display` and `Debug` through one of MLIR's print functions.
macro_rules! printed_by {
    ($name:ident, $print:path) => {
        impl std::fmt::Display for $name<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let bytes = super::text::collect(|callback, data| unsafe { $print(self.raw, callback, data) });
                f.write_str(&String::from_utf8_lossy(&bytes))
            }
        }

        impl std::fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}

mod affine;
mod attribute;
mod block;
pub(crate) mod bytecode;
mod child;
mod context;
mod convert;
mod crash;
pub mod foreign;
pub mod fork;
mod llvm;
mod llvm_dialect;
mod llvm_large;
mod location;
mod module;
mod op;
mod pass;
mod positions;
mod stack;
pub mod system;
mod text;
mod types;
mod value;

pub use affine::{Affine, AffineOp};
pub use attribute::{Attribute, Constant};
pub use block::{Block, Region};
pub use context::{Context, Cx};
pub use convert::Conversion;
pub use crash::{Allocator, report_crashes};
pub use llvm::LlvmModule;
pub use location::Location;
pub use melior;
pub use module::{Editor, Module, PrintOptions};
pub use op::Op;
pub(crate) use op::OpState;
pub use pass::{Pass, PassFn, PassManager, UpstreamPass};
pub use stack::{NoThread, has_room_for, on_deep_stack};
pub use types::{RefType, Space, Type};
pub use value::Value;
