//! Groups of values that pass into and out of regions.

use super::{
    Accumulator, Consumer, Producer, Ref, TileNumber, Value,
    site::{Built, Site},
    types::Type,
};
use crate::ir::RefType;

/// What a region takes or gives: a [`Value`], a [`Ref`], a [`TileNumber`], an
/// [`Accumulator`], either side of a pipeline, a [`Handle`], `()`, or tuples, arrays and `Vec`s of these.
pub trait Carried<'b>: sealed::Parts<'b> {}

impl<'b, T: sealed::Parts<'b>> Carried<'b> for T {}

mod sealed {
    use super::Value;

    pub trait Parts<'b> {
        /// A copy with each handle replaced, in order.
        fn map_handles(&self, replace: &mut dyn FnMut(Value<'b>) -> Value<'b>) -> Self;
    }
}

pub(super) use sealed::Parts;

pub(super) type Replace<'r, 'b> = &'r mut dyn FnMut(Value<'b>) -> Value<'b>;

impl<'b> Parts<'b> for () {
    fn map_handles(&self, _: Replace<'_, 'b>) {}
}

impl<'b> Parts<'b> for Value<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        replace(*self)
    }
}

impl<'b> Parts<'b> for Ref<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        Self(replace(self.0))
    }
}

impl<'b> Parts<'b> for TileNumber<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        Self(replace(self.0))
    }
}

/// Anything that a region can carry, for a frontend that learns which only when it runs.
#[derive(Debug)]
#[expect(missing_docs, reason = "each holds the type of its name")]
pub enum Handle<'b> {
    Value(Value<'b>),
    Ref(Ref<'b>),
    Accumulator(Accumulator<'b>),
    Producer(Producer<'b>),
    Consumer(Consumer<'b>),
}

impl<'b> Parts<'b> for Handle<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        match self {
            Self::Value(part) => Self::Value(part.map_handles(replace)),
            Self::Ref(part) => Self::Ref(part.map_handles(replace)),
            Self::Accumulator(part) => Self::Accumulator(part.map_handles(replace)),
            Self::Producer(part) => Self::Producer(part.map_handles(replace)),
            Self::Consumer(part) => Self::Consumer(part.map_handles(replace)),
        }
    }
}

impl Clone for Handle<'_> {
    fn clone(&self) -> Self {
        self.map_handles(&mut |handle| handle)
    }
}

impl<'b, T: Parts<'b>> Parts<'b> for Vec<T> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        self.iter().map(|part| part.map_handles(replace)).collect()
    }
}

impl<'b, T: Parts<'b>, const N: usize> Parts<'b> for [T; N] {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        self.each_ref().map(|part| part.map_handles(replace))
    }
}

macro_rules! tuples {
    ($(($($part:ident $position:tt),+))*) => {$(
        impl<'b, $($part: Parts<'b>),+> Parts<'b> for ($($part,)+) {
            fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
                ($(self.$position.map_handles(replace),)+)
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

pub(super) fn flatten<'b>(group: &impl Carried<'b>) -> Vec<Value<'b>> {
    let mut handles = Vec::new();
    group.map_handles(&mut |handle| {
        handles.push(handle);
        handle
    });
    handles
}

/// The reverse of [`flatten`].
pub(super) fn rebuild<'b, C: Carried<'b>>(like: &C, handles: Vec<Value<'b>>) -> C {
    let mut handles = handles.into_iter();
    like.map_handles(&mut |_| handles.next().expect("a handle for each part"))
}

/// The type in which a value crosses control flow. A ref forgets its strides, so that any view can take its place.
pub(super) fn joined(ty: Type) -> Type {
    match ty {
        Type::Ref(ty) => RefType::strided(ty.element, ty.space, ty.extents).into(),
        other => other,
    }
}

impl<'b> Site<'b> {
    /// The results of an op in the form of `like`, or broken values where it was not built.
    pub fn outcome<C: Carried<'b>>(&self, like: &C, results: Built<Vec<Value<'b>>>) -> C {
        match results {
            Ok(results) => rebuild(like, results),
            Err(_) => like.map_handles(&mut |handle| self.broken(handle.ty())),
        }
    }

    /// `values` in exactly the types `wanted`, for a region to take or give.
    pub fn conform(&self, values: &[Value<'b>], wanted: &[Type]) -> Built<Vec<Value<'b>>> {
        if values.len() != wanted.len() {
            let message = format!("the region gives {} values; expected {}", values.len(), wanted.len());
            return self.refuse(message, "give as many on every path");
        }
        let conform = |(position, (&value, wanted)): (usize, (&Value<'b>, &Type))| match self.check(value)? {
            found if found == *wanted => Ok(value),
            Type::Ref(found) if matches!(wanted, Type::Ref(wanted) if widens(&found, wanted)) => {
                Ok(self.op("memref.cast", [value]).value(wanted.clone()))
            }
            found => self.refuse(
                format!("value {position} that the region gives is `{found}`; expected `{wanted}`"),
                "a value has one type on every path: use `cast` or `broadcast`, or start from `Builder::full`",
            ),
        };
        values.iter().zip(wanted).enumerate().map(conform).collect()
    }
}

fn widens(found: &RefType, wanted: &RefType) -> bool {
    (found.element, found.space, found.rank()) == (wanted.element, wanted.space, wanted.rank())
        && found.extents.iter().zip(&wanted.extents).all(|(found, wanted)| wanted.is_none() || found == wanted)
}
