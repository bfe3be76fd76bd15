//! Brings tiles of a sequence's tokens from their pages into shared memory. Nothing past its length is read.

use mgpu::Scalar;
use mgpu::builder::*;

use crate::view::{View, dim};

/// TMA's boxes start at a multiple of this many rows of a swizzled buffer.
const LEAST_RUN: i64 = 8;

/// How a tile is put together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Paging {
    /// `None` where each sequence is one page of any size, and there is no table.
    page_size: Option<i64>,
    pub tokens: i64,
    /// The tokens of one copy, all in one page. Where pages allow no such runs, a tile is gathered token by token.
    run: Option<i64>,
    /// TMA cannot gather, and targets with TMA do not fall back to `cp.async`. There a gathered tile is loaded into
    /// registers a step ahead.
    pub in_registers: bool,
}

impl Paging {
    /// `tokens` is a power of two, and at least [`LEAST_RUN`].
    pub fn new(page_size: Option<i64>, tokens: i64, has_tma: bool) -> Self {
        let run = Some(gcd(page_size.unwrap_or(tokens), tokens)).filter(|&run| run >= LEAST_RUN);
        Self { page_size, tokens, run, in_registers: has_tma && run.is_none() }
    }

    /// A tile starts at a multiple of this many tokens.
    pub fn run(self) -> i64 {
        self.run.unwrap_or(1)
    }

    /// The view and the scalars of a [`Cache`]. A gather runs along one dimension, so for it pages and tokens become
    /// one, whose stride divides both of theirs.
    pub fn argument(self, cache: &View) -> (View, Vec<Scalar>) {
        if self.run.is_some() {
            return (*cache, Vec::new());
        }
        let unit = gcd(cache.dim(0).1.abs(), cache.dim(1).1.abs()).max(1);
        let reaches = [0, 1].map(|axis| (cache.dim(axis).0 - 1) * (cache.dim(axis).1 / unit));
        let origin: i64 = reaches.iter().map(|reach| (-reach).max(0)).sum();
        let rows = if cache.dim(0).0 == 0 { 0 } else { reaches[0].abs() + reaches[1].abs() + 1 };
        let mut view = cache.with_dims([dim(rows, unit), cache.dim(2), cache.dim(3)]);
        view.offset -= origin * unit;
        (view, [origin, cache.dim(0).1 / unit, cache.dim(1).1 / unit].map(Scalar::index).into())
    }

    /// Declares the cache's scalars.
    pub fn cache(self, array: Ref<'_>) -> Cache<'_> {
        let rows = || Form::Rows([(); 3].map(|()| array.builder().scalar(Element::Index)));
        Cache { array, form: self.run.map_or_else(rows, Form::Runs) }
    }

    /// Where a token of a sequence is, or with [`gather`] a vector of tokens: the page, and the slot in it.
    pub fn locate<'b>(
        self,
        table: Option<Ref<'b>>,
        [sequence, token]: [Value<'b>; 2],
        indexer: Pick<'b>,
    ) -> [Value<'b>; 2] {
        let Some((table, page_size)) = table.zip(self.page_size) else { return [sequence, token] };
        let entry = (token.unsigned() / page_size).unsigned().cast(Element::Index);
        [table.view([at(sequence), indexer(entry)]).padded(0).load(), token.unsigned() % page_size]
    }

    /// The arrivals that [`Loader::load`] makes on its barrier.
    pub fn arrivals(self) -> usize {
        if self.in_registers { 1 } else { 2 * self.run.map_or(1, |run| (self.tokens / run) as usize) }
    }

    /// Which tokens of a tile count, as a row, when the sequence has `left` from the tile's first on.
    pub fn mask(self, left: Value<'_>) -> Value<'_> {
        // The tokens of a short run are at its end (see `Loader::source`), so the xor reverses the order within each run.
        let ranks = left.builder().iota(Element::I32, &[1, self.tokens], 1) ^ (self.run() - 1);
        ranks.lt(left)
    }

    /// How far each token that counts is from the tile's first.
    pub fn offsets(self, left: Value<'_>) -> Value<'_> {
        let columns = left.builder().iota(Element::I32, &[1, self.tokens], 1);
        columns - ((columns | (self.run() - 1)) + 1 - left).max(0)
    }
}

type Pick<'b> = fn(Value<'b>) -> Indexer<'b>;

/// The keys or the values.
#[derive(Clone, Copy)]
pub struct Cache<'b> {
    pub array: Ref<'b>,
    pub form: Form<'b>,
}

#[derive(Clone, Copy)]
pub enum Form<'b> {
    /// By page and token, with the tokens of a run.
    Runs(i64),
    /// By row, with the row of the first token of page 0, and the rows from page to page and from token to token.
    Rows([Value<'b>; 3]),
}

impl<'b> Cache<'b> {
    fn head_axis(self) -> usize {
        if matches!(self.form, Form::Runs(_)) { 2 } else { 1 }
    }

    pub fn heads(self) -> Value<'b> {
        self.array.extent(self.head_axis())
    }

    pub fn head(self, head: Value<'b>) -> Self {
        Self { array: self.array.view((0..self.head_axis()).map(|_| all()).chain([at(head)])), ..self }
    }

    pub fn token(self, [page, slot]: [Value<'b>; 2]) -> Ref<'b> {
        match self.form {
            Form::Runs(_) => self.array.view([at(page), at(slot)]),
            Form::Rows(steps) => self.array.view([at(row(steps, page, slot))]),
        }
    }
}

/// Of a token in [`Form::Rows`].
fn row<'b>([origin, page_step, token_step]: [Value<'b>; 3], page: Value<'b>, slot: Value<'b>) -> Value<'b> {
    origin + page.cast(Element::Index) * page_step + slot.cast(Element::Index) * token_step
}

/// Where one run is; or, in vectors, where each token of a tile is.
#[derive(Clone, Copy)]
struct Place<'b> {
    page: Value<'b>,
    slot: Value<'b>,
    /// The tokens of the sequence from here on, or 0.
    left: Value<'b>,
}

/// A tile that has been looked up.
pub struct KvTile<'b> {
    places: Vec<Place<'b>>,
    /// Its keys and values, if they go through registers.
    held: Option<[Value<'b>; 2]>,
}

/// The table, and the caches that it leads to.
#[derive(Clone, Copy)]
pub struct Loader<'b> {
    pub paging: Paging,
    pub table: Option<Ref<'b>>,
    /// Of one head.
    pub caches: [Cache<'b>; 2],
    /// The number of their pages.
    pub pages: Value<'b>,
    pub columns: i64,
}

impl<'b> Loader<'b> {
    /// Reads the table's entries for the tile from token `first` on, and its tokens too if they go through registers.
    /// The tile may be past the end.
    pub fn look_up(self, sequence: Value<'b>, length: Value<'b>, first: Value<'b>) -> KvTile<'b> {
        let (b, Paging { tokens, run, in_registers, .. }) = (first.builder(), self.paging);
        let place = |offset: Value<'b>, indexer: Pick<'b>| {
            let token = first + offset;
            let [page, slot] = self.paging.locate(self.table, [sequence, token], indexer);
            Place { page, slot, left: (length - token).max(0) }
        };
        let places = match run {
            Some(run) => (0..tokens / run).map(|i| place(b.constant(Element::I32, i * run), at)).collect(),
            None => vec![place(b.iota(Element::I32, &[tokens], 0), gather)],
        };
        KvTile { held: in_registers.then(|| self.caches.map(|cache| self.source(cache, places[0]).load())), places }
    }

    /// Starts to copy a tile's keys and values into their buffers.
    pub fn load(self, KvTile { places, held }: KvTile<'b>, buffers: &[Ref<'b>], done: Barrier<'b>) {
        let sound = places.iter().map(|&place| self.exists(place) | place.left.eq(0)).reduce(|all, next| all & next);
        self.pages.builder().assert(sound.expect("a place"), "an entry of the table is outside the cache");
        if let Some(held) = held {
            buffers.iter().zip(held).for_each(|(buffer, value)| buffer.store(value));
            return done.arrive();
        }
        let rows = self.paging.tokens / places.len() as i64;
        for (cache, buffer) in self.caches.into_iter().zip(buffers) {
            for (number, &place) in (0..).zip(&places) {
                self.source(cache, place).load_async(buffer.view([slice(number * rows, 1, rows)]), done);
            }
        }
    }

    fn exists(self, place: Place<'b>) -> Value<'b> {
        place.page.unsigned().lt(self.pages.cast(place.page.element()))
    }

    fn source(self, Cache { array, form }: Cache<'b>, place @ Place { page, slot, left }: Place<'b>) -> Origin<'b> {
        let (is_read, columns) = (self.exists(place) & left.gt(0), slice(0, 1, self.columns));
        let view = match form {
            Form::Runs(run) => {
                // 0 * NaN is NaN, so slots past the length must not be loaded. The last run is therefore shifted back to
                // end with the last token. It then starts with earlier tokens or with padding, which `Paging::mask` hides.
                let tokens = slice(slot + left.min(run) - run, 1, run);
                array.view([at(is_read.select(page.cast(Element::I32), -1)), tokens, columns])
            }
            Form::Rows(steps) => array.view([gather(is_read.select(row(steps, page, slot), -1)), columns]),
        };
        view.padded(0)
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
