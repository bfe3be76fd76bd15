//! Kernels written with the public builder of mgpu.
