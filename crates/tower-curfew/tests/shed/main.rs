//! The hedge, rate limit, fallback and last-good layers and the test tools, on a paused clock.

#[macro_use]
#[path = "../contract/mod.rs"]
mod contract;

mod hedge;
mod rate_limit;
mod support;
