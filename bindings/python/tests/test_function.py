"""The decorator: kinds of calls, stale traces, and the lines that errors name."""

import copy
import dataclasses
import inspect
import math
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mgpu
import mgpu.language as ml
import numpy as np
import pytest
from mgpu.language import _formulas

FACTOR = 2
X = np.ones(8, np.float32)


@mgpu.kernel
def scale(x, factor=3.0, bias=None, *, tile=4):
    out = ml.output_like(x)
    i = ml.grid(x.tiles(0, tile))
    v = x.padded(0)[i] * factor
    out.clipped()[i] = v if bias is None else v + bias.padded(0)[i]
    return out


def constant_of(read):
    """A kernel that stores what `read` gives while it is traced."""

    @mgpu.kernel
    def store(x):
        x[...] = read()

    return lambda: (store(x := np.zeros(1, np.float32)), x[0])[1]


def test_arguments_by_position_by_keyword_and_by_default():
    assert scale(X)[0] == 3 and scale(X, 5)[0] == 5 and scale(X, np.float32(0.5))[0] == 0.5
    assert scale(bias=X, x=X, tile=16)[7] == 4 and scale(X, factor=2.0, bias=None)[0] == 2
    assert list(inspect.signature(scale).parameters) == ["x", "factor", "bias", "tile"]
    with pytest.raises(TypeError, match="scale.*'x'"):
        scale()


def test_one_trace_serves_all_lengths_strides_and_numbers(monkeypatch):
    traces, trace = [], mgpu.Function._trace
    monkeypatch.setattr(mgpu.Function, "_trace", lambda *args: traces.append(1) or trace(*args))
    fresh = mgpu.kernel(scale.__wrapped__)
    for x, factor in (X, 1.0), (X[::-3], 2.0), (X[:0], 3.0):
        assert (fresh(x, factor) == x * factor).all()
    assert len(traces) == 1
    for x, tile in (X, 2), (X.astype(np.float16), 2), (X, 2), (X, 3):
        fresh(x, 1.0, tile=tile)
    assert len(traces) == 4


def test_constants_that_python_calls_equal_are_told_apart():
    store = mgpu.kernel(lambda x, *, number: x.store(math.copysign(1, number[0]) + isinstance(number[0], bool)))
    for number, expected in (0.0, 1), (-0.0, -1), (False, 2), (0, 1):
        store(x := np.zeros(1), number=(number,))
        assert x[0] == expected


def test_a_changed_global_or_closure_is_traced_again(monkeypatch):
    bias = 10
    run = constant_of(lambda: FACTOR + bias)
    assert run() == 12
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert run() == 13
    bias = 20
    assert run() == 23


def test_changed_objects_are_traced_again(monkeypatch):
    @dataclasses.dataclass(slots=True)
    class Settings:
        sizes: list

        def first(self):
            return self.sizes[0]

    def helper(shift=0):
        return shift

    settings, table, numbers, module = Settings([1]), {"a": {"b": 0}}, np.zeros(2), types.ModuleType("settings")
    module.level = 0
    run = constant_of(lambda: settings.first() + table["a"]["b"] + float(numbers[1]) + module.level + helper())
    changes = [
        lambda: settings.sizes.insert(0, 2),
        lambda: setattr(settings, "sizes", [3]),
        lambda: table["a"].update(b=1),
        lambda: numbers.fill(1),
        lambda: setattr(module, "level", 1),
        lambda: setattr(helper, "__defaults__", (1,)),
        lambda: setattr(helper, "__code__", (lambda shift: shift + 1).__code__),
        lambda: setattr(Settings, "first", lambda self: 4),
    ]
    assert run() == 1
    for expected, change in enumerate(changes, 2):
        change()
        assert run() == expected


def test_the_environment_and_hidden_state_are_read_again(monkeypatch):
    import os

    for read in lambda: int(os.environ["LEVEL"]), lambda: int(os.getenv("LEVEL")):
        run = constant_of(read)
        for level in 1, 2:
            monkeypatch.setenv("LEVEL", str(level))
            assert run() == level
    counter = iter(range(100))
    run = constant_of(lambda: next(counter))
    assert run() < run()


def test_a_constant_that_changes_in_place_is_traced_again():
    store, options = mgpu.kernel(lambda x, *, options: x.store(options["value"])), {"value": 1}
    store(x := np.zeros(1), options=options)
    options["value"] = 2
    store(x, options={"value": 2})
    assert x[0] == 2


def test_a_changed_kernel_that_is_inlined_is_traced_again():
    step = 1
    inner = mgpu.kernel(lambda x: x.store(x + step))
    outer = mgpu.kernel(lambda x: [inner(x), inner(x)][0])
    outer(x := np.zeros(1))
    step = 10
    outer(x)
    assert x[0] == 22


def test_checks_and_static_sizes_hold_for_each_call():
    @mgpu.kernel
    def halves(x, count):
        ml.check(x.shape[0] % 2 == 0, "the length is even")
        ml.check(x[0] >= 0, "the first is not negative")
        x[0] = sum(range(ml.static(count))) + ml.static(x.shape[0] // 2)

    for length, count, expected in (4, 3, 5), (6, 3, 6), (4, 4, 8):
        halves(x := np.zeros(length), count)
        assert x[0] == expected
    with pytest.raises(mgpu.ArgumentError, match="test_function.py.*the length is even"):
        halves(np.zeros(5), 3)
    with pytest.raises(mgpu.Fault, match="the first is not negative"):
        halves(-np.ones(4), 3)


@pytest.mark.parametrize("name", _formulas.OPERATIONS)
def test_the_host_computes_sizes_as_python_and_the_gpu_do(name):
    traced = {"cdiv": ml.cdiv, "min": ml.minimum, "max": ml.maximum}.get(name, _formulas.OPERATIONS[name])

    @mgpu.kernel
    def size(x, a, b):
        x[0] = result = traced(a, b).astype(ml.index) + 50
        return ml.output(result, x.dtype)

    for a, b in (7, 2), (-7, 2), (7, -2), (-6, -2), (3, 3):
        assert len(size(x := np.zeros(1, int), a, b)) == x[0] == _formulas.OPERATIONS[name](a, b) + 50


def test_the_grid_is_declared_or_given():
    given = mgpu.kernel(lambda x: x[ml.block_id()].store(ml.grid_dim()))
    given(x := np.zeros(4), grid=3)
    assert x.tolist() == [3, 3, 3, 0]
    with pytest.raises(mgpu.ArgumentError, match="needs a grid"):
        given(x)
    with pytest.raises(mgpu.ArgumentError, match="own grid"):
        scale(X, grid=1)


MISTAKES = {
    "`when`": lambda x: 1 if x[0] > 0 else 2,
    "`for_each`": lambda x: [i for i in range(x.shape[0])],
    "`fold`": lambda x: [tile for tile in x.tiles(0, 4)],
    "is an index, and no number": lambda x: x[x.tiles(0, 4)[0] * 4],
    "broadcast": lambda x: ml.zeros(3) + ml.zeros(4),
    "300 does not fit uint8": lambda x: ml.zeros(3, ml.uint8) + 300,
    "cannot capture an array": lambda x: x + X,
    "NumPy cannot": lambda x: np.sum([x[0], x[1]]),
    "returns whole arrays": lambda x: x.sum(),
    "in the place of": lambda x: ml.fold(3, 0)(lambda i, total: total + x[i]),
    "known before the kernel starts": lambda x: ml.zeros(x[0].astype(ml.int32)),
    "`astype`": lambda x: ml.alloc(8, ml.int32).store(x),
    "never given a body": lambda x: [ml.when(x[0] > 0), x.store(1)][1],
    "it is a decorator": lambda x: [i for i in ml.for_each(3)],
    "looks like a count": lambda x: ml.random.uniform(0, 8),
    "drawn at positions": lambda x: ml.random.normal(0, x.shape[0]),
    "cannot apply `hypot`": lambda x: np.hypot(x, x),
    "no element type": lambda x: x.astype("complex64"),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_names_its_line_and_a_way_out(words):
    with pytest.raises(mgpu.CompileError, match=words) as caught:
        mgpu.kernel(MISTAKES[words])(X.copy())
    (diagnostic,) = caught.value.diagnostics
    assert (diagnostic.file, diagnostic.line) == (__file__, MISTAKES[words].__code__.co_firstlineno)
    assert diagnostic.help and f'"{words}": lambda' in str(caught.value)
    assert scale(X)[0] == 3


def test_a_value_stays_in_its_region_and_its_kernel():
    def escape(x):
        ml.for_each(2)(lambda i: kept.append(x[i] + 1))
        x[0] = kept[0]

    kept = []
    with pytest.raises(mgpu.CompileError, match="outside"):
        mgpu.kernel(escape)(X.copy())
    with pytest.raises(mgpu.CompileError, match="another kernel"):
        mgpu.kernel(lambda x: x.store(kept[0]))(X.copy())


def test_an_error_in_a_body_is_the_author_s_own():
    with pytest.raises(ZeroDivisionError):
        mgpu.kernel(lambda x: ml.for_each(2)(lambda i: 1 / 0))(X)


def test_faults_findings_remarks_and_ranges_name_their_lines():
    def source(place):
        return Path(place.file).read_text().splitlines()[place.line - 1].strip()

    @mgpu.kernel
    def work(x, shift):
        with ml.profile("the store"):
            x[ml.grid(2) * shift] = ml.block_id()

    for shift, words in (9, "out of bounds"), (0, "race"):
        with pytest.raises(mgpu.Fault, match=words) as caught:
            work(X.copy(), shift)
        assert source(caught.value).startswith("x[ml.grid(2)")
    with mgpu.Profiler() as profiler:
        work(X.copy(), 1)
    line = f"test_function.py:{caught.value.line - 1}"
    assert f"the store ({line})" in str(profiler) and line in profiler.to_json()

    @mgpu.kernel
    def square(a, out):
        out[...] = ml.fold(a.tiles(1, 64), ml.zeros((64, 64)))(lambda k, total: total + a[:, k] @ a[:, k].T)

    remarks = square.remarks(np.zeros((64, 257), np.float16), np.zeros((64, 64), np.float32))
    assert any("TMA" in remark.message and source(remark).startswith("out[...]") for remark in remarks)
    assert "test_function.py" in work.ptx(X, 1)


def test_a_read_only_array_is_refused_by_its_name():
    with pytest.raises(mgpu.ArgumentError, match="`target`.*read-only"):
        mgpu.kernel(lambda target: target.store(1))(np.broadcast_to(X, 8))


def test_copies_and_pickles(monkeypatch):
    assert copy.deepcopy([scale])[0] is scale and pickle.loads(pickle.dumps(scale)) is scale
    assert pickle.loads(pickle.dumps(mgpu.kernel(scale.__wrapped__, approximate=True)))._options["approximate"]
    monkeypatch.setattr(sys.modules[__name__], "scale", scale.__wrapped__)
    assert pickle.loads(pickle.dumps(mgpu.kernel(scale, approximate=True)))(X)[0] == 3


def test_the_decorator_takes_a_target():
    assert ".target sm_120a" in mgpu.kernel(scale.__wrapped__, target="sm_120a").ptx(X)


def test_threads_trace_at_once():
    fresh = mgpu.kernel(scale.__wrapped__)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda tile: fresh(X, tile=tile).sum(), [1, 2, 3, 4] * 2)) == [24] * 8


def test_the_traced_text_compiles():
    mgpu.compile(scale.mlir(X, 2.0)).kernel(X, 2.0, out := np.zeros_like(X), grid=2)
    assert (out == 2).all()


def test_on_tensors(torch, device):
    out = scale(torch.ones(9, device=device, dtype=torch.bfloat16)[::2], 2.0)
    assert (out.device.type, out.dtype, out.tolist()) == (device, torch.bfloat16, [2] * 5)
    with pytest.raises(mgpu.ArgumentError, match="requires grad"):
        scale(torch.ones(3, device=device, requires_grad=True))


def test_under_jax(jax):
    x = jax.numpy.arange(12.0).reshape(2, 6)
    assert (jax.jit(jax.vmap(scale, (0, None)))(x, 2.0) == 2 * x).all()
    assert (scale(x[0], bias=x[1]) == 3 * x[0] + x[1]).all()
    assert (mgpu.kernel(lambda x: x[0].store(7))(x)[0] == 7).all() and x[0, 0] == 0
    assert ".entry" in scale.ptx(x[0])


def test_attributes_that_are_read_by_a_computed_name_are_read_again():
    module, name = types.ModuleType("settings"), "level"
    for read in (
        lambda: getattr(module, name + "1", 0),
        lambda: vars(module).get(name + "1", 0),
        lambda: module.level1 if hasattr(module, "level1") else 0,
    ):
        run = constant_of(read)
        assert run() == 0
        for module.level1 in 1, 2:
            assert run() == module.level1
        del module.level1


def test_settings_of_pytorch_are_read_again(torch, monkeypatch):
    traces, trace = [], mgpu.Function._trace
    monkeypatch.setattr(mgpu.Function, "_trace", lambda *args: traces.append(1) or trace(*args))
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    run = constant_of(lambda: torch.get_default_dtype().itemsize + torch.backends.cuda.matmul.allow_tf32)
    other, opaque = constant_of(lambda: int(cudnn.benchmark)), constant_of(lambda: torch.is_autocast_enabled("cpu") + 0)
    assert (run(), run(), other(), other(), len(traces), opaque()) == (4, 4, 0, 0, 2, 0)
    try:
        matmul.allow_tf32 = cudnn.benchmark = True
        with torch.autocast("cpu"):
            assert (run(), other(), opaque()) == (5, 1, 1)
        torch.set_default_dtype(torch.float64)
        assert run() == 9
    finally:
        matmul.allow_tf32 = cudnn.benchmark = False
        torch.set_default_dtype(torch.float32)


def test_settings_of_jax_are_read_again(jax):
    runs = [
        constant_of(lambda: 8 if jax.config.jax_enable_x64 else 4),
        constant_of(lambda: jax.dtypes.canonicalize_dtype(float).itemsize),
    ]
    for is_wide in False, True:
        with jax.enable_x64(is_wide):
            assert [run() for run in runs] == [8 if is_wide else 4] * 2


def test_a_body_rebinds_no_outer_name():
    def flag(x):
        number = 1.0

        def change():
            nonlocal number
            number = 2.0

        ml.when(x[0] > 100)(lambda: change())
        x[0] = number

    def counter(x):
        @ml.for_each(x.shape[0])
        def _(i):
            global COUNT
            COUNT = 1

    for function, name in (flag, "number"), (counter, "COUNT"):
        with pytest.raises(mgpu.CompileError, match=f"rebinds `{name}`"):
            mgpu.kernel(function)(X.copy())


def test_a_branch_is_no_with_block():
    def branch(x):
        with ml.when(x[0] > 0):
            x[0] = 1

    with pytest.raises(mgpu.CompileError, match="it is a decorator"):
        mgpu.kernel(branch)(X.copy())


def test_triton_s_names_lead_to_ours():
    with pytest.raises(AttributeError, match="use `a @ b`"):
        _ = ml.dot
    with pytest.raises(TypeError, match="grid="):
        scale[(1,)](X)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_the_simulator_poisons_an_output(request, library):
    @mgpu.kernel
    def totals(x):
        outputs = ml.output(3, ml.float32), ml.output(3, ml.int32), ml.output(3, ml.int32, zeroed=True)
        for output in outputs:
            output.atomic("add", 1)
        return outputs

    module = np if library == "numpy" else request.getfixturevalue(library)
    if library == "jax" and module.default_backend() != "cpu":
        pytest.skip("JAX runs on a GPU")
    floats, integers, zeroed = map(np.asarray, totals(getattr(module, "numpy", module).ones(1)))
    assert np.isnan(floats).all() and (integers < -(2**30)).all() and (zeroed == 1).all()


def test_a_number_that_jax_traces_is_named(jax):
    with pytest.raises(mgpu.CompileError, match="`tile` is traced by JAX.*static_argnames"):
        jax.jit(scale)(X, tile=4)
    assert jax.jit(scale, static_argnames="tile")(X, tile=4)[0] == 3
