use std::task::{Context, Poll};

use http::{Request, Response};
use tower::Service;

use super::{PropagateFuture, PropagateLayer};
use crate::base::BoxError;
use crate::base::clock::{Now, Span, Tick};
use crate::base::context::{self, CallContext};
use crate::base::error::{Delivery, Error, ErrorKind};
use crate::base::event::EventKind;
use crate::base::headers::TimeoutHeader;
use crate::base::marks::StreamDeadline;
use crate::base::trace::SpanKind;

/// The service of [`PropagateLayer`].
#[derive(Clone, Debug)]
pub struct Propagate<S> {
    pub(super) inner: S,
    pub(super) layer: PropagateLayer,
}

impl<S> Propagate<S> {
    /// Writes the header, and returns when the time that it allows will be up.
    fn write<B>(
        &self,
        call: &CallContext,
        now: Tick,
        request: &mut Request<B>,
    ) -> Result<Tick, Error> {
        let settings = self.layer.settings();
        if settings.is_silent {
            return Ok(Tick::NEVER);
        }
        let stream = request.extensions().get::<StreamDeadline>().map(|deadline| deadline.0);
        let deadline = stream.unwrap_or(call.deadline());
        if deadline == Tick::NEVER {
            if settings.strict && stream.is_none() {
                let kind = ErrorKind::MissingDeadline;
                settings.label.emit(Some(call), EventKind::Rejected { kind });
                return Err(Error::rejected(kind, &settings.label, None));
            }
            return Ok(Tick::NEVER);
        }
        let header = if call.is_grpc() { TimeoutHeader::Grpc } else { settings.header };
        let written_before = header.read(request.headers());
        let left = deadline.minus(settings.margin).since(now).min(written_before);
        let value = header.encode(left).ok_or_else(|| {
            // A zero that came with the request is no layer's timeout, to be retried or counted.
            let passed = if written_before == Span::ZERO { now } else { deadline };
            Error::deadline_exceeded(passed, &settings.label).with_delivery(Delivery::NotSent)
        })?;
        let written = request.headers_mut().try_insert(header.name(), value);
        written.map_err(|full| Error::new(full, Delivery::NotSent))?;
        Ok(now.plus(left))
    }
}

impl<S, B, ResBody> Service<Request<B>> for Propagate<S>
where
    S: Service<Request<B>, Response = Response<ResBody>, Error: Into<BoxError>> + Clone,
{
    type Response = Response<ResBody>;
    type Error = Error;
    type Future = PropagateFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let (mut context, _) = CallContext::open_outbound(&mut request);
        // Read afresh: time spent in a foreign layer must not be promised to the next hop.
        let mut now = Now::UNREAD;
        let label = self.layer.label().clone();
        context.open_span(SpanKind::Layer, &label);
        let refusal = context.refusal(&label, &mut now);
        match refusal.map_or_else(|| self.write(&context, now.get(), &mut request), Err) {
            Ok(peer_deadline) => {
                let work = context.hand_off(now, || self.inner.call(request));
                PropagateFuture::sent(context, label, peer_deadline, work)
            }
            Err(refusal) => {
                context::release(&mut self.inner);
                PropagateFuture::refused(context, label, refusal)
            }
        }
    }
}
