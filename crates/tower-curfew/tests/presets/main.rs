//! The presets over an in-memory transport, on the paused clock.

#[macro_use]
#[path = "../contract/mod.rs"]
mod contract;

mod body;
mod client;
mod contracts;
mod grpc_methods;
mod options;
mod server;
mod stand_ins;
mod upstream;
