use tokio::time::sleep;
use tower::ServiceExt;
use tower_curfew::{Bulkhead, BulkheadLayer, ErrorKind};

use crate::support::*;

/// One permit, and calls known to take 100 ms.
async fn taught(layer: BulkheadLayer) -> Bulkhead<Worker> {
    let service = guarded(&layer);
    one_by_one(&service, 30, job(100)).await;
    service
}

/// The time that a waiter has left when it is shed, to the millisecond above.
async fn usual_time(service: &Bulkhead<Worker>) -> u128 {
    let holder = start(service, job(1_000_000)).await;
    let (result, waited) = start(service, job(1).within(100_000)).await.await.unwrap();
    assert_eq!(result, SHED);
    holder.abort();
    100_001 - waited
}

#[tokio::test(start_paused = true)]
async fn with_no_history_a_waiter_leaves_at_its_deadline() {
    let ended = together(&guarded(&BulkheadLayer::new(1)), [job(500), job(1).within(200)]).await;
    assert_eq!(ended[1], (Err(ErrorKind::DeadlineExceeded), 200));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_shed_as_soon_as_its_time_cannot_cover_the_usual() {
    let service = taught(BulkheadLayer::new(1)).await;
    let jobs = [job(100), job(100).within(99), job(100).within(150), job(100).within(200)];
    let ended = together(&service, jobs).await;
    assert_eq!(ended, [(Ok(()), 100), (SHED, 0), (SHED, 51), (Ok(()), 200)]);
}

#[tokio::test(start_paused = true)]
async fn a_shed_says_why() {
    let service = taught(BulkheadLayer::new(1)).await;
    start(&service, job(100)).await;
    let error = service.oneshot(job(1).within(30)).await.unwrap_err();
    assert!(error.to_string().ends_with("30.0ms left, and calls take up to 100.0ms"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn waiters_are_judged_again_when_the_service_slows_down() {
    let service = taught(BulkheadLayer::new(1)).await;
    let ended = together(&service, [job(400), job(100).within(550), job(100).within(5000)]).await;
    assert_eq!(ended, [(Ok(()), 400), (SHED, 400), (Ok(()), 500)]);
}

#[tokio::test(start_paused = true)]
async fn without_shedding_a_waiter_starts_with_whatever_is_left() {
    let service = taught(BulkheadLayer::new(1).without_shedding()).await;
    assert_eq!(together(&service, [job(100), job(5).within(110)]).await[1], (Ok(()), 105));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_need_not_wait_is_never_shed_so_the_estimate_recovers() {
    let service = guarded(&BulkheadLayer::new(1));
    one_by_one(&service, 30, job(5000)).await;
    for _ in 0..300 {
        assert_eq!(together(&service, [job(10).within(50)]).await, [(Ok(()), 10)]);
    }
    assert!(usual_time(&service).await < 15);
}

#[tokio::test(start_paused = true)]
async fn quick_failures_and_early_drops_do_not_lower_the_estimate() {
    let service = taught(BulkheadLayer::new(1)).await;
    one_by_one(&service, 100, Job { fails: true, ..job(1) }).await;
    for _ in 0..100 {
        let cut = tokio::time::timeout(ms(5), service.clone().oneshot(job(100).within(5)));
        assert!(cut.await.is_err());
    }
    assert_eq!(usual_time(&service).await, 100);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cut_counts_for_longer_than_it_ran() {
    let service = taught(BulkheadLayer::new(1)).await;
    let cut = tokio::time::timeout(ms(100), service.clone().oneshot(job(900).within(100)));
    assert!(cut.await.is_err());
    assert!(usual_time(&service).await > 110);
}

#[tokio::test(start_paused = true)]
async fn one_outlier_does_not_double_the_estimate() {
    let service = taught(BulkheadLayer::new(1)).await;
    one_by_one(&service, 1, job(3_600_000)).await;
    assert!((101..200).contains(&usual_time(&service).await));
}

#[tokio::test(start_paused = true)]
async fn max_wait_bounds_a_wait_with_no_deadline() {
    let service = guarded(&BulkheadLayer::new(1).max_wait(ms(150)));
    let ended = together(&service, [job(100), job(100), job(100)]).await;
    assert_eq!(ended, [(Ok(()), 100), (Ok(()), 200), (SHED, 150)]);
}

#[tokio::test(start_paused = true)]
async fn codel_serves_a_standing_queue_newest_first_and_a_fresh_one_in_order() {
    let service = guarded(&BulkheadLayer::new(1).codel(ms(5), ms(100)));
    start(&service, job(112)).await;
    let first = start(&service, job(1)).await;
    sleep(ms(90)).await;
    let second = start(&service, job(1)).await;
    sleep(ms(12)).await;
    let too_early = start(&service, job(1)).await;
    sleep(ms(8)).await;
    let newest = start(&service, job(10)).await;
    assert_eq!(first.await.unwrap(), (SHED, 100));
    assert_eq!(too_early.await.unwrap(), (SHED, 5));
    assert_eq!(newest.await.unwrap(), (Ok(()), 12));
    assert_eq!(second.await.unwrap(), (Ok(()), 33));

    let ended = together(&service, [job(20), job(20), job(20)]).await;
    assert_eq!(ended, [(Ok(()), 20), (Ok(()), 40), (Ok(()), 60)]);
}
