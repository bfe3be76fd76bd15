//! Arguments, buffers, views and accesses.

use mgpu::Element;

use super::{
    Machine, OPEN, Script, Tensor, Type, Value, list,
    numbers::{combined, from_real, narrowed},
};
use crate::harness::noise;

/// The address of an element that is outside.
const OUTSIDE: i64 = -1;
/// What a buffer holds at first.
const UNWRITTEN: i64 = 0x7654_3210_0123_4567;
const SHARED: &str = ", #gpu.address_space<workgroup>";

/// An allocation in global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    pub element: Element,
    pub(super) base: i64,
    pub(super) count: i64,
}

#[derive(Debug)]
pub(super) enum Param {
    Index(i64),
    Array { storage: Storage, offset: i64, extents: Vec<i64>, strides: Vec<i64> },
}

/// What the type of an argument says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typed {
    Fully,
    ExtentsOnly,
    RankOnly,
}

/// An entry of `#mgpu.dims`, with its operands.
#[derive(Clone, Copy, Debug)]
pub enum Pick {
    All,
    At(Value),
    /// A start, a step and a length.
    Slice(Value, Value, i64),
    /// The same, with the extent `?`.
    Window(Value, Value, Value),
    Tile(Value, i64),
    Gather(Value),
}

impl Pick {
    /// The positions in the source that it takes, exactly.
    fn positions(self, m: &Machine, extent: i64) -> Vec<i128> {
        let n = |value: Value| i128::from(m[value].scalar());
        let run = |start: i128, step: i128, length: i128| (0..length).map(|j| start + j * step).collect();
        match self {
            Self::All => run(0, 1, extent.into()),
            Self::At(position) => vec![n(position)],
            Self::Slice(start, step, length) => run(n(start), n(step), length.into()),
            Self::Window(start, step, length) => run(n(start), n(step), n(length)),
            Self::Tile(number, length) => run(n(number) * i128::from(length), 1, length.into()),
            Self::Gather(positions) => m[positions].data.iter().map(|&position| position.into()).collect(),
        }
    }
}

impl Machine {
    fn faults(&self, view: Value, guarded: bool) -> bool {
        self[view].misplaced || !guarded && self[view].data.contains(&OUTSIDE)
    }

    /// The addresses that an access touches: none after a fault.
    fn reach(&mut self, view: Value, guarded: bool) -> Vec<Option<usize>> {
        let faults = self.faults(view, guarded);
        self.faulted |= faults;
        self[view].data.iter().map(|&address| usize::try_from(address).ok().filter(|_| !faults)).collect()
    }

    pub(super) fn load(&mut self, view: Value, fill: Option<Value>) -> Tensor {
        self.is_unknown |= self.faults(view, fill.is_some());
        let (addresses, fill) = (self.reach(view, fill.is_some()), fill.map_or(0, |fill| self[fill].scalar()));
        let shape = self[view].shape.clone();
        Tensor::new(&shape, addresses.into_iter().map(|address| address.map_or(fill, |at| self.read(at))))
    }

    pub(super) fn copy(&mut self, from: Value, to: Value, fill: Option<Value>, clip: bool) {
        self.is_unknown |= self.faults(to, clip);
        let value = self.load(from, fill);
        self.update(to, clip, |_, i, _| value.data[i]);
    }

    /// The addresses of a new buffer.
    pub(super) fn allocate(&mut self, shape: &[i64]) -> Tensor {
        let (base, count) = (self.memory.len(), shape.iter().product::<i64>() as usize);
        self.memory.resize(base + count, UNWRITTEN);
        Tensor::new(shape, (base as i64..).take(count))
    }

    fn read(&mut self, address: usize) -> i64 {
        let is_unwritten = self.memory[address] == UNWRITTEN;
        self.refuse_if(is_unwritten, "it reads shared memory that it has not written");
        if is_unwritten { 0 } else { self.memory[address] }
    }

    /// Sets element `i` of the view to `new(i, old)`, and gives the old contents.
    pub(super) fn update(&mut self, view: Value, clip: bool, new: impl Fn(&Self, usize, i64) -> i64) -> Tensor {
        let mut old = self[view].clone();
        self.refuse_if(old.data.iter().any(|&at| self.is_factor_in_flight(at)), "it writes a factor in flight");
        for (i, address) in self.reach(view, clip).into_iter().enumerate() {
            old.data[i] = address.map_or(0, |at| self.memory[at]);
            address.into_iter().for_each(|at| self.memory[at] = new(self, i, old.data[i]));
        }
        old
    }
}

pub(super) fn dense_strides(extents: &[i64]) -> Vec<i64> {
    (0..extents.len()).map(|dim| extents[dim + 1..].iter().product()).collect()
}

fn flag(name: &str, set: bool) -> &str {
    if set { name } else { "" }
}

impl Script {
    fn noise(&self, count: i64) -> impl Iterator<Item = u64> {
        let first = self.noise_drawn.replace(self.noise_drawn.get() + count);
        (first..first + count).map(noise)
    }

    /// It holds noise: any bits for an integer, and -4 to 4 for a float.
    pub fn storage(&self, element: Element, count: i64) -> Storage {
        let parts = if self.fractions && element.bits() > 8 { 8 } else { 1 };
        let number = |bits: u64| match element.is_float() {
            true => from_real((bits % (8 * parts + 1)) as f64 / parts as f64 - 4.0),
            false => narrowed(element, bits as i64),
        };
        self.storage_of(element, self.noise(count).map(number).collect())
    }

    /// A tile of floats with any digits, most of them within a factor of 8 of 1, and some tiny or vast.
    pub fn arbitrary(&self, element: Element, shape: &[i64]) -> Value {
        let reach = match element {
            Element::F8E4M3 => 9,
            Element::F8E5M2 | Element::F16 => 18,
            Element::BF16 | Element::F32 => 132,
            _ => 1000,
        };
        let number = |bits: u64| {
            let reach = if bits >> 52 & 7 == 0 { reach } else { 3 };
            let exponent = 1023 - reach + noise(bits as i64) % (2 * reach);
            narrowed(element, (bits & !(0x7ff << 52) | exponent << 52) as i64)
        };
        let storage = self.storage_of(element, self.noise(shape.iter().product()).map(number).collect());
        self.load(self.argument(storage, 0, shape, &dense_strides(shape), Typed::Fully), None)
    }

    pub(super) fn storage_of(&self, element: Element, contents: Vec<i64>) -> Storage {
        let storage = Storage { element, count: contents.len() as i64, base: self.reserve(contents) };
        self.storages.borrow_mut().push(storage);
        storage
    }

    fn reserve(&self, contents: Vec<i64>) -> i64 {
        let mut memory = self.memory.borrow_mut();
        let base = memory.len() as i64;
        memory.extend(contents);
        base
    }

    /// An argument whose first element lies `offset` elements into `storage`.
    pub fn argument(&self, storage: Storage, offset: i64, extents: &[i64], strides: &[i64], typed: Typed) -> Value {
        let shape = if typed == Typed::RankOnly { vec![OPEN; extents.len()] } else { extents.to_vec() };
        let mut ty = Self::view_type(storage.element, &shape, false);
        if typed == Typed::Fully {
            let layout = format!(", strided<[{}], offset: ?>", list(strides));
            ty.suffix = Some(if offset == 0 && strides == dense_strides(extents) { String::new() } else { layout });
        }
        let (value, extents, strides) = (self.fresh(ty), extents.to_vec(), strides.to_vec());
        self.params.borrow_mut().push((value, Param::Array { storage, offset, extents, strides }));
        value
    }

    /// A dense argument with a storage of its own.
    pub fn array(&self, element: Element, extents: &[i64]) -> Value {
        let storage = self.storage(element, extents.iter().product());
        self.argument(storage, 0, extents, &dense_strides(extents), Typed::Fully)
    }

    /// An argument with these integers.
    pub fn array_of(&self, element: Element, numbers: Vec<i64>) -> Value {
        let count = numbers.len() as i64;
        self.argument(self.storage_of(element, numbers), 0, &[count], &[1], Typed::Fully)
    }

    /// A tile of noise.
    pub fn input(&self, element: Element, shape: &[i64]) -> Value {
        self.load(self.array(element, shape), None)
    }

    /// A dense array that no other lane, warpgroup or block uses.
    pub fn own_array(&self, element: Element, shape: &[i64]) -> Value {
        match self.blocks * self.actors() {
            1 => self.array(element, shape),
            actors => self.row(self.array(element, &[&[actors], shape].concat()), self.actor_in_grid()),
        }
    }

    /// Stores `value` where the check will see it.
    pub fn output(&self, value: Value) {
        self.store(value, self.own_array(self.element(value), &self.shape(value)), false);
    }

    /// A shared buffer that no other lane or warpgroup uses.
    pub fn own_buffer(&self, element: Element, shape: &[i64]) -> Value {
        match self.actors() {
            1 => self.buffer(element, shape),
            actors => self.row(self.buffer(element, &[&[actors], shape].concat()), self.actor()),
        }
    }

    /// A shared buffer of the whole block.
    pub fn buffer(&self, element: Element, shape: &[i64]) -> Value {
        let (count, cluster) = (shape.iter().product::<i64>(), self.cluster);
        let (base, ty) = (self.reserve(vec![UNWRITTEN; (cluster * count) as usize]), Self::buffer_type(element, shape));
        self.generic_op(("mgpu.alloc", ""), &[], ty.clone(), move |m| {
            Tensor::new(&ty.shape, (base + m.block % cluster * count..).take(count as usize))
        })
    }

    fn buffer_type(element: Element, shape: &[i64]) -> Type {
        Type { suffix: Some(SHARED.into()), ..Type::data(element, shape) }
    }

    pub fn is_shared(&self, view: Value) -> bool {
        self.ty(view).suffix.is_some_and(|suffix| suffix.ends_with(SHARED))
    }

    pub(super) fn view_type(element: Element, shape: &[i64], shared: bool) -> Type {
        let layout = format!(", strided<[{}], offset: ?>", list(vec!["?"; shape.len()]));
        Type { suffix: Some(layout + flag(SHARED, shared)), ..Type::data(element, shape) }
    }

    /// The type of `value` with another shape; for a ref, with unknown strides.
    pub(super) fn reshaped_type(&self, value: Value, shape: &[i64]) -> Type {
        match self.ty(value) {
            Type { element, suffix: None, .. } => Type::data(element, shape),
            Type { element, .. } => Self::view_type(element, shape, self.is_shared(value)),
        }
    }

    /// Dimensions that `picks` leaves out are taken whole.
    pub fn view(&self, source: Value, picks: &[Pick]) -> Value {
        let (from, mut picks) = (self.shape(source), picks.to_vec());
        picks.resize(from.len(), Pick::All);
        let (mut names, mut operands, mut shape) = (Vec::new(), vec![source], Vec::new());
        for (&pick, &extent) in picks.iter().zip(&from) {
            let (name, own, extent) = match pick {
                Pick::All => ("all", vec![], Some(extent)),
                Pick::At(position) => ("at", vec![position], None),
                Pick::Slice(start, step, length) => ("slice", vec![start, step], Some(length)),
                Pick::Window(start, step, length) => ("slice", vec![start, step, length], Some(OPEN)),
                Pick::Tile(number, extent) => ("tile", vec![number], Some(extent)),
                Pick::Gather(positions) => ("gather", vec![positions], Some(self.shape(positions)[0])),
            };
            names.push(name);
            operands.extend(own);
            shape.extend(extent);
        }
        let dims = format!("{{dims = #mgpu.dims<{}>}}", list(names));
        self.generic_op(("mgpu.index", &dims), &operands, self.reshaped_type(source, &shape), move |m| {
            let from = &m[source];
            let along: Vec<_> =
                picks.iter().zip(&from.shape).map(|(pick, &extent)| pick.positions(m, extent)).collect();
            let counts: Vec<_> = along.iter().map(|positions| positions.len() as i64).collect();
            let mut view = Tensor::from_fn(&counts, |at| {
                let position =
                    |(&j, positions): (&i64, &Vec<i128>)| positions[j as usize].try_into().unwrap_or(OUTSIDE);
                from.get(&at.iter().zip(&along).map(position).collect::<Vec<_>>()).unwrap_or(OUTSIDE)
            });
            let strays = |d: usize| along[d][0] != 0 && !(0..from.shape[d].into()).contains(&along[d][0]);
            view.misplaced =
                from.misplaced || (0..picks.len()).any(|d| matches!(picks[d], Pick::Tile(..)) && strays(d));
            view.shape = (0..picks.len()).filter(|&d| !matches!(picks[d], Pick::At(_))).map(|d| counts[d]).collect();
            view
        })
    }

    pub fn row(&self, source: Value, position: Value) -> Value {
        self.view(source, &[Pick::At(position)])
    }

    /// The same ref, with a type that says nothing of its strides.
    pub fn loosened(&self, view: Value) -> Value {
        let ty = self.reshaped_type(view, &self.shape(view));
        self.generic_op(("memref.cast", ""), &[view], ty, move |m| m[view].clone())
    }

    pub fn dim(&self, view: Value, dim: Value) -> Value {
        self.generic_op(("memref.dim", ""), &[view, dim], Type::data(Element::Index, &[]), move |m| {
            Tensor::new(&[], [m[view].shape[m[dim].scalar() as usize]])
        })
    }

    pub fn load(&self, view: Value, fill: Option<i64>) -> Value {
        let Type { element, shape, .. } = self.ty(view);
        let fill = fill.map(|n| self.splat(element, &[], n));
        let operands: Vec<_> = [view].into_iter().chain(fill).collect();
        self.generic_op(("mgpu.load", ""), &operands, Type::data(element, &shape), move |m| m.load(view, fill))
    }

    pub fn prefetch(&self, view: Value) {
        self.statement(&[], &self.generic("mgpu.prefetch", &[view], "", &[]), |_| ());
    }

    pub fn store(&self, value: Value, view: Value, clip: bool) {
        let text = self.generic("mgpu.store", &[value, view], flag("{clip}", clip), &[]);
        self.statement(&[], &text, move |m| drop(m.update(view, clip, |m, i, _| m[value].data[i])));
    }

    pub fn copy(&self, from: Value, to: Value, fill: Option<i64>, clip: bool) {
        let fill = fill.map(|n| self.splat(self.element(from), &[], n));
        let operands: Vec<_> = [from, to].into_iter().chain(fill).collect();
        self.statement(&[], &self.generic("mgpu.copy", &operands, flag("{clip}", clip), &[]), move |m| {
            m.copy(from, to, fill, clip)
        });
    }

    pub fn atomic(&self, kind: &'static str, value: Value, view: Value, expected: Option<Value>, clip: bool) -> Value {
        self.atomic_ordered((kind, "relaxed"), value, view, expected, clip)
    }

    pub fn atomic_ordered(
        &self,
        (kind, order): (&'static str, &str),
        value: Value,
        view: Value,
        expected: Option<Value>,
        clip: bool,
    ) -> Value {
        let order = if order == "relaxed" { String::new() } else { format!(", order = #mgpu.order<{order}>") };
        let (element, attributes) =
            (self.element(value), format!("{{kind = #mgpu.atomic<{kind}>{order}{}}}", flag(", clip", clip)));
        let operands: Vec<_> = [value, view].into_iter().chain(expected).collect();
        self.generic_op(("mgpu.atomic", &attributes), &operands, self.ty(value), move |m| {
            // For its check that the elements have been written.
            m.load(view, clip.then_some(value));
            m.update(view, clip, |m, i, old| match expected {
                Some(expected) if m[expected].data[i] == old => m[value].data[i],
                Some(_) => old,
                None => narrowed(element, combined(kind, element, old, m[value].data[i])),
            })
        })
    }
}
