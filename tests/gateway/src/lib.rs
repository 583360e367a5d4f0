//! A gateway process, an upstream for it and a caller, all on loopback.

mod caller;
mod dump;
mod process;
mod upstream;

use std::time::Duration;

pub use caller::{Caller, exchange, text};
pub use dump::Dump;
pub use process::Gateway;
pub use upstream::Upstream;

/// Longer than anything takes that is going to happen at all, also on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `condition`, and says whether it came true in time.
pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.is_ok()
}
