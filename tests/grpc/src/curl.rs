//! curl as the client of a server that speaks HTTP and gRPC.

use std::net::SocketAddr;
use std::process::Stdio;

use axum::routing::get;
use bytes::BufMut;
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tonic::service::Routes;
use tower_curfew::{Deadline, ServerLayer};

use crate::probe::{Job, Probe, ProbeServer};
use crate::wiring::*;

async fn server() -> (Probe, SocketAddr) {
    let probe = Probe::default();
    let working = probe.clone();
    let app = Routes::new(ProbeServer::new(probe.clone()))
        .into_axum_router()
        .route(
            "/left",
            get(async |deadline: Deadline| deadline.remaining().as_millis().to_string()),
        )
        .route("/hang", get(async move || working.hang().await))
        .layer(ServerLayer::new("mixed", AMPLE));
    (probe, serve_axum(app).await)
}

fn curl(address: SocketAddr, path: &str, arguments: &[&str]) -> Child {
    Command::new("curl")
        .args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "50"])
        .args(arguments)
        .arg(format!("http://{address}{path}"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("this test needs curl")
}

async fn output(curl: Child) -> String {
    let output = curl.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

const VERSIONS: [&str; 2] = ["--http1.1", "--http2-prior-knowledge"];

#[tokio::test]
#[ignore = "needs curl"]
async fn a_timeout_header_shortens_the_limit_and_a_malformed_one_does_not() {
    let address = server().await.1;
    for version in VERSIONS {
        for (header, expected) in [
            ("X-Request-Timeout-Ms: 9000", 1..9000),
            ("grpc-timeout: 9S", 1..9000),
            ("x-request-timeout-ms: 900000", 9000..60_000),
            ("x-request-timeout-ms: 9s", 9000..60_000),
        ] {
            let left = output(curl(address, "/left", &[version, "--header", header])).await;
            assert!(expected.contains(&left.parse().unwrap()), "{header}: {left} ms");
        }
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_handler_that_overruns_is_504() {
    let (probe, address) = server().await;
    for version in VERSIONS {
        let arguments =
            [version, "--header", "x-request-timeout-ms: 200", "--write-out", "%{http_code}"];
        assert_eq!(output(curl(address, "/hang", &arguments)).await, "504");
        assert_eq!(probe.running(), 0);
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_handler_stops_when_curl_goes_away() {
    let (probe, address) = server().await;
    for version in VERSIONS {
        let mut caller = curl(address, "/hang", &[version]);
        until("the handler is working", || probe.running() == 1).await;
        caller.kill().await.unwrap();
        until("the handler has stopped", || probe.running() == 0).await;
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_grpc_call_or_stream_that_overruns_is_200_with_status_4() {
    let address = server().await.1;
    for (path, job) in
        [("/probe.Probe/Work", Job::endless()), ("/probe.Probe/Watch", Job::stream(u32::MAX, 20))]
    {
        let mut message = vec![0];
        message.put_u32(job.encoded_len() as u32);
        job.encode(&mut message).unwrap();
        let mut arguments = vec![VERSIONS[1], "--dump-header", "-", "--data-binary", "@-"];
        arguments.extend(["-H", "content-type: application/grpc", "-H", "grpc-timeout: 300m"]);
        let mut caller = curl(address, path, &arguments);
        caller.stdin.take().unwrap().write_all(&message).await.unwrap();
        let printed = output(caller).await;
        assert!(
            printed.starts_with("HTTP/2 200") && printed.contains("grpc-status: 4"),
            "{printed}"
        );
    }
}
