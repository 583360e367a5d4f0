//! Whether an attempt that did not succeed gets another, and after how long.

use std::time::Duration;

use http::StatusCode;

use super::backoff::Progress;
use super::layer::Settings;
use crate::base::advice;
use crate::base::clock::{Span, Tick};
use crate::base::context::CallContext;
use crate::base::error::{Delivery, Error};
use crate::base::event::Withheld;
use crate::base::frame::flag;
use crate::base::marks::OperationKey;
use crate::base::recording::Recording;
use crate::base::request::{Head, Repeat};

/// A failed attempt that another will follow.
#[derive(Debug)]
pub struct RetryInfo<'a> {
    pub(super) failure: &'a Failure<'a>,
    pub(super) wait: Span,
}

impl RetryInfo<'_> {
    /// The number of the attempt that failed, from 1.
    pub fn attempt(&self) -> u32 {
        self.failure.attempts
    }

    /// The wait before the next one.
    pub fn wait(&self) -> Duration {
        self.wait.duration()
    }

    /// The attempt's error, if it gave no response.
    pub fn error(&self) -> Option<&Error> {
        self.failure.error
    }

    /// The status of the attempt's HTTP response.
    pub fn status(&self) -> Option<StatusCode> {
        self.failure.head.map(|head| head.status)
    }

    /// The request's operation key.
    pub fn operation_key(&self) -> Option<&OperationKey> {
        self.failure.call.key()
    }
}

/// An attempt that did not succeed.
#[derive(Debug)]
pub(super) struct Failure<'a> {
    pub(super) call: &'a CallContext,
    pub(super) attempts: u32,
    pub(super) head: Option<Head<'a>>,
    pub(super) error: Option<&'a Error>,
}

impl Failure<'_> {
    pub(super) fn delivery(&self) -> Delivery {
        self.error.map_or(Delivery::Unknown, Error::delivery)
    }

    /// Whether a tier below has given up, in this process or beyond it.
    pub(super) fn is_marked(&self) -> bool {
        advice::is_marked(self.call, self.head, self.error)
    }

    fn may_repeat(&self, repeat: Repeat) -> bool {
        match repeat {
            Repeat::Freely | Repeat::WithKey => true,
            Repeat::Presumably => {
                !self.call.frame.has(flag::DROPPED_WRITE)
                    && !self.error.is_some_and(Error::reports_unknown_write)
            }
            Repeat::Never => self.delivery() != Delivery::Unknown,
        }
    }

    /// The wait before the next attempt, which is then paid for; or why there is none.
    pub(super) fn decide(
        &self,
        settings: &Settings,
        repeat: Repeat,
        body: Option<&Recording>,
        progress: &mut Progress,
        now: Tick,
    ) -> Result<Span, Withheld> {
        let unless = |stop: bool, reason: Withheld| if stop { Err(reason) } else { Ok(()) };
        unless(self.call.cancelled().is_some(), Withheld::Cancelled)?;
        unless(self.is_marked(), Withheld::GiveUpMark)?;
        unless(settings.retries.is_some_and(|most| self.attempts > most), Withheld::Exhausted)?;
        unless(!self.may_repeat(repeat), Withheld::NotIdempotent)?;
        body.map_or(Ok(()), |body| body.0.check())?;
        let wait = match advice::requested_wait(self.head, self.error).map(Span::of) {
            Some(wait) => {
                unless(wait > settings.max_retry_after, Withheld::RetryAfterTooLong)?;
                *progress = Progress::default();
                wait
            }
            None => settings.backoff.next(progress),
        };
        unless(now.plus(wait) >= self.call.deadline(), Withheld::Deadline)?;
        // Last, so that a retry which another rule stops costs nothing.
        let is_paid = settings.budget.as_ref().is_none_or(|budget| budget.withdraw(now));
        unless(!is_paid, Withheld::Budget)?;
        body.map_or(Ok(()), |body| body.0.restart())?;
        Ok(wait)
    }
}
