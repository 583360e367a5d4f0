use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_curfew::{BoxError, IdempotencyBody, IdempotencyLayer};

pub use crate::contract::{Request, Response};

pub type Handler =
    BoxCloneSyncService<http::Request<IdempotencyBody<Full<Bytes>>>, Response, BoxError>;
pub type Server = tower_curfew::Idempotency<Handler>;

pub const SECOND: Duration = Duration::from_secs(1);
pub const DAY: Duration = Duration::from_secs(86_400);

/// A layer whose caller is the `user` header, if there is one.
pub fn layer() -> IdempotencyLayer {
    IdempotencyLayer::new(|head| head.headers.get("user").cloned())
}

pub fn post(key: &str) -> Request {
    let request = http::Request::post("/orders").header("user", "ada");
    request.header("idempotency-key", key.as_bytes()).body("an order".into()).unwrap()
}

pub fn with_header(mut request: Request, name: &'static str, value: &str) -> Request {
    request.headers_mut().insert(name, HeaderValue::from_str(value).unwrap());
    request
}

pub fn grpc(key: &str) -> Request {
    with_header(post(key), "content-type", "application/grpc")
}

pub fn respond(status: u16, body: impl Into<Bytes>) -> Response {
    let body = Full::new(body.into()).map_err(BoxError::from).boxed_unsync();
    http::Response::builder().status(status).body(body).unwrap()
}

pub fn marked(status: u16, name: &'static str, value: &'static str) -> Response {
    let mut response = respond(status, "");
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

/// A response with no size hint.
pub fn streaming(frames: Vec<Result<Frame<Bytes>, BoxError>>) -> Response {
    Response::new(StreamBody::new(futures_util::stream::iter(frames)).boxed_unsync())
}

pub fn data(text: &'static str) -> Result<Frame<Bytes>, BoxError> {
    Ok(Frame::data(text.into()))
}

/// How often a handler has run.
#[derive(Clone, Default)]
pub struct Runs(Arc<AtomicUsize>);

impl Runs {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// A handler that does what `work` makes of the number of its run, from 1.
pub fn handler<F>(work: impl Fn(usize) -> F + Clone + Send + Sync + 'static) -> (Handler, Runs)
where
    F: Future<Output = Result<Response, BoxError>> + Send + 'static,
{
    let runs = Runs::default();
    let counted = runs.clone();
    (Handler::new(service_fn(move |_| work(counted.add()))), runs)
}

pub fn answering(
    layer: IdempotencyLayer,
    answer: impl Fn(usize) -> Response + Clone + Send + Sync + 'static,
) -> (Server, Runs) {
    let (handler, runs) = handler(move |run| std::future::ready(Ok(answer(run))));
    (layer.layer(handler), runs)
}

/// Answers 201 and "order N" after `delay`.
pub fn orders(layer: IdempotencyLayer, delay: Duration) -> (Server, Runs) {
    let (handler, runs) = handler(move |run| async move {
        tokio::time::sleep(delay).await;
        Ok(respond(201, format!("order {run}")))
    });
    (layer.layer(handler), runs)
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    pub trailers: Option<HeaderMap>,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The status and the layer's mark.
    pub fn summary(&self) -> (u16, &str) {
        (self.status, self.header("x-idempotency-status"))
    }
}

pub async fn read<B: Body<Error: Into<BoxError>>>(response: http::Response<B>) -> Reply {
    let (head, body) = response.into_parts();
    let body = body.collect().await.map_err(Into::into).unwrap();
    let trailers = body.trailers().cloned();
    let body = String::from_utf8(body.to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, body, trailers }
}

pub async fn send<S, R, B>(server: &S, request: R) -> Reply
where
    S: Service<R, Response = http::Response<B>, Error = Infallible> + Clone,
    B: Body<Error: Into<BoxError>>,
{
    read(server.clone().oneshot(request).await.unwrap()).await
}

/// Sends `request` and leaves after `patience`, before it is answered.
pub async fn leave(server: &Server, request: Request, patience: Duration) {
    tokio::time::timeout(patience, send(server, request)).await.unwrap_err();
}
