//! A call that waits for readiness inside its future, where a deadline can cover the wait.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tower::Service;

use super::BoxError;
use super::clock::{Now, Tick};
use super::error::Error;
use super::frame::{self, Frame, flag};

/// How a layer waits for its inner service to be ready.
pub trait Readiness<S: Service<Req>, Req> {
    type Future: Future<Output = Result<S::Response, Self::Error>>;
    type Error: Into<BoxError>;

    fn poll_ready(service: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), Error>>;
    fn call(service: &mut S, request: Req) -> Self::Future;
}

/// `poll_ready` waits for the inner service, and that wait is not timed.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PassReadiness;

/// `poll_ready` is always ready, and the wait for the inner service is part of the call.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CoverReadiness;

impl<S, Req> Readiness<S, Req> for PassReadiness
where
    S: Service<Req, Error: Into<BoxError>>,
{
    type Future = S::Future;
    type Error = S::Error;

    #[inline]
    fn poll_ready(service: &mut S, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        service.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(service: &mut S, request: Req) -> S::Future {
        service.call(request)
    }
}

impl<S, Req> Readiness<S, Req> for CoverReadiness
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
{
    type Future = Deferred<S, Req, S::Future>;
    type Error = BoxError;

    #[inline]
    fn poll_ready(_: &mut S, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(service: &mut S, request: Req) -> Self::Future {
        Deferred::new(service.clone(), request)
    }
}

/// Readies a service, then calls it. Make it and poll it inside the call's context.
#[pin_project(project = Stage, project_replace = Taken)]
pub enum Deferred<S, Req, F> {
    Waiting { service: S, request: Req },
    Called(#[pin] F),
    Spent,
}

impl<S, Req, F> Deferred<S, Req, F> {
    #[inline]
    pub(crate) fn new(service: S, request: Req) -> Self {
        Frame::note(|frame| frame.set(flag::UNSENT, true));
        Self::Waiting { service, request }
    }
}

impl<S, Req, F, Res, E> Future for Deferred<S, Req, F>
where
    S: Service<Req, Future = F, Response = Res, Error = E>,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, BoxError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Stage::Waiting { service, .. } = self.as_mut().project() {
            let readiness = service.poll_ready(cx);
            let (mut now, deadline) = (Now::UNREAD, Frame::current().at);
            if deadline != Tick::NEVER && deadline <= now.get() {
                self.set(Self::Spent);
                return Poll::Ready(Err(Error::expired_unsent(deadline).into()));
            }
            ready!(readiness).map_err(Error::unready_for_call)?;
            if let Taken::Waiting { mut service, request } =
                self.as_mut().project_replace(Self::Spent)
            {
                frame::share_clock(now);
                Frame::note(|frame| frame.set(flag::UNSENT, false));
                Frame::note(|frame| frame.set(flag::HANDING_OFF, true));
                self.set(Self::Called(service.call(request)));
                Frame::note(|frame| frame.set(flag::HANDING_OFF, false));
            }
        }
        match self.project() {
            Stage::Called(future) => future.poll(cx).map_err(Into::into),
            _ => Poll::Pending,
        }
    }
}

impl<S, Req, F> fmt::Debug for Deferred<S, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Deferred")
    }
}
