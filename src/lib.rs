//! mgpu.
