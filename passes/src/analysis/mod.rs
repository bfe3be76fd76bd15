//! What the passes need to know of a kernel.

mod arrivals;
mod dataflow;
mod effects;
mod flight;
mod layouts;
mod loops;
mod matrices;
mod peers;
mod ranges;
mod view;

pub use arrivals::settled_arrivals;
pub use dataflow::{Forward, Lattice, solve};
pub use effects::{Origins, argument_effects, touches};
pub use flight::{in_flight, is_asynchronous};
pub use layouts::{Derived, Relation, Rule, chosen_layout, join_layouts, reduced_axes, slice_offsets};
pub use loops::is_loop;
pub use matrices::{MATRICES, matrix_chunks};
pub use peers::arrivals_of_cluster_scope;
pub use ranges::{Ranges, SHARED_ALIGNMENT, is_argument};
pub use view::{MergedView, accessed_view};
