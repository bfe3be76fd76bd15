//! Tilings and TMA's boxes, against the hardware's rules as its manual gives them.

use mgpu_layout::{
    Abstract, Chain, Host, Known, PanelLayout, Step, TensorDim, TmaCopy, TmaPlan, box_corners, unflatten,
};
use proptest::{prelude::*, sample::select};

use crate::seeded;

/// A swizzle of 32, 64 or 128 bytes xors the 1, 2 or 3 bits from bit 4 with those from bit 7.
fn swizzled(address: i64, width: i64) -> i64 {
    let bits = [0, 32, 64, 128].iter().position(|&known| known == width).unwrap();
    (0..bits).fold(address, |result, bit| result ^ (address >> (7 + bit) & 1) << (4 + bit))
}

fn coordinates(shape: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    (0..shape.iter().product()).map(|number| unflatten(&Host, shape, number))
}

prop_compose! {
    fn tiling()(
        panel in select(&[0i64, 16, 32, 64, 128]),
        size in select(&[1i64, 2, 4, 8]),
        (depth, groups, panels) in (1..3i64, select(&[1i64, 2, 3, 33]), 1..4i64),
    ) -> PanelLayout {
        let columns = panels * if panel == 0 { 128 } else { panel } / size;
        PanelLayout::new(&[depth, 8 * groups, columns], 8 * size, panel).unwrap()
    }
}

/// Where TMA puts each element of a part of a buffer, box by box; `None` if it takes no such copy.
fn delivered(tiling: &PanelLayout, start: &[i64], shape: &[i64], peers: i64) -> Option<Vec<(Vec<i64>, i64)>> {
    let mut chain = Chain::whole(&Vec::from_iter(tiling.shape.iter().map(|&extent| Known::from(extent))));
    for d in 0..3 {
        chain.step(&Abstract, d, Step::Slice { start: start[d].into(), step: 1.into(), length: shape[d].into() });
    }
    let tensor = [0, 1, 2].map(|d| TensorDim {
        extent: 1024.into(),
        stride: [1 << 20, 1 << 10, 1][d].into(),
        coordinate: 0.into(),
        view_dim: Some(d),
        may_start_outside: false,
        may_end_outside: false,
    });
    let (address, shared) = (0.into(), &chain.indexer);
    let plan = TmaCopy { shape, address, tensor: &tensor, tiling, shared, stores: false, peers }.plan().ok()?;
    let (order, multicast) = match plan {
        TmaPlan::Boxes { order, multicast } => (order, multicast),
        TmaPlan::Split { dim, at } => {
            let (mut first, mut second, mut later) = (shape.to_vec(), shape.to_vec(), start.to_vec());
            (first[dim], second[dim], later[dim]) = (at, shape[dim] - at, start[dim] + at);
            let first = delivered(tiling, start, &first, peers).expect("a split is of use");
            return Some([first, delivered(tiling, &later, &second, peers)?].concat());
        }
    };
    assert_eq!(Vec::from_iter(order.iter().map(|&(dim, _)| dim)), [2, 1, 0]);
    let box_shape = Vec::from_iter(order.iter().rev().map(|&(_, extent)| extent));
    let (row_bytes, corners) = (box_shape[2] * tiling.element_bits / 8, box_corners(shape, &box_shape));
    assert!(box_shape.iter().all(|extent| (1..=256).contains(extent)) && row_bytes % 16 == 0);
    assert!([0, row_bytes].contains(&tiling.swizzle_bytes()));
    assert!(!multicast || corners.len() as i64 % peers == 0);
    let sum = |a: &[i64], b: &[i64]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a + b));
    let mut places = Vec::new();
    for corner in corners.iter().map(|corner| sum(start, corner)) {
        let base = tiling.unswizzled(&Host, &corner);
        assert_eq!(base % 128, 0);
        let place = |number: i64| swizzled(base + number * tiling.element_bits / 8, tiling.swizzle_bytes());
        places.extend(coordinates(&box_shape).zip(0..).map(|(at, number)| (sum(&corner, &at), place(number))));
    }
    Some(places)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_tiling_gives_each_element_a_place_of_its_own(tiling in tiling()) {
        let mut offsets = Vec::from_iter(coordinates(&tiling.shape).map(|at| tiling.offset(&Host, &at)));
        offsets.sort_unstable();
        prop_assert!(offsets.iter().zip(0..).all(|(&offset, number)| offset == number * tiling.element_bits / 8));
    }

    #[test]
    fn a_tiling_has_the_hardware_swizzle(tiling in tiling()) {
        for at in coordinates(&tiling.shape) {
            let plain = tiling.unswizzled(&Host, &at);
            prop_assert_eq!(tiling.offset(&Host, &at), swizzled(plain, tiling.swizzle_bytes()));
        }
    }

    #[test]
    fn boxes_put_each_element_of_a_view_in_its_place_once(
        tiling in tiling(),
        cuts in [select(&[0i64, 0, 0, 1, 8, 16, 64]), select(&[0i64, 0, 0, 3, 8, 16, 32])],
        axes in [0..3usize, 0..3usize],
        peers in select(&[1i64, 2, 3, 4]),
    ) {
        let (mut start, mut shape) = (vec![0; 3], tiling.shape.clone());
        start[axes[0]] = cuts[0] % shape[axes[0]];
        shape[axes[0]] -= start[axes[0]];
        shape[axes[1]] -= cuts[1] % shape[axes[1]];
        let places = delivered(&tiling, &start, &shape, peers);
        prop_assert!(places.is_some() || shape != tiling.shape || shape[2] > 256, "a whole buffer is refused");
        if let Some(mut places) = places {
            places.sort_unstable();
            let inside = coordinates(&shape).map(|at| Vec::from_iter(at.iter().zip(&start).map(|(a, b)| a + b)));
            prop_assert!(places.into_iter().eq(inside.map(|at| (at.clone(), tiling.offset(&Host, &at)))));
        }
    }
}
