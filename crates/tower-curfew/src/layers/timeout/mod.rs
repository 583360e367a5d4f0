//! A time limit on whatever is inside it.

mod choosing;
mod future;
mod layer;
mod service;

pub use choosing::AsyncLimit;
pub use future::{TimeoutBody, TimeoutFuture};
pub use layer::TimeoutLayer;
pub use service::Timeout;
