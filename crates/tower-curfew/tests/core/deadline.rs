//! `DeadlineLayer`: the headers that it reads and the answers that it gives.

use std::time::Duration;

use http_body_util::BodyExt;
use tower::{Layer, service_fn};
use tower_curfew::{
    BoxError, Deadline, DeadlineLayer, EventKind, RateLimitLayer, Signal, TimeoutHeader,
    TimeoutLayer,
};

use crate::breaker::{Rig, breaker, class_of};
use crate::errors::held_open;
use crate::support::*;

const REQUEST: &str = "x-request-timeout-ms";
const ENVOY: &str = "x-envoy-expected-rq-timeout-ms";
const CONNECT: &str = "connect-timeout-ms";
const GRPC: &str = "grpc-timeout";

fn five_seconds() -> DeadlineLayer {
    DeadlineLayer::new(ms(5000))
}

/// What the handler had left; `None` if it did not run.
async fn granted(layer: &DeadlineLayer, headers: &[(&'static str, &str)]) -> Option<u64> {
    let backend = Backend::ok();
    let request = headers.iter().fold(get(), |request, (name, value)| request.header(name, value));
    let (_, status) = answer(&layer.layer(backend.clone()), request).await;
    assert_eq!(status, if backend.calls() == 0 { 504 } else { 200 });
    let carried = |seen: &Seen| seen.head.extensions.get().map(Deadline::remaining).map(millis);
    assert_eq!(backend.seen(carried), backend.seen(|seen| seen.left));
    backend.seen(|seen| seen.left.unwrap_or(u64::MAX)).pop()
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_shorten_the_limit_and_never_lengthen_it() {
    let layer = five_seconds();
    assert_eq!(granted(&layer, &[]).await, Some(5000));
    for name in [REQUEST, ENVOY, CONNECT] {
        for (value, left) in [("1", 1), ("0250", 250), ("4999", 4999), ("9999999999", 5000)] {
            assert_eq!(granted(&layer, &[(name, value)]).await, Some(left), "{name}: {value}");
        }
    }
    assert_eq!(granted(&layer, &[(REQUEST, &"9".repeat(40))]).await, Some(5000));
    assert_eq!(granted(&layer, &[(GRPC, "99999999H")]).await, Some(5000));
    assert_eq!(granted(&DeadlineLayer::default(), &[]).await, Some(30_000));
}

#[tokio::test(start_paused = true)]
async fn reads_every_grpc_unit() {
    let layer = DeadlineLayer::unlimited();
    let cases = [
        ("2H", 7_200_000),
        ("2M", 120_000),
        ("2S", 2000),
        ("2m", 2),
        ("2000u", 2),
        ("99999999n", 99),
    ];
    for (value, left) in cases {
        assert_eq!(granted(&layer, &[(GRPC, value)]).await, Some(left), "{value}");
    }
    assert_eq!(granted(&layer, &[]).await, Some(u64::MAX));
    assert_eq!(granted(&layer, &[(GRPC, "99999999H")]).await, Some(u64::MAX));
}

#[tokio::test(start_paused = true)]
async fn takes_the_smallest_of_all_headers() {
    let all = [(REQUEST, "400"), (GRPC, "300m"), (ENVOY, "200"), (CONNECT, "500"), (ENVOY, "250")];
    assert_eq!(granted(&five_seconds(), &all).await, Some(200));
}

#[tokio::test(start_paused = true)]
async fn zero_has_expired_except_in_envoys_header() {
    for header in [(REQUEST, "0"), (CONNECT, "0"), (GRPC, "0n")] {
        assert_eq!(granted(&five_seconds(), &[header]).await, None);
    }
    assert_eq!(granted(&five_seconds(), &[(ENVOY, "0")]).await, Some(5000));
}

#[tokio::test(start_paused = true)]
async fn a_malformed_value_is_ignored_and_counted() {
    let (listener, malformed) = listening(|kind| match *kind {
        EventKind::MalformedHeader { header, .. } => Some(header),
        _ => None,
    });
    let layer = five_seconds().listener(listener);
    let cases: [(_, &[&str]); 3] = [
        (TimeoutHeader::Request, &["", "+5", "-5", "1.5", "5ms", "0x10", "1e3", "5, 6", "５"]),
        (TimeoutHeader::Connect, &["00000000005"]),
        (TimeoutHeader::Grpc, &["", "5", "S", "5s", "1.5S", "123456789n", "+5S", "-5S", "5 S"]),
    ];
    for (header, values) in cases {
        for value in values {
            assert_eq!(granted(&layer, &[(header.as_str(), value)]).await, Some(5000), "{value:?}");
            assert_eq!(malformed.take(), [header]);
        }
    }
    assert_eq!(granted(&layer, &[(REQUEST, "soon"), (REQUEST, "70")]).await, Some(70));
}

#[tokio::test(start_paused = true)]
async fn reports_what_each_caller_allowed() {
    let (listener, arrivals) = listening(|kind| match *kind {
        EventKind::Arrived { allowed, .. } => Some(allowed),
        _ => None,
    });
    let layer = five_seconds().listener(listener);
    granted(&layer, &[(REQUEST, "9000")]).await;
    granted(&layer, &[]).await;
    assert_eq!(arrivals.take(), [Some(ms(9000)), None]);
}

#[tokio::test(start_paused = true)]
async fn trust_can_be_turned_off() {
    assert_eq!(granted(&five_seconds().ignore_callers(), &[(REQUEST, "0")]).await, Some(5000));
}

#[tokio::test(start_paused = true)]
async fn the_margin_comes_off_the_callers_time_only() {
    let layer = five_seconds().margin(ms(20));
    for (value, left) in [("100", Some(80)), ("21", Some(1)), ("20", None), ("5", None)] {
        assert_eq!(granted(&layer, &[(REQUEST, value)]).await, left);
    }
    assert_eq!(granted(&layer, &[]).await, Some(5000));
    assert_eq!(granted(&DeadlineLayer::unlimited().margin(ms(20)), &[]).await, Some(u64::MAX));
    assert_eq!(granted(&layer.margin(Duration::MAX), &[(REQUEST, "100")]).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_closure_picks_the_limit_of_each_request() {
    let layer = DeadlineLayer::per_call(|request: &Request, _| {
        (request.method() == "GET").then_some(ms(70))
    });
    let backend = Backend::ok();
    for request in [get(), post(), post().header(REQUEST, "900"), get().header(REQUEST, "900")] {
        call(&layer.layer(backend.clone()), request).await.unwrap();
    }
    assert_eq!(backend.seen(|seen| seen.left), [Some(70), None, Some(900), Some(70)]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_is_refused() {
    let layer = DeadlineLayer::new(Duration::ZERO);
    assert_eq!(answer(&layer.layer(Backend::ok()), get()).await, (0, 500));
    assert_eq!(layer.validate().unwrap_err().setting(), "limit");
    assert!(five_seconds().validate().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_overruns_or_is_never_ready_gets_504() {
    let backend = Backend::new([hang()]);
    let service = DeadlineLayer::new(ms(100)).layer(backend.clone());
    assert_eq!(answer(&service, get()).await, (100, 504));
    assert_eq!(answer(&service, get().with(status(200).after(100))).await, (100, 200));
    backend.set_ready(false);
    assert_eq!((answer(&service, get()).await, backend.running()), ((100, 504), 0));
}

/// The answer in one line, with its body.
async fn answer_to<S>(inner: S, request: Request) -> String
where
    S: tower::Service<Request, Response = Response, Error: Into<BoxError>> + Clone,
{
    let (head, body) = call(&five_seconds().layer(inner), request).await.unwrap().into_parts();
    let mut words = vec![head.status.as_str().to_owned()];
    for name in ["grpc-status", "retry-after", "grpc-retry-pushback-ms", "x-load-shed"] {
        words.extend(text(&head.headers, name).map(|value| format!("{name}={value}")));
    }
    if head.headers.contains_key("grpc-status") {
        assert_eq!(text(&head.headers, "content-type"), Some("application/grpc"));
    }
    words.push(String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap());
    words.join(" ").trim_end().to_owned()
}

async fn answers_to<S>(inner: S) -> [String; 2]
where
    S: tower::Service<Request, Response = Response, Error: Into<BoxError>> + Clone,
{
    [answer_to(inner.clone(), get()).await, answer_to(inner, grpc()).await]
}

#[tokio::test(start_paused = true)]
async fn answers_for_every_layer_inside_it() {
    let hung = || Backend::new([hang()]);
    let late = ["504", "200 grpc-status=4"];
    assert_eq!(answers_to(hung()).await, late);
    assert_eq!(answers_to(TimeoutLayer::new(ms(5)).layer(hung())).await, late);
    assert_eq!(answers_to(tower::timeout::Timeout::new(hung(), ms(5))).await, late);
    assert_eq!(answers_to(Backend::new([reset()])).await, ["500", "200 grpc-status=13"]);
    assert_eq!(answers_to(held_open().layer(hung())).await, ["503", "200 grpc-status=14"]);

    let open = Rig::new(breaker().consecutive_failures(1).open_for(ms(1001)));
    open.send(1, reset()).await;
    let unavailable = ["503 retry-after=2", "200 grpc-status=14 grpc-retry-pushback-ms=1001"];
    assert_eq!(answers_to(open.service.clone()).await, unavailable);
    assert_eq!(answers_to(service_fn(|_| call(&open.service, get()))).await, unavailable);

    let limited = RateLimitLayer::new(1, ms(3000)).layer(Backend::ok());
    call(&limited, get()).await.unwrap();
    let exhausted = ["429 retry-after=3", "200 grpc-status=8 grpc-retry-pushback-ms=3000"];
    assert_eq!(answers_to(limited).await, exhausted);

    let full = Backend::ok();
    full.set_ready(false);
    let shed = ["503 x-load-shed=true", "200 grpc-status=14 x-load-shed=true"];
    assert_eq!(answers_to(tower::load_shed::LoadShed::new(full)).await, shed);
}

#[tokio::test(start_paused = true)]
async fn a_handlers_server_error_at_expiry_becomes_504() {
    let cases = [
        (get(), status(500).after(4999), "500 reply 1"),
        (get(), status(500).after(5000), "504"),
        (get(), status(501).after(5000), "504"),
        (get(), status(504).after(5000), "504 reply 1"),
        (get(), status(404).after(5000), "404 reply 1"),
        (get(), status(429).after(5000), "429 reply 1"),
        (get(), grpc_status(13).code(429).after(5000), "429 grpc-status=13 reply 1"),
        (grpc(), grpc_status(13).after(4999), "200 grpc-status=13 reply 1"),
        (grpc(), grpc_status(13).after(5000), "200 grpc-status=4"),
        (grpc(), grpc_status(1).after(5000), "200 grpc-status=4"),
        (grpc(), grpc_status(8).after(5000), "200 grpc-status=8 reply 1"),
        (grpc(), grpc_status(5).after(5000), "200 grpc-status=5 reply 1"),
    ];
    for (request, reply, expected) in cases {
        assert_eq!(answer_to(Backend::new([reply]), request).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_signal_can_ride_in_the_request() {
    let backend = Backend::new([hang()]);
    call(&five_seconds().signal_extension().layer(backend.clone()), get()).await.unwrap();
    let reason =
        |seen: &Seen| seen.head.extensions.get().and_then(Signal::reason).unwrap().to_string();
    assert_eq!(backend.seen(reason), ["timed out after 5s (layer `deadline`)"]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_tiny_budget_does_not_count_against_a_dependency() {
    let seen = class_of(breaker(), async |layer| {
        let service = five_seconds().layer(layer.layer(Backend::new([hang()])));
        assert_eq!(answer(&service, get().header(REQUEST, "20")).await, (20, 504));
    });
    assert_eq!(seen.await, tower_curfew::Class::Neutral);
}
