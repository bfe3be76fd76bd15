//! The two proxies in a block's own shared memory, and the operands of `wgmma`.

use mgpu::builder::{Element::*, *};

use super::{ALL_FENCES, Rule, SHARED_FENCE, Stress, TILE, even_columns};

tests![;
    hopper:
    read_then_refill,
    read_then_refill_by_a_producer,
    read_then_refill_of_reused_memory,
    write_then_refill,
    write_then_store,
    fill_then_read,
    store_then_write,
    lane_copy_then_store,
    product_then_write;
    if wgmma:
    write_then_product,
    lane_copy_then_product,
    registers_then_product,
];

fn read_then_refill() {
    let rule = Rule::new(|s| {
        let (buffer, full) = (s.buffer(), s.b.barriers(1, 1).at(0));
        s.tile(s.b.constant(Index, 0)).load_async(buffer, full);
        s.check_slow_loads(|t| {
            full.wait();
            let read = s.slow_load(buffer);
            s.tile(t + 1).load_async(buffer, full);
            read
        });
        full.wait();
    });
    rule.needs(&[SHARED_FENCE]);
}

fn read_then_refill_by_a_producer() {
    let write = |s: Stress<'_>| {
        let (b, buffer) = (s.b, s.buffer());
        let (full, empty) = (b.barriers(1, 1).at(0), b.barriers(1, Arrivals::warpgroups(1).primed()).at(0));
        let produce = |t| {
            empty.wait();
            s.tile(t).load_async(buffer, full);
        };
        let consume = |_| {
            full.wait();
            let read = s.slow_load(buffer);
            empty.arrive();
            read
        };
        b.if_else(b.warpgroup_id().eq(0), || b.for_each(steps(0, s.trips, 1), produce), || s.check_slow_loads(consume));
    };
    let rule = Rule::with(|b| b.with_threads(256), write);
    rule.needs(&[SHARED_FENCE]);
    // The manual asks only for a fence somewhere on the way.
    let bare = Rule { kernel: rule.rewritten(SHARED_FENCE.1, ""), ..rule };
    let moved = bare.rewritten(r"@elected mbarrier\.expect_tx", "fence.proxy.async.shared::cta; $0");
    Rule { kernel: moved, ..bare }.needs(&[]);
}

/// The compiler gives the two buffers one place.
fn read_then_refill_of_reused_memory() {
    let rule = Rule::new(|s| {
        s.check_trips(&[32, 128], |t| {
            let [first, second] = [s.buffer(), s.buffer()];
            s.tile(t).copy_to(first);
            let read = even_columns(first).transpose(&[1, 0]).load().pin(Layout::Strided(1));
            s.tile(t + 1).copy_to(second);
            read
        });
    });
    rule.needs(&[SHARED_FENCE]);
}

fn write_then_refill() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        s.check_even_columns(|t| {
            s.slow_store(buffer, -s.stamp(t) - 1);
            s.tile(t).copy_to(buffer);
            buffer
        });
    });
    rule.needs(&[SHARED_FENCE]);
}

fn write_then_store() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        buffer.store(0);
        s.check_even_columns(|t| {
            s.slow_store(buffer, s.stamp(t));
            buffer.copy_to(s.own_scratch());
            s.own_scratch()
        });
    });
    rule.needs(&[SHARED_FENCE, ALL_FENCES]);
}

fn fill_then_read() {
    let rule = |waits_first: bool| {
        Rule::new(|s| {
            let (buffer, full) = (s.buffer(), s.b.barriers(1, 1).at(0));
            buffer.store(0);
            s.check_slow_loads(|t| {
                s.tile(t).load_async(buffer, full);
                waits_first.then(|| full.wait());
                let read = s.slow_load(buffer);
                (!waits_first).then(|| full.wait());
                read
            });
        })
    };
    rule(true).needs(&[]);
    rule(false).lacks("the wait for the load");
}

fn store_then_write() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        s.check_even_columns(|t| {
            buffer.store(s.stamp(t));
            buffer.store_async(s.own_scratch());
            s.b.wait_store_sources(0);
            buffer.store(-1);
            s.b.wait_stores(0);
            s.own_scratch()
        });
    });
    rule.needs(&[("the wait for the source", r"cp\.async\.bulk\.wait_group\.read 0;", "")]);
}

/// Each element is the mean of a column of `factor`.
fn means<'b>(s: Stress<'b>, factor: Ref<'b>, start: Value<'b>) -> Accumulator<'b> {
    Accumulator::new(start).wgmma(s.b.full(F16, &[64, 64], 1.0 / 64.0), factor)
}

fn write_then_product() {
    let rule = Rule::new(|s| {
        let (busy, factor) = (s.b.alloc(I32, &TILE), s.b.alloc(F16, &[64, 64]));
        s.check_trips(&[64, 64], |t| {
            // The factor's stores queue behind these.
            s.b.warpgroup_barrier();
            s.slow_store(busy, s.stamp(t));
            factor.store(s.stamp(t).cast(F16));
            means(s, factor, s.b.full(F32, &[64, 64], 0)).wait(0).cast(I32)
        });
    });
    rule.needs(&[SHARED_FENCE]);
}

/// TMA takes no gathered rows, so `cp.async` copies them.
fn reversed_rows<'b>(s: Stress<'b>, tile: Ref<'b>) -> Ref<'b> {
    tile.view([gather(tile.shape()[0] - 1 - s.b.iota(I32, &tile.shape()[..1], 0))])
}

/// The lanes that copy have long arrived when their copies end, so the fence follows the wait.
fn lane_copy_then_product() {
    let write = |s: Stress<'_>| {
        let b = s.b;
        let (busy, factor) = (b.alloc(I32, &TILE), b.alloc(I8, &[64, 256]));
        let (full, empty) = (b.barriers(1, 1).at(0), b.barriers(1, Arrivals::warpgroups(1).primed()).at(0));
        let produce = |t| {
            empty.wait();
            s.slow_store(busy, s.stamp(t));
            reversed_rows(s, s.bytes.view([at(s.stamp(t))])).load_async(factor, full);
        };
        let consume = |_| {
            full.wait();
            let (ones, zeros) = (b.full(I8, &[64, 256], 1), b.full(I32, &[64, 64], 0));
            let sums = Accumulator::new(zeros).wgmma(ones, factor.transpose(&[1, 0])).wait(0);
            empty.arrive();
            sums / 256
        };
        let produce_all = || b.for_each(steps(0, s.trips, 1), produce);
        b.if_else(b.warpgroup_id().eq(0), produce_all, || s.check_trips(&[64, 64], consume));
    };
    Rule::with(|b| b.with_threads(256), write).needs(&[SHARED_FENCE]);
}

fn lane_copy_then_store() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        s.check_even_columns(|t| {
            reversed_rows(s, s.tile(t)).copy_to(buffer);
            buffer.copy_to(s.own_scratch());
            s.own_scratch()
        });
    });
    rule.needs(&[SHARED_FENCE]);
}

/// A warpgroup's wait says nothing of another's product.
fn product_then_write() {
    let rule = |meets: bool| {
        let write = |s: Stress<'_>| {
            let (b, factor) = (s.b, s.b.alloc(F16, &[64, 64]));
            let multiply = |t| {
                b.barrier();
                s.delay_a_warp(t);
                let result = means(s, factor, b.full(F32, &[64, 64], 0)).wait(0).cast(I32);
                meets.then(|| b.barrier());
                result
            };
            let fill_and_multiply = |t| {
                factor.store(s.stamp(t).cast(F16));
                b.barrier();
                means(s, factor, b.full(F32, &[64, 64], 0)).wait(0);
                meets.then(|| b.barrier());
            };
            let fill = || b.for_each(steps(0, s.trips, 1), fill_and_multiply);
            b.if_else(b.warpgroup_id().eq(0), fill, || s.check_trips(&[64, 64], multiply));
        };
        Rule::with(|b| b.with_threads(256), write)
    };
    rule(true).needs(&[]);
    rule(false).lacks("a barrier after both waits");
}

fn registers_then_product() {
    let rule = Rule::new(|s| {
        let (factor, zeros) = (s.b.alloc(F16, &[64, 64]), s.b.full(F32, &[64, 64], 0));
        factor.store(1);
        s.check_trips(&[64, 64], |t| {
            let first = means(s, factor, zeros).wait(0);
            means(s, factor, first * s.stamp(t).cast(F32) - 1).wait(0).cast(I32)
        });
    });
    rule.needs(&[("`wgmma.fence`", r"(?s)(wgmma\.wait_group.*?)wgmma\.fence[^;]*;", "$1")]);
}
