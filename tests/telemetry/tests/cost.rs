//! What telemetry costs a healthy call. A binary of its own: it needs the counting allocator, and
//! a process in which no other test has a subscriber.

use std::convert::Infallible;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_curfew::{
    BulkheadLayer, CircuitBreakerLayer, MetricsListener, Plain, RetryLayer, TimeoutLayer,
};
use tracing::Level;

const CALLS: u64 = 1000;

fn stack(with_metrics: bool) -> impl Service<Plain<u64>, Error = tower_curfew::Error> {
    macro_rules! observed {
        ($layer:expr) => {
            if with_metrics { $layer.listener(MetricsListener::new()) } else { $layer }
        };
    }
    ServiceBuilder::new()
        .layer(observed!(TimeoutLayer::new(Duration::from_secs(10)).name("total")))
        .layer(observed!(RetryLayer::new(3)))
        .layer(observed!(CircuitBreakerLayer::new()))
        .layer(observed!(BulkheadLayer::new(10)))
        .layer(observed!(TimeoutLayer::new(Duration::from_secs(2))))
        .service(service_fn(|_: Plain<u64>| async { Ok::<_, Infallible>(()) }))
}

fn allocations(with_metrics: bool) -> u64 {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let mut stack = runtime.block_on(async { stack(with_metrics) });
    let mut run = || {
        runtime.block_on(async {
            for number in 0..CALLS {
                stack.ready().await.unwrap().call(Plain::new(number)).await.unwrap();
            }
        });
    };
    run();
    allocation_counter::measure(run).count_total
}

#[test]
fn a_healthy_call_allocates_only_for_a_subscriber_that_wants_its_spans() {
    assert_eq!(allocations(false), 0, "with no subscriber");
    assert_eq!(allocations(true), 0, "with the listener and no recorder");

    let recorder = PrometheusBuilder::new().build_recorder();
    let in_recorder = metrics::with_local_recorder(&recorder, || allocations(true));
    assert!(in_recorder < CALLS / 10, "{in_recorder}: more than the recorder's blocks of samples");

    let at = |level| {
        let log = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::sink);
        tracing::subscriber::with_default(log.finish(), || allocations(false))
    };
    assert_eq!(at(Level::INFO), 0, "with a subscriber at the usual level");
    assert!(at(Level::DEBUG) >= CALLS);
}
