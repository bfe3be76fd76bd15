//! The simulator, on small pieces of PTX.

mod addresses;
mod clusters;
mod collectives;
mod copies;
mod counts;
mod floats;
mod hardware;
mod integers;
mod kernel;
mod matrices;
mod mbarriers;
mod modules;
mod pipeline;
mod races;
mod schedules;
mod scopes;
mod stopping;
mod unchecked;
