//! The layer under test, with its types erased so that the checks are compiled once.

use std::cell::Cell;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt};
use tower_curfew::BoxError;

use super::Probe;

pub type Request = http::Request<Full<Bytes>>;
pub type Response = http::Response<UnsyncBoxBody<Bytes, BoxError>>;
pub type Erased = BoxCloneSyncService<Request, Response, BoxError>;

/// One value of the layer. Each use goes through a clone of it.
pub type Wrap = Box<dyn Fn(Erased) -> Erased>;

pub fn erase<S, B>(service: S) -> Erased
where
    S: Service<Request, Response = http::Response<B>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let boxed = |body: B| body.map_err(Into::into).boxed_unsync();
    Erased::new(service.map_response(move |response| response.map(boxed)).map_err(Into::into))
}

/// What the layer wraps. It takes a request with any body, since a layer may change that.
#[derive(Clone, Debug)]
pub struct Inner(Erased);

impl From<Probe> for Inner {
    fn from(probe: Probe) -> Self {
        Self(Erased::new(probe))
    }
}

impl<B> Service<http::Request<B>> for Inner {
    type Response = Response;
    type Error = BoxError;
    type Future = <Erased as Service<Request>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        self.0.call(request.map(|_| Full::default()))
    }
}

pub struct Subject {
    make: Box<dyn Fn() -> Wrap>,
    request: fn(u32) -> Request,
    requests_made: Cell<u32>,
    pub(super) covers_readiness: bool,
    pub(super) outlives_its_caller: bool,
}

impl Subject {
    /// The bounds are the `Send + Sync` part of the contract.
    pub fn new<L, S, B>(make: fn() -> L) -> Self
    where
        L: Layer<Inner, Service = S> + Clone + Send + Sync + std::fmt::Debug + 'static,
        S: Service<Request, Response = http::Response<B>> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let make = move || -> Wrap {
            let layer = make();
            Box::new(move |inner| erase(layer.clone().layer(Inner(inner))))
        };
        Self {
            make: Box::new(make),
            request: |_| http::Request::get("http://probe/").body("a question".into()).unwrap(),
            requests_made: Cell::new(0),
            covers_readiness: false,
            outlives_its_caller: false,
        }
    }

    /// `poll_ready` is always ready, and the wait for the inner service is part of the call.
    pub fn covers_readiness(self) -> Self {
        Self { covers_readiness: true, ..self }
    }

    /// Dropping a call need not drop the inner one at once.
    pub fn outlives_its_caller(self) -> Self {
        Self { outlives_its_caller: true, ..self }
    }

    /// Sends what `request` makes of a serial number, instead of a `GET`.
    pub fn request(self, request: fn(u32) -> Request) -> Self {
        Self { request, ..self }
    }

    pub fn next_request(&self) -> Request {
        (self.request)(self.requests_made.replace(self.requests_made.get() + 1))
    }

    pub(super) fn fresh_layer(&self) -> Wrap {
        (self.make)()
    }

    /// A fresh layer over a fresh probe.
    pub(super) fn over_probe(&self) -> (Erased, Probe) {
        let probe = Probe::default();
        (self.fresh_layer()(Erased::new(probe.clone())), probe)
    }
}
