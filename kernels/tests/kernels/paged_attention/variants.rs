//! Several queries, windows, soft caps, caches of fp8, deterministic splits, and dense keys.

use mgpu::Element::{F8E4M3, F8E5M2};

use super::*;

/// What a call asks for beyond plain decoding.
#[derive(Clone, Copy, Default)]
pub struct Extras<'e> {
    pub window: Option<i64>,
    pub cap: Option<f64>,
    /// Of the keys and the values: one, or one for each KV head.
    pub scales: Option<[&'e [f64]; 2]>,
    /// Queries are not causal among themselves, which only `attention` can ask for.
    pub sees_all: bool,
}

/// No split, an even one, and one of each sequence for itself.
const SPLITS: [i64; 3] = [1, 5, 200];

impl Inputs {
    fn with_queries(self, count: i64) -> Self {
        let &[batch, heads, width] = self.q.extents() else { unreachable!() };
        Self { q: random(self.q.element(), &[batch, count, heads, width]), ..self }
    }

    fn stored_as(self, element: Element) -> Self {
        let caches = self.caches.each_ref().map(|cache| changed(cache, element, |_, value| value));
        Self { caches, ..self }
    }

    fn run(&self, extras: Extras<'_>, options: &[(&str, Setting<'_>)]) -> [Array; 2] {
        let (outputs, workspace) = (self.outputs(), poisoned(F32, &[1 << 17]));
        let vector = |values: &[f64]| filled(F32, &[values.len() as i64], |i| values[i as usize]);
        let scales: Vec<_> = extras.scales.into_iter().flatten().map(vector).collect();
        let asked = [extras.window.map(|it| ("window", it.into())), extras.cap.map(|it| ("soft_cap", it.into()))];
        let options: Vec<_> = asked.into_iter().flatten().chain(options.iter().copied()).collect();
        call(NAME, &self.with(&outputs.iter().chain([&workspace]).chain(&scales).collect::<Vec<_>>()), &options);
        outputs
    }

    fn usual_scale(&self) -> f64 {
        (self.caches[0].extents()[3] as f64).sqrt().recip()
    }

    #[track_caller]
    fn check_with(&self, extras: Extras<'_>, blocks: i64) {
        let [out, lse] = self.run(extras, &[("blocks", blocks.into()), ("tile_tokens", 32.into())]);
        let expected = self.reference_with(self.usual_scale(), extras);
        assert_close(&out, &expected[0], 5e-3);
        // The hardware's `tanh` has 11 bits.
        assert_close(&lse, &expected[1], 1e-4 + extras.cap.unwrap_or(0.0) / 1024.0);
    }
}

fn changed(array: &Array, element: Element, change: impl Fn(usize, f64) -> f64) -> Array {
    let values = numbers(array);
    filled(element, array.extents(), |i| change(i as usize, values[i as usize]))
}

const NARROW: Problem<'static> = Problem { heads: 6, kv_heads: 2, width: 40, lengths: &[131, 0, 2, 65], ..USUAL };

pub fn several_queries() {
    for blocks in SPLITS {
        NARROW.inputs().with_queries(4).check_with(Extras::default(), blocks);
    }
    // One query, several tiles of queries, several of heads, and gathered tokens.
    for (queries, heads, page_size) in [(1, 6, 16), (19, 6, 8), (2, 134, 16), (3, 2, 5)] {
        let problem = Problem { heads, page_size, width: 16, lengths: &[130, 9], ..NARROW };
        problem.inputs().with_queries(queries).check_with(Extras::default(), 60);
    }
}

pub fn a_window_skips_earlier_pages() {
    for (queries, page_size, window, blocks) in [(1, 16, 1, 1), (1, 16, 100, 5), (3, 16, 97, 200), (3, 5, 40, 5)] {
        let inputs = Problem { page_size, lengths: &[203, 0, 2, 117], ..NARROW }.inputs().with_queries(queries);
        let (lengths, entries) = (numbers(&inputs.lengths), inputs.table.extents()[1] as usize);
        let is_freed =
            |i: usize| ((i % entries + 1) as i64 * page_size + window + queries - 1) as f64 <= lengths[i / entries];
        let table = changed(&inputs.table, I32, |i, page| if is_freed(i) { -1.0 } else { page });
        Inputs { table, ..inputs }.check_with(Extras { window: Some(window), ..Extras::default() }, blocks);
    }
    NARROW.inputs().check_with(Extras { window: Some(1 << 32), ..Extras::default() }, 5);
}

pub fn scores_are_capped() {
    let extras = Extras { cap: Some(0.75), ..Extras::default() };
    let inputs = NARROW.inputs();
    inputs.check_with(extras, 5);
    for scale in [0.0, -0.4] {
        let [out, _] = inputs.run(extras, &[("scale", scale.into())]);
        assert_close(&out, &inputs.reference_with(scale, extras)[0], 5e-3);
    }
}

pub fn caches_of_fp8() {
    let scaled = Extras { scales: Some([&[0.5, 1.75], &[0.3]]), ..Extras::default() };
    for (element, stored, page_size, width, extras) in [
        (BF16, F8E4M3, 16, 128, scaled),
        (F16, F8E5M2, 8, 64, Extras::default()),
        (BF16, F8E5M2, 3, 40, Extras { cap: Some(2.0), window: Some(70), ..scaled }),
    ] {
        Problem { element, page_size, width, ..NARROW }.inputs().stored_as(stored).check_with(extras, 5);
    }
}

/// The last value of each sequence is NaN, which reaches the queries that do not see it until they are computed again.
pub fn the_second_pass_has_every_variant() {
    let inputs = Problem { lengths: &[150, 20], ..NARROW }.inputs().with_queries(3);
    let (table, entries, size) = (numbers(&inputs.table), inputs.table.extents()[1] as usize, 2 * 40);
    let last = [table[9] as usize * 16 + 5, table[entries + 1] as usize * 16 + 3];
    let values = changed(&inputs.caches[1], BF16, |i, value| if last.contains(&(i / size)) { f64::NAN } else { value });
    let inputs = Inputs { caches: [inputs.caches[0].clone(), values], ..inputs }.stored_as(F8E4M3);
    let extras =
        Extras { window: Some(120), cap: Some(1.5), scales: Some([&[2.0, 0.5], &[0.25, 0.75]]), sees_all: false };
    inputs.check_with(extras, 200);
}

pub fn deterministic_results_ignore_the_batch() {
    let inputs = Problem { heads: 2, kv_heads: 1, width: 16, lengths: &[1100, 40, 300, 0], ..USUAL }.inputs();
    let options = [("deterministic", 1.into()), ("tile_tokens", 16.into())];
    let together = inputs.run(Extras::default(), &options);
    inputs.assert_right(&together, None);
    for (sequence, entries) in [(0, 69), (1, 3), (2, 20)] {
        let own = |array: &Array, rest: &[i64]| {
            ok(array.view(sequence * array.strides()[0], &[&[1], rest].concat(), array.strides()))
        };
        let (q, table, lengths) = (own(&inputs.q, &[2, 16]), own(&inputs.table, &[entries]), own(&inputs.lengths, &[]));
        let alone = Inputs { q, table, lengths, ..inputs.clone() }.run(Extras::default(), &options);
        for (alone, together) in alone.iter().zip(&together) {
            assert_eq!(ok(alone.to_bytes()), ok(own(together, &alone.extents()[1..]).to_bytes()));
        }
    }
}

pub fn small_batches_fill_the_blocks() {
    // Two tiles need no merge. Otherwise the tiles of each sequence go to as many blocks as pay for their merge.
    for (batch, tokens, launches, parts) in [(1, 128, 1, 1), (1, 1024, 2, 16), (4, 1024, 2, 16), (1, 32768, 2, 32)] {
        let [q, out] = &[(); 2].map(|()| zeros(BF16, &[batch, 32, 128]));
        let (cache, table, lengths) =
            (&zeros(BF16, &[1, 16, 8, 128]), &zeros(I32, &[batch, tokens / 16]), &zeros(I32, &[batch]));
        let arrays = [q, cache, cache, table, lengths, out, &zeros(F32, &[batch, 32]), &zeros(F32, &[1 << 18])];
        let plan = ok(plan(&arrays, &[("blocks", 264.into())]));
        assert_eq!((plan.launches().len(), plan.launches()[0].grid().extents()), (launches, [8, 1, parts]));
    }
}

pub fn dense_attention_of_few_queries() {
    for (batch, queries, tokens, width, causal) in [
        (1, 1, 700, 72, false),
        (5, 1, 300, 16, true),
        (2, 3, 530, 40, true),
        (1, 8, 5, 16, true),
        (1, 8, 9, 16, false),
        (2, 1, 0, 16, false),
    ] {
        let caches = [0, 1].map(|seed| {
            let value = |i| (noise((seed << 32) + i as i64) % 2001) as f64 / 1000.0 - 1.0;
            permuted(&filled(F16, &[batch, 2, tokens, width], value), &[0, 2, 1, 3])
        });
        let (table, lengths) = (filled(I32, &[batch, 1], |i| i as f64), filled(I32, &[batch], |_| tokens as f64));
        let inputs = Inputs { q: random(F16, &[batch, queries, 6, width]), caches, table, lengths };
        let [out, lse] = &inputs.outputs();
        let [q, k, v, result] =
            [&inputs.q, &inputs.caches[0], &inputs.caches[1], out].map(|it| permuted(it, &[0, 2, 1, 3]));
        let (arrays, options) =
            ([&q, &k, &v, &result, &permuted(lse, &[0, 2, 1])], [("causal", i64::from(causal).into())]);
        call("attention", &arrays, &options);
        let expected = inputs.reference_with(inputs.usual_scale(), Extras { sees_all: !causal, ..Extras::default() });
        assert_close(out, &expected[0], 1e-3);
        assert_close(lse, &expected[1], 1e-4);
        let planned = ok(ok(entry("attention")).plan(None, &arrays.map(Array::as_arg), &options));
        assert_eq!(planned.launches()[0].kernel().signature().name, NAME);
    }
}

pub fn variants_leave_room_for_two_blocks() {
    for (queries, width, stored) in [(1, 72, BF16), (4, 96, BF16), (4, 128, F8E4M3), (1, 256, F8E5M2)] {
        let inputs = Problem { width, lengths: &[600], ..USUAL }.inputs().with_queries(queries).stored_as(stored);
        let ([out, lse], workspace) = (&inputs.outputs(), &zeros(F32, &[1 << 16]));
        let plan = ok(plan(&inputs.with(&[out, lse, workspace]), &[]));
        let launch = &plan.launches()[0];
        let facts = ok(launch.kernel().signature().bind(&launch.args())).facts();
        let bytes = i64::from(ok(launch.kernel().specialize(&facts)).variant().shared_bytes);
        assert!(
            2 * bytes + 1024 <= Target::Sm90a.limits().shared_bytes,
            "{bytes} for {queries} of {width} in {stored}"
        );
    }
}
