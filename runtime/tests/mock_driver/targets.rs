//! What the runtime does differently for Blackwell.

use super::*;

/// What the mock counts for a launch of one block of code for `target`.
fn launch_for(target: &str, kernel: &Signature, change: impl FnOnce(&mut Variant)) -> u128 {
    let mut variant = variant(1);
    variant.target = target.into();
    change(&mut variant);
    launch_as(kernel, Gpu::open(0).unwrap().load(kernel, &variant).unwrap(), 1, &mut 0).unwrap()
}

/// Whether the map of two rows of 16 bytes, this many bytes apart, has lost the bit of a large tensor.
fn is_mended(target: &str, pitch: i64) -> bool {
    let dim = |stride| TensorMapDim { extent: Formula::Constant(2), stride: Formula::Constant(stride), box_extent: 2 };
    let (offset, dims) = (Formula::Constant(0), vec![dim(1), dim(pitch / 8)]);
    let recipe = TensorMapRecipe { param: 0, element_bytes: 8, element: Element::I64, offset, dims, swizzle_bytes: 0 };
    launch_for(target, &signature(), |it| (it.ptx, it.tensor_maps) = ("map[128]".into(), vec![recipe])) % 1000 >= 500
}

#[test]
fn maps_of_small_tensors_are_mended_on_blackwell() {
    with_driver(Some(&["-DMAJOR=10"]), || {
        let mended = [32, (128 << 10) - 32, (128 << 10) - 16].map(|pitch| is_mended("sm_100a", pitch));
        assert_eq!(mended, [true, true, false]);
    });
}

#[test]
fn maps_stay_as_they_are_on_hopper() {
    with_driver(Some(&[]), || assert!(!is_mended("sm_90a", 32)));
}

#[test]
fn only_code_that_can_wait_starts_early() {
    with_driver(Some(&["-DMAJOR=12"]), || {
        let mut kernel = signature();
        kernel.early_launch = true;
        assert_eq!(["sm_120a", "sm_120"].map(|target| launch_for(target, &kernel, |_| ())), [1001, 1]);
    });
}
