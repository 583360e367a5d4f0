//! Writing the time left into a header.

mod future;
mod layer;
mod service;

pub use future::PropagateFuture;
pub use layer::PropagateLayer;
pub use service::Propagate;
