//! The reqwest client against real servers, over loopback.
#![cfg(test)]

mod bodies;
mod builder;
mod deadlines;
mod redirects;
mod retries;
mod stand_ins;
mod wiring;
