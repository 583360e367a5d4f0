//! Counting what arrives somewhere, and how much of it is there at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Debug, Default)]
pub(crate) struct Gauge(Mutex<Reading>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    pub(crate) arrivals: usize,
    pub(crate) peak: usize,
    present: usize,
}

/// Counted by its gauge until it is dropped.
#[derive(Debug)]
pub(crate) struct Presence(Arc<Gauge>);

impl Gauge {
    pub(crate) fn enter(self: &Arc<Self>) -> Presence {
        let mut reading = self.reading();
        reading.arrivals += 1;
        reading.present += 1;
        reading.peak = reading.peak.max(reading.present);
        Presence(Arc::clone(self))
    }

    /// What has happened since the last time.
    pub(crate) fn take(&self) -> Reading {
        let mut reading = self.reading();
        let next = Reading { arrivals: 0, peak: reading.present, present: reading.present };
        std::mem::replace(&mut reading, next)
    }

    fn reading(&self) -> MutexGuard<'_, Reading> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.reading().present -= 1;
    }
}
