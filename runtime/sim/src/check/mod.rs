//! The checks that need history: which accesses happen before which, and which have touched each byte.

mod clock;
mod in_flight;
mod order;
mod shadow;

pub(crate) use clock::Clock;
pub(crate) use in_flight::{InFlight, WorkId};
pub(crate) use order::{Arrivals, ClusterOrder, DeviceOrder};
pub(crate) use shadow::{Conflict, Record, Shadow, Stamp, Touch, Unit};
