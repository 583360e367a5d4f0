//! A timeout whose limit must be awaited.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, mem};

use pin_project::pin_project;
use tower::Service;

use super::{Timeout, TimeoutFuture};
use crate::base::BoxError;
use crate::base::body::Coverage;
use crate::base::clock::{Now, Span};
use crate::base::context::CallContext;
use crate::base::deferred::Readiness;
use crate::base::error::Error;
use crate::base::label::Hook;
use crate::base::marks::OperationKey;
use crate::base::request::Request;
use crate::base::timed::{SharedSettings, TimeWatch, Timed};
use crate::base::timer::Timer;

/// A limit that an async closure picks for each call.
pub struct AsyncLimit<F>(pub(super) Hook<F>);

impl<F> Clone for AsyncLimit<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F> fmt::Debug for AsyncLimit<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AsyncLimit")
    }
}

impl<S, F, Choice, R, B, Req> Service<Req> for Timeout<S, AsyncLimit<F>, R, B>
where
    S: Service<Req> + Clone,
    Req: Request,
    F: Fn(&Req, Option<&OperationKey>) -> Choice,
    Choice: Future<Output = Option<Duration>>,
    R: Readiness<S, Req>,
    B: Coverage<S::Response, TimeWatch>,
{
    type Response = B::Response;
    type Error = Error;
    type Future = AsyncTimeoutFuture<Choice, S, Req, R::Future, R, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        R::poll_ready(&mut self.inner, cx)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut context, _) = CallContext::open_outbound(&mut request);
        let choice = context.enter(|| (self.layer.limit.0.0)(&request, request.carried().key));
        // The instance that was readied goes with the call.
        let unready = self.inner.clone();
        let service = mem::replace(&mut self.inner, unready);
        AsyncTimeoutFuture {
            held: Some(Held { context, settings: self.layer.settings.clone(), service, request }),
            choice: Some(choice),
            timer: Timer::default(),
            running: None,
            readiness: PhantomData,
        }
    }
}

struct Held<S, Req> {
    context: CallContext,
    settings: SharedSettings,
    service: S,
    request: Req,
}

/// The future of a [`Timeout`] whose limit is awaited.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct AsyncTimeoutFuture<Choice, S, Req, F, R, B> {
    held: Option<Held<S, Req>>,
    #[pin]
    choice: Option<Choice>,
    #[pin]
    timer: Timer,
    #[pin]
    running: Option<TimeoutFuture<F, B>>,
    readiness: PhantomData<R>,
}

impl<Choice, S, Req, F, R, B, Res, E> Future for AsyncTimeoutFuture<Choice, S, Req, F, R, B>
where
    Choice: Future<Output = Option<Duration>>,
    S: Service<Req> + Clone,
    Req: Request,
    R: Readiness<S, Req, Future = F>,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    B: Coverage<Res, TimeWatch>,
{
    type Output = Result<B::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let (Some(held), Some(choice)) = (&mut *this.held, this.choice.as_mut().as_pin_mut()) {
            let limit = match held.context.enter(|| choice.poll(cx)) {
                Poll::Ready(limit) => limit.map_or(Span::UNLIMITED, Span::of),
                Poll::Pending => {
                    // Once the inherited deadline has passed, `begin` refuses the call.
                    ready!(this.timer.as_mut().poll_until(held.context.deadline(), cx));
                    Span::UNLIMITED
                }
            };
            this.choice.set(None);
            this.timer.clear();
            if let Some(Held { context, settings, mut service, mut request }) = this.held.take() {
                let mut now = Now::UNREAD;
                let watch = TimeWatch::start(settings, context, now.get(), limit, &mut request);
                let timed = Timed::begin(watch, now, &mut service, |inner| R::call(inner, request));
                this.running.set(Some(TimeoutFuture::new(timed)));
            }
        }
        this.running.as_pin_mut().map_or(Poll::Pending, |running| running.poll(cx))
    }
}

impl<Choice, S, Req, F, R, B> fmt::Debug for AsyncTimeoutFuture<Choice, S, Req, F, R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AsyncTimeoutFuture")
    }
}
