//! From the stage `input` to `inlined`: what frontends and stock MLIR write becomes one function of mgpu's ops.

mod dead_code;
pub mod expand_sorts;
pub mod fold_edges;
pub mod import_upstream;
pub mod inline_helpers;
mod inlining;
pub mod migrate;
pub mod reset_placement;
pub mod simplify;
