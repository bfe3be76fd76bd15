use mgpu_artifact::IntFact::{Equals, MultipleOf};
use mgpu_artifact::{ArrayFacts, Element, Facts, IntFact, Param, ParamFacts, Scalar};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{changed, floats, matrix, open, seeded, signature, written};

fn array(alignment: u32, phase: u32, extents: &[IntFact], strides: &[IntFact]) -> ParamFacts {
    ParamFacts::Array(ArrayFacts::new(alignment, phase, extents.to_vec(), strides.to_vec()))
}

#[test]
fn a_call_has_its_strongest_facts() {
    let kernel = signature([open(1)]);
    let facts = |address, extent, stride| kernel.bind(&[floats(address, &[extent], &[stride])]).unwrap().facts().params;
    assert_eq!(facts(4096, 1024, 1), [array(16, 0, &[MultipleOf(4)], &[Equals(1)])]);
    assert_eq!(facts(4104, 6, 2), [array(8, 0, &[MultipleOf(2)], &[MultipleOf(2)])]);
    assert_eq!(facts(4108, 7, 0), [array(4, 0, &[IntFact::ANY], &[Equals(0)])]);
    assert_eq!(facts(4108, 8, -1), [array(16, 12, &[MultipleOf(4)], &[Equals(-1)])]);
    assert_eq!(facts(4096, 9, -1), [array(16, 0, &[IntFact::ANY], &[Equals(-1)])]);
}

#[test]
fn only_index_scalars_have_facts() {
    let mut kernel = signature([]);
    kernel.params = [Element::Index, Element::Index, Element::Index, Element::I64].map(Param::Scalar).into();
    let call = kernel.bind(&[1, -24, 4096, 1].map(|value| Scalar::index(value).into())).unwrap();
    assert_eq!(call.facts().params, [Equals(1), MultipleOf(8), MultipleOf(16), IntFact::ANY].map(ParamFacts::Scalar));
}

#[test]
fn a_new_length_keeps_the_key() {
    let kernel = signature([open(2)]);
    let key = |extents, strides| kernel.bind(&[floats(256, extents, strides)]).unwrap().key().to_vec();
    assert_eq!(key(&[3, 64], &[64, 1]), key(&[1001, 4100], &[8192, 1]));
    assert_eq!(key(&[3, 64], &[64, 1]), key(&[1, 64], &[1, 1]));
    assert_ne!(key(&[3, 64], &[64, 1]), key(&[3, 63], &[64, 1]));
}

#[test]
fn small_and_disjoint_follow_the_arrays() {
    let kernel = signature([open(1), written(1)]);
    let flags = |address, extent| {
        let facts = kernel.bind(&[floats(address, &[8], &[2]), floats(1024, &[extent], &[2])]).unwrap().facts();
        (facts.disjoint, facts.small)
    };
    assert_eq!(flags(64, 1 << 30), (true, true));
    assert_eq!(flags(64, (1 << 30) + 1), (true, false));
    assert_eq!(flags(1028, 8), (true, true));
    assert_eq!(flags(1032, 8), (false, true));
}

#[test]
fn arrays_that_are_not_small_may_be_bounded() {
    let mut kernel = signature([open(1)]);
    let bounded = |extents, strides| kernel.bind(&[floats(4096, extents, strides)]).unwrap().facts().bounded;
    assert!(bounded(&[1 << 30], &[4]) && !bounded(&[4], &[4]));
    assert!(!bounded(&[1 << 31], &[4]) && !bounded(&[4], &[1 << 31]));
    kernel.required.bounded = true;
    assert!(kernel.bind(&[floats(4096, &[4], &[1])]).is_ok());
    assert!(kernel.bind(&[floats(4096, &[4], &[1 << 31])]).unwrap_err().message.contains("strides below 2^31"));
}

#[test]
fn forward_follows_the_open_strides_that_lead_somewhere() {
    let mut kernel = signature([open(2)]);
    let forward = |extents, strides| kernel.bind(&[floats(4096, extents, strides)]).unwrap().facts().forward;
    assert!(forward(&[4, 4], &[8, 1]) && forward(&[1, 4], &[-8, 1]));
    assert!(!forward(&[4, 4], &[-8, 1]) && !forward(&[4, 4], &[0, 1]));
    kernel.required.forward = true;
    assert!(kernel.bind(&[floats(4096, &[4, 4], &[-8, 1])]).unwrap_err().message.contains("negative or zero"));
}

#[test]
fn typical_facts_are_those_of_a_usual_call() {
    let columns = changed(open(2), |array| array.strides[0] = Some(1));
    let reversed = changed(open(1), |array| array.strides[0] = Some(-1));
    let kernel = signature([matrix(), written(2), columns, reversed]);
    let (rows, shape) = (&[64, 1], &[32, 64]);
    let args =
        [floats(0, shape, rows), floats(1 << 20, shape, rows), floats(0, shape, &[1, 32]), floats(252, &[64], &[-1])];
    assert_eq!(Facts::typical(&kernel), kernel.bind(&args).unwrap().facts());
}

#[test]
fn required_facts_are_checked_and_kept() {
    let mut kernel = signature([open(1)]);
    kernel.required.params = vec![array(8, 0, &[MultipleOf(64)], &[Equals(3)])];
    let strongest = [array(16, 0, &[MultipleOf(64)], &[Equals(3)])];
    assert_eq!(Facts::typical(&kernel).params, strongest);
    assert_eq!(kernel.bind(&[floats(256, &[128], &[3])]).unwrap().facts().params, strongest);
    assert_eq!(kernel.bind(&[floats(4, &[0], &[1])]).unwrap().facts().params, strongest);

    let refusal = |arg| kernel.bind(&[arg]).unwrap_err().message;
    assert!(
        refusal(floats(256, &[96], &[3]))
            .contains("extent 96 in dimension 0, but the kernel requires a multiple of 64")
    );
    assert!(refusal(floats(256, &[64], &[1])).contains("stride 1 in dimension 0, but the kernel requires 3"));
    assert!(refusal(floats(260, &[64], &[3])).contains("an address of 0 modulo 8"));
}

fn holds(fact: IntFact, value: i64) -> bool {
    match fact {
        Equals(expected) => value == expected,
        MultipleOf(divisor) => value % i64::from(divisor) == 0,
        other => panic!("{other:?} is new"),
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_call_satisfies_just_the_facts_that_are_true_of_it(calls in vec((256..264u64, 2..9i64, -2..5i64), 2)) {
        let kernel = signature([open(1)]);
        let bind = |(at, extent, stride): (u64, i64, i64)| kernel.bind(&[floats(4 * at, &[extent], &[stride])]).unwrap();
        let facts = bind(calls[0]).facts();
        prop_assert!(facts.describes(&kernel) && bind(calls[0]).satisfies(&facts));

        let [ParamFacts::Array(array)] = &facts.params[..] else { panic!("{facts:?}") };
        let (at, extent, stride) = calls[1];
        let aligned = 4 * at as u32 % array.alignment == array.phase;
        let forward = stride > 0 || !facts.forward;
        let expected = aligned && forward && holds(array.extents[0], extent) && holds(array.strides[0], stride);
        prop_assert_eq!(bind(calls[1]).satisfies(&facts), expected);
    }
}
