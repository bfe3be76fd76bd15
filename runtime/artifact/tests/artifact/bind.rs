use std::collections::HashSet;

use mgpu_artifact::{Arg, ArrayArg, ArrayParam, Element, Param, Scalar};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{changed, floats, matrix, open, seeded, signature, written};

#[test]
fn words_follow_the_calling_convention() {
    let mut kernel = signature([changed(open(2), |array| array.extents[0] = Some(3)), matrix()]);
    kernel.params.extend([Param::Scalar(Element::I8), Param::Scalar(Element::Index)]);
    let args = [floats(4096, &[3, 5], &[-7, 0]), floats(64, &[2, 6], &[6, 1]), (-1i8).into(), (-2i64).into()];
    let call = kernel.bind(&args).unwrap();
    assert_eq!(call.words(), [4096, 5, -7i64 as u64, 0, 64, 2, 6, 6, 255, -2i64 as u64]);
    assert_eq!(kernel.word_count(), call.words().len());
}

#[test]
fn each_misfit_is_refused_with_what_was_found() {
    let fixed = changed(matrix(), |array| (array.extents, array.strides[0]) = (vec![Some(8), Some(16)], Some(16)));
    let doubles = ArrayArg { element: Element::F64, address: 64, extents: &[8, 16], strides: &[16, 1] };
    let cases: [(ArrayParam, &[Arg<'_>], &str); 13] = [
        (fixed.clone(), &[], "takes 1 argument (memref<8x16xf32>), but got 0"),
        (fixed.clone(), &[Scalar::index(1).into()], "is a scalar of type index"),
        (fixed.clone(), &[doubles.into()], "has elements of type f64; the parameter is memref<8x16xf32>"),
        (fixed.clone(), &[floats(64, &[16, 8], &[8, 1])], "shape 16x8"),
        (fixed.clone(), &[floats(64, &[128], &[1])], "has rank 1"),
        (fixed.clone(), &[floats(64, &[8, 16], &[1, 8])], "the type needs strides [16, 1]"),
        (fixed, &[floats(66, &[8, 16], &[16, 1])], "not aligned to 4 bytes"),
        (matrix(), &[floats(64, &[2, 5], &[8, 1])], "the type needs strides [5, 1]"),
        (open(1), &[floats(64, &[-1], &[1])], "shape -1"),
        (open(2), &[floats(64, &[2, 2], &[1])], "one stride for each dimension"),
        (open(1), &[floats(64, &[100], &[-1])], "beyond the address space"),
        (open(9), &[floats(64, &[1; 9], &[1; 9])], "the limit of 8"),
        (written(1), &[floats(64, &[2], &[0])], "overlaps itself"),
    ];
    for (param, args, expected) in cases {
        let message = signature([param]).bind(args).unwrap_err().to_string();
        assert!(message.starts_with("k.mlir:3:7: error: ") && message.contains(expected), "{message}");
    }
}

#[test]
fn strides_that_lead_to_no_element_are_ignored() {
    let kernel = signature([changed(matrix(), |array| array.written = true)]);
    assert_eq!(kernel.bind(&[floats(64, &[1, 5], &[0, 1])]).unwrap().words(), [64, 1, 5, 5]);
    assert_eq!(kernel.bind(&[floats(67, &[0, 5], &[i64::MIN, 9])]).unwrap().words(), [64, 0, 5, 5]);
}

#[test]
fn large_interleavings_are_decided() {
    let kernel = signature([written(2)]);
    assert!(kernel.bind(&[floats(64, &[1_000_001, 1_000_003], &[1_000_003, 1_000_001])]).is_ok());
    let error = kernel.bind(&[floats(64, &[1_000_002, 1_000_004], &[1_000_003, 1_000_001])]).unwrap_err();
    assert!(error.message.contains("so it overlaps itself"), "{error}");
}

#[test]
fn four_bit_arrays_cover_whole_bytes() {
    let bytes = |extents, strides| ArrayArg { element: Element::I4, address: 10, extents, strides }.bytes();
    assert_eq!([bytes(&[2], &[1]), bytes(&[3], &[1]), bytes(&[2], &[-1])], [10..11, 10..12, 9..11].map(Some));
}

fn offsets(extents: &[i64], strides: &[i64]) -> Vec<i64> {
    extents.iter().zip(strides).fold(vec![0], |offsets, (&extent, &stride)| {
        offsets.iter().flat_map(|offset| (0..extent).map(move |i| offset + i * stride)).collect()
    })
}

fn layouts() -> impl Strategy<Value = (Vec<i64>, Vec<i64>)> {
    vec((0..6i64, -30..31i64), 0..5).prop_map(|dimensions| dimensions.into_iter().unzip())
}

fn extreme() -> impl Strategy<Value = i64> {
    prop_oneof![-2..4i64, any::<i64>(), Just(i64::MIN), Just(i64::MAX), (0..63u32).prop_map(|shift| 1 << shift)]
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_written_array_is_refused_just_if_it_overlaps_itself((extents, strides) in layouts()) {
        let offsets = offsets(&extents, &strides);
        let distinct = offsets.iter().collect::<HashSet<_>>().len() == offsets.len();
        let kernel = signature([written(extents.len())]);
        prop_assert_eq!(kernel.bind(&[floats(1 << 20, &extents, &strides)]).is_ok(), distinct);
    }

    #[test]
    fn arrays_are_disjoint_just_if_they_share_no_byte(a in layouts(), b in layouts(), distance in -100..100i64) {
        const BASE: i64 = 1 << 20;
        let shorts = ArrayArg { element: Element::I16, address: (BASE + 2 * distance) as u64, extents: &b.0, strides: &b.1 };
        prop_assume!(shorts.overlaps_itself() == Some(false));
        let read: HashSet<_> = offsets(&a.0, &a.1).iter().flat_map(|offset| [2 * offset, 2 * offset + 1]).collect();
        let disjoint = offsets(&b.0, &b.1).iter().all(|offset| !read.contains(&(distance + offset)));

        let args = [floats(BASE as u64, &a.0, &a.1), shorts.into()];
        let mut kernel = signature([open(a.0.len()), changed(written(b.0.len()), |array| array.element = Element::I16)]);
        prop_assert!(disjoint || !kernel.bind(&args).unwrap().facts().disjoint);
        kernel.required.disjoint = true;
        prop_assert_eq!(kernel.bind(&args).is_ok(), disjoint);
    }

    #[test]
    fn extreme_arrays_that_bind_lie_in_the_address_space(
        arrays in vec((extreme(), [extreme(), extreme()], [extreme(), extreme()]), 2),
    ) {
        let args: Vec<_> = arrays.iter().map(|(at, extents, strides)| floats(*at as u64 & !3, extents, strides)).collect();
        for kernel in [signature([written(2), open(2)]), signature([matrix(), written(2)])] {
            if kernel.bind(&args).is_ok() {
                prop_assert!(args.iter().all(|arg| matches!(arg, Arg::Array(array) if array.bytes().is_some())));
            }
        }
    }
}
