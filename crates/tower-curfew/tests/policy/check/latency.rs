//! Timeouts against stated latencies.

use std::time::Duration;

use tower_curfew::check::{Check, Rule};
use tower_curfew::policy::Policy;

use super::{check, found, millis, timeout};
use crate::support::text;

#[test]
fn timeout_below_p99() {
    let run = |limit| check(&timeout("t", limit)).p99(millis(420)).run();
    let report = run("419ms");
    assert_eq!(found(&report), [(Rule::TimeoutBelowP99, "t")]);
    assert_eq!(report.findings()[0].mend(), "raise its `limit` to 840ms");
    assert!(!report.tail_is_hidden());
    assert!(run("420ms").is_clean());
}

#[test]
fn timeout_far_above_p999() {
    let run = |layers: &str| check(layers).p999(millis(200)).run();
    let report = run(&timeout("t", "2001ms"));
    assert_eq!(found(&report), [(Rule::TimeoutFarAboveP999, "t")]);
    assert_eq!(report.findings()[0].mend(), "lower its `limit` to 300ms");
    assert!(run(&timeout("t", "2s")).is_clean());
    // Neither a total nor a server's limit is meant to follow one dependency.
    assert!(run(&format!("{}, {}", timeout("total", "1m"), timeout("t", "1s"))).is_clean());
    assert!(run("{ kind = 'deadline', limit = '1m' }").is_clean());
}

#[test]
fn p99_over_budget() {
    let run = |budget| check(&timeout("t", "3s")).p99(millis(2000)).caller_budget(budget).run();
    let report = run(millis(1999));
    assert_eq!(found(&report), [(Rule::P99OverBudget, "t")]);
    assert!(report.findings()[0].mend().contains("off the synchronous path"));
    assert_eq!(report.suggested_timeout(), None);
    assert!(run(millis(2500)).is_clean());
    assert_eq!(run(millis(2500)).suggested_timeout(), Some(millis(2500)));
}

#[test]
fn the_suggested_timeout_checks_clean() {
    for (p99, p999, suggested) in
        [(1, 2, 50), (123, 150, 250), (100, 900, 1400), (4000, 4000, 8000)]
    {
        let run =
            |limit: &str| check(&timeout("t", limit)).p99(millis(p99)).p999(millis(p999)).run();
        assert_eq!(run("1h").suggested_timeout(), Some(millis(suggested)));
        assert!(run(&suggested.to_string()).is_clean());
    }
}

#[test]
fn without_latencies_nothing_is_suggested() {
    assert_eq!(check(&timeout("t", "1s")).run().suggested_timeout(), None);
}

#[test]
fn a_file_states_the_same_as_the_methods() {
    let layers = format!("{{ kind = 'breaker' }}, {}", timeout("t", "100ms"));
    let traffic = "traffic = { rate = 1, p99 = 200, p999 = 900, caller_budget = '1s' }";
    let policy: Policy = (text(&layers) + traffic).parse().unwrap();
    let report = Check::new(&policy.stack("s").unwrap()).run();
    assert_eq!(found(&report), [(Rule::BreakerWindow, "breaker"), (Rule::TimeoutBelowP99, "t")]);
    let stated = check(&layers).rate(1.0).p99(millis(200)).p999(millis(900));
    assert_eq!(stated.caller_budget(millis(1000)).run(), report);
}

#[test]
fn extreme_latencies_are_judged_like_any_other() {
    let run = |time| check(&timeout("t", "100ms")).rate(f64::NAN).p99(time).p999(time).run();
    assert_eq!(found(&run(Duration::MAX)), [(Rule::TimeoutBelowP99, "t")]);
    assert!(run(Duration::ZERO).is_clean());
}
