//! Sorting requests into those that pass, those that are refused and those that need a record.

use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower::Service;

use super::body::IdempotencyBody;
use super::exchange::Exchange;
use super::future::{Handling, IdempotencyFuture, answer};
use super::key;
use super::layer::Settings;
use super::refusal::Refusal;
use crate::base::BoxError;
use crate::base::context::{self, CallContext};
use crate::base::error::Error;
use crate::base::trace::SpanKind;

/// The service of [`IdempotencyLayer`](super::IdempotencyLayer).
#[derive(Debug)]
pub struct Idempotency<S> {
    inner: S,
    settings: Arc<Settings>,
    /// What the inner `poll_ready` failed with. The next call is answered with it.
    unready: Option<Error>,
}

impl<S> Idempotency<S> {
    pub(super) fn new(inner: S, settings: Arc<Settings>) -> Self {
        Self { inner, settings, unready: None }
    }

    /// The id of the request's record, if it is to have one.
    fn record_id(&self, head: &Parts) -> Result<Option<[u8; 32]>, Refusal> {
        if head.method.is_safe() {
            return Ok(None);
        }
        let settings = &*self.settings;
        match key::read(&head.headers, settings.max_key_length)? {
            Some(key) => (settings.identify.0)(head, &key).map(Some).ok_or(Refusal::UnknownCaller),
            None if settings.require_key && !head.method.is_idempotent() => {
                Err(Refusal::MissingKey)
            }
            None => Ok(None),
        }
    }
}

impl<S: Clone> Clone for Idempotency<S> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.settings.clone())
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for Idempotency<S>
where
    S: Service<Request<IdempotencyBody<ReqBody>>, Response = Response<ResBody>>,
    S: Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    ReqBody: Body<Error: Into<BoxError>> + Send + 'static,
    ResBody: Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<IdempotencyBody<ResBody>>;
    type Error = Infallible;
    type Future = IdempotencyFuture<S::Future, ResBody>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        if self.unready.is_none() {
            self.unready = ready!(self.inner.poll_ready(cx)).err().map(Error::unready_for_call);
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let (mut context, mut now) = CallContext::open(&mut request);
        context.open_span(SpanKind::Layer, &self.settings.label);
        self.settings.label.emit_called(&context);
        let (head, body) = request.into_parts();
        let error = self.unready.take().or_else(|| context.refusal(&self.settings.label, &mut now));
        let response = match error.map_or_else(|| Ok(self.record_id(&head)), Err) {
            Ok(Ok(None)) => {
                let request = Request::from_parts(head, IdempotencyBody::untouched(body));
                let inner = context.hand_off(now, || self.inner.call(request));
                return IdempotencyFuture::unkeyed(Handling::new(context, inner));
            }
            Ok(Ok(Some(id))) => {
                // The exchange calls later, so it takes the instance that was readied.
                let unreadied = self.inner.clone();
                let inner = mem::replace(&mut self.inner, unreadied);
                let exchange = Exchange { context, settings: self.settings.clone(), id };
                return IdempotencyFuture::keyed(exchange.run(inner, head, body));
            }
            Ok(Err(refusal)) => refusal.answer(&self.settings.label, &context),
            Err(error) => answer(&error, context.is_grpc()),
        };
        context.settle();
        context::release(&mut self.inner);
        IdempotencyFuture::refused(response)
    }
}
