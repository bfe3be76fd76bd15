//! `mgpu.redux` of every kind and type, against a fold over the lanes of each group.

use mgpu::Element::{self, F32, F64, I32};

use super::{
    encoding::{decode, encode, overflow_code, same, samples, sign_bit, signed, wrap},
    floats::{minimum, minimum_number},
    lanes::{Call, WIDTH, evaluate, vector},
};
use crate::harness::{array, compile, noise, run, values};

tests![whole_warps, groups_across_bits, masks_at_run_time, constant_masks, lanes_agree_on_rounded_sums];

const WARP: usize = 32;
const WARPS: usize = 6;

const INTEGER_KINDS: &[&str] = &["add", "mul", "and", "or", "xor", "minsi", "maxsi", "minui", "maxui"];
const FLOAT_KINDS: &[&str] = &["add", "mul", "minimumf", "maximumf", "minnumf", "maxnumf"];

fn fold(kind: &str, element: Element, members: impl Iterator<Item = u64>) -> u64 {
    if element.is_float() {
        let combine = |a: f64, b: f64| match kind {
            "add" => a + b,
            "mul" => a * b,
            "minimumf" => minimum(a, b),
            "maximumf" => -minimum(-a, -b),
            "minnumf" => minimum_number(a, b),
            _ => -minimum_number(-a, -b),
        };
        return encode(element, members.map(|bits| decode(element, bits)).reduce(combine).expect("a member"));
    }
    let combine = |a: u64, b: u64| match kind {
        "add" => a.wrapping_add(b),
        "mul" => a.wrapping_mul(b),
        "and" => a & b,
        "or" => a | b,
        "xor" => a ^ b,
        "minui" => a.min(b),
        "maxui" => a.max(b),
        "minsi" => std::cmp::min_by_key(a, b, |&x| signed(element, x)),
        _ => std::cmp::max_by_key(a, b, |&x| signed(element, x)),
    };
    wrap(element, members.reduce(combine).expect("a member").into())
}

/// Each warp has its own hazard. Sums and products of floats are exact in f32, and so the same in any order.
fn input(kind: &str, element: Element, i: usize) -> u64 {
    let (random, warp, sign) = (noise(i as i64), i / WIDTH / WARP, sign_bit(element));
    let pick = |choices: &[u64]| choices[random as usize % choices.len()];
    let any = wrap(element, random.into());
    if !element.is_float() {
        let low_half = wrap(element, -1) >> element.bits().div_ceil(2);
        let odd = u64::from(kind == "mul");
        return odd
            | [any, any & low_half, any | !low_half, pick(&samples(element, 16)), any | 0x55, any & !0x55][warp];
    }
    let (beyond, nan) = (overflow_code(element), sign - 1);
    match (kind, warp) {
        (_, 0) => pick(&[0, sign]),
        (_, 1) => pick(&[nan, nan | sign, (beyond + 1).min(nan), (beyond + 1) | sign]),
        ("add", _) => encode(element, (random % 301) as f64 - 140.0),
        ("mul", _) => encode(element, [1.0, -1.0, 0.5, 2.0, 1.0, 1.5][random as usize % 6]),
        (_, 2) => (any % beyond) | sign,
        (_, 3) => (any % beyond) | (random & sign),
        (_, 4) => pick(&[beyond, beyond | sign, nan, nan | sign, beyond - 1, (beyond - 1) | sign]),
        _ => pick(&samples(element, 32)),
    }
}

/// `mask` gives the group of a thread, which `%mask` also holds.
fn check(element: Element, group: impl Fn(Call) -> Call, mask: impl Fn(usize) -> u32) {
    let (kinds, positions) = (if element.is_float() { FLOAT_KINDS } else { INTEGER_KINDS }, 0..WARPS * WARP * WIDTH);
    let inputs = |kind| positions.clone().map(|i| wrap(element, input(kind, element, i).into())).collect::<Vec<_>>();
    let (inputs, masks): (Vec<_>, Vec<_>) =
        (kinds.iter().copied().map(inputs).collect(), positions.clone().map(|i| mask(i / WIDTH).into()).collect());
    let columns: Vec<_> = inputs.iter().map(|column| (element, &column[..])).chain([(I32, &masks[..])]).collect();
    let call = |(i, kind)| {
        let call = Call::new("mgpu.redux", &[element], &[element]).with(format!("kind = #vector.kind<{kind}>"));
        group(Call { operands: format!("%x{i}"), ..call })
    };
    let calls: Vec<_> = kinds.iter().enumerate().map(call).collect();
    let prelude = format!("%masks:{WIDTH} = vector.to_elements %x{} : {}", kinds.len(), vector(I32));
    for (k, found) in evaluate(&columns, &prelude, &calls).into_iter().enumerate() {
        for i in positions.clone() {
            let first = i / WIDTH / WARP * WARP;
            let lanes = (0..WARP).filter(|lane| masks[i] >> lane & 1 == 1);
            let wanted = fold(kinds[k], element, lanes.map(|lane| inputs[k][(first + lane) * WIDTH + i % WIDTH]));
            assert!(same(element, found[i], wanted), "{} at {i} is {:#x}, not {wanted:#x}", calls[k], found[i]);
        }
    }
}

fn whole_warps() {
    for element in crate::harness::ordinary_elements() {
        check(element, |call| call, |_| u32::MAX);
    }
}

fn groups_across_bits() {
    for (element, across) in
        crate::harness::ordinary_elements().into_iter().zip([3, 28, 7, 24, 0, 21, 1, 15, 16, 3, 28, 31, 10])
    {
        let mask = |thread: usize| {
            (0..WARP).filter(|lane| (lane ^ (thread % WARP)) & !across == 0).map(|lane| 1 << lane).sum()
        };
        check(element, |call| Call { attributes: format!("{}, across = {across}", call.attributes), ..call }, mask);
    }
}

/// Each warp falls at random into a different number of groups.
fn masks_at_run_time() {
    let label = |thread: usize| noise(thread as i64) % [3, 2, 1, 5, 20, 4][thread / WARP];
    let mask = |thread| {
        (0..WARP).filter(|lane| label(thread / WARP * WARP + lane) == label(thread)).map(|lane| 1 << lane).sum()
    };
    for element in crate::harness::ordinary_elements() {
        check(element, |call| call.and_operand("%masks#0", "i32"), mask);
    }
}

/// The lanes outside the mask do not reach the op.
fn constant_masks() {
    for mask in [0x0000_ff00u32, 0xaaaa_aaaa, 0x0000_0007, 0x8421_1249, 0x7fff_ffff, 0x0001_0000] {
        let kernel = compile(&format!(
            r#"!row = memref<2x1xi32, strided<[1, 1], offset: ?>>
            !pair = vector<2x1xi32>
            func.func @masked(%x: memref<32x2x1xi32>) attributes {{mgpu.semantics = "lane", mgpu.threads = 32}} {{
              %mask = arith.constant {mask:#x} : i32
              %thread = gpu.thread_id x
              %lane = arith.index_cast %thread : index to i32
              %shifted = arith.shrui %mask, %lane : i32
              %member = arith.trunci %shifted : i32 to i1
              scf.if %member {{
                %mine = "mgpu.index"(%x, %thread) {{dims = #mgpu.dims<at, all, all>}} : (memref<32x2x1xi32>, index) -> !row
                %v = "mgpu.load"(%mine) : (!row) -> !pair
                %sum = "mgpu.redux"(%v, %mask) {{kind = #vector.kind<add>}} : (!pair, i32) -> !pair
                %product = "mgpu.redux"(%v, %mask) {{kind = #vector.kind<mul>}} : (!pair, i32) -> !pair
                %both = arith.xori %sum, %product : !pair
                "mgpu.store"(%both, %mine) : (!pair, !row) -> ()
              }}
              return
            }}"#
        ));
        let (odd, member) = (|i: i64| noise(i) as u32 | 1, |i: i64| mask >> (i / 2) & 1 == 1);
        let x = array(&[32, 2, 1], odd);
        run(&kernel, &[1], args![&x]);
        let reduced =
            |kind, i: i64| fold(kind, I32, (i % 2..64).step_by(2).filter(|&j| member(j)).map(|j| odd(j).into()));
        let wanted = (0..64).map(|i| if member(i) { (reduced("add", i) ^ reduced("mul", i)) as u32 } else { odd(i) });
        assert_eq!(values::<u32>(&x), wanted.collect::<Vec<_>>(), "mask {mask:#x}");
    }
}

/// Random bits overflow, cancel, and hold NaNs of many payloads.
fn lanes_agree_on_rounded_sums() {
    for element in [F32, F64] {
        let bits = |i: i64| match i as usize % WIDTH {
            0 => wrap(element, noise(i).into()) | overflow_code(element),
            _ => encode(element, noise(i) as i64 as f64 / 3.0),
        };
        let column: Vec<_> = (0..(WARP * WIDTH) as i64).map(bits).collect();
        let sum = Call::new("mgpu.redux", &[element], &[element]).with("kind = #vector.kind<add>");
        let found = &evaluate(&[(element, &column)], "", &[sum])[0];
        assert!(found.chunks(WIDTH).all(|lane| lane == &found[..WIDTH]), "{element}: {found:x?}");
    }
}
