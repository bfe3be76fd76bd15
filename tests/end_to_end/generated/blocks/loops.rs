//! Loops along `K` with some products in each trip, or with element-wise work and reductions alone.

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, I8, I32};

use super::super::Generator;
use super::frame::{Array, BATCH, Frame, K, Lead, M, N, Tile};
use crate::script::Value;

/// The dimensions of each product: those of its result, and the one that it sums over.
const PRODUCTS: [&[[usize; 3]]; 12] = [
    &[[M, N, K]],
    &[[M, N, K]],
    &[[M, N, K]],
    &[[M, N, K], [M, N, K]],
    &[[M, K, N], [M, N, K]],
    &[[M, K, N], [M, N, K]],
    &[[M, K, N], [M, N, K]],
    &[[M, K, N], [M, K, N], [M, N, K]],
    &[[M, K, N], [M, N, K], [M, K, N], [M, N, K]],
    &[[K, N, M], [M, N, K]],
    &[[K, M, N], [N, M, K]],
    &[[M, K, N]],
];

/// The multiply-adds of one product in all blocks and trips, and the elements of one loaded tile likewise.
const MOST_WORK: i64 = 1 << 23;
const MOST_LOADED: i64 = 1 << 18;

/// One step of a trip. Its result is carried unless it lies along `K`.
struct Link {
    dims: Vec<usize>,
    /// The dimension that a product sums over. Without it the step loads a tile.
    summed: Option<usize>,
    /// Where the sum lives between trips, if not in the loop's arguments.
    home: Option<Array>,
    /// Whether the loop also carries a reduction of the result, along this axis.
    tally: Option<usize>,
}

struct Body {
    /// Of the factors.
    element: Element,
    total: Element,
    links: Vec<Link>,
    /// Factors from before the loop.
    held: Vec<Tile>,
    /// An array of factors that the block writes as well.
    scratch: Option<Array>,
    /// Any array along `K`.
    ruler: Array,
}

fn same_dims(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().all(|dim| b.contains(dim))
}

impl Link {
    fn is_carried(&self) -> bool {
        !self.dims.contains(&K) && self.home.is_none()
    }

    fn tally_dims(&self) -> Option<Vec<usize>> {
        self.tally.map(|axis| [&self.dims[..axis], &self.dims[axis + 1..]].concat())
    }
}

impl Generator<'_> {
    /// A loop over tiles, with what comes before and after it. Only one that `is_large` has tiles of realistic sizes.
    pub(in super::super) fn tiled(&self, is_large: bool) {
        let (s, has_products, sweeps) = (self.s, !self.one_in(5), self.one_in(6));
        let element = match has_products {
            true => self.among(&[BF16, BF16, BF16, F16, F16, F16, F8E4M3, F8E5M2, I8, F32]),
            false => self.among(&[F32, F32, I32]),
        };
        let steps = self.among(&[1, 2, 2, 3, 3, 4, 5, 7]);
        let runs = (s.blocks * s.actors())
            * steps
            * (1 + i64::from(sweeps))
            * if is_large && element != F32 || !has_products { 1 } else { 16 };
        let frame = self.frame(self.sizes(has_products, runs), steps, sweeps);
        let links: Vec<(Vec<usize>, _)> = if !has_products {
            let dims = || self.among(&[vec![M, K], vec![M, K], vec![K, M], vec![K], vec![M, N]]);
            (0..self.between(1..=2)).map(|_| (dims(), None)).collect()
        } else if self.one_in(8) {
            let any = |_| self.shuffled(3);
            (0..self.between(1..=3)).map(any).map(|dims| (dims[..2].to_vec(), Some(dims[2]))).collect()
        } else {
            self.among(&PRODUCTS).iter().map(|dims| (dims[..2].to_vec(), Some(dims[2]))).collect()
        };
        self.note_if(!has_products, "block: loop without a product");
        self.note_if(has_products && links.len() > 1, "block: several products in a trip");
        if !sweeps {
            return self.phase(&frame, element, &links);
        }
        self.note_if(true, "block: nested loops");
        s.repeat([0, 2, 1].map(|n| self.number(n)), &[], |number, _| {
            self.scoped(|| self.phase(&frame.at(N, number), element, &links));
            Vec::new()
        });
    }

    fn sizes(&self, has_products: bool, runs: i64) -> [i64; 3] {
        let mut sizes = match has_products {
            true => [
                self.among(&[64, 64, 128, 128, 128, 128, 192, 256, 16, 8, 33, 100]),
                self.among(&[8, 16, 32, 32, 64, 64, 64, 128, 128, 256, 24, 72, 5]),
                self.among(&[16, 32, 32, 32, 64, 64, 64, 128, 8, 40]),
            ],
            false => [
                self.among(&[1, 1, 2, 3, 4, 8, 16, 64, 128]),
                self.among(&[8, 64, 100, 512]),
                self.among(&[32, 64, 100, 256, 1024, 1536, 4096, 8192, 32768]),
            ],
        };
        let fits = |[m, n, k]: [i64; 3]| match has_products {
            true => m * n * k * runs <= MOST_WORK && (m * n).max(m * k).max(n * k) <= 1 << 15,
            false => m * n.max(k) * runs <= MOST_LOADED && m * n.max(k) <= 1 << if self.s.per_block { 17 } else { 14 },
        };
        while !fits(sizes) {
            // Rows are the last to go, since warpgroups divide them.
            let dim = self.among(&[M, N, N, N, K, K, K]);
            sizes[dim] = (sizes[dim] / 2).max(sizes[dim].min(if dim == M { 1 } else { 16 }));
        }
        sizes
    }

    fn phase(&self, frame: &Frame, element: Element, links: &[(Vec<usize>, Option<usize>)]) {
        let (s, total) = (self.s, if element.is_float() { F32 } else { I32 });
        let link = |(dims, summed): &(Vec<usize>, Option<usize>)| {
            let home = (!dims.contains(&K) && self.one_in(10)).then(|| self.array(frame, total, dims, Lead::Own));
            // The sums of fp8 would lose the fractions that such an array holds.
            let home = home.filter(|_| !(s.fractions && element.bits() == 8));
            self.note_if(home.is_some(), "block: sum loaded and stored in each trip");
            let tally = dims.iter().position(|&dim| dim == K).filter(|_| self.one_in(2));
            Link { dims: dims.clone(), summed: *summed, home, tally }
        };
        let links: Vec<_> = links.iter().map(link).collect();
        let scratch_dims = self.among(&[[M, K], [K, N], [N, K], [M, N]]);
        let scratch =
            (links[0].summed.is_some() && self.rarely(4)).then(|| self.array(frame, element, &scratch_dims, Lead::Own));
        let holds = links.iter().any(|link| link.summed.is_some_and(|dim| dim != K)) && !self.one_in(5);
        let held =
            Vec::from_iter(holds.then(|| self.loaded_factor(frame, element, &self.among(&[[M, N], [M, N], [N, M]]))));
        let body = Body { element, total, links, held, scratch, ruler: self.array(frame, I8, &[K], Lead::None) };
        if let Some(scratch) = body.scratch.as_ref().filter(|_| self.one_in(2)) {
            self.rewrite(frame, scratch, element);
        }

        let first = |dims: Vec<usize>| match self.one_in(5) && !dims.is_empty() {
            true => Tile { value: self.tamed(self.fresh_tile(frame, total, &dims).value, total), dims },
            false => Tile { value: s.splat(total, &frame.shape(&dims), 0), dims },
        };
        let carried = body
            .links
            .iter()
            .flat_map(|link| link.is_carried().then(|| link.dims.clone()).into_iter().chain(link.tally_dims()));
        let initial: Vec<_> = carried.map(first).collect();
        let results = self.trips(frame, &body, &initial.iter().map(|tile| tile.value).collect::<Vec<_>>());
        let mut results: Vec<_> =
            initial.into_iter().zip(results).map(|(tile, value)| Tile { value, ..tile }).collect();
        while let Some(mut tile) = results.pop() {
            let covers = |other: &&mut Tile| other.dims == tile.dims || other.dims.len() == 2 && tile.dims.len() < 2;
            if let Some(other) = results.iter_mut().find(covers).filter(|_| !self.one_in(3)) {
                let spread = if other.dims == tile.dims { tile.value } else { self.spread(frame, &tile, &other.dims) };
                other.value = self.either("sub", other.value, spread);
                continue;
            }
            if !tile.dims.is_empty() {
                tile = self.arithmetic(frame, tile, 2);
            }
            if self.one_in(8) {
                self.keep(self.tamed(tile.value, total));
            }
            if !tile.dims.is_empty() && self.one_in(8) {
                self.emit(frame, self.reduced(frame, &tile, self.below(tile.dims.len()), None));
            }
            self.emit(frame, tile);
        }
    }

    /// The count of trips, which now and then is one too many.
    fn trip_count(&self, frame: &Frame, body: &Body) -> Value {
        let (s, steps) = (self.s, frame.counts[K]);
        match self.below(12) {
            _ if frame.is_careless && self.one_in(3) => self.number(steps + 1),
            0 | 1 => {
                self.note_if(true, "block: trips that depend on the block");
                s.arith("minui", s.arith("addi", frame.numbers[M], s.index(self.between(0..=1))), self.number(steps))
            }
            2 => {
                let dim = self.among(&[M, N, BATCH]);
                self.looked_up(frame.numbers[dim], frame.counts[dim], steps + 1)
            }
            3 => self.number(self.among(&[0, 0, 1, 1, 1, -1])),
            4 | 5 => self.number(steps),
            _ => s.arith("ceildivui", self.extent_of(&body.ruler, K).expect("an extent"), s.index(frame.sizes[K])),
        }
    }

    fn trips(&self, frame: &Frame, body: &Body, initial: &[Value]) -> Vec<Value> {
        let (s, steps, count) = (self.s, frame.counts[K], self.trip_count(frame, body));
        let trip = |number: Value, carried: &[Value]| {
            let work = || self.scoped(|| self.trip(&frame.at(K, number), body, carried));
            if !self.rarely(6) {
                return work();
            }
            self.note_if(true, "block: trip in a branch");
            let decider = self.among(&[number, frame.numbers[M]]);
            let decider = if self.one_in(3) { self.looked_up(number, steps, 3) } else { decider };
            let (holds, twice) = (s.compare("ne", decider, s.index(1)), self.one_in(4));
            s.branch(holds, |arm| if arm || twice { work() } else { carried.to_vec() })
        };
        let plain = |range: [Value; 3], initial: &[Value]| s.repeat(range, initial, trip);
        let (zero, one) = (s.index(0), s.index(1));
        match self.below(14 + 4 * self.tidiness) {
            0 => trip(zero, initial),
            1 => {
                self.note_if(true, "block: while loop");
                let test = |own: &[Value]| [&[s.compare("slt", own[0], count)], own].concat();
                let next = |own: &[Value]| [vec![s.arith("addi", own[0], one)], trip(own[0], &own[1..])].concat();
                s.repeat_while(&[&[zero], initial].concat(), test, next)[1..].to_vec()
            }
            2 => plain([self.position(3), count, self.number(self.between(1..=2))], initial),
            3 => {
                let size = s.index(frame.sizes[K]);
                let range = [zero, s.arith("muli", count, size), size];
                s.repeat(range, initial, |offset, carried| trip(s.arith("divui", offset, size), carried))
            }
            4 => {
                let middle = s.arith("minsi", count, self.position(3));
                plain([s.arith("maxsi", middle, zero), count, one], &plain([zero, middle, one], initial))
            }
            5 => s.repeat([zero, count, s.index(2)], initial, |first, carried| {
                plain([first, s.arith("minsi", s.arith("addi", first, s.index(2)), count), one], carried)
            }),
            6 => {
                let holds = s.compare("ne", self.among(&frame.numbers), self.number(1));
                s.branch(holds, |arm| if arm { plain([zero, count, one], initial) } else { initial.to_vec() })
            }
            7 => {
                let range = [zero, count, one].map(|bound| s.cast(bound, I32, true));
                s.repeat(range, initial, |number, carried| trip(s.cast(number, Element::Index, true), carried))
            }
            8 | 9 => {
                self.note_if(true, "block: tile number that the loop carries");
                let next = |_, own: &[Value]| {
                    let number = match self.one_in(2) {
                        true => self.looked_up(own[0], steps, steps),
                        false => s.arith("remui", s.arith("addi", own[0], one), s.index(steps)),
                    };
                    [vec![number], trip(own[0], &own[1..])].concat()
                };
                s.repeat([zero, count, one], &[&[self.position(steps)], initial].concat(), next)[1..].to_vec()
            }
            _ => plain([zero, count, one], initial),
        }
    }

    /// Stores to the tile that this trip or the next one loads.
    fn rewrite(&self, frame: &Frame, scratch: &Array, element: Element) {
        let s = self.s;
        let later = s.arith("addi", frame.numbers[K], s.index(self.between(0..=2)));
        let target = frame.at(K, s.arith("remui", later, s.index(frame.counts[K])));
        self.note_if(true, "block: factor that the block has stored");
        self.store_tile(&target, self.fresh_tile(frame, element, &scratch.dims), scratch);
    }

    fn loaded_factor(&self, frame: &Frame, element: Element, dims: &[usize]) -> Tile {
        match self.below(10 + 2 * self.tidiness) {
            0 | 1 => self.dequantised(frame, element, dims),
            2 if element.bits() > 8 => self.scaled(frame, self.fresh_tile(frame, element, dims)),
            _ => self.load_tile(frame, &self.source(frame, element, dims)),
        }
    }

    /// Takes a sum that nothing has used, or else a factor of this trip, or loads one.
    fn factor(
        &self,
        frame: &Frame,
        body: &Body,
        dims: [usize; 2],
        sums: &mut Vec<Tile>,
        known: &mut Vec<Tile>,
    ) -> Tile {
        let suits = |tile: &Tile| same_dims(&tile.dims, &dims);
        if let Some(position) = sums.iter().rposition(suits).filter(|_| !self.one_in(10)) {
            let mut sum = sums.remove(position);
            while let Some(other) = sums.iter().position(suits).filter(|_| dims.contains(&K)) {
                sum.value = self.either("add", sum.value, self.along(sums.remove(other), &sum.dims).value);
            }
            self.note_if(true, "block: product as a factor");
            return Tile { value: self.tamed(sum.value, body.element), ..sum };
        }
        if let Some(tile) = known.iter().find(|tile| suits(tile)).filter(|_| !dims.contains(&K) || self.one_in(2)) {
            return tile.clone();
        }
        let tile = match body.scratch.as_ref().filter(|scratch| same_dims(&scratch.dims, &dims)) {
            Some(scratch) => self.load_tile(frame, scratch),
            None => self.loaded_factor(frame, body.element, &self.among(&[dims, [dims[1], dims[0]]])),
        };
        known.push(tile.clone());
        tile
    }

    fn product(&self, [a, b]: [Tile; 2], [rows, columns, summed]: [usize; 3], start: Value) -> Value {
        let s = self.s;
        let factor = |tile: Tile, usual: [usize; 2], maps: [&'static str; 2]| {
            let tile = if self.one_in(6) { self.along(tile, &usual) } else { tile };
            (tile.value, maps[usize::from(tile.dims != usual)])
        };
        let ((a, left), (b, right)) =
            (factor(a, [rows, summed], ["ac", "ca"]), factor(b, [summed, columns], ["cb", "bc"]));
        let flag = match s.element(a) {
            F32 if !s.fractions && self.one_in(2) => Some("mgpu.tf32"),
            F8E4M3 | F8E5M2 if self.one_in(2) => Some("mgpu.fast_accumulation"),
            _ => None,
        };
        let extends = flag.is_none() && self.one_in(10);
        let [a, b] = [a, b].map(|factor| if extends { s.cast(factor, s.element(start), true) } else { factor });
        match self.one_in(10) {
            true => s.contract_with(flag, [right, left, "ab"], b, a, start),
            false => s.contract_with(flag, [left, right, "ab"], a, b, start),
        }
    }

    /// Gives what the loop carries on.
    fn trip(&self, frame: &Frame, body: &Body, carried: &[Value]) -> Vec<Value> {
        let (s, mut carried, mut next) = (self.s, carried.iter().copied(), Vec::new());
        let mut take = |holds: bool| holds.then(|| carried.next().expect("a value for each"));
        let olds: Vec<_> =
            body.links.iter().map(|link| [take(link.is_carried()), take(link.tally.is_some())]).collect();
        let (mut sums, mut known, mut signs) = (Vec::new(), body.held.clone(), None::<Tile>);
        if body.held.is_empty() || self.one_in(3) {
            // The state of the trip before is a factor too.
            let state = body
                .links
                .iter()
                .zip(&olds)
                .find_map(|(link, old)| Some(Tile { value: old[0]?, dims: link.dims.clone() }));
            sums.extend(state.filter(|_| body.links[0].summed.is_some()));
        }
        let rewrites_at = self.below(body.links.len() + 2);
        for (number, (link, [old, tally])) in body.links.iter().zip(olds).enumerate() {
            let (dims, zeros) = (link.dims.clone(), || s.splat(body.total, &frame.shape(&link.dims), 0));
            let mut old = old.or_else(|| Some(self.along(self.load_tile(frame, link.home.as_ref()?), &dims).value));
            if let Some((sum, signs)) =
                old.as_mut().zip(signs.as_ref().filter(|signs| signs.dims.iter().all(|dim| dims.contains(dim))))
            {
                self.note_if(true, "block: sum rescaled in each trip");
                *sum = self.either("mul", *sum, self.spread(frame, signs, &dims));
            }
            let starts_afresh = link.summed.is_none() || self.one_in(6);
            let value = match link.summed {
                None => self.fresh_tile(frame, body.total, &dims).value,
                Some(summed) => {
                    let factors = [[dims[0], summed], [summed, dims[1]]]
                        .map(|own| self.factor(frame, body, own, &mut sums, &mut known));
                    self.product(
                        factors,
                        [dims[0], dims[1], summed],
                        old.filter(|_| !starts_afresh).unwrap_or_else(zeros),
                    )
                }
            };
            let mut tile = Tile { value, dims: dims.clone() };
            if old.is_none() || starts_afresh {
                tile = self.along(self.arithmetic(frame, tile, 2), &dims);
                tile.value = old.map_or(tile.value, |old| self.either("add", old, tile.value));
            }
            match &link.home {
                Some(home) => self.store_tile(frame, tile.clone(), home),
                None if old.is_some() => next.push(tile.value),
                None => sums.push(tile.clone()),
            }
            if let Some((axis, tally)) = link.tally.zip(tally) {
                let reduced = self.reduced(frame, &tile, axis, Some(tally));
                let grew = s.compare(if body.total == F32 { "olt" } else { "slt" }, tally, reduced.value);
                next.push(reduced.value);
                signs = Some(Tile { value: s.select(grew, s.like(tally, -1), s.like(tally, 1)), ..reduced });
            }
            if let Some(scratch) = body.scratch.as_ref().filter(|_| number == rewrites_at) {
                self.rewrite(frame, scratch, body.element);
            }
        }
        for tile in
            sums.into_iter().filter(|tile| tile.dims.contains(&K)).chain(known.pop().filter(|_| self.one_in(12)))
        {
            self.note_if(true, "block: store inside the loop");
            self.emit(frame, tile);
        }
        if self.rarely(8) {
            self.statements(1..=1, 0);
        }
        next
    }
}
