use http::Request;
use tower::{Layer, Service, service_fn};
use tower_curfew::BulkheadLayer;

use crate::support::*;

fn keyed(key: impl ToString) -> Job {
    Job { key: key.to_string(), ..job(100) }
}

#[tokio::test(start_paused = true)]
async fn a_full_key_costs_the_others_nothing() {
    let layer = BulkheadLayer::new(1).queue(1).per_key(|job: &Job| job.key.clone());
    let ended = together(&layer.layer(worker()), ["a", "a", "a", "b"].map(keyed)).await;
    assert_eq!(ended, [(Ok(()), 100), (Ok(()), 200), (SHED, 0), (Ok(()), 100)]);
}

#[tokio::test(start_paused = true)]
async fn the_handle_reads_one_authority_or_all() {
    let layer = BulkheadLayer::new(1).per_authority();
    let mut service = layer.layer(service_fn(|_: Request<()>| answer(())));
    let _held = ["http://a.test/1", "http://A.test/2", "http://b.test/"]
        .map(|uri| service.call(Request::get(uri).body(()).unwrap()));
    let handle = layer.handle();
    let of = |key| (handle.in_flight_of(key), handle.queued_of(key), handle.limit_of(key));
    assert_eq!([of("a.test"), of("b.test"), of("c.test")], [(1, 1, 1), (1, 0, 1), (0, 0, 1)]);
    assert_eq!((handle.in_flight(), handle.queued()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_gives_a_busy_key_no_second_permit() {
    let layer = BulkheadLayer::new(1).queue(0).per_key(|job: &Job| job.key.clone()).max_keys(100);
    let mut service = layer.layer(worker());
    let _busy = service.call(keyed("busy"));
    for key in 0..10_000 {
        service.call(keyed(key)).await.unwrap();
    }
    assert_eq!(together(&service, [keyed("busy")]).await, [(SHED, 0)]);
}

#[tokio::test(start_paused = true)]
async fn the_default_key_limit_is_full_at_its_size() {
    let layer = BulkheadLayer::new(1).per_key(|job: &Job| job.key.clone());
    let mut service = layer.layer(worker());
    let mut held: Vec<_> = (0..100_000).map(|key| service.call(keyed(key))).collect();
    assert_eq!(layer.handle().in_flight(), 100_000);
    let error = service.call(keyed("new")).await.unwrap_err();
    assert!(error.to_string().contains("raise `max_keys`"), "{error}");
    held.clear();
    service.call(keyed("new")).await.unwrap();
}
