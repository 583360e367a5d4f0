use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_curfew::{
    Bulkhead, BulkheadLayer, Call, Deadline, Error, ErrorKind, Event, EventKind, Listener, Signal,
};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub takes: Duration,
    pub fails: bool,
    pub key: String,
    pub deadline: Option<Deadline>,
    pub signal: Option<Signal>,
}

pub fn job(millis: u64) -> Job {
    Job { takes: ms(millis), ..Job::default() }
}

impl Job {
    pub fn within(self, millis: u64) -> Self {
        Self { deadline: Some(Deadline::after(ms(millis))), ..self }
    }
}

impl Call for Job {
    fn deadline(&self) -> Option<Deadline> {
        self.deadline
    }

    fn signal(&self) -> Option<&Signal> {
        self.signal.as_ref()
    }
}

pub type Worker = BoxCloneSyncService<Job, (), &'static str>;

pub fn worker() -> Worker {
    Worker::new(service_fn(|job: Job| async move {
        sleep(job.takes).await;
        if job.fails { Err("failed") } else { Ok(()) }
    }))
}

pub fn guarded(layer: &BulkheadLayer) -> Bulkhead<Worker> {
    layer.layer(worker())
}

/// How a call ended, and after how many milliseconds.
pub type Ended = (Result<(), ErrorKind>, u128);

pub const SHED: Result<(), ErrorKind> = Err(ErrorKind::Overloaded);

/// Calls now, and drives the call in a task of its own.
pub async fn start<S>(service: &S, job: Job) -> JoinHandle<Ended>
where
    S: Service<Job, Response = (), Error = Error, Future: Send + 'static> + Clone,
{
    let (began, call) = (Instant::now(), service.clone().ready().await.unwrap().call(job));
    tokio::spawn(
        async move { (call.await.map_err(|error| error.kind()), began.elapsed().as_millis()) },
    )
}

/// Starts the jobs in order, and waits for them all.
pub async fn together<S>(service: &S, jobs: impl IntoIterator<Item = Job>) -> Vec<Ended>
where
    S: Service<Job, Response = (), Error = Error, Future: Send + 'static> + Clone,
{
    let mut calls = Vec::new();
    for job in jobs {
        calls.push(start(service, job).await);
    }
    futures_util::future::try_join_all(calls).await.unwrap()
}

/// Teaches the bulkhead a service time.
pub async fn one_by_one(service: &Bulkhead<Worker>, count: usize, job: Job) {
    for _ in 0..count {
        let _ = service.clone().oneshot(job.clone()).await;
    }
}

pub async fn answer<B>(body: B) -> Result<http::Response<B>, Infallible> {
    Ok(http::Response::new(body))
}

/// Adds up events: in flight, queued, rejected.
#[derive(Clone, Default)]
pub struct Totals(Arc<[AtomicI64; 3]>);

impl Totals {
    pub fn read(&self) -> [i64; 3] {
        self.0.each_ref().map(|total| total.load(Ordering::Relaxed))
    }
}

impl Listener for Totals {
    fn on_event(&self, event: &Event<'_>) {
        let changes = match *event.kind() {
            EventKind::Occupancy { in_flight_change: in_flight, queued_change: queued, .. } => {
                [in_flight, queued, 0]
            }
            EventKind::Rejected { .. } => [0, 0, 1],
            _ => return,
        };
        for (total, change) in self.0.iter().zip(changes) {
            total.fetch_add(change.into(), Ordering::Relaxed);
        }
    }
}
