//! The bulkhead, on a paused clock.

#[macro_use]
#[path = "../contract/mod.rs"]
mod contract;

mod adaptive;
mod bodies;
mod keys;
mod limits;
mod shedding;
mod support;

use tower_curfew::BulkheadLayer;

contract!(one_permit, BulkheadLayer::new(1));
contract!(no_queue, BulkheadLayer::new(1).queue(0));
contract!(every_mode, BulkheadLayer::new(1).adaptive().per_authority().cover_body());
