//! Answering with a value or a closure when the dependency cannot.

mod future;
mod layer;
mod service;
pub(crate) mod source;

pub use future::FallbackFuture;
pub use layer::FallbackLayer;
pub use service::Fallback;
pub use source::FallbackInfo;
