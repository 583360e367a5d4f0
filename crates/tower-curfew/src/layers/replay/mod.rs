//! Making a streamed request body `Clone`, so that it can be retried or hedged.

mod body;
mod layer;
mod tape;

pub use body::ReplayBody;
pub use layer::{Replay, ReplayLayer};
