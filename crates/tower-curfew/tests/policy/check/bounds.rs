//! The worst case and the load multiplier, also against what the stack really does.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::time::Instant;
use tower_curfew::check::Check;
use tower_curfew::policy::Policy;

use super::{check, millis};
use crate::support::{Dependency, stack, status, text};

const LAYERS: &[&str] = &[
    "{ kind = 'timeout', limit = '1s' }",
    "{ kind = 'timeout', limit = '2500ms' }",
    "{ kind = 'timeout', limit = '1500ms', grace = '2s' }",
    "{ kind = 'timeout', limit = '3s', cooperative = true }",
    "{ kind = 'retry', retries = 2, without_budget = true, backoff = { kind = 'constant', delay = 100 } }",
    "{ kind = 'retry', retries = 1 }",
    "{ kind = 'hedge', after = 300, max_hedges = 2, without_budget = true }",
    "{ kind = 'rate_limit', calls = 1, max_wait = '2s' }",
    "{ kind = 'bulkhead', limit = 1, max_wait = '1s' }",
    "{ kind = 'breaker' }",
    "{ kind = 'fallback' }",
];

/// The time and the attempts of one call to a dependency that takes 1,000 s.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn hang(layers: &str) -> (std::time::Duration, f64) {
    let (client, dependency) = Dependency::behind(&stack(layers));
    let started = Instant::now();
    let _ = status(&client, "/503/1000").await;
    (started.elapsed(), dependency.attempts() as f64)
}

#[test]
fn a_hung_call_reaches_both_bounds() {
    let cases: [(&[usize], u64, f64); 5] = [
        (&[0], 1000, 1.0),
        (&[2], 3500, 1.0),
        (&[4, 0], 3200, 3.0),
        (&[4, 4, 0], 9800, 9.0),
        (&[6, 0], 1600, 3.0),
    ];
    for (picks, time, attempts) in cases {
        let layers = picks.iter().map(|&pick| LAYERS[pick]).collect::<Vec<_>>().join(",");
        let report = check(&layers).run();
        assert_eq!(report.worst_case_without_retry_after(), Some(millis(time)), "{layers}");
        assert_eq!(report.load_multiplier(), Some(attempts), "{layers}");
        // An outer retry obeys an inner one that gave up, but not for every kind of failure.
        if attempts < 9.0 {
            assert_eq!(hang(&layers), (millis(time), attempts), "{layers}");
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), cases: 500, ..Config::default() })]

    #[test]
    fn no_call_passes_a_bound(layers in prop::collection::vec(prop::sample::select(LAYERS), 1..6)) {
        let layers = layers.join(",");
        let (report, (time, attempts)) = (check(&layers).run(), hang(&layers));
        let longest = report.worst_case_without_retry_after();
        prop_assert!(longest.is_none_or(|longest| time <= longest), "{:?}, {}", time, report);
        prop_assert!(Some(attempts) <= report.load_multiplier(), "{}, {}", attempts, report);
    }
}

#[test]
fn retry_after_counts_until_a_total_limits_it() {
    let layers =
        format!("{{ kind = 'retry', retries = 2, max_retry_after = '5s' }}, {}", LAYERS[0]);
    assert_eq!(
        check(&layers).run().to_string(),
        "stack `s`\n  worst case: 13s (3.3s with no Retry-After)\n  \
         load multiplier: 3x (1.2x sustained, under its budget)"
    );
    assert_eq!(check(&format!("{}, {layers}", LAYERS[1])).run().worst_case(), Some(millis(2500)));
}

#[test]
fn what_nothing_limits_has_no_bound() {
    let report = check("{ kind = 'retry', retries = 'unlimited', without_budget = true }").run();
    assert_eq!(report.worst_case(), None);
    assert_eq!((report.load_multiplier(), report.sustained_load_multiplier()), (None, None));
}

#[test]
fn a_shared_budget_is_counted_once() {
    for (budget, sustained) in [("'b'", 1.5), ("{ ratio = 0.5 }", 2.25)] {
        let layers =
            format!("{{ kind = 'retry', budget = 'b' }}, {{ kind = 'hedge', budget = {budget} }}");
        let policy: Policy = (text(&layers) + "[budgets.b]\nratio = 0.5").parse().unwrap();
        let report = Check::new(&policy.stack("s").unwrap()).run();
        assert_eq!(report.load_multiplier(), Some(8.0));
        assert_eq!(report.sustained_load_multiplier(), Some(sustained));
    }
}
