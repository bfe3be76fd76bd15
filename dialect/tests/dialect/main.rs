//! The crate's one test binary.

mod builder_misuse;
mod builder_output;
mod builder_random;
mod op_reference;
mod op_table;
