//! `--policy` and SIGHUP.

use std::fs;
use std::sync::Arc;

use http::Response;
use tempfile::NamedTempFile;
use tests_gateway::{Caller, Gateway, Upstream, eventually};
use tokio::sync::Notify;

use crate::{as_told, gateway_to};

fn write(file: &NamedTempFile, layers: &str) {
    fs::write(file, format!("version = 1\n[stacks.upstream]\nlayers = [{layers}]\n")).unwrap();
}

async fn start(upstream: &Upstream, layers: &str) -> (Gateway, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    write(&file, layers);
    (gateway_to(upstream, &["--policy", file.path().to_str().unwrap()]).await, file)
}

async fn attempts_of_one_call(gateway: &Gateway, upstream: &Upstream) -> usize {
    let before = upstream.requests();
    Caller::get(gateway.address, "/503").await.unwrap();
    upstream.requests() - before
}

#[tokio::test]
async fn a_good_file_takes_over_and_a_bad_one_changes_nothing() {
    let upstream = Upstream::start(as_told).await;
    let (mut gateway, file) = start(&upstream, r#"{ kind = "retry", retries = 1 }"#).await;
    assert_eq!(attempts_of_one_call(&gateway, &upstream).await, 2);

    write(&file, r#"{ kind = "retry", retries = 2 }"#);
    assert_eq!(gateway.reload().await, "policy reloaded");
    assert_eq!(attempts_of_one_call(&gateway, &upstream).await, 3);

    write(&file, r#"{ kind = "retry", retrys = 0 }"#);
    let said = gateway.reload().await;
    assert!(said.starts_with("policy kept: ") && said.contains("retrys"), "{said}");
    fs::write(&file, "version = 1\n[stacks.other]\nlayers = [{ kind = \"breaker\" }]").unwrap();
    let said = gateway.reload().await;
    assert!(said.starts_with("policy kept: ") && said.contains("upstream"), "{said}");
    assert_eq!(attempts_of_one_call(&gateway, &upstream).await, 3);
    assert_eq!(gateway.scrape().await.sum("curfew_retries_total", &[]), Some(5.0));
}

#[tokio::test]
async fn a_call_in_flight_finishes_under_the_old_policy() {
    let cue = Arc::new(Notify::new());
    let waiting = Arc::clone(&cue);
    let upstream = Upstream::start(move |_| {
        let cue = Arc::clone(&waiting);
        async move {
            cue.notified().await;
            Ok(Response::new("at last".into()))
        }
    })
    .await;
    let (mut gateway, file) = start(&upstream, r#"{ kind = "timeout", limit = "1h" }"#).await;
    let old_call = tokio::spawn(Caller::get(gateway.address, "/"));
    assert!(eventually(async || upstream.requests() == 1).await);

    write(&file, r#"{ kind = "timeout", limit = "50ms" }"#);
    gateway.reload().await;
    assert_eq!(Caller::get(gateway.address, "/").await.unwrap().status(), 504);
    cue.notify_one();
    assert_eq!(old_call.await.unwrap().unwrap().body(), "at last");
    assert_eq!(gateway.scrape().await.sum("curfew_in_flight", &[]), Some(0.0));
}

#[tokio::test]
async fn an_open_breaker_and_its_gauge_last_until_the_file_drops_the_layer() {
    let upstream = Upstream::start(as_told).await;
    let breaker = r#"{ kind = "breaker", consecutive_failures = 1, open_for = "1h" }"#;
    let timeout = r#"{ kind = "timeout", limit = "1h" }"#;
    let (mut gateway, file) = start(&upstream, breaker).await;
    assert_eq!(attempts_of_one_call(&gateway, &upstream).await, 1);

    write(&file, &format!("{timeout}, {breaker}"));
    gateway.reload().await;
    assert_eq!(attempts_of_one_call(&gateway, &upstream).await, 0);
    assert_eq!(gateway.scrape().await.sum("curfew_breakers", &[]), Some(1.0));

    write(&file, timeout);
    gateway.reload().await;
    assert_eq!(attempts_of_one_call(&gateway, &upstream).await, 1);
    assert_eq!(gateway.scrape().await.sum("curfew_breakers", &[]), Some(0.0));
}
