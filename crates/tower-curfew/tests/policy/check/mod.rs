//! What a check says about a stack.

mod bounds;
#[cfg(feature = "metrics-dump")]
mod dump;
mod in_code;
mod latency;
mod structure;

use std::time::Duration;

use tower_curfew::check::{Check, Report, Rule};

use crate::support::stack;

fn check(layers: &str) -> Check {
    Check::new(&stack(layers))
}

fn timeout(name: &str, limit: &str) -> String {
    format!("{{ kind = 'timeout', name = '{name}', limit = '{limit}' }}")
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Each finding's rule and layer.
fn found(report: &Report) -> Vec<(Rule, &str)> {
    report.findings().iter().map(|finding| (finding.rule(), finding.layer())).collect()
}
