//! Buffers that are made in a loop, where their reuse cannot show. `lit/shared/loops.mlir` has the refusals.

use mgpu::builder::{Element::*, *};

use crate::harness::{array, build, finish, run, values, zeros};

tests![the_last_buffer_is_read_before_the_next_is_written, warpgroups_meet_between_trips, a_pipeline_in_each_trip];

fn the_last_buffer_is_read_before_the_next_is_written() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (y, first) = (b.array(I32, &[5, 8]), b.alloc(I32, &[8]));
        first.store(9);
        let last = b.fold(steps(0, 4, 1), first, |trip, old| {
            let new = b.alloc(I32, &[8]);
            y.view([at(trip)]).store(old.load());
            let renew = || {
                let inner = b.alloc(I32, &[8]);
                inner.store(7);
                inner
            };
            new.store(trip.cast(I32));
            b.if_else(trip.eq(1), renew, || new)
        });
        y.view([at(4)]).store(last.load());
    });
    let y = zeros(I32, &[5, 8]);
    run(&kernel, &[1], args![&y]);
    assert_eq!(values::<i32>(&y), [9, 0, 7, 2, 3].map(|number| [number; 8]).concat());
}

fn warpgroups_meet_between_trips() {
    let b = Builder::new("test", Semantics::Warpgroup).with_threads(256);
    let (y, id) = (b.array(I32, &[3, 2]), b.warpgroup_id());
    b.for_each(steps(0, 3, 1), |trip| {
        let buffer = b.alloc(I32, &[2]);
        buffer.view([at(id)]).store((trip * 10 + id).cast(I32));
        b.barrier();
        y.view([at(trip), at(id)]).store(buffer.view([at(1 - id)]).load());
    });
    let y = zeros(I32, &[3, 2]);
    run(&finish(b), &[1], args![&y]);
    assert_eq!(values::<i32>(&y), [1, 0, 11, 10, 21, 20]);
}

/// One warpgroup of two loads for itself, or one loads for the other.
fn a_pipeline_in_each_trip() {
    for (specialized, depth) in [(false, 1), (false, 2), (true, 1), (true, 2)] {
        let b = Builder::new("test", Semantics::Warpgroup).with_threads(256);
        let (x, y, stages) =
            (b.array(I32, &[3, 4, 128]), b.array(I32, &[3, 128]), Stages::new(depth).buffer(I32, &[128]));
        b.for_each(steps(0, 3, 1), |trip| {
            let (source, start) = (|step| [x.view([at(trip), at(step)]).padded(0)], b.full(I32, &[128], 0));
            let out = y.view([at(trip)]);
            if !specialized {
                let sum = || b.pipeline(&stages, 4, source, start, |_, tiles, sum| sum + tiles[0].load());
                return b.when(b.warpgroup_id().eq(0), || out.store(sum()));
            }
            b.specialized_pipeline(
                &stages,
                Roles::default(),
                |mut producer| {
                    producer.load(4, source);
                    producer
                },
                |mut consumer| {
                    out.store(consumer.fold(4, start, |_, tiles, sum| sum + tiles[0].load()));
                    consumer
                },
            );
        });
        let y = zeros(I32, &[3, 128]);
        run(&finish(b), &[1], args![&array(&[3, 4, 128], |i| (i / 128) as i32), &y]);
        assert_eq!(values::<i32>(&y), [6, 22, 38].map(|sum| [sum; 128]).concat());
    }
}
