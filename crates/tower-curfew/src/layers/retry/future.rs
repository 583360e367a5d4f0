use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tower::Service;

use super::backoff::Progress;
use super::decision::Failure;
use super::{RetryInfo, RetryLayer};
use crate::base::BoxError;
use crate::base::budget;
use crate::base::classify::{Class, Classify, DefaultClassifier, Verdict};
use crate::base::clock::{Now, Span, Tick};
use crate::base::context::CallContext;
use crate::base::error::{Delivery, Error, ErrorKind};
use crate::base::event::{EventKind, Withheld};
use crate::base::frame::flag;
use crate::base::marks::GaveUp;
use crate::base::recording::Recording;
use crate::base::request::{Protocol, Request};
use crate::base::signal::Fired;
use crate::base::timer::Timer;
use crate::base::trace::{Cause, SpanKind};

/// The future of [`Retry`](super::Retry).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct RetryFuture<S, Req, F, C = DefaultClassifier> {
    call: Attempts<S, Req, C>,
    /// The running attempt; `None` between two.
    #[pin]
    work: Option<F>,
}

struct Attempts<S, Req, C> {
    context: CallContext,
    layer: RetryLayer<C>,
    /// Not ready: each further attempt readies it afresh.
    service: S,
    spare: Req,
    history: Option<Box<History>>,
}

/// What a call needs only once something has gone wrong.
struct History {
    attempts: u32,
    progress: Progress,
    /// What the failed attempts add up to.
    delivery: Delivery,
    /// When the wait ends, until it has.
    resume_at: Option<Tick>,
    timer: Pin<Box<Timer>>,
    cancellation: Option<Fired>,
    refusal: Option<Error>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            attempts: 1,
            progress: Progress::default(),
            delivery: Delivery::NotSent,
            resume_at: None,
            timer: Box::pin(Timer::default()),
            cancellation: None,
            refusal: None,
        }
    }
}

impl History {
    fn add(&mut self, delivery: Delivery) {
        if self.delivery != Delivery::Unknown && delivery != Delivery::NotSent {
            self.delivery = delivery;
        }
    }
}

impl<S, Req, F, C> RetryFuture<S, Req, F, C> {
    #[inline(always)]
    pub(super) fn sent(
        context: CallContext,
        layer: RetryLayer<C>,
        service: S,
        spare: Req,
        work: F,
    ) -> Self {
        Self { call: Attempts { context, layer, service, spare, history: None }, work: Some(work) }
    }

    #[cold]
    pub(super) fn refused(
        mut context: CallContext,
        layer: RetryLayer<C>,
        service: S,
        spare: Req,
        refusal: Error,
    ) -> Self {
        context.frame.set(flag::UNSENT, true);
        let history = Some(Box::new(History { refusal: Some(refusal), ..History::default() }));
        Self { call: Attempts { context, layer, service, spare, history }, work: None }
    }
}

impl<S, Req, F, C, Res, E> Future for RetryFuture<S, Req, F, C>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    Req: Request<Protocol: Protocol<Res>> + Clone,
    C: Classify<Res>,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let call = this.call;
        loop {
            let Some(work) = this.work.as_mut().as_pin_mut() else {
                ready!(call.poll_next_attempt(this.work.as_mut(), cx))?;
                continue;
            };
            budget::expect_outcome();
            // One match, since each combinator on the result would copy the response again.
            let (result, verdict) = match ready!(call.context.enter(|| work.poll(cx))) {
                Ok(response) => {
                    let verdict = call.judge(Ok(&response));
                    if verdict.class == Class::Success {
                        call.context.frame.set(flag::GAVE_UP, false);
                        call.context.settle();
                        return Poll::Ready(Ok(response));
                    }
                    (Ok(response), verdict)
                }
                Err(error) => {
                    let error = call.context.adopt(error);
                    let verdict = call.judge(Err(&error));
                    (Err(error), verdict)
                }
            };
            // Both the attempt and its response go before the wait: they may hold a connection.
            this.work.set(None);
            if let Some(result) = call.after_failure(result, verdict) {
                return Poll::Ready(result);
            }
            // Yield, so that attempts which fail at once cannot keep the timeout from being polled.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
    }
}

impl<S, Req: Request + Clone, C> Attempts<S, Req, C> {
    /// Classifies an attempt, and pays a success into the budget.
    #[inline(always)]
    fn judge<Res>(&self, outcome: Result<&Res, &Error>) -> Verdict
    where
        Req::Protocol: Protocol<Res>,
        C: Classify<Res>,
    {
        let is_grpc = self.context.is_grpc();
        let verdict = self.layer.classifier.verdict::<Req::Protocol>(outcome, is_grpc);
        if verdict.class == Class::Success
            && let Some(budget) = &self.layer.settings.budget
        {
            budget.deposit_once();
        }
        verdict
    }

    /// Starts the wait for another attempt, or gives the call's final result.
    #[cold]
    fn after_failure<Res>(
        &mut self,
        result: Result<Res, Error>,
        verdict: Verdict,
    ) -> Option<Result<Res, Error>>
    where
        Req::Protocol: Protocol<Res>,
    {
        let settings = &*self.layer.settings;
        let history = self.history.get_or_insert_default();
        let failure = Failure {
            call: &self.context,
            attempts: history.attempts,
            head: result.as_ref().ok().and_then(Req::Protocol::head),
            error: result.as_ref().err(),
        };
        history.add(failure.delivery());
        let mut withheld = None;
        let body = self.spare.extension::<Recording>();
        // Not the dependency's fault, so not transient; but the caller is told why it ends here.
        let has_broken_body = |body: &Recording| body.0.check() == Err(Withheld::BodyFailed);
        if verdict.transient || (result.is_err() && body.is_some_and(has_broken_body)) {
            let cause = Cause::of(failure.head, failure.error, self.context.is_grpc());
            let emit = |kind| settings.label.emit_caused(Some(failure.call), kind, cause);
            let now = Tick::now();
            match failure.decide(settings, self.spare.repeat(), body, &mut history.progress, now) {
                Ok(wait) => {
                    emit(EventKind::Retrying { wait: wait.duration() });
                    if let Some(hook) = &settings.on_retry {
                        (hook.0)(&RetryInfo { failure: &failure, wait });
                    }
                    self.context.record_failure(cause);
                    history.resume_at = (wait != Span::ZERO).then(|| now.plus(wait));
                    self.context.frame.set(flag::GAVE_UP, false);
                    return None;
                }
                Err(reason) => {
                    emit(EventKind::RetryWithheld { reason });
                    if failure.error.is_none() {
                        self.context.record_failure(cause);
                    }
                    withheld = Some(reason);
                }
            }
        }
        let tried_its_best = failure.attempts > 1
            && !matches!(withheld, Some(Withheld::Budget | Withheld::Cancelled));
        let gave_up = verdict.class != Class::Success && (tried_its_best || failure.is_marked());
        Some(self.finish(result, withheld, gave_up))
    }

    fn finish<Res>(
        &mut self,
        result: Result<Res, Error>,
        withheld: Option<Withheld>,
        gave_up: bool,
    ) -> Result<Res, Error>
    where
        Req::Protocol: Protocol<Res>,
    {
        let gave_up = gave_up && self.layer.settings.marks_giving_up;
        self.context.frame.set(flag::GAVE_UP, gave_up);
        let result = match result {
            Ok(mut response) => {
                if let Some(extensions) = Req::Protocol::extensions_mut(&mut response) {
                    extensions.remove::<GaveUp>();
                    if gave_up {
                        extensions.insert(GaveUp);
                    }
                    withheld.map(|reason| extensions.insert(reason));
                }
                Ok(response)
            }
            Err(mut error) => {
                error.end_retries(withheld, gave_up);
                let delivery = self.history.as_ref().map_or(error.delivery(), |all| all.delivery);
                Err(error.with_delivery(delivery))
            }
        };
        self.context.conclude(result)
    }

    /// Waits out the backoff and the service's readiness, then puts the next attempt in `work`.
    #[cold]
    fn poll_next_attempt(
        &mut self,
        mut work: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>>
    where
        S: Service<Req, Error: Into<BoxError>>,
        Req::Protocol: Protocol<S::Response>,
    {
        let mut now = Now::UNREAD;
        if let Err(error) = ready!(self.poll_turn(&mut now, cx)) {
            let has_retried = self.history.as_ref().is_some_and(|history| history.attempts > 1);
            let gave_up = has_retried && error.kind() != ErrorKind::Cancelled;
            let ended = self.finish::<S::Response>(Err(error), None, gave_up);
            return Poll::Ready(ended.map(drop));
        }
        let history = self.history.get_or_insert_default();
        history.timer.as_mut().clear();
        history.attempts = history.attempts.saturating_add(1);
        let frame = &mut self.context.frame;
        frame.set_attempt(frame.attempt() + 1);
        frame.set(flag::UNSENT, false);
        // Always a copy, since a replayed body made before the wait may read no further.
        let mut request = self.spare.clone();
        request.start_attempt(frame.attempt(), frame.deadline());
        self.context.open_span(SpanKind::Attempt, &self.layer.settings.label);
        work.set(Some(self.context.hand_off(now, || self.service.call(request))));
        Poll::Ready(Ok(()))
    }

    fn poll_turn(&mut self, now: &mut Now, cx: &mut Context<'_>) -> Poll<Result<(), Error>>
    where
        S: Service<Req, Error: Into<BoxError>>,
    {
        let history = self.history.get_or_insert_default();
        let is_cancelled = self.context.poll_cancelled(&mut history.cancellation, cx).is_ready();
        if let Some(resume_at) = history.resume_at.filter(|_| !is_cancelled) {
            ready!(history.timer.as_mut().poll_until(resume_at, cx));
            history.timer.as_mut().clear();
            history.resume_at = None;
        }
        let label = &self.layer.settings.label;
        if let Some(refusal) = history.refusal.take().or_else(|| self.context.refusal(label, now)) {
            return Poll::Ready(Err(refusal));
        }
        if let Poll::Ready(readiness) = self.context.enter(|| self.service.poll_ready(cx)) {
            return Poll::Ready(readiness.map_err(Error::unready_for_call));
        }
        let deadline = self.context.deadline();
        ready!(history.timer.as_mut().poll_until(deadline, cx));
        Poll::Ready(Err(Error::deadline_exceeded(deadline, label)))
    }
}

impl<S, Req, F, C> fmt::Debug for RetryFuture<S, Req, F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryFuture").field("attempt", &self.call.context.frame.attempt()).finish()
    }
}
