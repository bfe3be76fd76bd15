mod append;
mod variants;

use mgpu::Element::{self, BF16, F16, F32, I8, I32, I64};
use mgpu::artifact::Variant;
use mgpu::{Array, Target};
use mgpu_kernels::{Error, Plan, Setting, entry};

use self::append::*;
use self::variants::*;
use crate::data::{assert_close, assert_relative, call, filled, numbers, permuted, poisoned, random};
use crate::harness::{DEVICE, TARGET, noise, ok, zeros};

tests![
    pages_of_any_size,
    groups_and_widths,
    sequences_are_cut_anywhere,
    a_batch_of_several_chunks,
    arrays_of_any_strides,
    any_scale_that_f32_holds,
    a_subnormal_scale_still_weighs_huge_scores,
    any_finite_value,
    the_queries_can_take_the_results,
    nothing_to_attend_to,
    wrong_entries_and_lengths_are_faults,
    calls_that_do_not_fit_are_refused,
    every_target_loads_a_large_cache_ahead,
    several_queries,
    a_window_skips_earlier_pages,
    scores_are_capped,
    caches_of_fp8,
    the_second_pass_has_every_variant,
    deterministic_results_ignore_the_batch,
    small_batches_fill_the_blocks,
    dense_attention_of_few_queries,
    variants_leave_room_for_two_blocks,
    tokens_are_appended,
    appending_to_fp8_scales_and_saturates,
    appending_outside_the_cache_is_a_fault
];

const NAME: &str = "paged_attention";
/// An unused entry of the table is one of these.
const GARBAGE: [f64; 3] = [-1.0, 2e9, -2e9];

#[derive(Clone, Copy)]
struct Problem<'p> {
    element: Element,
    index: Element,
    heads: i64,
    kv_heads: i64,
    width: i64,
    page_size: i64,
    lengths: &'p [i64],
}

const USUAL: Problem<'static> =
    Problem { element: BF16, index: I32, heads: 4, kv_heads: 1, width: 128, page_size: 16, lengths: &[150, 0, 7] };

#[derive(Clone)]
struct Inputs {
    q: Array,
    caches: [Array; 2],
    table: Array,
    lengths: Array,
}

impl Problem<'_> {
    /// The pages are shuffled, and every slot that no sequence has holds NaN.
    fn inputs(self) -> Inputs {
        let Self { element, index, heads, kv_heads, width, page_size, lengths } = self;
        let (batch, entries) = (lengths.len() as i64, lengths.iter().max().map_or(0, |most| most / page_size + 2));
        let tokens_of = |number: i64| (lengths[(number / entries) as usize] - number % entries * page_size).max(0);
        let mut owners: Vec<_> = (0..batch * entries).filter(|&number| tokens_of(number) > 0).chain([-1]).collect();
        owners.sort_by_key(|&number| noise(number));
        let table = filled(index, &[batch, entries], |number| {
            let page = owners.iter().position(|&owner| owner == number as i64);
            page.map_or(GARBAGE[number as usize % GARBAGE.len()], |page| page as f64)
        });
        let cache = |seed: i64| {
            filled(element, &[owners.len() as i64, page_size, kv_heads, width], |number| {
                let token = number as i64 / (kv_heads * width);
                let owner = owners[(token / page_size) as usize];
                let used = owner >= 0 && token % page_size < tokens_of(owner);
                if used { (noise(seed + number as i64) % 2001) as f64 / 1000.0 - 1.0 } else { f64::NAN }
            })
        };
        let lengths = filled(index, &[batch], |number| lengths[number as usize] as f64);
        Inputs { q: random(element, &[batch, heads, width]), caches: [cache(1 << 32), cache(2 << 32)], table, lengths }
    }
}

impl Inputs {
    fn with<'a>(&'a self, outputs: &[&'a Array]) -> Vec<&'a Array> {
        [&[&self.q, &self.caches[0], &self.caches[1], &self.table, &self.lengths], outputs].concat()
    }

    fn outputs(&self) -> [Array; 2] {
        [poisoned(self.q.element(), self.q.extents()), poisoned(F32, &self.q.extents()[..self.q.extents().len() - 1])]
    }

    /// `out` and `lse`.
    fn reference(&self, scale: f64) -> [Vec<f64>; 2] {
        self.reference_with(scale, Extras::default())
    }

    fn reference_with(&self, scale: f64, extras: Extras<'_>) -> [Vec<f64>; 2] {
        let &[_, ref queries @ .., heads, width] = self.q.extents() else { unreachable!() };
        let [queries, heads, width] = [queries.iter().product(), heads, width].map(|extent| extent as usize);
        let [page_size, kv_heads] = [1, 2].map(|axis| self.caches[0].extents()[axis] as usize);
        let [q, k, v, table, lengths] = [0, 1, 2, 3, 4].map(|position| numbers(self.with(&[])[position]));
        let (mut out, mut lse) = (Vec::new(), Vec::new());
        for (row, query) in q.chunks(width).enumerate() {
            let (sequence, kv_head) = (row / heads / queries, row % heads / (heads / kv_heads));
            let start = |token: usize| {
                let page = table[sequence * self.table.extents()[1] as usize + token / page_size] as usize;
                ((page * page_size + token % page_size) * kv_heads + kv_head) * width
            };
            let later = if extras.sees_all { 0 } else { queries - 1 - row / heads % queries };
            let end = (lengths[sequence] as usize).saturating_sub(later);
            let starts: Vec<_> =
                (extras.window.map_or(0, |it| end.saturating_sub(it as usize))..end).map(start).collect();
            let [k_scale, v_scale] = extras.scales.map_or([1.0; 2], |scales| scales.map(|it| it[kv_head % it.len()]));
            let score = |&start: &usize| {
                let score = scale * k_scale * query.iter().zip(&k[start..]).map(|(q, k)| q * k).sum::<f64>();
                extras.cap.map_or(score, |cap| cap * (score / cap).tanh())
            };
            let scores: Vec<_> = starts.iter().map(score).collect();
            let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let weights: Vec<_> = scores.iter().map(|score| (score - largest).exp()).collect();
            let total: f64 = weights.iter().sum();
            let mean = |i| starts.iter().zip(&weights).map(|(at, w)| w / total * v[at + i]).sum::<f64>();
            out.extend((0..width).map(|i| v_scale * mean(i)));
            lse.push(largest + total.ln());
        }
        [out, lse]
    }

    #[track_caller]
    fn assert_right(&self, [out, lse]: &[Array; 2], scale: Option<f64>) {
        let expected = self.reference(scale.unwrap_or(1.0 / (self.q.extents()[2] as f64).sqrt()));
        // The weights are rounded to the type of the values, which are at most 1.
        assert_close(out, &expected[0], if out.element() == BF16 { 4e-3 } else { 5e-4 });
        assert_close(lse, &expected[1].iter().map(|&lse| f64::from(lse as f32)).collect::<Vec<_>>(), 1e-5);
    }

    /// With `blocks`, there is a workspace.
    #[track_caller]
    fn check(&self, blocks: Option<i64>, scale: Option<f64>) {
        let (outputs, workspace) = (self.outputs(), filled(F32, &[1 << 16], |_| f64::NAN));
        let arrays: Vec<_> = outputs.iter().chain(blocks.map(|_| &workspace)).collect();
        let options = [blocks.map(|blocks| ("blocks", blocks.into())), scale.map(|scale| ("scale", scale.into()))];
        call(NAME, &self.with(&arrays), &options.into_iter().flatten().collect::<Vec<_>>());
        self.assert_right(&outputs, scale);
    }
}

fn plan(arrays: &[&Array], options: &[(&str, Setting<'_>)]) -> Result<Plan, Error> {
    entry(NAME)?.plan(None, &arrays.iter().map(|array| array.as_arg()).collect::<Vec<_>>(), options)
}

fn pages_of_any_size() {
    for page_size in [1, 5, 24, 256] {
        Problem { page_size, width: 64, lengths: &[3, 0, 290, 128], ..USUAL }.inputs().check(None, None);
    }
}

fn groups_and_widths() {
    for (element, heads, kv_heads, width) in [(F16, 14, 2, 96), (BF16, 2, 2, 256), (F16, 71, 1, 20)] {
        let problem = Problem { element, heads, kv_heads, width, index: I64, page_size: 64, lengths: &[65, 9] };
        problem.inputs().check(None, None);
    }
}

fn sequences_are_cut_anywhere() {
    let inputs = Problem { heads: 8, kv_heads: 2, lengths: &[0, 700, 1, 0, 190, 64, 330], ..USUAL }.inputs();
    for blocks in [4, 10, 64] {
        inputs.check(Some(blocks), None);
    }
    let ([out, lse], room) = (&inputs.outputs(), 4 * 8 * 130);
    for (room, launches, last_axis) in [(room, 2, 2), (room - 1, 1, 7)] {
        let workspace = zeros(F32, &[room]);
        let plan = ok(plan(&inputs.with(&[out, lse, &workspace]), &[("blocks", 8.into())]));
        assert_eq!((plan.launches().len(), plan.launches()[0].grid().extents()), (launches, [2, 1, last_axis]));
    }
}

fn a_batch_of_several_chunks() {
    let mut lengths = [0; 131];
    (lengths[1], lengths[127], lengths[129], lengths[130]) = (20, 1500, 3, 900);
    let inputs = Problem { heads: 20, width: 8, page_size: 64, lengths: &lengths, ..USUAL }.inputs();
    inputs.check(Some(30), None);
}

fn arrays_of_any_strides() {
    // The same elements, stored with dimensions `a` and `b` exchanged, and with the first running backwards or not.
    let stored = |array: &Array, [a, b]: [usize; 2], backwards: bool| {
        let mut order: Vec<_> = (0..array.extents().len()).collect();
        order.swap(a, b);
        let copy = permuted(&zeros(array.element(), permuted(array, &order).extents()), &order);
        let (mut strides, last) = (copy.strides().to_vec(), (copy.extents()[0] - 1) * copy.strides()[0]);
        strides[0] *= if backwards { -1 } else { 1 };
        let copy = ok(copy.view(if backwards { last } else { 0 }, copy.extents(), &strides));
        ok(copy.set_bytes(&ok(array.to_bytes())));
        copy
    };
    for (page_size, count) in [(32, 1), (3, 3)] {
        let Inputs { q, caches: [k, v], table, lengths } =
            &Problem { kv_heads: 2, width: 64, page_size, ..USUAL }.inputs();
        let inputs = Inputs {
            q: stored(q, [0, 1], false),
            caches: [stored(k, [1, 2], false), stored(v, [0, 1], true)],
            table: stored(table, [0, 1], false),
            lengths: stored(lengths, [0, 0], true),
        };
        let outputs @ [out, lse] = &[(0, 2), (1, 1)].map(|(i, b)| stored(&inputs.outputs()[i], [0, b], false));
        let workspace = ok(poisoned(F32, &[1 << 14]).view((1 << 14) - 1, &[1 << 13], &[-2]));
        call(NAME, &inputs.with(&[out, lse, &workspace][..count]), &[("tile_tokens", 16.into())]);
        match count {
            1 => assert_close(out, &inputs.reference(0.125)[0], 4e-3),
            _ => inputs.assert_right(outputs, None),
        }
    }
}

fn any_scale_that_f32_holds() {
    let inputs = Problem { heads: 8, kv_heads: 2, lengths: &[0, 300, 1], ..USUAL }.inputs();
    for scale in [0.0, -0.3, 1e-42, 1e6, -2e7, 1e30, -3e38] {
        inputs.check(Some(6), Some(scale));
    }
}

fn a_subnormal_scale_still_weighs_huge_scores() {
    let inputs = Problem { lengths: &[150, 7], ..USUAL }.inputs();
    let times = |array: &Array, factor: f64| {
        let values = numbers(array);
        filled(BF16, array.extents(), |i| values[i as usize] * factor)
    };
    let largest = numbers(&inputs.q).into_iter().map(f64::abs).fold(0.0, f64::max);
    let (q, keys) = (times(&inputs.q, 3e18 / largest), times(&inputs.caches[0], 3e18));
    Inputs { q, caches: [keys, inputs.caches[1].clone()], ..inputs }.check(Some(2), Some(1e-38));
}

/// Sums overflow f32 within a part, or with the smaller size only where parts are merged. `out` is `q`.
fn any_finite_value() {
    for (page_size, blocks, largest) in [(16, 1, 3.38e38), (16, 8, 3.38e38), (3, 8, 4e36)] {
        let sizes = [largest, -largest, 1.0, 1e-20, 1e-36, 2e-38, 0.0, 1e30];
        let mut inputs =
            Problem { heads: 6, kv_heads: 2, width: 40, page_size, lengths: &[5, 0, 200], ..USUAL }.inputs();
        let values = numbers(&inputs.caches[1]);
        let value = |i: u64| sizes[i as usize % 8] * (0.875 + values[i as usize] / 8.0);
        inputs.caches[1] = filled(BF16, inputs.caches[1].extents(), value);
        let ([expected, _], [_, lse], workspace) = (inputs.reference(0.01), inputs.outputs(), zeros(F32, &[1 << 14]));
        let options = [("blocks", blocks.into()), ("tile_tokens", 16.into()), ("scale", 0.01.into())];
        call(NAME, &inputs.with(&[&inputs.q, &lse, &workspace]), &options);
        assert_relative(&inputs.q, &expected, 1e-2);
    }
}

fn the_queries_can_take_the_results() {
    for blocks in [1, 2, 3, 7] {
        let problem = Problem { lengths: &[300, 0, 64, 7, 500], ..USUAL };
        let (inputs, workspace) = (problem.inputs(), zeros(F32, &[1 << 16]));
        let outputs = [inputs.q.clone(), poisoned(F32, &[5, 4])];
        call(NAME, &inputs.with(&[&outputs[0], &outputs[1], &workspace]), &[("blocks", blocks.into())]);
        problem.inputs().assert_right(&outputs, None);
    }
}

fn nothing_to_attend_to() {
    let inputs = Problem { lengths: &[0, 0], ..USUAL }.inputs();
    inputs.check(None, None);
    let caches = [(); 2].map(|()| zeros(BF16, &[0, 16, 1, 128]));
    Inputs { caches, table: zeros(I32, &[2, 0]), ..inputs }.check(Some(8), None);
    Problem { lengths: &[], ..USUAL }.inputs().check(Some(8), None);
}

fn wrong_entries_and_lengths_are_faults() {
    for page_size in [16, 5] {
        let inputs = Problem { page_size, width: 64, index: I64, lengths: &[20], ..USUAL }.inputs();
        let faults = |inputs: Inputs, expected: &str| {
            let target = [("target", TARGET.limits().name.into())];
            match ok(entry(NAME)).run(*DEVICE, &inputs.with(&[&inputs.outputs()[0]]), &target) {
                Err(Error::Kernel(mgpu::Error::Fault(fault))) => {
                    assert!(fault.to_string().contains(expected), "{fault}")
                }
                other => panic!("expected {expected:?}, found {other:?}"),
            }
        };
        for wrong in [-1, inputs.caches[0].extents()[0], 1 << 32] {
            let table = filled(I64, inputs.table.extents(), |number| if number == 1 { wrong as f64 } else { 0.0 });
            faults(Inputs { table, ..inputs.clone() }, "an entry of the table is outside the cache");
        }
        for wrong in [-1, inputs.table.extents()[1] * page_size + 1, (1 << 32) + 1] {
            let (table, lengths) = (zeros(I64, inputs.table.extents()), ok(Array::from_slice(&[1], &[wrong])));
            faults(Inputs { table, lengths, ..inputs.clone() }, "a length is negative, or more than");
        }
    }
}

fn calls_that_do_not_fit_are_refused() {
    let inputs = Problem { kv_heads: 2, lengths: &[1, 1, 1], ..USUAL }.inputs();
    let ([out, lse], workspace) = (&inputs.outputs(), &zeros(F32, &[8]));
    let refused = |changes: &[(usize, &Array)], options: &[_], expected: &str| {
        let mut arrays = inputs.with(&[out, lse, workspace]);
        changes.iter().for_each(|&(position, array)| arrays[position] = array);
        match plan(&arrays, options) {
            Err(Error::Refused(message)) => assert!(message.contains(expected), "{message}"),
            other => panic!("expected {expected:?}, found {other:?}"),
        }
    };
    for (position, element, shape, expected) in [
        (0, F32, &[3, 4, 128][..], "`q` holds f32; expected f16 or bf16"),
        (0, BF16, &[3, 1, 1, 4, 128], "`q` has 5 dimensions"),
        (0, BF16, &[3, 4, 512], "the heads of `q` are 512 wide; expected 1 to 256"),
        (0, BF16, &[3, 5, 128], "`k_cache` has 2 heads; expected a divisor of the 5 of `q`"),
        (1, BF16, &[4, 16, 2, 64], "`k_cache` has shape 4x16x2x64; expected 4x16x2x128"),
        (2, F16, &[4, 16, 2, 128], "`v_cache` holds f16; expected bf16"),
        (2, BF16, &[3, 16, 2, 128], "`v_cache` has shape 3x16x2x128"),
        (3, I8, &[3, 2], "`table` holds i8"),
        (3, I32, &[2, 2], "`table` has shape 2x2; expected 3x2"),
        (4, I32, &[4], "`lengths` has shape 4; expected 3"),
        (5, BF16, &[3, 4, 64], "`out` has shape 3x4x64"),
        (6, F32, &[12], "`lse` has shape 12; expected 3x4"),
        (7, BF16, &[8], "`workspace` holds bf16"),
    ] {
        refused(&[(position, &zeros(element, shape))], &[], expected);
    }
    let empty = &zeros(BF16, &[4, 0, 2, 128]);
    refused(&[(1, empty), (2, empty)], &[], "the pages of `k_cache` hold no tokens");
    refused(&[(3, &ok(inputs.table.view(0, &[3, 1 << 27], &[0, 0])))], &[], "expected at most 2^30 tokens");
    refused(&[], &[("scale", f64::INFINITY.into())], "`scale` is inf");
    refused(&[], &[("scale", (-1e39).into())], "`scale` is -1e39; expected one that f32 holds");
    refused(&[], &[("soft_cap", 0.into())], "`soft_cap` is 0; expected a positive number");
    refused(&[], &[("soft_cap", 1e38.into())], "whose quotient with `scale` f32 holds");
    refused(&[], &[("window", 0.into())], "`window` is 0");
    let long = &zeros(I32, &[3, 100]);
    refused(&[(3, long)], &[("deterministic", 1.into())], "`workspace` has 8 elements; with `deterministic`, expected");
    let scaled = plan(&inputs.with(&[out, lse, workspace, &zeros(F32, &[2])]), &[]);
    assert!(scaled.unwrap_err().to_string().contains("only a cache of fp8 has a scale"));
    refused(&[], &[("tile_tokens", 48.into())], "`tile_tokens` is 48; expected a power of two");
    refused(&[], &[("stages", 8.into())], "8 stages of 64 tokens need");
}

fn every_target_loads_a_large_cache_ahead() {
    let inputs = USUAL.inputs();
    let [out, _] = &inputs.outputs();
    // Caches of more than 2^31 elements, which are never touched.
    let mut arrays: Vec<_> = inputs.with(&[out]).iter().map(|array| array.as_arg()).collect();
    for (cache, address) in arrays[1..3].iter_mut().zip([1 << 56, 1 << 57]) {
        (cache.address, cache.extents) = (address, &[1 << 22, 16, 1, 128]);
    }
    for (target, copy) in [(Target::Sm90a, "cp.async.bulk.tensor.4d"), (Target::Sm86, "cp.async.cg")] {
        let plan = ok(ok(entry(NAME)).plan(None, &arrays, &[("target", target.limits().name.into())]));
        let launch = &plan.launches()[0];
        let facts = ok(launch.kernel().signature().bind(&launch.args())).facts();
        let Variant { ptx, shared_bytes, .. } = ok(launch.kernel().specialize(&facts)).variant().clone();
        assert!(ptx.contains(copy) && !ptx.contains("ld.global.v4"), "{ptx}");
        // Two blocks fit on a multiprocessor, where the driver takes 1 KiB for the second.
        assert!(2 * i64::from(shared_bytes) + 1024 <= target.limits().shared_bytes, "{shared_bytes}");
    }
}
