//! A loaded stack does what the same layers do in code.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::Request;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::Instant;
use tower::ServiceExt;
use tower_curfew::policy::Policy;
use tower_curfew::{Body, BoxError, Deadline, ErrorKind, Event, EventKind};

use crate::support::{Dependency, SECOND, body_of, get, policy, stack, status, text};

const NO_WAIT: &str = "backoff = { kind = 'constant', delay = 0 }";

contract!(
    tower_contract,
    stack("{ kind = 'timeout' }, { kind = 'breaker' }, { kind = 'bulkhead', limit = 1 }"),
    covers_readiness()
);

#[tokio::test(start_paused = true)]
async fn order_decides_what_a_timeout_limits() {
    let retry = format!("{{ kind = 'retry', retries = 2, {NO_WAIT} }}");
    let timeout = "{ kind = 'timeout', name = 't', limit = '1s' }";
    for (layers, attempts) in
        [(format!("{retry}, {timeout}"), 3), (format!("{timeout}, {retry}"), 1)]
    {
        let (client, dependency) = Dependency::behind(&stack(&layers));
        let started = Instant::now();
        let error = status(&client, "/200/9").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert_eq!((error.stack(), error.layer()), (Some("s"), Some("t")));
        assert_eq!(dependency.attempts(), attempts);
        assert_eq!(started.elapsed(), SECOND * attempts as u32);
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_body_is_replayed_up_to_the_limit() {
    for (replay, attempts) in [("", 2), ("limit = 4", 2), ("limit = 3", 1)] {
        let replay =
            if replay.is_empty() { "" } else { &format!("{{ kind = 'replay', {replay} }},") };
        let stack = stack(&format!("{replay} {{ kind = 'retry', retries = 1 }}"));
        let (client, dependency) = Dependency::behind(&stack);
        let frames = ["ab", "cd"].map(|data| Ok::<_, BoxError>(Frame::data(Bytes::from(data))));
        let body = StreamBody::new(futures_util::stream::iter(frames));
        client.request(Request::put("/503").body(body).unwrap()).await.unwrap();
        let seen = dependency.seen.lock().unwrap();
        assert_eq!(seen.iter().map(|(_, body)| body).collect::<Vec<_>>(), vec!["abcd"; attempts]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_repeated_only_with_a_key() {
    for (key, attempts) in [("", 1), ("{ kind = 'idempotency_key' },", 4)] {
        let (client, dependency) =
            Dependency::behind(&stack(&format!("{key} {{ kind = 'retry' }}")));
        client.request(Request::post("/503").body(Body::from("order")).unwrap()).await.unwrap();
        assert_eq!(dependency.attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_left_reaches_the_dependency() {
    let layers =
        "{ kind = 'timeout' }, { kind = 'propagate', header = 'connect-timeout-ms', margin = 100 }";
    let (client, dependency) = Dependency::behind(&stack(layers));
    let mut request = get("/");
    request.extensions_mut().insert(Deadline::after(SECOND));
    client.request(request).await.unwrap();
    assert_eq!(dependency.seen.lock().unwrap()[0].0["connect-timeout-ms"], "900");
}

#[tokio::test(start_paused = true)]
async fn a_server_stack_answers_for_its_layers() {
    let policy = policy(
        "{ kind = 'deadline', limit = '2s' }, { kind = 'rate_limit', calls = 2, per = '1h' }",
    );
    let (server, _) = Dependency::behind(&policy.server("s").unwrap());
    for (path, expected) in [("/200/1", 200), ("/200/9", 504), ("/200", 429)] {
        let Ok(response) = server.clone().oneshot(get(path)).await;
        assert_eq!(response.status(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn per_authority_keeps_hosts_apart() {
    for (keyed, other_host_passes) in [(true, true), (false, false)] {
        let layer =
            format!("{{ kind = 'breaker', consecutive_failures = 1, per_authority = {keyed} }}");
        let (client, _) = Dependency::behind(&stack(&layer));
        assert_eq!(status(&client, ":1/500").await.unwrap(), 500);
        assert_eq!(status(&client, ":1/200").await.unwrap_err().kind(), ErrorKind::CircuitOpen);
        assert_eq!(status(&client, ":2/200").await.is_ok(), other_host_passes);
    }
}

#[tokio::test(start_paused = true)]
async fn cover_body_holds_a_permit_until_the_body_is_read() {
    for (covered, held) in [(true, 1), (false, 0)] {
        let stack = stack(&format!("{{ kind = 'bulkhead', cover_body = {covered} }}"));
        let handle = stack.entry("bulkhead").unwrap().bulkhead().unwrap();
        let response = Dependency::behind(&stack).0.request(get("/")).await.unwrap();
        assert_eq!(handle.in_flight(), held);
        body_of(response).await;
        assert_eq!(handle.in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn stacks_that_name_a_budget_share_it() {
    let layers = "layers = [{ kind = 'retry', budget = 'b' }]";
    let text = format!(
        "version = 1\nbudgets.b.reserve = 4\nbudgets.b.refill_per_second = 0\n[stacks.x]\n{layers}\n[stacks.y]\n{layers}"
    );
    let policy: Policy = text.parse().unwrap();
    for (name, attempts) in [("x", 4), ("y", 2)] {
        let (client, dependency) = Dependency::behind(&policy.stack(name).unwrap());
        status(&client, "/503").await.unwrap();
        assert_eq!(dependency.attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_gives_the_stated_response() {
    let layer = "{ kind = 'fallback', status = 203, content_type = 'text/csv', body = 'a,b' }";
    let response = Dependency::behind(&stack(layer)).0.request(get("/503")).await.unwrap();
    assert_eq!(response.status(), 203);
    assert_eq!(response.headers()["content-type"], "text/csv");
    assert_eq!(body_of(response).await, "a,b");
}

#[tokio::test(start_paused = true)]
async fn a_last_good_response_goes_only_to_the_same_caller() {
    let layer = "{ kind = 'last_good', caller_headers = ['X-Tenant', 'x-user'] }";
    let policy = policy(layer);
    let (client, dependency) = Dependency::behind(&policy.stack("s").unwrap());
    let call = async |headers: &[(&'static str, &str)]| {
        let mut request = get("/");
        for (name, value) in headers {
            request.headers_mut().append(*name, value.parse().unwrap());
        }
        let response = client.request(request).await.unwrap();
        (response.status().as_u16(), body_of(response).await)
    };
    let (known, nameless) = ([("x-tenant", "a"), ("x-user", "bc")], [("x-tenant", "a")]);
    call(&known).await;
    call(&nameless).await;
    *dependency.down.lock().unwrap() = true;
    policy.reload_from(&text(layer)).unwrap();
    assert_eq!(call(&known).await, (200, "answer 1".into()));
    assert_eq!(call(&nameless).await.0, 503);
    assert_eq!(call(&[("x-tenant", "ab"), ("x-user", "c")]).await.0, 503);

    policy
        .reload_from(&text("{ kind = 'last_good', caller_headers = ['x-user', 'x-tenant'] }"))
        .unwrap();
    assert_eq!(call(&[("x-user", "a"), ("x-tenant", "bc")]).await.0, 503);
}

#[tokio::test(start_paused = true)]
async fn a_listener_hears_every_layer_once_also_after_a_reload() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&heard);
    let policy = policy("{ kind = 'timeout', name = 'a', limit = 1 }");
    policy.add_listener(move |event: &Event<'_>| {
        if matches!(event.kind(), EventKind::TimedOut { .. }) {
            log.lock().unwrap().push(format!("{}/{}", event.stack().unwrap(), event.layer()));
        }
    });
    let (client, _) = Dependency::behind(&policy.stack("s").unwrap());
    status(&client, "/200/9").await.unwrap_err();
    policy.reload_from(&text("{ kind = 'timeout', name = 'b', limit = 1 }")).unwrap();
    status(&client, "/200/9").await.unwrap_err();
    assert_eq!(*heard.lock().unwrap(), ["s/a", "s/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_acknowledges_no_failed_write_unless_it_is_told_to() {
    for (layer, status) in
        [("{ kind = 'fallback' }", 503), ("{ kind = 'fallback', writes = true }", 200)]
    {
        let mut write = get("/503");
        *write.method_mut() = http::Method::PUT;
        let response = Dependency::behind(&stack(layer)).0.request(write).await.unwrap();
        assert_eq!(response.status(), status);
    }
}
