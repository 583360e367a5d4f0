//! The timeout, retry, breaker, propagate, deadline and replay layers, on a paused clock.

#[macro_use]
#[path = "../contract/mod.rs"]
mod contract;

mod contracts;
