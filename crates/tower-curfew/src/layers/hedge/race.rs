//! When a call gets another attempt, and which outcome ends it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tower::Service;

use super::HedgeLayer;
use crate::base::BoxError;
use crate::base::advice;
use crate::base::branch::Branch;
use crate::base::classify::{Class, Classify, Verdict};
use crate::base::clock::{Now, Span, Tick};
use crate::base::context::CallContext;
use crate::base::error::{Delivery, Error};
use crate::base::event::{EventKind, Withheld};
use crate::base::frame::{Frame, flag};
use crate::base::label::Label;
use crate::base::recording::Recording;
use crate::base::request::{Head, Protocol, Repeat, Request};
use crate::base::timer::Timer;
use crate::base::trace::SpanKind;

pub(super) struct Race<S, Req, C> {
    pub(super) context: CallContext,
    layer: HedgeLayer<C>,
    /// `None` once no further hedge will be sent.
    next: Option<NextHedge<S, Req>>,
    /// `None` for a request that may not be hedged, whose latency is of no interest.
    started: Option<Tick>,
    /// What the attempts that have ended add up to.
    delivery: Delivery,
    /// An outcome that the caller will not see said not to try again.
    saw_give_up_mark: bool,
    /// One attempt can change what the others find.
    is_write: bool,
}

struct NextHedge<S, Req> {
    /// Not ready: each hedge readies it afresh.
    service: S,
    spare: Req,
    due: Tick,
    delay: Span,
    hedges_left: u32,
    is_paid: bool,
}

impl<S, Req, C> Race<S, Req, C> {
    /// A call that gets one attempt at most.
    pub(super) fn unhedged(context: CallContext, layer: HedgeLayer<C>) -> Self {
        let (delivery, saw_give_up_mark, is_write) = (Delivery::NotSent, false, false);
        Self { context, layer, next: None, started: None, delivery, saw_give_up_mark, is_write }
    }
}

impl<S, Req: Request + Clone, C> Race<S, Req, C> {
    /// Lets the call that starts `now` be hedged with copies of `spare`.
    pub(super) fn allow_hedges(&mut self, service: S, spare: Req, now: Tick) {
        let (delay, hedges_left) = (self.layer.settings.delay(), self.layer.settings.max_hedges);
        let due = now.plus(delay);
        self.started = Some(now);
        self.is_write = spare.has_unsafe_method();
        self.next = Some(NextHedge { service, spare, due, delay, hedges_left, is_paid: false });
    }

    /// Takes an attempt's outcome, and gives it back if it ends the call.
    #[inline]
    pub(super) fn judge<Res>(
        &mut self,
        result: Result<Res, Error>,
        others_run: bool,
    ) -> Option<Result<Res, Error>>
    where
        Req::Protocol: Protocol<Res>,
        C: Classify<Res>,
    {
        let classifier = &self.layer.classifier;
        let verdict = classifier.verdict::<Req::Protocol>(result.as_ref(), self.context.is_grpc());
        let delivery = result.as_ref().err().map_or(Delivery::Unknown, Error::delivery);
        if self.delivery != Delivery::Unknown && delivery != Delivery::NotSent {
            self.delivery = delivery;
        }
        let head = result.as_ref().ok().and_then(Req::Protocol::head);
        let ends_call = if others_run && self.is_write && head.is_some_and(may_blame_a_copy) {
            !self.outlasts(Verdict::NEUTRAL, head, None, others_run)
        } else if verdict.class == Class::Success {
            self.record_success();
            true
        } else {
            !self.outlasts(verdict, head, result.as_ref().err(), others_run)
        };
        if ends_call && others_run {
            self.delivery = Delivery::Unknown;
        }
        // A response that is not returned goes now: it may hold what the other attempts wait for.
        ends_call.then_some(result)
    }

    fn record_success(&mut self) {
        let (settings, now) = (&*self.layer.settings, Tick::now());
        if let Some(budget) = &settings.budget {
            budget.deposit_once();
        }
        // The whole call's latency. The winner's alone would leave the slow attempts out, and the
        // delay would keep sinking.
        if let (Some(latency), Some(started)) = (&settings.latency, self.started) {
            latency.record(now.since(started));
        }
        self.saw_give_up_mark = false;
    }

    /// Whether the call goes on after an attempt that did not succeed.
    #[cold]
    fn outlasts(
        &mut self,
        verdict: Verdict,
        head: Option<Head<'_>>,
        error: Option<&Error>,
        others_run: bool,
    ) -> bool {
        let is_marked = advice::is_marked(&self.context, head, error);
        let reports_write = error.is_some_and(Error::reports_unknown_write);
        if reports_write {
            // A retry layer outside must hear of it, whichever outcome ends the call.
            self.context.frame.set(flag::DROPPED_WRITE, true);
        }
        let now = Tick::now();
        let wait = advice::requested_wait(head, error).map_or(Span::ZERO, Span::of);
        self.next.take_if(|next| {
            let may_have_written = reports_write && next.spare.repeat() != Repeat::Freely;
            // One that is paid for is in line for the service, and would hold a slot as it waited.
            let cannot_wait = next.is_paid && wait != Span::ZERO;
            is_marked || !verdict.transient || may_have_written || cannot_wait
        });
        let hurries = self.layer.settings.hedges_failures;
        if let Some(next) = &mut self.next {
            let planned = if hurries { now } else { next.due };
            next.due = planned.max(now.plus(wait));
        }
        if !others_run {
            // Paid before the outcome is dropped, so that the caller gets it if no hedge follows.
            return hurries && wait == Span::ZERO && self.pay(now);
        }
        self.saw_give_up_mark |= is_marked;
        // Every attempt would end the same way.
        let is_fatal = verdict.class == Class::Failure && !verdict.transient;
        !is_fatal
    }

    /// Pays for the next hedge, or else ends hedging.
    fn pay(&mut self, now: Tick) -> bool {
        let Some(next) = &mut self.next else { return false };
        let settings = &*self.layer.settings;
        let withheld = if next.is_paid {
            None
        } else if self.context.cancelled().is_some() {
            Some(Withheld::Cancelled)
        } else if now >= self.context.deadline() {
            Some(Withheld::Deadline)
        } else if let Some(Err(reason)) = next.spare.extension().map(|b: &Recording| b.0.check()) {
            Some(reason)
        } else {
            let is_paced = next.hedges_left == settings.max_hedges && !settings.hedges_failures;
            let pace = settings.latency.as_ref().filter(|_| is_paced);
            let is_paid = settings.budget.as_ref().is_none_or(|budget| {
                pace.is_none_or(|latency| latency.take_credit()) && budget.withdraw(now)
            });
            (!is_paid).then_some(Withheld::Budget)
        };
        next.is_paid = true;
        if let Some(reason) = withheld {
            self.next = None;
            settings.label.emit(Some(&self.context), EventKind::HedgeWithheld { reason });
        }
        withheld.is_none()
    }

    /// Waits until the next hedge is due, paid for and ready, and sends it. An error says why a
    /// hedge that was paid for will not be sent.
    #[inline]
    pub(super) fn poll_hedge(
        &mut self,
        mut timer: Pin<&mut Timer>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Branch<S::Future>, Error>>
    where
        S: Service<Req, Error: Into<BoxError>>,
    {
        let Some(next) = &self.next else { return Poll::Pending };
        let mut now = Now::UNREAD;
        if !next.is_paid {
            // A timer would round a hedge that is due at once up to the next millisecond.
            if next.due > now.get() {
                ready!(timer.as_mut().poll_until(next.due, cx));
            }
            timer.as_mut().clear();
            self.pay(now.get());
        }
        let sent = ready!(self.poll_send(timer.as_mut(), now, cx));
        timer.clear();
        self.next.take_if(|next| sent.is_err() || next.hedges_left == 0);
        Poll::Ready(sent)
    }

    #[cold]
    fn poll_send(
        &mut self,
        timer: Pin<&mut Timer>,
        mut now: Now,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Branch<S::Future>, Error>>
    where
        S: Service<Req, Error: Into<BoxError>>,
    {
        let Self { context, layer, next: Some(next), .. } = self else { return Poll::Pending };
        let label = layer.label();
        if let Some(refusal) = context.refusal(label, &mut now) {
            return Poll::Ready(Err(refusal));
        }
        let Poll::Ready(readiness) = context.enter(|| next.service.poll_ready(cx)) else {
            ready!(timer.poll_until(context.deadline(), cx));
            return Poll::Ready(Err(Error::deadline_exceeded(context.deadline(), label)));
        };
        readiness.map_err(Error::unready_for_call)?;
        next.hedges_left -= 1;
        next.due = now.get().plus(next.delay);
        next.is_paid = false;
        context.frame.set_attempt(context.frame.attempt().saturating_add(1));
        label.emit(Some(context), EventKind::Hedged);
        let mut request = next.spare.clone();
        request.start_attempt(context.frame.attempt(), context.frame.deadline());
        Poll::Ready(Ok(start_attempt(context, label, now, || next.service.call(request))))
    }

    /// Ends the call with `result`, which then speaks for all of its attempts.
    #[inline]
    pub(super) fn finish<Res>(&mut self, result: Result<Res, Error>) -> Result<Res, Error> {
        self.next = None;
        let frame = &mut self.context.frame;
        if self.saw_give_up_mark {
            frame.set(flag::GAVE_UP, true);
        }
        if !frame.has(flag::FIRST | flag::UNSURE) {
            // A retry layer outside goes on counting from here.
            Frame::note(|outer| outer.set_attempt(outer.attempt().max(frame.attempt())));
        }
        self.context.conclude(result.map_err(|error| error.with_delivery(self.delivery)))
    }
}

/// Whether a write may have got this answer only because another attempt of it came first.
fn may_blame_a_copy(head: Head<'_>) -> bool {
    matches!(head.status.as_u16(), 404 | 409 | 410 | 412)
}

#[inline]
pub(super) fn start_attempt<F>(
    call: &mut CallContext,
    label: &Label,
    now: Now,
    send: impl FnOnce() -> F,
) -> Branch<F> {
    Branch::start(call, now, |attempt| attempt.open_span(SpanKind::Attempt, label), send)
}
