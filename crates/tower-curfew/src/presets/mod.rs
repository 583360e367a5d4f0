//! Whole stacks in the right order, one line each.

pub(crate) mod body;
pub(crate) mod client;
pub(crate) mod erased;
pub(crate) mod labelling;
pub(crate) mod outgoing;
mod server;

pub use body::Body;
pub use client::{ClientBuilder, ClientFuture, HttpClient, Transport};
pub use server::{ServerBuilder, ServerLayer};
