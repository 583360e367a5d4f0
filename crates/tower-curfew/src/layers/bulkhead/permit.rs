//! One call's share of the limit, and what its outcome teaches the bulkhead.

use super::compartment::Berth;
use super::rules::Outcome;
use crate::base::body::{BodyEnd, Watch};
use crate::base::causes;
use crate::base::classify::{self, Class, Verdict};
use crate::base::clock::{Span, Tick};
use crate::base::context::CallContext;
use crate::base::deadline::HalfLimit;
use crate::base::error::{Delivery, Error, ErrorKind};
use crate::base::frame;
use crate::base::request::Head;
use crate::base::signal::Reason;

/// A call that ends after this share of its time was cut by the deadline, whoever noticed first.
const LATE_SHARE: f64 = 0.9;

/// Dropping it gives the permit back.
#[derive(Debug)]
pub struct Permit {
    berth: Berth,
    started: Tick,
    deadline: Tick,
    half_limit: HalfLimit,
    /// `None` while the call waits for its response head.
    outcome: Option<Outcome>,
    is_long_stream: bool,
}

impl Permit {
    /// Takes charge of a permit that the compartment has already counted.
    #[inline]
    pub(super) fn new(berth: Berth, call: &CallContext, is_long_stream: bool) -> Self {
        let permit = Self {
            berth,
            started: Tick::NEVER,
            deadline: call.deadline(),
            half_limit: call.frame.half_limit(),
            outcome: Some(Outcome::UNSENT),
            is_long_stream,
        };
        permit.berth.announce(1, 0);
        permit
    }

    #[inline]
    pub(super) fn start(&mut self, now: Tick) {
        (self.started, self.outcome) = (now, None);
    }

    #[inline]
    pub(super) fn answered(
        &mut self,
        result: Result<Option<Head<'_>>, &Error>,
        call: &CallContext,
    ) {
        let ran = Tick::now().since(self.started);
        self.outcome = Some(match result {
            Ok(None) => Outcome::Succeeded(ran),
            Ok(Some(head)) => match Verdict::of_head(head, call.is_grpc()).class {
                Class::Success => Outcome::Succeeded(ran),
                Class::Failure if classify::says_out_of_time(head) => self.out_of_time(ran),
                _ => Outcome::Other(ran),
            },
            Err(error) => self.outcome_of_error(error, ran),
        });
    }

    #[cold]
    fn outcome_of_error(&self, error: &Error, ran: Span) -> Outcome {
        match error.kind() {
            _ if error.is_for_deadline(self.deadline) => match error.delivery() {
                Delivery::NotSent => Outcome::UNSENT,
                _ => self.cut(ran),
            },
            ErrorKind::Timeout => Outcome::TimedOut(ran),
            ErrorKind::Inner if causes::is_timeout(error) => self.out_of_time(ran),
            _ => Outcome::Other(ran),
        }
    }

    #[cold]
    fn outcome_of_drop(&self) -> Outcome {
        let ran = Tick::now().since(self.started);
        let reason = frame::nearest_signal().and_then(|signal| signal.reason());
        let is_cut = self.is_late(ran) && !matches!(reason, Some(Reason::HedgeLost));
        if is_cut { self.cut(ran) } else { Outcome::Other(ran) }
    }

    /// For a timeout that the other side or the transport reports.
    fn out_of_time(&self, ran: Span) -> Outcome {
        if self.is_late(ran) { self.cut(ran) } else { Outcome::TimedOut(ran) }
    }

    fn is_late(&self, ran: Span) -> bool {
        self.deadline != Tick::NEVER && ran >= self.deadline.since(self.started).times(LATE_SHARE)
    }

    /// One caller's tiny budget must not lower the limit for all, but a hang must.
    fn cut(&self, ran: Span) -> Outcome {
        let fair = Span::SECOND.min(self.half_limit.span());
        if ran >= fair { Outcome::TimedOut(ran) } else { Outcome::Cut(ran) }
    }
}

impl Watch for Permit {
    #[inline]
    fn end(&mut self, _: BodyEnd<'_>) {}

    fn is_long_stream(&self) -> bool {
        self.is_long_stream
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        let outcome = self.outcome.unwrap_or_else(|| self.outcome_of_drop());
        self.berth.compartment().make_room(|seating| seating.release(outcome));
        self.berth.announce(-1, 0);
    }
}
