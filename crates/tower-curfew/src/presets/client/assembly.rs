//! Putting a client's parts together, from the transport outwards.

use std::sync::Arc;

use http::{Request, Response};
use tower::util::MapRequest;
use tower_layer::Layer;

use super::builder::Hooks;
use super::keys::{ChosenKey, Keys};
use super::{Assembled, ClientBuilder, ClientParts, HttpClient, Preset, Transport};
use crate::base::body::CoverBody;
use crate::layers::idempotency;
use crate::layers::propagate::PropagateLayer;
use crate::presets::body::Body;
use crate::presets::erased::{Erased, boxing_bodies};
use crate::presets::labelling::Part;
use crate::presets::outgoing::{Outgoing, record};

/// A stack whose requests can be copied.
pub(super) type Inner = Erased<Request<Outgoing>, Response<Body>>;

impl<C: Preset> ClientBuilder<C> {
    /// The stack around `transport`, whose type of request body `convert` makes.
    pub(crate) fn assemble<B>(
        &mut self,
        transport: impl Transport<B>,
        convert: impl Fn(Outgoing) -> B + Copy + Send + Sync + 'static,
    ) -> HttpClient {
        self.parts.join(&mut self.labelling);
        let transport = MapRequest::new(transport, move |sent: Request<_>| sent.map(convert));
        let propagate = self.parts.propagate.clone().unwrap_or_else(|| {
            let mut silent = PropagateLayer::silent();
            silent.join(&mut self.labelling);
            silent
        });
        // Erased together, so that the header is written after the wait for the transport.
        let wire = boxing_bodies(propagate.layer(transport));
        let keying = match &self.hooks.choose_key {
            Some(_) => Keys::Chosen,
            None if C::IS_GRPC => Keys::One,
            None => Keys::PerAuthority,
        };
        let plan = Plan { parts: &self.parts, hooks: &self.hooks, keying, is_grpc: C::IS_GRPC };
        HttpClient(Arc::new(Assembled { stack: plan.around(wire), parts: self.parts.clone() }))
    }
}

/// The rest of the work, which does not depend on the type of the transport.
struct Plan<'a> {
    parts: &'a ClientParts,
    hooks: &'a Hooks,
    keying: Keys,
    is_grpc: bool,
}

impl Plan<'_> {
    fn around(&self, wire: Inner) -> Erased<Request<Body>, Response<Body>> {
        let inner = self.in_one_piece(&wire).unwrap_or_else(|| self.piece_by_piece(wire));
        let (replay, gives_keys) = (self.parts.replay.clone(), self.parts.idempotency_key);
        let choose_key = self.hooks.choose_key.clone();
        Erased::from_fn(move |mut request: Request<Body>| {
            if let Some(choose) = &choose_key {
                let key = ChosenKey((choose.0)(&request));
                request.extensions_mut().insert(key);
            }
            if gives_keys {
                idempotency::give_key(&mut request);
            }
            inner.send(record(request, &replay))
        })
    }

    /// The default choice of parts as one service, whose calls allocate one future and one body.
    fn in_one_piece(&self, wire: &Inner) -> Option<Inner> {
        let ClientParts {
            fallback: None,
            last_good: None,
            total,
            retry: Some(retry),
            hedge: None,
            breaker: Some(breaker),
            rate_limit: None,
            bulkhead: Some(bulkhead),
            attempt,
            covers_body,
            ..
        } = self.parts.clone()
        else {
            return None;
        };
        let breaker = breaker.in_modes::<_, CoverBody>(self.keying);
        let bulkhead = bulkhead.in_modes::<_, CoverBody>(self.keying);
        let (between, wire) = ((retry, breaker, bulkhead), wire.clone());
        if !self.hooks.classifier.is_default() {
            None
        } else if self.is_grpc {
            Some(boxing_bodies((total.cover_body(), between, attempt.cover_body()).layer(wire)))
        } else {
            (!covers_body).then(|| boxing_bodies((total, between, attempt).layer(wire)))
        }
    }

    /// Any choice of parts, at the price of one allocation a call for each.
    fn piece_by_piece(&self, wire: Inner) -> Inner {
        let (parts, classifier) = (self.parts.clone(), &self.hooks.classifier);
        let classify = || classifier.clone().into_closure();
        // A gRPC server ends the stream when the attempt's header runs out, so we do too.
        let mut stack = if self.is_grpc {
            boxing_bodies(parts.attempt.cover_body().layer(wire))
        } else {
            Erased::new(parts.attempt.layer(wire))
        };
        if let Some(bulkhead) = parts.bulkhead {
            stack = boxing_bodies(bulkhead.in_modes::<_, CoverBody>(self.keying).layer(stack));
        }
        if let Some(rate_limit) = parts.rate_limit {
            stack = Erased::new(rate_limit.in_modes(self.keying).layer(stack));
        }
        if let Some(breaker) = parts.breaker {
            let breaker = breaker.classify(classify()).in_modes::<_, CoverBody>(self.keying);
            stack = boxing_bodies(breaker.layer(stack));
        }
        if let Some(hedge) = parts.hedge {
            stack = Erased::new(hedge.classify(classify()).layer(stack));
        }
        if let Some(retry) = parts.retry {
            stack = Erased::new(retry.classify(classify()).layer(stack));
        }
        stack = if parts.covers_body {
            boxing_bodies(parts.total.cover_body().layer(stack))
        } else {
            Erased::new(parts.total.layer(stack))
        };
        if let Some(last_good) = parts.last_good {
            stack = boxing_bodies(last_good.classify(classify()).layer(stack));
        }
        if let Some((settings, source)) = parts.fallback.zip(self.hooks.fallback.as_ref()) {
            stack = source.around(stack, settings, classifier.clone());
        }
        stack
    }
}
