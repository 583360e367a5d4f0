//! The kinds `fallback` and `last_good`. In code each takes a closure; here data stands for it.

use std::any::Any;
use std::future::{Ready, ready};
use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use tower_layer::Layer;

use super::{Chain, Options, Part};
use crate::base::BoxError;
use crate::check::Role;
use crate::layers::fallback::source::{Keep, Source};
use crate::policy::table::{FromValue, Result, Value};
use crate::presets::erased::{Erased, boxing_bodies};
use crate::{Body, FallbackInfo, FallbackLayer, LastGoodLayer};

/// The response that a file states.
#[derive(Clone, Debug)]
pub(super) struct FixedResponse {
    status: StatusCode,
    content_type: Option<HeaderValue>,
    body: Bytes,
}

impl<Req> Keep<Req> for FixedResponse {
    type Kept = ();

    fn keep(_: &Req) {}
}

impl Source<(), Response<Body>> for FixedResponse {
    const IS_INSTANT: bool = true;
    type Future = Ready<std::result::Result<Response<Body>, BoxError>>;

    fn start(&self, (): (), _: FallbackInfo) -> Self::Future {
        let mut response = Response::new(Body::from(self.body.clone()));
        *response.status_mut() = self.status;
        response.headers_mut().extend(self.content_type.clone().map(|value| (CONTENT_TYPE, value)));
        ready(Ok(response))
    }
}

pub(super) fn read_fallback(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let table = &mut options.table;
    let response = FixedResponse {
        status: table.get("status")?.unwrap_or(StatusCode::OK),
        content_type: table.get("content_type")?,
        body: table.get::<String>("body")?.unwrap_or_default().into(),
    };
    let answers_writes = table.get("writes")?.unwrap_or(false);
    let setting = options
        .on(FallbackLayer::of(response))?
        .set("reserve", FallbackLayer::reserve)?
        .set("skip_below", FallbackLayer::skip_below)?;
    Ok(Arc::new(FallbackPart { layer: setting.layer, answers_writes }))
}

#[derive(Debug)]
struct FallbackPart {
    layer: FallbackLayer<FixedResponse>,
    /// Off by default, since a fixed 200 would acknowledge a write that failed.
    answers_writes: bool,
}

impl Part for FallbackPart {
    fn wrap(&self, inner: Chain) -> Chain {
        let backed = Erased::new(self.layer.layer(inner.clone()));
        if self.answers_writes {
            return backed;
        }
        Chain::from_fn(move |request| {
            let chain = if request.method().is_safe() { &backed } else { &inner };
            chain.send(request)
        })
    }

    fn role(&self) -> Role {
        Role::StandIn
    }
}

impl FromValue for StatusCode {
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let code = value.read::<u32>().ok().filter(|code| (200..600).contains(code));
        let status = code.and_then(|code| Self::from_u16(code as u16).ok());
        status.ok_or_else(|| value.expected("a status from 200 to 599"))
    }
}

impl FromValue for HeaderValue {
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let parsed = value.as_str().and_then(|text| text.parse().ok());
        parsed.ok_or_else(|| value.expected("a header's value, in quotes and on one line"))
    }
}

impl FromValue for HeaderName {
    fn from_value(value: &Value<'_>) -> Result<Self> {
        let parsed = value.as_str().and_then(|text| text.trim().parse().ok());
        parsed.ok_or_else(|| value.expected("a header's name, in quotes"))
    }
}

#[derive(Debug)]
struct LastGoodPart {
    layer: LastGoodLayer,
    caller_headers: Vec<HeaderName>,
}

pub(super) fn read_last_good(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let table = &mut options.table;
    let caller_headers: Vec<HeaderName> = table.get("caller_headers")?.unwrap_or_default();
    if caller_headers.is_empty() != table.flag("same_for_everybody")? {
        let either = "must list the headers that tell one user from another; or leave it out and \
                      write `same_for_everybody = true`";
        return Err(table.error("caller_headers", either));
    }
    let names = caller_headers.clone();
    let layer = options
        .on(LastGoodLayer::new(move |request| caller(request, &names)))?
        .set("max_entries", LastGoodLayer::max_entries)?
        .set("max_bytes", LastGoodLayer::max_bytes)?
        .set("max_entry_bytes", LastGoodLayer::max_entry_bytes)?
        .set("max_stale", LastGoodLayer::max_stale)?
        .flag("store_private", LastGoodLayer::store_private)?
        .set("reserve", LastGoodLayer::reserve)?
        .layer;
    Ok(Arc::new(LastGoodPart { layer, caller_headers }))
}

/// `None` unless the request has all of the headers, so that a misspelt name merges no users.
fn caller(request: &Parts, names: &[HeaderName]) -> Option<Vec<u8>> {
    let mut identity = Vec::new();
    for name in names {
        request.headers.get(name)?;
        // Neither separator can occur in a header's value.
        for value in request.headers.get_all(name) {
            identity.extend(value.as_bytes());
            identity.push(b'\r');
        }
        identity.push(b'\n');
    }
    Some(identity)
}

impl Part for LastGoodPart {
    fn wrap(&self, inner: Chain) -> Chain {
        boxing_bodies(self.layer.layer(inner))
    }

    fn role(&self) -> Role {
        Role::StandIn
    }

    fn keep_state_of(&mut self, old: &dyn Any) {
        if let Some(old) = old.downcast_ref::<Self>()
            && old.caller_headers == self.caller_headers
        {
            self.layer.keep_state_of(&old.layer);
        }
    }
}
