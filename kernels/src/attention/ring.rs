//! Shared buffers that the producer fills and the consumers release, one after another.

use mgpu::Element::{self, I32};
use mgpu::builder::*;

/// Unlike a pipeline's, its steps need not come in runs, and a consumer may hold two at a time.
#[derive(Clone, Copy)]
pub(super) struct Ring<'b> {
    buffers: Ref<'b>,
    full: Barriers<'b>,
    empty: Barriers<'b>,
    /// The blocks of the cluster that share each load.
    blocks: i64,
}

impl<'b> Ring<'b> {
    /// The first extent of `shape` is the number of slots.
    pub fn new(b: &'b Builder, element: Element, shape: [i64; 3], consumers: i64, blocks: i64) -> Self {
        let (slots, releases) = (shape[0] as usize, Arrivals::warpgroups((consumers * blocks) as usize).primed());
        Self {
            buffers: b.alloc(element, &shape),
            full: b.barriers(slots, 1),
            empty: b.barriers(slots, releases),
            blocks,
        }
    }

    pub fn before_first(self) -> Value<'b> {
        self.buffers.builder().constant(I32, self.buffers.shape()[0] - 1)
    }

    /// Waits until the slot after `previous` is free, and has `fill` load it and arrive.
    pub fn fill(self, previous: Value<'b>, fill: impl FnOnce(Ref<'b>, Barrier<'b>)) -> Value<'b> {
        let slot = self.after(previous);
        slot.builder().range("wait for a free stage", || self.empty.at(slot).wait());
        fill(self.buffers.view([at(slot)]), self.full.at(slot));
        slot
    }

    pub fn load(self, previous: Value<'b>, source: Ref<'b>) -> Value<'b> {
        self.fill(previous, |buffer, full| match self.blocks {
            1 => source.padded(0).load_async(buffer, full),
            _ => source.padded(0).load_multicast(buffer, full, Axis::X),
        })
    }

    /// Waits until the slot after `previous` is full, and gives it with its buffer.
    pub fn take(self, previous: Value<'b>) -> (Value<'b>, Ref<'b>) {
        let slot = self.after(previous);
        slot.builder().range("wait for data", || self.full.at(slot).wait());
        (slot, self.buffers.view([at(slot)]))
    }

    pub fn release(self, slot: Value<'b>) {
        match self.blocks {
            1 => self.empty.at(slot).arrive(),
            blocks => (0..blocks).for_each(|rank| self.empty.at(slot).release_to_peer(rank)),
        }
    }

    fn after(self, slot: Value<'b>) -> Value<'b> {
        let (next, last) = (slot + 1, self.buffers.shape()[0] - 1);
        // The limit changes no result, and spares the bounds checks.
        next.gt(last).select(0, next).unsigned().min(last)
    }
}
