//! Answering a failed `GET` with the last good response that the same caller got.

mod body;
mod directives;
mod entry;
mod future;
mod interest;
mod layer;
mod lookup;
mod service;
mod store;

pub use body::LastGoodBody;
pub use entry::Stale;
pub use future::LastGoodFuture;
pub use layer::LastGoodLayer;
pub use service::LastGood;
