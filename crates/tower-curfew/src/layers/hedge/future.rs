use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tower::Service;

use super::race::Race;
use crate::base::BoxError;
use crate::base::branch::Branch;
use crate::base::budget;
use crate::base::classify::{Class, Classify, DefaultClassifier, Verdict};
use crate::base::context::CallContext;
use crate::base::error::Error;
use crate::base::frame::flag;
use crate::base::request::{Head, Protocol, Request};
use crate::base::signal::Reason;
use crate::base::timer::Timer;
use crate::base::trace::Cause;

/// The future of [`Hedge`](super::Hedge).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct HedgeFuture<S, Req, F, C = DefaultClassifier> {
    race: Race<S, Req, C>,
    refusal: Option<Error>,
    #[pin]
    attempts: Attempts<F>,
    #[pin]
    timer: Timer,
}

#[pin_project]
struct Attempts<F> {
    /// `None` if the call was refused.
    #[pin]
    first: Option<Branch<F>>,
    hedges: Vec<Pin<Box<Branch<F>>>>,
}

impl<F> Attempts<F> {
    /// Oldest first, so that the original wins a tie.
    #[inline]
    fn each(self: Pin<&mut Self>) -> impl Iterator<Item = Pin<&mut Branch<F>>> {
        let this = self.project();
        this.first.as_pin_mut().into_iter().chain(this.hedges.iter_mut().map(Pin::as_mut))
    }

    #[inline]
    fn any_runs(self: Pin<&mut Self>) -> bool {
        self.each().any(|attempt| attempt.is_running())
    }
}

impl<S, Req, F, C> HedgeFuture<S, Req, F, C> {
    #[inline]
    pub(super) fn new(race: Race<S, Req, C>, first: Result<Branch<F>, Error>) -> Self {
        let (first, refusal) = match first {
            Ok(first) => (Some(first), None),
            Err(refusal) => (None, Some(refusal)),
        };
        let attempts = Attempts { first, hedges: Vec::new() };
        Self { race, refusal, attempts, timer: Timer::default() }
    }
}

impl<S, Req, F, C, Res, E> Future for HedgeFuture<S, Req, F, C>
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
        let (race, mut attempts) = (this.race, this.attempts);
        if let Some(refusal) = this.refusal.take() {
            return Poll::Ready(race.finish(Err(refusal)));
        }
        let result = loop {
            let ended = race.context.enter(|| {
                attempts.as_mut().each().find_map(|mut attempt| {
                    budget::expect_outcome();
                    let Poll::Ready(result) = attempt.as_mut().poll(cx) else { return None };
                    if attempt.context.frame.has(flag::HAS_SPAN) {
                        record_status(
                            &attempt.context,
                            result.as_ref().ok().and_then(Req::Protocol::head),
                        );
                    }
                    Some(result)
                })
            });
            if let Some(result) = ended {
                // The outcome may move the time of the next hedge.
                this.timer.as_mut().clear();
                match race.judge(result, attempts.as_mut().any_runs()) {
                    Some(result) => break result,
                    None => continue,
                }
            }
            match ready!(race.poll_hedge(this.timer.as_mut(), cx)) {
                Ok(hedge) => attempts.as_mut().project().hedges.push(Box::pin(hedge)),
                Err(_) if attempts.as_mut().any_runs() => return Poll::Pending,
                Err(error) => break Err(error),
            }
        };
        if attempts.as_mut().any_runs() {
            race.context.enter(|| attempts.each().for_each(|loser| loser.stop(Reason::HedgeLost)));
        }
        Poll::Ready(race.finish(result))
    }
}

/// Marks the span of an attempt that got a failing response. An error has marked it already.
#[cold]
fn record_status(attempt: &CallContext, head: Option<Head<'_>>) {
    let is_grpc = attempt.is_grpc();
    let failing = head.filter(|head| Verdict::of_head(*head, is_grpc).class != Class::Success);
    attempt.record_failure(Cause::of(failing, None, is_grpc));
}

impl<S, Req, F, C> fmt::Debug for HedgeFuture<S, Req, F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HedgeFuture").field("hedges", &self.attempts.hedges.len()).finish()
    }
}
