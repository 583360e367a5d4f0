//! Sending a second attempt beside a slow one, and taking whichever answers first.

mod future;
mod latency;
mod layer;
mod race;
mod service;

pub use future::HedgeFuture;
pub use layer::HedgeLayer;
pub use service::Hedge;
