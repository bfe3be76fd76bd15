//! Integer, bit and comparison instructions.

use crate::kernel::{agrees, examples, triples};

const EDGES: [u64; 12] = [0, 1, 7, 31, 32, 64, 0x8000, 0x7fff_ffff, 1 << 31, u32::MAX as u64, 1 << 63, u64::MAX];

#[test]
fn arithmetic_agrees_with_the_hosts() {
    let inputs = triples(&EDGES);
    macro_rules! check {
        ($name:literal, $reg:literal, $ty:ty, $unsigned:ty, $wide:ty) => {
            let binary = |op: &str, oracle: fn($ty, $ty) -> $ty| {
                let body = format!("{op}.{} {r}0, {r}1, {r}2", $name, r = $reg);
                agrees(&body, &inputs, |[a, b, _]| oracle(a as $ty, b as $ty) as $unsigned as u64);
            };
            binary("add", <$ty>::wrapping_add);
            binary("sub", <$ty>::wrapping_sub);
            binary("mul.lo", <$ty>::wrapping_mul);
            binary("mul.hi", |a, b| ((a as $wide * b as $wide) >> <$ty>::BITS) as $ty);
            binary("div", |a, b| if b == 0 { !0 } else { a.wrapping_div(b) });
            binary("rem", |a, b| if b == 0 { !0 } else { a.wrapping_rem(b) });
            binary("min", Ord::min);
            binary("max", Ord::max);
            let shift = format!("shr.{} {r}0, {r}1, %r2", $name, r = $reg);
            agrees(&shift, &inputs, |[a, b, _]| (a as $ty).unbounded_shr(b as u32) as $unsigned as u64);
            let comparisons: [(_, fn(&$ty, &$ty) -> bool); 4] =
                [("lt", <$ty>::lt), ("ge", <$ty>::ge), ("eq", <$ty>::eq), ("ne", <$ty>::ne)];
            for (op, oracle) in comparisons {
                let body = format!("setp.{op}.{} %p0, {r}1, {r}2", $name, r = $reg);
                agrees(&body, &inputs, |[a, b, _]| oracle(&(a as $ty), &(b as $ty)).into());
            }
        };
    }
    check!("s16", "%h", i16, u16, i32);
    check!("u16", "%h", u16, u16, u32);
    check!("s32", "%r", i32, u32, i64);
    check!("u32", "%r", u32, u32, u64);
    check!("s64", "%d", i64, u64, i128);
    check!("u64", "%d", u64, u64, u128);
    agrees("mad.wide.s32 %d0, %r1, %r2, %d3", &inputs, |[a, b, c]| {
        c.wrapping_add_signed(i64::from(a as i32) * i64::from(b as i32))
    });
}

#[test]
fn carry_chains_make_wide_arithmetic() {
    let inputs = triples(&EDGES);
    let halves = |chain| {
        format!(
            "mov.b64 %d0, 0; mov.b64 {{%r1, %r4}}, %d1; mov.b64 {{%r2, %r5}}, %d2; {chain}; mov.b64 %d0, {{%r6, %r7}}"
        )
    };
    agrees(&halves("add.cc.u32 %r6, %r1, %r2; addc.u32 %r7, %r4, %r5"), &inputs, |[a, b, _]| a.wrapping_add(b));
    agrees(&halves("sub.cc.s32 %r6, %r1, %r2; subc.s32 %r7, %r4, %r5"), &inputs, |[a, b, _]| a.wrapping_sub(b));
    agrees("mad.lo.cc.u64 %d4, %d1, %d2, %d3; madc.hi.u64 %d0, %d1, %d2, 0", &inputs, |[a, b, c]| {
        ((u128::from(a) * u128::from(b) + u128::from(c)) >> 64) as u64
    });
}

#[test]
fn a_borrow_clears_the_carry_flag() {
    let inputs = triples(&EDGES);
    agrees("sub.cc.u64 %d4, %d1, %d2; addc.u64 %d0, 0, 0", &inputs, |[a, b, _]| (a >= b).into());
    agrees("sub.cc.s64 %d4, %d1, %d2; madc.lo.u64 %d0, %d3, 2, 0", &inputs, |[a, b, c]| c << 1 | u64::from(a >= b));
    agrees("add.cc.u64 %d4, %d1, %d2; subc.u64 %d0, %d3, 0", &inputs, |[a, b, c]| {
        c.wrapping_sub(a.checked_add(b).is_some().into())
    });
    agrees("sub.cc.u64 %d4, %d1, %d2; subc.cc.u64 %d4, %d3, 0; addc.u64 %d0, 0, 0", &inputs, |[a, b, c]| {
        (c >= (a < b).into()).into()
    });
}

#[test]
fn bit_fields_agree_with_loops_over_bits() {
    let inputs = triples(&EDGES);
    let word = |bit: &dyn Fn(u64) -> u64| (0..32).map(|at| (bit(at) & 1) << at).sum();
    agrees("bfe.s32 %r0, %r1, %r2, %r3", &inputs, |[a, start, length]| {
        let (start, length) = (start & 0xff, length & 0xff);
        word(&|at| if length == 0 { 0 } else { a >> (start + at.min(length - 1)).min(31) })
    });
    agrees("bfi.b32 %r0, %r1, 0x5a5a5a5a, %r2, %r3", &inputs, |[a, start, length]| {
        let field = start & 0xff..(start & 0xff) + (length & 0xff);
        word(&|at| if field.contains(&at) { a >> (at - field.start) } else { 0x5a5a_5a5a >> at })
    });
    agrees("lop3.b32 %r0, %r1, %r2, %r3, (0xf0 & 0xcc | 0xaa) ^ 0xf0", &inputs, |[a, b, c]| {
        ((a & b | c) ^ a) & 0xffff_ffff
    });
    agrees("shf.l.wrap.b32 %r0, %r1, %r1, %r2", &inputs, |[a, b, _]| (a as u32).rotate_left(b as u32).into());
    agrees("clz.b32 %r0, %r1", &inputs, |[a, ..]| (a as u32).leading_zeros().into());
    agrees("popc.b64 %r0, %d1", &inputs, |[a, ..]| a.count_ones().into());
    agrees("brev.b32 %r0, %r1", &inputs, |[a, ..]| (a as u32).reverse_bits().into());
}

#[test]
fn worked_examples() {
    examples(
        "add.sat.s32 %r0, 0x7fffffff, 5 => 7fffffff
        sub.sat.s32 %r0, -5, 0x7fffffff => 80000000
        add.u16x2 %r0, 0x0001ffff, 0x00020001 => 00030000
        min.s16x2 %r0, 0x80000005, 0x00010004 => 80000004
        max.relu.s16x2 %r0, 0xffff0005, 0xfffe0004 => 00000005
        abs.s16 %h0, -3 => 3
        neg.s32 %r0, 1 => ffffffff
        mul24.hi.s32 %r0, 0x01ffffff, 0x10000 => ffffffff
        mad24.lo.u32 %r0, 0xff000002, 3, 1 => 7
        mad.hi.sat.s32 %r0, 0x40000000, 8, 0x7fffffff => 7fffffff
        sad.s32 %r0, -3, 4, 10 => 11
        dp4a.s32.u32 %r0, 0xff010203, 0xff010101, 1000 => 2ef
        dp2a.hi.u32.s32 %r0, 0x00020003, 0xff040000, 0 => a
        bfind.s32 %r0, -2 => 0
        bfind.shiftamt.u64 %r0, 1 => 3f
        bfind.u32 %r0, 0 => ffffffff
        fns.b32 %r0, 0xaaaaaaaa, 3, 2 => 5
        fns.b32 %r0, 0xaaaaaaaa, 2, -1 => 1
        szext.wrap.s32 %r0, 0x0f, 36 => ffffffff
        szext.clamp.u32 %r0, 0xabcdef12, 36 => abcdef12
        bmsk.wrap.b32 %r0, 33, 2 => 6
        bmsk.clamp.b32 %r0, 28, 40 => f0000000
        shl.b32 %r0, 1, 32 => 0
        shf.r.clamp.b32 %r0, 1, 2, 99 => 2
        cnot.b16 %h0, 0 => 1
        prmt.b32 %r0, 0x33221180, 0x77665544, 0x8705U => ff778055
        prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1 => 66770011
        prmt.b32.ecr %r0, 0x33221100, 0, 2 => 22221100
        lop3.or.b32 _|%p0, 1, 2, 4, 0xfe, %p1 => 1
        setp.lo.and.u32 %p4|%p0, 2, 1, !%p1 => 1
        set.lt.f32.s32 %r0, -1, 0 => 3f800000
        set.gt.xor.u32.u32 %r0, 2, 1, %p1 => ffffffff
        slct.b32.f32 %r0, 1, 2, 0f80000000 => 1
        cvt.s8.s32 %r0, 0x180 => ffffff80
        cvt.u64.s16 %d0, -1 => ffffffffffffffff
        cvt.sat.u8.s32 %h0, -7 => 0
        cvt.pack.sat.s8.s32.b32 %r0, 300, -300, 0x1234 => 12347f80
        mov.b64 %d0, {%h1, 2, 3, 4} => 0004000300020000
        mov.b32 %r4, 0x12345678; { .reg .b16 tmp; mov.b32 {tmp, %h0}, %r4; } mov.b32 %r4, 0 => 1234
        .reg .b128 q; mov.b64 %d4, 9; mov.b128 q, {%d1, %d4}; mov.b128 {_, %d0}, q => 9",
    );
}
