//! `/metrics`, in Prometheus's text format.

use std::future::ready;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower::service_fn;
use tower_curfew::{Body, BoxError, MetricsListener};

use crate::server::{Handler, plain};

/// Installs the recorder, and returns the service that shows what it holds.
pub(crate) fn install() -> Result<Handler, BoxError> {
    let recorder =
        PrometheusBuilder::new().set_buckets(MetricsListener::BUCKETS)?.install_recorder()?;
    metrics::describe_gauge!("gateway_tasks", "Tasks alive in the runtime.");
    tokio::spawn(keep_up(recorder.clone()));
    Ok(Handler::new(service_fn(move |request| ready(Ok(answer(&recorder, &request))))))
}

/// Samples pile up until they are sorted into buckets, so that must not wait for a scrape.
async fn keep_up(recorder: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        recorder.run_upkeep();
    }
}

fn answer(recorder: &PrometheusHandle, request: &Request<Body>) -> Response<Body> {
    if request.uri().path() != "/metrics" {
        return plain(StatusCode::NOT_FOUND, "this port serves only /metrics\n");
    }
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    metrics::gauge!("gateway_tasks").set(tasks as f64);
    let mut response = plain(StatusCode::OK, recorder.render());
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, format);
    response
}
