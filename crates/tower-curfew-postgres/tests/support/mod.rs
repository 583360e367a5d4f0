//! What the database tests, the benchmark and the soak share. Each uses a part of it.
#![allow(dead_code)]

pub mod db;
pub mod hops;
pub mod races;
pub mod schema;
pub mod server;
