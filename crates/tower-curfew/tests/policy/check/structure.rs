//! The rules that need only the stack. Each mend that is offered must leave it clean.

use tower_curfew::check::{Check, Rule};
use tower_curfew::policy::Policy;

use super::{check, found, timeout};
use crate::support::text;

const RETRY: &str = "{ kind = 'retry' }";
const SECOND: &str = "{ kind = 'timeout', limit = '1s' }";

#[track_caller]
fn assert_finds(layers: &str, rule: Rule, layer: &str, mend: &str) {
    let report = check(layers).run();
    assert_eq!(found(&report), [(rule, layer)], "{report}");
    assert!(report.findings()[0].mend().contains(mend), "{report}");
}

#[track_caller]
fn assert_clean(layers: &str) {
    let report = check(layers).run();
    assert!(report.is_clean(), "{report}");
}

#[test]
fn no_timeout() {
    assert_finds(RETRY, Rule::NoTimeout, "retry", "add a timeout");
    assert_finds(&timeout("t", "unlimited"), Rule::NoTimeout, "t", "add a timeout");
    assert_clean(&format!("{RETRY}, {SECOND}"));
    assert_clean("{ kind = 'deadline', limit = 'unlimited' }");
}

#[test]
fn no_attempt_timeout() {
    let total = timeout("total", "10s");
    assert_finds(&format!("{total}, {RETRY}"), Rule::NoAttemptTimeout, "retry", "after `retry`");
    assert_clean(&format!("{total}, {RETRY}, {SECOND}"));
    assert_clean(&format!("{total}, {{ kind = 'retry', retries = 0 }}"));
}

#[test]
fn attempts_do_not_fit() {
    let layers = |total: &str, retries: &str| {
        format!("{}, {{ kind = 'retry', retries = {retries} }}, {SECOND}", timeout("total", total))
    };
    // Four attempts of 1 s, and waits of up to 100, 200 and 400 ms.
    let mend = "raise `total` to 4.7s, or lower `retries` to 2";
    assert_finds(&layers("4699ms", "3"), Rule::AttemptsDoNotFit, "retry", mend);
    assert_clean(&layers("4.7s", "3"));
    assert_clean(&layers("4699ms", "2"));
    assert_finds(&layers("2s", "1"), Rule::AttemptsDoNotFit, "retry", "shorten the attempts");
    // Unlimited retries are meant to be ended by the total, but one must fit.
    assert_clean(&layers("3s", "'unlimited'"));
    assert_finds(&layers("2s", "'unlimited'"), Rule::AttemptsDoNotFit, "retry", "to 2.1s");
}

#[test]
fn no_budget() {
    for kind in ["retry", "hedge"] {
        let layers = format!("{{ kind = '{kind}', without_budget = true }}, {SECOND}");
        assert_finds(&layers, Rule::NoBudget, kind, "remove `without_budget`");
        assert_clean(&layers.replace("true", "false"));
    }
}

#[test]
fn no_jitter() {
    let layers =
        |backoff: &str| format!("{{ kind = 'retry', backoff = {{ {backoff} }} }}, {SECOND}");
    for backoff in ["kind = 'constant', delay = 9", "jitter = 0", "base = 0, max = 0"] {
        assert_finds(&layers(backoff), Rule::NoJitter, "retry", "`jitter` of 1.0");
    }
    assert_clean(&layers("kind = 'constant', delay = 9, jitter = 1.0"));
    assert_clean(&layers("kind = 'decorrelated'"));
}

#[test]
fn breaker_order() {
    let breaker = "{ kind = 'breaker' }";
    let hiders = [
        ("retry", RETRY),
        ("fallback", "{ kind = 'fallback' }"),
        ("last_good", "{ kind = 'last_good', same_for_everybody = true }"),
    ];
    for (name, hider) in hiders {
        let mend = format!("move it after `{name}`");
        assert_finds(
            &format!("{breaker}, {hider}, {SECOND}"),
            Rule::BreakerOrder,
            "breaker",
            &mend,
        );
        assert_clean(&format!("{hider}, {breaker}, {SECOND}"));
    }
    let hurried = "{ kind = 'deadline', limit = '500ms' }";
    assert_finds(
        &format!("{hurried}, {breaker}"),
        Rule::BreakerOrder,
        "breaker",
        "cut_fails_after",
    );
    assert_clean(&format!("{hurried}, {{ kind = 'breaker', cut_fails_after = '400ms' }}"));
    assert_clean(&format!("{hurried}, {breaker}, {}", timeout("t", "400ms")));
}

#[test]
fn breaker_window() {
    let breaker = |keys: &str| format!("{{ kind = 'breaker', {keys} }}, {SECOND}");
    let (plain, rule) = (breaker("min_calls = 20"), Rule::BreakerWindow);
    assert_eq!(found(&check(&plain).rate(1.9).run()), [(rule, "breaker")]);
    assert!(check(&plain).rate(2.0).run().is_clean());
    for mended in ["min_calls = 19", "count_window = 20", "consecutive_failures = 5"] {
        assert!(check(&breaker(mended)).rate(1.9).run().is_clean(), "{mended}");
    }
    for narrow in ["kind = 'rate_limit', calls = 1", "kind = 'bulkhead', limit = 1, queue = 0"] {
        assert_finds(&format!("{{ {narrow} }}, {plain}"), rule, "breaker", "lower `min_calls`");
        assert_clean(&format!("{{ {} }}, {plain}", narrow.replace('1', "2")));
        // One breaker hears from every host's share.
        assert_clean(&format!("{{ {narrow}, per_authority = true }}, {plain}"));
    }
    let slow =
        |from: &str| breaker(&format!("slow_calls = {{ slow_from = '{from}', rate = 0.5 }}"));
    assert_finds(&slow("1s"), rule, "breaker", "lower `slow_from`");
    assert_clean(&slow("999ms"));
}

#[test]
fn propagate_order() {
    let propagate = "{ kind = 'propagate' }";
    let retrying = format!("{RETRY}, {SECOND}");
    let hedging = format!("{{ kind = 'hedge' }}, {SECOND}");
    for inner in [&retrying, &hedging, SECOND] {
        assert_finds(&format!("{propagate}, {inner}"), Rule::PropagateOrder, "propagate", "last");
        assert_clean(&format!("{inner}, {propagate}"));
    }
    assert_clean(&format!("{SECOND}, {propagate}, {}", timeout("looser", "2s")));
}

#[test]
fn no_grace() {
    for key in ["cooperative", "keep_late_result"] {
        let layer = |more: &str| format!("{{ kind = 'timeout', {key} = true{more} }}");
        assert_finds(&layer(""), Rule::NoGrace, "timeout", "set `grace`");
        assert_clean(&layer(", grace = '1s'"));
    }
}

#[test]
fn an_allowed_rule_hides_only_itself() {
    let layers = "{ kind = 'retry', without_budget = true }";
    let policy: Policy = (text(layers) + "allow = ['no_budget']").parse().unwrap();
    let from_file = Check::new(&policy.stack("s").unwrap()).run();
    assert_eq!(found(&from_file), [(Rule::NoTimeout, "retry")]);
    assert_eq!(from_file.findings()[0].line(), Some(4));
    assert_eq!(check(layers).allow(Rule::NoBudget).run(), from_file);
}

#[test]
fn a_call_that_can_queue_or_retry_for_ever() {
    let endless = [
        ("bulkhead", "{ kind = 'bulkhead', limit = 5 }"),
        ("retry", "{ kind = 'retry', retries = 'unlimited' }"),
    ];
    for (name, layer) in endless {
        let report = super::check(&format!("{layer}, {SECOND}")).run();
        assert_eq!(super::found(&report), [(Rule::NoTimeout, name)]);
    }
}

#[test]
fn a_budget_ratio_typed_as_a_percentage() {
    for (ratio, findings) in [("1", &[][..]), ("20", &[(Rule::NoBudget, "retry")])] {
        let layers = format!("{{ kind = 'retry', budget = {{ ratio = {ratio} }} }}, {SECOND}");
        assert_eq!(super::found(&super::check(&layers).run()), findings);
    }
}
