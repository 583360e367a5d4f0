//! Trying again, within a budget and a deadline.

mod backoff;
mod decision;
mod future;
mod layer;
mod service;

pub use backoff::Backoff;
pub use decision::RetryInfo;
pub use future::RetryFuture;
pub use layer::RetryLayer;
pub use service::Retry;
