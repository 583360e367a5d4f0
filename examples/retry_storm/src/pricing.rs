//! The dependency: a few workers behind a queue with no limit.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::routing::get;
use axum::{Extension, Router};
use http::StatusCode;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tower::util::MapRequestLayer;
use tower_curfew::{BoxError, Signal};

use crate::Stack;
use crate::gauge::{Gauge, Presence};

/// The prices that can be worked out at once.
pub const PRICING_WORKERS: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Pricing {
    workers: Arc<Semaphore>,
    job_time: watch::Sender<Duration>,
    pub(crate) jobs: Arc<Gauge>,
}

impl Pricing {
    pub(crate) fn new() -> Self {
        let workers = Arc::new(Semaphore::new(PRICING_WORKERS));
        Self { workers, job_time: watch::Sender::default(), jobs: Arc::default() }
    }

    pub(crate) fn set_job_time(&self, time: Duration) {
        self.job_time.send_replace(time);
    }

    pub(crate) fn routes(&self, stack: Stack) -> Result<Router, BoxError> {
        let jobs = Arc::clone(&self.jobs);
        // Outside the stack, so that requests which it queues or sheds are counted too.
        let count = MapRequestLayer::new(move |mut request: Request| {
            request.extensions_mut().insert(Arc::new(jobs.enter()));
            request
        });
        let app = Router::new().route("/price", get(price)).with_state(self.clone());
        Ok(stack.around_pricing(app)?.layer(count))
    }

    async fn work(&self) {
        let _worker = self.workers.acquire().await;
        let time = *self.job_time.borrow();
        sleep(time).await;
    }
}

/// Like a query in a database, the job outlives a caller that hangs up, unless it is told to stop.
async fn price(
    State(pricing): State<Pricing>,
    Extension(counted): Extension<Arc<Presence>>,
) -> StatusCode {
    // With no layer of ours around the handler, this never fires.
    let stop = Signal::current();
    let job = tokio::spawn(async move {
        let _counted = counted;
        tokio::select! {
            () = pricing.work() => StatusCode::OK,
            _ = stop.fired() => StatusCode::GATEWAY_TIMEOUT,
        }
    });
    job.await.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}
