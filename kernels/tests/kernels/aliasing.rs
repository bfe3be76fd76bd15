//! Arrays of one call that share memory.

use mgpu::Array;
use mgpu::Element::{BF16, F8E4M3, F32, I4, I32};
use mgpu_kernels::{Error, Setting, entry};

use crate::data::{assert_close, call, filled, numbers};
use crate::harness::{ok, zeros};

tests![shared_elements_are_refused, interleaved_slices_run, the_check_agrees_with_a_list_of_the_elements];

fn refusal(name: &str, arrays: &[&Array], options: &[(&str, Setting<'_>)]) -> Option<String> {
    match ok(entry(name)).plan(None, &arrays.iter().map(|array| array.as_arg()).collect::<Vec<_>>(), options) {
        Err(Error::Refused(message)) => Some(message),
        other => {
            ok(other);
            None
        }
    }
}

fn shared_elements_are_refused() {
    let refused = |name, arrays: &[&Array], options: &[_], expected: &str| {
        let message = refusal(name, arrays, options).unwrap_or_default();
        assert!(message.contains(expected), "{name}: expected {expected:?}, found {message:?}");
    };
    let [floats, halves] = [F32, BF16].map(|element| zeros(element, &[1 << 16]));
    let rows = |whole: &Array, start| ok(whole.view(start, &[16, 16], &[40, 1]));
    let vector = |start, length| ok(floats.view(start, &[length], &[1]));
    let (x, a, sum) = (&rows(&floats, 0), &rows(&halves, 0), [("op", "sum".into())]);
    refused("cumsum", &[x, &rows(&floats, 1)], &[], "`out` overlaps `x` but not element for element");
    refused("binary", &[x, &vector(40, 16), x], &[("op", "sub".into())], "`out` overlaps `y`");
    refused("rms_norm", &[x, &vector(30, 16), x], &[], "`out` overlaps `weight`");
    refused("paged_gather", &[x, &zeros(I32, &[16]), x], &[], "`out` overlaps `cache`; give");
    refused("quantize_fp8", &[x, &zeros(F8E4M3, &[16, 16]), &vector(30, 16)], &[], "`scale` overlaps `x`");
    refused("matmul", &[a, a, &rows(&halves, 45)], &[], "`out` overlaps `a`");
    let (long, out) = (&vector(0, 50_000), &ok(floats.view(60_000, &[], &[])));
    refused("reduce", &[long, out, &vector(49_999, 100)], &sum, "`workspace` overlaps `x`");
    refused("reduce", &[long, out, &vector(59_999, 100)], &sum, "`out` overlaps `workspace`");
    let heads = |start| ok(halves.view(start, &[1, 1, 8, 32], &[0, 0, 96, 1]));
    refused("attention", &[&heads(0), &heads(32), &heads(32), &heads(128)], &[], "`out` overlaps `k`");
    assert_eq!(refusal("attention", &[&heads(0), &heads(32), &heads(32), &heads(64)], &[]), None);
}

fn interleaved_slices_run() {
    let whole = filled(F32, &[600], |number| number as f64);
    let [even, odd] = [0, 1].map(|start| ok(whole.view(start, &[300], &[2])));
    let expected: Vec<_> = numbers(&even).iter().flat_map(|&x| [x, -x]).collect();
    call("unary", &[&even, &odd], &[("op", "neg".into())]);
    assert_close(&whole, &expected, 0.0);
}

fn the_check_agrees_with_a_list_of_the_elements() {
    for element in [I4, F32] {
        let whole = zeros(element, &[200]);
        let layouts = [[12, 1], [12, 2], [-12, 3], [1, 9], [7, -2]]
            .into_iter()
            .flat_map(|strides| [60, 62, 64, 74].map(|start| (start, strides)));
        let views: Vec<_> = layouts
            .map(|(start, strides)| {
                let elements: Vec<_> = (0..9).map(|i| start + i / 3 * strides[0] + i % 3 * strides[1]).collect();
                (ok(whole.view(start, &[3, 3], &strides)), elements)
            })
            .collect();
        for ((a, own), (b, theirs)) in views.iter().flat_map(|a| views.iter().map(move |b| (a, b))) {
            assert_eq!(
                a.as_arg().overlaps(&b.as_arg()),
                Some(own.iter().any(|i| theirs.contains(i))),
                "{own:?} {theirs:?}"
            );
        }
    }
}
