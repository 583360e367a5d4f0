//! One attempt, with a signal of its own so that it can lose alone.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use crate::base::BoxError;
use crate::base::clock::Now;
use crate::base::context::CallContext;
use crate::base::error::Error;
use crate::base::frame::{Frame, flag};
use crate::base::label::Label;
use crate::base::signal::Reason;
use crate::base::trace::SpanKind;

#[pin_project]
pub(super) struct Attempt<F> {
    context: CallContext,
    /// `None` once it has ended or lost.
    #[pin]
    work: Option<F>,
}

impl<F> Attempt<F> {
    /// Runs `send` as the latest attempt of `call`.
    #[inline]
    pub(super) fn start(
        call: &mut CallContext,
        label: &Label,
        now: Now,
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
            context.open_span(SpanKind::Attempt, label);
            let work = Some(context.hand_off(now, send));
            Self { context, work }
        })
    }

    /// Pending for ever once it has ended. Poll it inside the call's context.
    #[inline]
    pub(super) fn poll<Res, E>(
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
        Poll::Ready(this.context.conclude(result))
    }

    pub(super) fn is_running(&self) -> bool {
        self.work.is_some()
    }

    /// Ends this attempt, if it is running, because another has answered.
    pub(super) fn lose(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.work.is_some() {
            // In this order, so that inner layers can read the reason as they are dropped.
            this.context.signal().fire(Reason::HedgeLost);
            this.context.enter(|| this.work.set(None));
            this.context.frame.set(flag::SETTLED, true);
        }
    }
}
