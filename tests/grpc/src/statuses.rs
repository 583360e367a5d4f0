//! The code that a tonic caller sees for each way in which a call can fail.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};

use http::{Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tonic::body::Body;
use tonic::service::InterceptorLayer;
use tonic::{Code, GrpcMethod, Status};
use tower::ServiceExt;
use tower::util::MapResultLayer;
use tower_curfew::{
    BoxError, CircuitBreakerLayer, Delivery, Error, RateLimitLayer, ServerLayer, Transport,
};

use crate::probe::{Job, ProbeClient};
use crate::wiring::*;

async fn failure_through(transport: impl Transport<Body>) -> Status {
    let mut client = ProbeClient::new(builder().build(transport).unwrap());
    client.work(Job::taking(0)).await.unwrap_err()
}

fn ours(status: &Status) -> &Error {
    status.source().and_then(|source| source.downcast_ref()).expect("our error is the source")
}

#[tokio::test]
async fn a_refused_connection_is_unavailable_and_retried_although_unmarked() {
    let (_socket, address) = closed_port();
    let hyper = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let origin = format!("http://{address}").parse().unwrap();
    let mut over_hyper = ProbeClient::with_origin(builder().build(hyper).unwrap(), origin);
    let over_hyper = over_hyper.work(Job::taking(0)).await.unwrap_err();
    for status in [failure_through(channel(address)).await, over_hyper] {
        assert_eq!(status.code(), Code::Unavailable);
        assert_eq!((ours(&status).delivery(), ours(&status).attempts()), (Delivery::NotSent, 4));
    }
}

#[tokio::test]
async fn any_other_failure_to_connect_is_not_sent_either() {
    let (_socket, address) = closed_port();
    let no_such_host = tower::service_fn(async |_| Err::<TokioIo<TcpStream>, _>("no such host"));
    let status = failure_through(endpoint(address).connect_with_connector_lazy(no_such_host)).await;
    assert_eq!((status.code(), ours(&status).attempts()), (Code::Unavailable, 4));
}

#[tokio::test]
async fn a_connection_that_breaks_after_the_request_is_not_retried() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            h2::server::handshake(socket).await.unwrap().accept().await;
        }
    });
    let status = failure_through(channel(address)).await;
    assert_eq!((ours(&status).delivery(), ours(&status).attempts()), (Delivery::Unknown, 1));
}

#[tokio::test]
async fn a_status_from_the_transport_is_kept() {
    let refusing = tower::service_fn(async |_| Err::<Response<Body>, _>(Status::not_found("gone")));
    let status = failure_through(refusing).await;
    assert_eq!((status.code(), status.message()), (Code::NotFound, "gone"));
}

#[tokio::test]
async fn a_tower_timeout_beneath_the_stack_is_deadline_exceeded_and_not_unknown() {
    let hung = tower::service_fn(|_| std::future::pending::<Result<Response<Body>, BoxError>>());
    let status = failure_through(tower::timeout::Timeout::new(hung, ms(1))).await;
    assert_eq!(status.code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_server_layers_status_is_kept_outside_the_preset_and_hidden_inside_it() {
    let server = || ServerLayer::new("probe", AMPLE);
    fn deny<B, E>(_: Result<Response<B>, E>) -> Result<Response<B>, BoxError> {
        Err(Status::unauthenticated("no token").into())
    }
    let intercept = InterceptorLayer::new(|_| Err(Status::unauthenticated("no token")));
    for ((_, address), code) in [
        (serve_with!(MapResultLayer::new(deny), server()), Code::Unauthenticated),
        (serve_with!(server(), intercept), Code::Unauthenticated),
        (serve_with!(server(), MapResultLayer::new(deny)), Code::Internal),
    ] {
        assert_eq!(our_client(address).work(Job::taking(0)).await.unwrap_err().code(), code);
    }
}

#[tokio::test]
async fn a_failure_of_readiness_is_unavailable_and_not_unknown() {
    #[derive(Clone)]
    struct Broken;

    impl tower::Service<Request<Body>> for Broken {
        type Response = Response<Body>;
        type Error = BoxError;
        type Future = std::future::Pending<Result<Response<Body>, BoxError>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            Poll::Ready(Err("the worker is gone".into()))
        }

        fn call(&mut self, _: Request<Body>) -> Self::Future {
            unreachable!("it is never ready")
        }
    }

    assert_eq!(failure_through(Broken).await.code(), Code::Unavailable);
}

#[tokio::test]
async fn a_proxys_plain_http_status_is_read_as_grpc_says() {
    for (http_status, code, attempts) in
        [(408, Code::Unknown, 1), (503, Code::Unavailable, 4), (504, Code::Unavailable, 4)]
    {
        let calls = Arc::new(AtomicUsize::new(0));
        let counting = Arc::clone(&calls);
        let proxy = axum::Router::new().fallback(async move || {
            counting.fetch_add(1, SeqCst);
            StatusCode::from_u16(http_status).unwrap()
        });
        let mut client = client_of(builder().idempotent("probe.Probe"), serve_axum(proxy).await);
        let status = client.work(Job::taking(0)).await.unwrap_err();
        assert_eq!((status.code(), calls.load(SeqCst)), (code, attempts), "{http_status}");
    }
}

#[tokio::test]
async fn the_callers_extensions_reach_the_transport_on_every_attempt() {
    let seen = Arc::new(AtomicUsize::new(0));
    let counting = Arc::clone(&seen);
    let transport = channel(bare_server().await.1).map_request(move |request: Request<Body>| {
        assert_eq!(request.extensions().get::<GrpcMethod<'_>>().unwrap().method(), "Work");
        counting.fetch_add(*request.extensions().get::<usize>().unwrap(), SeqCst);
        request
    });
    let mut client =
        ProbeClient::new(builder().idempotent("probe.Probe").build(transport).unwrap());
    let mut request = tonic::Request::new(Job::failing(Code::Unavailable, 1));
    request.extensions_mut().insert(21_usize);
    client.work(request).await.unwrap();
    assert_eq!(seen.load(SeqCst), 42);
}

#[tokio::test]
async fn the_server_answers_for_the_layers_inside_it() {
    let server = || ServerLayer::new("probe", AMPLE);
    let open = CircuitBreakerLayer::new();
    open.handle().hold_open();
    let secret = |_: Result<Response<Body>, _>| Err::<Response<Body>, BoxError>("password".into());
    let impatient = tower::timeout::TimeoutLayer::new(ms(20));
    for ((_, address), job, code, message) in [
        (serve_with!(server(), open), Job::taking(0), Code::Unavailable, "unavailable"),
        (
            serve_with!(server(), impatient),
            Job::endless(),
            Code::DeadlineExceeded,
            "deadline exceeded",
        ),
        (
            serve_with!(server(), MapResultLayer::new(secret)),
            Job::taking(0),
            Code::Internal,
            "internal error",
        ),
    ] {
        let status = ProbeClient::new(channel(address)).work(job).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (code, message));
    }
}

#[tokio::test]
async fn a_rate_limit_on_either_side_is_resource_exhausted() {
    let one = || RateLimitLayer::new(1, 10 * AMPLE);
    let limited =
        serve_with!(ServerLayer::builder("probe", AMPLE).rate_limit(one()).build().unwrap());
    let bare = bare_server().await;
    for (builder, (probe, address)) in [(builder(), limited), (builder().rate_limit(one()), bare)] {
        let mut client = client_of(builder, address);
        client.work(Job::taking(0)).await.unwrap();
        let status = client.work(Job::taking(0)).await.unwrap_err();
        assert_eq!((status.code(), probe.count()), (Code::ResourceExhausted, 1));
    }
}
