//! The service under the tests, which notes every call that reaches it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::{Instant, sleep};
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status, Streaming};
use tower_curfew::Deadline;

pub use generated::probe_client::ProbeClient;
pub use generated::probe_server::ProbeServer;
pub use generated::{Job, Report};

#[allow(missing_docs)]
mod generated {
    tonic::include_proto!("probe");
}

/// Longer than any test waits.
const FOREVER_MILLIS: u32 = 600_000;

impl Job {
    pub fn taking(millis: u32) -> Self {
        Self { millis, ..Self::default() }
    }

    pub fn endless() -> Self {
        Self::taking(FOREVER_MILLIS)
    }

    pub fn stream(items: u32, millis: u32) -> Self {
        Self { items, ..Self::taking(millis) }
    }

    pub fn failing(code: Code, failures: u32) -> Self {
        Self { code: code as u32, failures, ..Self::default() }
    }

    pub fn within(self, limit: Duration) -> Request<Self> {
        let mut request = Request::new(self);
        request.set_timeout(limit);
        request
    }

    /// How the server's call of this number ends.
    fn outcome(&self, number: usize) -> Result<(), Status> {
        if number > self.failures as usize {
            return Ok(());
        }
        let mut status = Status::new(Code::from(self.code as i32), "as the job said");
        if !self.pushback.is_empty() {
            status.metadata_mut().insert("grpc-retry-pushback-ms", self.pushback.parse().unwrap());
        }
        Err(status)
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub metadata: MetadataMap,
    /// What the `Deadline` in the request's extensions had left.
    pub left: Option<Duration>,
    pub is_running: bool,
}

#[derive(Clone, Default)]
pub struct Probe(Arc<Mutex<Vec<Call>>>);

/// Held by the work of one call.
struct Running {
    probe: Probe,
    number: usize,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.probe.0.lock().unwrap()[self.number - 1].is_running = false;
    }
}

impl Probe {
    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.calls().len()
    }

    pub fn running(&self) -> usize {
        self.calls().iter().filter(|call| call.is_running).count()
    }

    pub fn header(&self, name: &str) -> Vec<Option<String>> {
        let text = |call: &Call| Some(call.metadata.get(name)?.to_str().ok()?.to_owned());
        self.calls().iter().map(text).collect()
    }

    /// Work that never ends, for a plain HTTP handler.
    pub async fn hang(&self) {
        let _running = self.begin(&Request::new(()));
        std::future::pending().await
    }

    fn begin<T>(&self, request: &Request<T>) -> Running {
        let mut calls = self.0.lock().unwrap();
        calls.push(Call {
            at: Instant::now(),
            metadata: request.metadata().clone(),
            left: request.extensions().get().map(Deadline::remaining),
            is_running: true,
        });
        Running { probe: self.clone(), number: calls.len() }
    }
}

fn report(payload: Vec<u8>) -> Report {
    let left = Deadline::current().map_or(0, |deadline| deadline.remaining().as_millis());
    Report { millis_left: left as u32, payload }
}

async fn work_for(millis: u32) {
    sleep(Duration::from_millis(millis.into())).await;
}

#[tonic::async_trait]
impl generated::probe_server::Probe for Probe {
    type WatchStream = BoxStream<'static, Result<Report, Status>>;

    async fn work(&self, request: Request<Job>) -> Result<Response<Report>, Status> {
        let (running, job) = (self.begin(&request), request.into_inner());
        job.outcome(running.number)?;
        work_for(job.millis).await;
        Ok(Response::new(report(job.payload)))
    }

    async fn watch(&self, request: Request<Job>) -> Result<Response<Self::WatchStream>, Status> {
        let (running, job) = (self.begin(&request), request.into_inner());
        let items = stream::iter(0..job.items).then(move |_| async move {
            work_for(job.millis).await;
            Ok(report(Vec::new()))
        });
        let ending = stream::once(async move {
            let held_until_now = running;
            job.outcome(held_until_now.number).err()
        });
        Ok(Response::new(items.chain(ending.filter_map(async |failure| failure.map(Err))).boxed()))
    }

    async fn upload(&self, request: Request<Streaming<Job>>) -> Result<Response<Report>, Status> {
        let running = self.begin(&request);
        let (mut jobs, mut payload) = (request.into_inner(), Vec::new());
        while let Some(job) = jobs.try_next().await? {
            job.outcome(running.number)?;
            payload.extend(job.payload);
        }
        Ok(Response::new(report(payload)))
    }
}
