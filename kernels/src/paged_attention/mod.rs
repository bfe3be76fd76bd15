//! Decode attention: a few queries for each sequence, over a paged KV cache, with split-KV.
//!
//! With GQA, the query heads that share a KV head are the rows of one product, so that each key and value is read once.

mod append;
mod cache;
mod dense;
mod entry;
mod gather;
mod kernel;
mod merge;
mod plan;
mod repair;
mod rows;
mod schedule;
mod scores;
mod split;
mod task;

pub(crate) use self::dense::plan_dense;
use crate::Entry;

pub(crate) const ENTRIES: &[&Entry] = &[&entry::PAGED_ATTENTION, &append::PAGED_APPEND, &gather::PAGED_GATHER];
