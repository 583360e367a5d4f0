//! Which requests have a key, and which keys are the same.

use std::time::Duration;

use http::{HeaderValue, Method};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

fn instant() -> (Server, Runs) {
    orders(layer(), Duration::ZERO)
}

fn keyless(method: Method) -> Request {
    http::Request::builder().method(method).body("".into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn quoted_and_bare_spellings_are_one_key() {
    let (server, _) = instant();
    for (first, second) in
        [("abc", r#""abc""#), (r#"a"b\c"#, r#""a\"b\\c""#), ("a b", " \"a b\"\t"), ("x", " x ")]
    {
        assert_eq!(send(&server, post(first)).await.summary(), (201, ""), "{first}");
        assert_eq!(send(&server, post(second)).await.summary(), (201, "replayed"), "{second}");
    }
    assert_eq!(send(&server, post("ABC")).await.summary(), (201, ""), "letter case counts");
}

#[tokio::test(start_paused = true)]
async fn a_malformed_key_is_refused_with_its_fault() {
    let (server, runs) = instant();
    for (key, fault) in [
        ("", "is empty"),
        (r#""""#, "is empty"),
        (r#""abc"#, "has no closing quote"),
        (r#""abc\""#, "has no closing quote"),
        (r#""a"b"#, "goes on after its closing quote"),
        (r#""a\n""#, "escapes something other"),
        ("clé", "not printable ASCII"),
        ("a\tb", "not printable ASCII"),
    ] {
        let reply = send(&server, post(key)).await;
        assert_eq!((reply.status, reply.header("content-type")), (400, "application/problem+json"));
        assert!(reply.body.contains(fault), "{key}: {}", reply.body);
    }
    let mut twice = post("a");
    twice.headers_mut().append("idempotency-key", HeaderValue::from_static("b"));
    assert!(send(&server, twice).await.body.contains("more than once"));
    assert_eq!(runs.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_length_limit_leaves_out_the_quotes() {
    let (server, _) = instant();
    assert_eq!(send(&server, post(&format!("\"{}\"", "k".repeat(255)))).await.status, 201);
    assert_eq!(
        send(&server, post(&"k".repeat(256))).await.body,
        r#"{"status":400,"title":"the Idempotency-Key is too long","detail":"the limit is 255 bytes"}"#
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_is_required_only_on_request_and_only_of_writes() {
    let (lenient, _) = instant();
    let (strict, _) = orders(layer().require_key(), Duration::ZERO);
    for (method, status) in [
        (Method::POST, 400),
        (Method::PATCH, 400),
        (Method::PUT, 201),
        (Method::DELETE, 201),
        (Method::GET, 201),
        (Method::OPTIONS, 201),
    ] {
        assert_eq!(send(&lenient, keyless(method.clone())).await.status, 201, "{method}");
        assert_eq!(send(&strict, keyless(method.clone())).await.status, status, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_counts_on_every_method_but_reads() {
    for (method, expected_runs) in [(Method::GET, 2), (Method::DELETE, 1), (Method::PATCH, 1)] {
        let (server, runs) = instant();
        let mut request = post("k");
        *request.method_mut() = method.clone();
        send(&server, request.clone()).await;
        send(&server, request).await;
        assert_eq!(runs.get(), expected_runs, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_never_share_a_response() {
    let (server, _) = instant();
    let body = async |user, key| send(&server, with_header(post(key), "user", user)).await.body;
    assert_eq!(body("ab", "c").await, "order 1");
    assert_eq!(body("cd", "c").await, "order 2");
    assert_eq!(body("a", "bc").await, "order 3");
    assert_eq!(body("ab", "c").await, "order 1");
}

#[tokio::test(start_paused = true)]
async fn a_key_from_an_unknown_caller_is_refused() {
    let (server, runs) = instant();
    let mut request = post("k");
    request.headers_mut().remove("user");
    assert_eq!((send(&server, request).await.status, runs.get()), (403, 0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_accepted_key_is_replayed_and_every_other_refused(key in r#"["\\a é;]{0,6}"#) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (server, runs) = answering(layer(), |_| respond(201, ""));
        let first = runtime.block_on(send(&server, post(&key)));
        let second = runtime.block_on(send(&server, post(&key)));
        let expected = if first.status == 201 { ((201, "replayed"), 1) } else { ((400, ""), 0) };
        prop_assert_eq!((second.summary(), runs.get()), expected);
    }
}
