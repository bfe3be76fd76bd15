//! What the simulator finds in kernels as users write them, each beside a twin that is right.

use mgpu::{Device, Element, Error, FindingKind, Grid, SimOptions};

use crate::harness::{compile, ok, run, values, zeros};

tests![
    a_read_must_come_before_the_next_write,
    warpgroups_race_on_a_shared_buffer,
    blocks_race_on_global_memory,
    a_barrier_is_for_all_threads,
    a_collective_is_for_the_lanes_of_its_mask,
    an_endless_loop_ends_with_the_budget,
    a_byte_at_a_ragged_end_takes_atomics,
    lone_nibbles_fill_fresh_shared_memory,
];

/// Short names for the types of the views that [`kernel`] gives.
const ALIASES: &str = "!shared = memref<128xi32, #gpu.address_space<workgroup>>
!word = memref<i32, strided<[], offset: ?>>
!cell = memref<i32, strided<[], offset: ?>, #gpu.address_space<workgroup>>";

/// `body` has `%x`, 128 words of global memory, and `%buffer`, as many of shared memory.
fn kernel(attributes: &str, body: &str) -> String {
    format!(
        r#"{ALIASES}
        func.func @k(%x: memref<128xi32>) attributes {{{attributes}}} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %buffer = "mgpu.alloc"() : () -> !shared
          {body}
          return
        }}"#
    )
}

/// `body` also has the thread as `%t` and `%v`, its words `%out` and `%mine`, and `%low`, true below thread `limit`.
fn lanes(limit: u32, body: &str) -> String {
    let start = format!(
        r#"%t = gpu.thread_id x
        %v = arith.index_cast %t : index to i32
        %limit = arith.constant {limit} : index
        %low = arith.cmpi slt, %t, %limit : index
        %out = "mgpu.index"(%x, %t) {{dims = #mgpu.dims<at>}} : (memref<128xi32>, index) -> !word
        %mine = "mgpu.index"(%buffer, %t) {{dims = #mgpu.dims<at>}} : (!shared, index) -> !cell"#
    );
    kernel(r#"mgpu.semantics = "lane""#, &format!("{start}\n{body}"))
}

#[track_caller]
fn words(text: &str, blocks: u64) -> Vec<i32> {
    let x = zeros(Element::I32, &[128]);
    run(&compile(text), &[blocks], args![&x]);
    values(&x)
}

/// Under several schedules, there must be a finding of this kind that names each line marked `// here`.
#[track_caller]
fn finds(kind: FindingKind, text: &str, blocks: u64) {
    let kernel = compile(text);
    for seed in 0..3 {
        let args = args![&zeros(Element::I32, &[128])];
        let options = SimOptions::default().with_seed(seed).with_step_budget(1 << 20);
        let ended = ok(kernel.prepare(Device::Sim, args)).with_sim_options(options).run(ok(Grid::new(&[blocks])));
        let Err(Error::Finding(finding)) = ended else { panic!("expected a finding, found {ended:?} in {text}") };
        assert_eq!(finding.kind, kind, "{finding}");
        for (line, _) in (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("// here")) {
            assert!(finding.to_string().contains(&format!("test.mlir:{line}:")), "line {line} is not in {finding}");
        }
    }
}

fn a_read_must_come_before_the_next_write() {
    // The other thread is in the same warp, and then in another.
    for distance in [1, 64] {
        let text = |barrier: &str| {
            let body = format!(
                r#"%other = arith.xori %t, %limit : index
                %theirs = "mgpu.index"(%buffer, %other) {{dims = #mgpu.dims<at>}} : (!shared, index) -> !cell
                "mgpu.store"(%v, %mine) : (i32, !cell) -> ()
                gpu.barrier
                %read = "mgpu.load"(%theirs) : (!cell) -> i32 // here
                {barrier}
                "mgpu.store"(%read, %mine) : (i32, !cell) -> () // here
                "mgpu.store"(%read, %out) : (i32, !word) -> ()"#
            );
            lanes(distance, &body)
        };
        assert_eq!(words(&text("gpu.barrier"), 1)[0], distance as i32);
        finds(FindingKind::Race, &text(""), 1);
    }
}

fn warpgroups_race_on_a_shared_buffer() {
    let text = |barrier: &str| {
        let body = format!(
            r#"%group = "mgpu.warpgroup_id"() : () -> index
            %first = arith.cmpi eq, %group, %c0 : index
            %ones = arith.constant dense<1> : vector<128xi32>
            %twos = arith.constant dense<2> : vector<128xi32>
            "mgpu.store"(%ones, %buffer) : (vector<128xi32>, !shared) -> ()
            gpu.barrier
            scf.if %first {{
              "mgpu.store"(%twos, %buffer) : (vector<128xi32>, !shared) -> () // here
              {barrier}
            }} else {{
              {barrier}
              %read = "mgpu.load"(%buffer) : (!shared) -> vector<128xi32> // here
              "mgpu.store"(%read, %x) : (vector<128xi32>, memref<128xi32>) -> ()
            }}"#
        );
        kernel(r#"mgpu.semantics = "warpgroup", mgpu.threads = 256"#, &body)
    };
    assert_eq!(words(&text("gpu.barrier"), 1), [2; 128]);
    finds(FindingKind::Race, &text(""), 1);
}

fn blocks_race_on_global_memory() {
    let body = r#"%old = "mgpu.load"(%out) : (!word) -> i32 // here
        %new = arith.addi %old, %v : i32
        "mgpu.store"(%new, %out) : (i32, !word) -> () // here"#;
    assert_eq!(words(&lanes(0, body), 1)[5], 5);
    finds(FindingKind::Race, &lanes(0, body), 2);
}

const SHOW: &str = r#""mgpu.store"(%v, %out) : (i32, !word) -> ()"#;

fn a_barrier_is_for_all_threads() {
    let branch = format!("scf.if %low {{\n gpu.barrier // here\n }}\n {SHOW}");
    let twice = format!("scf.if %low {{\n gpu.barrier\n }}\n {SHOW}\n gpu.barrier // here");
    assert_eq!(words(&lanes(128, &branch), 1)[127], 127);
    for limit in [16, 64] {
        finds(FindingKind::Collective, &lanes(limit, &branch), 1);
        finds(FindingKind::Collective, &lanes(limit, &twice), 1);
    }
}

fn a_collective_is_for_the_lanes_of_its_mask() {
    let text = |mask: i32, op: &str, after: &str| {
        let body = format!(
            r#"%mask = arith.constant {mask} : i32
            %one = arith.constant 1 : i32
            scf.if %low {{
              {op} // here
              "mgpu.store"(%r, %out) : (i32, !word) -> ()
            }}
            {after}"#
        );
        lanes(16, &body)
    };
    let redux = r#"%r = "mgpu.redux"(%v, %mask) {kind = #vector.kind<add>} : (i32, i32) -> i32"#;
    assert_eq!(words(&text(0xffff, redux, ""), 1)[0], 120);
    finds(FindingKind::Collective, &text(0xff, redux, ""), 1);
    finds(FindingKind::Collective, &text(-1, redux, ""), 1);
    finds(FindingKind::Deadlock, &text(-1, redux, "gpu.barrier"), 1);
    let shuffle = "%r, %valid = gpu.shuffle xor %v, %one, %mask : i32";
    assert_eq!(words(&text(16, shuffle, ""), 1)[..2], [1, 0]);
    finds(FindingKind::Collective, &text(32, shuffle, ""), 1);
}

fn an_endless_loop_ends_with_the_budget() {
    let body = r#"%zero = arith.constant 0 : i32
        scf.while : () -> () {
          %flag = "mgpu.atomic"(%zero, %out) {kind = #mgpu.atomic<add>} : (i32, !word) -> i32
          %again = arith.cmpi eq, %flag, %zero : i32
          scf.condition(%again)
        } do {
          scf.yield
        }"#;
    finds(FindingKind::StepBudget, &lanes(0, body), 3);
}

fn a_byte_at_a_ragged_end_takes_atomics() {
    for (kind, expected) in [("add", 9), ("or", 3), ("xor", 3), ("and", 0), ("maxui", 3)] {
        let kernel = compile(&format!(
            r#"func.func @k(%x: memref<5xi8>) attributes {{mgpu.semantics = "warpgroup"}} {{
              %threes = arith.constant dense<3> : vector<5xi8>
              %old = "mgpu.atomic"(%threes, %x) {{kind = #mgpu.atomic<{kind}>}} : (vector<5xi8>, memref<5xi8>) -> vector<5xi8>
              return
            }}"#
        ));
        let x = zeros(Element::I8, &[5]);
        run(&kernel, &[3], args![&x]);
        assert_eq!(values::<i8>(&x), [expected; 5], "{kind}");
    }
}

fn lone_nibbles_fill_fresh_shared_memory() {
    for attributes in ["", ", mgpu.threads = 256"] {
        let kernel = compile(&format!(
            r#"!shared = memref<5xi4, #gpu.address_space<workgroup>>
            func.func @k(%x: memref<5xi8>, %y: memref<5xi4>) attributes {{mgpu.semantics = "warpgroup"{attributes}}} {{
              %buffer = "mgpu.alloc"() : () -> !shared
              %nibbles = arith.constant dense<[1, 0, -1, 7, 3]> : vector<5xi4>
              "mgpu.store"(%nibbles, %buffer) : (vector<5xi4>, !shared) -> ()
              %read = "mgpu.load"(%buffer) : (!shared) -> vector<5xi4>
              "mgpu.store"(%read, %y) : (vector<5xi4>, memref<5xi4>) -> ()
              %again = "mgpu.load"(%y) : (memref<5xi4>) -> vector<5xi4>
              %wide = arith.extsi %again : vector<5xi4> to vector<5xi8>
              "mgpu.store"(%wide, %x) : (vector<5xi8>, memref<5xi8>) -> ()
              return
            }}"#
        ));
        let x = zeros(Element::I8, &[5]);
        run(&kernel, &[1], args![&x, &zeros(Element::I4, &[5])]);
        assert_eq!(values::<i8>(&x), [1, 0, -1, 7, 3]);
    }
}
