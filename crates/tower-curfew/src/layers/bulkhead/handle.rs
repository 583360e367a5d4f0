use std::sync::Arc;

use super::layer::Settings;
use super::seating::Seating;

/// Reads the occupancy of a [`BulkheadLayer`](super::BulkheadLayer).
#[derive(Clone, Debug)]
pub struct BulkheadHandle(pub(super) Arc<Settings>);

impl BulkheadHandle {
    /// The calls that hold a permit, over all keys.
    pub fn in_flight(&self) -> usize {
        self.total(Seating::in_flight)
    }

    /// The calls that wait for a permit, over all keys.
    pub fn queued(&self) -> usize {
        self.total(Seating::queued)
    }

    /// The limit as it stands, which moves if it is adaptive. With keys, that of a new key.
    pub fn limit(&self) -> usize {
        self.0.whole.seating().limit()
    }

    /// The calls with this key that hold a permit.
    pub fn in_flight_of(&self, key: &str) -> usize {
        self.of_key(key, Seating::in_flight)
    }

    /// The calls with this key that wait for a permit.
    pub fn queued_of(&self, key: &str) -> usize {
        self.of_key(key, Seating::queued)
    }

    /// This key's limit as it stands.
    pub fn limit_of(&self, key: &str) -> usize {
        self.of_key(key, Seating::limit)
    }

    fn total(&self, read: fn(&Seating) -> usize) -> usize {
        self.0.compartments().map(|compartment| read(&compartment.seating())).sum()
    }

    fn of_key(&self, key: &str, read: fn(&Seating) -> usize) -> usize {
        read(&self.0.by_key.get(key).as_ref().unwrap_or(&self.0.whole).seating())
    }
}
