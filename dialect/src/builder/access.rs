//! Loads, stores, copies, atomics and shared buffers.

use super::{
    Builder, Operand, Placement, Ref, Value,
    operand::Sign,
    site::{Built, Site},
    types::{Data, Type},
};
use crate::{
    Element,
    attributes::{AtomicKind, Ordering},
    ops,
};

/// A ref to read from, with what its elements outside read as. See [`Ref::padded`].
#[derive(Clone, Copy, Debug)]
pub struct Origin<'b> {
    pub(super) view: Ref<'b>,
    fill: Option<Operand<'b>>,
}

/// A ref to write to, and whether its elements outside are skipped. See [`Ref::clipped`].
#[derive(Clone, Copy, Debug)]
pub struct Destination<'b> {
    pub(super) view: Ref<'b>,
    pub(super) clip: bool,
}

impl<'b> From<Ref<'b>> for Origin<'b> {
    fn from(view: Ref<'b>) -> Self {
        Self { view, fill: None }
    }
}

impl<'b> From<Ref<'b>> for Destination<'b> {
    fn from(view: Ref<'b>) -> Self {
        Self { view, clip: false }
    }
}

/// How an atomic update combines its value with the memory's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Atomic<'b> {
    /// The sum.
    Add,
    /// The smaller of signed integers or of floats; NaN if either is.
    Min,
    /// The larger of signed integers or of floats; NaN if either is.
    Max,
    /// The smaller of unsigned integers.
    MinUnsigned,
    /// The larger of unsigned integers.
    MaxUnsigned,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// The new value.
    Exchange,
    /// The new value, where the memory has the bits of this one.
    CompareAndSwap(Value<'b>),
}

/// How an atomic orders the other accesses of the block, the warpgroup or the lane that makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryOrder {
    /// It orders none.
    Relaxed,
    /// Later accesses see all that came before the releases of the same element, as when a lock is taken.
    Acquire,
    /// Whoever acquires the element afterwards sees all earlier accesses, as when a lock is given up.
    Release,
    /// Both, as for the count of blocks that are done.
    AcquireRelease,
}

impl MemoryOrder {
    fn attribute(self) -> Option<Ordering> {
        match self {
            Self::Relaxed => None,
            Self::Acquire => Some(Ordering::Acquire),
            Self::Release => Some(Ordering::Release),
            Self::AcquireRelease => Some(Ordering::AcquireRelease),
        }
    }
}

impl Atomic<'_> {
    pub(super) fn kind(self, element: Element) -> (AtomicKind, Sign) {
        match self {
            Self::Add => (AtomicKind::Add, Sign::Either),
            Self::Min if element.is_float() => (AtomicKind::MinFloat, Sign::Either),
            Self::Max if element.is_float() => (AtomicKind::MaxFloat, Sign::Either),
            Self::Min => (AtomicKind::MinSigned, Sign::Signed),
            Self::Max => (AtomicKind::MaxSigned, Sign::Signed),
            Self::MinUnsigned => (AtomicKind::MinUnsigned, Sign::Unsigned),
            Self::MaxUnsigned => (AtomicKind::MaxUnsigned, Sign::Unsigned),
            Self::And => (AtomicKind::And, Sign::Either),
            Self::Or => (AtomicKind::Or, Sign::Either),
            Self::Xor => (AtomicKind::Xor, Sign::Either),
            Self::Exchange => (AtomicKind::Exchange, Sign::Either),
            Self::CompareAndSwap(_) => (AtomicKind::CompareAndSwap, Sign::Either),
        }
    }
}

impl Builder {
    /// A buffer in the block's shared memory, which all its warpgroups share. Its contents start undefined.
    #[track_caller]
    pub fn alloc(&self, element: Element, shape: &[i64]) -> Ref<'_> {
        self.alloc_with(element, shape, Placement::default())
    }
}

impl<'b> Site<'b> {
    /// The type of the value that holds all of `view`.
    fn contents(&self, view: Ref<'b>) -> Built<Data> {
        let data = Type::from(self.ref_type(view)?).outline();
        self.check_shape(&data.shape).map(|()| data)
    }
}

impl<'b> Ref<'b> {
    /// The whole view, as a vector of its static shape; a scalar for rank 0. An element outside is a fault.
    #[track_caller]
    pub fn load(self) -> Value<'b> {
        Origin::from(self).load()
    }

    /// Writes `value`, broadcast to the view's static shape. An element outside is a fault.
    #[track_caller]
    pub fn store(self, value: impl Into<Operand<'b>>) {
        Destination::from(self).store(value);
    }

    /// Copies between global and shared memory, and is complete when it ends.
    #[track_caller]
    pub fn copy_to(self, to: impl Into<Destination<'b>>) {
        Origin::from(self).copy_to(to);
    }

    /// Combines each element of `value` into the view atomically, once, and gives the old contents. The order is
    /// relaxed, and the scope the whole GPU.
    #[track_caller]
    pub fn atomic(self, how: Atomic<'b>, value: impl Into<Operand<'b>>) -> Value<'b> {
        Destination::from(self).atomic(how, value)
    }

    /// As [`Self::atomic`], in another order than the relaxed one.
    #[track_caller]
    pub fn atomic_ordered(self, how: Atomic<'b>, value: impl Into<Operand<'b>>, order: MemoryOrder) -> Value<'b> {
        Destination::from(self).atomic_ordered(how, value, order)
    }

    /// For the read that follows, elements outside are the scalar `fill`.
    #[must_use]
    pub fn padded(self, fill: impl Into<Operand<'b>>) -> Origin<'b> {
        Origin { view: self, fill: Some(fill.into()) }
    }

    /// For the write that follows, elements outside are skipped.
    #[must_use]
    pub fn clipped(self) -> Destination<'b> {
        Destination { view: self, clip: true }
    }
}

impl<'b> Origin<'b> {
    pub(super) fn fill(self, site: &Site<'b>) -> Built<Option<Value<'b>>> {
        self.fill.map(|fill| site.fit(fill, &Data::scalar(self.view.element()), Sign::Either)).transpose()
    }

    /// As [`Ref::load`].
    #[track_caller]
    pub fn load(self) -> Value<'b> {
        self.view.builder().make(self.view.0.ty().outline(), |site| {
            let data = site.contents(self.view)?;
            Ok(site.op(ops::Load::NAME, [self.view.0].into_iter().chain(self.fill(site)?)).value(data))
        })
    }

    /// As [`Ref::copy_to`].
    #[track_caller]
    pub fn copy_to(self, to: impl Into<Destination<'b>>) {
        let to = to.into();
        self.view.builder().act(|site| {
            site.ref_type(self.view).and(site.ref_type(to.view))?;
            let operands = [self.view.0, to.view.0].into_iter().chain(self.fill(site)?);
            site.op(ops::Copy::NAME, operands).flag("clip", to.clip).effect();
            Ok(())
        });
    }
}

impl<'b> Destination<'b> {
    /// As [`Ref::store`].
    #[track_caller]
    pub fn store(self, value: impl Into<Operand<'b>>) {
        self.view.builder().act(|site| {
            let value = site.fit(value.into(), &site.contents(self.view)?, Sign::Either)?;
            site.op(ops::Store::NAME, [value, self.view.0]).flag("clip", self.clip).effect();
            Ok(())
        });
    }

    /// As [`Ref::atomic`]. An element that is skipped gives zero.
    #[track_caller]
    pub fn atomic(self, how: Atomic<'b>, value: impl Into<Operand<'b>>) -> Value<'b> {
        self.atomic_ordered(how, value, MemoryOrder::Relaxed)
    }

    /// As [`Ref::atomic_ordered`].
    #[track_caller]
    pub fn atomic_ordered(self, how: Atomic<'b>, value: impl Into<Operand<'b>>, order: MemoryOrder) -> Value<'b> {
        self.view.builder().make(self.view.0.ty().outline(), |site| {
            let data = site.contents(self.view)?;
            let (kind, sign) = how.kind(data.element);
            let mut operands = vec![site.fit(value.into(), &data, sign)?, self.view.0];
            if let Atomic::CompareAndSwap(expected) = how {
                operands.push(site.fit(expected.into(), &data, sign)?);
            }
            let op = site.op(ops::Atomic::NAME, operands).syntax("kind", kind).flag("clip", self.clip);
            Ok(op.optional("order", order.attribute()).value(data))
        })
    }
}
