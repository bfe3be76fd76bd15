//! What a launch needs to know of an array, whichever library made it.

use std::fmt;

use mgpu::artifact::{ArrayParam, MAX_RANK};
use mgpu::{ArrayArg, Element};
use pyo3::PyErr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Host,
    Gpu(u32),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("the host"),
            Self::Gpu(ordinal) => write!(f, "GPU {ordinal}"),
        }
    }
}

/// Why an object cannot be an argument.
pub enum Refusal {
    /// It goes on from "argument 2 of `kernel`".
    Because(String),
    /// The object's library raised this.
    Raised(Box<PyErr>),
}

impl From<PyErr> for Refusal {
    #[cold]
    fn from(error: PyErr) -> Self {
        Self::Raised(Box::new(error))
    }
}

impl Refusal {
    #[cold]
    pub fn element(name: impl fmt::Display) -> Self {
        Self::Because(format!("has elements of type {name}, which mgpu lacks"))
    }

    #[cold]
    pub fn no_memory() -> Self {
        Self::Because("has no memory of its own: pass a plain array".into())
    }
}

pub struct Array {
    pub element: Element,
    /// Kernels have signless integers, so only the library asks.
    pub unsigned: bool,
    pub read_only: bool,
    /// Whether it is PyTorch's.
    pub is_tensor: bool,
    /// Whether the kernel writes it.
    pub written: bool,
    /// Among the arguments.
    pub position: usize,
    pub device: Device,
    pub address: u64,
    rank: usize,
    extents: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
}

impl Array {
    /// Stands in a list until the array has been read into its place.
    pub const UNREAD: Self = Self {
        element: Element::I8,
        unsigned: false,
        read_only: false,
        is_tensor: false,
        written: false,
        position: 0,
        device: Device::Host,
        address: 0,
        rank: 0,
        extents: [0; MAX_RANK],
        strides: [0; MAX_RANK],
    };

    /// A writable array, whose extents and strides are still to be set.
    #[inline]
    pub fn new(element: (Element, bool), device: Device, address: u64, rank: usize) -> Result<Self, Refusal> {
        let mut array = Self::UNREAD;
        array.set(element, device, address, rank).map(|()| array)
    }

    /// As [`new`](Self::new), in the place of an unread array.
    #[inline]
    pub fn set(&mut self, element: (Element, bool), device: Device, address: u64, rank: usize) -> Result<(), Refusal> {
        if rank > MAX_RANK {
            return Err(Refusal::Because(format!("has rank {rank}, above the limit of {MAX_RANK}")));
        }
        ((self.element, self.unsigned), self.device, self.address, self.rank) = (element, device, address, rank);
        Ok(())
    }

    /// The extents, and the strides in elements.
    #[inline]
    pub fn layout_mut(&mut self) -> (&mut [i64], &mut [i64]) {
        (&mut self.extents[..self.rank], &mut self.strides[..self.rank])
    }

    #[inline]
    pub fn as_arg(&self) -> ArrayArg<'_> {
        let (extents, strides) = (&self.extents[..self.rank], &self.strides[..self.rank]);
        ArrayArg { element: self.element, address: self.address, extents, strides }
    }

    /// Notes whether the kernel writes it, and checks that its memory allows that.
    #[inline(always)]
    pub fn set_written(&mut self, written: bool) -> Result<(), Refusal> {
        self.written = written;
        if written && self.read_only {
            return Err(Refusal::Because("is read-only, and the kernel writes it: pass a writable array".into()));
        }
        if self.address == 0 && !self.as_arg().is_empty() {
            return Err(Refusal::no_memory());
        }
        Ok(())
    }

    /// Checks what a signature cannot, and reads bytes as pairs of 4-bit elements where the parameter asks for those.
    #[inline(always)]
    pub fn fit(&mut self, param: &ArrayParam) -> Result<(), Refusal> {
        self.set_written(param.written)?;
        if param.element.is_packed() && self.element == Element::I8 { self.unpack(param) } else { Ok(()) }
    }

    #[inline(never)]
    fn unpack(&mut self, param: &ArrayParam) -> Result<(), Refusal> {
        self.element = param.element;
        let is_empty = self.as_arg().is_empty();
        let ([.., extent], [outer @ .., stride]) = self.layout_mut() else { return Ok(()) };
        if *extent > 1 && *stride != 1 && !is_empty {
            let rule =
                format!("{} elements are packed along the last dimension, so it must be contiguous", param.element);
            return Err(Refusal::Because(format!("has a last stride of {stride}: {rule}")));
        }
        (*extent, *stride) = (extent.saturating_mul(2), 1);
        // An odd extent leaves the high half of the last byte unused.
        if param.extents.last() == Some(&Some(*extent - 1)) {
            *extent -= 1;
        }
        outer.iter_mut().for_each(|stride| *stride = stride.saturating_mul(2));
        Ok(())
    }
}
