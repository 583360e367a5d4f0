use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tokio::sync::futures::OwnedNotified;
use tower::Service;

use super::InjectedError;
use super::body::{Pause, Tamper};
use super::faults::Fate;
use crate::base::BoxError;
use crate::base::body::HeadOnly;
use crate::base::clock::Now;
use crate::base::context::CallContext;
use crate::base::error::Error;

type Hang = Option<Pin<Box<OwnedNotified>>>;

/// The future of [`Fault`](super::Fault).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct FaultFuture<S, Req, F, B = HeadOnly> {
    context: CallContext,
    fate: Fate,
    hang: Hang,
    latency: Pause,
    unsent: Option<(S, Req)>,
    #[pin]
    work: Option<F>,
    coverage: PhantomData<B>,
}

impl<S, Req, F, B> FaultFuture<S, Req, F, B> {
    pub(super) fn new(
        context: CallContext,
        fate: Fate,
        hang: Hang,
        ready: S,
        request: Req,
    ) -> Self {
        let (latency, unsent) = (Pause::new(fate.latency), Some((ready, request)));
        Self { context, fate, hang, latency, unsent, work: None, coverage: PhantomData }
    }
}

impl<S, Req, F, B, Res, E> Future for FaultFuture<S, Req, F, B>
where
    S: Service<Req, Future = F>,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    B: Tamper<Res>,
{
    type Output = Result<B::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (context, fate) = (this.context, *this.fate);
        if let Some(hang) = this.hang {
            ready!(hang.as_mut().poll(cx));
        }
        ready!(this.latency.poll(cx));
        if let Some((mut service, request)) = this.unsent.take() {
            if fate.fails {
                return Poll::Ready(context.conclude(Err(context.adopt(InjectedError))));
            }
            if let Some(response) = fate.status.and_then(B::with_status) {
                return Poll::Ready(context.conclude(Ok(response)));
            }
            this.work.set(Some(context.hand_off(Now::UNREAD, || service.call(request))));
        }
        let Some(work) = this.work.as_pin_mut() else { return Poll::Pending };
        let result = ready!(context.enter(|| work.poll(cx))).map_err(|error| context.adopt(error));
        Poll::Ready(context.conclude(result).map(|response| B::slowed(response, fate.body_pause)))
    }
}

impl<S, Req, F, B> fmt::Debug for FaultFuture<S, Req, F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultFuture").field("fate", &self.fate).finish_non_exhaustive()
    }
}
