use std::task::{Context, Poll};

use tower::Service;

use super::{RetryFuture, RetryLayer};
use crate::base::BoxError;
use crate::base::classify::{Classify, DefaultClassifier};
use crate::base::context::{self, CallContext};
use crate::base::error::Error;
use crate::base::request::{Protocol, Request};
use crate::base::trace::SpanKind;

/// The service of [`RetryLayer`].
#[derive(Clone, Debug)]
pub struct Retry<S, C = DefaultClassifier> {
    pub(super) inner: S,
    pub(super) layer: RetryLayer<C>,
}

/// A request of which a copy can be kept for the next attempt.
#[diagnostic::on_unimplemented(
    message = "`RetryLayer` cannot send a `{Self}` twice, because it is not `Clone`",
    note = "for a streamed body, put `ReplayLayer::new(limit)` outside the `RetryLayer`"
)]
pub trait Repeatable: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> Repeatable for T {}

impl<S, C, Req> Service<Req> for Retry<S, C>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    Req: Request<Protocol: Protocol<S::Response>> + Repeatable,
    C: Classify<S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = RetryFuture<S, Req, S::Future, C>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut context, mut now) = CallContext::open_outbound(&mut request);
        let label = self.layer.label();
        if let Some(refusal) = context.refusal(label, &mut now) {
            context::release(&mut self.inner);
            return RetryFuture::refused(
                context,
                self.layer.clone(),
                self.inner.clone(),
                request,
                refusal,
            );
        }
        label.emit_called(&context);
        context.open_span(SpanKind::Attempt, label);
        let (layer, service) = (self.layer.clone(), self.inner.clone());
        let spare = request.spare();
        let work = context.hand_off(now, || self.inner.call(request));
        RetryFuture::sent(context, layer, service, spare, work)
    }
}
