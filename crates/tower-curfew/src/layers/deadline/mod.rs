//! The serving side: a caller's header becomes a deadline, and errors become responses.

mod future;
mod layer;
mod service;

pub use future::{DeadlineBody, DeadlineFuture};
pub use layer::DeadlineLayer;
pub use service::DeadlineService;
