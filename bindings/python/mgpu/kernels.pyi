from mgpu._native import _Entry

argmax: _Entry
binary: _Entry
copy: _Entry
cumsum: _Entry
layer_norm: _Entry
paged_gather: _Entry
quantize_fp8: _Entry
reduce: _Entry
rms_norm: _Entry
rope: _Entry
softmax: _Entry
transpose: _Entry
unary: _Entry
