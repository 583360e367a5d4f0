//! Changing a policy while it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tower_curfew::policy::Policy;
use tower_curfew::{BreakerState, ErrorKind};

use crate::support::{Dependency, SECOND, described, file, get, policy, status, text};

fn timeout(seconds: u32) -> String {
    text(&format!("{{ kind = 'timeout', limit = '{seconds}s' }}"))
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_finish_under_the_old_policy_and_new_ones_get_the_new() {
    let path = file("reload", timeout(5));
    let policy = Policy::load(&path).unwrap();
    let (client, _) = Dependency::behind(&policy.stack("s").unwrap());
    let in_flight = tokio::spawn(client.request(get("/200/3")));
    tokio::time::sleep(SECOND / 2).await;

    std::fs::write(&path, timeout(1)).unwrap();
    policy.reload().unwrap();
    assert_eq!(status(&client.clone(), "/200/3").await.unwrap_err().limit(), Some(SECOND));
    assert_eq!(in_flight.await.unwrap().unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_retries_of_a_call_in_flight_keep_the_old_attempt_timeout() {
    let layers = |limit| {
        format!("{{ kind = 'retry', retries = 1 }}, {{ kind = 'timeout', limit = {limit} }}")
    };
    let policy = policy(&layers(1000));
    let (client, _) = Dependency::behind(&policy.stack("s").unwrap());
    let in_flight = tokio::spawn(client.request(get("/200/3")));
    policy.reload_from(&text(&layers(9000))).unwrap();
    assert_eq!(status(&client, "/200/3").await.unwrap(), 200);
    let error = in_flight.await.unwrap().unwrap_err();
    assert_eq!((error.attempts(), error.limit()), (2, Some(SECOND)));
}

#[tokio::test(start_paused = true)]
async fn a_bad_file_leaves_the_old_policy_in_force() {
    let path = file("bad-reload", timeout(1));
    let policy = Policy::load(&path).unwrap();
    let (client, _) = Dependency::behind(&policy.stack("s").unwrap());
    for bad in ["", "version = 1\n[stacks.s]\nlayers = [", &timeout(0)] {
        std::fs::write(&path, bad).unwrap();
        assert_eq!(policy.reload().unwrap_err().file(), Some(&*path));
    }
    std::fs::remove_file(&path).unwrap();
    policy.reload().unwrap_err();
    assert_eq!(status(&client, "/200/3").await.unwrap_err().limit(), Some(SECOND));
}

#[test]
fn a_file_that_goes_wrong_late_changes_no_shared_state() {
    let layers = |n| {
        format!(
            "{{ kind = 'retry', budget = {{ reserve = {n} }} }}, {{ kind = 'bulkhead', limit = {n} }}"
        )
    };
    let policy = policy(&layers(7));
    policy.reload_from(&(text(&layers(2)) + "[stacks.t]")).unwrap_err();
    let stack = policy.stack("s").unwrap();
    assert_eq!(stack.entry("retry").unwrap().budget().unwrap().available(), 7);
    assert_eq!(stack.entry("bulkhead").unwrap().bulkhead().unwrap().limit(), 7);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_stays_open_and_its_handle_goes_on_working() {
    let breaker = "{ kind = 'breaker', consecutive_failures = 1, open_for = '1h' }";
    let policy = policy(breaker);
    let stack = policy.stack("s").unwrap();
    let handle = stack.entry("breaker").unwrap().breaker().unwrap();
    let (client, _) = Dependency::behind(&stack);
    status(&client, "/500").await.unwrap();

    let moved =
        "{ kind = 'timeout' }, { kind = 'breaker', consecutive_failures = 2, open_for = '1h' }";
    policy.reload_from(&text(moved)).unwrap();
    assert_eq!(status(&client, "/200").await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    handle.reset();
    for state in [BreakerState::Closed, BreakerState::Open] {
        status(&client, "/500").await.unwrap();
        assert_eq!(handle.state(), state);
    }

    policy.reload_from(&text("{ kind = 'breaker', name = 'another' }")).unwrap();
    assert_eq!(status(&client, "/200").await.unwrap(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_stays_spent() {
    let terms = "{ reserve = 3, refill_per_second = 0 }";
    for (shared, budget) in [("{}", terms), (terms, "'b'")] {
        let text = |retries: u32| {
            text(&format!("{{ kind = 'retry', retries = {retries}, budget = {budget} }}"))
                + &format!("[budgets]\nb = {shared}")
        };
        let policy: Policy = text(3).parse().unwrap();
        let (client, dependency) = Dependency::behind(&policy.stack("s").unwrap());
        status(&client, "/503").await.unwrap();
        policy.reload_from(&text(2)).unwrap();
        status(&client, "/503").await.unwrap();
        assert_eq!(dependency.attempts(), 4 + 1, "{budget}");
    }
}

#[test]
fn leaving_a_shared_budget_does_not_change_it() {
    for kind in ["retry", "hedge"] {
        let text = |budget: &str| {
            text(&format!(
                "{{ kind = '{kind}', name = 'a', budget = {budget} }}, {{ kind = 'retry', name = 'b', budget = 'b' }}"
            )) + "[budgets.b]\nreserve = 7"
        };
        let policy: Policy = text("'b'").parse().unwrap();
        policy.reload_from(&text("{ reserve = 2 }")).unwrap();
        let stack = policy.stack("s").unwrap();
        let available = |name| stack.entry(name).unwrap().budget().unwrap().available();
        assert_eq!((available("a"), available("b")), (2, 7));
    }
}

#[tokio::test(start_paused = true)]
async fn permits_and_tokens_that_are_taken_stay_taken() {
    let cases = [
        ("{ kind = 'bulkhead', limit = 1, queue = 0 }", ErrorKind::Overloaded),
        ("{ kind = 'rate_limit', calls = 1, per = '1h' }", ErrorKind::RateLimited),
    ];
    for (layer, rejection) in cases {
        let policy = policy(layer);
        let (client, _) = Dependency::behind(&policy.stack("s").unwrap());
        let _in_flight = client.request(get("/200/9"));
        policy.reload_from(&text(layer)).unwrap();
        assert_eq!(status(&client, "/200").await.unwrap_err().kind(), rejection);
    }
}

#[test]
fn a_stack_in_use_cannot_go_or_change_sides() {
    let policy = policy("{ kind = 'timeout' }");
    let before = described(&policy);
    let renamed = timeout(1).replace("stacks.s", "stacks.t");
    let (client, _) = Dependency::behind(&policy.stack("s").unwrap());
    let error = policy.reload_from(&renamed).unwrap_err();
    assert_eq!(error.to_string(), "stacks: `s` is in use, so a reload must keep it");
    let error = policy.reload_from(&text("{ kind = 'deadline' }")).unwrap_err();
    assert!(error.to_string().ends_with("a reload cannot add a `deadline`"), "{error}");
    assert_eq!(described(&policy), before);

    drop(client);
    policy.reload_from(&renamed).unwrap();
    assert_eq!(Vec::from_iter(policy.stacks().iter().map(|stack| stack.name())), ["t"]);
}

#[test]
fn a_policy_from_text_has_no_file_to_read_again() {
    let error = policy("{ kind = 'timeout' }").reload().unwrap_err();
    assert!(error.problem().contains("`reload_from`"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn reloads_beside_calls_lose_no_call_and_no_permit() {
    let layers =
        |limit: u32| format!("{{ kind = 'breaker' }}, {{ kind = 'bulkhead', limit = {limit} }}");
    let policy = policy(&layers(2));
    let stack = policy.stack("s").unwrap();
    let (client, dependency) = Dependency::behind(&stack);
    let done = Arc::new(AtomicBool::new(false));
    let is_done = Arc::clone(&done);
    let reloading = std::thread::spawn(move || {
        for round in (0..).take_while(|_| !is_done.load(Ordering::SeqCst)) {
            policy.reload_from(&text(&layers(1 + round % 4))).unwrap();
        }
    });
    let calls: Vec<_> = (0..8)
        .map(|_| client.clone())
        .map(|client| {
            tokio::spawn(async move {
                for _ in 0..25 {
                    assert_eq!(status(&client, "/").await.unwrap(), 200);
                }
            })
        })
        .collect();
    let outcome = futures_util::future::try_join_all(calls).await;
    done.store(true, Ordering::SeqCst);
    reloading.join().unwrap();
    outcome.unwrap();
    assert_eq!(dependency.attempts(), 200);
    assert_eq!(stack.entry("bulkhead").unwrap().bulkhead().unwrap().in_flight(), 0);
}

fn breaker(keys: &str) -> String {
    format!("{{ kind = 'breaker', {keys} }}")
}

#[tokio::test(start_paused = true)]
async fn a_breaker_keeps_its_recent_calls_unless_its_window_changes() {
    for (window, state) in [(9, BreakerState::Open), (8, BreakerState::Closed)] {
        let policy = policy(&breaker("min_calls = 5, count_window = 9"));
        let stack = policy.stack("s").unwrap();
        let (client, _) = Dependency::behind(&stack);
        status(&client, "/500").await.unwrap();
        let keys = format!("min_calls = 2, count_window = {window}");
        policy.reload_from(&text(&breaker(&keys))).unwrap();
        status(&client, "/500").await.unwrap();
        assert_eq!(stack.entry("breaker").unwrap().breaker().unwrap().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_takes_up_a_new_open_time_and_fewer_probes() {
    let policy = policy(&breaker("consecutive_failures = 1, probes = 3"));
    let (client, _) = Dependency::behind(&policy.stack("s").unwrap());
    status(&client, "/500").await.unwrap();
    tokio::time::sleep(SECOND).await;
    status(&client, "/200").await.unwrap();
    policy.reload_from(&text(&breaker("consecutive_failures = 1, open_for = '7s'"))).unwrap();
    status(&client, "/500").await.unwrap();
    assert_eq!(status(&client, "/200").await.unwrap_err().retry_after(), Some(7 * SECOND));
}
