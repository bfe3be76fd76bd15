//! Floating-point arithmetic and conversions.

use half::{bf16, f16};

use crate::kernel::{agrees, evaluate, examples, triples};

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn single_bits(x: f32) -> u64 {
    if x.is_nan() { 0x7fff_ffff } else { x.to_bits().into() }
}

fn singles() -> Vec<[u64; 3]> {
    let edges = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        3.0,
        1e-45,
        f32::MIN_POSITIVE,
        65520.0,
        f32::MAX,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];
    triples(&edges.map(|x| x.to_bits().into()))
}

fn all_halves() -> Vec<[u64; 3]> {
    (0..1 << 16).map(|bits| [bits, 0, 0]).collect()
}

#[test]
fn f64_arithmetic_agrees_with_the_hosts() {
    let edges = [0.0, -0.0, 1.0, -1.0, 3.0, 5e-324, f64::MIN_POSITIVE, f64::MAX, f64::INFINITY, f64::NEG_INFINITY];
    let mut inputs = triples(&edges.map(f64::to_bits));
    // Numbers of one size, so that sums cancel, and products with their own rounding error.
    let near_one: Vec<_> = inputs.iter().map(|input| input.map(|bits| bits & !(0x7fc << 52) | 0x3fc << 52)).collect();
    let errors = near_one.iter().map(|&[a, b, _]| [a, b, (-f64::from_bits(a) * f64::from_bits(b)).to_bits()]);
    inputs.extend(errors.chain(near_one.iter().copied()));
    inputs.retain(|input| input.iter().all(|&bits| !f64::from_bits(bits).is_nan()));
    let check = |body, oracle: fn([f64; 3]) -> f64| {
        agrees(body, &inputs, |input| {
            Some(oracle(input.map(f64::from_bits))).filter(|x| !x.is_nan()).map_or(0xfff8 << 48, f64::to_bits)
        });
    };
    check("add.f64 %d0, %d1, %d2", |[a, b, _]| a + b);
    check("sub.rn.f64 %d0, %d1, %d2", |[a, b, _]| a - b);
    check("mul.rn.f64 %d0, %d1, %d2", |[a, b, _]| a * b);
    check("div.rn.f64 %d0, %d1, %d2", |[a, b, _]| a / b);
    check("fma.rn.f64 %d0, %d1, %d2, %d3", |[a, b, c]| a.mul_add(b, c));
    check("sqrt.rn.f64 %d0, %d1", |[a, ..]| a.sqrt());
    agrees("cvt.rn.f32.f64 %r0, %d1", &inputs, |[a, ..]| single_bits(f64::from_bits(a) as f32));
}

#[test]
fn f32_arithmetic_agrees_with_the_hosts() {
    let check =
        |body, oracle: fn([f32; 3]) -> f32| agrees(body, &singles(), |input| single_bits(oracle(input.map(single))));
    check("sub.f32 %r0, %r1, %r2", |[a, b, _]| a - b);
    check("fma.rn.f32 %r0, %r1, %r2, %r3", |[a, b, c]| a.mul_add(b, c));
    check("rcp.rn.f32 %r0, %r1", |[a, ..]| a.recip());
    check("cvt.rmi.f32.f32 %r0, %r1", |[a, ..]| a.floor());
    agrees("setp.ltu.f32 %p0, %r1, %r2", &singles(), |[a, b, _]| {
        single(a).partial_cmp(&single(b)).is_none_or(|order| order.is_lt()).into()
    });
    agrees("cvt.rni.s32.f32 %r0, %r1", &singles(), |[a, ..]| (single(a).round_ties_even() as i32 as u32).into());
    agrees("cvt.rn.f32.s64 %r0, %d1", &singles(), |[a, ..]| single_bits(a as i64 as f32));
    agrees("cvt.rn.f64.u64 %d0, %d1", &singles(), |[a, ..]| (a as f64).to_bits());
}

/// Rounding down and up give neighbours with the true result between them, which f64 can tell exactly.
#[test]
fn directed_rounding_brackets_the_true_result() {
    let mut inputs = singles();
    inputs.retain(|input| input[..2].iter().all(|&bits| single(bits).is_finite() && single(bits) != 0.0));
    let check = |op: &str, operands: &str, excess: fn(f64, f64, f64) -> f64| {
        let [down, up, zero] = ["rm", "rp", "rz"]
            .map(|mode| evaluate(&format!("abs.f32 %r2, %r2; {op}.{mode}.f32 %r0, {operands}"), &inputs));
        for (at, &[a, b, _]) in inputs.iter().enumerate() {
            let [down, up, zero] = [down[at], up[at], zero[at]].map(single);
            let [below, above] =
                [down, up].map(|result| excess(result.into(), single(a).into(), single(b).abs().into()));
            assert!(
                below == 0.0 && down == up || below < 0.0 && above > 0.0 && down.next_up() == up,
                "{op} {a:#x} {b:#x}"
            );
            assert_eq!(zero, if down >= 0.0 { down } else { up });
        }
    };
    check("mul", "%r1, %r2", |result, a, b| result - a * b);
    check("div", "%r1, %r2", |result, a, b| result * b - a);
    check("sqrt", "%r2", |result, _, b| result * result - b);
    check("add", "%r1, %r2", |result, a, b| if a.abs() > b { result - a - b } else { result - b - a });
}

#[test]
fn halves_agree_with_the_half_crate() {
    macro_rules! check {
        ($name:literal, $ty:ty) => {
            let value = |bits: u64| <$ty>::from_bits(bits as u16).to_f32();
            let bits = |x: f32| if x.is_nan() { 0x7fff } else { u64::from(<$ty>::from_f32(x).to_bits()) };
            agrees(concat!("cvt.f32.", $name, " %r4, %h1; mul.f32 %r0, %r4, 1.0"), &all_halves(), |[a, ..]| {
                single_bits(value(a))
            });
            // Each tie, and its neighbours.
            let ties = (0..0x7c00).step_by(7).map(|at| single_bits(value(at).midpoint(value(at + 1))));
            let inputs: Vec<_> =
                ties.flat_map(|tie| [tie - 1, tie, tie + 1]).map(|a| [a, a | 1 << 31, 0]).chain(singles()).collect();
            agrees(concat!("cvt.rn.", $name, "x2.f32 %r0, %r1, %r2"), &inputs, |[a, b, _]| {
                bits(single(a)) << 16 | bits(single(b))
            });
            // f32 has over twice the digits, so rounding twice does no harm.
            agrees(concat!("add.rn.", $name, "x2 %r0, %r1, %r2"), &singles(), |[a, b, _]| {
                bits(value(a >> 16) + value(b >> 16)) << 16 | bits(value(a) + value(b))
            });
            agrees(concat!("mul.", $name, " %h0, %h1, %h2"), &singles(), |[a, b, _]| bits(value(a) * value(b)));
        };
    }
    check!("f16", f16);
    check!("bf16", bf16);
}

#[test]
fn fp8_conversions_pick_the_nearest_code() {
    for (name, fraction, bias, largest) in [("e4m3x2", 3, 7, 0x7e), ("e5m2x2", 2, 15, 0x7b)] {
        let value = |code: u64| {
            let (field, rest) = ((code >> fraction) as i32, (code % (1 << fraction)) as f64 / f64::from(1 << fraction));
            if field == 0 { rest * 2_f64.powi(1 - bias) } else { (1.0 + rest) * 2_f64.powi(field - bias) }
        };
        let codes: Vec<_> = (0..=largest).map(|code| [code << 8 | code | 0x80, 0, 0]).collect();
        agrees(&format!("cvt.rn.f16x2.{name} %r0, %h1"), &codes, |[pair, ..]| {
            u64::from(f16::from_f64(value(pair >> 8)).to_bits()) * 0x10001 + 0x8000
        });
        let ties: Vec<f64> = (0..largest).map(|code| value(code).midpoint(value(code + 1))).collect();
        agrees(&format!("cvt.rn.satfinite.{name}.f16x2 %h0, %r1"), &all_halves(), |[bits, ..]| {
            let x = f16::from_bits(bits as u16).to_f64().abs();
            let below = ties.partition_point(|&tie| tie < x);
            let code = below + usize::from(below % 2 == 1 && ties.get(below) == Some(&x));
            if x.is_nan() { 0x7f } else { bits >> 15 << 7 | code as u64 }
        });
    }
}

#[test]
fn worked_examples() {
    examples(
        "add.f32 %r0, 0f7fc00001, 1.0 => 7fffffff
        add.f64 %d0, 0d7ff0000000000001, 1.0 => 7ff8000000000001
        sub.rm.f32 %r0, 1.0, 1.0 => 80000000
        add.ftz.f32 %r0, 0f00400000, 0f00400000 => 0
        mul.ftz.f32 %r0, 0f80800000, 0.5 => 80000000
        add.sat.f32 %r0, 0.75, 0.75 => 3f800000
        mul.sat.f32 %r0, 0f7f800000, 0.0 => 0
        mov.b16 %h4, 0xbc00; fma.rn.relu.f16 %h0, %h4, %h1, %h4 => 0
        min.f32 %r0, 0.0, -0.0 => 80000000
        max.f32 %r0, 0f7fc00000, -1.0 => bf800000
        max.NaN.f32 %r0, 0f7fc00000, -1.0 => 7fffffff
        max.xorsign.abs.f32 %r0, 1.0, -2.0 => c0000000
        mov.b32 %r4, 0x7fc0bf80; min.NaN.bf16x2 %r0, %r4, %r1 => 7fffbf80
        mov.b32 %r4, 0x3c00c000; neg.f16x2 %r0, %r4 => bc004000
        mov.b32 %r4, 0x3c00c000; set.gt.u32.f16x2 %r0, %r4, %r1 => ffff0000
        mov.b32 %r4, 0x3c00c000; setp.gt.f16x2 %p4|%p0, %r4, %r1 => 1
        copysign.f32 %r0, -1.0, 2.0 => c0000000
        testp.normal.f32 %p0, 0.0 => 1
        testp.finite.f64 %p0, 0d7ff0000000000000 => 0
        ex2.approx.f32 %r0, -130.0 => 00080000
        ex2.approx.ftz.f32 %r0, -130.0 => 0
        lg2.approx.f32 %r0, 8.0 => 40400000
        rsqrt.approx.f32 %r0, 0.25 => 40000000
        cos.approx.f32 %r0, 0.0 => 3f800000
        tanh.approx.f32 %r0, -1e+9 => bf800000
        div.approx.f32 %r0, 0f7f000000, 0f7f000000 => 0
        div.full.f32 %r0, 0f7f000000, 0f7f000000 => 3f800000
        rcp.approx.ftz.f64 %d0, 3.0 => 3fd5555500000000
        cvt.rzi.s32.f32 %r0, 0f7fc00000 => 0
        cvt.rzi.s32.f64 %r0, 0d7ff8000000000000 => 80000000
        cvt.rpi.u16.f32 %h0, 1e9 => ffff
        cvt.rz.f32.u32 %r0, 0xffffffff => 4f7fffff
        cvt.rz.f16.f32 %h0, 1e9 => 7bff
        cvt.rn.satfinite.bf16.f32 %h0, 0fff800000 => ff7f
        cvt.rn.relu.f16.f32 %h0, -1.0 => 0
        max.f32 %r0, 1.0, 0f7fc00000, 2.0 => 40000000
        max.NaN.f32 %r0, 1.0, 2.0, 0f7fc00000 => 7fffffff
        min.abs.f32 %r0, -4.0, -1.0, 2.0 => 3f800000
        cvt.rn.f16.f64 %h0, 0d3ff0020000000001 => 3c01
        cvt.rna.tf32.f32 %r0, 0f3f801000 => 3f802000
        cvt.rn.tf32.f32 %r0, 0f3f801000 => 3f800000
        cvt.rn.satfinite.e4m3x2.f32 %h0, 1.0, -1e9 => 38fe
        mov.b16 %h4, 0x7cff; cvt.rn.f16x2.e5m2x2 %r0, %h4 => 7c007fff",
    );
}

#[test]
fn sm_120_mixes_precisions_and_pairs_singles() {
    let (inputs, single) =
        (triples(&[0, 0x3c00, 0x8001, 0x7c00, 0x3f80_0000]), |bits: u64| f32::from_bits(bits as u32));
    let (half, brain) = (|bits: u64| half::f16::from_bits(bits as u16).to_f32(), |bits: u64| single(bits << 16));
    let bits = |x: f32| if x.is_nan() { 0x7fff_ffff } else { u64::from(x.to_bits()) };
    agrees("add.rn.f32.f16 %r0, %h1, %r2", &inputs, |[a, b, _]| bits(half(a) + single(b)));
    agrees("sub.f32.bf16 %r0, %h1, %r2", &inputs, |[a, b, _]| bits(brain(a) - single(b)));
    agrees("fma.rn.f32.f16 %r0, %h1, %h2, %r3", &inputs, |[a, b, c]| bits(half(a).mul_add(half(b), single(c))));
    agrees("mul.rn.f32x2 %d0, %d1, %d2", &inputs, |[a, b, _]| {
        bits(single(a) * single(b)) | bits(single(a >> 32) * single(b >> 32)) << 32
    });
}
