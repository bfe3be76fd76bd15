"""What saving keeps, and what loading refuses."""

import errno
from pathlib import Path

import mgpu
import pytest
from programs import shift_source


def test_no_output_replaces_a_source(tmp_path: Path) -> None:
    source = tmp_path / "k.mlir"
    source.write_text(shift_source("f32"))
    with pytest.raises(FileExistsError, match="would replace MLIR source"):
        mgpu.load(source).save(source)
    with pytest.raises(FileExistsError, match="would replace MLIR source"), mgpu.Profiler(source):
        pass
    assert source.read_text() == shift_source("f32")


def test_load_stops_at_the_limit(tmp_path: Path) -> None:
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(1 << 36)
    for path in tmp_path / "weights", "/dev/zero":
        with pytest.raises(mgpu.CompileError, match="limit of 256 MiB"):
            mgpu.load(path)


def test_an_unreadable_file_has_its_errno(tmp_path: Path) -> None:
    with pytest.raises(IsADirectoryError) as raised:
        mgpu.load(tmp_path)
    assert (raised.value.errno, raised.value.filename) == (errno.EISDIR, str(tmp_path))
