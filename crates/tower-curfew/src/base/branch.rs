//! An attempt with a deadline and a signal of its own, so that it can be stopped while its call
//! goes on.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::BoxError;
use super::clock::Now;
use super::context::CallContext;
use super::error::Error;
use super::frame::{Frame, flag};
use super::signal::Reason;

/// Poll it and stop it inside its call's context.
#[pin_project]
pub(crate) struct Branch<F> {
    pub(crate) context: CallContext,
    /// `None` once it has ended or been stopped.
    #[pin]
    work: Option<F>,
}

impl<F> Branch<F> {
    /// Runs `send` as the latest attempt of `call`, once `adjust` has seen its context.
    #[inline]
    pub(crate) fn start(
        call: &mut CallContext,
        now: Now,
        adjust: impl FnOnce(&mut CallContext),
        send: impl FnOnce() -> F,
    ) -> Self {
        let key = call.key().cloned();
        call.enter(|| {
            let whole = Frame::current();
            let mut context = CallContext::under(whole);
            context.frame.take_request_of(whole);
            context.frame.set(flag::FIRST, whole.has(flag::FIRST));
            context.frame.set(flag::UNSURE, whole.has(flag::UNSURE));
            context.set_key(key);
            adjust(&mut context);
            let work = Some(context.hand_off(now, send));
            Self { context, work }
        })
    }

    /// Pending for ever once it is over.
    #[inline]
    pub(crate) fn poll<Res, E>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Res, Error>>
    where
        F: Future<Output = Result<Res, E>>,
        E: Into<BoxError>,
    {
        let mut this = self.project();
        let Some(work) = this.work.as_mut().as_pin_mut() else { return Poll::Pending };
        let result = ready!(this.context.enter(|| work.poll(cx)));
        let result = result.map_err(|error| this.context.adopt(error));
        this.work.set(None);
        // The outcome goes to the call, whose request this is.
        this.context.frame.set(flag::FIRST | flag::UNSURE, false);
        Poll::Ready(this.context.conclude(result))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.work.is_some()
    }

    /// Signals and drops the work, if it is running.
    pub(crate) fn stop(self: Pin<&mut Self>, reason: Reason) {
        let mut this = self.project();
        if this.work.is_some() {
            // In this order, so that inner layers can read the reason as they are dropped.
            this.context.signal().fire(reason);
            this.context.enter(|| this.work.set(None));
            this.context.frame.set(flag::SETTLED, true);
        }
    }
}
