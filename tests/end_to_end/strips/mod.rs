//! Block kernels whose values do not fit in the registers.

use mgpu::{Array, Facts, Kernel, Module, Scalar, Stage};

use crate::harness::{array, fault, noise, ok, options, run, values};

tests![
    reductions_along_a_row,
    stores_to_what_is_loaded,
    arguments_that_overlap,
    faults_are_those_of_the_whole,
    scans_carry_on,
    combiners_and_contractions_along_strips,
    small_values_in_and_out_of_strips,
    rows_in_a_loop,
    strips_around_a_loop,
    gathered_rows,
    values_without_a_load,
    products_around_their_loop,
];

const SOURCE: &str = include_str!("kernels.mlir");
const LONG: i64 = 32768;
const ODD: i64 = 32771;

fn load(name: &str) -> Kernel {
    ok(ok(Module::load("kernels.mlir", SOURCE, &options())).kernel(name))
}

/// A kernel that is done in strips for a usual call.
fn kernel(name: &str) -> Kernel {
    let kernel = load(name);
    let selected = ok(kernel.emit(&Facts::typical(kernel.signature()), Stage::Selected));
    for whole in ["32768", "32771", "65536", "4x9000", "192x192", "128x256"] {
        assert!(!selected.contains(&format!("vector<{whole}x")), "`{name}` has a value of {whole}");
    }
    kernel
}

fn number(i: i64) -> i32 {
    (noise(i) % 201) as i32 - 100
}

fn numbers(extents: &[i64]) -> Array {
    array(extents, number)
}

fn blank(extents: &[i64]) -> Array {
    array(extents, |_| -1)
}

#[track_caller]
fn assert_holds(array: &Array, mut expected: impl FnMut(i64) -> i32) {
    let wrong = (0..).zip(values::<i32>(array)).map(|(i, found)| (i, found, expected(i))).find(|it| it.1 != it.2);
    assert_eq!(wrong, None, "the position, the element and what it should be");
}

/// The line of the first `op` in the kernel `name`.
fn line_of(name: &str, op: &str) -> u32 {
    let mut lines = SOURCE.lines().zip(1..).skip_while(|(line, _)| !line.contains(&format!("@{name}(")));
    lines.find(|(line, _)| line.contains(op)).expect("the op").1
}

fn reductions_along_a_row() {
    // The second row ends within a strip, and the greatest element of the first is in the short last one.
    for length in [ODD + 1, 20_000] {
        let element = |i| if i == ODD - 1 { 500 } else { number(i) };
        let (x, y) = (array(&[length], element), blank(&[length]));
        run(&kernel("normalise"), &[1], args![&x, &y]);
        let row = || (0..ODD).map(|i| if i < length { element(i) } else { 0 });
        let top = row().max().expect("an element");
        let sum = top + row().map(|x| x - top).sum::<i32>();
        assert_holds(&y, |i| if i < ODD { element(i) - top + sum + i as i32 } else { -1 });
    }
}

fn stores_to_what_is_loaded() {
    let (x, y) = (numbers(&[LONG]), blank(&[LONG]));
    run(&kernel("in_place"), &[1], args![&x, &y]);
    let sum: i32 = (0..LONG).map(number).sum();
    assert_holds(&x, |i| 2 * number(i));
    assert_holds(&y, |i| 2 * (number(i) + sum));
    let x = numbers(&[LONG]);
    run(&load("shifted"), &[1], args![&x]);
    assert_holds(&x, |i| number((i - 1).max(0)));
}

fn arguments_that_overlap() {
    let all = numbers(&[LONG + 4]);
    let [x, y] = [0, 4].map(|offset| ok(all.view(offset, &[LONG], &[1])));
    run(&load("unguarded"), &[1], args![&x, &y]);
    let sum: i32 = (0..LONG).map(number).sum();
    assert_holds(&y, |i| number(i) + sum);
}

fn faults_are_those_of_the_whole() {
    let kernel = kernel("unguarded");
    let cases = [(LONG - 4, 8, "mgpu.load", LONG - 4), (LONG, LONG - 8, "mgpu.store", LONG - 8)];
    for (from, to, op, extent) in cases {
        let y = blank(&[to]);
        let fault = fault(&kernel, &[1], args![&numbers(&[from]), &y]);
        assert_eq!(fault.site.location.line, line_of("unguarded", op));
        assert_eq!((fault.record.index, fault.record.extent), (extent, extent));
        assert_holds(&y, |_| -1);
    }
    // The second block's tile starts past both arrays.
    let fault = fault(&kernel, &[2], args![&numbers(&[LONG]), &blank(&[LONG])]);
    assert_eq!((fault.site.location.line, fault.record.block), (line_of("unguarded", "mgpu.load"), [1, 0, 0]));
}

fn scans_carry_on() {
    let element = |i: i64| number(i) - 100 + (i / 64) as i32;
    let (x, y) = (array(&[ODD + 1], element), blank(&[ODD + 1]));
    run(&kernel("scans"), &[1], args![&x, &y]);
    let (mut sum, mut top) = (0, 3);
    assert_holds(&y, |i| {
        let before = top;
        (sum, top) = (sum + element(i), top.max(element(i)));
        if i < ODD { sum + before } else { -1 }
    });
}

fn combiners_and_contractions_along_strips() {
    // All are negative, so that a start from zero would show.
    let element = |i| if i == 9000 || i == 30_000 { -1 } else { -2 - number(i).abs() };
    let y = blank(&[3]);
    run(&kernel("argmax"), &[1], args![&array(&[ODD + 1], element), &y]);
    assert_eq!(values::<i32>(&y), [-1, 9000, (0..ODD).map(|i| element(i).pow(2)).sum()]);
}

fn small_values_in_and_out_of_strips() {
    let y = blank(&[192, 192]);
    run(&kernel("turned"), &[1], args![&numbers(&[192, 192]), &y]);
    let last: i32 = (191 * 192..192 * 192).map(number).sum();
    assert_holds(&y, |i| number(i % 192 * 192 + i / 192) + last + if i % 192 == 7 { last } else { (i % 192) as i32 });
}

fn rows_in_a_loop() {
    let (gain, y) = (array(&[4, 9000], |i| number(!i)), blank(&[6, 9000]));
    run(&kernel("rows"), &[1], args![&numbers(&[6, 9000]), &gain, &y, Scalar::index(2)]);
    let sums: Vec<i32> = (0..6).map(|row| (row * 9000..(row + 1) * 9000).map(number).sum()).collect();
    assert_holds(&y, |i| number(i) * number(!(i % 36_000)) + sums[i as usize / 9000]);
}

fn strips_around_a_loop() {
    let (kernel, x, y) = (kernel("carried"), numbers(&[2 * LONG]), blank(&[LONG]));
    run(&kernel, &[1], args![&x, &array(&[4], |_| 1000), &y, Scalar::index(2)]);
    assert_holds(&y, |i| number(i) + number(i + LONG) + 1002);
    // The loop's last trip faults before the load that follows it does.
    let fault = fault(&kernel, &[1], args![&x, &blank(&[0]), &y, Scalar::index(3)]);
    assert_eq!((fault.site.location.line, fault.record.index), (line_of("carried", "mgpu.load"), 2));
}

fn gathered_rows() {
    let (kernel, x, y) = (kernel("gathered"), numbers(&[3, 9000]), blank(&[4, 9000]));
    let listed = |rows: [i32; 4]| array(&[4], |i| rows[i as usize]);
    run(&kernel, &[1], args![&x, &listed([2, 0, 2, 1]), &y]);
    assert_holds(&y, |i| number([2, 0, 2, 1][i as usize / 9000] * 9000 + i % 9000));
    // The last strip's load faults before the first strip's store.
    let fault = fault(&kernel, &[1], args![&x, &listed([0, 1, 2, 7]), &blank(&[3, 9000])]);
    assert_eq!((fault.site.location.line, fault.record.index), (line_of("gathered", "(%from)"), 7));
}

fn values_without_a_load() {
    let y = blank(&[LONG]);
    run(&kernel("counting"), &[1], args![&y]);
    assert_holds(&y, |i| i as i32);
    // Sums in halves would stop growing at 2048 times an element.
    let y = array(&[], |_| 0f32);
    run(&kernel("narrow_sum"), &[1], args![&y, 0.5f32 + 1.0 / 2048.0]);
    assert_eq!(values::<f32>(&y), [32800.0]);
}

fn products_around_their_loop() {
    let [m, n, k] = [120, 240, 48];
    let (a, b) = (array(&[m, k], |i| number(i) as i8), array(&[k, n], |i| number(!i) as i8));
    let c = numbers(&[m, n]);
    run(&kernel("product"), &[1], args![&a, &b, &c, Scalar::index(2)]);
    assert_holds(&c, |i| number(i) + (0..k).map(|j| number(i / n * k + j) * number(!(j * n + i % n))).sum::<i32>());
}
