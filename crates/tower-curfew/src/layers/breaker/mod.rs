//! Failing fast while a dependency is down.

mod circuit;
mod future;
mod handle;
mod layer;
mod machine;
#[cfg(test)]
mod races;
mod rules;
mod service;
mod watch;

pub use future::{CircuitBreakerBody, CircuitBreakerFuture};
pub use handle::CircuitBreakerHandle;
pub use layer::{CircuitBreakerLayer, StateChange};
pub(crate) use rules::{Rules, Window};
pub use service::CircuitBreaker;
