//! The two stacks around the proxy: one for serving callers, one for calling the upstream.

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::{Layer, Service, ServiceExt};
use tower_curfew::policy::Policy;
use tower_curfew::{Body, BoxError, HttpClient, MetricsListener, ServerLayer};

use crate::Args;
use crate::proxy::proxy;
use crate::server::Handler;

pub(crate) fn from_presets(args: &Args) -> Result<Handler, BoxError> {
    let client = HttpClient::builder("upstream")
        .timeout(args.timeout)
        .attempt_timeout(args.attempt_timeout.unwrap_or(args.timeout))
        .listener(MetricsListener::new())
        .build(transport())?;
    let server =
        ServerLayer::builder("server", args.timeout).listener(MetricsListener::new()).build()?;
    Ok(boxed(server.layer(proxy(args.upstream.clone(), client))))
}

pub(crate) fn from_policy(policy: &Policy, args: &Args) -> Result<Handler, BoxError> {
    let proxy = proxy(args.upstream.clone(), policy.stack("upstream")?.layer(transport()));
    if policy.stack("server").is_ok() {
        return Ok(boxed(policy.server("server")?.layer(proxy)));
    }
    // The file's limits are the only ones, besides the caller's.
    let server =
        ServerLayer::builder("server", Duration::MAX).listener(MetricsListener::new()).build()?;
    Ok(boxed(server.layer(proxy)))
}

/// Follows no redirect and reads no proxy variable, so it reaches only the URI that it is given.
fn transport() -> Client<HttpConnector, Body> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    // A connection that its request no longer needs goes on being made, outside any deadline.
    connector.set_connect_timeout(Some(Duration::from_secs(10)));
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(10))
        .build(connector)
}

fn boxed<S, B>(service: S) -> Handler
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = hyper::body::Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Handler::new(service.map_response(|response: Response<B>| response.map(Body::new)))
}
