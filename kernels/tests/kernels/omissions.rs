//! Takes each barrier, fence and wait out of the PTX of matmul, attention and softmax in turn. Where the simulator
//! finds nothing wrong, it lacks a check, or the compiler emits an instruction for nothing.

use std::ops::Range;

use mgpu::Element::{self, BF16, F8E4M3, F32, I8, I32};
use mgpu::artifact::{Artifact, CompiledKernel, Variant};
use mgpu::{Arg, Array, Device, Error, FindingKind, Module, Options, SimOptions, Value};
use mgpu_kernels::{Launch, Setting, entry};

use crate::data::{filled, permuted, random};
use crate::harness::{ok, zeros};

tests![
    matmul_with_bias,
    matmul_in_clusters,
    matmul_in_turns,
    matmul_of_fp8,
    matmul_of_int4,
    matmul_without_tma,
    dense_attention,
    attention_in_turns,
    attention_in_clusters,
    varlen_attention,
    paged_attention,
    paged_attention_that_gathers,
    softmax_in_registers,
    softmax_in_a_loop
];

type Settings<'s> = &'s [(&'s str, i64)];

/// How the names of the instructions that order accesses begin.
const ORDERING: &[&str] = &[
    "bar.",
    "barrier.",
    "fence.",
    "membar.",
    "mbarrier.arrive",
    "mbarrier.expect_tx",
    "mbarrier.test_wait",
    "mbarrier.try_wait",
    "wgmma.fence",
    "wgmma.commit_group",
    "wgmma.wait_group",
    "cp.async.bulk.commit_group",
    "cp.async.bulk.wait_group",
];

const SCHEDULES: u64 = 4;

/// Each such instruction, with its guard and its semicolon.
fn ordering_instructions(ptx: &str) -> Vec<Range<usize>> {
    let statement = regex_lite::Regex::new(r"(?m)(?:@!?[%\w]+\s+)?([a-z]\w*\.[\w.:]+)[^;\n]*;").unwrap();
    let orders = |name: &str| ORDERING.iter().any(|start| name.starts_with(start));
    statement.captures_iter(ptx).filter(|found| orders(&found[1])).map(|found| found.get(0).unwrap().range()).collect()
}

/// Without its operands, whose registers change with every change of the kernel.
fn name_of(instruction: &str) -> String {
    instruction.split([' ', '\t', ';']).find(|word| !word.is_empty() && !word.starts_with('@')).unwrap().to_owned()
}

/// What stands in for an instruction. The loop around a wait must end at once.
fn omitted(instruction: &str) -> String {
    match instruction.split_once("_wait.").and_then(|(_, rest)| rest.split([' ', ',']).nth(1)) {
        Some(done) => format!("setp.eq.u32 {done}, 0, 0;"),
        None => String::new(),
    }
}

fn simulate(launch: &Launch, variant: Variant, values: &[Value]) -> Result<(), Error> {
    let mut signature = launch.kernel().signature().clone();
    signature.required = variant.facts.clone();
    let artifact = ok(Artifact::new(vec![CompiledKernel::new(signature, vec![variant])]));
    let kernel = ok(ok(Module::load("changed", artifact.to_bytes(), &Options::default())).only_kernel());
    (0..SCHEDULES).try_for_each(|seed| {
        let options = SimOptions::default().with_seed(seed);
        ok(kernel.prepare_for_grid(Device::Sim, launch.grid(), values)).with_sim_options(options).run(launch.grid())
    })
}

/// How many instructions were taken out, and those whose absence gave no finding.
fn omit_each(name: &str, arrays: &[Array], options: Settings<'_>) -> (usize, Vec<String>) {
    let settings: Vec<(_, Setting<'_>)> = options.iter().map(|&(name, number)| (name, number.into())).collect();
    let plan = ok(ok(entry(name)).plan(None, &arrays.iter().map(Array::as_arg).collect::<Vec<_>>(), &settings));
    let results: Vec<_> = plan.launches().iter().map(|launch| omit_each_of(launch, arrays)).collect();
    (results.iter().map(|(count, _)| count).sum(), results.into_iter().flat_map(|(_, missed)| missed).collect())
}

fn omit_each_of(launch: &Launch, arrays: &[Array]) -> (usize, Vec<String>) {
    let value = |arg| match arg {
        Arg::Array(view) => {
            let start = |array: &&Array| array.as_arg().address;
            let whole = arrays.iter().filter(|array| start(array) <= view.address).max_by_key(start).unwrap();
            let offset = (view.address - start(&whole)) as i64 * 8 / i64::from(whole.element().bits());
            Value::Array(ok(whole.view(offset, view.extents, view.strides)))
        }
        Arg::Scalar(scalar) => Value::Scalar(scalar),
        other => panic!("{other:?} is no array and no scalar"),
    };
    let values: Vec<_> = launch.args().into_iter().map(value).collect();
    let whole =
        ok(launch.kernel().prepare_for_grid(Device::Sim, launch.grid(), &values)).specialization().variant().clone();
    ok(simulate(launch, whole.clone(), &values));

    let (places, mut missed) = (ordering_instructions(&whole.ptx), Vec::new());
    for place in &places {
        let (mut variant, instruction) = (whole.clone(), &whole.ptx[place.clone()]);
        variant.ptx.replace_range(place.clone(), &omitted(instruction));
        match simulate(launch, variant, &values) {
            Err(Error::Finding(finding)) => assert_ne!(finding.kind, FindingKind::StepBudget),
            Err(other) => panic!("without `{instruction}`: {other}"),
            Ok(()) => missed.push(name_of(instruction)),
        }
    }
    (places.len(), missed)
}

/// With the shapes below, each block has three tiles or more, and goes round its ring more than once.
const SHORT_RING: Settings<'_> = &[("tile_n", 128), ("tile_k", 64), ("stages", 2), ("transposed", 0), ("blocks", 1)];
const ONE_CONSUMER: Settings<'_> = &[("tile_m", 64), ("consumers", 1), ("cluster", 1), ("ping_pong", 0)];

fn matmul([m, n, k]: [i64; 3], bias: bool, options: Settings<'_>) -> (usize, Vec<String>) {
    let mut arrays = vec![random(BF16, &[m, k]), random(BF16, &[k, n]), zeros(BF16, &[m, n])];
    arrays.extend(bias.then(|| random(BF16, &[n])));
    omit_each("matmul", &arrays, &[options, SHORT_RING].concat())
}

/// The bias has a ring of its own, and differs between the tiles. Only its own release relies on the read of it.
fn matmul_with_bias() {
    assert_missed(matmul([128, 256, 192], true, ONE_CONSUMER), 31, &[WARP_SYNC]);
}

fn matmul_in_clusters() {
    let options = [("tile_m", 128), ("consumers", 2), ("cluster", 2), ("ping_pong", 0)];
    assert_eq!(matmul([768, 128, 192], false, &options), (30, vec![]));
}

fn matmul_in_turns() {
    let options = [("tile_m", 64), ("consumers", 2), ("cluster", 1), ("ping_pong", 1)];
    assert_eq!(matmul([320, 128, 192], false, &options), (24, vec![]));
}

fn matmul_of_fp8() {
    let (a, b) = (random(F8E4M3, &[192, 192]), permuted(&random(F8E4M3, &[128, 192]), &[1, 0]));
    let arrays = [a, b, random(F32, &[1]), random(F32, &[]), zeros(BF16, &[192, 128])];
    assert_eq!(omit_each("scaled_matmul", &arrays, &[ONE_CONSUMER, SHORT_RING].concat()), (22, vec![]));
}

/// The loop is rotated. The fence after the first read of the weights comes again before their stage is released.
/// Both products can be skipped, and then fence and commit an empty group, which no result relies on.
fn matmul_of_int4() {
    let weights = permuted(&random(I8, &[192, 96]), &[1, 0]);
    let arrays = [random(BF16, &[128, 192]), weights, random(BF16, &[3, 192]), zeros(BF16, &[128, 192])];
    let options = [("group_size", 64), ("tile_n", 128), ("tile_k", 64), ("stages", 2), ("blocks", 1)];
    let outcome = omit_each("int4_matmul", &arrays, &[ONE_CONSUMER, &options].concat());
    let empty_group = ["wgmma.fence.sync.aligned", "wgmma.commit_group.sync.aligned"];
    assert_missed(outcome, 34, &[&empty_group[..], &empty_group, &["fence.proxy.async.shared::cta"]].concat());
}

/// Each arrival must publish all that precedes it, since the compiler cannot know what the waiters rely on. These do
/// not rely on the first of a stage's two fills alone, nor on the ordinary stores of the last tile's result.
fn matmul_without_tma() {
    let (count, missed) = matmul([192, 127, 191], false, ONE_CONSUMER);
    assert_eq!(missed, ["fence.proxy.async.shared::cta", "bar.warp.sync"]);
    assert_eq!(count, 16);
}

#[track_caller]
fn assert_missed((count, missed): (usize, Vec<String>), expected_count: usize, expected: &[&str]) {
    assert_eq!((count, missed.iter().map(String::as_str).collect()), (expected_count, expected.to_vec()));
}

/// One more than the simulated GPU has multiprocessors, so that a block has several tiles.
const HEADS: i64 = 5;
/// A step takes two stages. With fewer than four, the producer would reload the queries only after the epilogue's proxy
/// fence, and the fence after their read would not be needed.
const SHORT_STEPS: Settings<'_> = &[("tile_keys", 16), ("stages", 4)];

/// An arrival publishes each thread's earlier accesses, here the read of the queries. Only their own release relies on that.
const WARP_SYNC: &str = "bar.warp.sync";

/// The barriers around the flag of an overflow, and the wait and the barrier of the second pass, which never runs.
fn with_repair<'n>(before: &[&'n str], after: &[&'n str]) -> Vec<&'n str> {
    [&["bar.sync"], before, &["cp.async.bulk.wait_group", "bar.sync", "bar.sync"], after].concat()
}

/// Each tile has three steps.
fn attention([heads, queries]: [i64; 2], options: Settings<'_>) -> (usize, Vec<String>) {
    let [q, k, v] = [(heads, queries), (1, 48), (1, 48)].map(|(heads, tokens)| random(BF16, &[1, heads, tokens, 32]));
    let (out, lse) = (zeros(BF16, q.extents()), zeros(F32, &[1, heads, queries]));
    omit_each("attention", &[q, k, v, out, lse], &[options, SHORT_STEPS].concat())
}

fn dense_attention() {
    assert_missed(attention([HEADS, 64], &[("consumers", 1)]), 35, &with_repair(&[WARP_SYNC; 2], &[]));
}

fn attention_in_turns() {
    let options = [("consumers", 2), ("causal", 1)];
    assert_missed(attention([HEADS, 128], &options), 39, &with_repair(&[WARP_SYNC; 3], &[]));
}

fn attention_in_clusters() {
    let options = [("consumers", 1), ("cluster", 2)];
    assert_missed(attention([3, 128], &options), 43, &with_repair(&[WARP_SYNC; 4], &[]));
}

fn integers(values: &[i64]) -> Array {
    filled(I32, &[values.len() as i64], |i| values[i as usize] as f64)
}

/// The first sequence ends within a tile of queries and one of keys, and the second at the ends of tiles.
///
/// Nothing reads the ordinary stores of the first one's results, so their commit, fences and barrier are not needed. Nor
/// are the barriers between the producer's stores of zeros to different rows, and after them.
fn varlen_attention() {
    let [q, k, v] = [[104, HEADS, 32], [72, 1, 32], [72, 1, 32]].map(|shape| random(BF16, &shape));
    let out = zeros(BF16, q.extents());
    let arrays = [q, k, v, integers(&[0, 40, 104]), integers(&[0, 40, 72]), out];
    let stores = ["fence.proxy.async.shared::cta", "fence.proxy.async.global", "bar.sync"];
    let result = omit_each("packed_attention", &arrays, &[&[("consumers", 1)], SHORT_STEPS].concat());
    assert_missed(result, 43, &with_repair(&stores, &["bar.sync"; 2]));
}

/// Each of two blocks finishes a sequence and goes on to another, and the third sequence is split between them.
fn paged(page_size: i64) -> (usize, Vec<String>) {
    let (lengths, entries) = (integers(&[20, 20, 100, 20]), 112 / page_size);
    let [k, v] = [(); 2].map(|()| random(BF16, &[entries, page_size, 1, 64]));
    let table = filled(I32, &[4, entries], |i| (i as i64 % entries) as f64);
    let [out, lse, workspace] = [zeros(BF16, &[4, 64, 64]), zeros(F32, &[4, 64]), zeros(F32, &[4 * 64 * 66])];
    let arrays = [random(BF16, &[4, 64, 64]), k, v, table, lengths, out, lse, workspace];
    omit_each("paged_attention", &arrays, &[("tile_tokens", 16), ("blocks", 2)])
}

/// They order the stores of the second pass, which no result needs here. The last guards the merge's scratch space
/// against a second trip, which so few parts do not take.
const AFTER_REPAIR: [&str; 4] = ["fence.proxy.async.shared::cta", "fence.proxy.async.global", "bar.sync", "bar.sync"];

fn paged_attention() {
    assert_missed(paged(16), 32, &AFTER_REPAIR);
}

fn paged_attention_that_gathers() {
    assert_missed(paged(4), 30, &[&["bar.sync"; 3][..], &AFTER_REPAIR].concat());
}

fn softmax(element: Element, width: i64, options: Settings<'_>) -> (usize, Vec<String>) {
    omit_each("softmax", &[random(element, &[2, width]), zeros(element, &[2, width])], options)
}

fn softmax_in_registers() {
    assert_eq!(softmax(F32, 4096, &[("warpgroups", 1)]), (2, vec![]));
    assert_eq!(softmax(F32, 8192, &[("warpgroups", 2)]), (4, vec![]));
}

fn softmax_in_a_loop() {
    assert_eq!(softmax(BF16, 3000, &[("warpgroups", 2), ("tile_columns", 512)]), (4, vec![]));
}
