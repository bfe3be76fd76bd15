//! The formats of the files that mgpu reads and writes.

pub mod array_file;
mod format;
pub mod npy;
mod safetensors;

pub use format::Format;
