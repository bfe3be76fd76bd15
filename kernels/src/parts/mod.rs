//! Pieces of kernels that several entries share.

pub mod epilogue;
pub mod mask;
pub mod overflow;
pub mod softmax;
