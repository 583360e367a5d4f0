//! Keeping calls to a rate, with a token bucket.

mod bucket;
mod future;
mod layer;
mod service;
mod waiter;

pub(crate) use bucket::Rate;
pub use future::RateLimitFuture;
pub use layer::RateLimitLayer;
pub use service::RateLimit;
