use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tower::Service;

use super::permit::Permit;
use super::waiter::Waiter;
use crate::base::BoxError;
use crate::base::body::{Coverage, Covered, HeadOnly};
use crate::base::context::CallContext;
use crate::base::error::Error;
use crate::base::frame::flag;
use crate::base::request::{Protocol, Request};

/// A response body that holds a bulkhead's permit until it ends.
pub type BulkheadBody<B> = Covered<B, Permit>;

/// The future of [`Bulkhead`](super::Bulkhead).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct BulkheadFuture<S, Req, F, B = HeadOnly> {
    context: CallContext,
    #[pin]
    stage: Stage<S, Req, F>,
    /// After the work, so that dropped work is gone before the next call starts.
    permit: Option<Permit>,
    coverage: PhantomData<fn() -> B>,
}

#[pin_project(project = StageRef, project_replace = Taken)]
pub(super) enum Stage<S, Req, F> {
    /// Boxed, so that calls which do not wait carry no room for it.
    Waiting(Box<Waiter<S, Req>>),
    Sent(#[pin] F),
    Refused(Error),
    Done,
}

impl<S, Req, F, B> BulkheadFuture<S, Req, F, B> {
    #[inline]
    pub(super) fn new(
        context: CallContext,
        stage: Stage<S, Req, F>,
        permit: Option<Permit>,
    ) -> Self {
        Self { context, stage, permit, coverage: PhantomData }
    }
}

impl<S, Req, F, B, Res, E> Future for BulkheadFuture<S, Req, F, B>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    Req: Request<Protocol: Protocol<Res>>,
    B: Coverage<Res, Permit>,
{
    type Output = Result<B::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (context, mut stage, permit) = (this.context, this.stage, this.permit);
        if let StageRef::Waiting(waiter) = stage.as_mut().project() {
            let turn = ready!(waiter.poll_turn(context, permit, cx));
            match (turn, stage.as_mut().project_replace(Stage::Done), &mut *permit) {
                (Ok(mut now), Taken::Waiting(waiter), Some(permit)) => {
                    let Waiter { mut service, request, .. } = *waiter;
                    context.frame.set(flag::UNSENT, false);
                    permit.start(now.get());
                    stage.set(Stage::Sent(context.hand_off(now, || service.call(request))));
                }
                (Err(refusal), ..) => stage.set(Stage::Refused(refusal)),
                _ => {}
            }
        }
        let result = match stage.as_mut().project() {
            StageRef::Sent(work) => {
                let result = ready!(context.enter(|| work.poll(cx)));
                let result = result.map_err(|error| context.adopt(error));
                if let Some(permit) = permit {
                    permit.answered(result.as_ref().map(Req::Protocol::head), context);
                }
                stage.set(Stage::Done);
                result
            }
            _ => match stage.project_replace(Stage::Done) {
                Taken::Refused(refusal) => Err(refusal),
                _ => return Poll::Pending,
            },
        };
        let result = context.conclude(result).map(|response| B::cover(response, permit));
        *permit = None;
        Poll::Ready(result)
    }
}

impl<S, Req, F, B> fmt::Debug for BulkheadFuture<S, Req, F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BulkheadFuture").field("has_permit", &self.permit.is_some()).finish()
    }
}
