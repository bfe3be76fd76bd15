//! Arrays of one call that share memory.

use mgpu::Array;
use mgpu::Element::{BF16, F8E4M3, F32, I4, I32};
use mgpu_kernels::{Error, Setting, entry};

use crate::data::{assert_close, call, filled, numbers};
use crate::harness::{ok, zeros};

tests![
    a_remembered_plan_serves_only_calls_like_its_own,
    shared_elements_are_refused,
    interleaved_slices_run,
    the_check_agrees_with_a_list_of_the_elements
];

fn refusal(name: &str, arrays: &[&Array], options: &[(&str, Setting<'_>)]) -> Option<String> {
    match ok(entry(name)).plan(None, &arrays.iter().map(|array| array.as_arg()).collect::<Vec<_>>(), options) {
        Err(Error::Refused(message)) => Some(message),
        other => {
            ok(other);
            None
        }
    }
}

fn a_remembered_plan_serves_only_calls_like_its_own() {
    let whole = filled(F32, &[1024], |number| number as f64);
    let run = |start, step| ok(whole.view(start, &[64], &[step]));
    let (add, sub) = ([("op", "add".into())], [("op", "sub".into())]);
    // Each call differs from an earlier one in one respect: its addresses, an option, a stride, or a shared start.
    for (x, y, out, options, sign) in [
        (run(0, 1), run(64, 1), run(128, 1), &add, 1.0),
        (run(192, 1), run(256, 1), run(320, 1), &add, 1.0),
        (run(192, 1), run(256, 1), run(320, 1), &sub, -1.0),
        (run(192, 2), run(256, 1), run(384, 1), &add, 1.0),
        (run(0, 1), run(64, 1), run(0, 1), &add, 1.0),
    ] {
        let expected: Vec<_> = numbers(&x).iter().zip(numbers(&y)).map(|(x, y)| x + sign * y).collect();
        let arrays = [&x, &y, &out].map(Array::as_arg);
        let plan = ok(ok(entry("binary")).plan(None, &arrays, options));
        let addresses = plan.launches()[0].args().into_iter().map(|arg| match arg {
            mgpu::Arg::Array(array) => array.address,
            _ => panic!("it takes no scalars"),
        });
        assert_eq!(addresses.collect::<Vec<_>>(), [2, 0, 1].map(|position| arrays[position].address));
        call("binary", &[&x, &y, &out], options);
        assert_close(&out, &expected, 0.0);
    }
    let shifted = refusal("binary", &[&run(0, 1), &run(128, 1), &run(4, 1)], &add);
    assert!(shifted.unwrap_or_default().contains("`out` overlaps `x`"));
    let (x, rows) = (ok(whole.view(0, &[8, 8], &[8, 1])), |start| ok(whole.view(start, &[8, 8], &[8, 1])));
    assert_eq!(refusal("transpose", &[&x, &rows(64)], &[]), None);
    assert!(refusal("transpose", &[&x, &rows(0)], &[]).unwrap_or_default().contains("`out` overlaps `x`"));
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
