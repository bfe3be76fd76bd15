//! Files in each version of the format, which every later release must run. Add to `stored/`, but change nothing there.

use mgpu::artifact::{Artifact, Geometry};
use mgpu::{Element, Kernel, Module, Options};

use crate::harness::{array, fault, noise, ok, run, values, zeros};

tests![
    first_artefact_runs,
    first_text_runs,
    first_bytecode_runs,
    first_artefact_keeps_its_tensor_map,
    first_artefact_is_migrated,
    first_builders_pipeline_in_a_loop_runs,
    second_artefact_runs,
    second_text_runs,
];

const ARTIFACT: &[u8] = include_bytes!("stored/v1.mgpu");

fn first_artefact_runs() {
    check("v1.mgpu", ARTIFACT);
}

fn first_text_runs() {
    check("v1.mlir", include_bytes!("stored/v1.mlir"));
}

fn first_bytecode_runs() {
    check("v1.mlirbc", include_bytes!("stored/v1.mlirbc"));
}

/// Otherwise the runs above could pass on the general variants alone.
fn first_artefact_keeps_its_tensor_map() {
    let artifact = ok(Artifact::from_bytes(ARTIFACT));
    let maps: Vec<_> = artifact.kernels()[1].variants.iter().map(|variant| variant.tensor_maps.len()).collect();
    assert_eq!(maps, [1, 0]);

    let kernel = ok(ok(Module::load("v1.mgpu", ARTIFACT, &Options::default())).kernel("scale"));
    let (x, y) = (zeros(Element::F32, &[40, 48]), zeros(Element::F32, &[40, 48]));
    let args = args![&x, &y, 1f32];
    assert_eq!(ok(kernel.prepare(mgpu::Device::Sim, args)).specialization().variant().tensor_maps.len(), 1);
}

fn first_artefact_is_migrated() {
    let artifact = ok(Artifact::from_bytes(ARTIFACT));
    for (kernel, threads) in artifact.kernels().iter().zip([128, 128, 64]) {
        assert!(kernel.variants.iter().all(|variant| variant.geometry == Some(Geometry::new(threads, [1; 3], false))));
    }
    let saved_again = artifact.to_bytes();
    assert_eq!((ARTIFACT[8], saved_again[8]), (1, 2));
    check("v1.mgpu", &saved_again);
}

fn first_builders_pipeline_in_a_loop_runs() {
    let kernel = crate::harness::compile(include_str!("stored/pipeline_in_a_loop.mlir"));
    let (x, y) = (array(&[3, 5, 128], |n| n as i32), zeros(Element::I32, &[3, 128]));
    run(&kernel, &[1], args![&x, &y]);
    assert_eq!(values::<i32>(&y), Vec::from_iter((0..384).map(|n| 5 * (n / 128 * 640 + n % 128) + 1280)));
}

fn second_artefact_runs() {
    let bytes = include_bytes!("stored/v2.mgpu");
    let for_even_grids = ok(Artifact::from_bytes(bytes)).kernels()[0].variants[0].geometry;
    assert_eq!(for_even_grids, Some(Geometry::new(384, [2, 1, 1], true)));
    check_second("v2.mgpu", bytes);
}

fn second_text_runs() {
    check_second("v2.mlir", include_bytes!("stored/v2.mlir"));
}

fn check_second(name: &str, bytes: &[u8]) {
    let module = ok(Module::load(name, bytes, &Options::default()));
    let y = zeros(Element::I64, &[7]);
    run(&ok(module.kernel("triple")), &[7], args![&y]);
    assert_eq!(values::<i64>(&y), [0, 3, 6, 9, 12, 15, 18]);

    // A shape for each variant: that of even grids, the typical one and the general one.
    let product = ok(module.kernel("product"));
    for [m, n, k] in [[144, 160, 272], [272, 32, 144], [130, 7, 133]] {
        let [a, b] = [m, n].map(|rows| array(&[rows, k], |at| noise(at + rows) as i8));
        let (c, grid) = (zeros(Element::I32, &[m, n]), [m, n].map(|extent| (extent as u64).div_ceil(128)));
        run(&product, &grid, args![&a, &b, &c]);
        let (left, right) = (values::<i8>(&a), values::<i8>(&b));
        let dot = |x: &[i8], y: &[i8]| x.iter().zip(y).map(|(&x, &y)| i32::from(x) * i32::from(y)).sum::<i32>();
        let rows = left.chunks(k as usize).flat_map(|x| right.chunks(k as usize).map(move |y| dot(x, y)));
        assert_eq!(values::<i32>(&c), rows.collect::<Vec<_>>());

        let fault = fault(&product, &[grid[0] + 1, 1], args![&a, &b, &c]);
        assert_eq!((fault.site.location.file.as_str(), fault.record.block), ("v2.mlir", [grid[0] as u32, 0, 0]));
    }
}

fn check(name: &str, bytes: &[u8]) {
    let module = ok(Module::load(name, bytes, &Options::default()));
    check_every_other(&ok(module.kernel("every_other")));

    // TMA takes the first shape, and not the second.
    for shape in [[40, 48], [33, 35]] {
        let (x, y) = (array(&shape, |n| n as f32), zeros(Element::F32, &shape));
        run(&ok(module.kernel("scale")), &[2, 2], args![&x, &y, -0.5f32]);
        assert_eq!(values::<f32>(&y), values::<f32>(&x).iter().map(|value| value * -0.5).collect::<Vec<_>>());
    }

    let (x, y) = (array(&[64], |n| noise(n) as i32), zeros(Element::I32, &[64]));
    run(&ok(module.kernel("warp_max")), &[1], args![&x, &y]);
    let expected: Vec<_> = values::<i32>(&x).chunks(32).flat_map(|warp| [*warp.iter().max().unwrap(); 32]).collect();
    assert_eq!(values::<i32>(&y), expected);
}

fn check_every_other(kernel: &Kernel) {
    for length in [1500, 1501] {
        let (x, y) = (array(&[2 * length], |n| n as f32), zeros(Element::F32, &[length]));
        run(kernel, &[2], args![&x, &y]);
        assert_eq!(values::<f32>(&y), (0..length).map(|n| (2 * n) as f32).collect::<Vec<_>>());

        let fault = fault(kernel, &[3], args![&x, &y]);
        assert_eq!((fault.site.location.file.as_str(), fault.site.location.line), ("v1.mlir", 16), "{fault}");
        assert_eq!((fault.record.block, fault.record.index, fault.record.extent), ([2, 0, 0], 2, length), "{fault}");
    }
}
