//! Multicast, peers, semaphores and early launch.

use mgpu::builder::{Element::*, *};

use super::{ALL_FENCES, GLOBAL_FENCE, Omission, Rule, SHARED_FENCE, Stress, WAIT_FOR_WRITES, even_columns};

tests![;
    hopper:
    peers_read_then_refill,
    write_to_a_peer_then_read,
    global_write_then_read_by_a_peer,
    initialisation_then_arrival_of_a_peer,
    write_then_read_by_semaphore,
    write_then_load_by_semaphore,
    store_then_load_by_semaphore,
    previous_kernel_then_read;
    if multicast: read_then_multicast,
];

const RELEASE_SCOPE: Omission = ("the cluster's scope on arrivals", r"arrive\.release\.cluster", "arrive");
const ACQUIRE_SCOPE: Omission = ("the cluster's scope on waits", r"parity\.acquire\.cluster", "parity");

fn in_pairs(write: impl FnOnce(Stress<'_>)) -> Rule {
    Rule::with(|b| b.with_cluster([2, 1, 1]), write)
}

fn multicast() -> Rule {
    in_pairs(|s| {
        let (b, buffer) = (s.b, s.buffer());
        let (full, empty) = (b.barriers(1, 1).at(0), b.barriers(1, Arrivals::warpgroups(2).primed()).at(0));
        s.check_slow_loads(|t| {
            empty.wait();
            s.tile(t).load_multicast(buffer, full, Axis::X);
            full.wait();
            let read = s.slow_load(buffer);
            (0..2).for_each(|rank| empty.release_to_peer(rank));
            read
        });
    })
}

fn read_then_multicast() {
    let both = ("the fence and the scope", r"fence\.proxy[\w.:]*;|(arrive)\.release\.cluster", "$1");
    multicast().needs(&[SHARED_FENCE, RELEASE_SCOPE, both]);
}

fn initialisation_then_arrival_of_a_peer() {
    multicast().needs(&[("the fence after initialisation", r"fence\.mbarrier_init[\w.]*;", "")]);
}

/// In each trip, both blocks of a pair `give` something and then `take` what the other gave.
fn exchange<'b>(s: Stress<'b>, give: impl FnOnce(Value<'b>), take: Ref<'b>) {
    let (b, other) = (s.b, 1 - s.b.cluster_rank());
    let (full, empty) = (b.barriers(1, 1).at(0), b.barriers(1, Arrivals::warpgroups(1).primed()).at(0));
    s.check_trips(&[32, 128], |t| {
        empty.wait();
        give(t);
        full.arrive_at_peer(other);
        full.wait();
        let read = even_columns(take).transpose(&[1, 0]).load().pin(Layout::Strided(1));
        empty.arrive_at_peer(other);
        read
    });
}

fn peers_read_then_refill() {
    let rule = in_pairs(|s| {
        let buffer = s.buffer();
        exchange(s, |t| s.tile(t).copy_to(buffer), buffer.peer(1 - s.b.cluster_rank()));
    });
    let narrowed = ("the fence for peers' memory", r"proxy\.async\.shared::cluster", "proxy.async.shared::cta");
    let both = ("the fence and the scope", r"fence\.proxy[\w.:]*;|(arrive)\.release\.cluster", "$1");
    rule.needs(&[SHARED_FENCE, narrowed, both]);
}

fn write_to_a_peer_then_read() {
    let rule = in_pairs(|s| {
        let buffer = s.buffer();
        exchange(s, |t| even_columns(buffer.peer(1 - s.b.cluster_rank())).store(s.stamp(t)), buffer);
    });
    rule.needs(&[RELEASE_SCOPE, ACQUIRE_SCOPE]);
}

fn global_write_then_read_by_a_peer() {
    let rule = in_pairs(|s| {
        let others = s.scratch.view([at(s.b.block_id(Axis::X) ^ 1)]);
        exchange(s, |t| s.slow_store(s.own_scratch(), s.stamp(t)), others);
    });
    rule.needs(&[RELEASE_SCOPE, ACQUIRE_SCOPE]);
}

/// As [`exchange`], through the scratch tiles and by semaphores.
fn by_semaphores<'b>(s: Stress<'b>, give: impl FnOnce(Value<'b>), take: impl FnOnce(Ref<'b>) -> Ref<'b>) {
    let other = s.b.block_id(Axis::X) ^ 1;
    let [own, others] = [s.b.block_id(Axis::X), other].map(|block| s.semaphores.view([at(block)]));
    s.check_trips(&[128, 32], |t| {
        others.await_at_least(2 * t);
        give(t);
        own.signal(1);
        others.await_at_least(2 * t + 1);
        let read = even_columns(take(s.scratch.view([at(other)]))).load();
        own.signal(1);
        read
    });
}

fn through<'b>(buffer: Ref<'b>) -> impl FnOnce(Ref<'b>) -> Ref<'b> {
    move |tile| {
        tile.copy_to(buffer);
        buffer
    }
}

fn write_then_read_by_semaphore() {
    let rule = Rule::new(|s| by_semaphores(s, |t| s.slow_store(s.own_scratch(), s.stamp(t)), |tile| tile));
    rule.needs(&[("the release", r"red\.release", "red.relaxed"), ("the acquire", r"ld\.acquire", "ld.relaxed")]);
}

fn write_then_load_by_semaphore() {
    let rule = Rule::new(|s| by_semaphores(s, |t| s.slow_store(s.own_scratch(), s.stamp(t)), through(s.buffer())));
    rule.needs(&[GLOBAL_FENCE, ALL_FENCES]);
}

fn store_then_load_by_semaphore() {
    let rule = Rule::new(|s| {
        let buffer = s.buffer();
        let give = |t| {
            buffer.store(s.stamp(t));
            buffer.copy_to(s.own_scratch());
        };
        by_semaphores(s, give, through(buffer));
    });
    rule.needs(&[WAIT_FOR_WRITES]);
}

/// The load stands in front of the author's wait, so the compiler must add one.
fn previous_kernel_then_read() {
    let rule = Rule::new(|s| {
        let (b, block) = (s.b, s.b.block_id(Axis::X));
        let (count, wrong) = (s.semaphores.view([at(block)]), s.wrong.view([at(block)]));
        b.admit_next_kernel();
        let before = count.load();
        b.await_previous_kernel();
        b.for_each(steps(0, s.trips, 1), |trip| s.delay_a_warp(trip));
        count.store(before + 1);
        wrong.store(s.launch.eq(0).select(b.constant(I32, 0), wrong.load()) | (before ^ s.launch));
    });
    Rule { launches: 200, ..rule }.needs(&[("the first wait", r"(?s)griddepcontrol\.wait;(.*)", "$1")]);
}
