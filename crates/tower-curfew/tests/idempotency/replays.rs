//! What a repeated request is answered.

use std::sync::mpsc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderMap, HeaderValue, Method};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_curfew::{BoxError, Event, EventKind, IdempotencyBody, LongStream};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn status_headers_body_and_trailers_are_replayed() {
    let (server, runs) = answering(layer(), |_| {
        let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), HeaderValue::from(7))]);
        let mut response =
            streaming(vec![data("an "), data("order"), Ok(Frame::trailers(trailers))]);
        *response.status_mut() = http::StatusCode::CREATED;
        for (name, value) in [("link", "a"), ("link", "b"), ("connection", "close")] {
            response.headers_mut().append(name, HeaderValue::from_static(value));
        }
        response
    });
    for (mark, connection) in [("", "close"), ("replayed", "")] {
        let reply = send(&server, post("k")).await;
        assert_eq!((reply.summary(), &*reply.body), ((201, mark), "an order"));
        assert_eq!(Vec::from_iter(reply.headers.get_all("link")), ["a", "b"]);
        assert_eq!(reply.header("connection"), connection);
        assert_eq!(reply.trailers.unwrap()["sum"], "7");
    }
    assert_eq!(runs.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn errors_are_replayed_and_a_server_error_says_not_to_retry() {
    for (status, should_retry) in [(400, ""), (409, ""), (500, "false"), (503, "false")] {
        let (server, _) = answering(layer(), move |_| respond(status, "no"));
        assert_eq!(send(&server, post("k")).await.header("x-should-retry"), "");
        let reply = send(&server, post("k")).await;
        assert_eq!(reply.summary(), (status, "replayed"));
        assert_eq!(reply.header("x-should-retry"), should_retry);
    }
}

#[tokio::test(start_paused = true)]
async fn of_many_at_once_one_runs_and_the_rest_get_a_marked_conflict() {
    let (server, runs) = orders(layer(), SECOND);
    let replies = join_all((0..50).map(|_| send(&server, post("k")))).await;
    let is_waiting = |reply: &&Reply| {
        reply.summary() == (409, "in-progress") && reply.header("retry-after") == "1"
    };
    assert_eq!((replies.iter().filter(is_waiting).count(), runs.get()), (49, 1));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_rounded_up_or_left_out() {
    for (wait, header) in
        [(Duration::ZERO, ""), (SECOND * 3 / 2, "2"), (Duration::MAX, "2147483647")]
    {
        let (server, _) = orders(layer().retry_after(wait), SECOND);
        let (_, second) = tokio::join!(biased; send(&server, post("k")), send(&server, post("k")));
        assert_eq!((second.status, second.header("retry-after")), (409, header));
    }
}

#[tokio::test(start_paused = true)]
async fn another_method_uri_or_body_is_refused_during_and_after_the_first_call() {
    let (server, runs) = orders(layer(), SECOND);
    let changes: [fn(&mut Request); 4] = [
        |request| *request.method_mut() = Method::PATCH,
        |request| *request.uri_mut() = "/refunds".parse().unwrap(),
        |request| *request.uri_mut() = "/orders?twice".parse().unwrap(),
        |request| *request.body_mut() = "another order".into(),
    ];
    let send_changed = async || {
        for change in changes {
            let mut request = post("k");
            change(&mut request);
            assert_eq!(send(&server, request).await.status, 422);
        }
    };
    tokio::join!(biased; send(&server, post("k")), send_changed());
    send_changed().await;

    let mut elsewhere = with_header(post("k"), "x-request-timeout-ms", "900");
    *elsewhere.uri_mut() = "http://second-instance/orders".parse().unwrap();
    assert_eq!(send(&server, elsewhere).await.summary(), (201, "replayed"));
    assert_eq!(runs.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_record_lives_for_its_ttl_from_the_end_of_the_request() {
    let (server, _) = orders(layer(), 2 * DAY);
    let late_repeat = async {
        sleep(DAY + SECOND).await;
        send(&server, post("k")).await
    };
    assert_eq!(tokio::join!(send(&server, post("k")), late_repeat).1.status, 409);
    sleep(DAY - SECOND).await;
    assert_eq!(send(&server, post("k")).await.body, "order 1");
    sleep(SECOND).await;
    assert_eq!(send(&server, post("k")).await.body, "order 2");
}

#[tokio::test(start_paused = true)]
async fn the_longest_settings_work_and_zero_is_refused() {
    let longest = layer().ttl(Duration::MAX).lease(Duration::MAX).store_timeout(Duration::MAX);
    let longest = longest.max_request_body(usize::MAX).max_response_body(usize::MAX);
    let (server, _) = orders(longest, SECOND);
    send(&server, post("k")).await;
    assert_eq!(send(&server, post("k")).await.summary(), (201, "replayed"));

    let refused = layer().ttl(Duration::ZERO);
    assert_eq!(refused.clone().validate().unwrap_err().to_string(), "`ttl` must be above zero");
    let (server, runs) = orders(refused, SECOND);
    assert_eq!((send(&server, post("k")).await.status, runs.get()), (500, 0));
}

#[tokio::test(start_paused = true)]
async fn the_handler_gets_the_whole_request_body_up_to_the_limit() {
    let echo = service_fn(async |request: http::Request<IdempotencyBody<_>>| {
        Ok::<_, BoxError>(http::Response::new(request.into_body()))
    });
    let server = layer().max_request_body(4).layer(echo);
    let streamed = |frames| post("k").map(|_| streaming(frames).into_body());

    assert_eq!(send(&server, streamed(vec![data("ab"), data("cde")])).await.status, 413);
    assert_eq!(send(&server, streamed(vec![data("ab"), Err("cut".into())])).await.status, 400);
    assert_eq!(send(&server, streamed(vec![data("ab"), data("cd")])).await.body, "abcd");
    let in_other_frames = send(&server, streamed(vec![data("a"), data("bcd")])).await;
    assert_eq!(in_other_frames.summary(), (200, "replayed"));

    let mut keyless = streamed(vec![data("ab"), data("cde")]);
    keyless.headers_mut().remove("idempotency-key");
    assert_eq!(send(&server, keyless).await.body, "abcde");
}

#[tokio::test(start_paused = true)]
async fn a_response_over_the_limit_arrives_whole_and_is_not_made_again() {
    let answers: [fn(usize) -> Response; 2] =
        [|_| respond(200, "abcdef"), |_| streaming(vec![data("abc"), data("de"), data("f")])];
    for answer in answers {
        for (limit, repeat) in [(4, (500, "response-not-kept")), (6, (200, "replayed"))] {
            let (server, runs) = answering(layer().max_response_body(limit), answer);
            assert_eq!(send(&server, post("k")).await.body, "abcdef");
            assert_eq!((send(&server, post("k")).await.summary(), runs.get()), (repeat, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_not_held_back() {
    let marks: [fn(&mut Response); 2] = [
        |response| _ = response.extensions_mut().insert(LongStream::new()),
        |response| {
            let events = HeaderValue::from_static("Text/Event-Stream; charset=utf-8");
            response.headers_mut().insert("content-type", events);
        },
    ];
    for mark in marks {
        let (server, _) = answering(layer(), move |_| {
            let endless = http_body_util::StreamBody::new(futures_util::stream::pending());
            let mut response = Response::new(endless.boxed_unsync());
            mark(&mut response);
            response
        });
        let head = tokio::time::timeout(SECOND, server.clone().oneshot(post("k"))).await;
        assert_eq!(head.unwrap().unwrap().status(), 200);
        assert_eq!(send(&server, post("k")).await.summary(), (500, "response-not-kept"));
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_calls_get_grpc_statuses() {
    let (server, _) = orders(layer(), 2 * SECOND);
    let (_, running) =
        tokio::join!(biased; leave(&server, grpc("k"), SECOND), send(&server, grpc("k")));
    assert_eq!((running.summary(), running.header("grpc-status")), ((200, "in-progress"), "10"));
    assert_eq!(running.header("grpc-retry-pushback-ms"), "1000");

    let abandoned = send(&server, grpc("k")).await;
    assert_eq!(abandoned.header("grpc-status"), "2");
    assert_eq!(abandoned.header("grpc-retry-pushback-ms"), "-1");
    assert_eq!(send(&server, grpc("")).await.header("grpc-status"), "3");
}

#[tokio::test(start_paused = true)]
async fn a_listener_hears_of_every_answer_that_is_not_the_handlers() {
    let (answers, heard) = mpsc::channel();
    let listener = move |event: &Event<'_>| {
        if let EventKind::KeyAnswered { answer, .. } = *event.kind() {
            answers.send(answer.as_str()).unwrap();
        }
    };
    let (server, _) = orders(layer().listener(listener), SECOND);
    tokio::join!(send(&server, post("k")), send(&server, post("k")));
    send(&server, post("k")).await;
    send(&server, post("k").map(|_| "another order".into())).await;
    send(&server, post("")).await;
    let expected = ["in_progress", "replayed", "other_payload", "bad_key"];
    assert_eq!(Vec::from_iter(heard.try_iter()), expected);
}
