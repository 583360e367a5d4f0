use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_curfew::mode::FallbackValue;
use tower_curfew::{
    BoxError, BreakerState, CircuitBreakerLayer, Class, Deadline, DeadlineLayer, Delivery, Error,
    ErrorKind, FallbackInfo, FallbackLayer, RateLimitLayer, ReplayBody, ReplayLayer, RetryLayer,
    Signal, TimeoutLayer,
};

use crate::support::*;

async fn boxed_spare(_: FallbackInfo) -> Result<crate::contract::Response, BoxError> {
    sleep(ms(5)).await;
    Ok(http::Response::new(Full::from("spare").map_err(BoxError::from).boxed_unsync()))
}

contract!(keeps_the_contract, FallbackLayer::new(boxed_spare));
contract!(
    keeps_it_with_the_request,
    FallbackLayer::with_request(|_: crate::contract::Request, info| boxed_spare(info))
);

fn spare() -> FallbackLayer<FallbackValue<Response>> {
    FallbackLayer::value(Response::new("spare".into()))
}

/// The body that the caller gets, and when.
async fn answer<S>(service: S, request: Request) -> (String, u128)
where
    S: tower::Service<Request, Response = Response, Error = Error>,
{
    let (response, took) = timed(service.oneshot(request)).await;
    (text(response.unwrap()).await, took)
}

#[tokio::test(start_paused = true)]
async fn whatever_is_no_success_falls_back() {
    let shed = status(503).with(&[("x-load-shed", "true")]);
    for reply in [RESET, status(500), status(501), status(429), shed] {
        assert_eq!(answer(spare().layer(Dependency::new([reply])), get()).await.0, "spare");
    }
    for reply in [OK, status(404)] {
        assert_eq!(answer(spare().layer(Dependency::new([reply])), get()).await.0, "1");
    }
    let unavailable = Dependency::new([OK.with(&[("grpc-status", "14")])]);
    let call = request("POST", "/", &[("content-type", "application/grpc")]);
    assert_eq!(answer(spare().layer(unavailable), call).await.0, "spare");
}

#[tokio::test(start_paused = true)]
async fn a_rejection_falls_back() {
    let service = (spare(), RateLimitLayer::new(1, SECOND)).layer(Dependency::new([OK]));
    assert_eq!(answer(service.clone(), get()).await.0, "1");
    assert_eq!(answer(service, get()).await.0, "spare");
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_and_a_cancellation_are_not_hidden() {
    let service = (spare(), RateLimitLayer::new(0, SECOND)).layer(Dependency::new([OK]));
    assert_eq!(service.oneshot(get()).await.unwrap_err().kind(), ErrorKind::InvalidSetting);

    let (mut request, signal) = (get(), Signal::new());
    request.extensions_mut().insert(signal.clone());
    signal.cancel();
    let error = spare().layer(Dependency::new([OK])).oneshot(request).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn a_classifier_chooses_the_outcomes() {
    let layer = spare().classify(|outcome: Result<&Response, &Error>| {
        match outcome.ok()?.status().as_u16() {
            404 => Some(Class::Failure),
            503 => Some(Class::Neutral),
            _ => None,
        }
    });
    for (reply, body) in [(status(404), "spare"), (status(503), "1"), (RESET, "spare")] {
        assert_eq!(answer(layer.layer(Dependency::new([reply])), get()).await.0, body);
    }
}

#[tokio::test(start_paused = true)]
async fn with_too_little_time_the_call_is_not_sent() {
    let (dependency, events) = (Dependency::new([OK]), Events::default());
    let service = spare().skip_below(ms(200)).listener(events.clone()).layer(dependency.clone());
    assert_eq!(answer(service.clone(), get_within(ms(199))).await, ("spare".into(), 0));
    assert_eq!(answer(service.clone(), get_within(ms(200))).await.0, "1");
    assert_eq!(answer(service, get()).await.0, "2");
    assert_eq!(events.all(), ["FellBack { skipped: true }"]);

    for reserve in [ms(300), Duration::MAX] {
        let service = spare().reserve(reserve).layer(dependency.clone());
        assert_eq!(answer(service, get_within(ms(300))).await, ("spare".into(), 0));
    }
    assert_eq!(dependency.calls().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_tenth_is_reserved_and_at_most_100_ms() {
    for (limit, cut) in [(200, 180), (5000, 4900)] {
        let dependency = Dependency::new([HANG]);
        let service = (TimeoutLayer::new(ms(limit)), spare()).layer(dependency.clone());
        assert_eq!(answer(service, get()).await, ("spare".into(), cut.into()));
        assert_eq!(dependency.in_flight(), 0);
        let call = &dependency.calls()[0];
        assert_eq!(call.left, Some(ms(cut)));
        assert!(call.signal.reason().unwrap().is_timeout());
    }
}

#[tokio::test(start_paused = true)]
async fn the_fallback_runs_in_the_reserved_time() {
    let layer = FallbackLayer::new(|info| async move {
        assert!(info.error().unwrap().is_timeout() && !info.was_skipped());
        assert_eq!(Deadline::current().unwrap().remaining(), ms(300));
        sleep(ms(250)).await;
        assert!(!Signal::current().is_fired());
        Ok(Response::new("spare".into()))
    });
    let stack = (TimeoutLayer::new(SECOND), layer.reserve(ms(300)), TimeoutLayer::new(9 * SECOND));
    assert_eq!(answer(stack.layer(Dependency::new([HANG])), get()).await, ("spare".into(), 950));
}

#[tokio::test(start_paused = true)]
async fn the_earlier_deadline_crosses_a_buffer() {
    let dependency = Dependency::new([HANG]);
    let service = ServiceBuilder::new()
        .layer(spare().reserve(ms(300)))
        .buffer(1)
        .layer(TimeoutLayer::new(9 * SECOND))
        .service(dependency.clone());
    assert_eq!(answer(service, get_within(SECOND)).await, ("spare".into(), 700));
    assert_eq!(dependency.calls()[0].left, Some(ms(700)));
}

#[tokio::test(start_paused = true)]
async fn a_slow_fallback_is_cut_at_the_deadline() {
    let layer = FallbackLayer::new(|_| std::future::pending::<Result<Response, BoxError>>());
    let (error, took) =
        timed(layer.layer(Dependency::new([RESET])).oneshot(get_within(SECOND))).await;
    assert_eq!((error.unwrap_err().kind(), took), (ErrorKind::DeadlineExceeded, 1000));
}

#[tokio::test(start_paused = true)]
async fn after_the_deadline_a_value_answers_but_no_closure_starts() {
    let service = spare().reserve(Duration::ZERO).layer(Dependency::new([HANG]));
    assert_eq!(answer(service, get_within(SECOND)).await, ("spare".into(), 1000));

    let service = spare().layer(Dependency::new([OK]));
    assert_eq!(answer(service, get_within(Duration::ZERO)).await, ("spare".into(), 0));

    let closure = FallbackLayer::new(|_| async { Ok(Response::default()) }).reserve(Duration::ZERO);
    for left in [SECOND, Duration::ZERO] {
        let error = closure.layer(Dependency::new([HANG])).oneshot(get_within(left)).await;
        assert_eq!(error.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
    }
}

#[tokio::test(start_paused = true)]
async fn the_closure_gets_the_request_and_the_status() {
    let layer = FallbackLayer::with_request(|request: Request, info| async move {
        Ok(Response::new(format!("{} {:?}", request.uri(), info.status()).into()))
    });
    let service = layer.layer(Dependency::new([status(502)]));
    assert_eq!(answer(service, request("GET", "/stock", &[])).await.0, "/stock Some(502)");
}

#[tokio::test(start_paused = true)]
async fn the_closure_can_read_a_streamed_body_after_retries() {
    type Upload = http::Request<ReplayBody<Full<Bytes>>>;
    let echo = FallbackLayer::with_request(|upload: Upload, _| async {
        Ok(Response::new(upload.into_body().collect().await?.to_bytes().into()))
    });
    let refusing = service_fn(|_: Upload| async { Err::<Response, _>("refused") });
    let service = (ReplayLayer::new(100), echo, RetryLayer::new(1)).layer(refusing);
    let upload = request("PUT", "/", &[]).map(|_| "unread".into());
    assert_eq!(answer(service, upload).await.0, "unread");
}

#[tokio::test(start_paused = true)]
async fn a_fallback_can_pass_the_error_on() {
    let layer = FallbackLayer::new(|info| async { Err(info.into_error().unwrap().into()) });
    let service = (layer, RateLimitLayer::new(1, SECOND)).layer(Dependency::new([OK]));
    service.clone().oneshot(get()).await.unwrap();
    let error = service.oneshot(get()).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::RateLimited, Delivery::NotSent));
}

#[tokio::test(start_paused = true)]
async fn a_failed_fallback_does_not_call_a_sent_write_unsent() {
    let layer = FallbackLayer::new(|_| async { Err(Error::new("no", Delivery::NotSent).into()) });
    let dependency = Dependency::new([RESET]);
    let service = (RetryLayer::new(3), layer).layer(dependency.clone());
    let error = service.oneshot(request("POST", "/", &[])).await.unwrap_err();
    assert_eq!((error.delivery(), dependency.calls().len()), (Delivery::Unknown, 1));
}

#[tokio::test(start_paused = true)]
async fn a_failed_fallback_does_not_hide_a_nested_write_from_a_retry() {
    let work = service_fn(|(): ()| async { Err::<(), _>(write_of_unknown_outcome().await) });
    let stack = (RetryLayer::new(3), FallbackLayer::new(|_| async { Err("down too".into()) }));
    assert_eq!(stack.layer(work).oneshot(()).await.unwrap_err().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hang_still_opens_a_breaker_inside() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    let service =
        (TimeoutLayer::new(ms(500)), spare(), breaker.clone()).layer(Dependency::new([HANG]));
    assert_eq!(answer(service, get()).await, ("spare".into(), 450));
    assert_eq!(breaker.handle().state(), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn under_a_cooperative_timeout_the_call_cleans_up_first() {
    let cleaned = Arc::new(AtomicBool::new(false));
    let work = service_fn(|(): ()| async {
        Signal::current().fired().await;
        sleep(ms(20)).await;
        cleaned.store(true, Ordering::Relaxed);
        Err::<u8, _>("stopped")
    });
    let stack = (TimeoutLayer::new(SECOND).cooperative(), FallbackLayer::value(7_u8));
    let (value, took) = timed(stack.layer(work).oneshot(())).await;
    assert_eq!((value.unwrap(), took, cleaned.load(Ordering::Relaxed)), (7, 920, true));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_fell_back_leaves_no_give_up_mark() {
    for falls_back in [true, false] {
        let handler = service_fn(move |_: Request| async move {
            let client = RetryLayer::new(1).layer(Dependency::new([status(503)]));
            let _ = match falls_back {
                true => spare().layer(client).oneshot(get()).await,
                false => client.oneshot(get()).await,
            };
            Ok::<_, Infallible>(http::Response::builder().status(503).body(String::new()).unwrap())
        });
        let incoming = request("GET", "/", &[("x-request-timeout-ms", "5000")]);
        let response =
            DeadlineLayer::new(9 * SECOND).layer(handler).oneshot(incoming).await.unwrap();
        assert_eq!(response.headers().contains_key("x-should-retry"), !falls_back);
    }
}
