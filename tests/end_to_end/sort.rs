//! Sorting and top-k, against Rust's stable sort.

use std::cmp::Ordering;

use mgpu::builder::{
    Element::*,
    Semantics::{Block, Lane, Warpgroup},
    SortOrder::*,
    *,
};

use crate::harness::{array, build, fault, finish, noise, ok, run, values, zeros};

tests![
    every_element_sorts_in_every_order,
    lines_of_any_shape,
    the_first_few_of_long_lines,
    the_first_few_of_what_follows_from_loads,
    a_line_that_is_overwritten_is_not_loaded_again,
    a_long_line_keeps_its_bounds_check,
    each_lane_sorts_its_own,
    warpgroups_share_lines,
    a_loop_keeps_a_running_top_k,
    mistakes_are_named,
];

struct Case {
    semantics: Semantics,
    element: Element,
    order: SortOrder,
    shape: Vec<i64>,
    axis: usize,
    count: i64,
    plan: Plan,
}

impl Case {
    fn new(element: Element, order: SortOrder, shape: &[i64], axis: usize, count: i64) -> Self {
        Self { semantics: Warpgroup, element, order, shape: shape.to_vec(), axis, count, plan: Plan::default() }
    }

    /// The bits of a key. Half are zeros, extremes, infinities and NaNs of both signs, so that many tie.
    fn bits(&self, number: i64) -> i64 {
        let (chance, sign) = (noise(number), 1u64 << (self.element.bits() - 1));
        let exponent = match self.element {
            F64 => 0x7ff << 52,
            F32 => 0xff << 23,
            BF16 => 0xff << 7,
            F16 => 0x1f << 10,
            _ => 0x1f << 2,
        };
        // Among the first few of a long line, the special ones must not crowd out all others.
        let rarity = (self.shape[self.axis] / self.count).max(1) as u64 * 8;
        let special = [0, 1, sign - 1, exponent].get((noise(!number) % rarity) as usize).copied();
        special.map_or(chance, |size| size | chance & sign) as i64
    }

    fn check(&self) {
        let Self { element, order, ref shape, axis, count, .. } = *self;
        let (is_unsigned, mut sorted) = (matches!(order, AscendingUnsigned | DescendingUnsigned), shape.clone());
        sorted[axis] = count;
        let b = Builder::new("sort", self.semantics).with_plan(self.plan.clone());
        let integer = crate::harness::ordinary_elements()
            .into_iter()
            .find(|it| it.bits() == element.bits() && !it.is_float())
            .unwrap();
        let keys = b.array(I64, shape).load().cast(integer).bitcast(element);
        // Floats as `f64` and integers as `i64`, both exactly.
        let widen = |keys| match keys {
            keys if element.is_float() => Value::cast(keys, F64).bitcast(I64),
            keys if is_unsigned => keys.unsigned().cast(I64),
            keys => keys.cast(I64),
        };
        let widened = b.array(I64, shape);
        let results = b.sort(&[keys, b.iota(I32, shape, axis), b.array(I16, shape).load()], axis, order, Some(count));
        widened.store(widen(keys));
        for result in [widen(results[0]), results[1].cast(I64), results[2].cast(I64)] {
            b.array(I64, &sorted).store(result);
        }
        let (bits, wide, carried) =
            (array(shape, |i| self.bits(i)), zeros(I64, shape), array(shape, |i| (i * 7) as i16));
        let found = [(); 3].map(|()| zeros(I64, &sorted));
        run(&finish(b), &[1], args![&bits, &wide, &carried, &found[0], &found[1], &found[2]]);

        let (wide, found) = (values::<i64>(&wide), found.each_ref().map(values::<i64>));
        let compare = |a: i64, b: i64| {
            let [x, y] = [a, b].map(|bits| f64::from_bits(bits as u64));
            match (element.is_float(), is_unsigned) {
                (true, _) => x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan())),
                (false, true) => (a as u64).cmp(&(b as u64)),
                (false, false) => a.cmp(&b),
            }
        };
        let direction = if matches!(order, Ascending | AscendingUnsigned) { |it| it } else { Ordering::reverse };
        let (extent, inner) = (shape[axis], shape[axis + 1..].iter().product::<i64>());
        for line in 0..wide.len() as i64 / extent {
            let at = |extent: i64, j: i64| ((line / inner * extent + j) * inner + line % inner) as usize;
            let mut positions = Vec::from_iter(0..extent);
            positions.sort_by(|&i, &j| direction(compare(wide[at(extent, i)], wide[at(extent, j)])));
            for (j, &position) in (0..count).zip(&positions) {
                let source = at(extent, position);
                assert_eq!(
                    found.each_ref().map(|result| result[at(count, j)]),
                    [wide[source], position, (source as i64 * 7) as i16 as i64],
                    "element {j} of line {line}: {element} {order:?} {shape:?}, {count} along {axis}"
                );
            }
        }
    }
}

fn every_element_sorts_in_every_order() {
    for element in crate::harness::ordinary_elements() {
        let orders = [Ascending, Descending, AscendingUnsigned, DescendingUnsigned];
        for (i, order) in orders.into_iter().take(if element.is_float() { 2 } else { 4 }).enumerate() {
            Case::new(element, order, &[2, 45], 1, 45).check();
            // This many go by groups, the last of which is padded.
            if i % 3 != 2 {
                Case::new(element, order, &[1027], 0, 13).check();
            }
        }
    }
}

fn lines_of_any_shape() {
    let mut chance = fastrand::Rng::with_seed(1);
    for _ in 0..24 {
        let mut shape = Vec::from_iter((0..chance.usize(1..=3)).map(|_| chance.i64(1..=6)));
        let (axis, bits) = (chance.usize(..shape.len()), chance.u32(0..10));
        shape[axis] = 1;
        shape[axis] = chance.i64(1..=(1 << bits).min(1024 / shape.iter().product::<i64>()));
        let count = if chance.bool() { shape[axis] } else { chance.i64(1..=shape[axis]) };
        let case = Case::new(
            [F32, BF16, I8][chance.usize(..3)],
            [Ascending, Descending][chance.usize(..2)],
            &shape,
            axis,
            count,
        );
        Case { semantics: [Block, Warpgroup][chance.usize(..2)], ..case }.check();
    }
    Case::new(F16, Ascending, &[1024], 0, 1024).check();
    Case::new(F32, Descending, &[256, 8], 1, 2).check();
}

fn the_first_few_of_long_lines() {
    Case::new(F32, Descending, &[4146], 0, 50).check();
    Case::new(I16, Ascending, &[2000, 2], 0, 1).check();
    let cases = [
        (BF16, Descending, &[50257][..], 0, 50),
        (F32, Ascending, &[1, 8195], 1, 3),
        (F64, Descending, &[20001, 1], 0, 7),
        (I8, AscendingUnsigned, &[(1 << 17) - 1], 0, 200),
        (F16, Ascending, &[2, 20011], 1, 9),
        (F32, Descending, &[20011], 0, 700),
    ];
    for (element, order, shape, axis, count) in cases {
        Case { semantics: Block, ..Case::new(element, order, shape, axis, count) }.check();
    }
}

/// The positions of the `count` greatest of this many keys.
fn greatest(extent: i64, count: usize, key: impl Fn(i64) -> f32) -> Vec<i32> {
    let mut positions = Vec::from_iter(0..extent as i32);
    positions.sort_by(|&i, &j| key(j.into()).total_cmp(&key(i.into())));
    positions[..count].to_vec()
}

fn logit(position: i64) -> f32 {
    (noise(position) % 100_000) as f32
}

fn the_first_few_of_what_follows_from_loads() {
    // The row ends before its tile does, and what fills that is the greatest.
    for (extent, stored) in [((1 << 18) - 1, (1 << 18) - 1), (30011, 30000)] {
        let kernel = build(Block, |b| {
            let (x, scale, y) = (b.array(F32, &[DYNAMIC]), b.scalar(F32), b.array(I32, &[1, 40]));
            let row = x.view([slice(0, 1, extent)]).padded(1e6).load();
            y.store((row * scale - (b.iota(I32, &[1, extent], 1) % 7).cast(F32)).top_k(40, 1).1);
        });
        let y = zeros(I32, &[1, 40]);
        run(&kernel, &[1], args![&array(&[stored], logit), 2f32, &y]);
        let key = |i| if i < stored { logit(i) } else { 1e6 } * 2.0 - (i % 7) as f32;
        assert_eq!(values::<i32>(&y), greatest(extent, 40, key));
    }
}

fn a_line_that_is_overwritten_is_not_loaded_again() {
    let kernel = build(Block, |b| {
        let (x, y) = (b.array(F32, &[9001]), b.array(I32, &[5]));
        let keys = x.load();
        x.store(-keys);
        y.store(keys.top_k(5, 0).1);
    });
    let y = zeros(I32, &[5]);
    run(&kernel, &[1], args![&array(&[9001], logit), &y]);
    assert_eq!(values::<i32>(&y), greatest(9001, 5, logit));
}

fn a_long_line_keeps_its_bounds_check() {
    let kernel = build(Block, |b| {
        let (x, y) = (b.array(F32, &[DYNAMIC]), b.array(I32, &[5]));
        y.store(x.view([slice(0, 1, 9001)]).load().top_k(5, 0).1);
    });
    let y = zeros(I32, &[5]);
    run(&kernel, &[1], args![&array(&[9001], logit), &y]);
    let found = fault(&kernel, &[1], args![&array(&[9000], logit), &y]).to_string();
    assert!(found.contains("9000"), "{found}");
}

fn first_of_own_row<'b>(x: Ref<'b>, y: Ref<'b>, count: i64) {
    let own = [at(x.builder().thread_id())];
    y.view(own).store(x.view(own).load().top_k(count, 0).1);
}

fn each_lane_sorts_its_own() {
    for (semantics, length, count) in [(Lane, 13, 13), (Lane, 70, 3), (Warpgroup, 4, 4)] {
        let kernel = build(semantics, |b| {
            let (x, y) = (b.array(F32, &[128, length]), b.array(I32, &[128, count]));
            let sort_own = |(x, y)| first_of_own_row(x, y, count);
            if semantics == Lane { sort_own((x, y)) } else { b.inline((x, y), &[Layout::Uniform; 2], &[], sort_own) }
        });
        let (key, y) = (|i| (noise(i) % 9) as f32, zeros(I32, &[128, count]));
        run(&kernel, &[1], args![&array(&[128, length], key), &y]);
        let expected = (0..128).flat_map(|lane| greatest(length, count as usize, |i| key(lane * length + i)));
        assert_eq!(values::<i32>(&y), Vec::from_iter(expected), "{length} in {semantics:?}");
    }
}

fn warpgroups_share_lines() {
    for (warpgroups, shape, count) in [(2, [8, 100], 100), (4, [4, 2048], 20), (3, [6, 33], 4), (2, [1, 300], 300)] {
        let plan = ok(Plan::default().with(Choice::Warpgroups, warpgroups));
        Case { semantics: Block, plan, ..Case::new(F32, Descending, &shape, 1, count) }.check();
    }
}

fn a_loop_keeps_a_running_top_k() {
    const K: i64 = 50;
    let kernel = build(Block, |b| {
        let (x, y) = (b.array(F32, &[DYNAMIC]), b.array(I32, &[K]));
        let none = (b.full(F32, &[K], f32::NEG_INFINITY), b.full(I32, &[K], 0));
        let (_, ids) = b.fold(steps(0, x.extent(0), 2048), none, |start, (best, ids)| {
            let (new, at) = x.view([slice(start, 1, 2048)]).padded(f32::NEG_INFINITY).load().top_k(K, 0);
            let both = [b.concat(&[best, new], 0), b.concat(&[ids, at + start.cast(I32)], 0)];
            let merged = b.sort(&both, 0, Descending, Some(K));
            (merged[0], merged[1])
        });
        y.store(ids);
    });
    let (logit, y) = (|i| (noise(i) % 1000) as f32, zeros(I32, &[K]));
    run(&kernel, &[1], args![&array(&[9001], logit), &y]);
    assert_eq!(values::<i32>(&y), greatest(9001, K as usize, logit));
}

fn mistakes_are_named() {
    let b = Builder::new("wrong", Block);
    let x = b.array(F32, &[20000]).load();
    x.top_k(0, 0);
    x.top_k(20001, 0);
    x.sort(1, Ascending);
    x.argsort(0, AscendingUnsigned);
    x.sort(0, Ascending);
    b.sort(&[], 0, Ascending, None);
    let errors = b.finish().unwrap_err().to_string();
    for part in ["0 elements are", "20001 elements", "no dimension 1", "Unsigned", "limit is 16384", "nothing to sort"]
    {
        assert!(errors.contains(part), "no `{part}` in {errors}");
    }
}
