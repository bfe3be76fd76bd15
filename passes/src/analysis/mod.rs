//! What the passes need to know of a kernel.

mod arrivals;
mod dataflow;
mod effects;
mod flight;
mod hardware;
mod intervals;
mod launch_formula;
mod layouts;
mod lifetimes;
mod loops;
mod matrices;
mod names;
mod peers;
mod shared_memory;
mod tensor;
mod trace;
mod view;

pub use arrivals::settled_arrivals;
pub use dataflow::{Forward, Lattice, solve};
pub use effects::{Origins, argument_effects, touches};
pub use flight::{in_flight, is_asynchronous};
pub use hardware::{Choice, Transfer, plan_tma, reads_in_place};
pub use intervals::{Intervals, SHARED_ALIGNMENT, is_argument};
pub use launch_formula::{is_launch_constant, launch_formula};
pub use layouts::{Derived, Relation, Rule, chosen_layout, join_layouts, reduced_axes, slice_offsets};
pub use loops::is_loop;
pub use matrices::{MATRICES, matrix_chunks};
pub use names::{name_of, shared_buffers};
pub use peers::arrivals_of_cluster_scope;
pub use shared_memory::{BARRIER_BYTES, buffers, bytes, check_budget, footprint, place, private_pitch};
pub use tensor::{Tensor, window};
pub use trace::{SharedView, Trace};
pub use view::{MergedView, accessed_view, shape_of};
