//! One breaker per key, in a bounded map.

use tower::{Layer, Service};
use tower_curfew::BreakerState::{Closed, HalfOpen, HeldOpen, Open};
use tower_curfew::mode::{DefaultClassifier, PerAuthority};
use tower_curfew::{CircuitBreaker, CircuitBreakerHandle, CircuitBreakerLayer, ErrorKind};

use crate::breaker::breaker;
use crate::support::*;

struct Hosts {
    service: CircuitBreaker<Backend, DefaultClassifier, PerAuthority>,
    handle: CircuitBreakerHandle,
}

fn to(host: &str, reply: Reply) -> Request {
    http::Request::get(format!("http://{host}/")).body(String::new()).unwrap().with(reply)
}

impl Hosts {
    fn new(layer: CircuitBreakerLayer) -> Self {
        Self { handle: layer.handle(), service: layer.per_authority().layer(Backend::ok()) }
    }

    /// Why the call was rejected, if it was.
    async fn send(&self, host: &str, code: u16) -> Option<ErrorKind> {
        call(&self.service, to(host, status(code))).await.err().map(|error| error.kind())
    }
}

#[tokio::test(start_paused = true)]
async fn each_authority_has_its_own_breaker() {
    let (keys, noting) = Notes::pair();
    let layer = breaker().consecutive_failures(1);
    let hosts = Hosts::new(layer.on_state_change(move |c| noting.add(c.key().map(String::from))));
    hosts.send("user:secret@One:80", 503).await;
    assert_eq!(keys.take(), [Some("one:80".to_owned())]);
    assert_eq!(hosts.send("one:80", 200).await, Some(ErrorKind::CircuitOpen));
    assert_eq!((hosts.send("one:81", 200).await, hosts.send("two:80", 200).await), (None, None));
    let by_header = Request::default().header("host", "ONE:80");
    assert_eq!(failure(&hosts.service, by_header).await.1.kind(), ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn the_handle_reads_and_steers_all_keys() {
    let hosts = Hosts::new(breaker().consecutive_failures(1));
    let states = || ["a", "b", "unknown"].map(|key| hosts.handle.state_of(key));
    hosts.send("a", 503).await;
    sleep(1000).await;
    assert_eq!(hosts.handle.state(), HalfOpen);
    hosts.send("b", 503).await;
    assert_eq!((hosts.handle.state(), states()), (Open, [HalfOpen, Open, Closed]));
    hosts.handle.hold_open();
    assert_eq!((hosts.handle.state(), states()), (HeldOpen, [HeldOpen; 3]));
    assert_eq!(hosts.send("new", 200).await, Some(ErrorKind::CircuitOpen));
    hosts.handle.reset();
    assert_eq!((hosts.handle.state(), states()), (Closed, [Closed; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_closure_can_give_the_key_however_long() {
    let layer =
        breaker().consecutive_failures(1).per_key(|request: &Request| request.body().clone());
    let service = layer.layer(Backend::new([status(503)]));
    let long = |end: &str| "é".repeat(5000) + end;
    call(&service, Request::new(long("a"))).await.unwrap();
    assert_eq!([long("a"), long("b")].map(|key| layer.handle().state_of(&key)), [Open, Closed]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_healthy_keys_does_not_close_an_open_breaker() {
    let hosts = Hosts::new(breaker().consecutive_failures(1).max_keys(10));
    hosts.send("down", 503).await;
    for host in 0..2000 {
        assert_eq!(hosts.send(&format!("h{host}"), 200).await, None);
    }
    assert_eq!(hosts.handle.state_of("down"), Open);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_given_up_once_it_has_nothing_to_remember() {
    let cases = [
        ("failure in a time window", breaker(), 10_000),
        ("failure in a count window", breaker().count_window(10), 60_000),
        ("streak", breaker().consecutive_failures(2), 10_000),
        ("open", breaker().consecutive_failures(1), 61_000),
    ];
    for (case, layer, kept_for) in cases {
        let hosts = Hosts::new(layer.max_keys(1));
        hosts.send("old", 503).await;
        sleep(kept_for - 1).await;
        assert_eq!(hosts.send("new", 200).await, Some(ErrorKind::Overloaded), "{case}");
        sleep(1).await;
        assert_eq!(hosts.send("new", 200).await, None, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_past_failure_or_slow_call_is_kept_only_if_a_rate_needs_it() {
    let cases = [
        (breaker(), status(503), true),
        (breaker().slow_calls(ms(5), 1.0), status(200).after(5), true),
        (breaker().slow_calls(ms(5), 1.0), status(503).after(5), true),
        (breaker().consecutive_failures(2), status(503), false),
        (breaker(), status(200), false),
    ];
    for (layer, reply, is_kept) in cases {
        let hosts = Hosts::new(layer.max_keys(1));
        call(&hosts.service, to("old", reply)).await.unwrap();
        hosts.send("old", 200).await;
        assert_eq!(hosts.send("new", 200).await.is_some(), is_kept);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_with_a_call_in_flight_is_kept_and_the_rejection_names_the_setting() {
    let mut hosts = Hosts::new(breaker().max_keys(1));
    let in_flight = hosts.service.call(to("old", hang()));
    let (_, error) = failure(&hosts.service, to("new", status(200))).await;
    assert!(error.to_string().ends_with("all 1 keys are in use; raise `max_keys`"), "{error}");
    drop(in_flight);
    assert_eq!(hosts.send("new", 200).await, None);
}
