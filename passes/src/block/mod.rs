//! From block code to the warpgroup code that an expert would write. Every step may decline, and the kernel stays right.

pub mod map_blocks;
pub mod promote;
