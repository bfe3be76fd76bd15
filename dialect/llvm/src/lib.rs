//! Nothing but a build script, which checks LLVM before those of mlir-sys and tblgen fail on it.
//!
//! A crate cannot make another's build script wait for its own. But of the jobs that are ready, cargo starts the one
//! for which most others wait. This check needs no crate, and as a build dependency of both `mgpu-dialect` and
//! `mgpu-passes` it has more jobs waiting than those two scripts have, so it runs before they are even compiled.
//! `scripts/check-install llvm` tests that.
