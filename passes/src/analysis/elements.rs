//! Follows the elements of a value to the stores that they reach, through ops that keep elements apart.
//!
//! Invariant: changing some elements of the value changes nothing but the same elements of what those stores take.
//! So an element that all of them skip may hold anything.
//!
//! ```mlir
//! %sum = vector.contract %a, %b, %c    // an element of %c reaches only its own in %sum; one of %a, a whole row
//! %t = vector.transpose %sum
//! mgpu.store %t, %view {clip}
//! ```
//!
//! Importing asks this too, so it relies only on MLIR's own checks.

use mgpu_dialect::{
    ir::{Op, Value},
    ops::{For, If, Kind, Upstream},
};
use rustc_hash::FxHashMap;

/// The values that are followed, so that asking of each of many values takes no quadratic time.
const MAX_VALUES: usize = 4096;

/// For each dimension of a value, that of the first value. A dimension of extent 1 may have none.
type Origins = Vec<Option<usize>>;

#[derive(Default)]
pub struct Destinations<'m> {
    pub stores: Vec<(Op<'m>, Origins)>,
    /// The loops that carry the elements from one trip to the next.
    pub loops: Vec<Op<'m>>,
}

/// `None` if an element reaches anything else.
pub fn destinations<'m>(first: Value<'m>) -> Option<Destinations<'m>> {
    let (mut found, mut seen) = (Destinations::default(), FxHashMap::<_, Origins>::default());
    let mut pending = vec![(first, (0..first.shape().len()).map(Some).collect::<Origins>())];
    while let Some((value, origins)) = pending.pop() {
        match seen.insert(value, origins.clone()) {
            Some(earlier) if earlier == origins => continue,
            None if seen.len() <= MAX_VALUES => {}
            _ => return None,
        }
        for (user, position) in value.uses() {
            let carried = |repeat: For<'m>, at: usize| vec![repeat.carried()[at], repeat.0.result(at)];
            let alike = match Kind::find(user)? {
                Kind::Store(_) if position == 0 => {
                    found.stores.push((user, origins.clone()));
                    continue;
                }
                Kind::Upstream(Upstream::Transpose) => {
                    let order = user.attribute("permutation")?.as_integers()?;
                    pending.push((user.result(0), order.into_iter().map(|d| origins[d as usize]).collect()));
                    continue;
                }
                Kind::Upstream(Upstream::ShapeCast) => {
                    pending
                        .push((user.result(0), without_regrouping(&origins, &value.shape(), &user.result(0).shape())?));
                    continue;
                }
                Kind::Upstream(Upstream::Arith(_) | Upstream::Select) | Kind::Saturate(_) | Kind::Pin(_) => {
                    user.results()
                }
                Kind::Upstream(Upstream::Contract) if position == 2 => user.results(),
                Kind::Upstream(Upstream::Reduction | Upstream::MultiReduction) if position == 1 => user.results(),
                Kind::Upstream(Upstream::For) => carried(For(user), position.checked_sub(For(user).bounds().len())?),
                Kind::Upstream(Upstream::Terminator) => {
                    match user.parent().map(|outer| (For::of(outer), If::of(outer)))? {
                        (Some(repeat), _) => {
                            found.loops.push(repeat.0);
                            carried(repeat, position)
                        }
                        (_, branch) => vec![branch?.0.result(position)],
                    }
                }
                _ => return None,
            };
            if alike.iter().any(|next| next.ty().is_memref() || next.shape() != value.shape()) {
                return None;
            }
            pending.extend(alike.into_iter().map(|next| (next, origins.clone())));
        }
    }
    Some(found)
}

/// Through a change of shape that only adds or drops dimensions of extent 1.
fn without_regrouping(origins: &Origins, from: &[i64], to: &[i64]) -> Option<Origins> {
    let mut long = from.iter().zip(origins).filter(|(extent, _)| **extent != 1);
    let origin = |extent: &i64| match extent {
        1 => Some(None),
        _ => long.next().filter(|(other, _)| *other == extent).map(|(_, &origin)| origin),
    };
    to.iter().map(origin).collect()
}
