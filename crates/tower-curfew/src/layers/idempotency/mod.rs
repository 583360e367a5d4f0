//! Making a write safe to repeat: a key on the calling side, a record on the serving side.

mod body;
mod claim;
mod client;
mod ending;
mod exchange;
mod future;
mod key;
mod layer;
mod memory;
mod record;
mod refusal;
mod service;
mod store;
mod tenure;

pub use body::IdempotencyBody;
pub use claim::IdempotencyClaim;
pub(crate) use client::give_key;
pub use client::{IdempotencyKeyLayer, IdempotencyKeyService};
pub use layer::IdempotencyLayer;
pub use memory::MemoryIdempotencyStore;
pub use service::Idempotency;
pub use store::{ClaimOutcome, IdempotencyStore, IdempotencyStoreFuture};
