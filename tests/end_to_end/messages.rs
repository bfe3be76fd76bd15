//! Findings and faults name memory as the kernel's author wrote it, from source and from an artefact.

use mgpu::Element::I32;
use mgpu::artifact::{Artifact, CompiledKernel};
use mgpu::{Array, Device, Facts, Grid, Kernel, Module, Scalar, SimOptions, Value};

use crate::harness::{DEVICE, array, compile, ok, options, zeros};

tests![
    a_race_names_the_element_of_the_argument,
    a_race_names_each_argument_that_has_the_element,
    an_unwritten_element_is_named_in_any_storage_order,
    of_buffers_in_one_place_the_one_in_use_is_named,
    a_stray_access_is_placed_by_the_nearest_argument,
    a_deadlock_counts_the_arrivals_of_warpgroups,
    a_barrier_that_runs_ahead_is_named,
    an_endless_wait_names_its_semaphore,
    a_fault_names_the_dimension_of_the_argument,
    a_fault_tells_selected_arguments_apart,
    a_fault_names_a_buffer_or_barriers_by_their_line,
    a_finding_spells_its_file_as_given,
];

/// `body` starts at line 10.
fn text(threads: u32, body: &str) -> String {
    format!(
        r#"!array = memref<?x?xi32, strided<[?, ?], offset: ?>>
!cell = memref<i32, strided<[], offset: ?>>
!shared = memref<64x64xi32, #gpu.address_space<workgroup>>
!slot = memref<i32, strided<[], offset: ?>, #gpu.address_space<workgroup>>
func.func @k(%a: index, %x: !array, %y: !array, %b: index) attributes {{mgpu.semantics = "warpgroup", mgpu.threads = {threads}}} {{
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%block = gpu.block_id x
%number = arith.index_cast %block : index to i32{body}
return
}}"#
    )
}

/// `%name` is element `[%a, %b]` of `root`.
fn element(name: &str, root: &str) -> String {
    let (from, to) = if matches!(root, "%x" | "%y" | "%either") { ("!array", "!cell") } else { ("!shared", "!slot") };
    format!(r#"%{name} = "mgpu.index"({root}, %a, %b) {{dims = #mgpu.dims<at, at>}} : ({from}, index, index) -> {to}"#)
}

fn through_an_artefact(kernel: &Kernel) -> Kernel {
    let variant = ok(kernel.specialize(&Facts::default())).variant().clone();
    let artifact = ok(Artifact::new(vec![CompiledKernel::new(kernel.signature().clone(), vec![variant])]));
    ok(ok(Module::load("stored", artifact.to_bytes(), &options())).only_kernel())
}

#[track_caller]
fn says_on(device: Device, kernel: &Kernel, [x, y]: [&Array; 2], [a, b]: [i64; 2], expected: &str) {
    let args: &[Value] = args![Scalar::index(a), x, y, Scalar::index(b)];
    for kernel in [kernel, &through_an_artefact(kernel)] {
        let job = ok(kernel.prepare(device, args)).with_sim_options(SimOptions::default().with_step_budget(1 << 20));
        let message = job.run(ok(Grid::new(&[2]))).expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}\nlacks: {expected}");
    }
}

#[track_caller]
fn finds(threads: u32, body: &str, at: [i64; 2], expected: &str) {
    says_on(Device::Sim, &compile(&text(threads, body)), [&zeros(I32, &[64, 64]), &zeros(I32, &[5, 7])], at, expected);
}

#[track_caller]
fn faults(body: &str, at: [i64; 2], expected: &str) {
    says_on(*DEVICE, &compile(&text(128, body)), [&zeros(I32, &[4, 6]), &zeros(I32, &[5, 7])], at, expected);
}

fn racing_blocks() -> Kernel {
    compile(&text(128, &format!("\n{}\n\"mgpu.store\"(%number, %e) : (i32, !cell) -> ()", element("e", "%y"))))
}

fn a_race_names_the_element_of_the_argument() {
    let expected = "test.mlir:11:1: error: the 4-byte write at element [3, 2] of argument 2 is in a race with another \
                    block's write of it";
    for strides in [[7, 1], [1, 5], [-20, 2], [3, -40]] {
        let y = ok(Array::strided(I32, &[5, 7], &strides, 0));
        says_on(Device::Sim, &racing_blocks(), [&zeros(I32, &[1, 1]), &y], [3, 2], expected);
    }
}

fn a_race_names_each_argument_that_has_the_element() {
    let whole = array(&[40], |i| i as i32);
    let part = |first, strides: [i64; 2]| ok(whole.view(first, &[4, 4], &strides));
    let both = "element [2, 1] of argument 1 (which is also element [1, 2] of argument 2) is in a race";
    says_on(Device::Sim, &racing_blocks(), [&part(0, [4, 1]), &part(0, [1, 4])], [1, 2], both);
    let one = "write at element [1, 2] of argument 2 is in a race";
    says_on(Device::Sim, &racing_blocks(), [&part(0, [8, 2]), &part(1, [8, 2])], [1, 2], one);
}

fn an_unwritten_element_is_named_in_any_storage_order() {
    // The transposed load makes the compiler swizzle a buffer that is not in panels.
    for attributes in ["", "{tiling = 128}", "{tiling = 32}"] {
        let body = format!(
            r#"
%buffer = "mgpu.alloc"() {attributes} : () -> !shared
{}
%v = "mgpu.load"(%e) : (!slot) -> i32
%out = "mgpu.index"(%y, %c0, %block) {{dims = #mgpu.dims<at, at>}} : (!array, index, index) -> !cell
"mgpu.store"(%v, %out) : (i32, !cell) -> ()
%column = "mgpu.index"(%buffer, %c1) {{dims = #mgpu.dims<all, at>}} : (!shared, index) -> memref<64xi32, strided<[64], offset: ?>, #gpu.address_space<workgroup>>
%ones = arith.constant dense<1> : vector<64xi32>
"mgpu.store"(%ones, %column) : (vector<64xi32>, memref<64xi32, strided<[64], offset: ?>, #gpu.address_space<workgroup>>) -> ()"#,
            element("e", "%buffer")
        );
        let expected = "read at element [13, 42] of the shared buffer at test.mlir:10:11 finds uninitialised memory";
        finds(128, &body, [13, 42], expected);
    }
}

fn of_buffers_in_one_place_the_one_in_use_is_named() {
    let body = format!(
        r#"
%first = "mgpu.alloc"() : () -> !shared
%second = "mgpu.alloc"() : () -> !shared
%corner = "mgpu.index"(%first, %c0, %c0) {{dims = #mgpu.dims<at, at>}} : (!shared, index, index) -> !slot
"mgpu.store"(%number, %corner) : (i32, !slot) -> ()
{}
%v = "mgpu.load"(%e) : (!slot) -> i32
{}
"mgpu.store"(%v, %out) : (i32, !cell) -> ()"#,
        element("e", "%second"),
        element("out", "%y")
    );
    assert_eq!(ok(compile(&text(128, &body)).specialize(&Facts::default())).variant().shared_bytes, 64 * 64 * 4);
    finds(128, &body, [1, 2], "read at element [1, 2] of the shared buffer at test.mlir:11:11 finds");
}

fn a_stray_access_is_placed_by_the_nearest_argument() {
    let body = format!("\n{}\n\"mgpu.store\"(%number, %e) : (i32, !cell) -> ()", element("e", "%y"));
    let kernel =
        ok(ok(Module::load("test.mlir", text(128, &body), &options().with_bounds_checks(false))).only_kernel());
    let arrays = [&zeros(I32, &[4, 6]), &zeros(I32, &[5, 7])];
    says_on(Device::Sim, &kernel, arrays, [5, 1], "write at byte 144 of the 140 bytes of argument 2 is out of bounds");
    says_on(Device::Sim, &kernel, arrays, [0, -2], "write at byte -8 of the 140 bytes of argument 2 is out of bounds");
}

const ARRIVE: &str = r#""mgpu.arrive"(%full, %a) : (!mgpu.barriers<2>, index) -> ()"#;
const WAIT: &str = r#""mgpu.wait"(%full, %a) : (!mgpu.barriers<2>, index) -> ()"#;

fn barriers(attributes: &str) -> String {
    format!("\n%full = \"mgpu.barriers\"() {{{attributes}}} : () -> !mgpu.barriers<2>")
}

fn a_deadlock_counts_the_arrivals_of_warpgroups() {
    let body = |attributes| format!("{}\n{ARRIVE}\n{WAIT}", barriers(attributes));
    let expected = "test.mlir:12:1: note: warpgroup 1 waits at barrier 1 of the barriers at test.mlir:10:9, whose phase 0 \
                    lacks 1 of its 3 arrivals [";
    finds(256, &body("arrivals = 3"), [1, 0], expected);
    finds(128, &body("arrivals = 1, warp_arrivals = 2"), [1, 0], "lacks 2 of its 6 arrivals, counted in warps");
}

fn a_barrier_that_runs_ahead_is_named() {
    let body = format!("{}\n{ARRIVE}\ngpu.barrier\n{ARRIVE}", barriers("arrivals = 1"));
    finds(128, &body, [1, 0], "error: barrier 1 of the barriers at test.mlir:10:9 completes phase 1 before any wait");
}

fn an_endless_wait_names_its_semaphore() {
    let body = format!("\n{}\n\"mgpu.await\"(%e, %number) : (!cell, i32) -> ()", element("e", "%y"));
    finds(128, &body, [4, 3], "waited for element [4, 3] of argument 2 to change");
}

fn a_fault_names_the_dimension_of_the_argument() {
    let store = r#""mgpu.store"(%number, %e) : (i32, !cell) -> ()"#;
    let direct = format!("\n{}\n{store}", element("e", "%y"));
    faults(&direct, [5, 0], "index 5 is outside a dimension of extent 5 (dimension 0 of argument 2)");
    faults(&direct, [0, 7], "index 7 is outside a dimension of extent 7 (dimension 1 of argument 2)");
    let turned = "\n%turned = memref.transpose %x (i, j) -> (j, i) : !array to !array";
    let turned = format!("{turned}\n{}\n{store}", element("e", "%x").replace("%x", "%turned"));
    faults(&turned, [6, 0], "extent 6 (dimension 1 of argument 1)");
    let row = r#"
%row = "mgpu.index"(%y, %c0, %a) {dims = #mgpu.dims<at, tile>} : (!array, index, index) -> memref<4xi32, strided<[?], offset: ?>>
%e = "mgpu.index"(%row, %b) {dims = #mgpu.dims<at>} : (memref<4xi32, strided<[?], offset: ?>>, index) -> !cell"#;
    let row = format!("{row}\n{store}");
    faults(&row, [0, 4], "extent 4 (a view along dimension 1 of argument 2)");
    faults(&row, [1, 3], "extent 7 (dimension 1 of argument 2)");
    faults(&row, [2, 0], "does not start within a dimension of extent 7 (dimension 1 of argument 2)");
    let gathered = r#"
%positions = vector.broadcast %b : index to vector<4xindex>
%some = "mgpu.index"(%y, %c0, %positions) {dims = #mgpu.dims<at, gather>} : (!array, index, vector<4xindex>) -> memref<4xi32, strided<[?], offset: ?>>
%v = "mgpu.load"(%some) : (memref<4xi32, strided<[?], offset: ?>>) -> vector<4xi32>"#;
    faults(gathered, [0, 9], "index 9 is outside a dimension of extent 7 (dimension 1 of argument 2)");
}

fn a_fault_tells_selected_arguments_apart() {
    let body = format!(
        r#"
%is_first = arith.cmpi eq, %a, %c0 : index
%either = arith.select %is_first, %x, %y : !array
{}
"mgpu.store"(%number, %e) : (i32, !cell) -> ()"#,
        element("e", "%either")
    );
    faults(&body, [0, 9], "extent 6 (dimension 1 of a view of argument 1)");
    faults(&body, [9, 0], "extent 5 (dimension 0 of a view of argument 2)");
}

fn a_fault_names_a_buffer_or_barriers_by_their_line() {
    let buffer = r#"%buffer = "mgpu.alloc"() : () -> !shared"#;
    let body = format!("\n{buffer}\n{}\n\"mgpu.store\"(%number, %e) : (i32, !slot) -> ()", element("e", "%buffer"));
    faults(&body, [0, 64], "extent 64 (dimension 1 of the shared buffer at test.mlir:10:11)");
    let body = format!("{}\n{ARRIVE}\n{WAIT}", barriers("arrivals = 1"));
    faults(&body, [2, 0], "index 2 is outside a dimension of extent 2 (the barriers at test.mlir:10:9)");
}

fn a_finding_spells_its_file_as_given() {
    let text = text(128, &format!("{}\n{WAIT}", barriers("arrivals = 1")));
    let kernel = ok(ok(Module::load("é%41.mlir", text, &options())).only_kernel());
    says_on(Device::Sim, &kernel, [&zeros(I32, &[1, 1]); 2], [0, 0], "é%41.mlir:11:1: error: deadlock");
}
