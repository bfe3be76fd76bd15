//! `mgpu.atomic`.

use mgpu::Element::{BF16, F16, F32, F64, I8, I16, I32, I64, Index};
use mgpu::builder::{Atomic, Builder, MemoryOrder, Ref, Semantics, at, slice};

use crate::harness::{array, build, finish, run, values, zeros};
use crate::script::{Pick::*, Script};

tests![
    every_kind_gives_the_old_value,
    copies_of_an_element_count_once,
    collisions_all_count,
    float_sums_keep_program_order,
    float_sums_keep_denormals;
    hopper: a_cluster_updates_one_buffer, a_peer_acquires_what_was_released,
];

fn every_kind_gives_the_old_value() {
    for element in [I8, I16, I32, I64, Index, F16, BF16, F32, F64] {
        let s = Script::warpgroup();
        let ordered: &[_] = if element.is_float() {
            &["minf", "maxf"]
        } else {
            &["minsi", "minui", "maxsi", "maxui", "and", "or", "xor"]
        };
        let (global, shared) = (s.array(element, &[96]), s.own_buffer(element, &[96]));
        s.copy(global, shared, None, false);
        for memory in [global, shared] {
            let view = s.view(memory, &[Slice(s.index(99), s.index(-1), 100)]);
            for &kind in [&["add", "exchange", "cas"], ordered].concat().iter() {
                let partly_right = || {
                    s.select(s.iota(mgpu::Element::I1, &[100], 0), s.load(view, Some(0)), s.splat(element, &[100], 3))
                };
                let expected = (kind == "cas").then(partly_right);
                s.output(s.atomic(kind, s.input(element, &[100]), view, expected, true));
            }
        }
        s.output(s.load(shared, None));
        s.check();
    }
}

fn copies_of_an_element_count_once() {
    let s = Script::warpgroup();
    let x = s.array(I32, &[5]);
    s.output(s.atomic("add", s.splat(I32, &[], 1), s.row(x, s.index(2)), None, false));
    for layout in ["same, d0<1>, same, same, same, d0<2>, d0<4>", "d0<2>, same, same, same, same, same, same"] {
        let pinned = |value| s.pin(value, &format!("lanes<{layout}>"));
        s.output(pinned(s.atomic("add", pinned(s.input(I32, &[5])), x, None, false)));
    }
    s.check();
}

fn collisions_all_count() {
    for s in [Script::new(false, 256, 3), Script::new(true, 64, 2)] {
        let positions = s.arith("remsi", s.input(I16, &[20]), s.splat(I16, &[20], 9));
        let bins = s.view(s.array(I64, &[7]), &[Gather(positions)]);
        s.atomic("add", s.input(I64, &[20]), bins, None, true);
        s.check();
    }
}

/// The second sum reaches each element from another warp than the first.
fn float_sums_keep_program_order() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let y = b.array(F32, &[128]);
        y.atomic(Atomic::Add, b.full(F32, &[128], -1e8));
        y.view([slice(127, -1, 128)]).atomic(Atomic::Add, b.full(F32, &[128], 1));
    });
    let y = array(&[128], |_| 1e8f32);
    run(&kernel, &[1], args![&y]);
    assert_eq!(values::<f32>(&y), [1.0; 128]);
}

fn float_sums_keep_denormals() {
    let (least, normal, edge) = (f32::from_bits(1), f32::MIN_POSITIVE, 2f32.powi(-100));
    let sizes = [0.0, least, normal - least, normal, 1.5 * normal, edge.next_down(), edge, edge.next_up(), 1.0];
    let numbers: Vec<_> = sizes.into_iter().flat_map(|size| [size, -size]).collect();
    let count = numbers.len() as i64;
    let kernel = build(Semantics::Warpgroup, |b| {
        let [x, y, old] = [(); 3].map(|()| b.array(F32, &[count * count]));
        old.store(y.atomic(Atomic::Add, x.load()));
    });
    let x = array(&[count * count], |i| numbers[(i / count) as usize]);
    let (y, old) = (array(&[count * count], |i| numbers[(i % count) as usize]), zeros(F32, &[count * count]));
    let bits = |all: Vec<f32>| all.into_iter().map(f32::to_bits).collect::<Vec<_>>();
    let (before, sums) = (values::<f32>(&y), values::<f32>(&x).into_iter().zip(values::<f32>(&y)).map(|(x, y)| x + y));
    run(&kernel, &[1], args![&x, &y, &old]);
    assert_eq!((bits(values(&y)), bits(values(&old))), (bits(sums.collect()), bits(before)));

    let crowd = build(Semantics::Lane, |b| {
        b.array(F32, &[]).atomic(Atomic::Add, f64::from(least));
    });
    let total = zeros(F32, &[]);
    run(&crowd, &[3], args![&total]);
    assert_eq!(bits(values(&total)), [3 * 128]);
}

/// The first block updates its own buffer while the others update it as their peer's.
fn a_cluster_updates_one_buffer() {
    let kinds = [(Atomic::Add, 10), (Atomic::Max, 4), (Atomic::Min, 0), (Atomic::Xor, 4)];
    for element in [I8, I16, I32, I64, F16, BF16, F32, F64] {
        let kinds = &kinds[..if element.is_float() { 3 } else { 4 }];
        let b = Builder::new("k", Semantics::Warpgroup).with_cluster([4, 1, 1]);
        let shape = [kinds.len() as i64, 100];
        let (y, buffer, rank) = (b.array(I32, &shape), b.alloc(element, &shape), b.cluster_rank());
        buffer.store(b.full(element, &shape, 0));
        b.cluster_barrier();
        let update = |to| {
            for (row, &(kind, _)) in kinds.iter().enumerate() {
                Ref::view(to, [at(row as i64)]).atomic(kind, (rank + 1).cast(element));
            }
        };
        b.when(rank.eq(0), || update(buffer));
        b.when(rank.ne(0), || update(buffer.peer(0)));
        b.cluster_barrier();
        b.when(rank.eq(0), || y.store(buffer.load().cast(I32)));
        let y = zeros(I32, &shape);
        run(&finish(b), &[4], args![&y]);
        assert_eq!(values::<i32>(&y), Vec::from_iter(kinds.iter().flat_map(|&(_, all)| [all; 100])), "{element}");
    }
}

/// Only the atomics order the second block's store and the first block's load.
fn a_peer_acquires_what_was_released() {
    let b = Builder::new("k", Semantics::Warpgroup).with_cluster([2, 1, 1]);
    let (y, data, flag, rank) = (b.array(I32, &[128]), b.alloc(I32, &[128]), b.alloc(I32, &[]), b.cluster_rank());
    flag.store(b.full(I32, &[], 0));
    b.cluster_barrier();
    b.when(rank.eq(1), || {
        data.peer(0).store(b.full(I32, &[128], 7));
        flag.peer(0).atomic_ordered(Atomic::Exchange, 1, MemoryOrder::Release);
    });
    b.when(rank.eq(0), || {
        let look = |_| flag.atomic_ordered(Atomic::Or, 0, MemoryOrder::Acquire);
        b.while_loop(b.full(I32, &[], 0), |seen| seen.eq(0), look);
        y.store(data.load());
    });
    let y = zeros(I32, &[128]);
    run(&finish(b), &[2], args![&y]);
    assert_eq!(values::<i32>(&y), [7; 128]);
}
