//! A dump is refused with a message, or a check can use it.
#![no_main]

use std::time::Duration;

use tower_curfew::TimeoutLayer;
use tower_curfew::check::{Check, MetricsDump};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let stack = TimeoutLayer::new(Duration::from_secs(1)).stack("upstream").name("attempt");
    let said = match text.parse::<MetricsDump>() {
        Ok(dump) => Check::new(&stack).metrics(&dump).run().to_string(),
        Err(error) => error.to_string(),
    };
    assert!(!said.is_empty());
});
