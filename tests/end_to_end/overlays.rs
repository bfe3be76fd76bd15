//! The same bytes under several types: overlays of shared buffers, and reinterpreted views.

use mgpu::builder::{Element::*, Semantics::*, *};
use mgpu::{Array, Scalar};

use crate::harness::{array, build, fault, noise, ok, run, values, zeros};

tests![
    plain_overlays_share_their_bytes,
    an_overlay_keeps_its_contents_between_trips,
    factors_are_cut_from_one_buffer,
    a_view_has_any_element_type,
    a_reinterpreted_view_keeps_its_edges,
    a_view_that_does_not_suit_its_type_is_a_fault,
];

fn plain<'b>() -> Placement<'b> {
    Placement::default().tiled(Tiling::RowMajor)
}

fn noisy(element: Element, extents: &[i64]) -> Array {
    let array = zeros(element, extents);
    ok(array.fill(|n| Scalar::from_bits(element, noise(n as i64))));
    array
}

/// As they lie in memory.
fn bytes(array: &Array) -> Vec<u8> {
    let bytes = ok(array.to_bytes());
    if array.element() == I4 { bytes.chunks(2).map(|pair| pair[0] | pair[1] << 4).collect() } else { bytes }
}

fn plain_overlays_share_their_bytes() {
    for semantics in [Warpgroup, Block] {
        let kernel = build(semantics, |b| {
            let (x, y) = (b.array(I32, &[32, 32]), b.array(I16, &[8, 64]));
            let words = b.alloc_with(I32, &[32, 32], plain());
            let bytes = b.alloc_with(I8, &[2048], plain().over(words).at(1024));
            words.store(x.load());
            b.alloc_with(I16, &[8, 64], plain().over(bytes).at(384)).copy_to(y);
        });
        let (x, y) = (noisy(I32, &[32, 32]), zeros(I16, &[8, 64]));
        run(&kernel, &[1], args![&x, &y]);
        assert_eq!(ok(y.to_bytes()), ok(x.to_bytes())[1408..2432]);
    }
}

fn an_overlay_keeps_its_contents_between_trips() {
    let kernel = build(Warpgroup, |b| {
        let (y, under) = (b.array(I32, &[3, 128]), b.alloc_with(I8, &[512], plain()));
        b.for_each(steps(0, 3, 1), |step| {
            let (other, kept) = (b.alloc(I32, &[128]), b.alloc_with(I32, &[128], plain().over(under)));
            other.store(100);
            let more = other.load();
            b.when(step.eq(0), || kept.store(1));
            kept.store(kept.load() + more);
            y.view([at(step)]).store(kept.load());
        });
    });
    let y = zeros(I32, &[3, 128]);
    run(&kernel, &[1], args![&y]);
    assert_eq!(values::<i32>(&y), values::<i32>(&array(&[384], |i| i as i32 / 128 * 100 + 101)));
}

fn factors_are_cut_from_one_buffer() {
    // Only the first start suits the widest swizzle.
    for start in [8192, 8192 + 256, 8192 + 128] {
        let kernel = build(Warpgroup, |b| {
            let (x, w, y) = (b.array(I8, &[64, 128]), b.array(I8, &[64, 128]), b.array(I32, &[64, 64]));
            let (union, full) = (b.alloc(I8, &[20 << 10]), b.barriers(1, 2).at(0));
            let cut = |element, shape, bytes| b.alloc_with(element, shape, Placement::default().over(union).at(bytes));
            let (left, right, sum) = (cut(I8, &[64, 128], 0), cut(I8, &[64, 128], start), cut(I32, &[64, 64], 1024));
            x.load_async(left, full);
            w.load_async(right, full);
            full.wait();
            sum.store(Accumulator::new(b.full(I32, &[64, 64], 0)).wgmma(left, right.transpose(&[1, 0])).wait(0));
            sum.copy_to(y);
        });
        let (x, w) = (array(&[64, 128], |i| noise(i) as i8), array(&[64, 128], |i| noise(!i) as i8));
        let y = zeros(I32, &[64, 64]);
        run(&kernel, &[1], args![&x, &w, &y]);
        let term =
            |i: i64, k: i64| i32::from(noise(i / 64 * 128 + k) as i8) * i32::from(noise(!(i % 64 * 128 + k)) as i8);
        assert_eq!(values::<i32>(&y), Vec::from_iter((0..4096).map(|i| (0..128).map(|k| term(i, k)).sum::<i32>())));
    }
}

fn a_view_has_any_element_type() {
    let pairs = [(I8, I32), (I64, I16), (I32, F32), (I4, I16), (I16, I4), (I16, I64)];
    for (semantics, (from, to)) in [Warpgroup, Block].into_iter().flat_map(|it| pairs.map(|pair| (it, pair))) {
        let columns = 64 * i64::from(from.bits()) / i64::from(to.bits());
        let kernel = build(semantics, |b| {
            let x = b.strided_array(from, &[8, 64], &[DYNAMIC, DYNAMIC]);
            let (direct, staged) = (b.array(to, &[8, columns]), b.array(from, &[8, 64]));
            let (buffer, backwards) = (b.alloc(from, &[8, 64]), [slice(7, -1, 8)]);
            direct.view(backwards).store(x.view(backwards).reinterpret(to).load());
            buffer.reinterpret(to).store(x.reinterpret(to).load());
            staged.store(buffer.load());
        });
        let x = ok(noisy(from, &[1024]).view(16, &[8, 64], &[80, 1]));
        let (direct, staged) = (zeros(to, &[8, columns]), zeros(from, &[8, 64]));
        run(&kernel, &[1], args![&x, &direct, &staged]);
        assert_eq!([bytes(&direct), bytes(&staged)], [bytes(&x), bytes(&x)], "{from} as {to}");
    }
}

fn a_reinterpreted_view_keeps_its_edges() {
    let kernel = build(Warpgroup, |b| {
        let (x, words, bytes) = (b.array(I16, &[DYNAMIC]), b.array(I32, &[6]), b.array(I8, &[16]));
        words.store(x.view([slice(-2, 1, 12)]).reinterpret(I32).padded(-1).load());
        bytes.store(x.view([slice(-1, 1, 8)]).reinterpret(I8).padded(-1).load());
    });
    let (x, words, bytes) = (array(&[5], |i| i as i16 + 1), zeros(I32, &[6]), zeros(I8, &[16]));
    run(&kernel, &[1], args![&x, &words, &bytes]);
    assert_eq!(values::<i32>(&words), [-1, 0x2_0001, 0x4_0003, -1, -1, -1]);
    assert_eq!(values::<i8>(&bytes), [-1, -1, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, -1, -1, -1, -1]);
}

fn a_view_that_does_not_suit_its_type_is_a_fault() {
    let kernel = build(Warpgroup, |b| {
        let x = b.strided_array(I8, &[2, DYNAMIC], &[DYNAMIC, DYNAMIC]);
        x.reinterpret(I32).view([all(), slice(0, 1, 2)]).store(-1);
    });
    let cases = [
        (1, 8, [16, 1], "not aligned"),
        (0, 8, [18, 1], "not aligned"),
        (0, 8, [16, 2], "not contiguous"),
        (0, 9, [16, 1], "whole elements"),
    ];
    for (offset, columns, strides, problem) in cases {
        let memory = zeros(I8, &[64]);
        let said = fault(&kernel, &[1], args![&ok(memory.view(offset, &[2, columns], &strides))]).to_string();
        assert!(said.contains(problem) && said.contains(file!()), "{said}");
        assert_eq!(values::<i8>(&memory), [0; 64]);
    }
}
