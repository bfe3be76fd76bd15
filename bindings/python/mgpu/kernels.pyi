from mgpu._native import _Entry

argmax: _Entry
attention: _Entry
binary: _Entry
copy: _Entry
cumsum: _Entry
grouped_matmul: _Entry
int4_matmul: _Entry
layer_norm: _Entry
matmul: _Entry
packed_attention: _Entry
paged_attention: _Entry
paged_gather: _Entry
quantize_fp8: _Entry
reduce: _Entry
rms_norm: _Entry
rope: _Entry
scaled_matmul: _Entry
softmax: _Entry
transpose: _Entry
unary: _Entry
