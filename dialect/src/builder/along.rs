//! Slices of a vector with any step.

use super::Value;
use crate::Element;

impl<'b> Value<'b> {
    /// `length` elements along `axis`, of which number `j` is at `start + j * step`. The step may be negative or zero.
    #[track_caller]
    pub fn slice_along(self, axis: usize, start: i64, step: i64, length: i64) -> Self {
        self.derive(|site, data| {
            site.check_axis(axis, data.rank())?;
            let extent = data.shape[axis];
            let last = start.saturating_add(step.saturating_mul(length.saturating_sub(1)));
            if length <= 0 || !(0..extent).contains(&start) || !(0..extent).contains(&last) {
                let message = format!(
                    "{length} elements from {start} in steps of {step} do not lie within dimension {axis} of `{data}`"
                );
                return site.refuse(message, "take at least one; only views of refs may overhang");
            }
            site.check_shape(&replaced(&data.shape, axis, &[length]))?;
            Ok(self.builder.located(site.location.clone(), || {
                self.stepped(axis, start, if length == 1 { 1 } else { step }, length)
            }))
        })
    }

    fn stepped(self, axis: usize, start: i64, step: i64, length: i64) -> Self {
        let (whole, b) = (self.shape(), self.builder);
        let shape = replaced(&whole, axis, &[length]);
        let part = |value: Self, axis: usize, start, length| {
            let extents = value.shape();
            value.slice(&replaced(&vec![0; extents.len()], axis, &[start]), &replaced(&extents, axis, &[length]))
        };
        // Whole steps that hold the elements, if the vector has room for them.
        let first = start.min(whole[axis] - length * step);
        match step {
            0 => part(self, axis, start, 1).broadcast(&shape),
            1 => part(self, axis, start, length),
            2.. if first >= 0 && whole.len() < mgpu_layout::MAX_RANK => {
                let steps = part(self, axis, first, length * step).reshape(&replaced(&whole, axis, &[length, step]));
                part(steps, axis + 1, start - first, 1).reshape(&shape)
            }
            _ => self.take_along(b.iota(Element::Index, &shape, axis) * step + start, axis, None),
        }
    }
}

fn replaced(shape: &[i64], axis: usize, extents: &[i64]) -> Vec<i64> {
    [&shape[..axis], extents, &shape[axis + 1..]].concat()
}
