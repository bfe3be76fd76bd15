//! The lanes that reduce together.

use mgpu_dialect::{Emitter, WARP_LANES, ir::Value, ops::Redux};

#[derive(Clone, Copy)]
pub struct Group<'m> {
    /// The `i32` that names the lanes which execute together: this group, or the whole warp.
    pub mask: Value<'m>,
    /// Set if the group is all the lanes whose numbers differ only in these bits.
    pub across: Option<u32>,
}

impl<'m> Group<'m> {
    pub fn of(e: &Emitter<'m>, redux: Redux<'m>) -> Self {
        match redux.mask() {
            Some(mask) => Self { mask, across: mask.as_integer().and_then(|lanes| varying_bits(lanes as u32)) },
            None => {
                Self { mask: e.i32(-1), across: Some(redux.across().map_or(WARP_LANES as u32 - 1, |bits| bits as u32)) }
            }
        }
    }

    pub fn most_lanes(self) -> u32 {
        self.across.map_or_else(|| self.lanes_in_mask(), |bits| 1 << bits.count_ones())
    }

    /// The mask, if it names this group alone. Otherwise the groups would each need their own, and the hardware
    /// takes different masks one after another.
    pub fn own_mask(self) -> Option<Value<'m>> {
        (self.most_lanes() == self.lanes_in_mask()).then_some(self.mask)
    }

    fn lanes_in_mask(self) -> u32 {
        self.mask.as_integer().map_or(WARP_LANES as u32, |lanes| (lanes as u32).count_ones())
    }
}

/// The bits in which the numbers of `lanes` differ, if every combination of them is there: 6 for lanes 1, 3, 5 and 7.
fn varying_bits(lanes: u32) -> Option<u32> {
    let members = (0..WARP_LANES as u32).filter(|lane| lanes >> lane & 1 == 1);
    let bits = members.fold(0, |bits, lane| bits | (lane ^ lanes.trailing_zeros()));
    (lanes.count_ones() == 1 << bits.count_ones()).then_some(bits)
}
