//! The network between a caller and a server.

use std::time::Duration;

use http::header::{AGE, SERVER};
use http::{HeaderValue, Request, Response, StatusCode};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt, service_fn};
use tower_curfew::{Body, BoxError};

use super::recorder::Recorder;
use super::scenario::Millis;

/// The time that a message takes, each way.
pub const HOP: Millis = 1;

/// Anything that can be called: a client, a server, or the network in front of one.
pub type Link = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

pub fn link<F>(call: impl Fn(Request<Body>) -> F + Clone + Send + Sync + 'static) -> Link
where
    F: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
{
    Link::new(service_fn(call))
}

/// Forgets the type of `service`, and its response bodies, which are all empty.
pub fn erase<S, B>(service: S) -> Link
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S: Service<Request<Body>, Error: Into<BoxError>, Future: Send>,
{
    let service = service.map_response(|response: Response<B>| response.map(|_| Body::empty()));
    Link::new(service.map_err(Into::into))
}

pub fn request() -> Request<Body> {
    Request::new(Body::empty())
}

pub fn response(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = status;
    response.headers_mut().insert(SERVER, HeaderValue::from_static("simulated"));
    response
}

/// Whether the dependency served the request, and not a fallback or a stale copy in its place.
pub fn was_served(response: &Response<Body>) -> bool {
    let headers = response.headers();
    response.status().is_success() && headers.contains_key(SERVER) && !headers.contains_key(AGE)
}

/// Sends attempts to `dependency`, and counts them. As with a real connection, a call that is
/// dropped straight after its first poll is never sent.
pub fn connection(dependency: Link, recorder: Recorder) -> Link {
    link(move |request| {
        let (dependency, recorder) = (dependency.clone(), recorder.clone());
        async move {
            tokio::task::yield_now().await;
            recorder.attempt_sent();
            dependency.oneshot(request).await
        }
    })
}

/// Puts `server` a hop away. Only the status and headers cross, and the server is never told that
/// a caller has left.
pub fn across_a_hop(server: Link) -> Link {
    let hop = || tokio::time::sleep(Duration::from_millis(HOP));
    link(move |sent| {
        let (server, mut received) = (server.clone(), request());
        *received.headers_mut() = sent.into_parts().0.headers;
        let exchange = tokio::spawn(async move {
            hop().await;
            let answer = server.oneshot(received).await;
            let mut answer = answer.unwrap_or_else(|_| response(StatusCode::INTERNAL_SERVER_ERROR));
            answer.extensions_mut().clear();
            hop().await;
            answer
        });
        async move { Ok(exchange.await?) }
    })
}
