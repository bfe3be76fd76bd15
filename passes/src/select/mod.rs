//! From the stage `inlined` to `selected`: decides what TMA and the tensor cores do, and how the buffers that they touch
//! are stored. All else becomes loads and stores, with a remark.
//!
//! Indexers are merged last, since a tensor map needs the part of a chain of views that is the same for the whole launch.

pub mod choose_tilings;
pub mod expand_contractions;
pub mod expand_rings;
mod lengths;
mod look_ahead;
pub mod merge_indexers;
mod pieces;
pub mod restore_branches;
pub mod run_once;
pub mod select_copies;
mod selector;
pub mod separate_trips;
pub mod stage_factors;
mod tensor_map;
mod tf32;

use selector::Selector;
