//! The one judgement of an outcome that retry, hedge, breaker and fallback share.

use std::sync::Arc;

use http::HeaderMap;

use super::causes;
use super::error::{Delivery, Error, ErrorKind};
use super::grpc::{self, code};
use super::headers;
use super::label::Hook;
use super::request::{Head, Protocol};

/// What an outcome says about the dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    /// It did its job, even if the answer is "no".
    Success,
    /// It failed. A breaker counts this, and a retry may follow.
    Failure,
    /// Nothing: the outcome is not counted either way.
    Neutral,
}

/// A class, and whether another attempt could end differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub(crate) class: Class,
    pub(crate) transient: bool,
}

impl Verdict {
    pub(super) const SUCCESS: Self = Self { class: Class::Success, transient: false };
    pub(crate) const NEUTRAL: Self = Self { class: Class::Neutral, transient: false };
    pub(super) const BUSY: Self = Self { class: Class::Neutral, transient: true };
    const FAULT: Self = Self { class: Class::Failure, transient: false };
    pub(super) const OUTAGE: Self = Self { class: Class::Failure, transient: true };

    fn chosen(class: Class) -> Self {
        Self { class, transient: class == Class::Failure }
    }

    #[inline]
    pub(crate) fn of_head(head: Head<'_>, is_grpc: bool) -> Self {
        let verdict = match head.status.as_u16() {
            _ if is_grpc => match grpc::status_of_head(head.status, head.headers) {
                code::ABORTED if is_in_progress(head.headers) => Self::BUSY,
                status => Self::of_grpc_status(status),
            },
            408 | 429 => Self::BUSY,
            409 if is_in_progress(head.headers) => Self::BUSY,
            500 | 502 | 503 | 504 => Self::OUTAGE,
            500..=599 => Self::FAULT,
            _ => Self::SUCCESS,
        };
        if verdict != Self::SUCCESS && is_shed(head.headers) { Self::NEUTRAL } else { verdict }
    }

    pub(crate) fn of_grpc_status(status: u8) -> Self {
        match status {
            code::UNAVAILABLE => Self::OUTAGE,
            code::UNKNOWN | code::DEADLINE_EXCEEDED | code::INTERNAL | code::DATA_LOSS => {
                Self::FAULT
            }
            code::CANCELLED | code::RESOURCE_EXHAUSTED => Self::NEUTRAL,
            _ => Self::SUCCESS,
        }
    }

    pub(crate) fn of_error(error: &Error) -> Self {
        match (error.kind(), error.verdict()) {
            (ErrorKind::Timeout, _) => Self::OUTAGE,
            (ErrorKind::Inner, Some(verdict)) => verdict,
            (ErrorKind::Inner, None) if !causes::is_our_side(error) => Self::OUTAGE,
            _ => Self::NEUTRAL,
        }
    }
}

pub(crate) fn is_shed(headers: &HeaderMap) -> bool {
    headers::says(headers, &headers::LOAD_SHED, "true")
}

/// Whether an earlier call with the same `Idempotency-Key` is still running.
fn is_in_progress(headers: &HeaderMap) -> bool {
    headers::says(headers, &headers::IDEMPOTENCY_STATUS, headers::IN_PROGRESS)
}

/// What an inner service's `error` proves about the request being served. Only a layer's
/// rejection proves anything: a handler may meet a refused connection after it has written.
pub(crate) fn served_delivery(error: &Error) -> Delivery {
    let is_rejection = error.kind() != ErrorKind::Inner || causes::is_shed(error);
    if is_rejection { error.delivery() } else { Delivery::Unknown }
}

/// Whether the response says that time ran out on the other side.
pub(crate) fn says_out_of_time(head: Head<'_>) -> bool {
    head.status == http::StatusCode::GATEWAY_TIMEOUT
        || grpc::status(head.headers) == Some(code::DEADLINE_EXCEEDED)
}

/// A layer's way to classify outcomes.
#[diagnostic::on_unimplemented(
    message = "this classifier does not take the service's response, `{Res}`",
    note = "write it as `|outcome: Result<&{Res}, &tower_curfew::Error>| -> Option<Class>`"
)]
pub trait Classify<Res>: Clone {
    /// The user's class for this outcome, if they give one.
    fn choose(&self, outcome: Result<&Res, &Error>) -> Option<Class>;

    #[inline]
    fn verdict<P: Protocol<Res>>(&self, outcome: Result<&Res, &Error>, is_grpc: bool) -> Verdict {
        match (self.choose(outcome), outcome.map(P::head)) {
            (Some(class), _) => Verdict::chosen(class),
            (None, Ok(Some(head))) => Verdict::of_head(head, is_grpc),
            (None, Ok(None)) => Verdict::SUCCESS,
            (None, Err(error)) => Verdict::of_error(error),
        }
    }
}

/// Classifies by HTTP status, gRPC status and kind of error.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DefaultClassifier;

impl<Res> Classify<Res> for DefaultClassifier {
    #[inline]
    fn choose(&self, _: Result<&Res, &Error>) -> Option<Class> {
        None
    }
}

/// Classifies with a closure, and by default where that gives `None`.
pub struct Classifier<F>(Hook<F>);

impl<F> Classifier<F> {
    pub(crate) fn new(classify: F) -> Self {
        Self(Hook(Arc::new(classify)))
    }
}

impl<F> Clone for Classifier<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F> std::fmt::Debug for Classifier<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Classifier")
    }
}

impl<F, Res> Classify<Res> for Classifier<F>
where
    F: Fn(Result<&Res, &Error>) -> Option<Class>,
{
    fn choose(&self, outcome: Result<&Res, &Error>) -> Option<Class> {
        (self.0.0)(outcome)
    }
}
