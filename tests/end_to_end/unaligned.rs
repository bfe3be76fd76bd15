//! Rows that TMA cannot take: realigned loads and stores, and copies by `cp.async`.

use mgpu::builder::{Element::*, *};
use mgpu::{Array, Device, Element, Kernel, Native, Scalar, Value as Argument};

use crate::harness::{array, build, finish, noise, ok, run, values, zeros};

tests![
    rows_at_every_skew,
    windows_within_rows,
    gathered_rows,
    columns_that_run_in_memory,
    a_load_in_place_precedes_the_store,
    neighbours_write_between_the_rows;
    hopper:
    a_producer_loads_any_pitch,
];

const FILL: i64 = 77;
const REALIGNED: &str = "realigned in registers";

/// An element whose bits a test can choose.
trait Bits: Native + Copy + PartialEq + std::fmt::Debug {
    const TYPE: Element;

    fn of(number: i64) -> Self;
}

impl Bits for i8 {
    const TYPE: Element = I8;

    fn of(number: i64) -> Self {
        number as _
    }
}

impl Bits for i16 {
    const TYPE: Element = I16;

    fn of(number: i64) -> Self {
        number as _
    }
}

/// A matrix within a longer vector, of which each element differs from its neighbours.
struct Pitched {
    storage: Array,
    matrix: Array,
    start: i64,
    pitch: i64,
}

impl Pitched {
    fn new<T: Bits>(seed: i64, start: i64, [rows, columns]: [i64; 2], pitch: i64) -> Self {
        let storage = array(&[start + rows * pitch + 16], |i| T::of(noise(seed << 32 | i) as i64));
        Self { matrix: ok(storage.view(start, &[rows, columns], &[pitch, 1])), storage, start, pitch }
    }

    fn at(&self, row: i64, column: i64) -> usize {
        (self.start + row * self.pitch + column) as usize
    }
}

fn remarks_with(kernel: &Kernel, args: &[Argument], words: &str) -> usize {
    let prepared = ok(kernel.prepare(Device::Sim, args));
    prepared.specialization().remarks().iter().filter(|remark| remark.message.contains(words)).count()
}

fn matrices<const N: usize>(b: &Builder, element: Element) -> [Ref<'_>; N] {
    [(); N].map(|()| b.strided_array(element, &[DYNAMIC; 2], &[DYNAMIC, 1]))
}

fn rows_at_every_skew() {
    fn check<T: Bits>(shape @ [rows, columns]: [i64; 2]) {
        let kernel = build(Semantics::Warpgroup, |b| {
            let [x, y] = matrices(b, T::TYPE).map(|it| it.view([slice(0, 1, rows), slice(0, 1, columns)]));
            y.store(x.load());
        });
        for start in (1..16).step_by(if rows == 1 { 1 } else { 6 }).filter(|start| rows > 1 || start % 2 == 1) {
            let x = Pitched::new::<T>(1, start, shape, columns | 1);
            let y = Pitched::new::<T>(2, 16 - start, shape, (columns + 2) | 1);
            let (given, mut expected) = (values::<T>(&x.storage), values::<T>(&y.storage));
            (0..rows * columns).for_each(|i| {
                expected[y.at(i / columns, i % columns)] = given[x.at(i / columns, i % columns)];
            });
            run(&kernel, &[1], args![&x.matrix, &y.matrix]);
            assert!(values::<T>(&y.storage) == expected, "{shape:?} from {start}");
            assert_eq!(remarks_with(&kernel, args![&x.matrix, &y.matrix], REALIGNED), 2, "{shape:?}");
        }
    }
    [[1, 2048], [12, 256], [36, 250], [3, 1001]].into_iter().for_each(check::<i16>);
    [[1, 2048], [48, 64], [32, 128], [31, 120], [3, 1001]].into_iter().for_each(check::<i8>);
}

/// The tile overhangs on any side, and its two ends fall into one unit, into neighbours and far apart.
fn windows_within_rows() {
    fn check<T: Bits>([rows, columns]: [i64; 2]) {
        let kernel = build(Semantics::Warpgroup, |b| {
            let [x, y, padded] = matrices(b, T::TYPE);
            let here = [slice(b.scalar(Index), 1, rows), slice(b.scalar(Index), 1, columns)];
            let tile = x.view(here).padded(FILL).load();
            y.view(here).clipped().store(tile);
            padded.view([slice(0, 1, rows), slice(0, 1, columns)]).store(tile);
        });
        let widths = [1, 2, 7, 9, 17, columns - 9, columns - 1, columns, columns + 5];
        for (width, left) in widths.into_iter().flat_map(|width| [0, -1, -11, 3 - columns, 1].map(|it| (width, it))) {
            let (shape, top) = ([rows + left % 2, width], left % 3);
            let [x, y] = [1, 2].map(|seed| Pitched::new::<T>(seed, seed, shape, (width + 2 * seed) | 1));
            let padded = zeros(T::TYPE, &[rows, columns]);
            let (given, mut expected, mut tile) = (values::<T>(&x.storage), values::<T>(&y.storage), Vec::new());
            for (row, column) in (0..rows * columns).map(|i| (top + i / columns, left + i % columns)) {
                let is_inside = (0..shape[0]).contains(&row) && (0..width).contains(&column);
                tile.push(if is_inside { given[x.at(row, column)] } else { T::of(FILL) });
                if is_inside {
                    expected[y.at(row, column)] = given[x.at(row, column)];
                }
            }
            let args = args![&x.matrix, &y.matrix, &padded, Scalar::index(top), Scalar::index(left)];
            run(&kernel, &[1], args);
            assert!(values::<T>(&padded) == tile && values::<T>(&y.storage) == expected, "{width} from {left}");
            assert!(remarks_with(&kernel, args, REALIGNED) >= 2, "{width} from {left}");
        }
    }
    check::<i8>([32, 128]);
    check::<i16>([8, 512]);
    check::<i8>([16, 64]);
}

fn gathered_rows() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let ([x, y], rows) = (matrices(b, I16), b.array(I32, &[32]).load());
        let here = [gather(rows), slice(0, 1, 256)];
        y.view(here).clipped().store(x.view(here).padded(FILL).load() + 1);
    });
    let [x, y] = [1, 2].map(|seed| Pitched::new::<i16>(seed, 0, [40, 251], 249 + 2 * seed));
    let rows = array(&[32], |i| (i * 7 % 45 - 2) as i32);
    let (given, mut expected) = (values::<i16>(&x.storage), values::<i16>(&y.storage));
    for row in values::<i32>(&rows).into_iter().map(i64::from).filter(|row| (0..40).contains(row)) {
        (0..251).for_each(|column| expected[y.at(row, column)] = given[x.at(row, column)].wrapping_add(1));
    }
    run(&kernel, &[1], args![&x.matrix, &y.matrix, &rows]);
    assert!(values::<i16>(&y.storage) == expected);
    assert_eq!(remarks_with(&kernel, args![&x.matrix, &y.matrix, &rows], REALIGNED), 2);
}

fn columns_that_run_in_memory() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let [x, y] = matrices(b, I8).map(|it| it.view([slice(0, 1, 64), slice(0, 1, 64)]));
        y.store(x.transpose(&[1, 0]).load());
    });
    let (x, y) = (Pitched::new::<i8>(1, 3, [64, 64], 67), Pitched::new::<i8>(2, 1, [64, 64], 65));
    run(&kernel, &[1], args![&x.matrix, &y.matrix]);
    let given = values::<i8>(&x.storage);
    assert!(values::<i8>(&y.matrix) == (0..64 * 64).map(|i| given[x.at(i % 64, i / 64)]).collect::<Vec<_>>());
    assert_eq!(remarks_with(&kernel, args![&x.matrix, &y.matrix], REALIGNED), 2);
}

/// Another lane than an element's own may load or store it.
fn a_load_in_place_precedes_the_store() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let [x] = matrices(b, I16).map(|it| it.view([slice(0, 1, 16), slice(0, 1, 256)]));
        x.store(x.load() + 1);
        x.store(x.load() * 3);
    });
    let x = Pitched::new::<i16>(1, 0, [16, 256], 257);
    let expected: Vec<_> = values::<i16>(&x.matrix).iter().map(|it| it.wrapping_add(1).wrapping_mul(3)).collect();
    run(&kernel, &[1], args![&x.matrix]);
    assert!(values::<i16>(&x.matrix) == expected);
}

/// Each block rewrites its own columns, so the simulator reports any access past them as a race.
fn neighbours_write_between_the_rows() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let [x] = matrices(b, I8);
        let window = x.view([all(), slice(b.block_id(Axis::X) * 61, 1, 61)]);
        let [own, earlier] = [0, -2].map(|start| window.view([slice(0, 1, 16), slice(start, 1, 64)]));
        own.clipped().store(own.padded(0).load() + 5);
        earlier.clipped().store(earlier.padded(0).load() - 5);
        let whole = x.view([slice(16, 1, 16), slice(b.block_id(Axis::X) * 64, 1, 64)]);
        whole.store(whole.load() + 1);
    });
    let x = Pitched::new::<i8>(1, 0, [32, 192], 193);
    let before = values::<i8>(&x.matrix);
    run(&kernel, &[3], args![&x.matrix]);
    let expected: Vec<_> = (0..).zip(before).map(|(i, it)| it.wrapping_add(i8::from(i >= 16 * 192))).collect();
    assert!(values::<i8>(&x.matrix) == expected);
    assert_eq!(remarks_with(&kernel, args![&x.matrix], REALIGNED), 6);
}

/// The sum of the tiles of `x`, as a product with the identity.
fn write_sum<'b>(b: &'b Builder, fill: i64, gathers: bool) {
    let ([x], out) = (matrices(b, F16), b.array(F32, &[64, 64]));
    let steps = x.extent(1).div_ceil(64);
    let rows = || if gathers { gather(63 - b.iota(I32, &[64], 0)) } else { slice(0, 1, 64) };
    let produce = |mut producer: Producer<'b>| {
        producer.load(steps, |step| [x.view([rows(), slice(step * 64, 1, 64)]).padded(fill)]);
        producer
    };
    let consume = |mut consumer: Consumer<'b>| {
        let identity = b.iota(I32, &[64, 64], 0).eq(b.iota(I32, &[64, 64], 1)).select(b.full(F16, &[64, 64], 1), 0);
        consumer.in_turn(steps, |run| {
            let add = |_, buffers: &[Ref<'b>], sum| Accumulator::new(sum).wgmma(identity, buffers[0]).wait(0);
            out.store(run.fold(b.full(F32, &[64, 64], 0), add));
        });
        consumer
    };
    b.specialized_pipeline(
        &Stages::new(2).buffer(F16, &[64, 64]),
        Roles::default().registers(40, 232),
        produce,
        consume,
    );
}

/// The last tile overhangs.
fn a_producer_loads_any_pitch() {
    let kernel = |fill, gathers| {
        let b = Builder::new("sum", Semantics::Warpgroup).with_threads(256);
        write_sum(&b, fill, gathers);
        finish(b)
    };
    let cases = [
        (204, 0, false, "8 bytes at a time, by `cp.async`"),
        (202, 0, false, "4 bytes at a time, by `cp.async`"),
        (208, 0, true, "16 bytes at a time, by `cp.async`"),
        (208, 3, false, "16 bytes at a time, by `cp.async`"),
        (201, 0, false, REALIGNED),
        (201, 3, true, REALIGNED),
    ];
    for (pitch, fill, gathers, words) in cases {
        let number = |i: i64| (noise(i) % 16) as f32;
        let storage = zeros(F16, &[64 * pitch]);
        ok(storage.fill(|i| Scalar::rounded(F16, number(i as i64).into())));
        let x = ok(storage.view(0, &[64, 199], &[pitch, 1]));
        let (kernel, out) = (kernel(fill, gathers), zeros(F32, &[64, 64]));
        run(&kernel, &[1], args![&x, &out]);
        let sum = |i: i64| {
            let row = if gathers { 63 - i / 64 } else { i / 64 };
            (i % 64..256).step_by(64).map(|it| if it < 199 { number(row * pitch + it) } else { fill as f32 }).sum()
        };
        assert!(values::<f32>(&out) == (0..64 * 64).map(sum).collect::<Vec<f32>>(), "{pitch}, {fill}");
        assert!(remarks_with(&kernel, args![&x, &out], words) > 0, "{pitch}, {fill}");
        let ptx = ok(kernel.prepare(Device::Sim, args![&x, &out])).specialization().variant().ptx.clone();
        assert_eq!(ptx.contains("prefetch.global.L2"), words == REALIGNED && !gathers, "{pitch}, {fill}");
    }
}
