//! Launches compiled mgpu kernels on a GPU.
