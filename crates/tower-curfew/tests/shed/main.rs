//! The hedge, rate limit, fallback and last-good layers and the test tools, on a paused clock.

#[macro_use]
#[path = "../contract/mod.rs"]
mod contract;

mod fallback;
mod hedge;
mod last_good;
mod rate_limit;
mod support;
#[cfg(feature = "test-util")]
mod test_util;
