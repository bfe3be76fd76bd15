//! Words for an address, from the caller's labels.

use super::Device;
use crate::label::{ArrivalUnit, Contents, Label};
use crate::space::Space;

/// An address that is further than this from every label has nothing to do with the nearest.
const NEAR_BYTES: u64 = 1 << 32;

impl Device<'_> {
    /// The labels of an address's space, each with the address as they count it.
    fn labels_of(&self, space: Space, address: u64) -> impl Iterator<Item = (&Label, u64)> {
        let own = match space {
            Space::Global => Some(address),
            Space::Shared | Space::Cluster => self.dynamic_shared_offset(address),
            Space::Const | Space::Local | Space::Param => None,
        };
        self.labels.iter().filter(move |label| label.is_shared == (space != Space::Global)).zip(own.into_iter().cycle())
    }

    /// Of a shared address in any block, from the start of the `.extern .shared` array.
    pub(super) fn dynamic_shared_offset(&self, address: u64) -> Option<u64> {
        Space::in_block(address, 0).checked_sub(self.program.storage.dynamic_shared_address())
    }

    /// What the instruction at `pc` finds at an address, as in "element [3] of argument 1".
    pub(super) fn name_at(&self, space: Space, address: u64, pc: u32) -> Option<String> {
        let user = self.program.code[pc as usize].position.source.map(|[_, line, column]| [line, column]);
        let is_used = |label: &Label| user.is_some_and(|user| label.users.contains(&user));
        let mut named: Vec<_> = self
            .labels_of(space, address)
            .filter_map(|(label, at)| Some((is_used(label), label.name_at(at)?)))
            .collect();
        if named.iter().any(|&(is_used, _)| is_used) {
            named.retain(|&(is_used, _)| is_used);
        }
        let mut names = named.into_iter().map(|(_, name)| name);
        let (first, others) = (names.next()?, names.collect::<Vec<_>>());
        Some(if others.is_empty() { first } else { format!("{first} (which is also {})", others.join(", and ")) })
    }

    /// As [`Self::name_at`], but an address that is only near a label is named too.
    pub(super) fn name_near(&self, space: Space, address: u64, pc: u32) -> Option<String> {
        self.name_at(space, address, pc).or_else(|| {
            let (label, at) = self.labels_of(space, address).min_by_key(|(label, at)| label.distance(*at))?;
            let (start, size) = (label.bytes.start, label.bytes.end.saturating_sub(label.bytes.start));
            let offset = i128::from(at) - i128::from(start);
            (label.distance(at) <= NEAR_BYTES).then(|| format!("byte {offset} of the {size} bytes of {}", label.name))
        })
    }

    /// The units in which the author counts arrivals at the mbarrier at a shared address.
    pub(super) fn arrival_units(&self, address: u64) -> &[ArrivalUnit] {
        let mut labels = self.labels_of(Space::Shared, address).filter(|(label, at)| label.bytes.contains(at));
        let units = labels.find_map(|(label, _)| match &label.contents {
            Contents::Barriers(units) => Some(&units[..]),
            Contents::Array(_) => None,
        });
        units.unwrap_or_default()
    }

    pub(super) fn name_barrier(&self, space: Space, address: u64, pc: u32) -> String {
        self.name_at(space, address, pc).unwrap_or_else(|| format!("the mbarrier at {space} address {address:#x}"))
    }
}
