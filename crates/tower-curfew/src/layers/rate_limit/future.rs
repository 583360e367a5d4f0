use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tower::Service;

use super::waiter::Waiter;
use crate::base::BoxError;
use crate::base::context::CallContext;
use crate::base::error::Error;
use crate::base::frame::flag;

/// The future of [`RateLimit`](super::RateLimit).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct RateLimitFuture<S, Req, F> {
    context: CallContext,
    /// Boxed, so that calls which do not wait carry no room for it.
    waiter: Option<Box<Waiter<S, Req>>>,
    refusal: Option<Error>,
    #[pin]
    work: Option<F>,
}

impl<S, Req, F> RateLimitFuture<S, Req, F> {
    #[inline]
    pub(super) fn sent(context: CallContext, work: F) -> Self {
        Self { context, waiter: None, refusal: None, work: Some(work) }
    }

    #[cold]
    pub(super) fn unsent(mut context: CallContext, waiter: Result<Waiter<S, Req>, Error>) -> Self {
        context.frame.set(flag::UNSENT, true);
        match waiter.map(Box::new) {
            Ok(waiter) => Self { context, waiter: Some(waiter), refusal: None, work: None },
            Err(refusal) => Self { context, waiter: None, refusal: Some(refusal), work: None },
        }
    }
}

impl<S, Req, F, Res, E> Future for RateLimitFuture<S, Req, F>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let context = this.context;
        if let Some(waiter) = this.waiter {
            match (ready!(waiter.poll_turn(context, cx)), this.waiter.take()) {
                (Ok(now), Some(waiter)) => {
                    let Waiter { mut service, request, .. } = *waiter;
                    context.frame.set(flag::UNSENT, false);
                    this.work.set(Some(context.hand_off(now, || service.call(request))));
                }
                (turn, _) => *this.refusal = turn.err(),
            }
        }
        let Some(work) = this.work.as_pin_mut() else {
            return this
                .refusal
                .take()
                .map_or(Poll::Pending, |e| Poll::Ready(Err(context.fail(e))));
        };
        let result = ready!(context.enter(|| work.poll(cx)));
        let result = result.map_err(|error| context.adopt(error));
        Poll::Ready(context.conclude(result))
    }
}

impl<S, Req, F> fmt::Debug for RateLimitFuture<S, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitFuture").field("is_waiting", &self.waiter.is_some()).finish()
    }
}
