//! Takes the nearest multiple of π/2 out of an angle of any size.

use std::f64::consts::FRAC_2_PI;

use mgpu_dialect::Element::{self, I32};

use super::{
    super::format::{Format, power_of_two},
    Expr,
    coefficients::TWO_OVER_PI,
    polynomial::HALF_PI,
};

/// Up to here three multiply-adds reduce an angle. In f32 the multiple may be off by 0.03, which the polynomials allow.
const MODERATE: f64 = power_of_two(20);

/// This many angles share one test for a huge one, and one copy of the code for it.
const GROUP: usize = 8;

/// `quadrant * π/2 + rest`, modulo 2π.
#[derive(Clone, Copy)]
pub struct Angle<'e, 'm> {
    /// An `i32`, of which two bits count.
    pub quadrant: Expr<'e, 'm>,
    pub rest: Expr<'e, 'm>,
    multiple: Expr<'e, 'm>,
    /// The angle less `multiple` times the first part of π/2, which is exact.
    coarse: Expr<'e, 'm>,
}

/// Each part is rounded down: were one negative, -0 would become +0.
fn half_pi_parts(x: Expr<'_, '_>) -> [f64; 3] {
    match x.is_single() {
        true => [(HALF_PI.0 as f32).next_down(), 7.549_789_4e-8, 5.390_303e-15].map(f64::from),
        false => [HALF_PI.0, 6.123233995736765e-17, 1.082856673921914e-32],
    }
}

impl<'e, 'm> Angle<'e, 'm> {
    fn of_moderate(x: Expr<'e, 'm>, quadrant: Expr<'e, 'm>) -> Self {
        let ([first, second, third], (multiple, count)) = (half_pi_parts(x), x.nearest_integer(FRAC_2_PI));
        let coarse = multiple.fma(-first, x);
        let rest = multiple.fma(-third, multiple.fma(-second, coarse));
        Self { quadrant: quadrant + count.resize(I32, true), rest, multiple, coarse }
    }

    pub fn plus_quarter_turn(self) -> Self {
        Self { quadrant: self.quadrant + 1, ..self }
    }

    /// What rounding took from `rest`; or zero if `rest` is small, since the difference would then round too.
    pub fn lost(self) -> Expr<'e, 'm> {
        let [_, second, third] = half_pi_parts(self.rest);
        let lost = self.multiple.fma(-third, self.multiple.fma(-second, self.coarse - self.rest));
        self.rest.abs().gt(0.25).select(lost, 0.0)
    }
}

pub fn reduce<'e, 'm>(angles: &[Expr<'e, 'm>]) -> Vec<Angle<'e, 'm>> {
    let reduce_group = |group: &[Expr<'e, 'm>]| {
        let (element, count) = (group[0].element, group.len());
        let largest = group.iter().map(|x| x.abs()).reduce(|a, b| a.binary("llvm.intr.maxnum", b));
        let operands: Vec<_> = group.iter().copied().chain(largest).collect();
        let results = Expr::assembly(&shrink(element, count), &[vec![element; count], vec![I32]].concat(), &operands);
        (0..count).map(move |i| Angle::of_moderate(results[i], results[count] >> (2 * (count - 1 - i) as i64)))
    };
    angles.chunks(GROUP).flat_map(reduce_group).collect()
}

/// PTX that takes `count` angles and their largest magnitude. It gives the angles, with each huge one reduced, and
/// the quadrants taken out, two bits each and the last angle's lowest. Its loop works on `$0` and rotates the results.
fn shrink(element: Element, count: usize) -> String {
    let (quadrants, largest, last) = (count, 2 * count + 1, count - 1);
    let copy: String = (0..count).map(|i| format!("mov.{element} ${i}, ${};\n", count + 1 + i)).collect();
    let rotate: String = (0..last).map(|i| format!("mov.{element} ${i}, ${};\n", i + 1)).collect();
    let (widen, narrow, moderate) = match element {
        Element::F32 => ("cvt.f64.f32", "cvt.rn.f32.f64", format!("0f{:08X}", (MODERATE as f32).to_bits())),
        _ => ("mov.f64", "mov.f64", literal(MODERATE)),
    };
    format!(
        "{{
        .reg .pred test;
        .reg .b32 left, quadrant;
        .reg .f64 angle, size;
        {copy}mov.b32 ${quadrants}, 0;
        setp.gt.{element} test, ${largest}, {moderate};
        @!test bra ALL_MODERATE;
        mov.b32 left, {count};
        NEXT_ANGLE:
        .pragma \"nounroll\";
        {widen} angle, $0;
        mov.b32 quadrant, 0;
        abs.f64 size, angle;
        setp.gt.f64 test, size, {limit};
        @test setp.lt.f64 test, size, {infinity};
        @!test bra MODERATE;
        {reduction}
        MODERATE:
        {rotate}{narrow} ${last}, angle;
        mad.lo.u32 ${quadrants}, ${quadrants}, 4, quadrant;
        sub.u32 left, left, 1;
        setp.ne.u32 test, left, 0;
        @test bra NEXT_ANGLE;
        ALL_MODERATE:
        }}",
        limit = literal(MODERATE),
        infinity = literal(f64::INFINITY),
        reduction = reduce_huge(element),
    )
}

/// Payne and Hanek's method, from `size` and the sign of `angle` to `angle` and `quadrant`.
///
/// With `size = m * 2^e`, the bits of 2/π above `2^(1 - e)` add only whole turns. The next 192, times `m`, give the
/// quadrant in the top two bits and then its fraction, of which no f64 cancels more than 62 bits.
fn reduce_huge(element: Element) -> String {
    let last_window = (Format::of(element).bias + 1023 - 1013) as usize / 64;
    let window = |i: usize| {
        let words = (0..4).map(|j| format!("@test mov.b64 w{j}, {:#x};\n", TWO_OVER_PI[i + j]));
        format!("setp.ge.u32 test, start, {};\n{}", 64 * i, words.collect::<String>())
    };
    let align =
        |j: usize| format!("shl.b64 w{j}, w{j}, up;\nshr.u64 part, w{}, down;\nor.b64 w{j}, w{j}, part;\n", j + 1);
    format!(
        "{{
        .reg .b32 start, up, down;
        .reg .b64 m, w0, w1, w2, w3, part, top, next;
        .reg .f64 first, second, third, high, low;
        mov.b64 m, size;
        shr.u64 part, m, 52;
        cvt.u32.u64 start, part;
        sub.u32 start, start, 1013;
        and.b64 m, m, 0xfffffffffffff;
        or.b64 m, m, 0x10000000000000;
        {windows}and.b32 up, start, 63;
        sub.u32 down, 64, up;
        {aligned}mul.hi.u64 part, m, w2;
        mad.lo.u64 next, m, w1, part;
        setp.lt.u64 test, next, part;
        mul.hi.u64 part, m, w1;
        mad.lo.u64 top, m, w0, part;
        @test add.u64 top, top, 1;
        add.u64 part, top, 0x2000000000000000;
        shr.u64 part, part, 62;
        cvt.u32.u64 quadrant, part;
        shl.b64 part, top, 2;
        shr.s64 part, part, 21;
        cvt.rn.f64.s64 first, part;
        mul.rn.f64 first, first, {first_unit};
        and.b64 top, top, 0x7ffff;
        shl.b64 top, top, 32;
        shr.u64 part, next, 32;
        or.b64 part, part, top;
        cvt.rn.f64.u64 second, part;
        and.b64 part, next, 0xffffffff;
        cvt.rn.f64.u64 third, part;
        fma.rn.f64 high, second, {second_unit}, first;
        sub.rn.f64 low, first, high;
        fma.rn.f64 low, second, {second_unit}, low;
        fma.rn.f64 low, third, {third_unit}, low;
        mul.rn.f64 low, low, {half_pi};
        fma.rn.f64 low, high, {half_pi_rest}, low;
        setp.lt.f64 test, angle, 0d0000000000000000;
        fma.rn.f64 angle, high, {half_pi}, low;
        @test neg.f64 angle, angle;
        @test neg.s32 quadrant, quadrant;
        and.b32 quadrant, quadrant, 3;
        }}",
        windows = (0..=last_window).map(window).collect::<String>(),
        aligned = (0..3).map(align).collect::<String>(),
        first_unit = literal(power_of_two(-43)),
        second_unit = literal(power_of_two(-94)),
        third_unit = literal(power_of_two(-126)),
        half_pi = literal(HALF_PI.0),
        half_pi_rest = literal(HALF_PI.1),
    )
}

fn literal(number: f64) -> String {
    format!("0d{:016X}", number.to_bits())
}
