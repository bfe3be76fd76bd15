//! Scans with a combiner that is not commutative: the composition of maps `h -> a * h + x`, on integers.

use mgpu::builder::{Element::*, Semantics::*, *};

use crate::harness::{array, finish, noise, ok, run, values, zeros};

tests![
    a_recurrence_along_any_axis,
    warpgroups_share_a_recurrence,
    a_recurrence_goes_on_from_strip_to_strip,
    every_element_is_carried_by_a_combiner
];

fn check(b: Builder, shape: &[i64], axis: usize, reverse: bool) {
    let (a, x) = (b.array(I32, shape).load(), b.array(I16, shape).load());
    let (products, states) = match reverse {
        false => b.scan((a, x), axis, compose),
        true => b.reverse_scan((a, x), axis, compose),
    };
    b.array(I32, shape).store(products);
    b.array(I16, shape).store(states);
    let (a, x) = (array(shape, |i| noise(i) as i32 | 1), array(shape, |i| noise(!i) as i16));
    let (products, states) = (zeros(I32, shape), zeros(I16, shape));
    run(&finish(b), &[1], args![&a, &x, &products, &states]);

    let (mut a, mut x) = (values::<i32>(&a), values::<i16>(&x));
    let (count, inner) = (a.len(), shape[axis + 1..].iter().product::<i64>() as usize);
    for step in (0..count).filter(|step| step / inner % shape[axis] as usize > 0) {
        let [i, before] = [step, step - inner].map(|i| if reverse { count - 1 - i } else { i });
        (a[i], x[i]) = (a[before].wrapping_mul(a[i]), x[before].wrapping_mul(a[i] as i16).wrapping_add(x[i]));
    }
    assert!((values(&products), values(&states)) == (a, x), "{shape:?} along {axis}, reverse: {reverse}");
}

fn compose<'b>((a, g): (Value<'b>, Value<'b>), (c, h): (Value<'b>, Value<'b>)) -> (Value<'b>, Value<'b>) {
    (a * c, g * c.cast(I16) + h)
}

fn a_recurrence_along_any_axis() {
    let mut chance = fastrand::Rng::with_seed(2);
    for reverse in [false, true] {
        for _ in 0..12 {
            let rank = chance.usize(1..=3);
            let shape = Vec::from_iter((0..rank).map(|_| chance.i64(1..=[1200, 40, 11][rank - 1])));
            check(Builder::new("scan", Warpgroup), &shape, chance.usize(..rank), reverse);
        }
        check(Builder::new("scan", Warpgroup), &[1024], 0, reverse);
        check(Builder::new("scan", Lane), &[2, 5], 1, reverse);
    }
}

fn warpgroups_share_a_recurrence() {
    for reverse in [false, true] {
        for (warpgroups, shape, axis) in
            [(2, [8, 100], 1), (3, [50, 6], 0), (4, [1, 2048], 1), (3, [1, 999], 1), (2, [1, 2], 1), (4, [512, 3], 0)]
        {
            let plan = ok(Plan::default().with(Choice::Warpgroups, warpgroups));
            check(Builder::new("scan", Block).with_plan(plan), &shape, axis, reverse);
        }
    }
}

fn a_recurrence_goes_on_from_strip_to_strip() {
    for reverse in [false, true] {
        for (shape, axis) in [(&[1 << 18][..], 0), (&[50257], 0), (&[20011, 3], 0)] {
            check(Builder::new("scan", Block), shape, axis, reverse);
        }
    }
}

/// A segmented scan, which spreads the first element of each segment over it.
fn every_element_is_carried_by_a_combiner() {
    const LENGTH: i64 = 602;
    let is_head = |i: i64| noise(i).is_multiple_of(90);
    for (number, element) in crate::harness::ordinary_elements().into_iter().enumerate() {
        let b = Builder::new("segments", Block)
            .with_plan(ok(Plan::default().with(Choice::Warpgroups, 1 + number as u32 % 2)));
        let (heads, x) = (b.array(I8, &[LENGTH]).load().ne(0), b.array(I32, &[LENGTH]).load().cast(element));
        let (_, spread) = b.scan((heads, x), 0, |(f, x), (g, y)| (f | g, g.select(y, x)));
        b.array(I32, &[LENGTH]).store(spread.cast(I32));
        let (own, y) = (|i: i64| (noise(!i) % if element == I1 { 2 } else { 8 }) as i32, zeros(I32, &[LENGTH]));
        run(&finish(b), &[1], args![&array(&[LENGTH], |i| i8::from(is_head(i))), &array(&[LENGTH], own), &y]);
        let expected = (0..LENGTH).map(|i| own((0..=i).rfind(|&j| is_head(j)).unwrap_or(0)));
        assert_eq!(values::<i32>(&y), Vec::from_iter(expected), "{element}");
    }
}
