use mgpu::builder::{Element::*, *};
use mgpu::{Array, Kernel};

use crate::harness::{array, build, finish, noise, ok, run, values, zeros};

tests![
    a_warpgroup_loads_for_itself,
    a_product_stays_in_flight,
    consumers_share_each_step,
    consumers_take_turns,
    a_ring_goes_on_from_run_to_run,
    banded_tiles_cover_the_grid;
    hopper: a_cluster_shares_its_loads,
];

/// The steps of each run: none, one, fewer than the three stages, as many, more, and a negative number.
const COUNTS: [i32; 9] = [0, 1, 2, 7, 0, 3, -2, 5, 1];
const RUNS: i64 = COUNTS.len() as i64;
const WIDTH: i64 = 128;

/// Runs a kernel that gives `y[run]`, for each of `sharers`, the sum over the steps of `(step + 1) * x[run, step]`.
fn check_sums(kernel: &Kernel, blocks: u64, sharers: i64) {
    // TMA cannot take the second pitch.
    for pitch in [WIDTH, WIDTH + 1] {
        let number = |i| noise(i) as i16 as i32;
        let x = ok(array(&[RUNS * 7 * pitch], number).view(0, &[RUNS, 7, WIDTH], &[7 * pitch, pitch, 1]));
        let y = zeros(I32, &[RUNS, WIDTH]);
        run(kernel, &[blocks], args![&ok(Array::from_slice(&[RUNS], &COUNTS)), &x, &y]);
        let expected = array(&[RUNS, WIDTH], |i| {
            let (run, column) = (i / WIDTH, i % WIDTH);
            let term = |step: i32| (step + 1) * number((run * 7 + i64::from(step)) * pitch + column);
            sharers as i32 * (0..COUNTS[run as usize]).map(term).sum::<i32>()
        });
        assert_eq!(values::<i32>(&y), values::<i32>(&expected), "pitch {pitch}");
    }
}

fn declare(b: &Builder) -> [Ref<'_>; 3] {
    let counts = b.array(I32, &[RUNS]);
    [counts, b.strided_array(I32, &[RUNS, 7, WIDTH], &[DYNAMIC, DYNAMIC, 1]), b.array(I32, &[RUNS, WIDTH])]
}

fn add_step<'b>(step: Value<'b>, buffers: &[Ref<'b>], sum: Value<'b>) -> Value<'b> {
    sum + buffers[0].load() * (step.cast(I32) + 1)
}

fn a_warpgroup_loads_for_itself() {
    for stages in [Stages::new(1), Stages::new(3), Stages::new(3).delay_release()] {
        let kernel = build(Semantics::Warpgroup, |b| {
            let ([counts, x, y], stages) = (declare(b), stages.buffer(I32, &[WIDTH]));
            b.for_each(b.persistent(RUNS), |run| {
                let (count, source) = (counts.view([at(run)]).load(), |step| [x.view([at(run), at(step)])]);
                y.view([at(run)]).store(b.pipeline(&stages, count, source, b.full(I32, &[WIDTH], 0), add_step));
            });
        });
        check_sums(&kernel, 2, 1);
    }
}

fn a_product_stays_in_flight() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (x, y) = (b.array(I8, &[64, DYNAMIC]), b.array(I32, &[64, 64]));
        let sum = b.pipeline(
            &Stages::new(3).buffer(I8, &[64, 32]).delay_release(),
            x.extent(1).div_ceil(32),
            |step| [x.view([all(), slice(step * 32, 1, 32)]).padded(0)],
            Accumulator::new(b.full(I32, &[64, 64], 0)),
            |_, buffers, sum| {
                let sum = sum.wgmma(buffers[0].unsigned(), buffers[0].transpose(&[1, 0]));
                b.wait_wgmma(1);
                sum
            },
        );
        y.store(sum.wait(0));
    });
    for depth in [0, 16, 208] {
        let (x, y) = (array(&[64, depth], |i| noise(i) as i8), zeros(I32, &[64, 64]));
        run(&kernel, &[1], args![&x, &y]);
        let term = |i, j, k| i32::from(noise(i * depth + k) as u8) * i32::from(noise(j * depth + k) as i8);
        let expected = array(&[64, 64], |i| (0..depth).map(|k| term(i / 64, i % 64, k)).sum::<i32>());
        assert_eq!(values::<i32>(&y), values::<i32>(&expected), "depth {depth}");
    }
}

/// Every consumer that sees a run adds its sum to `y`.
fn specialized(consumers: u32, cluster: u8, stages: Stages, roles: Roles) -> Kernel {
    let b =
        Builder::new("test", Semantics::Warpgroup).with_threads(128 * (consumers + 1)).with_cluster([cluster, 1, 1]);
    let ([counts, x, y], runs) = (declare(&b), b.persistent(RUNS));
    b.specialized_pipeline(
        &stages.multicast_buffer(I32, &[WIDTH], Axis::X),
        roles,
        |producer| {
            b.fold(runs, producer, |run, mut producer| {
                producer.load(counts.view([at(run)]).load(), |step| [x.view([at(run), at(step)])]);
                producer
            })
        },
        |consumer| {
            b.fold(runs, consumer, |run, mut consumer| {
                consumer.in_turn(counts.view([at(run)]).load(), |steps| {
                    y.view([at(run)]).atomic(Atomic::Add, steps.fold(b.full(I32, &[WIDTH], 0), add_step));
                });
                consumer
            })
        },
    );
    finish(b)
}

fn consumers_share_each_step() {
    check_sums(&specialized(1, 1, Stages::new(1), Roles::default()), 1, 1);
    check_sums(&specialized(2, 1, Stages::new(3).delay_release(), Roles::default().registers(40, 232)), 2, 2);
    check_sums(&specialized(3, 1, Stages::new(3), Roles::default()), 1, 3);
}

fn consumers_take_turns() {
    check_sums(&specialized(2, 1, Stages::new(3).delay_release(), Roles::default().taking_turns()), 1, 1);
    check_sums(&specialized(3, 1, Stages::new(4), Roles::default().taking_turns()), 2, 1);
}

fn a_cluster_shares_its_loads() {
    check_sums(&specialized(2, 2, Stages::new(3).delay_release(), Roles::default()), 4, 4);
    check_sums(&specialized(2, 2, Stages::new(3), Roles::default().taking_turns()), 2, 2);
}

/// The producer starts its loads in both ways. The second consumer adds its sums twice.
fn a_ring_goes_on_from_run_to_run() {
    let b = Builder::new("test", Semantics::Warpgroup).with_threads(384);
    let ([counts, x, y], runs) = (declare(&b), b.persistent(RUNS));
    let ring = b.ring(&Stages::new(3).buffer(I32, &[WIDTH]), 2);
    let steps_of = |run| steps(0, counts.view([at(run)]).load(), 1);
    let consume = |number| {
        b.fold(runs, ring.before_first(), |run, previous| {
            let (last, sum) = b.fold(steps_of(run), (previous, b.full(I32, &[WIDTH], 0)), |step, (previous, sum)| {
                let next = ring.after(previous);
                let sum = add_step(step, &ring.take(next), sum);
                ring.release(next);
                (next, sum)
            });
            y.view([at(run)]).atomic(Atomic::Add, sum * (Value::cast(number, I32) + 1));
            last
        });
    };
    let produce = |_| {
        b.fold(runs, ring.before_first(), |run, previous| {
            b.fold(steps_of(run), previous, |step, previous| {
                let (next, source) = (ring.after(previous), x.view([at(run), at(step)]));
                let by_hand = || ring.fill(next, |buffers, full| source.load_async(buffers[0], full));
                b.if_else((step & 1).eq(0), || ring.load(next, [source]), by_hand);
                next
            })
        });
    };
    b.roles([Role::new(2, consume).registers(232), Role::new(1, produce).registers(40)]);
    check_sums(&finish(b), 2, 3);
}

fn banded_tiles_cover_the_grid() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let y = b.array(I32, &[DYNAMIC, DYNAMIC]);
        b.for_each(b.persistent(y.extent(0) * y.extent(1)), |number| {
            let [row, column] = b.banded_tile(number, [y.extent(0), y.extent(1)], 2);
            y.view([tile(row, 1), tile(column, 1)]).store(number.cast(I32));
        });
    });
    let y = zeros(I32, &[5, 3]);
    run(&kernel, &[4], args![&y]);
    assert_eq!(values::<i32>(&y), [[0, 2, 4], [1, 3, 5], [10, 8, 6], [11, 9, 7], [12, 13, 14]].concat());
}
