use std::convert::Infallible;
use std::task::{Context, Poll};

use http::{HeaderMap, Method, Request, Response};
use http_body::Body;
use tower::Service;

use super::future::Terms;
use super::{DeadlineBody, DeadlineFuture, DeadlineLayer};
use crate::base::BoxError;
use crate::base::clock::Span;
use crate::base::context::CallContext;
use crate::base::deferred::Deferred;
use crate::base::event::EventKind;
use crate::base::headers::TimeoutHeader;
use crate::base::limit::{FixedLimit, Limit};
use crate::base::timed::{TimeWatch, Timed};

/// The service of [`DeadlineLayer`].
#[derive(Clone, Debug)]
pub struct DeadlineService<S, L = FixedLimit> {
    pub(super) inner: S,
    pub(super) layer: DeadlineLayer<L>,
}

impl<S, L> DeadlineService<S, L> {
    /// The least time that any of the caller's headers allows, less the margin.
    fn allowed(&self, headers: &HeaderMap, call: &CallContext) -> Span {
        let (settings, label) = (self.layer.settings(), self.layer.label());
        let mut allowed = Span::UNLIMITED;
        for header in TimeoutHeader::ALL.into_iter().filter(|_| settings.trusts_callers) {
            for value in headers.get_all(header.name()) {
                match header.decode(value.as_bytes()) {
                    Some(span) => allowed = allowed.min(span),
                    None => label.emit(Some(call), EventKind::MalformedHeader { header }),
                }
            }
        }
        if label.is_observed() {
            label.emit(Some(call), EventKind::Arrived { allowed: allowed.limited() });
        }
        if allowed == Span::UNLIMITED {
            allowed
        } else {
            Span((allowed.0 - settings.margin.0).max(0))
        }
    }
}

impl<S, L, B, ResBody> Service<Request<B>> for DeadlineService<S, L>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError>> + Clone,
    L: Limit<Request<B>>,
    ResBody: Body,
{
    type Response = Response<DeadlineBody<ResBody>>;
    type Error = Infallible;
    type Future = DeadlineFuture<S, Request<B>, S::Future>;

    /// Always ready: the wait for the inner service counts against the deadline.
    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let (context, mut now) = CallContext::open(&mut request);
        let allowed = self.allowed(request.headers(), &context);
        let limit = self.layer.limit.of(&request).min(allowed);
        let mut terms = Terms { allowed, settings: self.layer.settings };
        // The body of such a response is dropped unread, which would look like the caller leaving.
        terms.settings.covers_body = terms.settings.covers_body && request.method() != Method::HEAD;
        let timing = self.layer.timing.clone();
        let watch = TimeWatch::start(timing, context, now.get(), limit, &mut request);
        let defer = |inner: &mut S| Deferred::new(inner.clone(), request);
        DeadlineFuture { timed: Timed::begin(watch, now, &mut self.inner, defer), terms }
    }
}
