//! The choices that decide a kernel's speed, and never its meaning.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Serialize};

macro_rules! choices {
    ($($(#[doc = $doc:literal])* $variant:ident = $name:literal, $range:expr, $candidates:expr;)*) => {
        /// One choice of a [`Plan`]. Those that are on or off take 1 and 0.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Choice {
            $($(#[doc = $doc])* #[serde(rename = $name)] $variant,)*
        }

        impl Choice {
            /// Those that matter most come first.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// As in `mgpu.plan`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The values that it takes.
            pub fn range(self) -> RangeInclusive<u32> {
                match self {
                    $(Self::$variant => $range,)*
                }
            }

            /// The values that are worth a tuner's time.
            pub fn candidates(self) -> &'static [u32] {
                match self {
                    $(Self::$variant => &$candidates,)*
                }
            }
        }
    };
}

choices! {
    /// The warpgroups that share a block's tiles.
    Warpgroups = "warpgroups", 1..=4, [1, 2, 3, 4];
    /// The blocks that share a multiprocessor, and so its registers and shared memory.
    ResidentBlocks = "resident_blocks", 1..=16, [1, 2, 3, 4, 8];
    /// How many tiles of each factor shared memory holds. With 0, factors are loaded into registers.
    Stages = "stages", 0..=16, [2, 3, 4, 5, 6, 8];
    /// Whether one more warpgroup makes the loads.
    Producer = "producer", 0..=1, [0, 1];
    /// The least registers of each of its lanes. Loads that go through them are faster with more.
    ProducerRegisters = "producer_registers", 24..=128, [40, 72, 104];
    /// Whether each block of the hardware runs many of the grid's.
    Persistent = "persistent", 0..=1, [0, 1];
    /// The blocks that fetch their common tiles together.
    Cluster = "cluster", 1..=2, [1, 2];
    /// The axis of the grid along which those blocks lie: 0 for x and 1 for y.
    ClusterAxis = "cluster_axis", 0..=1, [0, 1];
    /// The grid is run in bands of this many blocks: along x if it is persistent, and else along y. 0 is its own order.
    Band = "band", 0..=4096, [0, 1, 4, 8, 16, 32];
    /// Whether a persistent grid takes an early and a late block together, which evens out their trip counts.
    Paired = "paired", 0..=1, [0, 1];
    /// Whether the kernel starts while the one before it ends, and lets the next do so.
    EarlyLaunch = "early_launch", 0..=1, [0, 1];
    /// Whether a loop's last product runs in the next trip, under that trip's arithmetic.
    Rotate = "rotate", 0..=1, [0, 1];
    /// Whether the warpgroups of such a loop start their products in a fixed order.
    Turns = "turns", 0..=1, [0, 1];
    /// Whether a factor that a loop does not change stays in registers.
    Hold = "hold", 0..=1, [0, 1];
}

impl FromStr for Choice {
    type Err = PlanError;

    fn from_str(name: &str) -> Result<Self, PlanError> {
        Self::ALL.iter().copied().find(|choice| choice.name() == name).ok_or_else(|| PlanError::Unknown(name.into()))
    }
}

/// A value for some or all of the [`Choice`]s. The compiler makes those that are open.
///
/// ```
/// use mgpu_artifact::{Choice, Plan};
///
/// let plan: Plan = "stages=3, cluster=2".parse()?;
/// assert_eq!(plan, Plan::default().with(Choice::Stages, 3)?.with(Choice::Cluster, 2)?);
/// assert_eq!(plan.get(Choice::Warpgroups), None);
/// # Ok::<(), mgpu_artifact::PlanError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Plan(BTreeMap<Choice, u32>);

/// A choice that does not exist, or a value that it cannot take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// No choice has this name.
    #[error("a plan has no choice {0:?}; it has {all}", all = Choice::ALL.iter().map(|it| it.name()).collect::<Vec<_>>().join(", "))]
    Unknown(String),
    /// The value, as it was written, is outside the choice's range.
    #[error("`{}` is {value}; expected {} to {}", choice.name(), choice.range().start(), choice.range().end())]
    Value {
        /// Whose value it is.
        choice: Choice,
        /// What was given.
        value: String,
    },
}

impl Plan {
    /// `None` if it is open.
    pub fn get(&self, choice: Choice) -> Option<u32> {
        self.0.get(&choice).copied()
    }

    /// With `choice` pinned.
    pub fn with(mut self, choice: Choice, value: impl Into<i64>) -> Result<Self, PlanError> {
        let value = value.into();
        let fitting = u32::try_from(value).ok().filter(|value| choice.range().contains(value));
        self.0.insert(choice, fitting.ok_or_else(|| PlanError::Value { choice, value: value.to_string() })?);
        Ok(self)
    }

    /// With `choice` open.
    #[must_use]
    pub fn without(mut self, choice: Choice) -> Self {
        self.0.remove(&choice);
        self
    }

    /// With the choices of `defaults` where its own are open.
    #[must_use]
    pub fn or(self, defaults: &Self) -> Self {
        Self(defaults.iter().chain(self.0).collect())
    }

    /// The choices that are made, in the order of [`Choice::ALL`].
    pub fn iter(&self) -> impl Iterator<Item = (Choice, u32)> {
        self.0.iter().map(|(&choice, &value)| (choice, value))
    }

    /// Whether all choices are open.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// As `stages=3, cluster=2`.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(choice, value)| format!("{}={value}", choice.name())).collect();
        f.write_str(&pairs.join(", "))
    }
}

impl FromStr for Plan {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        text.split(',').filter(|pair| !pair.trim().is_empty()).try_fold(Self::default(), |plan, pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (choice, value) = (name.trim().parse()?, value.trim());
            plan.with(
                choice,
                value.parse::<i64>().map_err(|_| PlanError::Value { choice, value: format!("{value:?}") })?,
            )
        })
    }
}
