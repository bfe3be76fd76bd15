use std::sync::Arc;

use crate::{
    Array, ArrayArg, Device, Element, Error, Facts, Grid, Kernel, Module, Options, Param, Scalar, SimOptions, Value,
};

/// `y[i] = x[i + shift]`, with a block for each `i`.
const SHIFT: &str = r#"
!vector = memref<?xi32, strided<[?], offset: ?>>
!element = memref<i32, strided<[], offset: ?>>
func.func @shift(%x: !vector, %y: !vector, %shift: index) attributes {mgpu.semantics = "warpgroup"} {
  %i = gpu.block_id y
  %j = arith.addi %i, %shift : index
  %from = "mgpu.index"(%x, %j) {dims = #mgpu.dims<at>} : (!vector, index) -> !element
  %to = "mgpu.index"(%y, %i) {dims = #mgpu.dims<at>} : (!vector, index) -> !element
  %v = "mgpu.load"(%from) : (!element) -> i32
  "mgpu.store"(%v, %to) : (i32, !element) -> ()
  return
}"#;

fn module(source: &str) -> Module {
    Module::load("k.mlir", source, &Options::default()).unwrap()
}

fn count(length: i32) -> Array {
    Array::from_slice(&[length.into()], &Vec::from_iter(0..length)).unwrap()
}

fn args(x: &Array, y: &Array, shift: i64) -> [Value; 3] {
    [x.into(), y.into(), Scalar::index(shift).into()]
}

fn simulate(kernel: &Kernel, x: &Array, y: &Array, shift: i64) -> Result<(), Error> {
    kernel.run(Device::Sim, &[1, y.count()], &args(x, y, shift))
}

#[test]
fn arrays_are_placed_as_their_type_says() {
    let placed = |ty: &str, extents: &[i64]| {
        let source = format!(r#"func.func @k(%x: memref<{ty}>) attributes {{mgpu.semantics = "lane"}} {{ return }}"#);
        let kernel = module(&source).only_kernel().unwrap();
        let Param::Array(param) = &kernel.signature().params[0] else { panic!("{kernel:?}") };
        let array = Array::for_param(param, extents).unwrap();
        (array.strides().to_vec(), array.at(0).address % 256)
    };
    assert_eq!(placed("?x?xf32", &[3, 5]), (vec![5, 1], 0));
    assert_eq!(placed("?x?xf16, strided<[?, 2], offset: 3>", &[3, 5]), (vec![10, 2], 6));
    assert_eq!(placed("?x?xf32, strided<[1, ?], offset: ?>", &[3, 5]), (vec![1, 3], 0));
    assert_eq!(placed("?x?xf32, strided<[64, ?]>", &[3, 5]), (vec![64, 1], 0));
    assert_eq!(placed("512xf32, strided<[-1], offset: 511>", &[512]), (vec![-1], 252));
    assert_eq!(placed("512xf32, strided<[-1]>", &[512]), (vec![-1], 0));
}

#[test]
fn views_share_memory_and_stay_within_it() {
    let x = count(12);
    let view = x.view(9, &[3, 2], &[1, -6]).unwrap();
    assert_eq!(view.to_vec::<i32>().unwrap(), [9, 3, 10, 4, 11, 5]);
    view.fill(|_| (-1).into()).unwrap();
    assert_eq!(x.to_vec::<i32>().unwrap(), [0, 1, 2, -1, -1, -1, 6, 7, 8, -1, -1, -1]);
    assert!(x.view(10, &[3], &[1]).is_err() && x.view(1, &[3], &[-1]).is_err() && x.to_vec::<f32>().is_err());
    assert!(Array::zeros(Element::F64, &[1 << 40, 1 << 40]).is_err());
}

#[test]
fn four_bit_values_are_packed_low_half_first() {
    let x = Array::zeros(Element::I4, &[3]).unwrap();
    x.set_bytes(&[1, 15, 3]).unwrap();
    assert_eq!(*x.storage().lock(), [0xf1, 0x03]);
    assert_eq!(x.view(2, &[3], &[-1]).unwrap().to_string(), "[3, -1, 1]");
}

#[test]
fn a_large_array_shows_its_edges() {
    let text = count(2000).view(0, &[2, 1000], &[1000, 1]).unwrap().to_string();
    assert_eq!(text, "[[0, 1, 2, ..., 997, 998, 999],\n [1000, 1001, 1002, ..., 1997, 1998, 1999]]");
}

#[test]
fn a_new_length_with_the_same_facts_compiles_nothing() {
    let kernel = module(SHIFT).only_kernel().unwrap();
    let variant = |length| {
        let args = args(&count(length), &count(length), 0);
        std::ptr::from_ref(kernel.prepare(Device::Sim, &args).unwrap().specialization())
    };
    assert_eq!(variant(8), variant(1000));
    assert_ne!(variant(8), variant(9));
    let typical = || kernel.specialize(&Facts::typical(kernel.signature())).unwrap();
    assert!(Arc::ptr_eq(&typical(), &typical()));
}

#[test]
fn an_artifact_runs_usual_and_unusual_calls() {
    let bytes = module(SHIFT).to_artifact().unwrap().to_bytes();
    let kernel = Module::load("k.mgpu", bytes, &Options::default()).unwrap().kernel("shift").unwrap();
    let (x, y) = (count(8), count(4));
    simulate(&kernel, &x, &y, 3).unwrap();
    assert_eq!(y.to_vec::<i32>().unwrap(), [3, 4, 5, 6]);
    simulate(&kernel, &x.view(7, &[4], &[-2]).unwrap(), &y, 0).unwrap();
    assert_eq!(y.to_vec::<i32>().unwrap(), [7, 5, 3, 1]);
}

#[test]
fn aliased_arrays_run_and_their_races_are_found() {
    let (kernel, x) = (module(SHIFT).only_kernel().unwrap(), count(6));
    simulate(&kernel, &x.view(1, &[3], &[2]).unwrap(), &x.view(0, &[3], &[2]).unwrap(), 0).unwrap();
    assert_eq!(x.to_vec::<i32>().unwrap(), [1, 1, 3, 3, 5, 5]);
    let error = simulate(&kernel, &x, &x.view(0, &[5], &[1]).unwrap(), 1).unwrap_err();
    assert!(matches!(&error, Error::Finding(finding) if finding.kind == crate::FindingKind::Race), "{error}");
}

#[test]
fn a_fault_is_reported_and_the_rest_of_the_kernel_runs() {
    let y = count(4);
    let error = simulate(&module(SHIFT).only_kernel().unwrap(), &count(8), &y, 5).unwrap_err();
    let Error::Fault(fault) = error else { panic!("{error}") };
    assert_eq!((fault.record.block, fault.record.index, fault.record.extent), ([0, 3, 0], 8, 8));
    assert_eq!(y.to_vec::<i32>().unwrap()[..3], [5, 6, 7]);
}

#[test]
#[expect(unsafe_code, reason = "the call that bindings make")]
fn the_simulator_runs_on_raw_memory() {
    let mut memory = [0, 1, 2, 3, 4, 5];
    let address = memory.as_mut_ptr().expose_provenance() as u64;
    let at = |address, strides| ArrayArg { element: Element::I32, address, extents: &[3], strides }.into();
    let args = [at(address + 20, &[-2]), at(address, &[2]), Scalar::index(0).into()];
    let kernel = module(SHIFT).only_kernel().unwrap();
    // SAFETY: both arrays lie in `memory`.
    unsafe { kernel.simulate(Grid::new(&[1, 3]).unwrap(), &args, &SimOptions::default()) }.unwrap();
    assert_eq!(memory, [5, 1, 3, 3, 1, 5]);
}

#[test]
fn a_compilation_leaves_nothing_for_the_next() {
    let ptx = |source: &str| {
        let kernel = module(source).only_kernel().unwrap();
        kernel.specialize(&Facts::typical(kernel.signature())).unwrap().variant().ptx.clone()
    };
    let first = ptx(SHIFT);
    for (opening, member) in [("struct<", "i8"), ("struct<", "i16"), ("struct< ", "i32"), ("struct< ", "i64")] {
        assert_eq!(ptx(&format!(r#"!named = !llvm.{opening}"pair", ({member}, {member})>{SHIFT}"#)), first);
        assert!(Module::load("k.mlir", SHIFT.replace("arith.addi", "arith.addf"), &Options::default()).is_err());
        assert_eq!(module(SHIFT).warnings(), []);
        assert_eq!(ptx(SHIFT), first);
    }
}
