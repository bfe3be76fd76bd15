//! Rings and roles, written as text.

use mgpu::{Array, Device, Element, Error, FindingKind, Grid, Kernel, Module, Options, SimOptions, Target};

use crate::harness::{array, compile, noise, ok, run, values, zeros};

tests![
    consumers_see_every_step,
    a_consumer_holds_two_stages_and_releases_in_a_branch,
    one_warpgroup_loads_for_itself,
    a_producer_fills_by_hand,
    consumers_take_turns,
    each_warpgroup_gets_its_role_and_number,
    every_target_pipelines,
    the_manuals_example_runs,
    misuse_is_a_finding;
    hopper: blocks_share_their_loads,
];

const WIDTH: i64 = 128;
const ALIASES: &str = "!rows = memref<?x128xi32, strided<[?, 1]>>
!row = memref<128xi32, strided<[1], offset: ?>>
!stages = memref<3x128xi32, #gpu.address_space<workgroup>>
!stage = memref<128xi32, strided<[?], offset: ?>, #gpu.address_space<workgroup>>
!v = vector<128xi32>";

/// `@add` adds `(step + 1) * stage` to `y`, so that a step that gets another's data shows.
const HELPERS: &str = r#"
func.func private @fill(%ring: !mgpu.ring, %x: !rows, %step: index) {
  %row = "mgpu.index"(%x, %step) {dims = #mgpu.dims<at, all>} : (!rows, index) -> !row
  "mgpu.ring_fill"(%ring, %step, %row) : (!mgpu.ring, index, !row) -> ()
  return
}
func.func private @add(%stage: !stage, %step: index, %y: memref<128xi32>) {
  %v = "mgpu.load"(%stage) : (!stage) -> !v
  %narrow = arith.index_cast %step : index to i32
  %steps = vector.broadcast %narrow : i32 to !v
  %product = arith.muli %v, %steps : !v
  %term = arith.addi %product, %v : !v
  %old = "mgpu.atomic"(%term, %y) {kind = #mgpu.atomic<add>} : (!v, memref<128xi32>) -> !v
  return
}"#;

const FILL: &str = "func.call @fill(%ring, %x, %step) : (!mgpu.ring, !rows, index) -> ()";
const TAKE: &str = r#"%stage = "mgpu.ring_take"(%ring, %step) : (!mgpu.ring, index) -> !stage"#;
const ADD: &str = "func.call @add(%stage, %step, %y) : (!stage, index, memref<128xi32>) -> ()";
const RELEASE: &str = r#""mgpu.ring_release"(%ring, %step) : (!mgpu.ring, index) -> ()"#;

/// `body` has a `%ring` of three stages, and the `%count` rows of `%x`.
fn kernel(attributes: &str, ring: &str, body: &str) -> String {
    format!(
        r#"{ALIASES}{HELPERS}
        func.func @k(%x: !rows, %y: memref<128xi32>) attributes {{mgpu.semantics = "warpgroup", {attributes}}} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %count = memref.dim %x, %c0 : !rows
          %buffer = "mgpu.alloc"() : () -> !stages
          %ring = "mgpu.ring"(%buffer) {{{ring}}} : (!stages) -> !mgpu.ring
          {body}
          return
        }}"#
    )
}

fn each_step(ops: &[&str]) -> String {
    format!("scf.for %step = %c0 to %count step %c1 {{\n{}\n}}", ops.join("\n"))
}

/// Two consumers, which have their `%number`, and a producer.
fn roles(consume: &str, produce: &str) -> String {
    format!(
        r#""mgpu.roles"() ({{
        ^bb0(%number: index):
          {consume}
          "mgpu.yield"() : () -> ()
        }}, {{
          {produce}
          "mgpu.yield"() : () -> ()
        }}) {{warpgroups = [2, 1], registers = [232, 40]}} : () -> ()"#
    )
}

fn specialized(ring: &str, consume: &[&str], produce: &[&str]) -> String {
    kernel("mgpu.threads = 384", ring, &roles(&each_step(consume), &each_step(produce)))
}

fn rows(count: i64, pitch: i64) -> Array {
    ok(array(&[(count + 1) * pitch], number).view(0, &[count, WIDTH], &[pitch, 1]))
}

fn number(position: i64) -> i32 {
    (noise(position) as i16).into()
}

/// Each step must have been added `times` times.
#[track_caller]
fn check_on(device: Device, kernel: &Kernel, grid: &[u64], times: i32) {
    // No steps, fewer than the stages, as many, and more. TMA cannot take the odd pitch.
    for (count, pitch) in [0, 1, 2, 3, 8].into_iter().flat_map(|count| [(count, WIDTH), (count, WIDTH + 1)]) {
        let y = zeros(Element::I32, &[WIDTH]);
        ok(kernel.run(device, grid, args![&rows(count, pitch), &y]));
        let sum = |column| (0..count).map(|step| (step as i32 + 1) * number(step * pitch + column)).sum::<i32>();
        let expected: Vec<_> = (0..WIDTH).map(|column| times * sum(column)).collect();
        assert_eq!(values::<i32>(&y), expected, "{count} steps at a pitch of {pitch}");
    }
}

#[track_caller]
fn check(text: &str, grid: &[u64], times: i32) {
    check_on(*crate::harness::DEVICE, &compile(text), grid, times);
}

fn consumers_see_every_step() {
    check(&specialized("consumers = 2", &[TAKE, ADD, RELEASE], &[FILL]), &[1], 2);
}

/// A step's stage is read again, and released, in the next.
fn a_consumer_holds_two_stages_and_releases_in_a_branch() {
    let again = r#"%later = arith.cmpi ne, %step, %c0 : index
        scf.if %later {
          %previous = arith.subi %step, %c1 : index
          %index = arith.remui %previous, %c3 : index
          %held = "mgpu.index"(%buffer, %index) {dims = #mgpu.dims<at, all>} : (!stages, index) -> !stage
          func.call @add(%held, %previous, %y) : (!stage, index, memref<128xi32>) -> ()
          "mgpu.ring_release"(%ring, %previous) : (!mgpu.ring, index) -> ()
        }
        %next = arith.addi %step, %c1 : index
        %last = arith.cmpi eq, %next, %count : index
        scf.if %last {"#;
    check(&specialized("consumers = 2", &[TAKE, ADD, again, ADD, RELEASE, "}"], &[FILL]), &[1], 4);
}

fn self_loading(ring: &str) -> String {
    let start =
        format!("%first = arith.minsi %count, %c3 : index\nscf.for %step = %c0 to %first step %c1 {{\n{FILL}\n}}");
    let refill = "%ahead = arith.addi %step, %c3 : index
        %more = arith.cmpi slt, %ahead, %count : index
        scf.if %more {
          func.call @fill(%ring, %x, %ahead) : (!mgpu.ring, !rows, index) -> ()
        }";
    kernel("mgpu.threads = 128", ring, &format!("{start}\n{}", each_step(&[TAKE, ADD, RELEASE, refill])))
}

fn one_warpgroup_loads_for_itself() {
    check(&self_loading(""), &[1], 1);
    check(&self_loading("consumers = 1"), &[1], 1);
}

/// One half of a stage by an asynchronous load, and the other by a store.
fn a_producer_fills_by_hand() {
    let fill = r#"%free, %full, %i = "mgpu.ring_acquire"(%ring, %step)
            : (!mgpu.ring, index) -> (!stage, !mgpu.barriers<3>, index)
        %left = "mgpu.index"(%x, %step, %c0) {dims = #mgpu.dims<at, tile>} : (!rows, index, index) -> GLOBAL
        %right = "mgpu.index"(%x, %step, %c1) {dims = #mgpu.dims<at, tile>} : (!rows, index, index) -> GLOBAL
        %low = "mgpu.index"(%free, %c0) {dims = #mgpu.dims<tile>} : (!stage, index) -> SHARED
        %high = "mgpu.index"(%free, %c1) {dims = #mgpu.dims<tile>} : (!stage, index) -> SHARED
        "mgpu.async_load"(%left, %low, %full, %i) : (GLOBAL, SHARED, !mgpu.barriers<3>, index) -> ()
        %v = "mgpu.load"(%right) : (GLOBAL) -> vector<64xi32>
        "mgpu.store"(%v, %high) : (vector<64xi32>, SHARED) -> ()
        "mgpu.arrive"(%full, %i) : (!mgpu.barriers<3>, index) -> ()"#
        .replace("GLOBAL", "memref<64xi32, strided<[1], offset: ?>>")
        .replace("SHARED", "memref<64xi32, strided<[?], offset: ?>, #gpu.address_space<workgroup>>");
    check(&specialized("consumers = 2, arrivals = 2", &[TAKE, ADD, RELEASE], &[&fill]), &[1], 2);
}

/// Each consumer takes every other step.
fn consumers_take_turns() {
    let consume = format!(
        r#"%c2 = arith.constant 2 : index
        scf.for %step = %number to %count step %c2 {{
          %stage = "mgpu.ring_take"(%ring, %step, %number) : (!mgpu.ring, index, index) -> !stage
          {ADD}
          {RELEASE}
        }}"#
    );
    let fill = r#"%row = "mgpu.index"(%x, %step) {dims = #mgpu.dims<at, all>} : (!rows, index) -> !row
        "mgpu.ring_fill"(%ring, %step, %step, %row) : (!mgpu.ring, index, index, !row) -> ()"#;
    check(&kernel("mgpu.threads = 384", "consumers = 1, turns = 2", &roles(&consume, &each_step(&[fill]))), &[1], 1);
}

fn blocks_share_their_loads() {
    let body = roles(&each_step(&[TAKE, ADD, RELEASE]), &each_step(&[FILL]));
    for (cluster, axis, grid) in
        [("2, 1, 1", 0, [4, 1, 1]), ("2, 2, 1", 1, [2, 2, 1]), ("1, 2, 2", 1, [1, 2, 2]), ("1, 1, 1", 0, [4, 1, 1])]
    {
        let attributes = format!("mgpu.threads = 384, mgpu.cluster = array<i32: {cluster}>");
        check(&kernel(&attributes, &format!("consumers = 2, multicast = [[{axis}]]"), &body), &grid, 8);
    }
}

fn each_warpgroup_gets_its_role_and_number() {
    for (counts, expected) in
        [(&[1, 2, 1][..], [10, 20, 21, 30]), (&[1, 3], [10, 20, 21, 22]), (&[2, 2], [10, 11, 20, 21])]
    {
        let role = |role| {
            format!(
                r#"{{
                ^bb0(%number: index):
                  %base = arith.constant {role}0 : index
                  %both = arith.addi %base, %number : index
                  "mgpu.store"(%both, %mine) : (index, !cell) -> ()
                  "mgpu.yield"() : () -> ()
                }}"#
            )
        };
        let regions = (1..=counts.len()).map(role).collect::<Vec<_>>().join(", ");
        let text = format!(
            r#"!cell = memref<index, strided<[], offset: ?>>
            func.func @k(%y: memref<4xindex>) attributes {{mgpu.semantics = "warpgroup", mgpu.threads = 512}} {{
              %id = "mgpu.warpgroup_id"() : () -> index
              %mine = "mgpu.index"(%y, %id) {{dims = #mgpu.dims<at>}} : (memref<4xindex>, index) -> !cell
              "mgpu.roles"() ({regions}) {{warpgroups = {counts:?}}} : () -> ()
              return
            }}"#
        );
        let y = zeros(Element::Index, &[4]);
        run(&compile(&text), &[1], args![&y]);
        assert_eq!(values::<i64>(&y), expected);
    }
}

fn every_target_pipelines() {
    for target in Target::ALL {
        let on_target =
            |text: &str| ok(ok(Module::load("test.mlir", text, &Options::default().with_target(target))).only_kernel());
        check_on(Device::Sim, &on_target(&specialized("consumers = 2", &[TAKE, ADD, RELEASE], &[FILL])), &[1], 2);
        check_on(Device::Sim, &on_target(&self_loading("")), &[1], 1);
    }
}

fn the_manuals_example_runs() {
    let page = include_str!("../../docs/pipelines.md");
    let example = page.split("```").nth(1).and_then(|block| block.strip_prefix("mlir")).expect("an example");
    let y = zeros(Element::F32, &[256]);
    run(&compile(example), &[1], args![&array(&[10, 256], |i| i as f32), &y]);
    assert_eq!(values::<f32>(&y), (0..256).map(|i| (10 * i + 45 * 256) as f32).collect::<Vec<_>>());
}

fn misuse_is_a_finding() {
    use FindingKind::{Asynchronous, Deadlock, Race, Uninitialised};
    let unordered = [Race, Asynchronous, Uninitialised];
    let with_two = |consume: &[&str], produce: &[&str]| specialized("consumers = 2", consume, produce);
    let alone = |threads, ops: &[&str]| kernel(&format!("mgpu.threads = {threads}"), "", &each_step(ops));
    let late_start = each_step(&[TAKE, ADD, RELEASE]).replace("%c0", "%c3");
    let skipping = kernel("mgpu.threads = 384", "consumers = 2", &roles(&late_start, &each_step(&[FILL])));
    let cases = [
        ("no release", with_two(&[TAKE, ADD], &[FILL]), &[Deadlock][..]),
        ("no fill", with_two(&[TAKE, ADD, RELEASE], &[]), &[Deadlock]),
        ("a read after the release", with_two(&[TAKE, RELEASE, ADD], &[FILL]), &unordered),
        ("two releases", with_two(&[TAKE, ADD, RELEASE, RELEASE], &[FILL]), &unordered),
        ("steps that no consumer takes", skipping, &unordered),
        ("too few consumers", specialized("consumers = 1", &[TAKE, ADD, RELEASE], &[FILL]), &unordered),
        ("too many consumers", specialized("consumers = 3", &[TAKE, ADD, RELEASE], &[FILL]), &[Deadlock]),
        ("a second fill before the take", alone(128, &[FILL, FILL, TAKE, ADD]), &unordered),
        ("two warpgroups that load for themselves", alone(256, &[FILL, TAKE, ADD]), &unordered),
    ];
    for (name, text, kinds) in cases {
        let kernel = compile(&text);
        for (seed, pitch) in [(0, WIDTH), (1, WIDTH), (2, WIDTH + 1)] {
            let args = args![&rows(8, pitch), &zeros(Element::I32, &[WIDTH])];
            let launch = ok(kernel.prepare(Device::Sim, args)).with_sim_options(SimOptions::default().with_seed(seed));
            match launch.run(ok(Grid::new(&[1]))) {
                Err(Error::Finding(finding)) => assert!(kinds.contains(&finding.kind), "{name}: {finding}"),
                other => panic!("{name}, at a pitch of {pitch}: expected a finding, found {other:?}"),
            }
        }
    }
}
