//! Loops, branches and assertions, as the builder writes them.

use mgpu::artifact::FaultKind;
use mgpu::builder::{Element::*, Semantics::Warpgroup, *};

use crate::harness::{array, build, fault, finish, noise, run, values, zeros};

tests![
    a_loop_carries_tiles_and_scalars,
    a_while_loop_holds_a_branch,
    refs_pass_through_loops_and_branches,
    warpgroups_meet_at_a_barrier,
    a_step_of_zero_is_a_fault,
    an_assertion_faults_at_the_frontends_location,
];

fn a_loop_carries_tiles_and_scalars() {
    let kernel = build(Warpgroup, |b| {
        let (x, y) = (b.array(I32, &[DYNAMIC]), b.array(I32, &[2]));
        let start = (b.full(I32, &[96], 0), b.constant(I32, -1));
        let (partial, last) = b.fold(x.tiles(0, 96), start, |number, (partial, _)| {
            (partial + x.view([tile(number, 96)]).padded(0).load(), number.value().cast(I32))
        });
        y.view([at(0)]).store(partial.sum(0));
        y.view([at(1)]).store(last);
    });
    for (length, last) in [(0, -1), (96, 0), (1000, 10)] {
        let (x, y) = (array(&[length], |n| noise(n) as i32 >> 16), zeros(I32, &[2]));
        run(&kernel, &[1], args![&x, &y]);
        assert_eq!(values::<i32>(&y), [values::<i32>(&x).iter().sum(), last]);
    }
}

fn a_while_loop_holds_a_branch() {
    let kernel = build(Warpgroup, |b| {
        let collatz_steps = b.array(I64, &[DYNAMIC]).view([at(b.block_id(Axis::X))]);
        let [_, count] = b.while_loop(
            [collatz_steps.load(), b.constant(I64, 0)],
            |[n, _]| n.ne(1),
            |[n, count]| [b.if_else((n % 2).eq(0), || n / 2, || 3 * n + 1), count + 1],
        );
        collatz_steps.store(count);
    });
    let x = array(&[3], |n| [1i64, 6, 27][n as usize]);
    run(&kernel, &[3], args![&x]);
    assert_eq!(values::<i64>(&x), [0, 8, 111]);
}

fn refs_pass_through_loops_and_branches() {
    let kernel = build(Warpgroup, |b| {
        let (x, y, rounds) = (b.array(I32, &[100]), b.array(I32, &[100]), b.scalar(I32));
        let (last, _) = b.fold(steps(0, rounds, 1), (x, y), |_, (from, to)| {
            to.store(from.load() + 1000);
            (to, from)
        });
        let chosen = b.if_else(rounds.gt(2), || last.view([slice(99, -1, 100)]), || last);
        chosen.view([at(0)]).store(-1);
    });
    let ends = |rounds: i32| {
        let (x, y) = (array(&[100], |n| n as i32), zeros(I32, &[100]));
        run(&kernel, &[1], args![&x, &y, rounds]);
        [x, y].map(|array| [0, 99].map(|position| values::<i32>(&array)[position]))
    };
    assert_eq!(ends(2), [[-1, 2099], [1000, 1099]]);
    assert_eq!(ends(3), [[2000, 2099], [3000, -1]]);
}

fn warpgroups_meet_at_a_barrier() {
    let b = Builder::new("exchange", Warpgroup).with_threads(256);
    let (x, staged, own) = (b.array(I32, &[2, 70]), b.alloc(I32, &[2, 70]), b.warpgroup_id());
    staged.view([at(own)]).store(x.view([at(own)]).load());
    b.barrier();
    x.view([at(own)]).store(staged.view([at(1 - own)]).load());
    let x = array(&[2, 70], |n| n as i32);
    run(&finish(b), &[1], args![&x]);
    assert_eq!(values::<i32>(&x), (70..140).chain(0..70).collect::<Vec<_>>());
}

fn a_step_of_zero_is_a_fault() {
    let kernel = build(Warpgroup, |b| {
        let x = b.array(I32, &[8]);
        b.for_each(steps(1, 8, b.scalar(I32)), |i| b.when(i.ne(4), || x.view([at(i)]).store(1)));
    });
    let x = zeros(I32, &[8]);
    run(&kernel, &[1], args![&x, 3i32]);
    assert_eq!(values::<i32>(&x), [0, 1, 0, 0, 0, 0, 0, 1]);
    assert_eq!(fault(&kernel, &[1], args![&x, 0i32]).site.kind, FaultKind::LoopStep);
}

fn an_assertion_faults_at_the_frontends_location() {
    let location = SourceLocation { file: "model \"v2\".py".into(), line: 12, column: 7 };
    let kernel = build(Warpgroup, |b| {
        let x = b.array(F32, &[300]).load();
        b.located(location.clone(), || b.assert(x.is_finite(), "100% of \"x\" is finite"));
    });
    run(&kernel, &[1], args![&zeros(F32, &[300])]);
    let site = fault(&kernel, &[1], args![&array(&[300], |n| 1.0 / (n - 257) as f32)]).site;
    assert_eq!((site.location, site.kind), (location, FaultKind::Assertion("100% of \"x\" is finite".into())));
}
