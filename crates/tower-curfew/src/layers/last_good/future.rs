use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::Body;
use pin_project::pin_project;

use super::body::Recorder;
use super::entry::Entry;
use super::interest::{Interest, Reading};
use super::{LastGoodBody, LastGoodLayer};
use crate::base::BoxError;
use crate::base::classify::{Class, Classify, DefaultClassifier};
use crate::base::clock::Tick;
use crate::base::context::CallContext;
use crate::base::error::{Delivery, Error};
use crate::base::event::EventKind;
use crate::base::frame::flag;
use crate::base::stand_in::{self, Primary};
use crate::base::trace::Cause;

/// The future of [`LastGood`](super::LastGood).
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct LastGoodFuture<F, C = DefaultClassifier> {
    context: CallContext,
    layer: LastGoodLayer<C>,
    interest: Interest,
    refusal: Option<Error>,
    #[pin]
    call: Option<Primary<F>>,
}

impl<F, C> LastGoodFuture<F, C> {
    pub(super) fn sent(
        context: CallContext,
        layer: LastGoodLayer<C>,
        interest: Interest,
        call: Primary<F>,
    ) -> Self {
        Self { context, layer, interest, refusal: None, call: Some(call) }
    }

    pub(super) fn refused(
        mut context: CallContext,
        layer: LastGoodLayer<C>,
        interest: Interest,
        error: Error,
    ) -> Self {
        context.frame.set(flag::UNSENT, true);
        Self { context, layer, interest, refusal: Some(error), call: None }
    }
}

impl<F, C, B, E> Future for LastGoodFuture<F, C>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    C: Classify<Response<B>>,
    B: Body,
{
    type Output = Result<Response<LastGoodBody<B>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (context, label) = (this.context, this.layer.label());
        let outcome = match (this.call.as_mut().as_pin_mut(), this.refusal.take()) {
            (Some(call), _) => ready!(call.poll(context, label, cx)),
            (None, Some(refusal)) => Err(refusal),
            (None, None) => return Poll::Pending,
        };
        let skipped = this.call.is_none();
        this.call.set(None);
        let mut recorder = None;
        match std::mem::replace(this.interest, Interest::None) {
            Interest::None => {}
            Interest::Write(writing) => writing.end(may_have_applied(&outcome)),
            Interest::Read(reading) => match (class_of(&outcome, &this.layer.classifier), &outcome)
            {
                (Class::Success, Ok(response)) => recorder = supersede(reading, response),
                (Class::Failure, _) => {
                    if let Some(stale) = stale_response(&reading) {
                        let cause = Some(cause_of(&outcome));
                        label.emit_caused(Some(context), EventKind::FellBack { skipped }, cause);
                        context.frame.set(flag::GAVE_UP, false);
                        return Poll::Ready(context.conclude(Ok(stale)));
                    }
                }
                _ => {}
            },
        }
        let live = |response: Response<B>| response.map(|body| LastGoodBody::live(body, recorder));
        Poll::Ready(context.conclude(outcome.map(live)))
    }
}

/// A failure is stood in for, and a success replaces what is stored.
fn class_of<B>(outcome: &Result<Response<B>, Error>, user: &impl Classify<Response<B>>) -> Class {
    user.choose(outcome.as_ref()).unwrap_or_else(|| match outcome {
        Err(error) if stand_in::is_called_for(error) => Class::Failure,
        Err(_) => Class::Neutral,
        Ok(response) => match response.status().as_u16() {
            500 | 502 | 503 | 504 => Class::Failure,
            304 | 408 | 429 | 500.. => Class::Neutral,
            _ => Class::Success,
        },
    })
}

fn cause_of<B>(failure: &Result<Response<B>, Error>) -> Cause {
    match failure {
        Ok(response) => Cause::Status(response.status()),
        Err(error) => Cause::Error(error.kind()),
    }
}

fn may_have_applied<B>(outcome: &Result<Response<B>, Error>) -> bool {
    match outcome {
        Ok(response) => matches!(response.status().as_u16(), ..400 | 500 | 502 | 504),
        Err(error) => error.delivery() == Delivery::Unknown,
    }
}

/// Starts to record `response`. If it cannot be kept, what it outdates goes all the same: after a
/// 403, a 404 or a `no-store`, an outage must not bring the old answer back.
fn supersede<B: Body>(reading: Box<Reading>, response: &Response<B>) -> Option<Box<Recorder>> {
    match Entry::of(response, &reading.lookup, &reading.settings) {
        Some(entry) => return Recorder::new(reading, entry, response.body()),
        None if response.status().is_success() => reading.outdate_variant(),
        None => reading.outdate_resource(),
    }
    None
}

fn stale_response<B>(reading: &Reading) -> Option<Response<LastGoodBody<B>>> {
    let (entry, now) = (reading.settings.store().find(&reading.lookup)?, Tick::now());
    entry.may_answer(&reading.lookup, now).then(|| entry.to_response(now).map(LastGoodBody::stored))
}

impl<F, C> fmt::Debug for LastGoodFuture<F, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LastGoodFuture").finish_non_exhaustive()
    }
}
