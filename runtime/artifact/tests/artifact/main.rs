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

/// A read-only f32 array that leaves everything open.
fn open(rank: usize) -> ArrayParam {
    let (extents, strides) = (vec![None; rank], vec![None; rank]);
    ArrayParam { element: Element::F32, extents, strides, offset: None, row_major: false, read: true, written: false }
}

fn written(rank: usize) -> ArrayParam {
    ArrayParam { written: true, ..open(rank) }
}

/// `memref<?x?xf32>`.
fn matrix() -> ArrayParam {
    ArrayParam { strides: vec![None, Some(1)], offset: Some(0), row_major: true, ..open(2) }
}

fn floats<'a>(address: u64, extents: &'a [i64], strides: &'a [i64]) -> Arg<'a> {
    ArrayArg { element: Element::F32, address, extents, strides }.into()
}
