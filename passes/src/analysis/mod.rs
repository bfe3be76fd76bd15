//! What the passes need to know of a kernel.

mod bounds;
mod budget;
mod cuts;
mod dataflow;
mod divergence;
mod effects;
mod elements;
mod exchanges;
mod fallback;
mod flight;
mod hardware;
mod intervals;
mod launch_formula;
mod layouts;
mod lifetimes;
mod linear;
mod loops;
mod makers;
mod matrices;
mod names;
mod order;
mod partition;
mod peers;
mod positions;
mod precedence;
mod pressure;
mod product;
mod shared_memory;
mod slice;
mod staging;
mod tensor;
mod trace;
mod view;

pub use bounds::{checked_view, faults_by_element, may_fault};
pub use budget::{Budget, RESULT_PIECE_BYTES};
pub use cuts::{Cut, cuts, part_shape, tile_shape};
pub use dataflow::{Forward, Lattice, solve};
pub use divergence::Divergence;
pub use effects::{Origins, argument_effects, is_fence, touches};
pub use elements::destinations;
pub use exchanges::{
    Exchange, across_warps, exchanges, extract_mapping, last_along, overlay_mapping, scan_totals, staged_bytes,
    take_plan, whole_lines,
};
pub use fallback::{COPY_OVERHEAD_REGISTERS, Fallback, LEAST_ASYNC_BYTES, MOST_LOADING_REGISTERS, producer_registers};
pub use flight::{Products, ProductsInFlight, accumulators, is_asynchronous, is_in_async_proxy, join_targets};
pub use hardware::{Choice, Transfer, plan_tma, reads_in_place};
pub use intervals::{BUFFER_ALIGNMENT, Intervals, is_argument};
pub use launch_formula::{is_launch_constant, launch_formula};
pub use layouts::{Derived, Relation, Rule, chosen_layout, network_of, reduced_axes, slice_offsets, warpgroup_ops};
pub use linear::{Atom, Linear, Relations};
pub use loops::{end_of_trip, is_loop, outside_loops, whole_steps};
pub use makers::{is_defined_within, is_expression, makers_within};
pub use matrices::{MATRICES, Matrices, matrix_chunks};
pub use names::{name_of, shared_buffers};
pub use order::{Claim, Order, parts_of};
pub use partition::Partition;
pub use peers::arrivals_of_cluster_scope;
pub use positions::{known_elements, shares_counters};
pub use precedence::{Access, Positions, Precedence, Region, is_injective, is_made_in, moves_on, repeats};
pub use pressure::{Pressure, registers};
pub use product::{Factor, Product, ProductSize, exchange_time, order_of};
pub use shared_memory::{
    BARRIER_BYTES, LEAST_POOL_BYTES, SMALL_SCRATCH_BYTES, TIGHT_POOL_BYTES, buffers, bytes, check_budget, displacement,
    footprint, free_bytes, is_scratch, place, private_pitch, with_underlying,
};
pub use slice::{Slice, divisor, steering, uses_block_id};
pub use staging::{
    PlainRing, Tile, are_apart, in_block_of, is_block_code, is_column_major, is_for_the_first, readers, set_up,
};
pub use tensor::{Tensor, lies_inside, window};
pub use trace::{SharedView, Trace};
pub use view::{MergedView, accessed_view, shape_of};
