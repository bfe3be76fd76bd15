mod bind;
mod facts;
mod file;
mod launch;
mod scalar;
mod tensor_map;

use mgpu_artifact::{Arg, ArrayArg, ArrayParam, Element, Param, Signature, SourceLocation};
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        max_global_rejects: cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn location() -> SourceLocation {
    SourceLocation { file: "k.mlir".into(), line: 3, column: 7 }
}

fn signature(params: impl IntoIterator<Item = ArrayParam>) -> Signature {
    let params = params.into_iter().map(Param::Array).collect();
    Signature::new("k".into(), location(), params, 128)
}

fn changed(mut array: ArrayParam, change: impl FnOnce(&mut ArrayParam)) -> ArrayParam {
    change(&mut array);
    array
}

/// A read-only f32 array that leaves everything open.
fn open(rank: usize) -> ArrayParam {
    changed(written(rank), |array| array.written = false)
}

fn written(rank: usize) -> ArrayParam {
    ArrayParam::new(Element::F32, vec![None; rank], vec![None; rank])
}

/// `memref<?x?xf32>`.
fn matrix() -> ArrayParam {
    changed(open(2), |array| (array.strides[1], array.offset, array.row_major) = (Some(1), Some(0), true))
}

fn floats<'a>(address: u64, extents: &'a [i64], strides: &'a [i64]) -> Arg<'a> {
    ArrayArg { element: Element::F32, address, extents, strides }.into()
}
