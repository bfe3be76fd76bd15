//! Asynchronous products on the tensor cores.

use super::{
    Builder, Ref, Unsigned, Value,
    carried::{Parts, Replace},
};
use crate::ops;

/// A sum that the tensor cores may still be adding to. Regions can carry it, and only [`Self::wait`] reads it.
///
/// ```
/// # use mgpu_dialect::builder::*;
/// # let b = Builder::new("square", Semantics::Warpgroup);
/// # let x = b.array(Element::F16, &[64, 64]);
/// let tile = b.alloc(Element::F16, &[64, 64]);
/// x.copy_to(tile);
/// let zeros = Accumulator::new(b.full(Element::F32, &[64, 64], 0));
/// let gram = zeros.wgmma(tile, tile.transpose(&[1, 0])).wait(0);
/// # b.finish().unwrap();
/// ```
#[derive(Debug)]
#[must_use]
pub struct Accumulator<'b>(Value<'b>);

/// An operand of [`Accumulator::wgmma`]: a [`Ref`] or a [`Value`], or the `unsigned` form of one that holds `i8`.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'b> {
    handle: Value<'b>,
    unsigned: bool,
}

impl<'b> From<Value<'b>> for Factor<'b> {
    fn from(handle: Value<'b>) -> Self {
        Self { handle, unsigned: false }
    }
}

impl<'b> From<Ref<'b>> for Factor<'b> {
    fn from(view: Ref<'b>) -> Self {
        view.0.into()
    }
}

impl<'b> From<Unsigned<'b>> for Factor<'b> {
    fn from(value: Unsigned<'b>) -> Self {
        Self { handle: value.0, unsigned: true }
    }
}

impl<'b> Ref<'b> {
    /// For [`Accumulator::wgmma`] to read as unsigned.
    pub fn unsigned(self) -> Factor<'b> {
        self.0.unsigned().into()
    }
}

impl<'b> Accumulator<'b> {
    /// Starts from `initial`: a matrix of `f32`, or of `i32` for products of `i8`. Products of `f16` or fp8 may
    /// also be summed in `f16`.
    pub fn new(initial: Value<'b>) -> Self {
        Self(initial)
    }

    /// Starts to add `a @ b`. `b` is a view of shared memory, and `a` is one too, or a value; neither may be written
    /// until the product is complete.
    ///
    /// M is a multiple of 64, N of 8, and K of as many elements as fill 32 bytes. The factors are `f16`, `bf16`, fp8,
    /// `i8`, or `f32`, which is rounded to tf32 in a copy. Sums of fp8 products keep only about 14 bits.
    #[track_caller]
    pub fn wgmma(self, a: impl Into<Factor<'b>>, b: impl Into<Factor<'b>>) -> Self {
        self.start(a.into(), b.into(), false)
    }

    /// As [`Self::wgmma`], except that factors of `f32` are read in place, without their low 13 bits. That is faster,
    /// and biased towards zero unless they are tf32 already.
    #[track_caller]
    pub fn wgmma_truncating(self, a: impl Into<Factor<'b>>, b: impl Into<Factor<'b>>) -> Self {
        self.start(a.into(), b.into(), true)
    }

    #[track_caller]
    fn start(self, a: Factor<'b>, b: Factor<'b>, truncate: bool) -> Self {
        Self(self.0.derive(|site, data| {
            site.check(a.handle).and(site.check(b.handle))?;
            let op = site.op(ops::Wgmma::NAME, [a.handle, b.handle, self.0]).flag("truncate", truncate);
            Ok(op.flag("a_unsigned", a.unsigned).flag("b_unsigned", b.unsigned).value(data))
        }))
    }

    /// As [`Builder::wait_wgmma`], and gives this sum, whose products must be among the complete ones.
    #[track_caller]
    pub fn wait(self, pending: usize) -> Value<'b> {
        self.0.derive(|site, data| Ok(site.op(ops::WgmmaWait::NAME, [self.0]).syntax("pending", pending).value(data)))
    }
}

impl<'b> Parts<'b> for Accumulator<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        Self(replace(self.0))
    }
}

impl Builder {
    /// Waits until all but the latest `pending` calls of [`Accumulator::wgmma`] by this warpgroup are complete.
    #[track_caller]
    pub fn wait_wgmma(&self, pending: usize) {
        self.site().op(ops::WgmmaWait::NAME, []).syntax("pending", pending).effect();
    }

    /// Has the products of `f32` values that `build` makes round their factors to tf32, for the tensor cores.
    pub fn with_tf32<R>(&self, build: impl FnOnce() -> R) -> R {
        self.with_product_flag(ops::TF32, build)
    }

    /// Lets the products of fp8 values that `build` makes keep their sums in about 14 bits for all of K.
    pub fn with_fast_accumulation<R>(&self, build: impl FnOnce() -> R) -> R {
        self.with_product_flag(ops::FAST_ACCUMULATION, build)
    }

    fn with_product_flag<R>(&self, flag: &'static str, build: impl FnOnce() -> R) -> R {
        let added = self.product_flags.borrow_mut().insert(flag);
        let result = build();
        if added {
            self.product_flags.borrow_mut().remove(flag);
        }
        result
    }
}
