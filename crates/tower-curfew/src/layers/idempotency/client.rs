//! The calling side: one key for all attempts of a write.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::HeaderValue;
use pin_project::pin_project;
use tower::Service;
use tower_layer::Layer;
use uuid::Uuid;

use crate::base::BoxError;
use crate::base::context::{self, CallContext};
use crate::base::error::Error;
use crate::base::headers::IDEMPOTENCY_KEY;
use crate::base::label::{Label, label_options};
use crate::base::marks::LongStream;
use crate::base::request::{Repeat, Request};
use crate::base::trace::SpanKind;

/// Gives each write a random `Idempotency-Key`, which lets a `RetryLayer` inside repeat it.
///
/// Use it only towards a server that honours the key: any other applies the write once for each
/// attempt. A request that is idempotent, has a key already or is a [`LongStream`] is left alone.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_curfew::{IdempotencyKeyLayer, RetryLayer};
///
/// let layers = ServiceBuilder::new().layer(IdempotencyKeyLayer::new()).layer(RetryLayer::new(3));
/// ```
#[derive(Clone, Debug)]
pub struct IdempotencyKeyLayer {
    label: Label,
}

impl IdempotencyKeyLayer {
    /// A layer to put outside the `RetryLayer`.
    pub fn new() -> Self {
        Self { label: Label::new("idempotency_key") }
    }

    label_options!();

    pub(crate) fn label(&self) -> &Label {
        &self.label
    }

    pub(crate) fn label_mut(&mut self) -> &mut Label {
        &mut self.label
    }
}

impl Default for IdempotencyKeyLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for IdempotencyKeyLayer {
    type Service = IdempotencyKeyService<S>;

    fn layer(&self, inner: S) -> IdempotencyKeyService<S> {
        IdempotencyKeyService { inner, label: self.label.clone() }
    }
}

/// The service of [`IdempotencyKeyLayer`].
#[derive(Clone, Debug)]
pub struct IdempotencyKeyService<S> {
    inner: S,
    label: Label,
}

impl<S, B> Service<http::Request<B>> for IdempotencyKeyService<S>
where
    S: Service<http::Request<B>> + Clone,
    S::Error: Into<BoxError>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = IdempotencyKeyFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    fn call(&mut self, mut request: http::Request<B>) -> Self::Future {
        let (mut context, mut now) = CallContext::open_outbound(&mut request);
        context.open_span(SpanKind::Layer, &self.label);
        if let Some(error) = context.refusal(&self.label, &mut now) {
            context::release(&mut self.inner);
            return IdempotencyKeyFuture { context, inner: None, refusal: Some(error) };
        }
        give_key(&mut request);
        let inner = context.hand_off(now, || self.inner.call(request));
        IdempotencyKeyFuture { context, inner: Some(inner), refusal: None }
    }
}

/// Adds a key to an HTTP write that has none. A stream gets none: a server would wait for its end.
pub(crate) fn give_key(request: &mut impl Request) {
    if request.repeat() == Repeat::Never
        && request.extension::<LongStream>().is_none()
        && let Some(headers) = request.headers_mut()
        && headers.get(IDEMPOTENCY_KEY).is_none_or(HeaderValue::is_empty)
    {
        // With a full header map the write goes without a key, and so is not repeated.
        let _ = headers.try_insert(IDEMPOTENCY_KEY, random_key());
    }
}

/// A UUID in quotes, as the draft's syntax asks.
fn random_key() -> HeaderValue {
    HeaderValue::try_from(format!("\"{}\"", Uuid::new_v4())).expect("a UUID is visible ASCII")
}

/// The future of [`IdempotencyKeyService`].
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct IdempotencyKeyFuture<F> {
    context: CallContext,
    #[pin]
    inner: Option<F>,
    refusal: Option<Error>,
}

impl<F, Res, E> Future for IdempotencyKeyFuture<F>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = match this.inner.as_pin_mut() {
            Some(inner) => ready!(this.context.enter(|| inner.poll(cx)))
                .map_err(|error| this.context.adopt(error)),
            None => Err(this.refusal.take().expect("polled after completion")),
        };
        Poll::Ready(this.context.conclude(result))
    }
}
