//! The entries that memory bounds: element-wise work, and work along rows.

mod argmax;
mod cumsum;
mod elementwise;
mod norm;
mod quantize;
mod reduce;
mod rope;
mod row;
mod softmax;
mod sweep;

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
    &norm::RMS_NORM,
    &norm::LAYER_NORM,
    &quantize::QUANTIZE_FP8,
];
