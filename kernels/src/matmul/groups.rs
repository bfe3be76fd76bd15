//! The walk of a grouped product. The clusters take tiles in turn, from one group into the next.

use mgpu::Element::{I1, I32, Index};
use mgpu::builder::*;

use super::Config;
use super::order::{Member, Order};

/// The groups whose ends a cluster loads together while it looks for its next tile.
const AT_ONCE: i64 = 4;

/// Calls `visit` for the groups in which this cluster has tiles, and perhaps some more. It gets the number of the group,
/// the end of its rows, its tiles, and the first of them that the cluster takes.
pub(super) fn for_each_group<'b>(
    ends: Ref<'b>,
    [m, n]: [Value<'b>; 2],
    (config, member): (&Config, Member<'b>),
    visit: impl FnOnce([Value<'b>; 2], &Order<'b>, Value<'b>),
) {
    let (b, element, groups, [height, width]) = (ends.builder(), ends.element(), ends.extent(0), config.cluster_tile());
    let given = |group: Value<'b>| ends.view([at(group)]).padded(0).load();
    b.for_each(b.persistent(groups), |group| {
        let [start, end] = [group - 1, group].map(|group| given(group).cast(Index));
        b.assert(start.le(end) & end.le(m), "the ends of the groups must not fall, nor pass the last row");
    });

    // Each cluster passes every group, so it counts in narrow numbers.
    let last_row = if element == I32 { m.min(i32::MAX) } else { m }.cast(element);
    let end_of = |group, start: Value<'b>| given(group).min(last_row).max(start);
    let (across, clusters) = (n.div_ceil(width), member.clusters.cast(I32));
    let count = |start: Value<'b>, end: Value<'b>| {
        ((end - start + (height - 1)).unsigned() / height).cast(I32) * across.cast(I32)
    };
    let pass_over = |state @ [first, mut start, ..]: [Value<'b>; 4]| {
        (0..AT_ONCE).fold(state, |[group, passed, next, goes_on], offset| {
            let end = end_of(first.max(0) + offset, start);
            let tiles = count(std::mem::replace(&mut start, end), end);
            let goes_on = goes_on & first.lt(groups - 1 - offset) & next.ge(tiles);
            let [group, passed, next] = [(first + offset + 1, group), (end, passed), (next - tiles, next)]
                .map(|(after, before)| goes_on.select(after, before));
            [group, passed, next, goes_on]
        })
    };
    let most_tiles = (m.unsigned() / height + groups) * across;
    let visits = steps(0, groups.min(most_tiles.div_ceil(member.clusters)), 1).independent();
    let first = [b.constant(Index, 0), b.constant(element, 0), member.cluster.cast(I32)];
    b.fold(visits, first, |_, [group, start, next]| {
        let first = [group, start, next, b.constant(I1, true)];
        let [group, start, next, _] = b.while_loop(first, |[.., goes_on]| goes_on, pass_over);
        let end = end_of(group, start);
        let widened = |number: Value<'b>| number.max(0).cast(Index);
        let order = Order::of_rows(widened(start), [widened(end - start), n], config);
        visit([group.min(groups - 1), widened(end)], &order, widened(next));
        let later = (next + clusters - count(start, end).unsigned() % clusters).unsigned() % clusters;
        [group + 1, end, later]
    });
}
