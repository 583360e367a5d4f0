//! Errors for `tower-curfew-postgres`, which works inside a call. This is not public API: that
//! crate depends on one exact version of this one.
//!
//! Each speaks of the driver's own request. A layer around the handler or closure that made it
//! sees the error of a nested call: it keeps the class, and never concludes that its own request
//! was not sent. [`Delivery::Unknown`] reports a write of unknown outcome, after which a closure
//! is repeated only if it is marked idempotent.
//!
//! For a transport that is itself the innermost service, use [`Error::new`].

use std::fmt;

use super::{Delivery, Error, ErrorKind};
use crate::base::classify::Verdict;
use crate::base::frame::{Frame, flag};
use crate::base::{BoxError, causes};
use crate::{Deadline, Reason, SettingError};

/// What a driver's failure means to a retry and to a breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The request was wrong, or the answer is no. Not retried; a success to a breaker.
    Refused,
    /// The request lost a race with another. Retried; neutral to a breaker.
    Conflict,
    /// The dependency failed. Retried; a failure to a breaker.
    Outage,
}

/// The driver failed with `cause`.
pub fn failed(cause: impl Into<BoxError>, fault: Fault, delivery: Delivery) -> Error {
    let cause = cause.into();
    // Some drivers say only "db error", and leave the reason to their sources.
    let message = causes::chain(&*cause).skip(1).fold(cause.to_string(), |told, source| {
        let more = source.to_string();
        if told.contains(&more) { told } else { format!("{told}: {more}") }
    });
    let verdict = match fault {
        Fault::Refused => Verdict::SUCCESS,
        Fault::Conflict => Verdict::BUSY,
        Fault::Outage => Verdict::OUTAGE,
    };
    nested(Error::new(cause, delivery).saying(message), verdict, delivery)
}

/// `deadline` passed. The layer that set it reports this as its own timeout.
pub fn expired(deadline: Deadline, delivery: Delivery) -> Error {
    nested(Error::expired_unsent(deadline.at), Verdict::NEUTRAL, delivery)
}

/// The call's signal fired for `reason`.
pub fn signalled(reason: &Reason, delivery: Delivery) -> Error {
    let error = if reason.is_timeout() {
        Error::out_of_time(ErrorKind::DeadlineExceeded, None)
    } else {
        Error::of_kind(ErrorKind::Cancelled, None)
    };
    nested(error.saying(reason), Verdict::NEUTRAL, delivery)
}

/// The driver shed the request without sending it.
pub fn overloaded(why: impl fmt::Display) -> Error {
    let error = Error::of_kind(ErrorKind::Overloaded, None).saying(why);
    nested(error, Verdict::NEUTRAL, Delivery::NotSent)
}

/// A setting that the driver refuses. `requirement` goes on from the name: "must be above 0".
pub fn invalid_setting(setting: &'static str, requirement: &'static str) -> SettingError {
    SettingError::new(setting, requirement)
}

/// Tells the layers around the caller that a write was dropped in flight, where no error can.
/// Call it from the destructor of the write's future.
pub fn note_dropped_write() {
    Frame::note(|frame| frame.set(flag::DROPPED_WRITE, true));
}

fn nested(mut error: Error, verdict: Verdict, delivery: Delivery) -> Error {
    error.0.verdict = Some(verdict);
    error.0.unknown_write = delivery == Delivery::Unknown;
    error.with_delivery(delivery).leave_as_nested()
}
