//! A merged indexer means what its chain means, when that is applied one view at a time in 128 bits.

use mgpu_layout::{Chain, Host, Indexer, Misplaced, Step, Witness, reshape_groups};
use proptest::{collection::vec, prelude::*};

use crate::{
    samples::{coordinates, number, regrouped, row_major, shape},
    seeded,
};

#[derive(Clone, Copy, Debug)]
enum Link {
    Index(usize, Step<i64>),
    Swap(usize, usize),
}

/// A link, and the extents of its source.
type Applied = (Link, Vec<i64>);

fn links(number: impl Strategy<Value = i64> + 'static) -> impl Strategy<Value = Vec<Link>> {
    let number = number.boxed();
    let length = prop_oneof![4 => 0..12i64, 1 => number.clone()];
    let step = prop_oneof![
        1 => number.clone().prop_map(Step::At),
        5 => (number.clone(), number.clone(), length)
            .prop_map(|(start, step, length)| Step::Slice { start, step, length }),
        2 => (prop_oneof![0..2i64, number], 1..9i64).prop_map(|(number, extent)| Step::Tile { number, extent }),
    ];
    let index = (0..6usize, step).prop_map(|(d, step)| Link::Index(d, step));
    vec(prop_oneof![5 => index, 1 => (0..6usize, 0..6usize).prop_map(|(a, b)| Link::Swap(a, b))], 0..6)
}

/// The merged chain, its links, and its extents.
fn apply(root: &[i64], links: &[Link]) -> (Chain<i64>, Vec<Applied>, Vec<i64>) {
    let (mut chain, mut applied, mut extents) = (Chain::whole(root), Vec::new(), root.to_vec());
    for &link in links {
        let (source, rank) = (extents.clone(), extents.len());
        let link = match link {
            _ if rank == 0 => break,
            Link::Swap(a, b) => {
                let mut order: Vec<_> = (0..rank).collect();
                order.swap(a % rank, b % rank);
                extents.swap(a % rank, b % rank);
                chain.transpose(&order);
                Link::Swap(a % rank, b % rank)
            }
            Link::Index(d, step) => {
                let d = d % rank;
                match step {
                    Step::At(_) => drop(extents.remove(d)),
                    Step::Slice { length: extent, .. } | Step::Tile { extent, .. } => extents[d] = extent.max(0),
                }
                chain.step(&Host, d, step);
                Link::Index(d, step)
            }
        };
        applied.push((link, source));
    }
    (chain, applied, extents)
}

/// The coordinate in the root, or every index and extent by which the element leaves a view.
fn follow(applied: &[Applied], at: &[i64]) -> Result<Vec<i64>, Vec<(i128, i64)>> {
    let (mut at, mut left): (Vec<i128>, Vec<_>) = (at.iter().map(|&c| c.into()).collect(), Vec::new());
    for (link, source) in applied.iter().rev() {
        match *link {
            Link::Swap(a, b) => at.swap(a, b),
            Link::Index(d, Step::At(position)) => at.insert(d, position.into()),
            Link::Index(d, Step::Slice { start, step, .. }) => {
                at[d] = at[d].saturating_mul(step.into()).saturating_add(start.into());
            }
            Link::Index(d, Step::Tile { number, extent }) => {
                at[d] = at[d].saturating_add(i128::from(number) * i128::from(extent));
            }
        }
        left.extend(at.iter().copied().zip(source.clone()).filter(|&(c, extent)| !(0..extent.into()).contains(&c)));
    }
    if left.is_empty() { Ok(at.into_iter().map(|c| c as i64).collect()) } else { Err(left) }
}

/// The number, source extent and own extent of the first tile that starts outside.
fn misplaced_tile(applied: &[Applied]) -> Option<(i64, i64, i64)> {
    applied.iter().find_map(|(link, source)| match *link {
        Link::Index(d, Step::Tile { number, extent }) if number != 0 => {
            let start = i128::from(number) * i128::from(extent);
            (!(0..source[d].into()).contains(&start)).then_some((number, source[d], extent))
        }
        _ => None,
    })
}

fn merged(indexer: &Indexer<i64>, at: &[i64]) -> Option<Vec<i64>> {
    let mut root = indexer.start.clone();
    for (dim, &c) in indexer.dims.iter().zip(at) {
        root[dim.axis] = root[dim.axis].wrapping_add(c.wrapping_mul(dim.step));
    }
    let inside = indexer.dims.iter().zip(at).all(|(dim, c)| (dim.first..dim.end).contains(c));
    (indexer.present == 1 && inside).then_some(root)
}

/// The first few positions of each dimension, its last, and those around the ends of its inside.
fn probes(indexer: &Indexer<i64>) -> Vec<Vec<i64>> {
    let along = indexer.dims.iter().map(|dim| {
        let mut all: Vec<_> = (0..6).chain([dim.first - 1, dim.first, dim.end - 1, dim.end, dim.extent - 1]).collect();
        all.sort_unstable();
        all.dedup();
        all.retain(|c| (0..dim.extent).contains(c));
        all
    });
    let along: Vec<_> = along.collect();
    let picks = coordinates(&along.iter().map(|all| all.len() as i64).collect::<Vec<_>>());
    picks.iter().map(|picks| picks.iter().zip(&along).map(|(&pick, all)| all[pick as usize]).collect()).collect()
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn merging_equals_applying_each_view(
        root in vec(prop_oneof![0..40i64, number().prop_map(|n| n & i64::MAX)], 1..3), links in links(number()),
    ) {
        let (Chain { indexer, .. }, applied, extents) = apply(&root, &links);
        let Misplaced { is, witness: Witness { index, extent, .. }, tile } = indexer.misplaced;
        prop_assert_eq!((is == 1).then_some((index, extent, tile)), misplaced_tile(&applied));
        prop_assert_eq!(indexer.dims.iter().map(|dim| dim.extent).collect::<Vec<_>>(), extents);
        prop_assert!(indexer.dims.iter().all(|dim| 0 <= dim.first && dim.first <= dim.end && dim.end <= dim.extent));
        for at in probes(&indexer).into_iter().filter(|_| is == 0) {
            prop_assert_eq!(merged(&indexer, &at), follow(&applied, &at).ok(), "at {:?}", at);
        }
    }

    #[test]
    fn the_witness_is_an_index_that_leaves_a_view(root in vec(0..30i64, 1..3), links in links(-4..12i64)) {
        let (chain, applied, extents) = apply(&root, &links);
        let Witness { index, extent, .. } = chain.with_witness(&Host).outside;
        let left: Vec<_> = coordinates(&extents).iter().filter_map(|at| follow(&applied, at).err()).flatten().collect();
        prop_assert!(left.is_empty() || left.contains(&(index.into(), extent)), "{} of {}", index, extent);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    /// The source is rows `start..` of a dense root, and may overhang it at either end.
    #[test]
    fn a_reshape_keeps_row_major_order_or_faults(
        mut from in shape(), choices in vec(0..64usize, 1..6), start in -2..3i64, missing in -2..3i64,
    ) {
        from.retain(|&extent| extent > 1);
        prop_assume!(!from.is_empty());
        let (to, mut root) = (regrouped(&from, &choices), from.clone());
        root[0] -= missing;
        let strides: Vec<i64> = (0..root.len()).map(|dim| root[dim + 1..].iter().product()).collect();
        let mut chain = Chain::whole(&root);
        chain.step(&Host, 0, Step::Slice { start, step: 1, length: from[0] });
        chain.flatten(&Host, &strides);
        let fixed = |shape: &[i64]| shape.iter().copied().map(Some).collect::<Vec<_>>();
        for (old, new) in reshape_groups(&fixed(&from), &fixed(&to)).unwrap().into_iter().rev() {
            chain.regroup(&Host, old.clone(), &from[old], &to[new]);
        }

        let expected = |at: &Vec<i64>| {
            Some(row_major(&to, at) + start * strides[0]).filter(|flat| (0..root[0] * strides[0]).contains(flat))
        };
        let inside: Vec<_> = coordinates(&to).into_iter().filter(|at| expected(at).is_some()).collect();
        if chain.indexer.misplaced.is == 1 {
            let row: i64 = to.iter().skip_while(|&&extent| extent == 1).skip(1).product();
            let first = inside.first().map_or(0, |at| row_major(&to, at));
            let whole_rows = inside.len() as i64 % row == 0 && first % row == 0;
            prop_assert!(!whole_rows, "{:?} of {:?} as {:?}", from, root, to);
            return Ok(());
        }
        for at in coordinates(&to) {
            prop_assert_eq!(merged(&chain.indexer, &at).map(|root| root[0]), expected(&at));
        }
    }
}

#[test]
fn open_extents_pair_only_with_each_other() {
    let groups = reshape_groups(&[None, Some(6), Some(1), None], &[None, Some(2), Some(3), None]);
    assert_eq!(groups, Some(vec![(0..1, 0..1), (1..2, 1..3), (2..3, 3..3), (3..4, 3..4)]));
    assert_eq!(reshape_groups(&[Some(2), None], &[None, Some(2)]), None);
    assert_eq!(reshape_groups(&[Some(6)], &[Some(4), Some(2)]), None);
}
