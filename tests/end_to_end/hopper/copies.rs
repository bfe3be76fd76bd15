//! Copies through chains of views, against a model that follows each element to the root.

use mgpu::{
    Array,
    Element::{self, BF16, F16, F32, F64, I4, I8, I16, I32, I64},
    Module,
};

use self::{Link::*, Number::*, Path::*, Pick::*};
use super::{
    data::{UNTOUCHED, assert_holds, blank, filled, marks, numbers},
    text::{Id, Key, Text},
};
use crate::harness::{TARGET, ok};

tests![
    every_tiling,
    pairs_of_nibbles,
    outer_steps,
    dropped_and_permuted_dimensions,
    long_boxes,
    a_column_major_array_turns_its_buffer,
    starts_at_run_time,
    windows,
    halos,
    huge_starts,
    starts_that_fit_32_bits,
    empty_arrays,
    ragged_edges,
    other_fills,
    faults_are_skipped,
    lengths_from_views,
    long_chains,
    random_chains,
    reducing_stores,
    prefetches,
    a_prefetch_larger_than_shared_memory,
    general_variant,
];

#[derive(Clone, Copy, Debug)]
enum Number {
    Fixed(i64),
    Given(i64),
    Varying(i64),
    /// Varying, and known to fit 32 bits.
    Narrow(i64),
}

#[derive(Clone, Copy, Debug)]
enum Pick {
    All,
    At(Number),
    /// Start, step and a static extent.
    Slice(Number, i64, i64),
    /// Start, step and length.
    Open(Number, Number, Number),
    Tile(Number, i64),
}

#[derive(Clone, Copy, Debug)]
enum Link<'l> {
    Index(&'l [Pick]),
    Permute(&'l [usize]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    Tma,
    /// TMA loads, and ordinary accesses store.
    TmaLoads,
    /// TMA takes the view where it lies inside its windows.
    TmaInside,
    Ordinary,
    Either,
}

impl Number {
    fn get(self) -> i64 {
        let (Fixed(n) | Given(n) | Varying(n) | Narrow(n)) = self;
        n
    }

    fn write(self, k: &Text) -> Id {
        match self {
            Fixed(n) => k.index(n),
            Given(n) => k.given(n),
            Varying(n) => k.varying(n),
            Narrow(n) => k.cast("index_cast", k.cast("index_cast", k.varying(n), I32), Element::Index),
        }
    }
}

fn write_view(k: &Text, array: &Array, chain: &[Link<'_>]) -> Id {
    let key = |&pick: &Pick| match pick {
        All => Key::All,
        At(position) => Key::At(position.write(k)),
        Slice(start, step, extent) => Key::Slice(start.write(k), k.index(step), extent),
        Open(start, step, length) => Key::Open(start.write(k), step.write(k), length.write(k)),
        Tile(number, extent) => Key::Tile(number.write(k), extent),
    };
    chain.iter().fold(k.open(array), |view, link| match link {
        Index(picks) => k.view(view, &picks.iter().map(key).collect::<Vec<_>>()),
        Permute(order) => k.permute(view, order),
    })
}

/// The shape of a view, and for each of its elements that is inside, its number in the root.
fn follow(extents: &[i64], chain: &[Link<'_>]) -> (Vec<i64>, Vec<Option<usize>>) {
    let along = |d: usize| (0..extents[d]).map(|i| Some(i * extents[d + 1..].iter().product::<i64>())).collect();
    let (mut dims, mut origin): (Vec<Vec<_>>, _) = ((0..extents.len()).map(along).collect(), Some(0));
    for link in chain {
        let old = std::mem::take(&mut dims);
        match link {
            Permute(order) => dims.extend(order.iter().map(|&d| old[d].clone())),
            Index(picks) => {
                for (dim, pick) in old.into_iter().zip(*picks) {
                    let get = |at: i128| *dim.get(usize::try_from(at).ok()?)?;
                    let run = |start: i64, step: i64, length: i64| {
                        (0..length.into()).map(|j: i128| get(i128::from(start) + j * i128::from(step))).collect()
                    };
                    match *pick {
                        All => dims.push(dim.clone()),
                        At(position) => origin = origin.zip(get(position.get().into())).map(|(a, b)| a + b),
                        Slice(start, step, extent) => dims.push(run(start.get(), step, extent)),
                        Open(start, step, length) => dims.push(run(start.get(), step.get(), length.get())),
                        Tile(number, extent) => dims.push(run(number.get() * extent, 1, extent)),
                    }
                }
            }
        }
    }
    let extend = |places: Vec<Option<i64>>, dim: &Vec<Option<i64>>| {
        places.into_iter().flat_map(|place| dim.iter().map(move |&part| Some(place? + part?))).collect()
    };
    let places = dims.iter().fold(vec![origin], extend).into_iter().map(|place| Some(place? as usize));
    (dims.iter().map(|dim| dim.len() as i64).collect(), places.collect())
}

#[derive(Clone, Copy, Debug, Default)]
struct Setup {
    /// With a fill, the store clips.
    fill: Option<i64>,
    tiling: Option<i64>,
    /// The buffer is seen through this permutation, which must be its own inverse.
    order: Option<&'static [usize]>,
}

const PLAIN: Setup = Setup { fill: None, tiling: None, order: None };
const GUARDED: Setup = Setup { fill: Some(0), ..PLAIN };

/// Copies a view into a buffer and reads that by lanes; then copies the buffer to the same view of another array.
#[track_caller]
fn check(element: Element, extents: &[i64], chain: &[Link<'_>], setup: Setup, path: Path) {
    let (shape, places) = follow(extents, chain);
    let (x, y, seen) = (marks(element, extents), blank(element, extents), blank(element, &shape));
    let k = Text::default();
    let buffer = match setup.order {
        Some(order) => k.permute(k.alloc(element, &Vec::from_iter(order.iter().map(|&d| shape[d])), None), order),
        None => k.alloc(element, &shape, setup.tiling),
    };
    let fill = setup.fill.map(|fill| k.splat(element, &[], fill));
    k.op("copy", &[&[write_view(&k, &x, chain), buffer], fill.as_slice()].concat(), "");
    k.store(k.load(buffer), k.array(&seen));
    k.op("copy", &[buffer, write_view(&k, &y, chain)], if fill.is_some() { "clip" } else { "" });
    let outcome = k.run();

    let (what, source) = ((element, extents, chain, setup), numbers(&x));
    let read = |place: &Option<usize>| place.map(|place| source[place]).or(setup.fill).expect("an element inside");
    assert_holds(&seen, &places.iter().map(read).collect::<Vec<_>>(), ("load", what));
    let mut stored = vec![UNTOUCHED; source.len()];
    places.iter().flatten().for_each(|&place| stored[place] = source[place]);
    assert_holds(&y, &stored, ("store", what));
    if !outcome.target.limits().tma {
        // `cp.async` takes all that TMA does, and more.
        return assert!(matches!(path, Either | Ordinary) || outcome.copies(), "{what:?}: {}", outcome.remarks);
    }
    let taken = match [".global.mbarrier::complete_tx", ".global.shared::cta"].map(|text| outcome.ptx.contains(text)) {
        [true, true] if outcome.remarks.contains("where it passes an edge") => TmaInside,
        [true, true] if !outcome.falls_back() => Tma,
        [true, false] => TmaLoads,
        [false, false] => Ordinary,
        _ => Either,
    };
    assert!(path == Either || path == taken, "{what:?} took {taken:?}: {}", outcome.remarks);
}

const fn span(start: i64, extent: i64) -> Pick {
    Slice(Fixed(start), 1, extent)
}

const fn prefix(length: Number) -> Pick {
    Open(Fixed(0), Fixed(1), length)
}

fn every_tiling() {
    for (element, panel) in [(I8, 128), (F16, 128), (F32, 64), (BF16, 32), (I64, 32), (I16, 16), (F64, 0)] {
        let columns = 256 * 8 / i64::from(element.bits());
        let tile = [Tile(Varying(1), 16), Tile(Varying(1), columns)];
        check(element, &[32, 2 * columns], &[Index(&tile)], Setup { tiling: Some(panel), ..PLAIN }, Tma);
    }
}

fn pairs_of_nibbles() {
    for panel in [0, 16, 32, 64, 128] {
        let tile = [Tile(Varying(1), 16), Tile(Varying(1), 512)];
        check(I4, &[32, 1024], &[Index(&tile)], Setup { tiling: Some(panel), ..PLAIN }, Tma);
    }
    let corner = Index(&[Tile(Varying(1), 8), Tile(Varying(1), 128)]);
    check(I4, &[12, 192], &[corner], GUARDED, Tma);
    check(I4, &[24, 256], &[Index(&[span(3, 11), span(32, 150)]), corner], GUARDED, TmaLoads);
    check(I4, &[24, 256], &[Index(&[span(3, 11), span(32, 151)]), corner], GUARDED, Ordinary);
    check(I4, &[24, 256], &[Index(&[span(3, 11), span(33, 160)]), corner], GUARDED, Ordinary);
    check(I4, &[12, 64], &[Index(&[Slice(Varying(-2), 1, 16), span(-32, 128)])], GUARDED, TmaLoads);
    check(I4, &[3, 9, 64], &[Index(&[At(Varying(2)), Slice(Fixed(1), 2, 4), span(32, 32)])], PLAIN, Tma);
    check(I4, &[1024], &[Index(&[span(32, 800)])], PLAIN, Tma);
    let transposed = [Index(&[span(0, 8), span(0, 64)]), Permute(&[1, 0])];
    check(I4, &[8, 64], &transposed, PLAIN, Tma);
}

fn outer_steps() {
    let odd_rows = Index(&[Open(Fixed(1), Fixed(2), Given(20)), All]);
    check(I16, &[40, 64], &[Index(&[Slice(Fixed(3), 11, 4), span(8, 32)])], PLAIN, Tma);
    check(I16, &[40, 64], &[odd_rows, Index(&[Tile(Varying(2), 8), span(0, 64)])], GUARDED, Tma);
    check(I16, &[40, 64], &[odd_rows, Index(&[Slice(Fixed(1), 3, 8), span(0, 64)])], GUARDED, Tma);
    check(F64, &[260, 2], &[Index(&[Slice(Fixed(1), 128, 3), span(0, 2)])], PLAIN, Tma);
    check(I16, &[40, 64], &[Index(&[Slice(Varying(1), 2, 8), span(0, 64)])], PLAIN, Ordinary);
    check(I16, &[40, 64], &[Index(&[Slice(Fixed(39), -1, 8), span(0, 64)])], PLAIN, Ordinary);
    check(I16, &[40, 64], &[Index(&[span(0, 8), Slice(Fixed(0), 2, 32)])], PLAIN, Ordinary);
}

fn dropped_and_permuted_dimensions() {
    let (extents, permuted) = ([3, 9, 32], |order| Setup { order: Some(order), ..PLAIN });
    check(F32, &extents, &[Index(&[span(1, 2), span(1, 8), span(0, 32)])], PLAIN, Tma);
    check(F32, &extents, &[Index(&[span(0, 3), span(2, 5), span(0, 32)])], PLAIN, Tma);
    check(F32, &extents, &[Index(&[At(Varying(2)), span(1, 8), span(0, 32)])], PLAIN, Tma);
    check(F32, &extents, &[Index(&[span(0, 3), At(Varying(7)), span(4, 8)])], PLAIN, Tma);
    check(F32, &extents, &[Index(&[span(0, 3), At(Varying(9)), span(4, 8)])], GUARDED, Tma);
    check(F32, &extents, &[Index(&[span(0, 3), span(0, 8), At(Fixed(4))])], PLAIN, Ordinary);
    check(F32, &extents, &[Permute(&[1, 0, 2]), Index(&[span(1, 8), span(0, 3), span(0, 32)])], PLAIN, Tma);
    let columns_first = [Permute(&[0, 2, 1]), Index(&[At(Fixed(1)), span(0, 32), span(0, 8)])];
    check(F32, &extents, &columns_first, permuted(&[1, 0]), Tma);
    check(F32, &extents, &columns_first, PLAIN, Tma);
    check(I8, &[2, 2, 3, 2, 32], &[Index(&[span(0, 2), span(1, 1), span(0, 3), span(0, 2), span(0, 32)])], PLAIN, Tma);
}

fn long_boxes() {
    check(I32, &[1000], &[Index(&[span(0, 1000)])], PLAIN, Tma);
    check(I8, &[20_000], &[Index(&[span(16, 19_984)])], PLAIN, Tma);
    check(I32, &[1004], &[Index(&[span(0, 1001)])], PLAIN, Either);
    check(F16, &[600, 8], &[Index(&[span(3, 520), span(0, 8)])], PLAIN, Tma);
    check(F16, &[300, 16], &[Index(&[span(0, 300), span(0, 16)])], PLAIN, Tma);
    check(F16, &[8, 528], &[Index(&[span(0, 8), span(8, 264)])], PLAIN, Tma);
    check(F16, &[3, 640], &[Index(&[span(0, 3), span(0, 640)])], PLAIN, Tma);
    check(I32, &[700], &[Index(&[Tile(Varying(1), 600)])], GUARDED, Tma);
}

fn starts_at_run_time() {
    for (start, path) in [(Given(16), Tma), (Varying(16), Tma), (Given(3), Ordinary), (Fixed(1), Ordinary)] {
        check(I16, &[16, 96], &[Index(&[Slice(Varying(5), 1, 8), Slice(start, 1, 64)])], PLAIN, path);
    }
}

fn windows() {
    let corner = Index(&[Tile(Varying(1), 8), Tile(Varying(1), 32)]);
    check(F32, &[24, 96], &[Index(&[prefix(Given(11)), prefix(Given(48))]), corner], GUARDED, Tma);
    check(F32, &[24, 96], &[Index(&[span(3, 11), span(4, 40)]), corner], GUARDED, Tma);
    check(F32, &[24, 96], &[Index(&[span(3, 11), span(4, 41)]), corner], GUARDED, TmaLoads);
    check(F32, &[24, 96], &[Index(&[span(15, 16), span(60, 64)]), corner], GUARDED, Tma);
    for rows in [9, 15, 16, 30] {
        check(F32, &[24, 96], &[Index(&[prefix(Varying(rows)), All]), corner], GUARDED, TmaInside);
    }
    for start in [-9, -8, 3, 9] {
        let rows = Open(Varying(start), Fixed(1), Varying(16));
        check(F32, &[24, 96], &[Index(&[rows, prefix(Varying(60 + start))]), corner], GUARDED, TmaInside);
    }
    let beyond_its_tile = [corner, Index(&[span(4, 8), span(0, 32)])];
    check(F32, &[24, 96], &beyond_its_tile, GUARDED, Ordinary);
}

fn halos() {
    let halo = |row, column| [Slice(row, 1, 16), Slice(column, 1, 32)];
    check(F32, &[12, 24], &[Index(&halo(Fixed(-2), Fixed(-4)))], GUARDED, TmaLoads);
    check(F32, &[12, 24], &[Index(&halo(Varying(-2), Varying(-16)))], GUARDED, TmaLoads);
    check(F32, &[12, 24], &[Index(&halo(Varying(-16), Fixed(0)))], GUARDED, TmaLoads);
    check(F32, &[12, 24], &[Index(&halo(Fixed(0), Fixed(-1)))], GUARDED, Either);
    let window = Index(&[span(2, 7), span(4, 16)]);
    check(F32, &[12, 24], &[window, Index(&halo(Varying(-1), Fixed(-4)))], GUARDED, TmaLoads);
    let stepped = Index(&[Slice(Fixed(-3), 2, 16), span(0, 24)]);
    check(F32, &[12, 24], &[stepped], GUARDED, TmaLoads);
}

fn huge_starts() {
    for start in [1 << 32, -1 << 32, (1 << 31) - 4, i64::MAX, i64::MIN] {
        check(F32, &[8, 32], &[Index(&[Slice(Varying(start), 1, 8), span(0, 32)])], GUARDED, TmaLoads);
    }
    check(F32, &[8, 32], &[Index(&[span(0, 8), Slice(Varying(1 << 32), 1, 32)])], GUARDED, TmaLoads);
    check(F32, &[8, 32], &[Index(&[At(Varying(1 << 32)), span(0, 32)])], GUARDED, Tma);
}

/// TMA alone decides what is outside.
fn starts_that_fit_32_bits() {
    for start in [-(1 << 31), -8, -3, 8, (1 << 31) - 4] {
        check(F32, &[8, 32], &[Index(&[span(start, 8), span(0, 32)])], GUARDED, Either);
    }
    // There are two boxes, and at the last start the second one's coordinate wraps.
    for start in [-(1 << 31), -259, (1 << 31) - 4] {
        check(F32, &[8, 4], &[Index(&[Slice(Narrow(start), 1, 512), span(0, 4)])], GUARDED, TmaLoads);
    }
    check(F32, &[8, 32], &[Index(&[At(Fixed(-1)), span(0, 32)])], GUARDED, TmaLoads);
    check(F32, &[8, 32], &[Index(&[prefix(Given(0)), All]), Index(&[span(0, 8), span(0, 32)])], GUARDED, Tma);
}

fn empty_arrays() {
    let first = Index(&[Tile(Varying(0), 8), Tile(Varying(0), 32)]);
    check(F32, &[0, 32], &[first], GUARDED, Either);
    check(F32, &[8, 0], &[first], GUARDED, Either);
    check(F32, &[8, 32], &[Index(&[prefix(Given(0)), All]), first], GUARDED, Tma);
    check(F32, &[8, 32], &[Index(&[All, prefix(Given(-16))]), first], GUARDED, Tma);
}

fn ragged_edges() {
    let second = Index(&[span(0, 8), Tile(Varying(1), 128)]);
    check(I8, &[8, 256], &[Index(&[All, span(0, 203)]), second], GUARDED, TmaLoads);
    check(I8, &[8, 256], &[Index(&[All, prefix(Given(203))]), second], GUARDED, TmaLoads);
    check(I8, &[8, 256], &[Index(&[All, prefix(Given(208))]), second], GUARDED, Tma);
    check(I8, &[8, 203], &[second], GUARDED, Ordinary);
    check(I8, &[203], &[Index(&[Tile(Varying(1), 128)])], GUARDED, TmaLoads);
}

fn other_fills() {
    let tile = Index(&[Tile(Fixed(0), 8), Tile(Varying(1), 32)]);
    check(F32, &[5, 48], &[tile], Setup { fill: Some(-2), ..PLAIN }, Either);
    check(I16, &[5, 48], &[tile], Setup { fill: Some(-2), tiling: Some(64), ..PLAIN }, Either);
}

fn faults_are_skipped() {
    let overhanging = [Slice(Varying(12), 1, 8), span(0, 32)];
    let misplaced = [Tile(Varying(2), 8), span(0, 32)];
    let wrapping = [Tile(Varying(1 << 61), 8), span(0, 32)];
    for (picks, guarded) in [(overhanging, false), (misplaced, true), (wrapping, true)] {
        for loads in [true, false] {
            let (x, y, after) = (marks(F32, &[16, 32]), blank(F32, &[16, 32]), blank(F32, &[8, 32]));
            let k = Text::default();
            let buffer = k.staged(write_view(&k, &x, &[Index(&[span(0, 8), span(0, 32)])]), None);
            let bad = write_view(&k, &y, &[Index(&picks)]);
            match (loads, guarded) {
                (true, true) => k.op("copy", &[bad, buffer, k.splat(F32, &[], 0)], ""),
                (true, false) => k.copy(bad, buffer),
                (false, _) => k.op("copy", &[buffer, bad], if guarded { "clip" } else { "" }),
            }
            k.copy(buffer, k.array(&after));
            let outcome = k.try_run();
            assert!(!outcome.falls_back(), "{}", outcome.remarks);
            assert!(outcome.fault.expect("a fault").to_string().contains("out of bounds"));
            assert_holds(&y, &[UNTOUCHED; 512], picks);
            assert_holds(&after, &numbers(&x)[..256], picks);
        }
    }
}

/// `x[1::2][:-1]`, with the lengths that a frontend computes.
fn lengths_from_views() {
    for divide in ["divui", "divsi", "floordivsi", "ceildivui", "ceildivsi"] {
        let (x, y, k) = (marks(F32, &[26, 32]), blank(F32, &[8, 32]), Text::default());
        let (whole, [zero, one, two]) = (k.open(&x), [0, 1, 2].map(|n| k.index(n)));
        let odd = k.view(whole, &[Key::Open(one, two, k.apply(divide, k.dim(whole, 0), two))]);
        let rows = Key::Open(zero, one, k.apply("subi", k.dim(odd, 0), one));
        let most = k.view(odd, &[rows, Key::Open(zero, one, k.dim(odd, 1))]);
        let buffer = k.alloc(F32, &[8, 32], None);
        let tile = k.view(most, &[Key::Tile(k.varying(1), 8), Key::Tile(zero, 32)]);
        k.op("copy", &[tile, buffer, k.splat(F32, &[], 0)], "");
        k.copy(buffer, k.array(&y));
        k.run_fast();
        let source = numbers(&x);
        let expected = (0..256).map(|i| if i < 128 { source[(17 + i / 32 * 2) * 32 + i % 32] } else { 0 });
        assert_holds(&y, &expected.collect::<Vec<_>>(), divide);
    }
}

/// The edges of the longer ones take more arithmetic than a launch will do.
fn long_chains() {
    let link = Index(&[Open(Given(1), Fixed(1), Given(30)), All]);
    let tile = Index(&[Tile(Varying(3), 8), span(0, 32)]);
    for (links, path) in [(2, Either), (5, Either), (12, Ordinary)] {
        check(F32, &[40, 32], &[vec![link; links], vec![Index(&[span(0, 30), All]), tile]].concat(), GUARDED, path);
    }
}

fn random_chains() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..24 {
        let mut links: Vec<[Pick; 2]> = Vec::new();
        let depth = rng.usize(0..5);
        for last in (0..=depth).map(|link| link == depth) {
            let mut pick = |unit: i64, extent: i64, step: i64| {
                let kinds: &[fn(i64) -> Number] = if last { &[Fixed, Given, Varying] } else { &[Fixed, Given] };
                let (kind, start) = (kinds[rng.usize(..kinds.len())], unit * rng.i64(-1..3));
                match last {
                    true => Slice(kind(start), 1, extent),
                    false => Open(kind(start), Fixed(rng.i64(1..=step)), kind(unit * rng.i64(4..20))),
                }
            };
            links.push([pick(1, 8, 2), pick(16, 32, 1)]);
        }
        check(I16, &[40, 96], &links.iter().map(|picks| Index(picks)).collect::<Vec<_>>(), GUARDED, Either);
    }
}

fn reducing_stores() {
    type Fold = fn(i64, i64) -> i64;
    let add: Fold = |a, b| a + b;
    let cases: [(_, _, Fold, _); 8] = [
        (F32, "add", add, true),
        (F16, "add", add, true),
        (BF16, "add", add, true),
        (I32, "add", add, true),
        (I32, "and", |a, b| a & b, true),
        (I32, "or", |a, b| a | b, true),
        (I32, "xor", |a, b| a ^ b, true),
        (I32, "maxsi", i64::max, false),
    ];
    for (element, kind, fold, by_tma) in cases {
        let (x, y) = (filled(element, &[3, 8, 32], |i| i % 23 - 9), filled(element, &[6, 32], |i| i % 11));
        let (parts, mut expected, k) = (numbers(&x), numbers(&y), Text::default());
        k.grid([3, 1, 1]);
        let buffer = k.staged(k.at(k.array(&x), k.block("x")), None);
        let target = k.view(k.array(&y), &[k.span(0, 8)]);
        k.op("async_store", &[buffer, target], &format!("clip, reduce = #mgpu.atomic<{kind}>"));
        assert_eq!(k.run().ptx.contains("cp.reduce.async.bulk"), by_tma && TARGET.limits().tma);
        (0..).zip(&mut expected).for_each(|(i, sum)| *sum = (0..3).map(|part| parts[part * 256 + i]).fold(*sum, fold));
        assert_holds(&y, &expected, (element, kind));
    }
}

fn prefetches() {
    let (x, y, k) = (marks(F16, &[16, 64]), blank(F16, &[16, 64]), Text::default());
    let whole = k.array(&x);
    for tile in [0, 1, 2, -1, 1 << 40] {
        k.op("prefetch", &[k.view(whole, &[Key::Tile(k.varying(tile), 8)])], "");
    }
    k.op("prefetch", &[k.view(whole, &[Key::All, Key::Slice(k.index(0), k.index(3), 64)])], "");
    k.store(k.load(whole), k.array(&y));
    assert_eq!(k.run().ptx.contains("cp.async.bulk.prefetch"), TARGET.limits().tma);
    assert_holds(&y, &numbers(&x), "after prefetches");
}

fn a_prefetch_larger_than_shared_memory() {
    let (x, k) = (blank(F32, &[256, 256]), Text::default());
    k.op("prefetch", &[k.array(&x)], "");
    let outcome = k.run();
    assert_eq!((outcome.ptx.contains("cp.async.bulk.prefetch"), outcome.fault.is_some()), (TARGET.limits().tma, false));
}

/// An artefact copies by TMA for usual arrays, and has a variant for all others.
fn general_variant() {
    let storage = marks(F16, &[2048]);
    for (offset, strides, usual) in [(0, [64, 1], true), (1, [67, 1], false), (1000, [-64, 2], false)] {
        let (x, y, k) = (ok(storage.view(offset, &[8, 32], &strides)), blank(F16, &[8, 32]), Text::default());
        let tile = |array| k.view(k.open(array), &[k.span(0, 8), k.span(0, 32)]);
        k.copy(k.staged(tile(&x), None), tile(&y));
        let artifact = ok(ok(Module::load("test.mlir", k.source(), &crate::harness::options())).to_artifact());
        let outcome =
            k.run_as(&ok(ok(Module::load("test", artifact.to_bytes(), &crate::harness::options())).only_kernel()));
        assert_eq!((outcome.copies(), outcome.fault.is_some()), (usual, false));
        assert_holds(&y, &numbers(&x), strides);
    }
}

fn a_column_major_array_turns_its_buffer() {
    let (stored, out, k) = (marks(I16, &[48, 64]), blank(I16, &[64, 48]), Text::default());
    let buffer = k.alloc(I16, &[64, 48], None);
    k.copy(k.permute(k.array(&stored), &[1, 0]), buffer);
    k.store(k.load(buffer), k.array(&out));
    k.run_fast();
    assert_holds(&out, &super::data::transposed(&numbers(&stored), [48, 64]), "the transpose");
}
