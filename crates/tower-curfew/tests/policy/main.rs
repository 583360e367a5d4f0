//! Policy files: what loads, what is refused, how a loaded stack runs, and reloads.
#![cfg(feature = "serde")]

#[macro_use]
#[path = "../contract/mod.rs"]
mod contract;

mod format;
mod refusals;
mod reload;
mod running;
mod spelling;
mod support;
