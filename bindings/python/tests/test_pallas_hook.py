"""Enabling the back end, its refusals, and JAX's transformations of its kernels."""

import subprocess
import sys
from importlib import metadata

import mgpu
import mgpu.pallas
import numpy as np
import pytest
from numpy.testing import assert_array_equal

jax = pytest.importorskip("jax")
from jax import numpy as jnp
from jax.experimental import pallas as pl

X = np.arange(60, dtype=np.float32).reshape(3, 20)


def square(x, **options):
    def body(x_ref, out_ref):
        out_ref[...] = x_ref[...] * x_ref[...]

    return pl.pallas_call(body, jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x)


def is_ours(function):
    try:
        return "mgpu" in jax.jit(function).lower(X).as_text()
    except ValueError:
        # JAX has no back end for a CPU.
        return False


def test_enabling_can_be_undone():
    mgpu.pallas.enable()
    with mgpu.pallas.enabled():
        assert is_ours(square)
    assert is_ours(square)
    assert not is_ours(lambda x: square(x, interpret=True))
    mgpu.pallas.disable()
    assert not is_ours(square)


def test_another_version_of_jax(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: "0.9.0")
    with pytest.raises(mgpu.Error, match=rf"supports JAX {mgpu.pallas.JAX_VERSIONS[0]}.* 0\.9\.0"):
        mgpu.pallas.enable()


def test_an_unsupported_primitive_is_named(pallas):
    def body(x_ref, out_ref):
        out_ref[...] = jnp.linalg.cholesky(x_ref[...])

    line = body.__code__.co_firstlineno + 1
    with pytest.raises(mgpu.CompileError, match=f"test_pallas_hook.py:{line}:.*`cholesky`"):
        pl.pallas_call(body, jax.ShapeDtypeStruct((3, 3), "float32"))(X[:, :3])


def test_vmap_and_custom_vjp(pallas):
    function = jax.custom_vjp(lambda x: square(x))
    function.defvjp(lambda x: (square(x), x), lambda x, gradient: (square(x + 1) * gradient,))
    assert_array_equal(jax.vmap(function, 1, 1)(X), X * X)
    assert_array_equal(jax.jit(jax.vmap(jax.grad(lambda x: function(x).sum())))(X), (X + 1) ** 2)


def test_export(pallas):
    stored = jax.export.export(jax.jit(square))(X)
    assert_array_equal(stored.call(X), X * X)


def test_shard_map_and_print():
    program = """
import jax, mgpu.pallas, numpy as np
from jax.experimental import pallas as pl
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
mgpu.pallas.enable()

def show(x_ref, _):
    pl.debug_print("sum {}", x_ref[...].sum())

mesh, spec = jax.sharding.Mesh(jax.devices(), "x"), jax.P("x")
call = jax.shard_map(lambda x: pl.pallas_call(show, x)(x), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
x = np.arange(8, dtype=np.int32)
call(x).block_until_ready()
jax.jit(lambda x: [pl.pallas_call(show, x)(x), x + 1][1])(x).block_until_ready()
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert sorted(output.splitlines()) == ["sum 22", "sum 28", "sum 6"]
