use std::sync::Arc;
use std::task::{Context, Poll};

use tower::Service;

use super::circuit::Circuit;
use super::machine::Ticket;
use super::watch::BreakerWatch;
use super::{CircuitBreakerFuture, CircuitBreakerLayer};
use crate::base::BoxError;
use crate::base::body::{Coverage, HeadOnly};
use crate::base::classify::{Classify, DefaultClassifier};
use crate::base::clock::{Now, Span};
use crate::base::context::{self, CallContext};
use crate::base::error::{Error, ErrorKind};
use crate::base::event::EventKind;
use crate::base::keyed::{Keying, Unkeyed};
use crate::base::request::{Protocol, Request};
use crate::base::trace::SpanKind;

/// The service of [`CircuitBreakerLayer`].
#[derive(Clone, Debug)]
pub struct CircuitBreaker<S, C = DefaultClassifier, K = Unkeyed, B = HeadOnly> {
    pub(super) inner: S,
    pub(super) layer: CircuitBreakerLayer<C, K, B>,
}

impl<S, C, K, B> CircuitBreaker<S, C, K, B> {
    /// A ticket, and the breaker that gave it if that is a key's own.
    #[inline(always)]
    fn admit(
        &self,
        key: Option<&str>,
        call: &CallContext,
        now: &mut Now,
    ) -> Result<(Ticket, Option<Arc<Circuit>>), Error> {
        let settings = self.layer.settings();
        if key.is_none()
            && let Some(ticket) = settings.whole.admit_if_closed()
        {
            return Ok((ticket, None));
        }
        let mut ask = |circuit: &Circuit| {
            let (admission, change) = circuit.admit(now);
            settings.announce(change, circuit, Some(call));
            admission.map_err(|wait| {
                Error::rejected(ErrorKind::CircuitOpen, &settings.label, wait.map(Span::duration))
            })
        };
        let ticket = ask(&settings.whole)?;
        let Some(key) = key else { return Ok((ticket, None)) };
        let circuit = settings.circuit_for(key)?;
        Ok((ask(&circuit)?, Some(circuit)))
    }
}

impl<S, C, K, B, Req> Service<Req> for CircuitBreaker<S, C, K, B>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    Req: Request<Protocol: Protocol<S::Response>>,
    C: Classify<S::Response>,
    K: Keying<Req>,
    B: Coverage<S::Response, BreakerWatch>,
{
    type Response = B::Response;
    type Error = Error;
    type Future = CircuitBreakerFuture<S::Future, Req::Protocol, C, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut context, mut now) = CallContext::open_outbound(&mut request);
        let (label, classifier) = (self.layer.label(), self.layer.classifier.clone());
        context.open_span(SpanKind::Layer, label);
        let admission = match context.refusal(label, &mut now) {
            Some(refusal) => Err(refusal),
            None => self
                .admit(self.layer.keying.key(&request).as_deref(), &context, &mut now)
                .inspect_err(|e| {
                    label.emit(Some(&context), EventKind::Rejected { kind: e.kind() })
                }),
        };
        match admission {
            Ok((ticket, circuit)) => {
                if label.is_observed() {
                    label.emit(Some(&context), EventKind::Admitted);
                }
                context.watch_upload(&request);
                let settings = Arc::clone(&self.layer.settings);
                // Made before the call, so that a panic in it gives a probe's slot back.
                let mut watch = BreakerWatch::new(context, settings, circuit, ticket, &mut now);
                let work = watch.context.hand_off(now, || self.inner.call(request));
                CircuitBreakerFuture::sent(watch, classifier, work)
            }
            Err(rejection) => {
                context::release(&mut self.inner);
                CircuitBreakerFuture::rejected(context.fail(rejection), classifier)
            }
        }
    }
}
