//! A service with its type forgotten, for stacks that are put together at run time.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use http::Response;
use pin_project::pin_project;
use tower::Service;

use super::body::Body;
use crate::base::BoxError;
use crate::base::deferred::Deferred;
use crate::base::error::Error;

pub(crate) type BoxFuture<Res> = Pin<Box<dyn Future<Output = Result<Res, Error>> + Send>>;

/// Always ready: each call readies a clone of the service, and the wait is part of the call.
pub(crate) struct Erased<Req, Res>(Arc<dyn Fn(Req) -> BoxFuture<Res> + Send + Sync>);

/// A service that can be erased.
pub(crate) trait Shareable<Req>:
    Service<Req, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + Sync + 'static
{
}

impl<S, Req> Shareable<Req> for S where
    S: Service<Req, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + Sync + 'static
{
}

impl<Req: Send + 'static, Res: 'static> Erased<Req, Res> {
    pub(crate) fn new<S: Shareable<Req, Response = Res>>(service: S) -> Self {
        Self::mapping(service, std::convert::identity)
    }

    /// Erases `service`, whose responses go through `map`.
    pub(crate) fn mapping<S, M>(service: S, map: M) -> Self
    where
        S: Shareable<Req>,
        M: Fn(S::Response) -> Res + Copy + Send + Sync + 'static,
    {
        Self::from_fn(move |request| {
            let mut service = service.clone();
            // Calling now, rather than in the future, lets the service read the caller's scope.
            match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => Box::pin(Mapped { work: service.call(request), map }),
                Poll::Ready(Err(error)) => failing(Error::unready_for_call(error)),
                Poll::Pending => Box::pin(Mapped { work: Deferred::new(service, request), map }),
            }
        })
    }

    pub(crate) fn from_fn(call: impl Fn(Req) -> BoxFuture<Res> + Send + Sync + 'static) -> Self {
        Self(Arc::new(call))
    }
}

/// Erases `service` and the type of its response bodies.
pub(crate) fn boxing_bodies<S, Req, B>(service: S) -> Erased<Req, Response<Body>>
where
    S: Shareable<Req, Response = Response<B>>,
    Req: Send + 'static,
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    Erased::mapping(service, |response: Response<B>| response.map(Body::new))
}

#[cold]
pub(crate) fn failing<Res: 'static>(error: Error) -> BoxFuture<Res> {
    Box::pin(async move { Err(error) })
}

/// One of our errors as it is, since erasing has no view of its own on the request.
#[cold]
pub(crate) fn own_or_adopted(error: impl Into<BoxError>) -> Error {
    error.into().downcast().map_or_else(Error::from_inner, |ours| *ours)
}

impl<Req, Res> Erased<Req, Res> {
    #[inline]
    pub(crate) fn send(&self, request: Req) -> BoxFuture<Res> {
        (self.0)(request)
    }
}

impl<Req, Res> Service<Req> for Erased<Req, Res> {
    type Response = Res;
    type Error = Error;
    type Future = BoxFuture<Res>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> BoxFuture<Res> {
        self.send(request)
    }
}

impl<Req, Res> Clone for Erased<Req, Res> {
    #[inline]
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<Req, Res> fmt::Debug for Erased<Req, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Erased")
    }
}

#[pin_project]
struct Mapped<F, M> {
    #[pin]
    work: F,
    map: M,
}

impl<F, M, Inner, Res, E> Future for Mapped<F, M>
where
    F: Future<Output = Result<Inner, E>>,
    E: Into<BoxError>,
    M: Fn(Inner) -> Res,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.work.poll(cx).map_ok(&*this.map).map_err(own_or_adopted)
    }
}
