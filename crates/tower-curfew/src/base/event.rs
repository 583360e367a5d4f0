//! What layers report, as typed values and through tracing.

use std::sync::Arc;
use std::time::Duration;

use super::clock::Tick;
use super::error::ErrorKind;
use super::headers::TimeoutHeader;
use super::label::Label;
use super::marks::OperationKey;

/// Receives layers' events. It runs on the call's own task, so it should be quick.
///
/// Any `Fn(&Event<'_>)` is one.
pub trait Listener: Send + Sync + 'static {
    /// Called once for each event.
    fn on_event(&self, event: &Event<'_>);
}

impl<F: Fn(&Event<'_>) + Send + Sync + 'static> Listener for F {
    fn on_event(&self, event: &Event<'_>) {
        self(event);
    }
}

impl Listener for Arc<dyn Listener> {
    fn on_event(&self, event: &Event<'_>) {
        (**self).on_event(event);
    }
}

/// Something that a layer did or saw.
#[derive(Debug)]
pub struct Event<'a> {
    pub(crate) label: &'a Label,
    pub(crate) key: Option<&'a OperationKey>,
    pub(crate) attempt: u32,
    pub(crate) deadline: Tick,
    pub(crate) kind: EventKind<'a>,
}

impl<'a> Event<'a> {
    /// What happened.
    pub fn kind(&self) -> &EventKind<'a> {
        &self.kind
    }

    /// The name of the layer.
    pub fn layer(&self) -> &str {
        self.label.layer()
    }

    /// The name of the layer's stack.
    pub fn stack(&self) -> Option<&str> {
        self.label.stack()
    }

    /// The request's operation key.
    pub fn operation_key(&self) -> Option<&OperationKey> {
        self.key
    }

    /// The attempt that this is about, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The time that the call has left, if it has a deadline.
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.since(Tick::now()).limited()
    }

    pub(crate) fn trace(&self) {
        macro_rules! trace_at {
            ($level:ident, $message:literal) => {
                tracing::$level!(
                    target: "tower_curfew",
                    stack = self.stack(),
                    layer = self.layer(),
                    operation = self.key.map(OperationKey::as_str),
                    attempt = self.attempt,
                    remaining_ms = self.remaining().map(|left| left.as_millis()),
                    detail = ?self.kind,
                    $message
                )
            };
        }
        match self.kind {
            EventKind::Arrived { .. } => trace_at!(trace, "request arrived"),
            EventKind::Called => trace_at!(trace, "call began"),
            EventKind::Finished { .. } => trace_at!(trace, "call finished"),
            EventKind::TimedOut { .. } => trace_at!(info, "timed out"),
            EventKind::Overran { .. } => trace_at!(debug, "work outlived its caller"),
            EventKind::Retrying { .. } => trace_at!(debug, "retrying"),
            EventKind::RetryWithheld { .. } => trace_at!(debug, "retry withheld"),
            EventKind::Hedged => trace_at!(debug, "hedging"),
            EventKind::HedgeWithheld { .. } => trace_at!(debug, "hedge withheld"),
            EventKind::FellBack { .. } => trace_at!(debug, "fell back"),
            EventKind::Occupancy { .. } => trace_at!(trace, "occupancy changed"),
            EventKind::Rejected { .. } => trace_at!(debug, "call rejected"),
            EventKind::BreakerChanged { .. } => trace_at!(warn, "breaker changed state"),
            EventKind::MalformedHeader { .. } => trace_at!(debug, "malformed header ignored"),
        }
    }
}

/// What an [`Event`] is about.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum EventKind<'a> {
    /// A request reached a `DeadlineLayer`.
    #[non_exhaustive]
    Arrived {
        /// The time that its caller allowed, if it sent a deadline that we trust.
        allowed: Option<Duration>,
    },
    /// A call reached a `RetryLayer`.
    Called,
    /// A call beneath a `TimeoutLayer` or a `DeadlineLayer` ended or got its response head.
    #[non_exhaustive]
    Finished {
        /// How long it ran.
        elapsed: Duration,
        /// How it ended.
        ending: Ending,
    },
    /// This layer's own limit passed.
    #[non_exhaustive]
    TimedOut {
        /// The limit.
        limit: Duration,
    },
    /// Work went on after its signal fired, and has now ended.
    #[non_exhaustive]
    Overran {
        /// How long it went on.
        duration: Duration,
    },
    /// An attempt failed and another will follow.
    #[non_exhaustive]
    Retrying {
        /// The wait before it.
        wait: Duration,
    },
    /// An attempt failed in a way that a retry could mend, and none follows.
    #[non_exhaustive]
    RetryWithheld {
        /// Why.
        reason: Withheld,
    },
    /// A `HedgeLayer` sent another attempt beside one that is still running.
    Hedged,
    /// A hedge was due and was not sent.
    #[non_exhaustive]
    HedgeWithheld {
        /// Why.
        reason: Withheld,
    },
    /// A fallback or a stale response stood in for the dependency.
    #[non_exhaustive]
    FellBack {
        /// Whether the call was skipped without being sent.
        skipped: bool,
    },
    /// A call entered or left a bulkhead or its queue. The changes add up to its occupancy.
    #[non_exhaustive]
    Occupancy {
        /// The change in calls in flight: -1, 0 or 1.
        in_flight: i8,
        /// The change in calls queued: -1, 0 or 1.
        queued: i8,
    },
    /// This layer refused a call without sending it.
    #[non_exhaustive]
    Rejected {
        /// The kind of the error that the caller got.
        kind: ErrorKind,
    },
    /// A breaker changed state.
    #[non_exhaustive]
    BreakerChanged {
        /// The state before.
        from: BreakerState,
        /// The state now.
        to: BreakerState,
        /// The breaker's key, if there is one breaker per key.
        key: Option<&'a str>,
    },
    /// A request's timeout header could not be read, and was ignored.
    #[non_exhaustive]
    MalformedHeader {
        /// Which one.
        header: TimeoutHeader,
    },
}

/// How a timed call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// The inner service gave a response.
    Answered,
    /// The inner service gave an error.
    Failed,
    /// Time ran out, so its true latency is unknown.
    Cut,
    /// The caller dropped it.
    Dropped,
}

/// Why a retry was withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Withheld {
    /// Every allowed retry has been made.
    Exhausted,
    /// The budget is empty.
    Budget,
    /// The wait would not end before the deadline.
    Deadline,
    /// The request may have been applied, and is not idempotent.
    NotIdempotent,
    /// A tier below has retried already, or the server said not to.
    GiveUpMark,
    /// The server asked for a longer wait than is allowed.
    RetryAfterTooLong,
    /// The request body is longer than the replay limit.
    BodyTooLarge,
    /// The request body ended in an error.
    BodyFailed,
    /// The caller cancelled.
    Cancelled,
}

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BreakerState {
    /// Calls pass.
    Closed,
    /// Calls are rejected until the open time is over.
    Open,
    /// A few probes pass, to see whether the dependency is back.
    HalfOpen,
    /// Calls are rejected until somebody resets the breaker.
    HeldOpen,
}
