use std::task::{Context, Poll};

use tower::Service;

use super::future::Stage;
use super::source::{Keep, Source};
use super::{FallbackFuture, FallbackLayer};
use crate::base::BoxError;
use crate::base::classify::{Classify, DefaultClassifier};
use crate::base::clock::{Now, Tick};
use crate::base::context::{self, CallContext};
use crate::base::error::Error;
use crate::base::frame::flag;
use crate::base::request::{Protocol, Request};
use crate::base::stand_in::Primary;
use crate::base::trace::SpanKind;

/// The service of [`FallbackLayer`].
#[derive(Clone, Debug)]
pub struct Fallback<S, A, C = DefaultClassifier> {
    pub(super) inner: S,
    pub(super) layer: FallbackLayer<A, C>,
}

impl<S, A, C> Fallback<S, A, C> {
    /// When the call must end, or why it is skipped.
    #[inline]
    fn cutoff(&self, deadline: Tick, now: &mut Now) -> Result<Tick, Error> {
        if deadline == Tick::NEVER {
            return Ok(deadline);
        }
        let settings = &self.layer.settings;
        let (cutoff, left) = (settings.reserve.cutoff(deadline, now), deadline.since(now.get()));
        if left < settings.skip_below || cutoff <= now.get() {
            let needed = settings.skip_below.max(deadline.since(cutoff));
            return Err(Error::too_little_time(left.duration(), needed.duration()));
        }
        Ok(cutoff)
    }
}

impl<S, A, C, Req> Service<Req> for Fallback<S, A, C>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    Req: Request<Protocol: Protocol<S::Response>>,
    A: Keep<Req> + Source<<A as Keep<Req>>::Kept, S::Response>,
    C: Classify<S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = FallbackFuture<S::Future, A::Future, A::Kept, Req::Protocol, A, C>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut context, mut now) = CallContext::open_outbound(&mut request);
        context.open_span(SpanKind::Layer, self.layer.label());
        self.layer.label().emit_called(&context);
        let kept = A::keep(&request);
        let plan = match context.refusal(self.layer.label(), &mut now) {
            Some(expired) if expired.is_timeout() => Err(Stage::Skipped(Some(expired))),
            Some(refusal) => Err(Stage::Refused(Some(refusal))),
            None => self.cutoff(context.deadline(), &mut now).map_err(Some).map_err(Stage::Skipped),
        };
        let stage = match plan {
            Ok(cutoff) => {
                let send = |request| self.inner.call(request);
                Stage::Sent(Primary::start(&mut context, cutoff, now, request, send))
            }
            Err(unsent) => {
                context::release(&mut self.inner);
                context.frame.set(flag::UNSENT, true);
                unsent
            }
        };
        FallbackFuture::new(context, self.layer.clone(), kept, stage)
    }
}
