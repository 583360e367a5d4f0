use std::task::{Context, Poll};

use tower::Service;

use super::{TimeoutFuture, TimeoutLayer};
use crate::base::body::{Coverage, HeadOnly};
use crate::base::context::CallContext;
use crate::base::deferred::{PassReadiness, Readiness};
use crate::base::error::Error;
use crate::base::limit::{FixedLimit, Limit, PerCallLimit};
use crate::base::request::Request;
use crate::base::timed::{TimeWatch, Timed};

/// The service of [`TimeoutLayer`].
#[derive(Clone, Debug)]
pub struct Timeout<S, L = FixedLimit, R = PassReadiness, B = HeadOnly> {
    pub(super) inner: S,
    pub(super) layer: TimeoutLayer<L, R, B>,
}

/// Tells the compiler that no other crate can make an awaited limit a [`Limit`].
pub trait Immediate {}

impl Immediate for FixedLimit {}
impl<F> Immediate for PerCallLimit<F> {}

impl<S, L, R, B, Req> Service<Req> for Timeout<S, L, R, B>
where
    S: Service<Req> + Clone,
    Req: Request,
    L: Immediate + Limit<Req>,
    R: Readiness<S, Req>,
    B: Coverage<S::Response, TimeWatch>,
{
    type Response = B::Response;
    type Error = Error;
    type Future = TimeoutFuture<R::Future, B>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        R::poll_ready(&mut self.inner, cx)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let limit = self.layer.limit.of(&request);
        let (context, mut now) = CallContext::open_outbound(&mut request);
        let settings = self.layer.settings.clone();
        let watch = TimeWatch::start(settings, context, now.get(), limit, &mut request);
        TimeoutFuture::new(Timed::begin(watch, now, &mut self.inner, |inner| {
            R::call(inner, request)
        }))
    }
}
