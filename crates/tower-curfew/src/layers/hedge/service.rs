use std::task::{Context, Poll};

use tower::Service;

use super::race::{Race, start_attempt};
use super::{HedgeFuture, HedgeLayer};
use crate::base::BoxError;
use crate::base::classify::{Classify, DefaultClassifier};
use crate::base::context::{self, CallContext};
use crate::base::error::Error;
use crate::base::frame::flag;
use crate::base::headers::IDEMPOTENCY_KEY;
use crate::base::request::{Protocol, Repeat, Request};

/// The service of [`HedgeLayer`].
#[derive(Clone, Debug)]
pub struct Hedge<S, C = DefaultClassifier> {
    pub(super) inner: S,
    pub(super) layer: HedgeLayer<C>,
}

/// A request of which a copy can be kept for a hedge.
#[diagnostic::on_unimplemented(
    message = "`HedgeLayer` cannot send a `{Self}` twice, because it is not `Clone`",
    note = "for a streamed body, put `ReplayLayer::new(limit)` outside the `HedgeLayer`"
)]
pub trait Hedgeable: Clone {}

#[diagnostic::do_not_recommend]
impl<T: Clone> Hedgeable for T {}

/// A key rules out even a `PUT`: the server would answer the copy with a fast 409.
fn may_run_twice(request: &impl Request) -> bool {
    matches!(request.repeat(), Repeat::Freely | Repeat::Presumably)
        && !request.headers().is_some_and(|headers| headers.contains_key(IDEMPOTENCY_KEY))
}

impl<S, C, Req> Service<Req> for Hedge<S, C>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    Req: Request<Protocol: Protocol<S::Response>> + Hedgeable,
    C: Classify<S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = HedgeFuture<S, Req, S::Future, C>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::unready)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let (context, mut now) = CallContext::open_outbound(&mut request);
        let label = self.layer.label();
        let mut race = Race::unhedged(context, self.layer.clone());
        if let Some(refusal) = race.context.refusal(label, &mut now) {
            context::release(&mut self.inner);
            race.context.frame.set(flag::UNSENT, true);
            return HedgeFuture::new(race, Err(refusal));
        }
        label.emit_called(&race.context);
        if self.layer.settings.max_hedges > 0 && may_run_twice(&request) {
            race.allow_hedges(self.inner.clone(), request.spare(), now.get());
        }
        let first = start_attempt(&mut race.context, label, now, || self.inner.call(request));
        HedgeFuture::new(race, Ok(first))
    }
}
