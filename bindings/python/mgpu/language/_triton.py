"""What to write for the names of `triton.language` that this language lacks."""

from typing import NoReturn

_INSTEAD = {
    "program_id": "`ml.grid(...)` or `ml.block_id(axis)`",
    "num_programs": "`ml.grid_dim(axis)`",
    "constexpr": "a keyword-only parameter",
    "load": "`x[i]` or `x.padded(fill)[i]`",
    "store": "`y[i] = v` or `y.clipped()[i] = v`",
    "atomic_add": '`y[i].atomic("add", v)`',
    "dot": "`a @ b`",
    "trans": "`x.T`",
    "cast": "`x.astype(dtype)`",
    "range": "`ml.for_each` or `ml.fold`",
    "static_range": "Python's `range`",
    "associative_scan": "`ml.scan`",
    "rand": "`ml.random.uniform`",
    "device_print": "`ml.print`",
    "device_assert": "`ml.check`",
}


def missing(name: str) -> NoReturn:
    way_out = f": use {_INSTEAD[name]}" if name in _INSTEAD else ""
    raise AttributeError(f"module 'mgpu.language' has no attribute {name!r}{way_out}")
