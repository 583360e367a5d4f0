//! Python's grpcio as the client of our server, and as the server of our client.

use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;
use tonic::Code;
use tower_curfew::{BulkheadLayer, ServerLayer};

use crate::probe::{Job, ProbeClient};
use crate::wiring::*;

struct Peer {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    fn start(arguments: &[String]) -> Self {
        // Debian's packages are for the system's Python, whatever comes first on the path.
        let mut process = Command::new("/usr/bin/python3")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/python/peer.py"))
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("this test needs python3");
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    async fn serving() -> (Self, SocketAddr) {
        let mut peer = Self::start(&["serve".into()]);
        let address = format!("127.0.0.1:{}", peer.line().await).parse().unwrap();
        (peer, address)
    }

    fn calling(mode: &str, address: SocketAddr, timeout_millis: u32, job: Job) -> Self {
        let numbers = [timeout_millis, job.millis, job.items, job.code, job.failures];
        let mut arguments = vec![mode.to_owned(), address.to_string()];
        arguments.extend(numbers.map(|number| number.to_string()));
        Self::start(&arguments)
    }

    async fn line(&mut self) -> String {
        let line = timeout(AMPLE, self.output.next_line()).await.expect("the peer said nothing");
        line.unwrap().expect("the peer ended; is python3-grpcio installed?")
    }

    /// A client's status, its number of reports, and the time left in the first.
    async fn ending(mut self) -> (String, u32, u32) {
        let line = self.line().await;
        let [status, reports, left] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        (status.into(), reports.parse().unwrap(), left.parse().unwrap())
    }
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_python_clients_deadline_reaches_our_handler() {
    let address = our_server(AMPLE).await.1;
    let (status, _, left) = Peer::calling("work", address, 20_000, Job::taking(0)).ending().await;
    assert_eq!(status, "OK");
    // grpcio rounds its header up to three digits.
    assert!((10_000..=20_100).contains(&left), "{left} ms");
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_python_client_sees_deadline_exceeded_from_its_own_limit_and_from_ours() {
    for (server_limit, client_millis) in [(AMPLE, 1000), (SECOND, 600_000)] {
        let (probe, address) = our_server(server_limit).await;
        let ending = Peer::calling("work", address, client_millis, Job::endless()).ending().await;
        assert_eq!((ending.0.as_str(), probe.count()), ("DEADLINE_EXCEEDED", 1));
        until("the handler has stopped", || probe.running() == 0).await;
    }
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_python_client_reads_the_trailers_of_a_stream_that_we_cut() {
    let covering = tower_curfew::DeadlineLayer::new(SECOND).cover_body();
    let (_, address) = serve_with!(covering);
    let peer = Peer::calling("watch", address, 600_000, Job::stream(u32::MAX, 20));
    let (status, reports, _) = peer.ending().await;
    assert_eq!(status, "DEADLINE_EXCEEDED");
    assert!((1..=50).contains(&reports), "{reports} reports");
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_python_client_sees_a_shed_as_unavailable() {
    let layer = ServerLayer::builder("probe", AMPLE).bulkhead(BulkheadLayer::new(1).queue(0));
    let (_, address) = serve_with!(layer.build().unwrap());
    let _open = ProbeClient::new(channel(address)).watch(Job::stream(u32::MAX, 50)).await.unwrap();
    assert_eq!(
        Peer::calling("work", address, 20_000, Job::taking(0)).ending().await.0,
        "UNAVAILABLE"
    );
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn our_handler_stops_when_a_python_client_cancels() {
    let (probe, address) = our_server(10 * AMPLE).await;
    let mut peer = Peer::calling("leave", address, 600_000, Job::endless());
    until("the handler is working", || probe.running() == 1).await;
    peer.process.stdin.as_mut().unwrap().write_all(b"now\n").await.unwrap();
    until("the handler has stopped", || probe.running() == 0).await;
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn our_deadline_and_our_retries_reach_a_python_server() {
    let (mut peer, address) = Peer::serving().await;
    let mut client = client_of(builder().idempotent("probe.Probe/Work"), address);
    let report = client.work(Job::failing(Code::Unavailable, 2).within(5 * SECOND)).await.unwrap();
    assert!((1..5000).contains(&report.get_ref().millis_left), "{report:?}");
    for expected in ["began first", "began 1", "began 2"] {
        assert_eq!(peer.line().await, expected);
    }
    let status = client.work(Job::failing(Code::NotFound, u32::MAX)).await.unwrap_err();
    assert_eq!(status.code(), Code::NotFound);
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_python_server_stops_at_our_deadline_and_when_we_leave() {
    let (mut peer, address) = Peer::serving().await;
    let mut client = client_of(builder().timeout(10 * AMPLE).attempt_timeout(10 * AMPLE), address);
    tokio::select! {
        ended = client.work(Job::endless()) => panic!("{ended:?}"),
        line = peer.line() => assert_eq!(line, "began first"),
    }
    assert_eq!(peer.line().await, "stopped");

    let status = client.work(Job::endless().within(SECOND)).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!([peer.line().await, peer.line().await], ["began first", "stopped"]);
}
