//! The body of an artefact, under a header that fits it. What opens must survive a round trip, and any call of it.

use fastrand::Rng;
use mgpu_artifact::{Arg, ArrayArg, Artifact, CompiledKernel, Facts, Grid, Param, Scalar};

use crate::findings::Verdict;
use crate::tokens;

/// The magic and the version.
const PREFIX_BYTES: usize = 12;
pub const FAMILIES: tokens::Families = &[
    "I1 I4 I8 I16 I32 I64 Index F8E4M3 F8E5M2 F16 BF16 F32 F64 F4E2M1 F8E8M0",
    "true false",
    "null 0 1 -1",
    "Equals MultipleOf",
    "Constant Word",
    "Add Sub Mul DivUnsigned RemUnsigned CeilDivUnsigned Div Rem FloorDiv CeilDiv Min Max ShiftLeft Less",
];

pub fn oracle(body: &[u8]) -> Verdict {
    let empty = Artifact::new(Vec::new()).map_err(|error| error.to_string())?.to_bytes();
    let (length, checksum) = (body.len() as u64, crc32fast::hash(body));
    // Once as a whole file with a damaged header, and once with the header mended.
    let _ = Artifact::from_bytes(&[&empty[..PREFIX_BYTES.min(body.len() % 16)], body].concat());
    let file = [&empty[..PREFIX_BYTES], &length.to_le_bytes(), &checksum.to_le_bytes(), body].concat();
    let Ok(artifact) = Artifact::from_bytes(&file) else { return Ok(false) };
    assert_eq!(Artifact::from_bytes(&artifact.to_bytes()).as_ref(), Ok(&artifact));
    let mut rng = Rng::with_seed(checksum.into());
    for kernel in artifact.kernels() {
        assert!(Facts::typical(&kernel.signature).describes(&kernel.signature));
        (0..4).for_each(|_| call(kernel, &mut rng));
    }
    Ok(true)
}

fn call(kernel: &CompiledKernel, rng: &mut Rng) {
    let signature = &kernel.signature;
    let layouts: Vec<_> = signature.params.iter().map(|param| layout(param, rng)).collect();
    let args = signature.params.iter().zip(&layouts).map(|(param, (extents, strides))| match param {
        Param::Scalar(element) => Arg::Scalar(Scalar::from_bits(*element, number(rng) as u64)),
        Param::Array(array) => {
            let address = (rng.u64(1..4) << 44).wrapping_add_signed(if rng.u8(..4) == 0 { number(rng) } else { 0 });
            Arg::Array(ArrayArg { element: array.element, address, extents, strides })
        }
        _ => unreachable!("a parameter is a scalar or an array"),
    });
    let Ok(call) = signature.bind(&args.collect::<Vec<_>>()) else { return };
    assert_eq!(call.words().len(), signature.word_count());
    assert!(call.satisfies(&call.facts()), "a call breaks its own facts");
    let variant = &kernel.variants[kernel.select(&call).expect("a general variant")];
    variant.tensor_maps.iter().for_each(|recipe| drop(recipe.evaluate(&call, 16)));
    let grid = Grid::new(&[16, 65536, 48]).expect("a grid within the limits");
    let geometry = variant.geometry(signature);
    if let Ok(parts) = geometry.parts(grid, 100) {
        let blocks = parts.map(|part| part.blocks.map(u64::from).iter().product::<u64>());
        let expected = if geometry.persistent { 100 * u64::from(geometry.cluster[0]) } else { grid.blocks() };
        assert_eq!(blocks.sum::<u64>(), expected);
    }
}

/// Extents and strides that the type allows, mostly dense.
fn layout(param: &Param, rng: &mut Rng) -> (Vec<i64>, Vec<i64>) {
    let Param::Array(array) = param else { return Default::default() };
    let extents: Vec<_> = array.extents.iter().map(|fixed| fixed.unwrap_or_else(|| number(rng))).collect();
    let stride = |(axis, fixed): (usize, &Option<i64>)| {
        let dense = extents[axis + 1..].iter().fold(1, |count: i64, &extent| count.wrapping_mul(extent));
        fixed.unwrap_or_else(|| if array.row_major || rng.bool() { dense } else { number(rng) })
    };
    let strides = array.strides.iter().enumerate().map(stride).collect();
    (extents, strides)
}

fn number(rng: &mut Rng) -> i64 {
    tokens::number(rng).parse().unwrap_or(-1)
}
