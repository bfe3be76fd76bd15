use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mgpu_artifact::{ArrayArg, ArrayParam, Element, MAX_RANK, Scalar, Shape};

use crate::Error;

/// Each device places a storage at a multiple of this.
const ALIGNMENT: u64 = 256;
/// More than a host has, and less than lies between two storages in the simulator.
const MOST_BYTES: u64 = 1 << 43;

/// A strided array in the host's memory, which [`Kernel::run`](crate::Kernel::run) takes to either device and back.
///
/// As in NumPy, clones and [views](Self::view) share their memory, and a kernel sees them alias.
#[derive(Clone)]
pub struct Array {
    storage: Arc<Storage>,
    element: Element,
    /// Where element `(0, ..., 0)` lies in the storage, in bytes.
    first: u64,
    extents: Vec<i64>,
    strides: Vec<i64>,
}

pub(crate) struct Storage(Mutex<Vec<u8>>);

impl Storage {
    pub fn lock(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A Rust type that holds the values of an [`Element`].
pub trait Native: bytemuck::Pod {
    /// That element type.
    const ELEMENT: Element;
}

macro_rules! native {
    ($($native:ty => $element:ident),*) => {$(
        impl Native for $native {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}

native!(i8 => I8, u8 => I8, i16 => I16, u16 => I16, i32 => I32, u32 => I32, i64 => I64, u64 => I64);
native!(f32 => F32, f64 => F64);

impl Array {
    /// A dense row-major array of zeros.
    pub fn zeros(element: Element, extents: &[i64]) -> Result<Self, Error> {
        let strides = dense_strides(extents, &vec![None; extents.len()]).ok_or_else(|| too_large(extents))?;
        Self::strided(element, extents, &strides, 0)
    }

    /// A dense row-major array of these values.
    pub fn from_slice<T: Native>(extents: &[i64], values: &[T]) -> Result<Self, Error> {
        let array = Self::zeros(T::ELEMENT, extents)?;
        array.set_bytes(bytemuck::cast_slice(values))?;
        Ok(array)
    }

    /// Zeros with any strides, whose first element is aligned as it would be `offset` elements into an allocation
    /// aligned to 256 bytes. An `i4` array always begins at a whole byte.
    pub fn strided(element: Element, extents: &[i64], strides: &[i64], offset: i64) -> Result<Self, Error> {
        const MIDDLE: u64 = 1 << 63;
        check_layout(extents, strides)?;
        let array = ArrayArg { element, address: MIDDLE, extents, strides };
        let bytes = if array.is_empty() { Some(MIDDLE..MIDDLE) } else { array.bytes() };
        let bytes = bytes.filter(|bytes| bytes.end - bytes.start < MOST_BYTES).ok_or_else(|| too_large(extents))?;
        let phase = (offset as u64).wrapping_mul(element.stored_bits().into()) / 8 % ALIGNMENT;
        let first = phase + (MIDDLE - bytes.start).saturating_sub(phase).next_multiple_of(ALIGNMENT);
        let storage = Arc::new(Storage(Mutex::new(zeroed(first + (bytes.end - MIDDLE))?)));
        Ok(Self { storage, element, first, extents: extents.to_vec(), strides: strides.to_vec() })
    }

    /// Zeros, placed as a `memref` type says: its static strides and offset are honoured, and open strides are dense.
    pub fn for_param(param: &ArrayParam, extents: &[i64]) -> Result<Self, Error> {
        if extents.len() != param.strides.len() {
            let rank = param.strides.len();
            return Err(Error::Array(format!("shape {} does not have the type's rank, {rank}", Shape(extents))));
        }
        let mut strides = dense_strides(extents, &param.strides).ok_or_else(|| too_large(extents))?;
        let dense = ArrayArg { element: param.element, address: 1 << 63, extents, strides: &strides };
        if dense.overlaps_itself() != Some(false) {
            strides = outer_strides(extents, &param.strides).ok_or_else(|| too_large(extents))?;
        }
        Self::strided(param.element, extents, &strides, param.offset.unwrap_or(0))
    }

    /// Another array in the same memory, whose first element is `offset` elements from this one's.
    pub fn view(&self, offset: i64, extents: &[i64], strides: &[i64]) -> Result<Self, Error> {
        check_layout(extents, strides)?;
        let bits = offset.checked_mul(self.element.stored_bits().into()).filter(|bits| bits % 8 == 0);
        let first = bits.and_then(|bits| self.first.checked_add_signed(bits / 8));
        let view = first.map(|first| Self { first, extents: extents.into(), strides: strides.into(), ..self.clone() });
        let size = self.storage.lock().len() as u64;
        view.filter(|view| view.first <= size && view.at(0).bytes().is_some_and(|bytes| bytes.end <= size)).ok_or_else(
            || {
                let view = format!("a view of shape {}, strides {strides:?} and offset {offset}", Shape(extents));
                Error::Array(format!("{view} leaves the array's memory, or begins within a byte"))
            },
        )
    }

    /// As [`view`](Self::view), but the memory is read as `element`, in which `offset` and `strides` count.
    pub fn view_as(&self, element: Element, offset: i64, extents: &[i64], strides: &[i64]) -> Result<Self, Error> {
        Self { element, ..self.clone() }.view(offset, extents, strides)
    }

    /// The type of its elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Its shape.
    pub fn extents(&self) -> &[i64] {
        &self.extents
    }

    /// In elements.
    pub fn strides(&self) -> &[i64] {
        &self.strides
    }

    /// The number of elements.
    pub fn count(&self) -> u64 {
        self.extents.iter().fold(1u64, |count, &extent| count.saturating_mul(extent as u64))
    }

    /// The element at `position`, if that is inside.
    pub fn get(&self, position: &[i64]) -> Option<Scalar> {
        let inside = position.iter().zip(&self.extents).all(|(index, &extent)| (0..extent).contains(index));
        if !inside || position.len() != self.extents.len() {
            return None;
        }
        let mut bytes = [0; 8];
        let offset = position.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum();
        self.read(&self.storage.lock(), offset, &mut bytes[..self.size()]);
        Some(Scalar::from_bits(self.element, u64::from_le_bytes(bytes)))
    }

    /// Sets each element to the `value` of its number in row-major order.
    pub fn fill(&self, mut value: impl FnMut(u64) -> Scalar) -> Result<(), Error> {
        let mut bytes = zeroed(self.logical_bytes())?;
        for (number, bytes) in (0..).zip(bytes.chunks_exact_mut(self.size())) {
            let scalar = value(number);
            self.check_element(scalar.element())?;
            bytes.copy_from_slice(&scalar.bits().to_le_bytes()[..self.size()]);
        }
        self.set_bytes(&bytes)
    }

    /// The elements in row-major order.
    pub fn to_vec<T: Native>(&self) -> Result<Vec<T>, Error> {
        self.check_element(T::ELEMENT)?;
        Ok(bytemuck::pod_collect_to_vec(&self.to_bytes()?))
    }

    /// The elements in row-major order, little-endian. An `i1` or `i4` takes the low bits of a byte of its own.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let (mut bytes, storage) = (zeroed(self.logical_bytes())?, self.storage.lock());
        self.for_each_run(|offset, run| self.read(&storage, offset, &mut bytes[run]));
        Ok(bytes)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes). Where positions share an element, the last prevails.
    pub fn set_bytes(&self, bytes: &[u8]) -> Result<(), Error> {
        let (given, needed) = (bytes.len() as u64, self.logical_bytes());
        if given != needed {
            let array = format!("an array of {} and shape {}", self.element, Shape(&self.extents));
            return Err(Error::Array(format!("{array} has {needed} bytes, but {given} were given")));
        }
        let mut storage = self.storage.lock();
        self.for_each_run(|offset, run| self.write(&mut storage, offset, &bytes[run]));
        Ok(())
    }

    /// Its layout, at its address in the host's memory, from which a caller can tell how arrays overlap.
    pub fn as_arg(&self) -> ArrayArg<'_> {
        self.at(self.storage.lock().as_ptr().addr() as u64)
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The array as a device sees it that holds the storage at `address`.
    pub(crate) fn at(&self, address: u64) -> ArrayArg<'_> {
        ArrayArg {
            element: self.element,
            address: address + self.first,
            extents: &self.extents,
            strides: &self.strides,
        }
    }

    fn size(&self) -> usize {
        self.element.stored_bytes() as usize
    }

    fn logical_bytes(&self) -> u64 {
        self.count().saturating_mul(self.size() as u64)
    }

    fn check_element(&self, given: Element) -> Result<(), Error> {
        let fits = self.element.accepts(given);
        if fits { Ok(()) } else { Err(Error::Array(format!("the array holds {}, not {given}", self.element))) }
    }

    /// Visits each run of elements that are neighbours both in memory and in row-major order, with its offset in
    /// elements and its place in [`Self::to_bytes`].
    fn for_each_run(&self, mut visit: impl FnMut(i64, std::ops::Range<usize>)) {
        if self.count() == 0 {
            return;
        }
        let (mut outer, mut run) = (self.extents.len(), 1);
        while outer > 0 && self.strides[outer - 1] == run && !self.element.is_packed() {
            outer -= 1;
            run *= self.extents[outer];
        }
        let run_bytes = run as usize * self.size();
        let (mut position, mut offset) = ([0; MAX_RANK], 0);
        for start in (0..self.logical_bytes() as usize).step_by(run_bytes) {
            visit(offset, start..start + run_bytes);
            for axis in (0..outer).rev() {
                if position[axis] + 1 < self.extents[axis] {
                    position[axis] += 1;
                    offset += self.strides[axis];
                    break;
                }
                offset -= std::mem::take(&mut position[axis]) * self.strides[axis];
            }
        }
    }

    /// The byte in which the element at `offset` begins, and the bit.
    fn locate(&self, offset: i64) -> (usize, i64) {
        let bit = self.first as i64 * 8 + offset * i64::from(self.element.stored_bits());
        (bit as usize / 8, bit % 8)
    }

    fn read(&self, storage: &[u8], offset: i64, run: &mut [u8]) {
        let (byte, bit) = self.locate(offset);
        match self.element {
            element if element.is_packed() => run[0] = storage[byte] >> bit & 15,
            _ => run.copy_from_slice(&storage[byte..][..run.len()]),
        }
    }

    fn write(&self, storage: &mut [u8], offset: i64, run: &[u8]) {
        let (byte, bit) = self.locate(offset);
        match self.element {
            element if element.is_packed() => storage[byte] = storage[byte] & !(15 << bit) | (run[0] & 15) << bit,
            _ => storage[byte..][..run.len()].copy_from_slice(run),
        }
    }
}

/// Nested lists, as NumPy shows them: of a large array, only the ends of each dimension.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown(false).fmt(f)
    }
}

impl Array {
    /// As it displays, with its integers read as `unsigned` or as signed.
    #[doc(hidden)]
    pub fn shown(&self, unsigned: bool) -> impl fmt::Display {
        fmt::from_fn(
            move |f| if self.count() == 0 { f.write_str("[]") } else { self.show(f, unsigned, &mut Vec::new()) },
        )
    }

    fn show(&self, f: &mut fmt::Formatter<'_>, unsigned: bool, position: &mut Vec<i64>) -> fmt::Result {
        const MOST_SHOWN_WHOLE: u64 = 1000;
        const EDGE: i64 = 3;
        if let Some(value) = self.get(position) {
            return if unsigned { write!(f, "{}", value.bits()) } else { write!(f, "{value}") };
        }
        let depth = position.len();
        let extent = self.extents[depth];
        let separator = if depth + 1 == self.extents.len() { ", ".into() } else { format!(",\n {:depth$}", "") };
        let elides = self.count() > MOST_SHOWN_WHOLE && extent > 2 * EDGE;
        let (head, tail) = if elides { (EDGE, extent - EDGE) } else { (extent, extent) };
        for index in (0..head).chain(tail..extent) {
            f.write_str(if index == 0 { "[" } else { &separator })?;
            if index == tail {
                write!(f, "...{separator}")?;
            }
            position.push(index);
            self.show(f, unsigned, position)?;
            position.pop();
        }
        f.write_str("]")
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({}, {}, strides {:?})", self.element, Shape(&self.extents), self.strides)
    }
}

fn check_layout(extents: &[i64], strides: &[i64]) -> Result<(), Error> {
    if extents.len() <= MAX_RANK && extents.len() == strides.len() && extents.iter().all(|&extent| extent >= 0) {
        return Ok(());
    }
    let rule = format!("expected up to {MAX_RANK} extents, none negative, and a stride for each");
    Err(Error::Array(format!("shape {} and strides {strides:?} make no array; {rule}", Shape(extents))))
}

/// Makes each open stride step over the next dimension, as in a row-major array.
fn dense_strides(extents: &[i64], fixed: &[Option<i64>]) -> Option<Vec<i64>> {
    let (mut strides, mut next) = (vec![0; extents.len()], Some(1i64));
    for axis in (0..extents.len()).rev() {
        strides[axis] = fixed[axis].or(next)?;
        next = strides[axis].checked_abs().and_then(|stride| stride.checked_mul(extents[axis].max(1)));
    }
    Some(strides)
}

/// Makes the open strides step over all the fixed ones, as a column-major type needs.
fn outer_strides(extents: &[i64], fixed: &[Option<i64>]) -> Option<Vec<i64>> {
    let mut next = 1i64;
    for (&extent, stride) in extents.iter().zip(fixed) {
        next = next.checked_add(stride.unwrap_or(0).checked_abs()?.checked_mul(extent.max(1) - 1)?)?;
    }
    let mut strides = vec![0; extents.len()];
    for axis in (0..extents.len()).rev() {
        strides[axis] = fixed[axis].unwrap_or(next);
        if fixed[axis].is_none() {
            next = next.checked_mul(extents[axis].max(1))?;
        }
    }
    Some(strides)
}

fn zeroed(bytes: u64) -> Result<Vec<u8>, Error> {
    let zeros = usize::try_from(bytes).ok().and_then(|bytes| bytemuck::try_zeroed_vec(bytes).ok());
    zeros.ok_or_else(|| Error::Array(format!("the array needs {bytes} bytes, which the host does not have")))
}

fn too_large(extents: &[i64]) -> Error {
    Error::Array(format!("an array of shape {} spans more than the limit of {MOST_BYTES} bytes", Shape(extents)))
}
