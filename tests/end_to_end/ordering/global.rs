//! The two proxies in global memory, within one block.

use mgpu::builder::*;

use super::{ALL_FENCES, GLOBAL_FENCE, Rule, WAIT_FOR_WRITES, even_columns};

tests![; hopper: write_then_load, read_then_store, write_then_store, store_then_read, atomic_then_reduction];

fn write_then_load() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        s.check_even_columns(|t| {
            s.slow_store(s.own_scratch(), s.stamp(t));
            s.own_scratch().copy_to(buffer);
            buffer
        });
    });
    rule.needs(&[GLOBAL_FENCE, ALL_FENCES]);
}

fn read_then_store() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        s.tile(s.b.constant(Element::Index, 0)).copy_to(buffer);
        buffer.copy_to(s.own_scratch());
        s.check_slow_loads(|t| {
            s.tile(t + 1).copy_to(buffer);
            let read = s.slow_load(s.own_scratch());
            buffer.copy_to(s.own_scratch());
            read
        });
    });
    rule.needs(&[GLOBAL_FENCE, ALL_FENCES]);
}

fn write_then_store() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        s.check_even_columns(|t| {
            s.tile(t).copy_to(buffer);
            s.slow_store(s.own_scratch(), -s.stamp(t) - 1);
            buffer.copy_to(s.own_scratch());
            s.own_scratch()
        });
    });
    rule.needs(&[GLOBAL_FENCE, ALL_FENCES]);
}

/// The last trip's read has left the lines in L1, which TMA goes around.
fn store_then_read() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        s.check_even_columns(|t| {
            buffer.store(s.stamp(t));
            buffer.copy_to(s.own_scratch());
            s.own_scratch()
        });
    });
    rule.needs(&[WAIT_FOR_WRITES]);
}

/// Atomics are atomic towards each other only within one proxy.
fn atomic_then_reduction() {
    let rule = Rule::new(|s| {
        let (buffer, scratch) = (s.buffer(), s.own_scratch());
        buffer.store(-1);
        s.check_even_columns(|t| {
            even_columns(scratch).atomic(Atomic::Add, s.stamp(t) - s.stamp(t - 1) + 1);
            buffer.reduce_async(Atomic::Add, scratch);
            s.b.wait_stores(0);
            scratch
        });
    });
    rule.needs(&[GLOBAL_FENCE, ALL_FENCES]);
}
