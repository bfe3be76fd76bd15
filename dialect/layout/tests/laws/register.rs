//! The laws of register layouts.

use mgpu_layout::{Host, LaneBit, Layout, LayoutError, flatten, unflatten};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    samples::{any_layout, coordinates, regrouped, row_major, shape, slots},
    seeded,
};

/// The elements that the owners hold, sorted.
fn owned(layout: &Layout) -> Vec<Vec<i64>> {
    let owners = slots(layout).into_iter().filter(|(lane, ..)| lane & layout.copy_mask() == 0);
    let mut owned: Vec<_> = owners.map(|(.., at)| at).collect();
    owned.sort();
    owned
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_element_has_one_owner(layout in any_layout()) {
        prop_assert_eq!(owned(&layout), coordinates(layout.shape()));
    }

    #[test]
    fn registers_are_counted_and_found(layout in any_layout()) {
        let registers = layout.registers();
        prop_assert_eq!(layout.register_count(), registers.offsets().count() as i64);
        for (register, offset) in registers.offsets().enumerate() {
            prop_assert_eq!(registers.find(&offset), Some(register));
        }
    }

    #[test]
    fn locate_undoes_lane_origin(layout in any_layout()) {
        let registers = layout.registers();
        for (lane, register, at) in slots(&layout).into_iter().step_by(7) {
            let offset = registers.offset(register);
            let sum: Vec<_> = layout.lane_origin(&Host, lane).iter().zip(&offset).map(|(a, b)| a + b).collect();
            prop_assert_eq!(&sum, &at);
            prop_assert_eq!(layout.locate(&Host, &at), (lane & !layout.copy_mask(), offset));
        }
    }

    #[test]
    fn reshaping_keeps_each_slot(layout in any_layout(), choices in vec(0..64usize, 1..6)) {
        let flat = |layout: &Layout| -> Vec<_> {
            slots(layout).into_iter().map(|(lane, r, at)| (lane, r, row_major(layout.shape(), &at))).collect()
        };
        let with_unit = [&[1], layout.shape(), &[1]].concat();
        for shape in [regrouped(layout.shape(), &choices), with_unit] {
            if let Some(reshaped) = layout.reshaped(&shape) {
                prop_assert_eq!(flat(&reshaped), flat(&layout), "{:?}", reshaped);
            }
        }
    }

    #[test]
    fn coalesced_layouts_are_valid_and_keep_their_runs(
        shape in shape(), turn in 0..3usize, run in select(&[1i64, 2, 4, 16]), segment in select(&[1i64, 8, 64]),
    ) {
        let order: Vec<_> = (0..shape.len()).map(|dim| (dim + turn) % shape.len()).collect();
        let layout = Layout::coalesced(&shape, &order, run, segment);
        prop_assert_eq!(Layout::new(&shape, layout.bits()), Ok(layout.clone()));
        prop_assert_eq!(layout.lanes(), 128);
        if let Some(&dense) = order.first() {
            prop_assert!(layout.weights(dense).first().is_none_or(|&weight| weight == run));
        }
    }

    #[test]
    fn flatten_and_unflatten_are_row_major(shape in shape()) {
        for (position, at) in (0..).zip(coordinates(&shape)) {
            prop_assert_eq!(flatten(&Host, &shape, &at), position);
            prop_assert_eq!(unflatten(&Host, &shape, position), at);
        }
    }
}

#[test]
fn usual_shapes_cost_no_padding() {
    for shape in [&[64, 96][..], &[128, 192], &[768], &[3, 128], &[128, 3], &[5, 16, 24]] {
        assert_eq!(Layout::default_for(shape).register_count() * 128, shape.iter().product::<i64>(), "{shape:?}");
    }
}

#[test]
fn strided_follows_its_formula() {
    for (count, v) in [(128, 1), (1024, 4), (768, 3), (768, 2), (4096, 16)] {
        let flat = Layout::strided(count, v).unwrap();
        for layout in [flat.reshaped(&[2, count / 2]).unwrap_or(flat.clone()), flat] {
            let slots = slots(&layout);
            assert_eq!(slots.len() as i64, count);
            for (lane, register, at) in slots {
                let e = row_major(layout.shape(), &at);
                assert_eq!((lane, register as i64), (e / v % 128, e / (128 * v) * v + e % v), "{layout:?}");
            }
        }
    }
}

#[test]
fn wgmma_follows_its_formula() {
    for (rows, columns) in [(64, 8), (64, 24), (192, 16)] {
        let layout = Layout::wgmma(&[rows, columns]).unwrap();
        let order: Vec<_> = Layout::wgmma_order(rows, columns).collect();
        for at in coordinates(&[rows, columns]) {
            let (r, c, (lane, offset)) = (at[0], at[1], layout.locate(&Host, &at));
            assert_eq!(lane, r % 64 / 16 * 32 + r % 8 * 4 + c % 8 / 2);
            assert_eq!(offset, order[(r / 64 * (columns / 2) + c / 8 * 4 + r / 8 % 2 * 2 + c % 2) as usize]);
        }
    }
}

#[test]
fn bits_that_overlap_are_refused() {
    let along = |weights: [i64; 2]| Layout::new(&[64], &weights.map(|weight| Some(LaneBit { dim: 0, weight })));
    for weights in [[1, 1], [1, 3], [2, 6], [0, 4], [-1, 4]] {
        assert_eq!(along(weights), Err(LayoutError::Overlap(0)), "{weights:?}");
    }
    assert_eq!(Layout::new(&[64], &[Some(LaneBit { dim: 1, weight: 1 })]), Err(LayoutError::NoSuchDim(1)));
}
