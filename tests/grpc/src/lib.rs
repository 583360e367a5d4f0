//! Tests against real tonic, Python's grpcio and curl, over loopback.
#![cfg(test)]

mod breaker;
mod curl;
mod deadlines;
mod grpcio;
mod hops;
mod probe;
mod retries;
mod statuses;
mod streams;
mod wiring;
