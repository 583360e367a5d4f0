//! The one thing that is modelled: workers behind an unbounded first-in, first-out queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Mutex};

use http::StatusCode;
use rand::RngExt;
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;
use tokio::sync::Semaphore;

use super::lock;
use super::recorder::Recorder;
use super::run::Run;
use super::scenario::{FAULT_BEGINS, Fault, Millis, SECOND, Scenario};
use super::wire::{self, HOP, Link};

/// When a job ends, and how.
type Ending = (Millis, StatusCode);

pub struct Dependency {
    scenario: Scenario,
    workers: usize,
    log_normal: (f64, f64),
    random: Mutex<Pcg64Mcg>,
    recorder: Recorder,
}

impl Dependency {
    pub fn new(run: &Run, random: Pcg64Mcg, recorder: Recorder) -> Self {
        let (workers, log_normal) = (run.traffic.workers, run.traffic.log_normal());
        Self { scenario: run.scenario, workers, log_normal, random: Mutex::new(random), recorder }
    }

    /// The dependency a hop away, with nothing in front of it to stop a job.
    ///
    /// Each job's end is then known as it arrives, so a queue of millions takes no memory.
    pub fn unprotected(self) -> Link {
        let free_at = Mutex::new(BinaryHeap::from(vec![Reverse(0); self.workers]));
        let shared = Arc::new((self, free_at));
        wire::link(move |_| {
            let (this, free_at) = &*shared;
            let arrived = this.recorder.now() + HOP;
            let (ends, status) = this.refusal(arrived).unwrap_or_else(|| {
                let mut free_at = lock(free_at);
                let starts = free_at.pop().map_or(arrived, |Reverse(free)| free.max(arrived));
                let ending = this.work(arrived, starts);
                free_at.push(Reverse(ending.0));
                ending
            });
            let answered = this.recorder.sleep_until(ends.saturating_add(HOP));
            async move {
                answered.await;
                Ok(wire::response(status))
            }
        })
    }

    /// The dependency as a server's handler. Dropping a call frees its worker.
    pub fn handler(self) -> Link {
        let shared = Arc::new((Semaphore::new(self.workers), self));
        wire::link(move |_| {
            let shared = Arc::clone(&shared);
            async move {
                let (workers, this) = &*shared;
                let arrived = this.recorder.now();
                if let Some((_, status)) = this.refusal(arrived) {
                    return Ok(wire::response(status));
                }
                let _worker = workers.acquire().await?;
                let (ends, status) = this.work(arrived, this.recorder.now());
                this.recorder.sleep_until(ends).await;
                Ok(wire::response(status))
            }
        })
    }

    fn fault_at(&self, time: Millis) -> Fault {
        if self.scenario.is_faulty_at(time) { self.scenario.fault } else { Fault::None }
    }

    fn refusal(&self, arrived: Millis) -> Option<Ending> {
        (self.fault_at(arrived) == Fault::Outage)
            .then_some((arrived, StatusCode::SERVICE_UNAVAILABLE))
    }

    fn work(&self, arrived: Millis, starts: Millis) -> Ending {
        let (mut random, (mu, sigma)) = (lock(&self.random), self.log_normal);
        let healthy = (mu + sigma * random.sample::<f64, _>(StandardNormal)).exp();
        let (starts, seconds, fails) = match self.fault_at(starts) {
            Fault::Slow(factor) => (starts, healthy * factor, false),
            Fault::Hang => (self.scenario.heals_at(), healthy, false),
            Fault::Tail(share) if random.random_bool(share) => (starts, 1.0, false),
            Fault::Errors(share) => (starts, healthy, random.random_bool(share)),
            _ => (starts, healthy, false),
        };
        // Rounding at random keeps the mean, even of times under a millisecond.
        let took = (seconds * SECOND as f64 + random.random::<f64>()) as Millis;
        let ends = starts.saturating_add(took);
        if self.scenario.fault == Fault::Blip && (arrived..=ends).contains(&FAULT_BEGINS) {
            return (FAULT_BEGINS, StatusCode::INTERNAL_SERVER_ERROR);
        }
        (ends, if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK })
    }
}
