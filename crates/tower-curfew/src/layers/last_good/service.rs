use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use tower::Service;

use super::interest::{Interest, Reading, Writing};
use super::lookup::{self, Lookup};
use super::{LastGoodBody, LastGoodFuture, LastGoodLayer};
use crate::base::BoxError;
use crate::base::classify::{Classify, DefaultClassifier};
use crate::base::clock::{Now, Tick};
use crate::base::context::{self, CallContext};
use crate::base::error::Error;
use crate::base::stand_in::Primary;
use crate::base::trace::SpanKind;

/// The service of [`LastGoodLayer`].
#[derive(Clone, Debug)]
pub struct LastGood<S, C = DefaultClassifier> {
    pub(super) inner: S,
    pub(super) layer: LastGoodLayer<C>,
}

impl<S, C> LastGood<S, C> {
    fn interest(&self, head: &Parts, has_body: bool, now: &mut Now) -> Interest {
        let (settings, is_read) = (&self.layer.settings, Lookup::suits(head, has_body));
        let caller = (is_read || !head.method.is_safe()).then(|| (settings.caller.0)(head));
        match caller.flatten().map(|caller| lookup::resource(head, &caller)) {
            None => Interest::None,
            Some(resource) if is_read => {
                let lookup = Lookup::new(resource, &head.headers, now.get());
                Interest::Read(Reading::begin(settings, lookup))
            }
            Some(resource) => Interest::Write(Writing::begin(settings, resource)),
        }
    }

    /// When the call must end. Time is kept back only if there is something to serve in it.
    fn cutoff(&self, interest: &Interest, deadline: Tick, now: &mut Now) -> Tick {
        let settings = &self.layer.settings;
        let Interest::Read(reading) = interest else { return deadline };
        let (lookup, cutoff) = (&reading.lookup, settings.reserve.cutoff(deadline, now));
        let can_serve =
            || settings.store().find(lookup).is_some_and(|e| e.may_answer(lookup, deadline));
        if now.get() < cutoff && cutoff < deadline && can_serve() { cutoff } else { deadline }
    }
}

impl<S, C, ReqBody, ResBody> Service<Request<ReqBody>> for LastGood<S, C>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>, Error: Into<BoxError>> + Clone,
    C: Classify<Response<ResBody>>,
    ReqBody: Body,
    ResBody: Body,
{
    type Response = Response<LastGoodBody<ResBody>>;
    type Error = Error;
    type Future = LastGoodFuture<S::Future, C>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let (mut context, mut now) = CallContext::open_outbound(&mut request);
        context.open_span(SpanKind::Layer, self.layer.label());
        self.layer.label().emit_called(&context);
        let (head, body) = request.into_parts();
        let interest = self.interest(&head, !body.is_end_stream(), &mut now);
        if let Some(refusal) = context.refusal(self.layer.label(), &mut now) {
            context::release(&mut self.inner);
            // A stored response takes no time, but it must not hide any other refusal.
            let interest = if refusal.is_timeout() { interest } else { interest.given_up() };
            return LastGoodFuture::refused(context, self.layer.clone(), interest, refusal);
        }
        let cutoff = self.cutoff(&interest, context.deadline(), &mut now);
        let (request, send) = (Request::from_parts(head, body), |request| self.inner.call(request));
        let call = Primary::start(&mut context, cutoff, now, request, send);
        LastGoodFuture::sent(context, self.layer.clone(), interest, call)
    }
}
