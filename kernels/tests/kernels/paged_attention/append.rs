//! `paged_append`.

use mgpu::Element::{F8E4M3, F8E5M2};
use mgpu::Scalar;

use super::*;

const PAGE_SIZE: i64 = 5;
const TABLE: [i32; 6] = [3, 0, -1, -1, 4, 1];

fn integers(shape: &[i64], values: &[i32]) -> Array {
    ok(Array::from_slice(shape, values))
}

/// `places` has the position of each new token, and `stored` makes what a cache holds of its number, a head and a value.
fn check(
    new: &[i64],
    element: Element,
    positions: &Array,
    scales: &[Array],
    places: &[i64],
    stored: impl Fn(usize, usize, f64) -> f64,
) {
    let &[.., heads, width] = new else { unreachable!() };
    let k = random(BF16, new);
    let values = numbers(&k);
    let v = filled(BF16, new, |i| -values[i as usize]);
    // The values are head-major.
    let caches = [
        poisoned(element, &[6, PAGE_SIZE, heads, width]),
        permuted(&poisoned(element, &[6, heads, PAGE_SIZE, width]), &[0, 2, 1, 3]),
    ];
    let (before, table) = (numbers(&caches[0]), integers(&[3, 2], &TABLE));
    let arrays = [&k, &v, &caches[0], &caches[1], &table, positions].into_iter().chain(scales);
    call("paged_append", &arrays.collect::<Vec<_>>(), &[]);
    for (number, (cache, new)) in caches.iter().zip([k, v]).enumerate() {
        let (mut expected, new, size) = (before.clone(), numbers(&new), (heads * width) as usize);
        for (token, &place) in places.iter().enumerate().filter(|&(_, &place)| place >= 0) {
            let page = i64::from(TABLE[token / (places.len() / 3) * 2 + (place / PAGE_SIZE) as usize]);
            let start = (page * PAGE_SIZE + place % PAGE_SIZE) as usize * size;
            (0..size).for_each(|i| expected[start + i] = stored(number, i / width as usize, new[token * size + i]));
        }
        assert_eq!(numbers(cache), expected);
    }
}

pub fn tokens_are_appended() {
    let same = |_, _, value| value;
    check(&[3, 11, 72], BF16, &integers(&[3], &[7, -1, 0]), &[], &[7, -1, 0], same);
    check(&[3, 2, 2, 64], BF16, &integers(&[3], &[4, -1, 8]), &[], &[4, 5, -1, -1, 8, 9], same);
    let places = [9, 2, -1, -7, -1, 5];
    let rounded = |_, _, value| Scalar::rounded(F16, value).to_f64();
    check(&[3, 2, 1, 5], F16, &ok(Array::from_slice(&[3, 2], &places)), &[], &places, rounded);
}

pub fn appending_to_fp8_scales_and_saturates() {
    let scales = [[0.3f32, 1e-5], [7.0, 7.0]];
    let arrays = [ok(Array::from_slice(&[2], &scales[0])), ok(Array::from_slice(&[], &scales[1][..1]))];
    for (element, largest) in [(F8E4M3, 448.0), (F8E5M2, 57344.0)] {
        check(&[3, 2, 64], element, &integers(&[3], &[7, -1, 0]), &arrays, &[7, -1, 0], |cache, head, value| {
            Scalar::rounded(element, f64::from(value as f32 / scales[cache][head]).clamp(-largest, largest)).to_f64()
        });
    }
}

pub fn appending_outside_the_cache_is_a_fault() {
    for (positions, expected) in [([10, -1, -1], "a position is past"), ([-1, 0, -1], "is outside the cache")] {
        let (new, [k, v]) = (&random(BF16, &[3, 1, 8]), &[(); 2].map(|()| zeros(BF16, &[6, PAGE_SIZE, 1, 8])));
        let arrays = [new, new, k, v, &integers(&[3, 2], &TABLE), &integers(&[3], &positions)];
        let target = [("target", TARGET.limits().name.into())];
        let error = ok(entry("paged_append")).run(*DEVICE, &arrays, &target).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert!(numbers(k).into_iter().all(|value| value == 0.0));
    }
}
