use std::sync::Arc;
use std::task::{Context, Poll};

use tower::Service;

use super::waiter::{Place, Waiter};
use super::{RateLimitFuture, RateLimitLayer};
use crate::base::BoxError;
use crate::base::clock::{Span, Tick};
use crate::base::context::{self, CallContext};
use crate::base::error::{Error, ErrorKind};
use crate::base::event::EventKind;
use crate::base::keyed::{Keying, Unkeyed};
use crate::base::request::Request;
use crate::base::trace::SpanKind;

/// The most of its time that a call may spend waiting. Were it all, then under steady overload
/// every call would get its token just as its deadline passed.
const WAITING_SHARE: f64 = 0.5;

/// The service of [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S, K = Unkeyed> {
    pub(super) inner: S,
    pub(super) layer: RateLimitLayer<K>,
}

impl<S, K> RateLimit<S, K> {
    /// Takes a token for the call, or else gives it a place in the line.
    #[inline]
    fn arrive(&self, key: Option<&str>, deadline: Tick, now: Tick) -> Result<Option<Place>, Error> {
        let settings = self.layer.settings();
        let of_key = key.map(|key| settings.gate_for(key, now)).transpose()?;
        let gate = of_key.as_ref().unwrap_or(&settings.whole);
        let mut bucket = gate.bucket();
        let ahead = bucket.waiting;
        let wait = bucket.wait(ahead, now);
        if wait == Span::ZERO {
            bucket.take();
            return Ok(None);
        }
        let longest = settings.max_wait.min(deadline.since(now).times(WAITING_SHARE));
        if wait <= longest && ahead < settings.queue {
            bucket.waiting += 1;
            drop(bucket);
            return Ok(Some(Place::new(Arc::clone(gate), settings.label.clone())));
        }
        drop(bucket);
        let rejection = Error::rejected(ErrorKind::RateLimited, &settings.label, wait.limited());
        Err(if wait <= longest {
            rejection.saying(format_args!("{ahead} calls are waiting; raise `queue`"))
        } else {
            rejection
        })
    }
}

impl<S, K, Req> Service<Req> for RateLimit<S, K>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    Req: Request,
    K: Keying<Req>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = RateLimitFuture<S, Req, S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut context, mut now) = CallContext::open_outbound(&mut request);
        let label = self.layer.label();
        context.open_span(SpanKind::Layer, label);
        label.emit_called(&context);
        let arrival = match context.refusal(label, &mut now) {
            Some(refusal) => Err(refusal),
            None => self
                .arrive(self.layer.keying.key(&request).as_deref(), context.deadline(), now.get())
                .inspect_err(|error| {
                    label.emit(Some(&context), EventKind::Rejected { kind: error.kind() });
                }),
        };
        let Some(place) = arrival.transpose() else {
            let work = context.hand_off(now, || self.inner.call(request));
            return RateLimitFuture::sent(context, work);
        };
        context::release(&mut self.inner);
        let waiter = |place| Waiter::new(place, self.inner.clone(), request);
        RateLimitFuture::unsent(context, place.map(waiter))
    }
}
