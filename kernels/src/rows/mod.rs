//! The entries that memory bounds: element-wise work, and work along rows.

mod argmax;
mod cross_entropy;
mod cumsum;
mod elementwise;
mod lanes;
mod moments;
mod norm;
mod norm_backward;
mod pairwise;
mod parts;
mod quantize;
mod reduce;
mod rope;
mod row;
mod row_tiling;
mod softmax;
mod sweep;
mod swiglu;

use crate::Entry;

pub(crate) const ENTRIES: &[&Entry] = &[
    &elementwise::COPY,
    &elementwise::TRANSPOSE,
    &elementwise::UNARY,
    &elementwise::BINARY,
    &swiglu::SWIGLU,
    &swiglu::SWIGLU_BACKWARD,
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
    &norm_backward::RMS_NORM_BACKWARD,
    &norm_backward::LAYER_NORM_BACKWARD,
    &cross_entropy::CROSS_ENTROPY,
    &cross_entropy::CROSS_ENTROPY_BACKWARD,
    &quantize::QUANTIZE_FP8,
];
