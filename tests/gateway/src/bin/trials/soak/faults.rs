//! The upstream: it echoes, but some calls go wrong, and twice a minute it is down.

use std::collections::HashSet;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tokio::time::{Instant, sleep};
use tower_curfew::{Body, BoxError};

pub(super) struct Faults {
    started: Instant,
    writes: Mutex<HashSet<String>>,
    repeated_writes: AtomicUsize,
    held: AtomicUsize,
}

impl Faults {
    pub(super) fn new() -> Self {
        Self {
            started: Instant::now(),
            writes: Mutex::default(),
            repeated_writes: AtomicUsize::new(0),
            held: AtomicUsize::new(0),
        }
    }

    pub(super) fn repeated_writes(&self) -> usize {
        self.repeated_writes.load(SeqCst)
    }

    /// How many calls to `/hold` have arrived. None is ever answered.
    pub(super) fn held(&self) -> usize {
        self.held.load(SeqCst)
    }

    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, BoxError> {
        let path = request.uri().path().to_owned();
        if path == "/hold" {
            self.held.fetch_add(1, SeqCst);
            return pending().await;
        }
        if request.method() == Method::POST && !self.writes.lock().unwrap().insert(path.clone()) {
            self.repeated_writes.fetch_add(1, SeqCst);
        }
        match (self.started.elapsed().as_secs() % 60, fastrand::u32(..100)) {
            (15..18, _) | (_, 0) => return pending().await,
            (45..48, _) | (_, 1..5) => {
                return Ok(Response::builder().status(503).body("".into())?);
            }
            (_, 5..7) => return Err("cutting the connection".into()),
            (_, 7..12) => sleep(Duration::from_millis(fastrand::u64(20..200))).await,
            _ => {}
        }
        let echo = [path.as_bytes(), &request.into_body().collect().await?.to_bytes()].concat();
        Ok(Response::new(in_halves(echo.into())))
    }
}

/// Now and then the second half is late, is an error, or never comes.
fn in_halves(mut data: Bytes) -> Body {
    let first = Frame::data(data.split_to(data.len() / 2));
    let second = async move {
        match fastrand::u32(..200) {
            0 => pending().await,
            1..3 => {
                sleep(Duration::from_millis(5)).await;
                return Err(BoxError::from("cutting the body"));
            }
            3..13 => sleep(Duration::from_millis(50)).await,
            _ => {}
        }
        Ok(Frame::data(data))
    };
    Body::new(StreamBody::new(stream::iter([Ok(first)]).chain(stream::once(second))))
}
