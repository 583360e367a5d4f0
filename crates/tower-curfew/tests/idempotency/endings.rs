//! Which endings free the key, and which must not.

use std::time::Duration;

use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_curfew::{
    BoxError, CircuitBreakerLayer, Deadline, DeadlineLayer, Delivery, Error, execute,
};

use crate::support::*;

const UNKNOWN: (u16, &str) = (500, "outcome-unknown");

fn delivered(status: u16, delivery: Delivery) -> Response {
    let mut response = respond(status, "");
    response.extensions_mut().insert(delivery);
    response
}

async fn open_breaker() -> CircuitBreakerLayer {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1).open_for(DAY);
    let failing = service_fn(async |()| Err::<(), BoxError>("down".into()));
    breaker.layer(failing).oneshot(()).await.unwrap_err();
    breaker
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_caller_left_is_of_unknown_outcome_until_it_expires() {
    let (server, runs) = orders(layer(), 2 * SECOND);
    leave(&server, post("k"), SECOND).await;
    sleep(DAY - SECOND).await;
    let reply = send(&server, post("k")).await;
    assert_eq!((reply.summary(), reply.header("x-should-retry")), (UNKNOWN, "false"));
    assert_eq!(runs.get(), 1);
    sleep(SECOND).await;
    assert_eq!(send(&server, post("k")).await.body, "order 2");
}

#[tokio::test(start_paused = true)]
async fn a_deadline_leaves_the_outcome_unknown_from_either_side() {
    let (slow, runs) = handler(|_| std::future::pending());
    let outside = DeadlineLayer::new(SECOND).layer(layer().layer(slow.clone()));
    assert_eq!(send(&outside, post("k")).await.status, 504);
    assert_eq!(send(&outside, post("k")).await.summary(), UNKNOWN);

    let inside = layer().layer(DeadlineLayer::new(SECOND).layer(slow));
    assert_eq!(send(&inside, post("k")).await.status, 504);
    assert_eq!(send(&inside, post("k")).await.summary(), UNKNOWN);
    assert_eq!(runs.get(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_408_may_follow_work() {
    let (server, _) = answering(layer(), |_| respond(408, ""));
    send(&server, post("k")).await;
    assert_eq!(send(&server, post("k")).await.summary(), UNKNOWN);
}

#[tokio::test(start_paused = true)]
async fn a_panic_leaves_the_outcome_unknown() {
    let (server, _) = answering(layer(), |_| panic!("the handler's own"));
    assert!(tokio::spawn(server.clone().oneshot(post("k"))).await.unwrap_err().is_panic());
    assert_eq!(send(&server, post("k")).await.summary(), UNKNOWN);
}

#[tokio::test(start_paused = true)]
async fn a_failed_body_reaches_the_caller_as_an_error() {
    let (server, _) = answering(layer(), |_| streaming(vec![data("half"), Err("cut".into())]));
    let response = server.clone().oneshot(post("k")).await.unwrap();
    assert_eq!(response.into_body().collect().await.unwrap_err().to_string(), "cut");
    assert_eq!(send(&server, post("k")).await.summary(), UNKNOWN);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_not_stored() {
    let rejections: [fn() -> Response; 6] = [
        || respond(401, ""),
        || respond(403, ""),
        || respond(429, ""),
        || marked(200, "grpc-status", "16"),
        || delivered(400, Delivery::NotSent),
        || delivered(500, Delivery::RolledBack),
    ];
    for rejection in rejections {
        let answer = move |run| if run == 1 { rejection() } else { respond(201, "") };
        let (server, _) = answering(layer(), answer);
        let first = send(&server, post("k")).await;
        assert_eq!(send(&server, post("k")).await.summary(), (201, ""), "after {first:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_say_that_a_rejection_followed_work() {
    let (server, _) = answering(layer(), |_| delivered(429, Delivery::Unknown));
    send(&server, post("k")).await;
    assert_eq!(send(&server, post("k")).await.summary(), (429, "replayed"));
}

#[tokio::test(start_paused = true)]
async fn a_rejection_by_a_layer_inside_is_not_stored() {
    let (shared, breaker) = (layer(), open_breaker().await);
    let (created, _) = handler(async |_| Ok(respond(201, "")));
    let guarded = breaker.layer(created.clone());
    assert_eq!(send(&shared.layer(guarded.clone()), post("k")).await.summary(), (503, ""));
    let answered = ServiceBuilder::new().layer(&shared).layer(DeadlineLayer::new(SECOND));
    assert_eq!(send(&answered.service(guarded), post("k")).await.summary(), (503, ""));
    assert_eq!(send(&shared.layer(created), post("k")).await.summary(), (201, ""));
}

#[tokio::test(start_paused = true)]
async fn a_rejection_of_the_handlers_own_call_proves_nothing() {
    let breaker = open_breaker().await;
    let (handler, runs) = handler(move |run| {
        let breaker = breaker.clone();
        async move {
            match run {
                1 => execute(&breaker, |_| async { Ok::<_, BoxError>(()) }).await?,
                2 => Deadline::after(SECOND).check(DAY)?,
                3 => Err(Error::new("no connection", Delivery::NotSent))?,
                _ => Err(std::io::Error::from(std::io::ErrorKind::ConnectionRefused))?,
            }
            Ok(respond(201, ""))
        }
    });
    let server = layer().layer(handler);
    for key in ["1", "2", "3", "4"] {
        assert!(send(&server, post(key)).await.status >= 500);
        assert_eq!(send(&server, post(key)).await.summary(), UNKNOWN, "case {key}");
    }
    assert_eq!(runs.get(), 4);
}

#[cfg(feature = "axum-0_8")]
#[tokio::test(start_paused = true)]
async fn a_shed_that_a_handler_passes_on_with_a_question_mark_is_stored() {
    use axum_core::response::IntoResponse;

    let (server, _) = answering(layer(), |_| {
        let shed = Error::new(tower::load_shed::error::Overloaded::new(), Delivery::NotSent);
        shed.into_response().map(|body| body.map_err(BoxError::from).boxed_unsync())
    });
    assert_eq!(send(&server, post("k")).await.header("x-load-shed"), "true");
    assert_eq!(send(&server, post("k")).await.summary(), (503, "replayed"));
}

#[tokio::test(start_paused = true)]
async fn an_expired_request_takes_no_key() {
    let (server, _) = orders(layer(), SECOND);
    let mut expired = post("k");
    expired.extensions_mut().insert(Deadline::after(Duration::ZERO));
    assert_eq!(send(&server, expired).await.status, 504);
    assert_eq!(send(&server, post("k")).await.body, "order 1");
}

#[tokio::test(start_paused = true)]
async fn the_give_up_mark_passes_through() {
    let (handler, _) = handler(async |_| {
        let failing = |_| async { Err::<(), BoxError>("down".into()) };
        execute(&tower_curfew::RetryLayer::new(1), failing).await.unwrap_err();
        Ok(respond(503, ""))
    });
    let server = DeadlineLayer::new(DAY).layer(layer().layer(handler));
    let reply = send(&server, with_header(post("k"), "x-request-timeout-ms", "9000")).await;
    assert_eq!((reply.status, reply.header("x-should-retry")), (503, "false"));
}

#[tokio::test(start_paused = true)]
async fn another_servers_shed_that_a_handler_passes_on_frees_no_key() {
    let (server, runs) = answering(layer(), |_| marked(503, "x-load-shed", "true"));
    send(&server, post("k")).await;
    assert_eq!((send(&server, post("k")).await.summary(), runs.get()), ((503, "replayed"), 1));
}
