//! Which tokens a query sees, and what happens to its scores before the softmax.

use std::hash::{Hash, Hasher};

use mgpu::Element::{F32, I32};
use mgpu::Scalar;
use mgpu::builder::*;

use super::entry::FP8;
use crate::Error;
use crate::error::require;
use crate::parts::softmax::{SOFT_CAP, scale_of};
use crate::request::Request;
use crate::view::View;

/// Positions and lengths are `i32`.
#[derive(Clone, Copy)]
pub struct Sight<'b> {
    /// The queries of a sequence, where they are those of its last tokens. Otherwise each sees up to the end.
    pub queries: Option<Value<'b>>,
    pub window: Option<Value<'b>>,
}

impl<'b> Sight<'b> {
    /// Whether every query sees every token.
    pub fn is_whole(self) -> bool {
        self.queries.is_none() && self.window.is_none()
    }

    /// The first token that a query sees, and the end of those that it does.
    pub fn range(self, length: Value<'b>, query: Value<'b>) -> [Value<'b>; 2] {
        let end = self.queries.map_or(length, |queries| (length - (queries - 1 - query)).max(0));
        [self.window.map_or(length.builder().constant(I32, 0), |window| (end - window).max(0)), end]
    }
}

/// What the elements of an fp8 cache are multiplied by. `T` is an array with one for each KV head.
#[derive(Clone, Copy)]
pub enum CacheScale<T> {
    Absent,
    /// It is an argument of the kernel, so all numbers are equal as parts of a recipe.
    Number(Scalar),
    ByHead(T),
}

impl<T> CacheScale<T> {
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> CacheScale<U> {
        match self {
            Self::Absent => CacheScale::Absent,
            Self::Number(number) => CacheScale::Number(number),
            Self::ByHead(array) => CacheScale::ByHead(f(array)),
        }
    }

    pub fn number(self) -> Option<Scalar> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub fn array(self) -> Option<T> {
        if let Self::ByHead(array) = self { Some(array) } else { None }
    }

    fn key(&self) -> (bool, Option<&T>) {
        (matches!(self, Self::Absent), if let Self::ByHead(array) = self { Some(array) } else { None })
    }
}

impl<T: PartialEq> PartialEq for CacheScale<T> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl<T: Eq> Eq for CacheScale<T> {}

impl<T: Hash> Hash for CacheScale<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl CacheScale<View> {
    /// The operand at `position`, for a `cache` that has been checked.
    pub fn of(request: &Request<'_>, position: usize, cache: &View) -> Result<Self, Error> {
        let scale = match request.view(position) {
            Some(view) => Self::ByHead(view.require_element(&[F32]).and(view.broadcast(&[cache.dim(2).0]))?),
            None => request.number(position, F32)?.map_or(Self::Absent, Self::Number),
        };
        require!(
            matches!(scale, Self::Absent) || FP8.contains(&cache.element),
            "`{}` holds {}; only a cache of fp8 has a scale",
            cache.name,
            cache.element
        );
        Ok(scale)
    }
}

impl<'b> CacheScale<Ref<'b>> {
    /// Adds a number to the kernel's arguments.
    pub fn declare(self, b: &'b Builder) -> Option<Factor<'b>> {
        self.array().map(Factor::ByHead).or_else(|| self.number().map(|_| Factor::Uniform(b.scalar(F32))))
    }
}

/// A [`CacheScale`] within a kernel.
#[derive(Clone, Copy)]
pub enum Factor<'b> {
    Uniform(Value<'b>),
    ByHead(Ref<'b>),
}

impl<'b> Factor<'b> {
    /// That of some KV heads.
    pub fn of(self, heads: Indexer<'b>) -> Value<'b> {
        match self {
            Self::Uniform(number) => number,
            Self::ByHead(array) => array.view([heads]).padded(1).load(),
        }
    }
}

/// The factors before and after the `tanh` of [`SOFT_CAP`]. The softmax applies the scale, so it is divided out again.
pub fn cap_factors(request: &Request<'_>, width: i64) -> Result<Option<[f32; 2]>, Error> {
    let Some(cap) = request.float(&SOFT_CAP) else { return Ok(None) };
    let scale = scale_of(request, width)?.abs();
    require!(cap != 0.0, "`soft_cap` is 0; expected a positive number, or leave it out");
    let factors = if scale == 0.0 { [1.0; 2] } else { [scale / cap, cap / scale].map(|factor| factor as f32) };
    require!(
        factors.iter().all(|factor| factor.is_normal()),
        "`soft_cap` is {cap:e}; expected one whose quotient with `scale` f32 holds"
    );
    Ok(Some(factors))
}

#[derive(Clone, Copy)]
pub struct Scores<'b> {
    /// See [`cap_factors`].
    pub cap: Option<[Value<'b>; 2]>,
    /// Of the keys and the values.
    pub scales: [Option<Factor<'b>>; 2],
}

impl<'b> Scores<'b> {
    /// With the scales of one KV head loaded.
    pub fn of_head(self, head: Value<'b>) -> HeadScores<'b> {
        HeadScores { cap: self.cap, scales: self.scales.map(|scale| scale.map(|scale| scale.of(at(head)))) }
    }
}

#[derive(Clone, Copy)]
pub struct HeadScores<'b> {
    cap: Option<[Value<'b>; 2]>,
    scales: [Option<Value<'b>>; 2],
}

impl<'b> HeadScores<'b> {
    /// From products with the keys as they are stored to what the softmax takes.
    pub fn adjust(self, products: Value<'b>) -> Value<'b> {
        let scores = self.scaled(0, products);
        let capped = |[inner, outer]: [Value<'b>; 2]| (scores.cast(F32) * inner).tanh() * outer;
        self.cap.map_or(scores, |cap| scores.builder().approximate(|| capped(cap)).cast(scores.element()))
    }

    /// From values as they are stored, or their sums, to what they stand for.
    pub fn restore(self, values: Value<'b>) -> Value<'b> {
        self.scaled(1, values)
    }

    fn scaled(self, cache: usize, x: Value<'b>) -> Value<'b> {
        self.scales[cache].map_or(x, |scale| x * scale.cast(x.element()))
    }
}
