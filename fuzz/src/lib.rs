//! What the targets share. Each drives a parser through the public API, as a peer would.

use http::{HeaderMap, HeaderValue};
use tokio::runtime::{Builder, Runtime};

/// Runs `work` on a paused clock, so that no wait takes real time.
pub fn run<T>(work: impl Future<Output = T>) -> T {
    let runtime: Runtime =
        Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(work)
}

/// One header for each line of `input`. Its first byte picks the name, and the rest is the value.
pub fn headers(input: &[u8], names: &[&'static str]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (choice, value) in input.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            headers.append(names[usize::from(*choice) % names.len()], value);
        }
    }
    headers
}
