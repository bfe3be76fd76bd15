//! Plans and staging buffers deliver every element.

use std::collections::HashMap;

use mgpu_layout::{Axis, Host, Layout, Mapping, Plan, Staging, Swizzle, Width, wavefronts};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{
    samples::{coordinates, element, is_within, layout, recipe, regrouped, row_major, shape, slots},
    seeded,
};

#[derive(Clone, Debug)]
struct Move {
    from: Layout,
    to: Layout,
    mapping: Mapping,
}

impl Move {
    /// The source of a target element, unless that lies outside.
    fn source(&self, all: &[Vec<i64>], target: &[i64]) -> Option<Vec<i64>> {
        let source = match &self.mapping {
            Mapping::Flat => all[row_major(self.to.shape(), target) as usize].clone(),
            Mapping::Axes(axes) => axes.iter().map(|x| x.offset + x.from.map_or(0, |dim| target[dim])).collect(),
        };
        is_within(self.from.shape(), &source).then_some(source)
    }
}

/// A change of layout, a reshape, a transpose, a slice, an extraction or a broadcast. Half keep their lane bits where
/// they can, since random layouts nearly always need shared memory.
fn any_move() -> impl Strategy<Value = Move> {
    let choices = (0..6, vec(0..64usize, 3..6), select(&[-16i64, -4, -1, 1, 2, 8, 32]), 0..4);
    (shape(), recipe(), recipe(), choices).prop_map(|(shape, first, second, (kind, choices, offset, related))| {
        let (from, rank) = (layout(&shape, &first), shape.len());
        let mut axes: Vec<_> = (0..rank).map(|dim| Axis { from: Some(dim), offset: 0 }).collect();
        let mut to = shape.clone();
        match kind {
            1 => to = regrouped(&shape, &choices),
            2 => {
                to.reverse();
                axes.reverse();
            }
            3 if rank > 0 => {
                (axes[choices[0] % rank].offset, to[choices[0] % rank]) = (offset, choices[1] as i64 / 4 + 1)
            }
            4 if rank > 0 => {
                axes[rank - 1] = Axis { from: None, offset: choices[0] as i64 % to.pop().unwrap() };
            }
            5 => to.push(3),
            _ => {}
        }
        let kept = if kind == 1 { from.reshaped(&to) } else { Some(from.moved(&to, |dim| axes[dim].from)) };
        let to = match kept.filter(|_| related < 3) {
            Some(kept) => {
                let mut bits = kept.bits().to_vec();
                bits.swap(0, if related == 0 { choices[2] % 5 } else { 0 });
                Layout::new(&to, &bits).unwrap()
            }
            None => layout(&to, &second),
        };
        Move { from, to, mapping: if kind == 1 { Mapping::Flat } else { Mapping::Axes(axes) } }
    })
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn a_plan_finds_each_element_among_its_candidates(case in any_move()) {
        let (candidates, reach) = match Plan::between(&case.from, &case.to, &case.mapping) {
            Plan::WithinLanes(candidates) => (candidates, 1),
            Plan::Shuffle(candidates) => (candidates, 32),
            Plan::ThroughShared => return Ok(()),
        };
        let (all, registers) = (coordinates(case.from.shape()), case.from.registers());
        for (lane, register, target) in slots(&case.to).into_iter().step_by(3) {
            let Some(source) = case.source(&all, &target) else { continue };
            let holds = |&r: &usize| {
                let offset = registers.offset(r);
                let mut lanes = (lane / reach * reach..).take(reach as usize);
                lanes.any(|lane| element(&case.from, lane, &offset).as_ref() == Some(&source))
            };
            prop_assert!(candidates[register].iter().any(holds), "lane {}, element {:?}", lane, target);
        }
    }

    #[test]
    fn staging_gives_back_what_was_written(case in any_move(), size in select(&[1i64, 2, 4, 8])) {
        let (Move { from, to, mapping }, all) = (&case, coordinates(case.from.shape()));
        let staging = Staging::between(from, to, mapping, size);
        let is_needed = |at: &[i64]| match mapping {
            Mapping::Axes(axes) => axes.iter().zip(at).all(|(axis, &c)| axis.from.is_some() || c == axis.offset),
            Mapping::Flat => true,
        };
        // The address of each element that is moved, by the accesses of each owner.
        let places = |layout: &Layout, width: Width, source: &dyn Fn(Vec<i64>) -> Option<Vec<i64>>| {
            let (registers, mut places) = (layout.registers(), Vec::new());
            for chunk in width.chunks(layout) {
                for lane in (0..128).filter(|lane| lane & layout.copy_mask() == 0) {
                    let at = |offset: &[i64]| element(layout, lane, offset).and_then(source);
                    let first = at(&chunk.offset).map(|first| staging.offset(&Host, &first));
                    assert!(first.is_none_or(|first| first % (chunk.registers.len() as i64 * size) == 0));
                    for (i, &register) in (0..).zip(&chunk.registers) {
                        let at = at(&registers.offset(register));
                        assert_eq!(at.is_some(), first.is_some());
                        places.extend(first.map(|first| first + i * size).zip(at));
                    }
                }
            }
            places
        };
        let written = places(from, staging.write, &|at| is_needed(&at).then_some(at));
        let memory: HashMap<_, _> = written.into_iter().collect();
        prop_assert!(memory.keys().all(|offset| (0..(staging.bytes + 127) / 128 * 128).contains(offset)));
        for (offset, at) in places(to, staging.read, &|at| case.source(&all, &at)) {
            prop_assert_eq!(memory.get(&offset), Some(&at));
        }
    }
}

#[test]
fn the_cheapest_plan_is_taken() {
    let plan = |from, to| Plan::between(from, to, &Mapping::identity(1));
    let (by_one, by_four) = (Layout::strided(512, 1).unwrap(), Layout::strided(512, 4).unwrap());
    let (everywhere, mut bits) = (Layout::replicated(&[512], 7), by_four.bits().to_vec());
    bits.swap(0, 4);
    let swapped = Layout::new(&[512], &bits).unwrap();
    let own: Vec<_> = (0..4).map(|register| vec![register]).collect();
    assert_eq!(plan(&by_four, &by_four), Plan::WithinLanes(own.clone()));
    assert_eq!(plan(&by_four, &swapped), Plan::Shuffle(own));
    assert_eq!(plan(&by_four, &by_one), Plan::ThroughShared);
    assert_eq!(plan(&by_four, &everywhere), Plan::ThroughShared);
}

#[test]
fn transposes_have_no_bank_conflicts() {
    let mut conflicts = Vec::new();
    for (shape, size) in
        [[32, 32], [64, 64], [64, 128], [128, 64]].into_iter().flat_map(|s| [1, 2, 4, 8].map(|n| (s, n)))
    {
        let run = (16 / size).min(shape[0] * shape[1] / 128);
        let (rows, columns) =
            (Layout::coalesced(&shape, &[1, 0], run, 64 / size), Layout::coalesced(&shape, &[0, 1], run, 64 / size));
        let staging = Staging::between(&rows, &columns, &Mapping::identity(2), size);
        for (layout, width) in [(&rows, staging.write), (&columns, staging.read)] {
            let passes = width.chunks(layout).into_iter().flat_map(|chunk| {
                let offset = |lane| staging.offset(&Host, &element(layout, lane, &chunk.offset).unwrap());
                let offsets: Vec<_> = (0..128).map(offset).collect();
                offsets.chunks(32).map(|warp| wavefronts(warp, width.elements * size)).collect::<Vec<_>>()
            });
            let (most, least) = (passes.max().unwrap(), (width.elements * size / 4).max(1));
            conflicts.extend((most > least).then(|| format!("{shape:?} of {size} bytes: {most} passes for {least}")));
        }
    }
    assert_eq!(conflicts, [""; 0]);
}

#[test]
fn wavefronts_count_distinct_words_in_a_bank() {
    let passes = |stride: i64, width| wavefronts(&(0..32).map(|lane| lane * stride).collect::<Vec<_>>(), width);
    assert_eq!(
        [passes(0, 4), passes(1, 1), passes(4, 4), passes(8, 4), passes(128, 4), passes(132, 4)],
        [1, 1, 1, 2, 32, 1]
    );
    assert_eq!([passes(16, 16), passes(128, 16)], [4, 32]);
}

#[test]
fn a_swizzle_permutes_whole_units_within_each_line() {
    for (unit, period) in [(4, 128), (16, 128), (16, 1024), (64, 256)] {
        let swizzle = Swizzle::new(unit, period).unwrap();
        for offset in 0..8192 {
            let moved = swizzle.apply(&Host, offset);
            assert_eq!((moved / 128, moved % unit, swizzle.apply(&Host, moved)), (offset / 128, offset % unit, offset));
        }
    }
    assert_eq!(Swizzle::new(16, 128).unwrap().apply(&Host, 128), 144);
}
