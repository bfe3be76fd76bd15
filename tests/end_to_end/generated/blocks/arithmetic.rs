//! What block programs do between their products and after them. Numbers stay small enough for every sum to be exact.

use mgpu::Element::{self, BF16, F16, F32, I4, I8, I16, I32, Index};

use super::super::Generator;
use super::frame::{Frame, K, Lead, Tile};
use crate::script::Value;

impl Generator<'_> {
    /// `name` is that of an op of `arith`, without the letter for the type.
    pub(super) fn either(&self, name: &str, a: Value, b: Value) -> Value {
        let (float, integer) = match name {
            "add" => ("addf", "addi"),
            "sub" => ("subf", "subi"),
            "mul" => ("mulf", "muli"),
            "min" => ("minimumf", "minsi"),
            _ => ("maxnumf", "maxsi"),
        };
        self.s.arith(if self.s.element(a).is_float() { float } else { integer }, a, b)
    }

    /// Whole numbers from -4 to 4 that follow from `value`.
    pub(super) fn tamed(&self, value: Value, to: Element) -> Value {
        let s = self.s;
        if !s.fractions && self.one_in(2) {
            return s.cast(
                self.either("min", self.either("max", value, s.like(value, -4)), s.like(value, 4)),
                to,
                true,
            );
        }
        let whole = s.cast(value, I32, true);
        let low = s.arith("andi", whole, s.like(whole, 7));
        s.cast(s.arith("subi", low, s.like(low, 4)), to, true)
    }

    /// Along `dims`, of which a vector has one.
    pub(super) fn spread(&self, frame: &Frame, vector: &Tile, dims: &[usize]) -> Value {
        let s = self.s;
        match vector.dims[..] {
            [dim] if dims.len() == 2 && dim == dims[0] && self.one_in(8) => {
                s.transpose(s.broadcast(vector.value, &frame.shape(&[dims[1], dim])), &[1, 0])
            }
            [dim] if dims.len() == 2 && dim == dims[0] => {
                s.broadcast(s.reshape(vector.value, &[frame.sizes[dim], 1]), &frame.shape(dims))
            }
            _ if vector.dims == dims => vector.value,
            _ => s.broadcast(vector.value, &frame.shape(dims)),
        }
    }

    /// Some of `dims`: all, one or none.
    fn some_of(&self, dims: &[usize]) -> Vec<usize> {
        self.among(&[dims.to_vec(), vec![dims[0]], vec![self.among(dims)], vec![dims[dims.len() - 1]], Vec::new()])
    }

    /// Loaded, and spread along `dims`.
    fn operand(&self, frame: &Frame, element: Element, dims: &[usize]) -> Value {
        let s = self.s;
        let from = if element == F32 { self.among(&[F32, BF16, F16]) } else { element };
        let tile = match &self.some_of(dims)[..] {
            [] => Tile { value: s.input(from, &[]), dims: Vec::new() },
            own => self.fresh_tile(frame, from, own),
        };
        self.spread(frame, &Tile { value: s.cast(tile.value, element, true), ..tile }, dims)
    }

    pub(super) fn scaled(&self, frame: &Frame, tile: Tile) -> Tile {
        let (s, element) = (self.s, self.s.element(tile.value));
        let scale = self.operand(frame, element, &tile.dims);
        let scale = if element.is_float() { self.whole(scale) } else { scale };
        let value = match element.is_float() && element.bits() > 8 && self.one_in(4) {
            true => s.fma(tile.value, scale, s.like(scale, self.between(-1..=1))),
            false => self.either("mul", tile.value, scale),
        };
        Tile { value, ..tile }
    }

    /// A factor that is stored in another type.
    pub(super) fn dequantised(&self, frame: &Frame, element: Element, dims: &[usize]) -> Tile {
        let (s, from) = (self.s, if element == I8 { I4 } else { self.among(&[I4, I4, I8, I8, F32]) });
        let stored = self.fresh_tile(frame, from, dims);
        // The tensor cores keep few bits of the sums of fp8.
        let value = if element.is_float() && element.bits() == 8 {
            self.tamed(s.cast(stored.value, F32, true), element)
        } else if from.is_float() {
            s.cast(stored.value, element, true)
        } else if element.is_float() {
            s.to_float(stored.value, element)
        } else {
            s.cast(stored.value, element, self.one_in(2))
        };
        self.note_if(true, "block: dequantised factor");
        let tile = Tile { value, ..stored };
        if element.bits() > 8 && !(s.fractions && from == I8) && !self.one_in(3) {
            self.scaled(frame, tile)
        } else {
            tile
        }
    }

    /// Without the dimension at `axis`. `start` may be carried by a loop.
    pub(super) fn reduced(&self, frame: &Frame, tile: &Tile, axis: usize, start: Option<Value>) -> Tile {
        let (s, element, mut dims) = (self.s, self.s.element(tile.value), tile.dims.clone());
        dims.remove(axis);
        let start = start.unwrap_or_else(|| s.splat(element, &frame.shape(&dims), self.between(-1..=1)));
        let kind = self.kind(element);
        let value = if kind == "add" && element.is_float() { self.tamed(tile.value, element) } else { tile.value };
        Tile { value: s.reduce(kind, value, start, &[axis]), dims }
    }

    /// The positions in the arrays along one of the tile's dimensions.
    fn positions(&self, frame: &Frame, dims: &[usize], axis: usize, element: Element) -> Value {
        let (s, dim) = (self.s, dims[axis]);
        let first = s.cast(s.arith("muli", frame.numbers[dim], s.index(frame.sizes[dim])), element, true);
        let (own, axis) = if self.one_in(2) { (dims, axis) } else { (&dims[axis..=axis], 0) };
        let shape = frame.shape(own);
        let within = if shape.len() == 1 {
            s.cast(s.iota(Index, &shape, 0), element, true)
        } else {
            s.iota(element, &shape, axis)
        };
        self.spread(
            frame,
            &Tile { value: s.arith("addi", within, s.broadcast(first, &shape)), dims: own.to_vec() },
            dims,
        )
    }

    /// A comparison of coordinates.
    fn mask(&self, frame: &Frame, dims: &[usize]) -> Value {
        let (s, element, last) = (self.s, self.among(&[I32, I32, I32, I16, Index]), dims.len() - 1);
        let columns = self.positions(frame, dims, last, element);
        let number = |n| s.broadcast(s.cast(self.number(n), element, true), &s.shape(columns));
        let limit = match last == 1 && !self.one_in(3) {
            true => self.positions(frame, dims, 0, element),
            false => number(self.between(0..=frame.extents[dims[last]])),
        };
        let shift = self.among(&[1, 63, 64, 100, -20, 1 << 27, i32::MAX.into()]);
        let limit = if self.one_in(3) { s.arith(self.among(&["addi", "subi"]), limit, number(shift)) } else { limit };
        s.compare(self.among(&["slt", "ult", "ule", "sge", "sgt"]), columns, limit)
    }

    fn masked(&self, frame: &Frame, tile: &Tile, hidden: Value) -> Value {
        let (s, mask) = (self.s, self.mask(frame, &tile.dims));
        let mask = if self.one_in(4) {
            s.arith(self.among(&["andi", "ori"]), mask, self.mask(frame, &tile.dims))
        } else {
            mask
        };
        if self.one_in(3) { s.select(mask, hidden, tile.value) } else { s.select(mask, tile.value, hidden) }
    }

    /// As the scores of attention are scaled, masked and lowered by their maxima.
    fn lowered(&self, frame: &Frame, tile: &Tile, axis: usize) -> Value {
        let (s, mut tile) = (self.s, tile.clone());
        tile.value = s.arith("mulf", tile.value, s.like(tile.value, self.among(&[2, 3, 3, -2])));
        if self.one_in(2) {
            tile.value = self.masked(frame, &tile, s.minus_infinity(&s.shape(tile.value)));
        }
        let (kind, dims) =
            (self.among(&["maxnumf", "maximumf"]), [&tile.dims[..axis], &tile.dims[axis + 1..]].concat());
        let value = s.reduce(kind, tile.value, s.splat(F32, &frame.shape(&dims), -9), &[axis]);
        let lowered = s.arith("subf", tile.value, self.spread(frame, &Tile { value, dims }, &tile.dims));
        s.arith("maxnumf", lowered, s.like(lowered, -999))
    }

    /// Up to `most` steps on a sum or on a loaded tile.
    pub(super) fn arithmetic(&self, frame: &Frame, tile: Tile, most: i64) -> Tile {
        let (s, element, mut may_grow) = (self.s, self.s.element(tile.value), true);
        (0..self.between(0..=most)).fold(tile, |tile, _| {
            let axis = self.below(tile.dims.len()).max(self.below(tile.dims.len()));
            let value = match self.below(14) {
                0 | 1 if std::mem::take(&mut may_grow) => return self.scaled(frame, tile),
                2..=4 => {
                    self.note_if(true, "block: reduction spread back over its tile");
                    self.either(
                        "sub",
                        tile.value,
                        self.spread(frame, &self.reduced(frame, &tile, axis, None), &tile.dims),
                    )
                }
                5 | 6 => self.masked(frame, &tile, s.like(tile.value, self.between(-3..=0))),
                9 | 10 if element == F32 => self.lowered(frame, &tile, axis),
                7 if self.one_in(2) => s.scan("add", self.tamed(tile.value, element), 1, axis, self.one_in(2))[0],
                11 if s.shape(tile.value).iter().product::<i64>() <= 4096 && self.one_in(2) => {
                    self.note_if(true, "block: tile sorted by a recurrence");
                    let keys = self.tamed(tile.value, Element::I32);
                    let keys = s.recurrence([keys; 2], axis, self.one_in(2))[1];
                    s.sort([keys, tile.value], axis, self.one_in(2), s.shape(keys)[axis])[1]
                }
                8 if tile.dims.len() == 2 && self.one_in(2) => {
                    let turned = [tile.dims[1], tile.dims[0]];
                    return self.along(tile, &turned);
                }
                _ => self.either(
                    self.among(&["add", "add", "sub", "max"]),
                    tile.value,
                    self.operand(frame, element, &tile.dims),
                ),
            };
            Tile { value, ..tile }
        })
    }

    /// Puts a tile where the check will see it.
    pub(super) fn emit(&self, frame: &Frame, tile: Tile) {
        let (s, element) = (self.s, self.s.element(tile.value));
        if tile.dims.is_empty() {
            return s.output(tile.value);
        }
        if element.bits() == 32 && self.rarely(6) {
            // As the parts of a split K are.
            let (all, value) = (self.array(frame, element, &tile.dims, Lead::None), self.tamed(tile.value, element));
            self.note_if(true, "block: result added atomically");
            s.atomic("add", value, self.view_of(frame, &all), None, true);
        }
        let to = if element == F32 { self.among(&[F32, F32, BF16, BF16, F16]) } else { element };
        let to = if element == I32 { self.among(&[I32, I32, I8]) } else { to };
        let value = if element == F32 && to == F16 && self.one_in(2) {
            s.saturate(tile.value)
        } else {
            s.cast(tile.value, to, true)
        };
        let mut dims = tile.dims.clone();
        dims.rotate_left(usize::from(self.one_in(12)));
        let array = self.array(frame, to, &dims, Lead::Own);
        self.store_tile(frame, Tile { value, ..tile }, &array);
        if self.rarely(4) {
            // Perhaps from another trip, and through the other argument.
            let other =
                if dims.contains(&K) && self.one_in(2) { frame.at(K, self.position(frame.counts[K])) } else { *frame };
            self.note_if(true, "block: result used again");
            match self.one_in(2) {
                true => self.emit(frame, self.load_tile(&other, &array)),
                false => self.store_tile(&other, self.fresh_tile(frame, to, &dims), &array),
            }
        }
    }
}
