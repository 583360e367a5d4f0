//! A loaded stack around a transport, rebuilt when the policy changes.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower::{Service, ServiceExt};

use super::Stack;
use super::document::Plan;
use super::parts::Chain;
use crate::ReplayLayer;
use crate::base::BoxError;
use crate::base::error::Error;
use crate::base::recording::Recording;
use crate::base::sync::{Mutex, lock};
use crate::check::Role;
use crate::presets::erased::{Erased, Shareable, boxing_bodies};
use crate::presets::outgoing::{self, Outgoing};
use crate::presets::{Body, ClientFuture};

/// The service of a [`Stack`]. Each call runs to its end under the policy that it began with.
#[derive(Clone)]
pub struct StackService(Arc<Shared>);

struct Shared {
    stack: Stack,
    transport: Chain,
    latest: Mutex<(Arc<Plan>, Assembled)>,
}

type Assembled = Erased<Request<Body>, Response<Body>>;

impl StackService {
    pub(super) fn new<S, B>(stack: Stack, inner: S) -> Self
    where
        S: Shareable<Request<Body>, Response = Response<B>>,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let transport = boxing_bodies(inner.map_request(restore_body as fn(_) -> _));
        let plan = stack.plan();
        let assembled = assemble(&plan, &transport);
        Self(Arc::new(Shared { stack, transport, latest: Mutex::new((plan, assembled)) }))
    }

    /// Sends `request`. The current deadline is read now, not when the future is first polled.
    pub fn request<B>(&self, request: Request<B>) -> ClientFuture
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        ClientFuture(self.current().send(request.map(Body::new)))
    }

    fn current(&self) -> Assembled {
        let mut latest = lock(&self.0.latest);
        let plan = self.0.stack.plan();
        if !Arc::ptr_eq(&latest.0, &plan) {
            latest.1 = assemble(&plan, &self.0.transport);
            latest.0 = plan;
        }
        latest.1.clone()
    }
}

fn restore_body(request: Request<Outgoing>) -> Request<Body> {
    request.map(Body::from)
}

fn assemble(plan: &Plan, transport: &Chain) -> Assembled {
    let entries = plan.entries.iter();
    let chain = entries.clone().rfold(transport.clone(), |inner, entry| entry.part.wrap(inner));
    let repeats = entries.clone().any(|e| matches!(e.role(), Role::Retry(_) | Role::Hedge(_)));
    let replay = match entries.filter_map(|entry| entry.part.replay()).next() {
        _ if !repeats => ReplayLayer::new(0),
        listed => listed.unwrap_or_default(),
    };
    Erased::from_fn(move |request| {
        let mut request = outgoing::record(request, &replay);
        if !repeats {
            // It would keep the body alive for as long as the request's head.
            request.extensions_mut().remove::<Recording>();
        }
        chain.send(request)
    })
}

impl<B> Service<Request<B>> for StackService
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ClientFuture;

    /// Always ready: the wait for the inner service counts against the timeouts.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ClientFuture {
        self.request(request)
    }
}

impl fmt::Debug for StackService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackService").field("stack", &self.0.stack.name()).finish_non_exhaustive()
    }
}
