//! Tower middleware that gives a request one time budget and keeps it through retries, across
//! hops and into the database.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_curfew::{CircuitBreakerLayer, DeadlineLayer, PropagateLayer, RetryLayer, TimeoutLayer};
//!
//! // Around a client. The first layer is the outermost.
//! let calling = ServiceBuilder::new()
//!     .layer(TimeoutLayer::new(Duration::from_secs(10))) // all attempts and waits
//!     .layer(RetryLayer::new(3))
//!     .layer(CircuitBreakerLayer::new())
//!     .layer(TimeoutLayer::new(Duration::from_secs(2))) // each attempt
//!     .layer(PropagateLayer::new()); // time left -> header
//!
//! // On an axum or tonic server. Calls made by its handlers inherit the deadline.
//! let serving = DeadlineLayer::new(Duration::from_secs(5));
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | get a whole stack in one line | [`HttpClient`], [`ServerLayer`] |
//! | limit time | [`TimeoutLayer`], [`DeadlineLayer`], [`PropagateLayer`] |
//! | ask what is left, or stop other work | [`Deadline`], [`Signal`], [`Scope`] |
//! | try again | [`RetryLayer`], [`HedgeLayer`], [`ReplayLayer`], [`IdempotencyLayer`] |
//! | survive overload | [`CircuitBreakerLayer`], [`BulkheadLayer`], [`RateLimitLayer`] |
//! | answer without a dependency | [`FallbackLayer`], [`LastGoodLayer`] |
//! | guard something that is not HTTP | [`execute`], [`Call`] |
//! | see what happened | [`Error`], [`Listener`] |
//! | find a bad order or limit in a test | [`check`] |
//!
//! Calls must be polled on a tokio runtime with its timer on. Without one, tokio panics.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum-0_8` | the [`Deadline`] extractor, and `?` on an [`Error`] in a handler |
//! | `tonic-0_14`, `reqwest-0_13` | a client preset each, in the module of that name |
//! | `metrics` | `MetricsListener`, for version 0.25 of the `metrics` facade |
//! | `serde` | policy files, in the module `policy` |
//! | `metrics-dump` | checking a stack against a Prometheus text dump |
//! | `test-util` | fault injection, in the module `test_util` |

mod base;
pub mod check;
mod execute;
mod layers;
#[cfg(feature = "serde")]
pub mod policy;
mod presets;
#[cfg(feature = "reqwest-0_13")]
pub mod reqwest_0_13;
#[cfg(feature = "metrics")]
mod telemetry;
#[cfg(feature = "test-util")]
pub mod test_util;
#[cfg(feature = "tonic-0_14")]
pub mod tonic_0_14;

pub use base::BoxError;
pub use base::budget::Budget;
pub use base::causes::is_timeout;
pub use base::classify::Class;
pub use base::deadline::Deadline;
#[doc(hidden)]
pub use base::error::driver;
pub use base::error::{Delivery, Error, ErrorKind, ErrorView};
pub use base::event::{BreakerState, Ending, Event, EventKind, KeyAnswer, Listener, Withheld};
pub use base::headers::TimeoutHeader;
pub use base::label::SettingError;
pub use base::marks::{Attempt, Idempotent, LongStream, OperationKey};
pub use base::request::{Call, Plain};
pub use base::scope::{Scope, detach, spawn, spawn_blocking};
pub use base::signal::{Reason, Signal, TimeoutInfo};
pub use execute::{Execute, Operation, execute};
pub use layers::breaker::{
    CircuitBreaker, CircuitBreakerBody, CircuitBreakerHandle, CircuitBreakerLayer, StateChange,
};
pub use layers::bulkhead::{Bulkhead, BulkheadBody, BulkheadHandle, BulkheadLayer};
pub use layers::deadline::{DeadlineBody, DeadlineLayer, DeadlineService};
pub use layers::fallback::{Fallback, FallbackInfo, FallbackLayer};
pub use layers::grpc_methods::{GrpcMethods, GrpcMethodsLayer};
pub use layers::hedge::{Hedge, HedgeLayer};
pub use layers::idempotency::{
    ClaimOutcome, Idempotency, IdempotencyBody, IdempotencyClaim, IdempotencyKeyLayer,
    IdempotencyKeyService, IdempotencyLayer, IdempotencyStore, IdempotencyStoreFuture,
    MemoryIdempotencyStore,
};
pub use layers::last_good::{LastGood, LastGoodBody, LastGoodLayer, Stale};
pub use layers::propagate::{Propagate, PropagateLayer};
pub use layers::rate_limit::{RateLimit, RateLimitLayer};
pub use layers::replay::{Replay, ReplayBody, ReplayLayer};
pub use layers::retry::{Backoff, Retry, RetryInfo, RetryLayer};
pub use layers::timeout::{Timeout, TimeoutBody, TimeoutLayer};
pub use presets::{Body, ClientBuilder, HttpClient, ServerBuilder, ServerLayer, Transport};
#[cfg(feature = "metrics")]
pub use telemetry::MetricsListener;

/// The futures that functions return. Name a service's future as `<S as Service<R>>::Future`.
pub mod future {
    pub use crate::base::scope::Scoped;
    pub use crate::base::signal::Fired;
    pub use crate::presets::ClientFuture;
}

/// The type parameters that options change. You name them only to write a layer's full type.
pub mod mode {
    pub use crate::base::body::{CoverBody, HeadOnly};
    pub use crate::base::classify::{Classifier, DefaultClassifier};
    pub use crate::base::deferred::{CoverReadiness, PassReadiness};
    pub use crate::base::keyed::{PerAuthority, PerKey, Unkeyed};
    pub use crate::base::limit::{FixedLimit, PerCallLimit};
    pub use crate::layers::fallback::source::{FallbackFn, FallbackRequestFn, FallbackValue};
    pub use crate::layers::timeout::AsyncLimit;
}
