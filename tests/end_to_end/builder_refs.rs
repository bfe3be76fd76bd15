//! Views and accesses, as the builder writes them.

use mgpu::Scalar;
use mgpu::builder::{Element::*, Semantics::Warpgroup, *};

use crate::harness::{array, build, fault, noise, ok, run, values, zeros};

tests![
    a_copy_for_any_element_and_rank,
    steps_known_only_at_run_time,
    a_transpose_through_shared_memory,
    pairs_swap_through_a_reshaped_ref,
    pages_are_gathered,
    atomics_count_each_element_once,
    extents_and_strides_of_views,
    a_fault_names_the_rust_line,
];

fn a_copy_for_any_element_and_rank() {
    let layouts: [(_, _, &[i64], &[i64]); 3] =
        [(I8, 299, &[300], &[-1]), (BF16, 1, &[5, 70], &[1, 5]), (F64, 0, &[2, 3, 9], &[40, 0, 3])];
    for (element, offset, shape, strides) in layouts {
        let (rank, open) = (shape.len(), vec![DYNAMIC; shape.len()]);
        let kernel = build(Warpgroup, |b| {
            let (x, y) = (b.strided_array(element, &open, &open), b.array(element, &open));
            let outer = [Axis::Y, Axis::Z].into_iter().take(rank - 1).map(|axis| at(b.block_id(axis)));
            let part: Vec<_> = outer.chain([tile(b.block_tile(Axis::X), 64)]).collect();
            y.view(part.clone()).clipped().store(x.view(part).padded(0).load());
        });
        let memory = zeros(element, &[400]);
        ok(memory.fill(|n| Scalar::from_bits(element, noise(n as i64))));
        let (x, y) = (ok(memory.view(offset, shape, strides)), zeros(element, shape));
        let outer = shape[..rank - 1].iter().map(|&extent| extent as u64);
        run(
            &kernel,
            &[(shape[rank - 1] as u64).div_ceil(64)].into_iter().chain(outer).collect::<Vec<_>>(),
            args![&x, &y],
        );
        assert_eq!(ok(y.to_bytes()), ok(x.to_bytes()), "{x:?}");
    }
}

fn steps_known_only_at_run_time() {
    let kernel = build(Warpgroup, |b| {
        let (x, y) = (b.array(I32, &[DYNAMIC]), b.array(I32, &[8]));
        let (start, step, length) = (b.scalar(I32), b.scalar(I8), b.scalar(I64));
        y.store(x.view([slice(start, step, length)]).view([slice(1, 1, 8)]).padded(-1).load());
    });
    let taken = |start: i32, step: i8, length: i64| {
        let y = zeros(I32, &[8]);
        run(&kernel, &[1], args![&array(&[20], |n| n as i32), &y, start, step, length]);
        values::<i32>(&y)
    };
    assert_eq!(taken(2, 3, 100), [5, 8, 11, 14, 17, -1, -1, -1]);
    assert_eq!(taken(22, -2, 5), [-1, 18, 16, 14, -1, -1, -1, -1]);
    assert_eq!(taken(7, 0, 3), [7, 7, -1, -1, -1, -1, -1, -1]);
}

fn a_transpose_through_shared_memory() {
    let kernel = build(Warpgroup, |b| {
        let (x, y) = (b.array(I16, &[DYNAMIC, DYNAMIC]), b.array(I16, &[DYNAMIC, DYNAMIC]));
        let (rows, columns) = (tile(b.block_tile(Axis::X), 32), tile(b.block_tile(Axis::Y), 64));
        let staged = b.alloc(I16, &[32, 64]);
        x.view([rows, columns]).padded(0).copy_to(staged);
        staged.transpose(&[1, 0]).copy_to(y.view([columns, rows]).clipped());
    });
    let (x, y) = (array(&[45, 70], |n| n as i16), zeros(I16, &[70, 45]));
    run(&kernel, &[2, 2], args![&x, &y]);
    assert_eq!(values::<i16>(&y), values::<i16>(&ok(x.view(0, &[70, 45], &[1, 70]))));
}

fn pairs_swap_through_a_reshaped_ref() {
    let kernel = build(Warpgroup, |b| {
        let pairs = b.array(F32, &[DYNAMIC, 96]).view([at(b.block_id(Axis::X))]).reshape(&[48, 2]);
        let [even, odd] = [0, 1].map(|half| pairs.view([all(), at(half)]));
        let (first, second) = (even.load(), odd.load());
        even.store(-second);
        odd.store(first);
    });
    let x = array(&[3, 96], |n| n as f32);
    run(&kernel, &[3], args![&x]);
    assert_eq!(
        values::<f32>(&x),
        (0..288).map(|n| if n % 2 == 0 { -(n + 1) } else { n - 1 } as f32).collect::<Vec<_>>()
    );
}

fn pages_are_gathered() {
    let kernel = build(Warpgroup, |b| {
        let (cache, table, y) = (b.array(I32, &[DYNAMIC, 16]), b.array(I32, &[5]), b.array(I32, &[5, 16]));
        y.store(cache.view([gather(table.load())]).padded(-1).load());
    });
    let (pages, y) = ([7, 0, -1, 7, 9], zeros(I32, &[5, 16]));
    run(&kernel, &[1], args![&array(&[9, 16], |n| n as i32), &array(&[5], |n| pages[n as usize]), &y]);
    let page = |page: i32| (0..16).map(move |i| if (0..9).contains(&page) { page * 16 + i } else { -1 });
    assert_eq!(values::<i32>(&y), pages.into_iter().flat_map(page).collect::<Vec<_>>());
}

fn atomics_count_each_element_once() {
    let kernel = build(Warpgroup, |b| {
        let (x, bins, extremes) = (b.array(I8, &[DYNAMIC]), b.array(I32, &[4]), b.array(I32, &[4]));
        let v = x.view([tile(b.block_tile(Axis::X), 50)]).load();
        bins.view([gather(v)]).clipped().atomic(Atomic::Add, 1);
        let least = v.reduce_min(0).cast(I32);
        extremes.view([at(0)]).atomic(Atomic::Min, least);
        extremes.view([at(1)]).atomic(Atomic::MaxUnsigned, least);
        let old = extremes.view([at(2)]).atomic(Atomic::CompareAndSwap(b.constant(I32, 0)), 77);
        extremes.view([at(3)]).atomic(Atomic::Add, old.eq(0).cast(I32));
    });
    let (x, bins, extremes) = (array(&[150], |n| (n % 6 - 1) as i8), zeros(I32, &[4]), zeros(I32, &[4]));
    run(&kernel, &[3], args![&x, &bins, &extremes]);
    assert_eq!((values::<i32>(&bins), values::<i32>(&extremes)), (vec![25; 4], vec![-1, -1, 77, 1]));
}

fn extents_and_strides_of_views() {
    let kernel = build(Warpgroup, |b| {
        let (x, y) = (b.array(F32, &[DYNAMIC, DYNAMIC]), b.array(I64, &[5]));
        let view = x.view([slice(4, -2, 3)]).transpose(&[1, 0]);
        let measures = [view.extent(0), view.extent(1), view.stride(0), view.stride(1), b.grid_dim(Axis::X)];
        for (position, measure) in measures.into_iter().enumerate() {
            y.view([at(position)]).store(measure.cast(I64));
        }
    });
    let y = zeros(I64, &[5]);
    run(&kernel, &[1], args![&zeros(F32, &[5, 11]), &y]);
    assert_eq!(values::<i64>(&y), [11, 3, 1, -22, 1]);
}

fn a_fault_names_the_rust_line() {
    let mut line = 0;
    let kernel = build(Warpgroup, |b| {
        let cell = b.array(I32, &[DYNAMIC]).view([at(b.scalar(I32))]);
        (_, line) = (cell.store(1), line!());
    });
    let fault = fault(&kernel, &[1], args![&zeros(I32, &[4]), 4i32]);
    assert_eq!((&*fault.site.location.file, fault.site.location.line), (file!(), line));
    assert_eq!((fault.record.index, fault.record.extent), (4, 4));
}
