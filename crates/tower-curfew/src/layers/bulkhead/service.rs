use std::sync::Arc;
use std::task::{Context, Poll};

use tower::Service;

use super::compartment::Berth;
use super::future::Stage;
use super::permit::Permit;
use super::seating::{Arrival, Ticket};
use super::waiter::{Place, Waiter};
use super::{BulkheadFuture, BulkheadLayer};
use crate::base::BoxError;
use crate::base::body::{Coverage, HeadOnly};
use crate::base::clock::Now;
use crate::base::context::{self, CallContext};
use crate::base::error::Error;
use crate::base::frame::flag;
use crate::base::keyed::{Keying, Unkeyed};
use crate::base::marks::LongStream;
use crate::base::request::{Protocol, Request};
use crate::base::trace::SpanKind;

/// The service of [`BulkheadLayer`].
#[derive(Clone, Debug)]
pub struct Bulkhead<S, K = Unkeyed, B = HeadOnly> {
    pub(super) inner: S,
    pub(super) layer: BulkheadLayer<K, B>,
}

impl<S, K, B> Bulkhead<S, K, B> {
    /// The call's compartment, which has counted it; with a ticket if it must wait.
    #[inline]
    fn arrive(
        &self,
        key: Option<&str>,
        call: &CallContext,
        now: &mut Now,
    ) -> Result<(Berth, Option<Ticket>), Error> {
        let settings = &self.layer.settings;
        let of_key = key.map(|key| settings.compartment_for(key)).transpose()?;
        let (berth, now) = (Berth { settings: Arc::clone(settings), of_key }, now.get());
        let arrival = berth.compartment().seating().arrive(call.deadline(), now);
        match arrival {
            Arrival::Admitted => Ok((berth, None)),
            Arrival::Queued(ticket) => Ok((berth, Some(ticket))),
            Arrival::Shed(why) => Err(settings.overloaded(why)),
        }
    }
}

impl<S, K, B, Req> Service<Req> for Bulkhead<S, K, B>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    Req: Request<Protocol: Protocol<S::Response>>,
    K: Keying<Req>,
    B: Coverage<S::Response, Permit>,
{
    type Response = B::Response;
    type Error = Error;
    type Future = BulkheadFuture<S, Req, S::Future, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (mut context, mut now) = CallContext::open_outbound(&mut request);
        context.open_span(SpanKind::Layer, self.layer.label());
        self.layer.label().emit_called(&context);
        let arrival = match context.refusal(self.layer.label(), &mut now) {
            Some(refusal) => Err(refusal),
            None => self
                .arrive(self.layer.keying.key(&request).as_deref(), &context, &mut now)
                .map_err(|error| self.layer.settings.reject(error, &context)),
        };
        let stage = match arrival {
            Ok((berth, None)) => {
                // Made before the call, so that a panic in it gives the permit back.
                let is_long_stream = request.extension::<LongStream>().is_some();
                let mut permit = Permit::new(berth, &context, is_long_stream);
                permit.start(now.get());
                let work = context.hand_off(now, || self.inner.call(request));
                return BulkheadFuture::new(context, Stage::Sent(work), Some(permit));
            }
            Ok((berth, Some(ticket))) => {
                let place = Place::new(berth, ticket);
                Stage::Waiting(Box::new(Waiter::new(place, self.inner.clone(), request)))
            }
            Err(refusal) => Stage::Refused(refusal),
        };
        context::release(&mut self.inner);
        context.frame.set(flag::UNSENT, true);
        BulkheadFuture::new(context, stage, None)
    }
}
