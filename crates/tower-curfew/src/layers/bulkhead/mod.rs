//! Limiting the calls in flight, and shedding the waiters that cannot finish in time.

mod adaptive;
mod compartment;
mod future;
mod handle;
mod layer;
mod permit;
mod rules;
mod seating;
mod service;
mod service_time;
mod waiter;

pub use future::{BulkheadBody, BulkheadFuture};
pub use handle::BulkheadHandle;
pub use layer::BulkheadLayer;
pub use service::Bulkhead;
