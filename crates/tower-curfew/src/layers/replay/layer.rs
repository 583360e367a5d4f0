use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Extensions, Request};
use http_body::Body;
use pin_project::pin_project;
use tower::Service;
use tower_layer::Layer;

use super::ReplayBody;
use crate::base::BoxError;
use crate::base::clock::Tick;
use crate::base::deadline::Deadline;
use crate::base::error::Error;
use crate::base::frame::Frame;
use crate::base::label::{Label, Reporter, label_options};
use crate::base::marks::OperationKey;
use crate::base::recording::Recording;

/// Records a request body while it streams, so that a retry or a hedge inside can send it again.
///
/// It never waits for the end of a body. One that turns out longer than the limit is sent once
/// and whole, and is not retried.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_curfew::{ReplayLayer, RetryLayer};
///
/// let stack = ServiceBuilder::new().layer(ReplayLayer::new(64 * 1024)).layer(RetryLayer::new(3));
/// ```
#[derive(Clone, Debug)]
pub struct ReplayLayer {
    pub(crate) limit: usize,
    label: Label,
}

impl ReplayLayer {
    /// Keeps up to and including `limit` bytes of each body, and its trailers.
    pub fn new(limit: usize) -> Self {
        Self { limit, label: Label::new("replay") }
    }

    label_options!();

    #[inline]
    pub(crate) fn record<B>(&self, request: Request<B>) -> Request<ReplayBody<B>>
    where
        B: Body + Send + 'static,
    {
        let (head, body) = request.into_parts();
        let body = ReplayBody::new(body, self.limit, || self.reporter(&head.extensions));
        let mut request = Request::from_parts(head, body);
        match request.body().recording() {
            Some(recording) => request.extensions_mut().insert(recording),
            None => request.extensions_mut().remove::<Recording>(),
        };
        request
    }

    /// A body is read on the transport's task, for whichever attempt is furthest along.
    fn reporter(&self, extensions: &Extensions) -> Reporter {
        let carried = extensions.get::<Deadline>().map_or(Tick::NEVER, |deadline| deadline.at);
        Reporter {
            label: self.label.clone(),
            key: extensions.get::<OperationKey>().cloned(),
            attempt: None,
            deadline: carried.min(Frame::current().at),
        }
    }

    pub(crate) fn label(&self) -> &Label {
        &self.label
    }

    pub(crate) fn label_mut(&mut self) -> &mut Label {
        &mut self.label
    }
}

/// A limit of 1 MiB.
impl Default for ReplayLayer {
    fn default() -> Self {
        Self::new(1 << 20)
    }
}

impl<S> Layer<S> for ReplayLayer {
    type Service = Replay<S>;

    fn layer(&self, inner: S) -> Replay<S> {
        Replay { inner, layer: self.clone() }
    }
}

/// The service of [`ReplayLayer`].
#[derive(Clone, Debug)]
pub struct Replay<S> {
    inner: S,
    layer: ReplayLayer,
}

impl<S, B> Service<Request<B>> for Replay<S>
where
    S: Service<Request<ReplayBody<B>>, Error: Into<BoxError>>,
    B: Body + Send + 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ReplayFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        ReplayFuture { work: self.inner.call(self.layer.record(request)) }
    }
}

/// The future of [`Replay`].
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct ReplayFuture<F> {
    #[pin]
    work: F,
}

impl<F, Res, E> Future for ReplayFuture<F>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // This layer has no view of its own on the request, so one of our errors passes as it is.
        self.project().work.poll(cx).map_err(|error| match error.into().downcast::<Error>() {
            Ok(ours) => *ours,
            Err(foreign) => Error::from_inner(foreign),
        })
    }
}
