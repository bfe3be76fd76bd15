//! Kernels that loop over the caller's grid, and variants that depend on the facts of that grid.

use mgpu::artifact::{Artifact, Geometry, GridFacts};
use mgpu::{Device, Element, Error, Facts, Finding, FindingKind, Grid, Kernel, Module, Profiler, SimOptions, Value};

use crate::harness::{DEVICE, array, compile, ok, options, run, values, zeros};
use crate::profile::tracks;
use crate::tuning::{PRODUCT, pinned};

tests![
    each_logical_block_runs_once,
    a_fault_names_the_logical_block,
    a_race_between_logical_blocks_is_found_and_names_them,
    a_deadlock_names_the_logical_block,
    a_profile_has_a_slice_for_each_logical_block,
    only_a_block_kernel_with_a_product_has_a_variant_for_each_kind_of_grid,
    an_artefact_holds_the_variant_for_a_named_grid,
    a_required_grid_is_checked;
    hopper: a_persistent_cluster_does_not_bind_the_grid, a_cluster_that_the_author_does_not_know_hides_no_race, no_plan_hides_a_race,
];

/// Runs `body` for each logical block, from the last to the first, so that the hardware's number is not the logical one.
/// `%cell` is the block's element of `%out`, `%first` is element 0, and nobody arrives at `%never`.
fn persistent(attributes: &str, body: &str) -> Kernel {
    compile(&format!(
        r#"!cell = memref<index, strided<[], offset: ?>>
        func.func @k(%out: memref<?xindex>) attributes {{mgpu.semantics = "warpgroup", mgpu.persistent{attributes}}} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %width = "mgpu.logical_grid"() {{dim = 0}} : () -> index
          %height = "mgpu.logical_grid"() {{dim = 1}} : () -> index
          %depth = "mgpu.logical_grid"() {{dim = 2}} : () -> index
          %plane = arith.muli %width, %height : index
          %blocks = arith.muli %plane, %depth : index
          %last = arith.subi %blocks, %c1 : index
          %own = gpu.block_id x
          %step = gpu.grid_dim x
          %never = "mgpu.barriers"() {{arrivals = 1}} : () -> !mgpu.barriers<1>
          scf.for %turn = %own to %blocks step %step {{
            %number = arith.subi %last, %turn : index
            %x = arith.remui %number, %width : index
            %row = arith.divui %number, %width : index
            %y = arith.remui %row, %height : index
            %z = arith.divui %row, %height : index
            "mgpu.enter_block"(%x, %y, %z) : (index, index, index) -> ()
            %cell = "mgpu.index"(%out, %number) {{dims = #mgpu.dims<at>}} : (memref<?xindex>, index) -> !cell
            %first = "mgpu.index"(%out, %c0) {{dims = #mgpu.dims<at>}} : (memref<?xindex>, index) -> !cell
            {body}
          }}
          return
        }}"#
    ))
}

/// Adds the hardware's count of blocks to the block's element.
const ADD_STEP: &str = r#"%old = "mgpu.load"(%cell) : (!cell) -> index
    %new = arith.addi %old, %step : index
    "mgpu.store"(%new, %cell) : (index, !cell) -> ()"#;

fn with_clusters(clusters: u32) -> SimOptions {
    let mut options = SimOptions::default();
    options.resident_clusters = clusters;
    options
}

fn run_with(kernel: &Kernel, device: Device, grid: &[u64], args: &[Value], options: SimOptions) -> Result<(), Error> {
    kernel.prepare(device, args)?.with_sim_options(options).run(ok(Grid::new(grid)))
}

#[track_caller]
fn finding(kernel: &Kernel, grid: &[u64], options: SimOptions) -> Finding {
    match run_with(kernel, Device::Sim, grid, args![&zeros(Element::I64, &[64])], options) {
        Err(Error::Finding(finding)) => *finding,
        other => panic!("expected a finding, found {other:?}"),
    }
}

fn each_logical_block_runs_once() {
    let kernel = persistent("", ADD_STEP);
    for (clusters, blocks) in [(1, 1), (7, 6), (u32::MAX, 30)] {
        let out = zeros(Element::I64, &[30]);
        ok(run_with(&kernel, Device::Sim, &[5, 3, 2], args![&out], with_clusters(clusters)));
        assert_eq!(values::<i64>(&out), [blocks; 30]);
    }
    // No GPU holds this many at once, and no plain launch could have them on y.
    let out = zeros(Element::I64, &[66_000]);
    ok(run_with(&kernel, *DEVICE, &[1, 66_000], args![&out], with_clusters(5).with_checks(false)));
    let found = values::<i64>(&out);
    assert!((1..66_000).contains(&found[0]) && found.iter().all(|&blocks| blocks == found[0]), "{}", found[0]);
    run(&kernel, &[5, 0], args![&zeros(Element::I64, &[0])]);
}

fn a_persistent_cluster_does_not_bind_the_grid() {
    let kernel = persistent(", mgpu.cluster = array<i32: 2, 1, 1>", ADD_STEP);
    let out = zeros(Element::I64, &[9]);
    ok(kernel.run(*DEVICE, &[3, 3], args![&out]));
    assert_eq!(values::<i64>(&out), [10; 9]);
    let typical = ok(kernel.specialize(&Facts::typical(kernel.signature())));
    assert_eq!(typical.variant().geometry, Some(Geometry::new(128, [2, 1, 1], true)));
}

fn a_fault_names_the_logical_block() {
    let kernel = persistent("", ADD_STEP);
    for clusters in [1, 4, u32::MAX] {
        let ended = run_with(&kernel, *DEVICE, &[5, 3, 2], args![&zeros(Element::I64, &[29])], with_clusters(clusters));
        let Err(Error::Fault(fault)) = ended else { panic!("expected a fault, found {ended:?}") };
        assert_eq!((fault.record.block, fault.record.index), ([4, 2, 1], 29));
    }
}

fn a_race_between_logical_blocks_is_found_and_names_them() {
    let kernel = persistent("", r#""mgpu.store"(%number, %first) : (index, !cell) -> ()"#);
    let race = finding(&kernel, &[2, 3], SimOptions::default());
    assert_eq!(
        (race.kind, race.site.block, race.notes[0].0.block),
        (FindingKind::Race, [0, 2, 0], [1, 2, 0]),
        "{race}"
    );
}

fn a_deadlock_names_the_logical_block() {
    let body = r#""mgpu.wait"(%never, %c0) : (!mgpu.barriers<1>, index) -> ()"#;
    let deadlock = finding(&persistent("", body), &[2, 3, 4], SimOptions::default());
    assert_eq!((deadlock.kind, deadlock.site.block), (FindingKind::Deadlock, [1, 2, 3]), "{deadlock}");
}

fn a_cluster_that_the_author_does_not_know_hides_no_race() {
    let reads_its_neighbour = |meeting: &str| {
        let body = format!(
            r#""mgpu.store"(%step, %cell) : (index, !cell) -> ()
            {meeting}
            %seen = "mgpu.load"(%first) : (!cell) -> index
            %c8 = arith.constant 8 : index
            %far = arith.addi %number, %c8 : index
            %copy = "mgpu.index"(%out, %far) {{dims = #mgpu.dims<at>}} : (memref<?xindex>, index) -> !cell
            "mgpu.store"(%seen, %copy) : (index, !cell) -> ()"#
        );
        persistent(", mgpu.cluster = array<i32: 2, 1, 1>", &body)
    };
    let kernel = reads_its_neighbour(r#""mgpu.cluster_barrier"() : () -> ()"#);
    run(&kernel, &[2], args![&zeros(Element::I64, &[64])]);
    let mut independent = SimOptions::default();
    independent.independent_blocks = true;
    let race = finding(&kernel, &[2], independent);
    assert_eq!(
        (race.kind, race.site.block, race.notes[0].0.block),
        (FindingKind::Race, [1, 0, 0], [0, 0, 0]),
        "{race}"
    );

    // A semaphore orders any two blocks.
    let kernel = compile(
        r#"func.func @k(%turn: memref<i32>, %last: memref<index>)
            attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 1, 1>} {
          %one = arith.constant 1 : i32
          %block = gpu.block_id x
          %mine = arith.index_cast %block : index to i32
          "mgpu.await"(%turn, %mine) : (memref<i32>, i32) -> ()
          "mgpu.store"(%block, %last) : (index, memref<index>) -> ()
          "mgpu.signal"(%turn, %one) : (memref<i32>, i32) -> ()
          return
        }"#,
    );
    let last = zeros(Element::I64, &[]);
    ok(run_with(&kernel, Device::Sim, &[4], args![&zeros(Element::I32, &[]), &last], independent));
    assert_eq!(values::<i64>(&last), [3]);
}

fn no_plan_hides_a_race() {
    // Only the last two blocks add to the same tile.
    let racy = PRODUCT.replace(
        r#"%to = "mgpu.index"(%c, %i, %j)"#,
        r#"%c2 = arith.constant 2 : index
        %row = arith.minui %i, %c2 : index
        %to = "mgpu.index"(%c, %row, %j)"#,
    );
    let [a, b] = [512, 64].map(|rows| array(&[rows, 128], |n| n as i8 | 1));
    for pins in ["persistent=0", "persistent=1,cluster=1", "persistent=1,cluster=1,paired=1,band=4", "cluster=2"] {
        let kernel = pinned(&racy, pins);
        let ended = kernel.run(Device::Sim, &[4], args![&a, &b, &zeros(Element::I32, &[384, 64])]);
        let Err(Error::Finding(race)) = ended else { panic!("expected a race under {pins}, found {ended:?}") };
        let mut blocks = [race.site.block, race.notes[0].0.block];
        blocks.sort();
        assert_eq!((race.kind, blocks), (FindingKind::Race, [[2, 0, 0], [3, 0, 0]]), "{pins}: {race}");
    }
}

fn a_profile_has_a_slice_for_each_logical_block() {
    let body = format!(r#""mgpu.begin_range"() {{name = "add"}} : () -> () {ADD_STEP} "mgpu.end_range"() : () -> ()"#);
    let (kernel, grid) = (persistent("", &body), ok(Grid::new(&[2, 3, 2])));
    let blocks: Vec<_> = (0..12).map(|number| [number / 6, number / 2 % 3, number % 2]).collect();
    for clusters in [5, u32::MAX] {
        let (profiler, out) = (Profiler::default(), zeros(Element::I64, &[12]));
        let args = args![&out];
        let job = ok(ok(kernel.profiled()).prepare(*DEVICE, args)).with_profiler(&profiler);
        ok(job.with_sim_options(with_clusters(clusters)).run(grid));
        let mut found = tracks(&profiler.to_json());
        found.sort_by_key(|track| track.block);
        assert_eq!(Vec::from_iter(found.iter().map(|track| track.block)), blocks);
        assert!(found.iter().all(|track| track.outline == "add"), "{found:?}");
        assert!(!profiler.to_string().contains("not recorded"), "{profiler}");
    }
    let few = ok(Profiler::new(5, 1000));
    ok(few.run(&kernel, Device::Sim, &[2, 3, 2], args![&zeros(Element::I64, &[12])]));
    assert!(few.to_string().ends_with("\n7 blocks were not recorded\n"), "{few}");
}

/// Each block writes the square of `%a` to its own tile of `%c`.
const SQUARES: &str = r#"
    !c = memref<?x?x?xi32>
    !tile = memref<64x64xi32, strided<[?, 1], offset: ?>>
    func.func @squares(%a: memref<64x64xi8>, %c: !c) attributes {mgpu.semantics = "block"} {
      %c0 = arith.constant 0 : index
      %x = gpu.block_id x
      %y = gpu.block_id y
      %v = "mgpu.load"(%a) : (memref<64x64xi8>) -> vector<64x64xi8>
      %zeros = arith.constant dense<0> : vector<64x64xi32>
      %square = vector.contract {
          indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
          iterator_types = ["parallel", "parallel", "reduction"]}
          %v, %v, %zeros : vector<64x64xi8>, vector<64x64xi8> into vector<64x64xi32>
      %to = "mgpu.index"(%c, %x, %y, %c0) {dims = #mgpu.dims<at, tile, tile>} : (!c, index, index, index) -> !tile
      "mgpu.store"(%square, %to) : (vector<64x64xi32>, !tile) -> ()
      return
    }"#;

fn grid_facts(kernel: &Kernel, grid: &[u64]) -> Option<GridFacts> {
    let args = args![&zeros(Element::I8, &[64, 64]), &zeros(Element::I32, &[4, 64, 64])];
    ok(kernel.prepare_for_grid(Device::Sim, ok(Grid::new(grid)), args)).specialization().variant().facts.grid
}

fn only_a_block_kernel_with_a_product_has_a_variant_for_each_kind_of_grid() {
    let kernel = compile(SQUARES);
    let grids: [&[u64]; 5] = [&[2, 3], &[4, 36], &[29, 5], &[1, 2, 73], &[1 << 16, 1 << 15]];
    let known = |x, y, few| Some(GridFacts::new([x, y], few));
    assert_eq!(
        grids.map(|grid| grid_facts(&kernel, grid)),
        [
            known(true, false, true),
            known(true, true, true),
            known(false, false, false),
            known(false, true, false),
            None
        ]
    );
    assert_eq!(Facts::typical(kernel.signature()).grid, known(false, false, false));

    // A job that was prepared for one grid runs any other.
    let (a, c) = (array(&[64, 64], |_| 1i8), zeros(Element::I32, &[3, 64, 64]));
    ok(ok(kernel.prepare_for_grid(*DEVICE, ok(Grid::new(&[2, 2])), args![&a, &c])).run(ok(Grid::new(&[3]))));
    assert_eq!(values::<i32>(&c), [64; 3 * 64 * 64]);

    let without_product =
        r#"func.func @k(%a: memref<64x64xi8>, %c: memref<?x?x?xi32>) attributes {mgpu.semantics = "block"} { return }"#;
    for text in [&SQUARES.replace(r#""block""#, r#""warpgroup""#), without_product] {
        let kernel = compile(text);
        assert_eq!((grids.map(|grid| grid_facts(&kernel, grid)), kernel.variant_count()), ([None; 5], 1));
    }
}

fn an_artefact_holds_the_variant_for_a_named_grid() {
    let module = ok(Module::load("test.mlir", SQUARES, &options()));
    let facts = |artifact: &Artifact| Vec::from_iter(artifact.kernels()[0].variants.iter().map(|it| it.facts.grid));
    let (any, even) = (Some(GridFacts::default()), Some(GridFacts::new([true, true], false)));
    assert_eq!(facts(&ok(module.to_artifact())), [any, None]);
    let artifact = ok(module.to_artifact_for_grid(ok(Grid::new(&[32, 16]))));
    assert_eq!(facts(&artifact), [even, any, None]);

    let saved = ok(ok(Module::load("test.mgpu", artifact.to_bytes(), &options())).only_kernel());
    let grids: [&[u64]; 3] = [&[64, 8], &[63, 8], &[1 << 16, 1 << 15]];
    assert_eq!(grids.map(|grid| grid_facts(&saved, grid)), [even, any, None]);
}

fn a_required_grid_is_checked() {
    let kernel = persistent(", mgpu.facts = #mgpu.facts<grid<even_y, few>>", ADD_STEP);
    let out = zeros(Element::I64, &[146]);
    run(&kernel, &[3, 2], args![&out]);
    for grid in [[2, 3], [73, 2]] {
        let refusal = kernel.run(*DEVICE, &grid, args![&out]).unwrap_err().to_string();
        assert!(refusal.ends_with("`k` requires a grid of at most 144 blocks, with an even extent on y"), "{refusal}");
    }
}
