//! A percentile of recent latency.

use crate::base::clock::Span;
use crate::base::sync::{AtomicI64, Mutex, Ordering, lock};

const KEPT: usize = 1024;
const FEWEST: usize = 20;
/// The percentile is worked out once in this many samples, which spreads its cost.
const REFRESH_EVERY: usize = 64;

#[derive(Debug)]
pub(super) struct RecentLatency {
    samples: Mutex<Samples>,
    /// In nanoseconds; unlimited until there are enough samples.
    estimate: AtomicI64,
}

#[derive(Debug)]
struct Samples {
    percentile: f64,
    ring: Vec<Span>,
    next: usize,
}

impl RecentLatency {
    pub(super) fn new(percentile: f64) -> Self {
        let samples = Samples { percentile, ring: Vec::new(), next: 0 };
        Self { samples: Mutex::new(samples), estimate: AtomicI64::new(Span::UNLIMITED.0) }
    }

    #[inline]
    pub(super) fn estimate(&self) -> Span {
        Span(self.estimate.load(Ordering::Relaxed))
    }

    pub(super) fn record(&self, latency: Span) {
        let mut samples = lock(&self.samples);
        samples.push(latency);
        if samples.ring.len() < REFRESH_EVERY || samples.next.is_multiple_of(REFRESH_EVERY) {
            self.estimate.store(samples.at_percentile().0, Ordering::Relaxed);
        }
    }

    pub(super) fn set_percentile(&self, percentile: f64) {
        let mut samples = lock(&self.samples);
        samples.percentile = percentile;
        self.estimate.store(samples.at_percentile().0, Ordering::Relaxed);
    }
}

impl Samples {
    fn push(&mut self, latency: Span) {
        match self.ring.get_mut(self.next) {
            Some(oldest) => *oldest = latency,
            None => self.ring.push(latency),
        }
        self.next = (self.next + 1) % KEPT;
    }

    fn at_percentile(&self) -> Span {
        let count = self.ring.len();
        if count < FEWEST {
            return Span::UNLIMITED;
        }
        let rank = (count as f64 * self.percentile / 100.0).ceil() as usize;
        *self.ring.clone().select_nth_unstable(rank.clamp(1, count) - 1).1
    }
}

#[cfg(test)]
mod races {
    use super::*;
    use crate::base::sync::race;

    #[test]
    fn the_estimate_follows_the_last_change() {
        loom::model(|| {
            let latency = std::sync::Arc::new(RecentLatency::new(50.0));
            (1..=20).for_each(|nanos| latency.record(Span(nanos)));
            race(&latency, |l| l.record(Span(99)), |l| l.set_percentile(100.0));
            assert_eq!(latency.estimate(), Span(99));
        });
    }
}
