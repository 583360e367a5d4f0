//! Tower middleware that gives a request one time budget and keeps it through retries, across
//! hops and into the database.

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
pub use base::error::{Delivery, Error, ErrorKind, ErrorView, driver};
pub use base::event::{BreakerState, Ending, Event, EventKind, Listener, Withheld};
pub use base::headers::TimeoutHeader;
pub use base::label::SettingError;
pub use base::marks::{Attempt, Idempotent, LongStream, OperationKey};
pub use base::request::{Call, Plain};
pub use base::scope::{Scope, Scoped, detach, spawn, spawn_blocking};
pub use base::signal::{Fired, Reason, Signal, TimeoutInfo};
pub use execute::{Execute, ExecuteFuture, Operation, execute};
pub use layers::breaker::*;
pub use layers::bulkhead::*;
pub use layers::deadline::*;
pub use layers::fallback::*;
pub use layers::grpc_methods::*;
pub use layers::hedge::*;
pub use layers::idempotency::*;
pub use layers::last_good::*;
pub use layers::propagate::*;
pub use layers::rate_limit::*;
pub use layers::replay::*;
pub use layers::retry::*;
pub use layers::timeout::*;
pub use presets::*;
#[cfg(feature = "metrics")]
pub use telemetry::MetricsListener;

/// The type parameters that options change. You name them only to write a layer's full type.
pub mod mode {
    pub use crate::base::body::{CoverBody, HeadOnly};
    pub use crate::base::classify::{Classifier, DefaultClassifier};
    pub use crate::base::deferred::{CoverReadiness, PassReadiness};
    pub use crate::base::keyed::{PerAuthority, PerKey, Unkeyed};
    pub use crate::base::limit::{FixedLimit, PerCallLimit};
    pub use crate::layers::fallback::source::{FallbackFn, FallbackRequestFn, FallbackValue};
}
