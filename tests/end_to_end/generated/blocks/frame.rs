//! Three tiled dimensions, and arrays over them. Blocks divide `M` and `N`, and a loop walks along `K`.

use mgpu::Element;

use super::super::Generator;
use crate::script::{Pick, Typed, Value};

pub const M: usize = 0;
pub const N: usize = 1;
pub const K: usize = 2;
/// What is left of the grid, which counts as a fourth dimension without tiles.
pub const BATCH: usize = 3;

#[derive(Clone, Copy)]
pub struct Frame {
    /// Of a tile.
    pub sizes: [i64; 3],
    /// Of the arrays.
    pub extents: [i64; 3],
    pub counts: [i64; 4],
    /// Of the tile at the point where the next op goes.
    pub numbers: [Value; 4],
    /// Whether many of its accesses and trips are out of bounds.
    pub is_careless: bool,
}

impl Frame {
    pub fn at(mut self, dim: usize, number: Value) -> Self {
        self.numbers[dim] = number;
        self
    }

    pub fn shape(&self, dims: &[usize]) -> Vec<i64> {
        dims.iter().map(|&dim| self.sizes[dim]).collect()
    }

    /// Those in which blocks may differ and yet have the same tile of `dims`.
    fn others(dims: &[usize]) -> impl Iterator<Item = usize> {
        [BATCH, N, M].into_iter().filter(|dim| !dims.contains(dim))
    }
}

/// What an array has in front of its tiled dimensions.
#[derive(Clone, Copy, PartialEq)]
pub enum Lead {
    None,
    Batch,
    /// What gives each block elements of its own, so that it may write them.
    Own,
    /// Pages that a table lists for each tile of a dimension.
    Pages(usize),
}

const PAGES: i64 = 3;

#[derive(Clone)]
pub struct Array {
    /// Two arguments with the same elements, or the same one twice.
    arguments: [Value; 2],
    pub dims: Vec<usize>,
    lead: Lead,
}

/// A value, and the dimensions along which it lies.
#[derive(Clone)]
pub struct Tile {
    pub value: Value,
    pub dims: Vec<usize>,
}

impl Generator<'_> {
    /// With `sweeps`, no axis of the grid divides `N`, which has two tiles for a loop to take.
    pub(super) fn frame(&self, sizes: [i64; 3], steps: i64, sweeps: bool) -> Frame {
        let (s, grid) = (self.s, self.s.grid());
        let (mut counts, mut numbers) = ([1, 1, steps, 1], [s.index(0); 4]);
        let roles = self.among(&[[M, N, BATCH], [M, N, BATCH], [M, BATCH, BATCH], [N, M, BATCH], [BATCH, M, N]]);
        let is_flat = self.rarely(6);
        for (axis, role) in roles.into_iter().enumerate().filter(|&(axis, _)| grid[axis] > 1 || self.one_in(2)) {
            let role = if sweeps && role == N { BATCH } else { role };
            let number = match self.below(12) {
                _ if is_flat => {
                    let rest = s.arith("divui", s.block(), s.index(grid[..axis].iter().product()));
                    s.arith("remui", rest, s.index(grid[axis]))
                }
                0 => s.arith("subi", s.arith("subi", s.grid_dim(axis), s.index(1)), s.block_id(axis)),
                _ => s.block_id(axis),
            };
            numbers[role] = if counts[role] == 1 { number } else { self.digit(numbers[role], grid[axis], number) };
            counts[role] *= grid[axis];
        }
        if s.actors() > 1 {
            let role = self.among(&[M, BATCH]);
            numbers[role] = self.digit(numbers[role], s.actors(), s.actor());
            counts[role] *= s.actors();
        }
        counts[N] += i64::from(sweeps);
        let extent = |dim: usize| {
            let missing = self.among(&[0, 0, 0, 16, 16, 32, 48, 80, self.between(0..=sizes[dim])]);
            let missing = if self.rarely(1) { missing } else { missing / 16 * 16 };
            counts[dim] * sizes[dim] - missing % sizes[dim]
        };
        Frame { sizes, extents: [M, N, K].map(extent), counts, numbers, is_careless: self.one_in(10) }
    }

    pub(super) fn digit(&self, high: Value, base: i64, low: Value) -> Value {
        self.s.arith("addi", self.s.arith("muli", high, self.s.index(base)), low)
    }

    /// Entry `position` of a table in memory with `count` entries below `end`.
    pub(super) fn looked_up(&self, position: Value, count: i64, end: i64) -> Value {
        let (s, entries): (_, Vec<_>) = (self.s, (0..count).map(|_| self.between(0..=end - 1)).collect());
        let table = s.array_of(self.among(&[Element::I32, Element::I32, Element::I64]), entries);
        self.note_if(true, "block: number read from memory");
        s.cast(s.load(s.row(table, position), None), Element::Index, true)
    }

    /// Most often one that TMA can take.
    pub(super) fn array(&self, frame: &Frame, element: Element, dims: &[usize], lead: Lead) -> Array {
        let s = self.s;
        let front = match lead {
            Lead::None => None,
            Lead::Batch => Some(frame.counts[BATCH]),
            Lead::Own => Some(Frame::others(dims).map(|dim| frame.counts[dim]).product()),
            Lead::Pages(_) => Some(PAGES),
        };
        let front = front.filter(|&count| count > 1 || self.one_in(4));
        let extent = |&dim: &usize| if lead == Lead::Pages(dim) { frame.sizes[dim] } else { frame.extents[dim] };
        let extents: Vec<_> = front.into_iter().chain(dims.iter().map(extent)).collect();

        let quirk = if element == Element::I4 { None } else { Some(self.below(24 * self.tidiness)) };
        let (unit, mut order): (_, Vec<_>) = (128 / i64::from(element.bits()), (0..extents.len()).rev().collect());
        if matches!(quirk, Some(0 | 1)) && order.len() > 1 {
            order.swap(0, 1);
        } else if quirk == Some(2) && order.len() > 2 {
            order.swap(1, 2);
        }
        let (mut strides, mut span) = (vec![0; extents.len()], if quirk == Some(3) { 2 } else { 1 });
        for dim in order {
            strides[dim] = span;
            span *= extents[dim];
            span = if quirk == Some(4) { span | 1 } else { (span + unit - 1) / unit * unit };
        }
        let mut offset = if quirk == Some(5) { self.among(&[1, 2, 4]) } else { 0 };
        let storage = s.storage(element, offset + span);
        if quirk == Some(6) {
            (offset, strides[0]) = ((extents[0] - 1) * strides[0], -strides[0]);
        }
        let typed = self.among(&[Typed::Fully, Typed::ExtentsOnly, Typed::RankOnly, Typed::RankOnly]);
        let argument = || s.argument(storage, offset, &extents, &strides, typed);
        let first = argument();
        let arguments = [first, if lead == Lead::Own && self.one_in(6) { argument() } else { first }];
        Array {
            arguments,
            dims: dims.to_vec(),
            lead: if front.is_some() || lead != Lead::Batch { lead } else { Lead::None },
        }
    }

    /// An array that no block writes.
    pub(super) fn source(&self, frame: &Frame, element: Element, dims: &[usize]) -> Array {
        let lead = self.among(&[Lead::None, Lead::None, Lead::None, Lead::Batch, Lead::Pages(self.among(&[K, K, M]))]);
        self.array(frame, element, dims, lead)
    }

    pub(super) fn extent_of(&self, array: &Array, dim: usize) -> Option<Value> {
        let (s, argument) = (self.s, array.arguments[0]);
        let from_end =
            array.dims.iter().rev().position(|&own| own == dim).filter(|_| array.lead != Lead::Pages(dim))?;
        Some(s.dim(argument, s.index((s.shape(argument).len() - 1 - from_end) as i64)))
    }

    /// The frame's current tile.
    pub(super) fn view_of(&self, frame: &Frame, array: &Array) -> Value {
        let (s, mut root, Frame { numbers, counts, sizes, .. }) = (self.s, self.among(&array.arguments), *frame);
        let mut picks = Vec::new();
        if s.shape(root).len() > array.dims.len() {
            let position = match array.lead {
                Lead::None | Lead::Batch => numbers[BATCH],
                Lead::Pages(dim) => self.looked_up(numbers[dim], counts[dim], PAGES),
                Lead::Own => {
                    Frame::others(&array.dims).fold(s.index(0), |high, dim| self.digit(high, counts[dim], numbers[dim]))
                }
            };
            if self.one_in(2) { root = s.row(root, position) } else { picks.push(Pick::At(position)) }
        }
        // Blocks that share an array may take any of its tiles.
        let may_stray = array.lead != Lead::Own;
        picks.extend(array.dims.iter().map(|&dim| match self.below(16 * self.tidiness) {
            _ if array.lead == Lead::Pages(dim) => Pick::Tile(s.index(0), sizes[dim]),
            0 | 1 => Pick::Slice(s.arith("muli", numbers[dim], s.index(sizes[dim])), s.index(1), sizes[dim]),
            2 if may_stray => Pick::Tile(self.looked_up(numbers[dim], counts[dim], counts[dim]), sizes[dim]),
            3 if may_stray && self.one_in(2) => {
                let start = self.digit(numbers[dim], sizes[dim], self.number(self.among(&[-16, -1, 3, 16])));
                Pick::Slice(start, self.number(self.among(&[1, 1, 2, -1])), sizes[dim])
            }
            _ if frame.is_careless && self.one_in(12) && may_stray => {
                Pick::Tile(s.arith("addi", numbers[dim], s.unknown(self.among(&[-1, 1, 1, 1 << 40]))), sizes[dim])
            }
            _ => Pick::Tile(numbers[dim], sizes[dim]),
        }));
        if may_stray && self.rarely(8) {
            // A window that ends before the array does, and yet within its last tile.
            let window = |&dim: &usize| {
                let length = if array.lead == Lead::Pages(dim) { sizes[dim] } else { frame.extents[dim] };
                let length = length - self.among(&[0, 1, 8]).min((length - 1) % sizes[dim]);
                Pick::Window(self.number(self.among(&[0, 0, 16])), s.index(1), self.number(length))
            };
            let front = (array.dims.len()..picks.len()).map(|_| Pick::All);
            root = s.view(root, &front.chain(array.dims.iter().map(window)).collect::<Vec<_>>());
        }
        s.view(root, &picks)
    }

    /// Now and then an access that needs a guard has none, and should fault.
    fn is_guarded(&self, frame: &Frame, array: &Array) -> bool {
        let is_whole = array.dims.iter().all(|&dim| frame.extents[dim] % frame.sizes[dim] == 0);
        !self.one_in(if is_whole && array.lead == Lead::Own {
            2
        } else if is_whole {
            12
        } else if frame.is_careless {
            if array.lead == Lead::Own { 2 } else { 8 }
        } else {
            300
        })
    }

    pub(super) fn load_tile(&self, frame: &Frame, array: &Array) -> Tile {
        let (s, mut view, mut dims) = (self.s, self.view_of(frame, array), array.dims.clone());
        let fill = self.is_guarded(frame, array).then(|| i64::from(self.rarely(12)));
        if dims.len() == 2 && self.one_in(16) {
            view = s.transpose(view, &[1, 0]);
            dims.reverse();
        }
        let (element, shape) = (s.element(view), s.shape(view));
        if element != Element::I4 && self.fits_in_shared(&shape) && self.rarely(12) {
            let buffer = s.own_buffer(element, &shape);
            if self.one_in(2) {
                s.copy(view, buffer, fill, false)
            } else {
                s.store(s.load(view, fill), buffer, false)
            }
            self.note_if(true, "block: tile through a shared buffer");
            return Tile { value: s.load(buffer, None), dims };
        }
        if self.one_in(40) {
            s.prefetch(view);
        }
        Tile { value: s.load(view, fill), dims }
    }

    pub(super) fn fresh_tile(&self, frame: &Frame, element: Element, dims: &[usize]) -> Tile {
        self.along(self.load_tile(frame, &self.source(frame, element, dims)), dims)
    }

    /// With its dimensions in this order.
    pub(super) fn along(&self, tile: Tile, dims: &[usize]) -> Tile {
        Tile {
            value: if tile.dims == dims { tile.value } else { self.s.transpose(tile.value, &[1, 0]) },
            dims: dims.to_vec(),
        }
    }

    pub(super) fn store_tile(&self, frame: &Frame, tile: Tile, array: &Array) {
        let value = self.along(tile, &array.dims).value;
        self.s.store(value, self.view_of(frame, array), self.is_guarded(frame, array));
    }
}
