//! Wide accesses are aligned runs of neighbours, and cover each register once.

use mgpu_layout::{Geometry, Known, Width, WidthLimit};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    samples::{element, layout, recipe, shape},
    seeded,
};

fn geometry(shape: &[i64], element_bits: i64, address: i64, strides: &[i64]) -> Geometry {
    let strides = strides[..shape.len()].iter().map(|&stride| stride.into()).collect();
    let address = Known::ANY.congruent(address, 32);
    Geometry {
        shape: shape.to_vec(),
        element_bits,
        address,
        strides,
        gathered: vec![false; shape.len()],
        realigns_from: None,
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn chunks_are_aligned_runs_that_cover_each_register_once(
        shape in shape(),
        recipe in proptest::option::of(recipe()),
        bits in select(&[4i64, 8, 16, 32, 64]),
        address in select(&[0i64, 0, 0, 31, 31, 1, 2, 3, 8]),
        strides in vec(select(&[1i64, 1, -1, 0, 2, 6, 512, 512, -1024]), 3),
    ) {
        let geometry = geometry(&shape, bits, address, &strides);
        let layout = recipe.map_or_else(|| geometry.preferred_layout(), |recipe| layout(&shape, &recipe));
        let (chunks, registers) = (geometry.width_in(&layout).chunks(&layout), layout.registers());
        let mut covered: Vec<_> = chunks.iter().flat_map(|chunk| chunk.registers.clone()).collect();
        covered.sort_unstable();
        prop_assert_eq!(covered, (0..registers.count()).collect::<Vec<_>>());

        for (chunk, lane) in chunks.iter().flat_map(|chunk| (0..128).map(move |lane| (chunk, lane))) {
            let address_of = |offset: &[i64]| {
                let at = element(&layout, lane, offset)?;
                Some(address + at.iter().zip(&strides).map(|(c, stride)| c * stride).sum::<i64>())
            };
            let (first, count) = (address_of(&chunk.offset), chunk.registers.len() as i64);
            prop_assert!(count * bits <= 128 && first.is_none_or(|first| first % count == 0));
            for (i, &register) in (0..).zip(&chunk.registers) {
                prop_assert_eq!(address_of(&registers.offset(register)), first.map(|first| first + i));
            }
        }
    }
}

#[test]
fn the_width_is_the_most_that_memory_allows() {
    use WidthLimit::*;
    let cases = [
        (0, [64, 1], Width { dim: 1, elements: 8, reversed: false, limit: Hardware }),
        (0, [1, 64], Width { dim: 0, elements: 8, reversed: false, limit: Hardware }),
        (31, [64, -1], Width { dim: 1, elements: 8, reversed: true, limit: Hardware }),
        (4, [64, 1], Width { dim: 1, elements: 4, reversed: false, limit: Alignment }),
        (0, [66, 1], Width { dim: 1, elements: 2, reversed: false, limit: Stride(0) }),
        (0, [128, 2], Width { dim: 1, elements: 1, reversed: false, limit: NoUnitStride }),
    ];
    for (address, strides, width) in cases {
        let geometry = geometry(&[64, 64], 16, address, &strides);
        assert_eq!(geometry.width_in(&geometry.preferred_layout()), width, "{address} {strides:?}");
    }
}
