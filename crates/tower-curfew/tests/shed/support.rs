//! A dependency that follows a script and remembers its calls.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};
use tower_curfew::{Attempt, BoxError, Deadline, Event, EventKind, Listener, Signal, TimeoutLayer};

pub type Request = http::Request<Full<Bytes>>;
pub type Response = http::Response<Full<Bytes>>;
pub type Headers = &'static [(&'static str, &'static str)];

pub const SECOND: Duration = Duration::from_secs(1);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn request(method: &str, uri: &str, headers: Headers) -> Request {
    let head = http::Request::builder().method(method).uri(uri);
    let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
    head.body(Full::default()).unwrap()
}

pub fn get() -> Request {
    request("GET", "http://dependency/", &[])
}

pub fn get_within(time: Duration) -> Request {
    let mut request = get();
    request.extensions_mut().insert(Deadline::after(time));
    request
}

pub async fn text<B: Body<Error: std::fmt::Debug>>(response: http::Response<B>) -> String {
    let bytes = response.into_body().collect().await.unwrap().to_bytes();
    String::from_utf8(bytes.into()).unwrap()
}

/// What `work` gives, and how many milliseconds it took.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, u128) {
    let start = Instant::now();
    (work.await, start.elapsed().as_millis())
}

/// What the dependency does with one call.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    /// `None` is a transport error.
    status: Option<u16>,
    headers: Headers,
    takes: Duration,
}

pub const OK: Reply = status(200);
pub const RESET: Reply = Reply { status: None, ..OK };
pub const HANG: Reply = OK.after(1_000_000_000);

pub const fn status(status: u16) -> Reply {
    Reply { status: Some(status), headers: &[], takes: Duration::ZERO }
}

impl Reply {
    pub const fn after(self, millis: u64) -> Self {
        Self { takes: ms(millis), ..self }
    }

    pub const fn with(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }
}

#[derive(Debug)]
pub struct Received {
    pub at_ms: u128,
    pub attempt: u32,
    pub left: Option<Duration>,
    pub headers: http::HeaderMap,
    pub signal: Signal,
    /// Its future holds the other reference.
    alive: Arc<()>,
}

/// The script's last reply repeats. A response's body is the number of its call, from 1.
#[derive(Clone, Debug)]
pub struct Dependency {
    script: Arc<[Reply]>,
    calls: Arc<Mutex<Vec<Received>>>,
    start: Instant,
}

impl Dependency {
    pub fn new(script: impl Into<Arc<[Reply]>>) -> Self {
        Self { script: script.into(), calls: Arc::default(), start: Instant::now() }
    }

    pub fn calls(&self) -> MutexGuard<'_, Vec<Received>> {
        self.calls.lock().unwrap()
    }

    pub fn times(&self) -> Vec<u128> {
        self.calls().iter().map(|call| call.at_ms).collect()
    }

    pub fn in_flight(&self) -> usize {
        self.calls().iter().filter(|call| Arc::strong_count(&call.alive) > 1).count()
    }
}

impl Service<Request> for Dependency {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (mut calls, alive) = (self.calls(), Arc::new(()));
        let reply = self.script[calls.len().min(self.script.len() - 1)];
        calls.push(Received {
            at_ms: self.start.elapsed().as_millis(),
            attempt: Attempt::current().number(),
            left: Deadline::current().map(|deadline| deadline.remaining()),
            headers: request.headers().clone(),
            signal: Signal::current(),
            alive: Arc::clone(&alive),
        });
        let number = calls.len();
        Box::pin(async move {
            let _alive = alive;
            if !reply.takes.is_zero() {
                sleep(reply.takes).await;
            }
            let status = reply.status.ok_or(io::Error::from(io::ErrorKind::ConnectionReset))?;
            let head = http::Response::builder().status(status);
            let head = reply.headers.iter().fold(head, |head, &(n, v)| head.header(n, v));
            Ok(head.body(number.to_string().into())?)
        })
    }
}

/// A nested call that fails so that nobody knows whether its write was applied.
pub async fn write_of_unknown_outcome() -> BoxError {
    let client = TimeoutLayer::new(SECOND).layer(Dependency::new([RESET]));
    client.oneshot(request("POST", "/", &[])).await.unwrap_err().into()
}

/// Keeps each event but `Called`, as its `Debug` text.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<String>>>);

impl Events {
    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Listener for Events {
    fn on_event(&self, event: &Event<'_>) {
        if !matches!(event.kind(), EventKind::Called { .. }) {
            self.0.lock().unwrap().push(format!("{:?}", event.kind()));
        }
    }
}
