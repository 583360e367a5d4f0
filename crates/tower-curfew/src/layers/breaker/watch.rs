//! One admitted call, until the breaker has its outcome.

use std::sync::Arc;
use std::task::Context;

use super::circuit::Circuit;
use super::layer::Settings;
use super::machine::Ticket;
use super::rules::Sample;
use crate::base::body::{BodyEnd, Watch};
use crate::base::classify::{self, Class, Verdict};
use crate::base::clock::{Now, Span, Tick};
use crate::base::context::CallContext;
use crate::base::error::{Delivery, Error, ErrorKind};
use crate::base::frame::{self, flag};
use crate::base::request::Head;
use crate::base::signal::Reason;
use crate::base::{causes, grpc};

/// A call that ends after this share of its time was cut by the deadline, whoever noticed first.
const LATE_SHARE: f64 = 0.9;
/// A body that is still being read after this share of the time is not covered by the deadline.
const OUTLIVED_SHARE: f64 = 1.1;

#[derive(Debug)]
pub struct BreakerWatch {
    pub(super) context: CallContext,
    settings: Arc<Settings>,
    own_circuit: Option<Arc<Circuit>>,
    ticket: Ticket,
    /// Read only if a rule or a deadline needs it.
    started: Tick,
    phase: Phase,
    was_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Waiting on the dependency for the head.
    Waiting,
    /// Waiting on the dependency for more of the body.
    Stalled,
    /// The head was good, and it is the caller's turn to read.
    Answered,
    Recorded,
}

impl BreakerWatch {
    #[inline(always)]
    pub(super) fn new(
        context: CallContext,
        settings: Arc<Settings>,
        own_circuit: Option<Arc<Circuit>>,
        ticket: Ticket,
        now: &mut Now,
    ) -> Self {
        let is_timed = context.deadline() != Tick::NEVER || settings.rules.slow_calls.is_some();
        let started = if is_timed { now.get() } else { Tick::NEVER };
        let phase = Phase::Waiting;
        Self { context, settings, own_circuit, ticket, started, phase, was_slow: false }
    }

    fn ran(&self) -> Span {
        Tick::now().since(self.started)
    }

    fn is_late(&self) -> bool {
        self.has_used(LATE_SHARE)
    }

    fn has_used(&self, share: f64) -> bool {
        let deadline = self.context.deadline();
        deadline != Tick::NEVER && self.ran() >= deadline.since(self.started).times(share)
    }

    /// A hang must open the breaker, but one caller's tiny budget must not open it for all.
    fn class_of_cut(&self) -> Class {
        let fair = self.settings.rules.cut_fails_after.min(self.context.frame.half_limit().span());
        if self.ran() >= fair && !self.context.awaits_upload() {
            Class::Failure
        } else {
            Class::Neutral
        }
    }

    #[inline]
    pub(super) fn class_of_head(&self, head: Head<'_>) -> Class {
        match Verdict::of_head(head, self.context.is_grpc()).class {
            Class::Failure if classify::says_out_of_time(head) && self.is_late() => {
                self.class_of_cut()
            }
            class => class,
        }
    }

    #[cold]
    pub(super) fn class_of_error(&self, error: &Error) -> Class {
        let is_unsent = error.delivery() == Delivery::NotSent;
        match self.context.cancelled() {
            // Spawned work is signalled where other work is dropped, and is judged the same way.
            Some(Reason::CallerLeft) if !is_unsent && self.is_late() => return self.class_of_cut(),
            Some(_) => return Class::Neutral,
            None => {}
        }
        let is_cut = error.is_for_deadline(self.context.deadline())
            || (error.kind() != ErrorKind::Timeout && causes::is_timeout(error) && self.is_late());
        if is_cut && error.is_timeout() && is_unsent {
            Class::Neutral
        } else if is_cut {
            self.class_of_cut()
        } else if error.is_timeout() && self.context.awaits_upload() {
            Class::Neutral
        } else {
            Verdict::of_error(error).class
        }
    }

    /// Takes the class of the head. Only a good response's body can still change it.
    #[inline(always)]
    pub(super) fn answered(&mut self, class: Class, has_response: bool) {
        self.was_slow = self.settings.rules.slow_calls.is_some_and(|(from, _)| self.ran() >= from);
        self.phase = Phase::Answered;
        self.context.forget_upload();
        if class != Class::Success || !has_response {
            self.record(class);
        }
    }

    #[inline(always)]
    fn record(&mut self, class: Class) {
        if std::mem::replace(&mut self.phase, Phase::Recorded) == Phase::Recorded {
            return;
        }
        let sample = Sample { failed: class == Class::Failure, slow: self.was_slow };
        let sample = (class != Class::Neutral).then_some(sample);
        let circuit = self.own_circuit.as_ref().unwrap_or(&self.settings.whole);
        let change = circuit.record(self.ticket, sample);
        self.settings.announce(change, circuit, Some(&self.context));
    }

    #[cold]
    fn record_drop(&mut self) {
        let reason = frame::nearest_signal().and_then(|signal| signal.reason());
        let is_unwanted = matches!(reason, Some(Reason::HedgeLost))
            || matches!(self.context.cancelled(), Some(Reason::HedgeLost | Reason::Cancelled));
        self.record(match self.phase {
            _ if is_unwanted || self.context.frame.has(flag::UNSENT) => Class::Neutral,
            // Many callers read only the status; ignoring them would count only their failures.
            Phase::Answered => Class::Success,
            Phase::Stalled if self.has_used(OUTLIVED_SHARE) => Class::Neutral,
            _ if self.is_late() => self.class_of_cut(),
            _ => Class::Neutral,
        });
    }
}

impl Watch for BreakerWatch {
    #[inline(always)]
    fn end(&mut self, end: BodyEnd<'_>) {
        self.record(match end {
            BodyEnd::Complete => Class::Success,
            BodyEnd::Failed(error) => self.class_of_error(error),
            BodyEnd::Trailers(trailers) => match grpc::status(trailers) {
                Some(grpc::code::DEADLINE_EXCEEDED) if self.is_late() => self.class_of_cut(),
                Some(_) if classify::is_shed(trailers) => Class::Neutral,
                status => Verdict::of_grpc_status(status.unwrap_or(grpc::code::OK)).class,
            },
        });
    }

    fn is_long_stream(&self) -> bool {
        self.context.is_long_stream()
    }

    fn must_cut(&mut self, stalled: bool, _: &mut Context<'_>) -> bool {
        if self.phase != Phase::Recorded {
            self.phase = if stalled { Phase::Stalled } else { Phase::Answered };
        }
        false
    }
}

impl Drop for BreakerWatch {
    #[inline]
    fn drop(&mut self) {
        if self.phase != Phase::Recorded {
            self.record_drop();
        }
    }
}
