//! The one error of every layer.

pub mod driver;
#[cfg(feature = "tonic-0_14")]
mod status;

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io};

use super::classify::Verdict;
use super::clock::{Span, Tick};
use super::event::Withheld;
use super::frame::{Frame, flag};
use super::label::Label;
use super::signal::Reason;
use super::{BoxError, causes};

/// The error of every layer, whatever their order or depth.
///
/// The inner service's own error is its [`source`](StdError::source); [`view`](Self::view) gives
/// it back with its type. On a gRPC call it may lie deeper in the chain, beneath a status.
pub struct Error(Box<Details>);

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A layer's own limit passed.
    Timeout,
    /// A deadline that came from outside the stack passed, or left too little time.
    DeadlineExceeded,
    /// A circuit breaker is open.
    CircuitOpen,
    /// The call was shed: a queue or a map is full, or it could not have finished in time.
    Overloaded,
    /// A rate limit is spent.
    RateLimited,
    /// The caller's signal fired.
    Cancelled,
    /// A strict `PropagateLayer` got a call with no deadline.
    MissingDeadline,
    /// The layer was built with a setting that it refuses.
    InvalidSetting,
    /// The inner service failed.
    Inner,
}

/// Whether a failed request took effect. It speaks for all attempts together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Delivery {
    /// It never reached the other side.
    NotSent,
    /// It arrived, and whatever it did was undone.
    RolledBack,
    /// It may have taken effect.
    Unknown,
}

/// An [`Error`] sorted into four cases, for a `match` that needs no wildcard.
///
/// The cases are a closed set: any kind that is added falls into one of them.
#[derive(Debug)]
pub enum ErrorView<'a, E> {
    /// The inner service failed with its own error.
    Inner(&'a E),
    /// Time ran out.
    Timeout,
    /// A breaker, a bulkhead or a rate limit refused the call.
    Rejected,
    /// Anything else.
    Other,
}

/// How the request that an error is about relates to that of the layer which receives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    SameRequest,
    Unsure,
    OtherRequest,
}

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    label: Option<Label>,
    message: Option<String>,
    limit: Option<Duration>,
    retry_after: Option<Duration>,
    attempts: u32,
    delivery: Delivery,
    withheld: Option<Withheld>,
    verdict: Option<Verdict>,
    origin: Origin,
    /// The deadline that passed, by which its owner knows the error for its own.
    deadline: Option<Tick>,
    gave_up: bool,
    unknown_write: bool,
    /// Made of a foreign error by a layer that has not returned it yet.
    is_foreign: bool,
    cause: Option<BoxError>,
    #[cfg(feature = "tonic-0_14")]
    status: Option<status::Attached>,
}

impl Error {
    /// An inner service's failure, for a transport or driver that knows what became of the request.
    pub fn new(cause: impl Into<BoxError>, delivery: Delivery) -> Self {
        Self::of_kind(ErrorKind::Inner, None).caused_by(cause.into()).with_delivery(delivery)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the kind is `Timeout` or `DeadlineExceeded`. To look through a whole chain of
    /// sources, use [`is_timeout`](crate::is_timeout).
    pub fn is_timeout(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Timeout | ErrorKind::DeadlineExceeded)
    }

    /// The name of the layer that made this error.
    pub fn layer(&self) -> Option<&str> {
        self.0.label.as_ref().map(Label::layer)
    }

    /// The name of that layer's stack.
    pub fn stack(&self) -> Option<&str> {
        self.0.label.as_ref()?.stack()
    }

    /// The time limit that passed.
    pub fn limit(&self) -> Option<Duration> {
        self.0.limit
    }

    /// When a rejected call is worth making again, if the layer knows.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The attempts made, counting the first.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Whether the request took effect.
    pub fn delivery(&self) -> Delivery {
        self.0.delivery
    }

    /// Why a `RetryLayer` made no further attempt, if one could have helped.
    pub fn retry_withheld(&self) -> Option<Withheld> {
        self.0.withheld
    }

    /// Sorts this error for an exhaustive `match`. `E` is looked for down the chain of sources.
    pub fn view<E: StdError + 'static>(&self) -> ErrorView<'_, E> {
        match self.0.kind {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => ErrorView::Timeout,
            ErrorKind::CircuitOpen | ErrorKind::Overloaded | ErrorKind::RateLimited => {
                ErrorView::Rejected
            }
            ErrorKind::Inner => causes::find(self).map_or(ErrorView::Other, ErrorView::Inner),
            _ => ErrorView::Other,
        }
    }

    /// The inner service's error by value.
    ///
    /// # Errors
    ///
    /// This error again, unless the inner service failed with an `E` itself.
    pub fn downcast<E: StdError + 'static>(mut self) -> Result<E, Self> {
        if self.0.kind != ErrorKind::Inner {
            return Err(self);
        }
        #[cfg(feature = "tonic-0_14")]
        self.uncover::<E>();
        match self.0.cause.take().map(|cause| cause.downcast()) {
            Some(Ok(cause)) => Ok(*cause),
            Some(Err(other)) => Err(self.caused_by(other)),
            None => Err(self),
        }
    }
}

impl Error {
    fn of_kind(kind: ErrorKind, label: Option<&Label>) -> Self {
        Self(Box::new(Details {
            kind,
            label: label.cloned(),
            message: None,
            limit: None,
            retry_after: None,
            attempts: 1,
            delivery: Delivery::Unknown,
            withheld: None,
            verdict: None,
            origin: Origin::SameRequest,
            deadline: None,
            gave_up: false,
            unknown_write: false,
            is_foreign: false,
            cause: None,
            #[cfg(feature = "tonic-0_14")]
            status: None,
        }))
    }

    fn caused_by(mut self, cause: BoxError) -> Self {
        self.0.cause = Some(cause);
        self
    }

    fn out_of_time(kind: ErrorKind, label: Option<&Label>) -> Self {
        Self::of_kind(kind, label).caused_by(Box::new(io::Error::from(io::ErrorKind::TimedOut)))
    }

    #[cold]
    pub(crate) fn deadline_exceeded(deadline: Tick, label: &Label) -> Self {
        let mut error = Self::out_of_time(ErrorKind::DeadlineExceeded, Some(label));
        error.0.deadline = Some(deadline);
        error
    }

    /// `deadline` passed while the request still waited to be sent.
    #[cold]
    pub(crate) fn expired_unsent(deadline: Tick) -> Self {
        let mut error = Self::out_of_time(ErrorKind::DeadlineExceeded, None);
        error.0.deadline = Some(deadline);
        error.with_delivery(Delivery::NotSent)
    }

    pub(crate) fn too_little_time(remaining: Duration, needed: Duration) -> Self {
        let mut error = Self::out_of_time(ErrorKind::DeadlineExceeded, None);
        error.0.message = Some(format!("{remaining:?} left where {needed:?} is needed"));
        error.0.origin = Origin::Unsure;
        error.with_delivery(Delivery::NotSent)
    }

    /// A call that `label`'s layer refuses to send.
    #[cold]
    pub(crate) fn rejected(kind: ErrorKind, label: &Label, retry_after: Option<Duration>) -> Self {
        let mut error = Self::of_kind(kind, Some(label)).with_delivery(Delivery::NotSent);
        error.0.retry_after = retry_after;
        error
    }

    #[cold]
    pub(crate) fn cancelled(reason: &Reason, label: &Label) -> Self {
        Self::of_kind(ErrorKind::Cancelled, Some(label)).saying(reason)
    }

    #[cold]
    pub(crate) fn invalid_setting(why: impl Into<BoxError>, label: &Label) -> Self {
        let why = why.into();
        Self::rejected(ErrorKind::InvalidSetting, label, None).saying(&why).caused_by(why)
    }

    /// A request that could not be made. Another try would not help, and no dependency is at fault.
    #[cold]
    pub(crate) fn of_bad_request(cause: impl Into<BoxError>) -> Self {
        let mut error = Self::new(cause, Delivery::NotSent);
        error.0.verdict = Some(Verdict::NEUTRAL);
        error
    }

    /// Adds a detail to the message.
    pub(crate) fn saying(mut self, detail: impl fmt::Display) -> Self {
        self.0.message = Some(detail.to_string());
        self
    }

    pub(crate) fn with_delivery(mut self, delivery: Delivery) -> Self {
        self.0.delivery = delivery;
        self
    }

    /// Takes over what an inner service returned, which is one of ours if a layer made it.
    pub(crate) fn from_inner(error: BoxError) -> Self {
        let ours = match error.downcast::<Self>() {
            Ok(ours) => *ours,
            Err(foreign) => {
                let delivery = causes::delivery(&*foreign);
                return Self::around(foreign).with_delivery(delivery);
            }
        };
        match ours.0.origin {
            Origin::SameRequest => ours,
            Origin::Unsure => ours.with_delivery(Delivery::Unknown),
            // Whatever became of that request, the service may have acted on this one.
            Origin::OtherRequest => Self::around(Box::new(ours)),
        }
    }

    /// Takes over what a user's closure returned, where any layer's error is a nested call's.
    pub(crate) fn from_closure(error: BoxError) -> Self {
        let is_nested = error.downcast_ref().is_some_and(|ours: &Self| ours.0.label.is_some());
        if is_nested { Self::around(error) } else { Self::from_inner(error) }
    }

    /// `anyhow` and `#[error(transparent)]` leave a nested call's error out of the chain, but not
    /// its cause. The notes in `frame` keep that cause from being taken for this request's.
    pub(crate) fn heeding_notes(mut self, frame: Frame) -> Self {
        let is_hidden = frame.has(flag::NESTED_FAILURE)
            && self.0.is_foreign
            && self.source().is_some_and(|cause| causes::find::<Self>(cause).is_none());
        if is_hidden {
            self.0.delivery = Delivery::Unknown;
            self.0.unknown_write |= frame.has(flag::NESTED_UNKNOWN_WRITE);
        }
        self
    }

    /// Marks this as the error of a nested call, for whichever layer is around the caller.
    pub(crate) fn leave_as_nested(mut self) -> Self {
        self.0.origin = Origin::OtherRequest;
        self.note_failure();
        self
    }

    fn note_failure(&self) {
        let write = if self.0.unknown_write { flag::NESTED_UNKNOWN_WRITE } else { 0 };
        Frame::note(|outer| outer.set(flag::NESTED_FAILURE | write, true));
    }

    /// An inner error that keeps what a nested call's error says about trying again.
    fn around(cause: BoxError) -> Self {
        let mut error = Self::of_kind(ErrorKind::Inner, None);
        error.0.is_foreign = true;
        if let Some(nested) = causes::find::<Self>(&*cause) {
            error.0.gave_up = nested.0.gave_up;
            error.0.unknown_write = nested.0.unknown_write;
            error.0.verdict = nested.0.verdict;
            error.0.deadline = nested.0.deadline;
        }
        error.caused_by(cause)
    }

    /// The error for a failed `poll_ready`. It belongs to no request yet.
    #[cold]
    pub(crate) fn unready(error: impl Into<BoxError>) -> Self {
        let mut error = Self::from_inner(error.into()).with_delivery(Delivery::NotSent);
        error.0.origin = Origin::Unsure;
        error
    }

    /// The error for a failed `poll_ready`, as the outcome of the request that waited for it.
    pub(crate) fn unready_for_call(error: impl Into<BoxError>) -> Self {
        let mut error = Self::unready(error);
        error.0.origin = Origin::SameRequest;
        error
    }

    /// Makes this the error of `deadline` passing, keeping what is known about the request.
    /// With a `limit`, the layer owns that deadline.
    pub(crate) fn into_expiry(self, deadline: Tick, limit: Option<Span>, label: &Label) -> Self {
        let mut expiry = Self::deadline_exceeded(deadline, label).with_delivery(self.0.delivery);
        expiry.0.attempts = self.0.attempts;
        expiry.0.gave_up = self.0.gave_up;
        expiry.0.unknown_write = self.0.unknown_write;
        expiry.0.withheld = self.0.withheld;
        if self.0.kind == ErrorKind::Inner {
            expiry.0.cause = Some(Box::new(io::Error::new(io::ErrorKind::TimedOut, self)));
        }
        if let Some(limit) = limit {
            expiry.0.kind = ErrorKind::Timeout;
            expiry.0.limit = Some(limit.duration());
            expiry.0.deadline = None;
        }
        expiry
    }

    /// Records what the layer that returns this error knows about the request.
    pub(crate) fn leave_layer(&mut self, origin: Origin, frame: Frame) {
        let details = &mut *self.0;
        details.origin = origin;
        details.attempts = details.attempts.max(frame.attempt());
        details.unknown_write |= frame.has(flag::DROPPED_WRITE)
            || (frame.has(flag::WRITE) && details.delivery == Delivery::Unknown);
        details.is_foreign = false;
        if origin != Origin::SameRequest {
            self.note_failure();
        }
        #[cfg(feature = "tonic-0_14")]
        if frame.has(flag::GRPC) {
            self.attach_grpc_status();
        }
    }

    /// Records why a retry loop ended with this error.
    pub(crate) fn end_retries(&mut self, withheld: Option<Withheld>, gave_up: bool) {
        self.0.withheld = withheld;
        self.0.gave_up = gave_up;
    }

    pub(crate) fn is_for_deadline(&self, deadline: Tick) -> bool {
        self.0.deadline == Some(deadline)
    }

    pub(crate) fn gave_up(&self) -> bool {
        self.0.gave_up
    }

    pub(crate) fn reports_unknown_write(&self) -> bool {
        self.0.unknown_write
    }

    /// The verdict that the error's maker gave it.
    pub(crate) fn verdict(&self) -> Option<Verdict> {
        self.0.verdict
    }

    /// The kind, looking through to the error of a nested call.
    pub(crate) fn root_kind(&self) -> ErrorKind {
        let all = causes::chain(self).filter_map(|error| error.downcast_ref::<Self>());
        all.map(Self::kind).find(|&kind| kind != ErrorKind::Inner).unwrap_or(ErrorKind::Inner)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &*self.0;
        f.write_str(match details.kind {
            ErrorKind::Timeout => "timed out",
            ErrorKind::DeadlineExceeded => "deadline exceeded",
            ErrorKind::CircuitOpen => "circuit open",
            ErrorKind::Overloaded => "overloaded",
            ErrorKind::RateLimited => "rate limited",
            ErrorKind::Cancelled => "cancelled",
            ErrorKind::MissingDeadline => "refused a call that has no deadline",
            ErrorKind::InvalidSetting => "invalid setting",
            ErrorKind::Inner => "the service failed",
        })?;
        if let Some(limit) = details.limit {
            write!(f, " after {limit:?}")?;
        }
        if let Some(label) = &details.label {
            write!(f, " in {label}")?;
        }
        if details.attempts > 1 {
            write!(f, " on attempt {}", details.attempts)?;
        }
        if let Some(wait) = details.retry_after {
            write!(f, "; try again in {wait:?}")?;
        }
        match (&details.message, &details.cause) {
            (Some(message), _) => write!(f, ": {message}"),
            // Most logs print only the top of a chain, and the cause is all there is to tell.
            (None, Some(cause)) if details.kind == ErrorKind::Inner => write!(f, ": {cause}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &format_args!("{self}"))
            .field("delivery", &self.0.delivery)
            .field("source", &self.source())
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        #[cfg(feature = "tonic-0_14")]
        if let Some(attached) = &self.0.status {
            return Some(&attached.status);
        }
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}
