//! What the two kernels of a call share: their arrays, their scalars, and the choices that are compiled in.

use mgpu::Scalar;
use mgpu::builder::*;

use super::cache::{Cache, Paging};
use super::schedule::Lengths;
use super::scores::{CacheScale, Scores, Sight};
use super::split::Split;
use crate::parts::softmax::{ScaleKind, Softmax, Tuning};
use crate::view::{ArrayType, View};

/// Those of a call, as views, types or refs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arrays<T> {
    pub q: T,
    pub caches: [T; 2],
    /// Without these two, sequence `s` is the whole of page `s`.
    pub table: Option<T>,
    pub lengths: Option<T>,
    pub out: T,
    pub lse: Option<T>,
    /// For each slot and row: the reference score, the sum of the weights, and the weighted sum of the values.
    pub partials: Option<[T; 3]>,
    pub scales: [CacheScale<T>; 2],
}

impl<T> Arrays<T> {
    /// In the order of a kernel's arguments.
    fn map<U>(self, mut f: impl FnMut(T) -> U) -> Arrays<U> {
        Arrays {
            q: f(self.q),
            caches: self.caches.map(&mut f),
            table: self.table.map(&mut f),
            lengths: self.lengths.map(&mut f),
            out: f(self.out),
            lse: self.lse.map(&mut f),
            partials: self.partials.map(|pieces| pieces.map(&mut f)),
            scales: self.scales.map(|scale| scale.map(&mut f)),
        }
    }

    /// Changes those that have a row for each query and head.
    pub fn map_rows(self, f: impl Fn(T) -> T) -> Self {
        let partials = self.partials.map(|pieces| pieces.map(&f));
        Self { q: f(self.q), out: f(self.out), lse: self.lse.map(&f), partials, ..self }
    }
}

impl Arrays<View> {
    pub fn types(self) -> Arrays<ArrayType> {
        self.map(|view| view.ty())
    }

    pub fn views(self) -> Vec<View> {
        let mut views = Vec::new();
        self.map(|view| views.push(view));
        views
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TaskKind {
    pub paging: Paging,
    /// The width of a head, with its padding.
    pub columns: i64,
    pub scale: ScaleKind,
    pub split: Split,
    /// Whether a sequence has several queries, each of which sees one token more than the one before it.
    pub is_staggered: bool,
    pub has_window: bool,
    pub has_cap: bool,
}

/// The scalars of both kernels.
pub struct Numbers {
    pub softmax: [Scalar; 4],
    pub pages: i64,
    /// The most tokens of a sequence.
    pub capacity: i64,
    /// Those of the batch, or of each sequence: see [`Split`].
    pub parts: i64,
    pub queries: i64,
    pub window: Option<i64>,
    pub cap: Option<[f32; 2]>,
    pub scales: [CacheScale<View>; 2],
    pub cache_steps: [Vec<Scalar>; 2],
}

impl Numbers {
    /// In the order in which [`TaskKind::declare`] adds them.
    pub fn scalars(self) -> Vec<Scalar> {
        // Unlike an `index`, an `i32` has no facts, so a new number compiles nothing.
        let counts = [self.pages, self.capacity, self.parts, self.queries].into_iter().chain(self.window);
        let scalars = self.softmax.into_iter().chain(counts.map(|count| (count as i32).into()));
        let scales = self.scales.into_iter().filter_map(CacheScale::number);
        scalars
            .chain(self.cap.into_iter().flatten().map(Scalar::from))
            .chain(scales)
            .chain(self.cache_steps.concat())
            .collect()
    }
}

/// A call, as a kernel sees it.
#[derive(Clone, Copy)]
pub struct Task<'b> {
    pub kind: TaskKind,
    pub arrays: Arrays<Ref<'b>>,
    pub softmax: Softmax<'b>,
    pub scores: Scores<'b>,
    pub lengths: Lengths<'b>,
    pub caches: [Cache<'b>; 2],
    pub pages: Value<'b>,
    pub parts: Value<'b>,
}

impl TaskKind {
    /// Adds all of a kernel's arguments.
    pub fn declare(self, b: &Builder, arrays: Arrays<ArrayType>) -> Task<'_> {
        let arrays = arrays.map(|ty| ty.declare(b));
        let softmax = Softmax::declare(b, self.scale, Tuning::default());
        let [pages, capacity, parts, queries] = [(); 4].map(|()| b.scalar(Element::I32));
        let window = self.has_window.then(|| b.scalar(Element::I32));
        let cap = self.has_cap.then(|| [(); 2].map(|()| b.scalar(Element::F32)));
        let scores = Scores { cap, scales: arrays.scales.map(|scale| scale.declare(b)) };
        let caches = arrays.caches.map(|array| self.paging.cache(array));
        let sight = Sight { queries: self.is_staggered.then_some(queries), window };
        let lengths = Lengths { array: arrays.lengths, sequences: arrays.q, capacity, paging: self.paging, sight };
        Task { kind: self, arrays, softmax, scores, lengths, caches, pages, parts }
    }
}
