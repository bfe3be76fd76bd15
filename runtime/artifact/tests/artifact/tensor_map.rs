use mgpu_artifact::Formula::{Apply, Constant, Select, Word};
use mgpu_artifact::{
    Artifact, CompiledKernel, Element, Facts, Formula, FormulaOp, TensorMap, TensorMapDim, TensorMapRecipe, Variant,
};

use crate::{floats, open, signature};

/// Of the second of two matrices, whose words are 5 to 9.
fn recipe() -> TensorMapRecipe {
    let dim = |extent, stride| TensorMapDim { extent: Word(extent), stride: Word(stride), box_extent: 8 };
    let dims = vec![dim(7, 9), dim(6, 8)];
    TensorMapRecipe { param: 1, element_bytes: 4, element: Element::F32, offset: Constant(4), dims, swizzle_bytes: 32 }
}

fn evaluate(recipe: &TensorMapRecipe, address: u64, extents: &[i64], pitch: i64) -> Result<TensorMap, String> {
    let kernel = signature([open(2), open(2)]);
    let call = kernel.bind(&[floats(0, &[1, 1], &[1, 1]), floats(address, extents, &[pitch, 1])]).unwrap();
    recipe.evaluate(&call, 64).map_err(|error| error.message)
}

#[test]
fn a_recipe_follows_the_arguments() {
    let map = evaluate(&recipe(), 4096, &[5, 10], 12).unwrap();
    assert_eq!((map.address, map.rank, &map.extents[..2], map.strides[1]), (4112, 2, &[10, 5][..], 48));
    let row = TensorMapDim { extent: Constant(1), stride: Constant(-3), box_extent: 1 };
    let dims = vec![recipe().dims[0].clone(), row];
    assert_eq!(evaluate(&TensorMapRecipe { dims, ..recipe() }, 4096, &[5, 10], 12).unwrap().strides[1], 16);
    let empty = evaluate(&recipe(), 4100, &[0, 10], 13).unwrap();
    assert_eq!((empty.address, empty.extents, empty.strides[1]), (64, [1; 5], 16));
}

#[test]
fn a_broken_rule_is_named() {
    for (found, rule) in [
        (evaluate(&recipe(), 4100, &[5, 10], 12), "not aligned to 16 bytes"),
        (evaluate(&recipe(), 4096, &[5, 10], 13), "stride of 52 bytes"),
        (evaluate(&recipe(), 4096, &[5, 10], -12), "stride of -48 bytes"),
        (evaluate(&recipe(), 4096, &[1 << 33, 10], 12), "limit of 2^32"),
        (evaluate(&TensorMapRecipe { element_bytes: 8, ..recipe() }, 4096, &[5, 10], 12), "wider than their swizzle"),
        (evaluate(&TensorMapRecipe { dims: Vec::new(), ..recipe() }, 4096, &[5, 10], 12), "rank 0"),
        (evaluate(&TensorMapRecipe { offset: Word(10), ..recipe() }, 4096, &[5, 10], 12), "the kernel lacks"),
    ] {
        assert!(found.as_ref().is_err_and(|message| message.contains(rule)), "{found:?}");
    }
}

#[test]
fn formulas_are_total() {
    use FormulaOp::*;
    let cases =
        [(DivUnsigned, 7, 0, 0), (RemUnsigned, 7, 0, 0), (Add, i64::MAX, 1, i64::MIN), (ShiftLeft, 1, 1 << 32, 0)];
    assert!(cases.into_iter().all(|(op, a, b, result)| op.apply(a, b) == result));
    let less = Apply(LessUnsigned, Word(0).into(), Constant(5).into());
    let choice = Select(less.into(), Constant(1).into(), Constant(2).into());
    assert_eq!([4, u64::MAX].map(|word| choice.evaluate(&[word])), [Some(1), Some(2)]);
}

#[test]
fn an_artifact_takes_only_formulas_that_its_file_can_hold() {
    let artifact = |depth| {
        let offset = (1..depth).fold(Word(0), |inner, _| Apply(FormulaOp::Add, inner.into(), Constant(1).into()));
        let mut variant = Variant::new(Facts::default(), "sm_90a".into(), "k".into(), String::new());
        variant.tensor_maps = vec![TensorMapRecipe { offset, ..recipe() }];
        Artifact::new(vec![CompiledKernel::new(signature([open(2), open(2)]), vec![variant])])
    };
    let deepest = artifact(Formula::MAX_DEPTH).unwrap();
    assert_eq!(Artifact::from_bytes(&deepest.to_bytes()), Ok(deepest));
    assert!(artifact(Formula::MAX_DEPTH + 1).is_err());
}
