//! One limit and its queue, which threads share.

use std::sync::Arc;
use std::task::Waker;

use super::layer::Settings;
use super::rules::Rules;
use super::seating::Seating;
use crate::base::clock::Tick;
use crate::base::event::EventKind;
use crate::base::sync::{Mutex, MutexGuard, lock};

#[derive(Debug)]
pub(super) struct Compartment(Mutex<Seating>);

impl Compartment {
    pub(super) fn new(rules: Rules) -> Self {
        Self(Mutex::new(Seating::new(rules)))
    }

    /// For reading, and for changes that free no permit.
    #[inline]
    pub(super) fn seating(&self) -> MutexGuard<'_, Seating> {
        lock(&self.0)
    }

    /// Makes a change that may free permits, and passes those on.
    #[inline]
    pub(super) fn make_room(&self, change: impl FnOnce(&mut Seating)) {
        let mut seating = self.seating();
        change(&mut seating);
        if seating.queued() > 0 {
            let to_wake = seating.fill(Tick::now());
            drop(seating);
            to_wake.into_iter().for_each(Waker::wake);
        }
    }
}

/// The compartment that a call belongs to, and the layer that it came through.
#[derive(Clone, Debug)]
pub(super) struct Berth {
    pub(super) settings: Arc<Settings>,
    /// `None` without keys.
    pub(super) of_key: Option<Arc<Compartment>>,
}

impl Berth {
    #[inline]
    pub(super) fn compartment(&self) -> &Compartment {
        self.of_key.as_ref().unwrap_or(&self.settings.whole)
    }

    #[inline]
    pub(super) fn announce(&self, in_flight: i8, queued: i8) {
        if self.settings.label.is_observed() {
            self.settings.label.emit(
                None,
                EventKind::Occupancy { in_flight_change: in_flight, queued_change: queued },
            );
        }
    }
}
