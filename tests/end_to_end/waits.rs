//! A missing wait is a finding on every target and with any arrays, also where the work falls back to ordinary accesses.

use mgpu::Element::{F16, I32};
use mgpu::{Array, Device, Error, FindingKind, Grid, Module, Options, SimOptions, Target};

use crate::harness::{ok, zeros};

tests![
    a_load_holds_its_buffer,
    a_load_holds_its_source,
    a_load_ends_with_its_own_barrier_only,
    a_block_outlives_its_loads,
    a_store_holds_its_buffer,
    a_store_holds_its_target,
    a_wait_counts_closed_groups,
    a_store_is_awaited_before_its_signal,
    a_buffer_that_a_store_holds_is_not_reused,
    warpgroups_may_make_the_same_copy,
    a_product_needs_the_wait_for_its_load,
    a_product_holds_its_operands,
];

const LOAD: &str = r#""mgpu.async_load"(%x, %buffer, %full, %c0) : (!global, !shared, !mgpu.barriers<2>, index) -> ()"#;
const WAIT: &str = r#""mgpu.wait"(%full, %c0) : (!mgpu.barriers<2>, index) -> ()"#;
const STORE: &str = r#""mgpu.async_store"(%buffer, %y) : (!shared, !global) -> ()"#;
const FILL: &str = r#""mgpu.store"(%ones, %buffer) : (!tile, !shared) -> ()"#;
const REFILL: &str = r#""mgpu.store"(%twos, %buffer) : (!tile, !shared) -> ()"#;
const SHOW: &str = r#"%v = "mgpu.load"(%buffer) : (!shared) -> !tile
    "mgpu.store"(%v, %y) : (!tile, !global) -> ()"#;
const WAIT_STORES: &str = r#""mgpu.wait_stores"() {pending = 0} : () -> ()"#;
const WAIT_SOURCES: &str = r#""mgpu.wait_stores"() {pending = 0, sources} : () -> ()"#;

struct Case {
    warpgroups: u32,
    blocks: u64,
}

const PLAIN: Case = Case { warpgroups: 1, blocks: 1 };

impl Case {
    /// How the lines end on several targets, with rows that TMA takes and rows that it does not.
    fn runs(&self, lines: &[&str]) -> Vec<(String, Result<(), Error>)> {
        let (Self { warpgroups, blocks }, body) = (self, lines.join("\n"));
        let text = format!(
            r#"!global = memref<64x16xf16, strided<[?, 1], offset: ?>>
            !shared = memref<64x16xf16, #gpu.address_space<workgroup>>
            !tile = vector<64x16xf16>
            func.func @k(%x: !global, %y: !global, %flag: memref<i32>)
                attributes {{mgpu.semantics = "warpgroup", mgpu.threads = {}}} {{
              %c0 = arith.constant 0 : index
              %c1 = arith.constant 1 : index
              %ones = arith.constant dense<1.0> : !tile
              %twos = arith.constant dense<2.0> : !tile
              %buffer = "mgpu.alloc"() : () -> !shared
              %other = "mgpu.alloc"() : () -> !shared
              %full = "mgpu.barriers"() {{arrivals = {warpgroups}}} : () -> !mgpu.barriers<2>
              {body}
              return
            }}"#,
            128 * warpgroups
        );
        let mut runs = Vec::new();
        for target in [Target::Sm90a, Target::Sm80] {
            let kernel =
                ok(ok(Module::load("test.mlir", &*text, &Options::default().with_target(target))).only_kernel());
            for (pitch, seed) in [(16, 0), (17, 0), (17, 1)] {
                let rows = || ok(Array::strided(F16, &[64, 16], &[pitch, 1], 0));
                let args = args![&rows(), &rows(), &zeros(I32, &[])];
                let job = ok(kernel.prepare(Device::Sim, args)).with_sim_options(SimOptions::default().with_seed(seed));
                runs.push((format!("{target}, pitch {pitch}:\n{body}"), job.run(ok(Grid::new(&[*blocks])))));
            }
        }
        runs
    }

    #[track_caller]
    fn passes(&self, lines: &[&str]) {
        for (case, ended) in self.runs(lines) {
            ok(ended.map_err(|error| format!("{error}\non {case}")));
        }
    }

    /// A read that comes before the copy has even started finds memory uninitialised.
    #[track_caller]
    fn races(&self, lines: &[&str]) {
        for (case, ended) in self.runs(lines) {
            let Err(Error::Finding(finding)) = ended else { panic!("expected a finding, found {ended:?} on {case}") };
            assert!(matches!(finding.kind, FindingKind::Race | FindingKind::Uninitialised), "{finding}\non {case}");
        }
    }
}

fn a_load_holds_its_buffer() {
    PLAIN.passes(&[LOAD, WAIT, SHOW]);
    PLAIN.races(&[LOAD, SHOW, WAIT]);
    PLAIN.races(&[LOAD, REFILL, WAIT]);
    PLAIN.races(&[LOAD, STORE, WAIT]);
}

fn a_load_holds_its_source() {
    let overwrite = r#""mgpu.store"(%ones, %x) : (!tile, !global) -> ()"#;
    PLAIN.passes(&[LOAD, WAIT, overwrite]);
    PLAIN.races(&[LOAD, overwrite, WAIT]);
}

fn a_load_ends_with_its_own_barrier_only() {
    let [load_other, wait_other] = [LOAD, WAIT].map(|op| op.replace("%c0", "%c1").replace("%buffer", "%other"));
    PLAIN.passes(&[LOAD, &load_other, WAIT, SHOW, &wait_other]);
    PLAIN.races(&[LOAD, &load_other, &wait_other, SHOW, WAIT]);
}

fn a_block_outlives_its_loads() {
    PLAIN.races(&[LOAD]);
}

fn a_store_holds_its_buffer() {
    PLAIN.passes(&[FILL, STORE, WAIT_SOURCES, REFILL]);
    PLAIN.races(&[FILL, STORE, REFILL]);
    let all_but_one = WAIT_STORES.replace('0', "1");
    PLAIN.races(&[FILL, STORE, &all_but_one, REFILL]);
    let [fill_other, store_other] = [FILL, STORE].map(|op| op.replace("%buffer", "%other").replace("%y", "%x"));
    PLAIN.passes(&[FILL, &fill_other, STORE, &store_other, &all_but_one, REFILL]);
}

fn a_wait_counts_closed_groups() {
    let (open, all_but_one) = (STORE.replace(" : ", " {open} : "), WAIT_STORES.replace('0', "1"));
    let commit = r#""mgpu.commit_stores"() : () -> ()"#;
    let [fill_other, store_other] = [FILL, STORE].map(|op| op.replace("%buffer", "%other").replace("%y", "%x"));
    PLAIN.passes(&[FILL, &open]);
    PLAIN.races(&[FILL, &open, WAIT_STORES, REFILL]);
    PLAIN.passes(&[FILL, &open, WAIT_STORES, &fill_other, commit]);
    PLAIN.passes(&[FILL, &open, commit, WAIT_STORES, REFILL]);
    PLAIN.races(&[FILL, &open, commit, &all_but_one, REFILL]);
    PLAIN.passes(&[FILL, &open, commit, commit, &all_but_one, REFILL]);
    PLAIN.races(&[FILL, &fill_other, &open, &store_other, &all_but_one, REFILL]);
    PLAIN.passes(&[FILL, &fill_other, &open, &store_other, WAIT_STORES, REFILL]);
}

fn a_store_holds_its_target() {
    let read_back = r#"%v = "mgpu.load"(%y) : (!global) -> !tile
        "mgpu.store"(%v, %x) : (!tile, !global) -> ()"#;
    PLAIN.passes(&[FILL, STORE, WAIT_STORES, read_back]);
    PLAIN.races(&[FILL, STORE, WAIT_SOURCES, read_back]);
}

fn a_store_is_awaited_before_its_signal() {
    let lines = |wait| {
        let start = r#"%block = gpu.block_id x
            %is_first = arith.cmpi eq, %block, %c0 : index
            %one = arith.constant 1 : i32
            scf.if %is_first {"#;
        let end = r#""mgpu.signal"(%flag, %one) : (memref<i32>, i32) -> ()
            } else {
              "mgpu.await"(%flag, %one) : (memref<i32>, i32) -> ()
              %v = "mgpu.load"(%y) : (!global) -> !tile
              "mgpu.store"(%v, %x) : (!tile, !global) -> ()
            }"#;
        [start, FILL, STORE, wait, end]
    };
    Case { blocks: 2, ..PLAIN }.passes(&lines(WAIT_STORES));
    Case { blocks: 2, ..PLAIN }.races(&lines(WAIT_SOURCES));
}

fn a_buffer_that_a_store_holds_is_not_reused() {
    PLAIN.passes(&[FILL, STORE, &REFILL.replace("%buffer", "%other"), WAIT_STORES]);
    let [fill_other, show_other] = [REFILL, SHOW].map(|op| op.replace("%buffer", "%other").replace("%y", "%x"));
    PLAIN.passes(&[FILL, STORE, &fill_other, &show_other]);
}

fn warpgroups_may_make_the_same_copy() {
    Case { warpgroups: 2, ..PLAIN }.passes(&[LOAD, WAIT, STORE]);
}

const MULTIPLY: &str = r#"%zero = arith.constant dense<0.0> : vector<64x64xf32>
    %b = memref.transpose %buffer (i, j) -> (j, i) : !shared to memref<16x64xf16, strided<[1, 16]>, #gpu.address_space<workgroup>>
    %sum = "mgpu.wgmma"(%buffer, %b, %zero)
        : (!shared, memref<16x64xf16, strided<[1, 16]>, #gpu.address_space<workgroup>>, vector<64x64xf32>) -> vector<64x64xf32>"#;
const WAIT_PRODUCT: &str =
    r#"%done = "mgpu.wgmma_wait"(%sum) {pending = 0} : (vector<64x64xf32>) -> vector<64x64xf32>"#;

fn a_product_needs_the_wait_for_its_load() {
    PLAIN.passes(&[LOAD, WAIT, MULTIPLY, WAIT_PRODUCT]);
    PLAIN.races(&[LOAD, MULTIPLY, WAIT_PRODUCT, WAIT]);
}

fn a_product_holds_its_operands() {
    PLAIN.passes(&[FILL, MULTIPLY, WAIT_PRODUCT, REFILL]);
    PLAIN.races(&[FILL, MULTIPLY, REFILL, WAIT_PRODUCT]);
}
