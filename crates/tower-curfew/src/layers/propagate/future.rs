use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use pin_project::pin_project;

use crate::base::BoxError;
use crate::base::clock::{Span, Tick};
use crate::base::context::CallContext;
use crate::base::error::Error;
use crate::base::frame::flag;
use crate::base::grpc::{self, code};
use crate::base::label::Label;
use crate::base::signal::Fired;

/// The future of [`Propagate`](super::Propagate).
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct PropagateFuture<F> {
    context: CallContext,
    label: Label,
    /// When the time that the header allows is up.
    peer_deadline: Tick,
    refusal: Option<Error>,
    cancellation: Option<Fired>,
    #[pin]
    work: Option<F>,
}

impl<F> PropagateFuture<F> {
    #[inline]
    pub(super) fn sent(context: CallContext, label: Label, peer_deadline: Tick, work: F) -> Self {
        Self { context, label, peer_deadline, refusal: None, cancellation: None, work: Some(work) }
    }

    pub(super) fn refused(mut context: CallContext, label: Label, refusal: Error) -> Self {
        context.frame.set(flag::UNSENT, true);
        let (peer_deadline, refusal) = (Tick::NEVER, Some(refusal));
        Self { context, label, peer_deadline, refusal, cancellation: None, work: None }
    }
}

impl<F, B, E> Future for PropagateFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Response<B>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let context = this.context;
        let Some(work) = this.work.as_mut().as_pin_mut() else {
            return this
                .refusal
                .take()
                .map_or(Poll::Pending, |e| Poll::Ready(Err(context.fail(e))));
        };
        let Poll::Ready(result) = context.enter(|| work.poll(cx)) else {
            // A transport does not listen to the signal, so the layer above it does.
            let reason = ready!(context.poll_cancelled(this.cancellation, cx));
            this.work.set(None);
            return Poll::Ready(Err(context.fail(Error::cancelled(&reason, this.label))));
        };
        // gRPC's own timers run on the header, and tonic's say CANCELLED. Peers round to the
        // millisecond, so theirs may fire that much early.
        let peer_timed_out =
            || context.is_grpc() && this.peer_deadline.minus(Span::MILLISECOND) <= Tick::now();
        let says_cancelled = |response: &Response<B>| {
            context.is_grpc() && grpc::status(response.headers()) == Some(code::CANCELLED)
        };
        let result = match result.map_err(|error| context.adopt(error)) {
            Ok(response) if says_cancelled(&response) && peer_timed_out() => {
                Err(Error::deadline_exceeded(context.deadline(), this.label))
            }
            Err(error) if peer_timed_out() => {
                Err(error.into_expiry(context.deadline(), None, this.label))
            }
            result => result,
        };
        Poll::Ready(context.conclude(result))
    }
}
