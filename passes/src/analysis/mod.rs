//! What the passes need to know of a kernel.

mod arrivals;
mod effects;
mod flight;
mod layouts;
mod loops;
mod matrices;
mod ranges;
mod view;

pub use arrivals::settled_arrivals;
pub use effects::{Origins, argument_effects, touches};
pub use flight::{in_flight, is_asynchronous};
pub use layouts::{Derived, Relation, Rule, chosen_layout, join_layouts, reduced_axes, slice_offsets};
pub use loops::is_loop;
pub use matrices::{MATRICES, matrix_chunks};
pub use ranges::{Ranges, SHARED_ALIGNMENT, is_argument};
pub use view::{MergedView, accessed_view};
