//! `PropagateLayer`: the header that the next hop gets.

use std::time::Duration;

use tower::{Layer, ServiceBuilder};
use tower_curfew::{
    Deadline, Delivery, ErrorKind, LongStream, PropagateLayer, TimeoutHeader, TimeoutLayer,
};

use crate::cooperative::cancelled_after;
use crate::support::*;

const NANO: Duration = Duration::from_nanos(1);

/// The timeout headers that are sent with `left` to go, or why nothing is.
async fn sent(
    layer: PropagateLayer,
    request: Request,
    left: Duration,
) -> Result<String, ErrorKind> {
    let backend = Backend::ok();
    if let Err(error) =
        call(&layer.layer(backend.clone()), request.with(Deadline::after(left))).await
    {
        assert_eq!((error.delivery(), backend.calls()), (Delivery::NotSent, 0));
        return Err(error.kind());
    }
    let headers = backend.seen(|seen| seen.head.headers.clone()).remove(0);
    let timeouts = headers.iter().filter(|(name, _)| name.as_str().contains("timeout"));
    let lines = timeouts.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
    Ok(lines.collect::<Vec<_>>().join(", "))
}

fn plain() -> PropagateLayer {
    PropagateLayer::new()
}

#[tokio::test(start_paused = true)]
async fn writes_whole_milliseconds_rounded_down_and_never_zero() {
    assert_eq!(sent(plain(), get(), ms(251) - NANO).await.unwrap(), "x-request-timeout-ms: 250");
    assert_eq!(sent(plain(), get(), ms(1)).await.unwrap(), "x-request-timeout-ms: 1");
    for left in [ms(1) - NANO, Duration::ZERO] {
        assert_eq!(sent(plain(), get(), left).await, Err(ErrorKind::DeadlineExceeded));
    }
    assert_eq!(sent(plain(), get(), Duration::MAX).await.unwrap(), "");
}

#[tokio::test(start_paused = true)]
async fn grpc_gets_the_finest_unit_that_fits_in_eight_digits() {
    let cases = [
        (NANO, "1n"),
        (99_999_999 * NANO, "99999999n"),
        (100_000_001 * NANO, "100000u"),
        (ms(5000), "5000000u"),
        (ms(100_000), "100000m"),
        (ms(100_000_000), "100000S"),
        (ms(100_000_000_000), "1666666M"),
        (ms(6_000_000_000_000), "1666666H"),
    ];
    for (left, value) in cases {
        let layer = plain().header(TimeoutHeader::Envoy);
        assert_eq!(sent(layer, grpc(), left).await.unwrap(), format!("grpc-timeout: {value}"));
    }
    for (content_type, is_grpc) in
        [("application/grpc+proto", true), ("application/grpc-web", false)]
    {
        let header = sent(plain(), post().header("content-type", content_type), ms(5)).await;
        assert_eq!(header.unwrap().starts_with("grpc-timeout"), is_grpc);
    }
}

#[tokio::test(start_paused = true)]
async fn can_write_envoys_or_connects_header() {
    let envoy = sent(plain().header(TimeoutHeader::Envoy), get(), ms(70)).await;
    assert_eq!(envoy.unwrap(), "x-envoy-expected-rq-timeout-ms: 70");
    let connect = sent(plain().header(TimeoutHeader::Connect), get(), ms(99_000_000_000)).await;
    assert_eq!(connect.unwrap(), "connect-timeout-ms: 9999999999");
}

#[tokio::test(start_paused = true)]
async fn keeps_the_margin_back() {
    let keeping = |margin| sent(plain().margin(margin), get(), ms(100));
    assert_eq!(keeping(ms(30)).await.unwrap(), "x-request-timeout-ms: 70");
    for margin in [ms(100), Duration::MAX] {
        assert_eq!(keeping(margin).await, Err(ErrorKind::DeadlineExceeded));
    }
}

#[tokio::test(start_paused = true)]
async fn never_lengthens_a_header_that_is_there() {
    let cases: [(&[&str], _); 4] =
        [(&["99"], "99"), (&["101"], "100"), (&["soon"], "100"), (&["80", "60", "90"], "60")];
    for (values, expected) in cases {
        let request =
            values.iter().fold(get(), |request, v| request.header("x-request-timeout-ms", v));
        let header = sent(plain(), request, ms(100)).await.unwrap();
        assert_eq!(header, format!("x-request-timeout-ms: {expected}"));
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_gets_a_fresh_figure() {
    let backend = Backend::new([status(503).after(50)]);
    let stack = ServiceBuilder::new()
        .layer(TimeoutLayer::new(ms(1000)))
        .layer(retrying(3))
        .layer(TimeoutLayer::new(ms(800)))
        .layer(plain());
    call(&stack.service(backend.clone()), get()).await.unwrap();
    assert_eq!(backend.headers("x-request-timeout-ms"), ["800", "800", "700", "550"]);
}

#[tokio::test(start_paused = true)]
async fn strict_refuses_a_call_with_no_deadline() {
    let strict = || plain().strict();
    assert_eq!(sent(strict(), get(), Duration::MAX).await, Err(ErrorKind::MissingDeadline));
    assert!(sent(strict(), get(), ms(5)).await.is_ok());
    assert_eq!(sent(strict(), get().with(LongStream::new()), Duration::MAX).await.unwrap(), "");
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_passes_on_an_inherited_deadline_but_not_the_stacks_limits() {
    let backend = Backend::new([hang()]);
    let service = TimeoutLayer::new(ms(100)).layer(plain().layer(backend.clone()));
    let stream = || get().with(LongStream::new());
    assert_eq!(failure(&service, stream()).await.0, 100);
    assert_eq!(failure(&service, stream().within(9000)).await.0, 100);
    assert_eq!(backend.headers("x-request-timeout-ms"), ["", "9000"]);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_peers_timer_is_reported_as_the_deadline() {
    for reply in [grpc_status(1), reset()] {
        for (at, is_timeout) in [(88, false), (89, true)] {
            let service = plain().margin(ms(10)).layer(Backend::new([reply.clone().after(at)]));
            let outcome = call(&service, grpc().within(100)).await;
            assert_eq!(outcome.is_err_and(|error| error.is_timeout()), is_timeout, "at {at}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_drops_the_transports_call() {
    let service = plain().layer(Backend::new([hang()]));
    let (took, error) = failure(&service, get().with(cancelled_after(20))).await;
    assert_eq!(
        (took, error.kind(), error.delivery()),
        (20, ErrorKind::Cancelled, Delivery::Unknown)
    );
}

#[tokio::test(start_paused = true)]
async fn a_spawned_call_is_dropped_when_its_caller_leaves() {
    let backend = Backend::new([hang()]);
    let client = plain().layer(backend.clone());
    let handler = async { tower_curfew::spawn(async move { call(&client, get()).await }).await };
    abandon_after(20, Deadline::after(ms(5000)).scope(handler)).await;
    sleep(1).await;
    assert_eq!((backend.calls(), backend.running()), (1, 0));
}
