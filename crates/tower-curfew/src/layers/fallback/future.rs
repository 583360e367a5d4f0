use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::source::Source;
use super::{FallbackInfo, FallbackLayer};
use crate::base::BoxError;
use crate::base::classify::{Class, Classify, DefaultClassifier, Verdict};
use crate::base::clock::Tick;
use crate::base::context::CallContext;
use crate::base::error::{Delivery, Error};
use crate::base::event::EventKind;
use crate::base::frame::flag;
use crate::base::request::Protocol;
use crate::base::signal::Signal;
use crate::base::stand_in::{self, Primary};
use crate::base::timer::Timer;
use crate::base::trace::Cause;

/// The future of [`Fallback`](super::Fallback).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct FallbackFuture<F, G, Kept, P, A, C = DefaultClassifier> {
    context: CallContext,
    layer: FallbackLayer<A, C>,
    kept: Option<Kept>,
    #[pin]
    stage: Stage<F, G>,
    protocol: PhantomData<fn() -> P>,
}

#[pin_project(project = StageRef)]
pub(super) enum Stage<F, G> {
    /// The dependency has the call.
    Sent(#[pin] Primary<F>),
    /// Too little time was left to send it.
    Skipped(Option<Error>),
    /// The fallback is running, after a call of which `delivery` is known.
    FallingBack {
        #[pin]
        answer: G,
        #[pin]
        timer: Timer,
        delivery: Delivery,
    },
    /// Nothing may start; or, once the error is taken, the call is over.
    Refused(Option<Error>),
}

impl<F, G, Kept, P, A, C> FallbackFuture<F, G, Kept, P, A, C> {
    #[inline]
    pub(super) fn new(
        context: CallContext,
        layer: FallbackLayer<A, C>,
        kept: Kept,
        stage: Stage<F, G>,
    ) -> Self {
        Self { context, layer, kept: Some(kept), stage, protocol: PhantomData }
    }
}

impl<F, G, Kept, P, A, C, Res, E> Future for FallbackFuture<F, G, Kept, P, A, C>
where
    F: Future<Output = Result<Res, E>>,
    G: Future<Output = Result<Res, BoxError>>,
    E: Into<BoxError>,
    P: Protocol<Res>,
    A: Source<Kept, Res, Future = G>,
    C: Classify<Res>,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (context, layer) = (this.context, &*this.layer);
        let result = loop {
            let (outcome, was_skipped) = match this.stage.as_mut().project() {
                StageRef::Sent(call) => (ready!(call.poll(context, layer.label(), cx)), false),
                StageRef::Skipped(error) => (Err(ready!(take(error))), true),
                StageRef::Refused(error) => break Err(ready!(take(error))),
                StageRef::FallingBack { answer, timer, delivery } => {
                    let answer = ready!(poll_answer(answer, timer, context, layer, cx));
                    break answer.map_err(|error| match *delivery {
                        Delivery::Unknown => error.with_delivery(Delivery::Unknown),
                        _ => error,
                    });
                }
            };
            if !was_skipped && !needs_fallback::<P, _, _>(&outcome, &layer.classifier, context) {
                break outcome;
            }
            let may_start = A::IS_INSTANT || Tick::now() < context.deadline();
            let Some(kept) = this.kept.take().filter(|_| may_start) else { break outcome };
            // The response goes first: it may hold the connection that the fallback needs.
            let head = outcome.as_ref().ok().and_then(P::head);
            let cause = Cause::of(head, outcome.as_ref().err(), context.is_grpc());
            let status = head.map(|head| head.status);
            let info = FallbackInfo { error: outcome.err(), status, was_skipped };
            let delivery = info.error().map_or(Delivery::Unknown, Error::delivery);
            if info.error().is_some_and(Error::reports_unknown_write) {
                // A retry layer outside must hear of it, should the fallback fail too.
                context.frame.set(flag::DROPPED_WRITE, true);
            }
            let fell_back = EventKind::FellBack { skipped: was_skipped };
            layer.label().emit_caused(Some(context), fell_back, cause);
            let answer = context.enter(|| layer.source.start(kept, info));
            this.stage.set(Stage::FallingBack { answer, timer: Timer::default(), delivery });
        };
        this.stage.set(Stage::Refused(None));
        Poll::Ready(context.conclude(result))
    }
}

fn take(error: &mut Option<Error>) -> Poll<Error> {
    error.take().map_or(Poll::Pending, Poll::Ready)
}

#[inline]
fn needs_fallback<P: Protocol<Res>, C: Classify<Res>, Res>(
    outcome: &Result<Res, Error>,
    classifier: &C,
    call: &CallContext,
) -> bool {
    match (classifier.choose(outcome.as_ref()), outcome) {
        (Some(class), _) => class == Class::Failure,
        (None, Err(error)) => stand_in::is_called_for(error),
        (None, Ok(response)) => P::head(response)
            .is_some_and(|head| Verdict::of_head(head, call.is_grpc()).class != Class::Success),
    }
}

/// Runs the fallback until the call's deadline.
fn poll_answer<Res, A, C>(
    answer: Pin<&mut impl Future<Output = Result<Res, BoxError>>>,
    timer: Pin<&mut Timer>,
    call: &mut CallContext,
    layer: &FallbackLayer<A, C>,
    cx: &mut Context<'_>,
) -> Poll<Result<Res, Error>> {
    match call.enter(|| answer.poll(cx)) {
        Poll::Ready(Ok(response)) => {
            // The caller has an answer, so the tiers above need not hear that retries ran out.
            call.frame.set(flag::GAVE_UP, false);
            Poll::Ready(Ok(response))
        }
        Poll::Ready(Err(error)) => Poll::Ready(Err(call.adopt(error))),
        Poll::Pending if call.frame.has(flag::COOPERATIVE) => Poll::Pending,
        Poll::Pending => {
            ready!(timer.poll_until(call.deadline(), cx));
            // Fixes the signal's reason before settling the call disarms it.
            call.own_signal().map(Signal::is_fired);
            Poll::Ready(Err(Error::deadline_exceeded(call.deadline(), layer.label())))
        }
    }
}

impl<F, G, Kept, P, A, C> fmt::Debug for FallbackFuture<F, G, Kept, P, A, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_falling_back = matches!(self.stage, Stage::FallingBack { .. });
        f.debug_struct("FallbackFuture").field("is_falling_back", &is_falling_back).finish()
    }
}
