//! [`Known`] never rules out a value that can occur.

use mgpu_layout::{IntOp, Known};
use proptest::{prelude::*, sample::select};

use crate::{samples::number, seeded};

const OPS: [IntOp; 16] = {
    use IntOp::*;
    [
        Add,
        Sub,
        Mul,
        DivUnsigned,
        RemUnsigned,
        Min,
        Max,
        MinUnsigned,
        And,
        Or,
        Xor,
        ShiftLeft,
        ShiftRightUnsigned,
        Equal,
        Less,
        LessUnsigned,
    ]
};

/// A value, and something that is known of it.
fn sample() -> impl Strategy<Value = (i64, Known)> {
    (number(), number(), number(), prop_oneof![0..5u32, 0..64u32], 0..4).prop_map(|(value, a, b, bits, exact)| {
        let range = Known::between(a.min(b).min(value), a.max(b).max(value));
        (value, if exact == 0 { value.into() } else { range.congruent(value, 1 << bits) })
    })
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn every_op_is_sound((a, x) in sample(), (b, y) in sample(), (c, z) in sample(), next in select(&OPS)) {
        for op in OPS {
            let (value, known) = (op.evaluate(a, b), Known::apply(op, x, y));
            prop_assert!(known.admits(value), "{:?} gives {} and {:?}", op, value, known);
            prop_assert_eq!(value % known.divisor(), 0);
            prop_assert!(Known::apply(next, known, z).admits(next.evaluate(value, c)), "after {:?}", op);
        }
    }

    #[test]
    fn unions_and_casts_are_sound((a, x) in sample(), (b, y) in sample(), bits in select(&[1u32, 4, 8, 16, 32, 64])) {
        prop_assert!(x.union(y).admits(a) && x.union(y).admits(b));
        prop_assert!(x.with_range_of(Known::ANY).admits(a));
        let unsigned = ((a as u64) << (64 - bits) >> (64 - bits)) as i64;
        let signed = if bits == 1 { unsigned } else { a << (64 - bits) >> (64 - bits) };
        prop_assert!(x.wrapped(bits).admits(signed));
        prop_assert!(x.wrapped(bits).zero_extended(bits).admits(unsigned));
    }
}

/// The hardware gives these some value, which need not be that of [`IntOp::evaluate`].
#[test]
fn nothing_is_known_of_an_undefined_result() {
    let small = Known::between(0, 7);
    assert_eq!(Known::apply(IntOp::DivUnsigned, small, small), Known::ANY);
    assert_eq!(Known::apply(IntOp::RemUnsigned, small, 0.into()), Known::ANY);
    assert_eq!(Known::apply(IntOp::ShiftRightUnsigned, small, Known::between(0, 64)), Known::ANY);
}
