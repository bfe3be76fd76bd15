//! The one source of chance in a launch.

/// Decides who runs next, and for how long. Seed 0 takes actors in order and gives long turns.
pub(super) struct Scheduler {
    state: Option<u64>,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self { state: (seed != 0).then_some(seed) }
    }

    /// One that does not depend on which clusters ran before.
    pub fn for_cluster(seed: u64, cluster: u32) -> Self {
        Self { state: (seed != 0).then(|| seed ^ u64::from(cluster).wrapping_mul(0x9e37_79b9_7f4a_7c15)) }
    }

    /// How many warps to pass over, and how many steps the next one may take.
    pub fn next_turn(&mut self, warps: usize) -> (usize, u64) {
        let Some(state) = self.advance() else { return (0, 1 << 14) };
        ((state >> 48) as usize % warps, 1 + (state >> 38 & 0x3ff >> (state >> 35 & 7)))
    }

    /// How many turns the warps of a cluster may take before other resident clusters get theirs. Each order of
    /// magnitude is as likely, so that a cluster may stall at any point while another runs to its end.
    pub fn next_slice(&mut self) -> u64 {
        self.advance().map_or(u64::MAX, |state| state >> 48 >> (state >> 44 & 15))
    }

    /// Whether asynchronous work ends now, though no one waits for it yet.
    pub fn ends_early(&mut self) -> bool {
        self.advance().is_some_and(|state| state >> 62 == 0)
    }

    /// A linear congruential generator, of which only the high bits are used. A seed must mean the same for ever.
    fn advance(&mut self) -> Option<u64> {
        let state = self.state.as_mut()?;
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        Some(*state)
    }
}
