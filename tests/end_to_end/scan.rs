//! Scans with a combiner that is not commutative: the composition of maps `h -> a * h + x`, on integers.

use mgpu::builder::{Element::*, Semantics::*, *};

use crate::harness::{array, finish, noise, ok, run, values, zeros};

tests![a_recurrence_along_any_axis, warpgroups_share_a_recurrence];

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
        for (warpgroups, shape, axis) in [(2, [8, 100], 1), (3, [50, 6], 0), (4, [1, 2048], 1)] {
            let plan = ok(Plan::default().with(Choice::Warpgroups, warpgroups));
            check(Builder::new("scan", Block).with_plan(plan), &shape, axis, reverse);
        }
    }
}
