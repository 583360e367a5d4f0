//! `cover_body()` on the timeout, the breaker and `DeadlineLayer`.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::Body;
use http_body_util::BodyExt;
use tower::util::ServiceFn;
use tower::{Layer, Service, service_fn};
use tower_curfew::Class::{Failure, Neutral, Success};
use tower_curfew::{Class, DeadlineLayer, ErrorKind, LongStream, Reason, Signal, TimeoutLayer};

use crate::breaker::{breaker, class_of};
use crate::streams::Piece::{Break, Trailer, Wait};
use crate::streams::{Piece, Scripted, data, read};
use crate::support::*;

type Streaming =
    ServiceFn<fn(Request) -> BoxFuture<'static, Result<http::Response<Scripted>, Infallible>>>;

/// Answers after 900 ms with the head and the pieces in the request's extensions.
fn streaming() -> Streaming {
    service_fn(|mut request| {
        let extensions = request.extensions_mut();
        let head: http::Response<()> = extensions.remove().unwrap_or_default();
        let pieces = extensions.remove().unwrap_or_else(drip);
        sleep(900).map(|()| Ok(head.map(|()| Scripted::new(pieces)))).boxed()
    })
}

fn drip() -> Vec<Piece> {
    vec![data("a"), Wait(300), data("b"), Wait(300), data("c"), Trailer("sum", "3")]
}

const WHOLE: &str = "abc[sum: 3]";

async fn body_of<S, B>(service: &S, request: Request) -> B
where
    S: Service<Request, Response = http::Response<B>, Error: std::fmt::Debug> + Clone,
{
    call(service, request).await.unwrap().into_body()
}

/// When the body ended, counted from the call, and what it held.
async fn fetch<S, B>(service: &S, request: Request) -> (u64, String)
where
    S: Service<Request, Response = http::Response<B>, Error: std::fmt::Debug> + Clone,
    B: Body<Data = Bytes>,
{
    let (took, text) = read(body_of(service, request).await).await;
    (900 + took, text)
}

#[tokio::test(start_paused = true)]
async fn plain_layers_stop_at_the_head() {
    let whole = (1500, WHOLE.to_owned());
    assert_eq!(fetch(&TimeoutLayer::new(ms(1000)).layer(streaming()), get()).await, whole);
    let server = DeadlineLayer::new(ms(1000)).layer(streaming());
    assert_eq!(fetch(&server, get().header("x-request-timeout-ms", "950")).await, whole);
}

#[tokio::test(start_paused = true)]
async fn a_cut_body_ends_in_an_error_at_the_deadline() {
    for (limit, took, text) in [(1000, 1000, "a!"), (1499, 1499, "ab!"), (1500, 1500, WHOLE)] {
        let client = TimeoutLayer::new(ms(limit)).cover_body().layer(streaming());
        let server = DeadlineLayer::new(ms(limit)).cover_body().layer(streaming());
        assert_eq!(fetch(&client, get()).await, (took, text.to_owned()));
        assert_eq!(fetch(&server, get()).await, (took, text.to_owned()));
    }
    let unlimited = TimeoutLayer::unlimited().cover_body().layer(streaming());
    assert_eq!(fetch(&unlimited, get()).await.1, WHOLE);
    assert_eq!(fetch(&unlimited, get().with(vec![data("a"), Break])).await.1, "a!");
}

#[tokio::test(start_paused = true)]
async fn the_cut_awaits_the_hook_and_never_looks_like_a_clean_end() {
    let layer = TimeoutLayer::new(ms(1000)).cover_body().on_timeout_async(|_| sleep(50));
    let mut body = body_of(&layer.layer(streaming()), get().with(vec![Wait(500)])).await;
    abandon_after(120, body.frame()).await;
    assert_eq!((body.is_end_stream(), body.size_hint().exact()), (false, None));
    let (took, frame) = timed(body.frame()).await;
    let error = frame.unwrap().unwrap_err();
    assert_eq!((took, error.kind(), error.limit()), (30, ErrorKind::Timeout, Some(ms(1000))));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_comes_back_late_is_cut_though_data_is_ready() {
    let service = TimeoutLayer::new(ms(1000)).cover_body().layer(streaming());
    for (stall, text) in [(100, "ab"), (101, "!")] {
        let body = body_of(&service, get().with(vec![data("a"), data("b")])).await;
        sleep(stall).await;
        assert_eq!(read(body).await.1, text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_stream_is_cut_with_trailers() {
    let client = TimeoutLayer::new(ms(1000)).cover_body().layer(streaming());
    assert_eq!(fetch(&client, grpc()).await, (1000, "a[grpc-status: 4]".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn on_grpc_the_callers_deadline_covers_the_stream_and_the_servers_limit_the_head() {
    let allowing = |value| grpc().header("grpc-timeout", value);
    let server = DeadlineLayer::new(ms(1000)).layer(streaming());
    assert_eq!(fetch(&server, grpc()).await.1, WHOLE);
    assert_eq!(fetch(&server, allowing("2S")).await.1, WHOLE);
    assert_eq!(fetch(&server, allowing("950m")).await, (950, "a[grpc-status: 4]".to_owned()));
    let cut_at_1300 = (1300, "ab[grpc-status: 4]".to_owned());
    assert_eq!(fetch(&server, allowing("1300m")).await, cut_at_1300);

    let covering = DeadlineLayer::new(ms(1000)).cover_body().layer(streaming());
    assert_eq!(fetch(&covering, allowing("1300m")).await.0, 1000);
    assert_eq!(fetch(&covering, allowing("1300m").with(LongStream::new())).await, cut_at_1300);
}

#[tokio::test(start_paused = true)]
async fn upgrades_event_streams_and_long_streams_go_on() {
    let head = http::Response::builder;
    let requests = || {
        let heads = [
            head().status(101),
            head().header("content-type", "Text/Event-Stream; charset=utf-8"),
            head().extension(LongStream::new()),
        ];
        let by_head = heads.into_iter().map(|head| get().with(head.body(()).unwrap()));
        by_head.chain([get().with(LongStream::new())])
    };
    let client = TimeoutLayer::new(ms(1000)).cover_body().layer(streaming());
    let server = DeadlineLayer::new(ms(1000)).cover_body().layer(streaming());
    for (to_client, to_server) in requests().zip(requests()) {
        assert_eq!(fetch(&client, to_client).await.1, WHOLE);
        assert_eq!(fetch(&server, to_server).await.1, WHOLE);
    }
}

#[tokio::test(start_paused = true)]
async fn the_signal_follows_the_body_even_when_the_reader_has_stalled() {
    let (signals, noting) = Notes::pair();
    let handler = service_fn(|request| {
        noting.add(Signal::current());
        streaming().call(request)
    });
    let server = DeadlineLayer::new(ms(1000)).layer(handler);
    let request = || grpc().header("grpc-timeout", "2S");

    let stalled = body_of(&server, request()).await;
    let (took, reason) = timed(signals.take()[0].fired()).await;
    assert!(matches!(reason, Reason::Timeout(info) if info.limit() == ms(2000)));
    sleep(1).await;
    assert_eq!((took, read(stalled).await.1.as_str()), (1100, "[grpc-status: 4]"));

    drop(body_of(&server, request()).await);
    assert!(matches!(signals.take()[0].reason(), Some(Reason::CallerLeft)));

    assert_eq!(fetch(&server, request()).await.1, WHOLE);
    abandon_after(5000, signals.take()[0].fired()).await;
    let _unwatched = body_of(&server, get()).await;
    abandon_after(5000, signals.take()[0].fired()).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stops_at_the_promised_length_has_not_left() {
    let (signals, noting) = Notes::pair();
    let handler = service_fn(async |is_hinted: bool| {
        noting.add(Signal::current());
        let (head, body) = (http::Response::builder(), Scripted::new([data("ab"), data("c")]));
        match is_hinted {
            true => head.body(body.of_length(3)),
            false => head.header("content-length", 3).body(body),
        }
    });
    let service = TimeoutLayer::new(ms(1000)).cover_body().layer(handler);
    for (is_hinted, frames) in [(true, 1), (true, 2), (false, 1), (false, 2)] {
        let mut body = call(&service, is_hinted).await.unwrap().into_body();
        for _ in 0..frames {
            body.frame().await.unwrap().unwrap();
        }
        drop(body);
        sleep(5000).await;
        assert_eq!(signals.take()[0].is_fired(), frames == 1, "{is_hinted}, {frames}");
    }
}

#[tokio::test(start_paused = true)]
async fn wrappers_keep_the_size_hint_the_end_and_the_trailers() {
    let inner = service_fn(|_: Request| async {
        let body = Scripted::new([data("abc"), Trailer("sum", "3")]).of_length(3);
        Ok::<_, Infallible>(http::Response::new(body))
    });
    let guarded = breaker().cover_body().layer(inner);
    let limited = TimeoutLayer::default().cover_body().layer(guarded);
    let mut body = body_of(&DeadlineLayer::default().cover_body().layer(limited), get()).await;
    assert_eq!(body.size_hint().exact(), Some(3));
    body.frame().await.unwrap().unwrap();
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(0), false));
    assert_eq!(read(body).await.1, "[sum: 3]");

    let own_answer = body_of(&DeadlineLayer::default().layer(Backend::new([reset()])), get()).await;
    assert_eq!((own_answer.size_hint().exact(), own_answer.is_end_stream()), (Some(0), true));
}

async fn class_of_body(request: Request, pieces: Vec<Piece>) -> Class {
    class_of(breaker(), async |layer| {
        let guarded = layer.cover_body().layer(streaming());
        fetch(&TimeoutLayer::unlimited().cover_body().layer(guarded), request.with(pieces)).await;
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn a_breaker_judges_by_the_end_of_the_body() {
    assert_eq!(class_of_body(get(), drip()).await, Success);
    assert_eq!(class_of_body(get(), vec![data("a")]).await, Success);
    assert_eq!(class_of_body(get(), vec![data("a"), Break]).await, Failure);
    assert_eq!(class_of_body(get().with(LongStream::new()), vec![Break]).await, Success);
    for (code, class) in
        [("0", Success), ("5", Success), ("14", Failure), ("4", Failure), ("8", Neutral)]
    {
        assert_eq!(
            class_of_body(grpc(), vec![data("a"), Trailer("grpc-status", code)]).await,
            class
        );
    }
    let head_only = class_of(breaker(), async |layer| {
        fetch(&layer.layer(streaming()), get().with(vec![Break])).await;
    });
    assert_eq!(head_only.await, Success);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stalls_until_the_deadline_is_a_cut() {
    // `class_of` takes a second before the call is made.
    let within = |millis: u64| grpc().within(1000 + millis);
    assert_eq!(class_of_body(within(999), vec![Wait(5000)]).await, Neutral);
    assert_eq!(class_of_body(within(1000), vec![Wait(5000)]).await, Failure);
    assert_eq!(class_of_body(within(950), vec![Trailer("grpc-status", "4")]).await, Neutral);
    assert_eq!(class_of_body(within(950), vec![Trailer("grpc-status", "14")]).await, Failure);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_reads_no_further_has_had_a_success() {
    for (frames, class) in [(0, Success), (1, Success), (2, Neutral)] {
        let seen = class_of(breaker(), async |layer| {
            let mut body = body_of(&layer.cover_body().layer(streaming()), get()).await;
            (0..frames).for_each(|_| drop(body.frame().now_or_never()));
        });
        assert_eq!(seen.await, class, "after {frames} polls");
    }
}

#[tokio::test(start_paused = true)]
async fn leaving_a_download_that_has_outlived_the_deadline_is_no_failure() {
    for (leaves_at, class) in [(2199, Failure), (2200, Neutral)] {
        let seen = class_of(breaker(), async |layer| {
            let service = layer.cover_body().layer(streaming());
            let body = body_of(&service, get().within(2000).with(vec![Wait(60_000)])).await;
            abandon_after(leaves_at - 900, body.collect()).await;
        });
        assert_eq!(seen.await, class);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_upload_is_not_the_dependencys_failure() {
    let reading = service_fn(async |request: http::Request<tower_curfew::ReplayBody<Scripted>>| {
        read(request.into_body()).await;
        std::future::pending::<Result<Response, Infallible>>().await
    });
    for (total, attempt) in [(2000, 3000), (3000, 2000)] {
        for (stall, class) in [(60_000, Neutral), (10, Failure)] {
            let seen = class_of(breaker(), async |layer| {
                let (replay, total) = (tower_curfew::ReplayLayer::new(9), ms(total));
                let stack =
                    (TimeoutLayer::new(total), replay, layer, TimeoutLayer::new(ms(attempt)));
                let upload = post().map(|_| Scripted::new([data("a"), Wait(stall), data("b")]));
                failure(&stack.layer(reading), upload).await;
            });
            assert_eq!(seen.await, class);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_stream_with_no_deadline_signals_its_producer_when_the_caller_leaves() {
    let (signals, noting) = Notes::pair();
    let handler = service_fn(async |_: Request| {
        noting.add(Signal::current());
        Ok::<_, Infallible>(http::Response::new(Scripted::new([Wait(60_000)])))
    });
    let body = body_of(&DeadlineLayer::new(ms(1000)).layer(handler), grpc()).await;
    let signal = signals.take().remove(0);
    abandon_after(5000, body.collect()).await;
    assert!(matches!(signal.reason(), Some(Reason::CallerLeft)));
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_keeps_its_callers_deadline_only_on_grpc() {
    let service = TimeoutLayer::new(ms(1000)).cover_body().layer(streaming());
    let (took, text) = fetch(&service, grpc().with(LongStream::new()).within(1300)).await;
    assert_eq!((took, text.as_str()), (1300, "ab[grpc-status: 4]"));
    assert_eq!(fetch(&service, get().with(LongStream::new()).within(1300)).await.1, WHOLE);
    assert_eq!(fetch(&service, grpc().with(LongStream::new())).await.1, WHOLE);
}

#[tokio::test(start_paused = true)]
async fn a_shed_in_trailers_is_neutral() {
    let shed = service_fn(async |_: Request| {
        let marks = get().header("grpc-status", "14").header("x-load-shed", "true");
        let frame =
            Ok::<_, Infallible>(http_body::Frame::<Bytes>::trailers(marks.headers().clone()));
        let body = http_body_util::StreamBody::new(futures_util::stream::iter([frame]));
        Ok::<_, Infallible>(http::Response::new(body))
    });
    let seen = class_of(breaker(), async |layer| {
        fetch(&layer.cover_body().layer(shed), grpc()).await;
    });
    assert_eq!(seen.await, Neutral);
}
