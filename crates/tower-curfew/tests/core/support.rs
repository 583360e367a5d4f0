//! A scripted service, and shorthand for calls on a paused clock. Times are in milliseconds.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{future, io};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::Instant;
use tower::{Service, ServiceExt};
use tower_curfew::{Attempt, Backoff, BoxError, Deadline, Event, EventKind, Listener, RetryLayer};

pub type Request = http::Request<String>;
pub type Response = http::Response<String>;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn sleep(millis: u64) {
    if millis > 0 {
        tokio::time::sleep(ms(millis)).await;
    }
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap()
}

/// What the current deadline leaves.
pub fn left() -> Option<u64> {
    Deadline::current().map(|deadline| millis(deadline.remaining()))
}

/// How long `work` took, and what it gave. Work that would never end fails the test.
pub async fn timed<T>(work: impl IntoFuture<Output = T>) -> (u64, T) {
    let started = Instant::now();
    let output = tokio::select! {
        biased;
        () = sleep(1_000_000_000) => panic!("the call never ended"),
        output = work.into_future() => output,
    };
    (millis(started.elapsed()), output)
}

pub async fn call<S: Service<R> + Clone, R>(
    service: &S,
    request: R,
) -> Result<S::Response, S::Error> {
    timed(service.clone().oneshot(request)).await.1
}

/// When the call failed, and with what.
pub async fn failure<S: Service<R> + Clone, R>(service: &S, request: R) -> (u64, S::Error) {
    let (took, result) = timed(call(service, request)).await;
    (took, result.err().expect("the call should fail"))
}

/// When the call was answered, and with which status.
pub async fn answer<S, R, B>(service: &S, request: R) -> (u64, u16)
where
    S: Service<R, Response = http::Response<B>, Error: std::fmt::Debug> + Clone,
{
    let (took, result) = timed(call(service, request)).await;
    (took, result.unwrap().status().as_u16())
}

/// Polls `work` for `millis`, and drops it unfinished.
pub async fn abandon_after(millis: u64, work: impl Future) {
    assert!(tokio::time::timeout(ms(millis), work).await.is_err(), "the call should be running");
}

pub fn request(method: &str) -> Request {
    http::Request::builder().method(method).uri("http://backend/").body(String::new()).unwrap()
}

pub fn get() -> Request {
    request("GET")
}

pub fn post() -> Request {
    request("POST")
}

pub fn grpc() -> Request {
    post().header("content-type", "application/grpc")
}

pub trait RequestExt {
    fn header(self, name: &'static str, value: &str) -> Self;
    fn with(self, extension: impl Clone + Send + Sync + 'static) -> Self;
    fn within(self, millis: u64) -> Self;
}

impl<B> RequestExt for http::Request<B> {
    fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers_mut().append(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        self
    }

    fn with(mut self, extension: impl Clone + Send + Sync + 'static) -> Self {
        self.extensions_mut().insert(extension);
        self
    }

    fn within(self, millis: u64) -> Self {
        self.with(Deadline::after(ms(millis)))
    }
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap())
}

/// Up to `retries` retries, 100 ms apart.
pub fn retrying(retries: u32) -> RetryLayer {
    RetryLayer::new(retries).backoff(Backoff::constant(ms(100)))
}

/// A list that hooks and services add to.
#[derive(Debug)]
pub struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T> Notes<T> {
    /// Two handles to one list.
    pub fn pair() -> (Self, Self) {
        let notes = Self(Arc::default());
        (notes.clone(), notes)
    }

    pub fn add(&self, note: T) {
        self.0.lock().unwrap().push(note);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// A listener that notes what `pick` makes of each event.
pub fn listening<T: Send + 'static>(
    pick: fn(&EventKind<'_>) -> Option<T>,
) -> (impl Listener, Notes<T>) {
    let (notes, noting) = Notes::pair();
    (move |event: &Event<'_>| pick(event.kind()).into_iter().for_each(|e| noting.add(e)), notes)
}

/// What a [`Backend`] does with one call. In a request's extensions, it overrides the script.
#[derive(Clone, Debug)]
pub struct Reply {
    delay: Option<u64>,
    outcome: Result<u16, io::ErrorKind>,
    headers: HeaderMap,
}

pub fn status(status: u16) -> Reply {
    Reply { delay: Some(0), outcome: Ok(status), headers: HeaderMap::new() }
}

pub fn grpc_status(code: u8) -> Reply {
    status(200).header("content-type", "application/grpc").header("grpc-status", &code.to_string())
}

pub fn io_error(kind: io::ErrorKind) -> Reply {
    Reply { outcome: Err(kind), ..status(200) }
}

/// An error after which the request may have been applied.
pub fn reset() -> Reply {
    io_error(io::ErrorKind::ConnectionReset)
}

/// An error which proves that nothing was sent.
pub fn refused() -> Reply {
    io_error(io::ErrorKind::ConnectionRefused)
}

pub fn hang() -> Reply {
    Reply { delay: None, ..status(200) }
}

impl Reply {
    pub fn code(self, status: u16) -> Self {
        Self { outcome: Ok(status), ..self }
    }

    pub fn after(self, millis: u64) -> Self {
        Self { delay: Some(millis), ..self }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.append(HeaderName::from_static(name), HeaderValue::from_str(value).unwrap());
        self
    }
}

/// A call as the backend saw it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub at: u64,
    pub left: Option<u64>,
    pub attempt: u32,
    pub head: http::request::Parts,
}

#[derive(Debug)]
struct Log {
    started: Instant,
    script: VecDeque<Reply>,
    seen: Vec<Seen>,
    is_ready: bool,
}

/// Gives its replies in turn, and the last one from then on.
#[derive(Clone, Debug)]
pub struct Backend {
    log: Arc<Mutex<Log>>,
    /// Each call holds the inner one; clones of the backend hold only the outer.
    #[allow(clippy::redundant_allocation)]
    running: Arc<Arc<()>>,
}

impl Backend {
    pub fn new(script: impl IntoIterator<Item = Reply>) -> Self {
        let script = script.into_iter().collect();
        let log = Log { started: Instant::now(), script, seen: Vec::new(), is_ready: true };
        Self { log: Arc::new(Mutex::new(log)), running: Arc::default() }
    }

    pub fn ok() -> Self {
        Self::new([status(200)])
    }

    /// Wakes nobody.
    pub fn set_ready(&self, is_ready: bool) {
        self.log.lock().unwrap().is_ready = is_ready;
    }

    pub fn seen<T>(&self, pick: impl Fn(&Seen) -> T) -> Vec<T> {
        self.log.lock().unwrap().seen.iter().map(pick).collect()
    }

    pub fn times(&self) -> Vec<u64> {
        self.seen(|seen| seen.at)
    }

    pub fn calls(&self) -> usize {
        self.times().len()
    }

    /// The header `name` of each call; empty where it had none.
    pub fn headers(&self, name: &str) -> Vec<String> {
        self.seen(|seen| text(&seen.head.headers, name).unwrap_or_default().to_owned())
    }

    /// The calls that have neither ended nor been dropped.
    pub fn running(&self) -> usize {
        Arc::strong_count(&*self.running) - 1
    }
}

impl Service<Request> for Backend {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.log.lock().unwrap().is_ready { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let mut log = self.log.lock().unwrap();
        assert!(log.seen.len() < 100_000, "the calls never end");
        let scripted =
            if log.script.len() > 1 { log.script.pop_front() } else { log.script.front().cloned() };
        let reply = request.extensions().get().cloned().or(scripted).unwrap();
        let (at, attempt) = (millis(log.started.elapsed()), Attempt::current().number());
        log.seen.push(Seen { at, left: left(), attempt, head: request.into_parts().0 });
        let (number, running) = (log.seen.len(), Arc::clone(&*self.running));
        Box::pin(async move {
            let _running = running;
            match reply.delay {
                Some(delay) => sleep(delay).await,
                None => future::pending().await,
            }
            let mut response = Response::new(format!("reply {number}"));
            *response.status_mut() = reply.outcome.map_err(io::Error::from)?.try_into()?;
            *response.headers_mut() = reply.headers;
            Ok(response)
        })
    }
}
