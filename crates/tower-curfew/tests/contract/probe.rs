//! A scripted service that notices every breach of tower's contract.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{future, io};

use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use tower::Service;
use tower_curfew::BoxError;

use super::{Request, Response};

pub const BODY: &str = "the answer";

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// This status, after this many milliseconds.
    Answer(u16, u64),
    Fail,
    Hang,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gate {
    #[default]
    Ready,
    Unready,
    Broken,
}

#[derive(Debug, Default)]
pub struct Record {
    pub calls: usize,
    pub in_flight: usize,
    /// Instances that have been readied and not yet called.
    pub reserved: usize,
    script: VecDeque<Step>,
    gate: Gate,
    waiting: Vec<Waker>,
}

/// Follows its script, then answers 200 at once. Clones start unready.
#[derive(Debug, Default)]
pub struct Probe {
    record: Arc<Mutex<Record>>,
    is_ready: bool,
}

impl Probe {
    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub fn play(&self, script: &[Step]) {
        self.record().script = script.iter().copied().collect();
    }

    pub fn set(&self, gate: Gate) {
        self.record().gate = gate;
        self.record().waiting.drain(..).for_each(Waker::wake);
    }
}

impl Clone for Probe {
    fn clone(&self) -> Self {
        Self { record: Arc::clone(&self.record), is_ready: false }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.record().reserved -= usize::from(self.is_ready);
    }
}

struct InFlight(Probe);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.record().in_flight -= 1;
    }
}

impl Service<Request> for Probe {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let mut record = self.record.lock().unwrap();
        match record.gate {
            Gate::Broken => Poll::Ready(Err(io::Error::other("the probe is broken").into())),
            Gate::Unready if !self.is_ready => {
                record.waiting.push(cx.waker().clone());
                Poll::Pending
            }
            _ => {
                record.reserved += usize::from(!self.is_ready);
                self.is_ready = true;
                Poll::Ready(Ok(()))
            }
        }
    }

    fn call(&mut self, _: Request) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called an instance that was not readied");
        let mut record = self.record();
        record.reserved -= 1;
        record.calls += 1;
        record.in_flight += 1;
        let step = record.script.pop_front().unwrap_or(Step::Answer(200, 0));
        let in_flight = InFlight(self.clone());
        Box::pin(async move {
            let _in_flight = in_flight;
            match step {
                Step::Fail => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
                Step::Hang => future::pending().await,
                Step::Answer(status, millis) => {
                    if millis > 0 {
                        tokio::time::sleep(Duration::from_millis(millis)).await;
                    }
                    let body = Full::from(BODY).map_err(BoxError::from).boxed_unsync();
                    Ok(http::Response::builder().status(status).body(body)?)
                }
            }
        })
    }
}
