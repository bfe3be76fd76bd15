//! Split-K and stream-K: the last tiles of a product, or all, are cut into parts along K. Each part's sums go to the
//! workspace, and a [second launch](super::merge) adds them in the order of K.
//!
//! All tiles are cut at the same steps, so that blocks which run together load the same tiles of the factors. With 5
//! tiles left for 6 clusters, stream-K gives each of five *leaders* the first five sixths of a tile, and the sixth
//! cluster the rest of all five.

use mgpu::Scalar;
use mgpu::builder::*;

use super::order::{Member, divided};
use crate::tiling::tiles;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Split {
    /// Of the grid.
    pub clusters: i64,
    /// Each cluster first takes this many whole tiles.
    pub rounds: i64,
    /// The tiles after those. Part `p` of the `t`th of them has the number `p * tiles + t`.
    pub tiles: i64,
    pub parts: i64,
    /// The steps of each part but the last.
    pub length: i64,
    /// The clusters that take only the part of their own number. The others take the remaining parts in turn.
    pub leaders: i64,
}

impl Split {
    /// Cuts the last `count` of `total` tiles into up to this many equal `parts`. The others fill whole rounds.
    pub fn equal(total: i64, count: i64, clusters: i64, steps: i64, parts: i64) -> Option<Self> {
        let length = tiles(steps, parts.max(1)).max(1);
        let (parts, rounds) = (tiles(steps, length), (total - count) / clusters);
        let clusters = if rounds == 0 { clusters.min(count * parts) } else { clusters };
        (count > 0 && parts > 1).then_some(Self { clusters, rounds, tiles: count, parts, length, leaders: 0 })
    }

    /// Cuts the tiles of the last round so that all clusters have about as many steps.
    pub fn stream(total: i64, clusters: i64, steps: i64) -> Option<Self> {
        let count = Some(total % clusters).filter(|&count| count > 0)?;
        let (long_parts, followers) = (clusters / count, clusters % count);
        let each = tiles(count, followers.max(1));
        let length = tiles(each * steps, each * long_parts + 1);
        if followers == 0 || long_parts * length >= steps {
            return Self::equal(total, count, clusters, steps, long_parts);
        }
        let (rounds, leaders) = (total / clusters, long_parts * count);
        Some(Self { clusters, rounds, tiles: count, parts: long_parts + 1, length, leaders })
    }

    /// The count and the steps of the parts of a leader, and of the busiest other cluster.
    pub fn shares(&self, steps: i64) -> [(i64, i64); 2] {
        let each = tiles(self.tiles * self.parts - self.leaders, self.clusters - self.leaders);
        let length = if self.leaders == 0 { self.length } else { steps - (self.parts - 1) * self.length };
        [(self.leaders.min(1), self.length), (each, length)]
    }

    /// Of the array of partial sums. Its first is a multiple of 4, since each alignment would be a variant of the kernel.
    pub fn extents(&self, cluster: i64, sums: i64, [rows, columns]: [i64; 2]) -> [i64; 4] {
        [tiles(self.parts * self.tiles * cluster, 4) * 4, sums, rows, columns]
    }

    /// For [`Parts::declare`].
    pub fn scalars(&self) -> [Scalar; 4] {
        let scalar = |number: i64| Scalar::from_int(Element::I32, number.into()).expect("a count below 2^31");
        [self.tiles, self.parts, self.length, self.leaders].map(scalar)
    }
}

/// A [`Split`] in a kernel.
#[derive(Clone, Copy)]
pub(super) struct Parts<'b> {
    /// For each block of each part, a tile for each of its sums.
    partials: Ref<'b>,
    scalars: [Value<'b>; 4],
    has_whole_tiles: bool,
}

/// A whole tile, or a part of one.
pub(super) struct Work<'b> {
    pub tile: Value<'b>,
    /// The first, and their end.
    pub steps: [Value<'b>; 2],
    /// `None` if it never is.
    pub is_whole: Option<Value<'b>>,
    /// Its number among all parts.
    pub part: Value<'b>,
}

impl<'b> Parts<'b> {
    /// Declares its scalars.
    pub fn declare(partials: Ref<'b>, has_whole_tiles: bool) -> Self {
        let scalars = [(); 4].map(|()| partials.builder().scalar(Element::I32));
        Self { partials, scalars, has_whole_tiles }
    }

    /// How much work a cluster has in a product of `total` tiles and `depth` steps, and a function that gives each.
    pub fn works(
        self,
        member: Member<'b>,
        total: Value<'b>,
        depth: Value<'b>,
    ) -> (Value<'b>, impl Fn(Value<'b>) -> Work<'b>) {
        let (b, Member { cluster, clusters, .. }) = (total.builder(), member);
        let [tiles, parts, length, leaders] = self.scalars.map(|scalar| scalar.max(0).cast(Element::Index));
        let (whole, followers) = ((total - tiles).max(0), (clusters - leaders).max(1));
        let rounds = if self.has_whole_tiles { divided(whole, clusters).0 } else { b.constant(Element::Index, 0) };
        let share = cluster.lt(leaders).select(1, divided(tiles * parts - cluster + followers - 1, followers).0);
        let work = move |round: Value<'b>| {
            let is_whole = self.has_whole_tiles.then(|| round.lt(rounds));
            let pick = |of_whole, of_part| is_whole.map_or(of_part, |it| it.select(of_whole, of_part));
            let part = cluster + (round - rounds).max(0) * followers;
            let (position, tile) = divided(part, tiles);
            let first = (position * length).min(depth);
            let steps = [pick(b.constant(Element::Index, 0), first), pick(depth, (first + length).min(depth))];
            Work { tile: pick(cluster + round * clusters, whole + tile), steps, is_whole, part }
        };
        (rounds + share, work)
    }

    pub fn store(self, slot: Value<'b>, sums: &[Value<'b>]) {
        for (number, &sum) in sums.iter().enumerate() {
            let [rows, columns] = [0, 1].map(|axis| slice(0, 1, sum.shape()[axis]));
            self.partials.view([at(slot), at(number), rows, columns]).clipped().store(sum);
        }
    }
}
