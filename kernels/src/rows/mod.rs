//! The entries that memory bounds: element-wise work, and work along rows.

mod argmax;
mod cumsum;
mod elementwise;
mod lanes;
mod moments;
mod norm;
mod pairwise;
mod parts;
mod quantize;
mod reduce;
mod rope;
mod row;
mod row_tiling;
mod softmax;
mod sweep;
mod workspace;

use crate::Entry;

pub(crate) const ENTRIES: &[&Entry] = &[
    &elementwise::COPY,
    &elementwise::TRANSPOSE,
    &elementwise::UNARY,
    &elementwise::BINARY,
    &rope::ROPE,
    &reduce::REDUCE,
    &argmax::ARGMAX,
    &cumsum::CUMSUM,
    &softmax::SOFTMAX,
    &softmax::SOFTMAX_BACKWARD,
    &norm::RMS_NORM,
    &norm::LAYER_NORM,
    &norm::ADD_RMS_NORM,
    &norm::ADD_LAYER_NORM,
    &quantize::QUANTIZE_FP8,
];
