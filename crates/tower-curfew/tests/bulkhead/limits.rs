use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_curfew::{BulkheadLayer, Deadline, Delivery, ErrorKind, Signal, TimeoutLayer};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_service_of_a_layer_shares_the_limit_and_waiters_go_in_order() {
    let (layer, mut calls) = (BulkheadLayer::new(5), Vec::new());
    for _ in 0..50 {
        calls.push(start(&guarded(&layer.clone()), job(100)).await);
    }
    assert_eq!((layer.handle().in_flight(), layer.handle().queued()), (5, 45));
    for (index, call) in (0..).zip(calls) {
        assert_eq!(call.await.unwrap(), (Ok(()), (index / 5 + 1) * 100));
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_limit_and_queue_are_full_at_their_sizes() {
    let layer = BulkheadLayer::default();
    let mut service = guarded(&layer);
    let held: Vec<_> = (0..4096 + 10_000).map(|_| service.call(job(1))).collect();
    assert_eq!((layer.handle().in_flight(), layer.handle().queued()), (4096, 10_000));
    let error = service.call(job(1)).now_or_never().unwrap().unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::Overloaded, Delivery::NotSent));
    assert!(error.to_string().contains("4096 in flight and the queue of 10000"), "{error}");
    drop(held);
    assert_eq!((layer.handle().in_flight(), layer.handle().queued()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_queue_of_zero_rejects_at_once() {
    let service = guarded(&BulkheadLayer::new(1).queue(0));
    assert_eq!(together(&service, [job(100), job(100)]).await, [(Ok(()), 100), (SHED, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_not_polled_while_it_waits() {
    let mut service = guarded(&BulkheadLayer::new(1));
    start(&service, job(1000)).await;
    let (mut call, mut polls) = (pin!(service.call(job(10).within(5000))), 0);
    let counted = poll_fn(|cx| {
        polls += 1;
        call.as_mut().poll(cx)
    });
    counted.await.unwrap();
    assert_eq!(polls, 3, "on arrival, on admission and at the end");
}

#[tokio::test(start_paused = true)]
async fn a_permit_given_to_a_waiter_that_is_dropped_goes_to_the_next() {
    let mut service = guarded(&BulkheadLayer::new(1));
    let (holder, never_polled) = (service.call(job(1)), service.call(job(1)));
    let next = start(&service, job(10)).await;
    sleep(ms(5)).await;
    drop(holder);
    drop(never_polled);
    assert_eq!(next.await.unwrap(), (Ok(()), 15));
}

#[tokio::test(start_paused = true)]
async fn a_release_and_an_expiry_on_one_tick_lose_no_permit() {
    let totals = Totals::default();
    let layer = BulkheadLayer::new(1).without_shedding().listener(totals.clone());
    for _ in 0..1000 {
        let ended = together(&guarded(&layer), [job(10), job(10).within(10)]).await;
        assert_eq!(ended, [(Ok(()), 10), (Err(ErrorKind::DeadlineExceeded), 10)]);
    }
    assert_eq!((layer.handle().in_flight(), layer.handle().queued()), (0, 0));
    assert_eq!(totals.read()[..2], [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_outside_knows_that_a_waiter_was_not_sent() {
    let service = guarded(&BulkheadLayer::new(1));
    start(&service, job(1000)).await;
    let error = TimeoutLayer::new(ms(50)).layer(service).oneshot(job(1)).await.unwrap_err();
    assert_eq!((error.kind(), error.delivery()), (ErrorKind::Timeout, Delivery::NotSent));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_leaves_at_once() {
    let (service, signal) = (guarded(&BulkheadLayer::new(1)), Signal::new());
    start(&service, job(1000)).await;
    let waiter = start(&service, Job { signal: Some(signal.clone()), ..job(1) }).await;
    sleep(ms(20)).await;
    signal.cancel();
    assert_eq!(waiter.await.unwrap(), (Err(ErrorKind::Cancelled), 20));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_holds_nothing_of_the_inner_service_and_its_deadline_covers_readiness() {
    let (layer, inner) = (BulkheadLayer::new(1), ConcurrencyLimit::new(worker(), 1));
    start(&guarded(&layer), job(10)).await;
    let waiter = start(&layer.layer(inner.clone()), job(1).within(100)).await;
    let _only_slot = inner.ready_oneshot().now_or_never().unwrap().unwrap();
    assert_eq!(waiter.await.unwrap(), (Err(ErrorKind::DeadlineExceeded), 100));
    assert_eq!(layer.handle().in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waited_still_has_its_deadline() {
    let layer = BulkheadLayer::new(1);
    start(&guarded(&layer), job(100)).await;
    let left =
        service_fn(|_: Job| async { Deadline::current().map(|at| at.remaining()).ok_or("") });
    assert_eq!(layer.layer(left).oneshot(job(0).within(500)).await.unwrap(), ms(400));
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_inner_call_gives_the_permit_back() {
    let layer = BulkheadLayer::new(1);
    let broken = service_fn(|_: Job| -> std::future::Ready<Result<(), &str>> { panic!("broken") });
    assert!(catch_unwind(AssertUnwindSafe(|| drop(layer.layer(broken).call(job(0))))).is_err());
    assert_eq!(layer.handle().in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn events_add_up_to_the_occupancy() {
    let totals = Totals::default();
    let service =
        guarded(&BulkheadLayer::new(1).queue(2).max_wait(ms(150)).listener(totals.clone()));
    for _ in 0..4 {
        start(&service, job(200)).await;
    }
    assert_eq!(totals.read(), [1, 2, 1]);
    sleep(ms(1000)).await;
    assert_eq!(totals.read(), [0, 0, 3]);
}

#[tokio::test(start_paused = true)]
async fn bad_settings_are_named_and_huge_ones_work() {
    let refused = |layer: BulkheadLayer| layer.validate().unwrap_err().setting().to_owned();
    assert_eq!(refused(BulkheadLayer::new(0)), "limit");
    assert_eq!(refused(BulkheadLayer::new(1).max_keys(0)), "max_keys");
    assert_eq!(refused(BulkheadLayer::new(1).codel(ms(0), ms(100))), "target");
    assert_eq!(refused(BulkheadLayer::new(1).codel(ms(100), ms(5))), "interval");
    let ended = together(&guarded(&BulkheadLayer::new(0)), [job(1)]).await;
    assert_eq!(ended, [(Err(ErrorKind::InvalidSetting), 0)]);

    let forever = Duration::MAX;
    let patient = BulkheadLayer::new(1).queue(usize::MAX).max_wait(forever).codel(forever, forever);
    let unhurried = Job { deadline: Some(Deadline::after(forever)), ..job(10) };
    assert_eq!(together(&guarded(&patient), [job(10), unhurried]).await[1], (Ok(()), 20));
    let vast = guarded(&BulkheadLayer::new(usize::MAX).adaptive());
    assert_eq!(together(&vast, [job(10)]).await, [(Ok(()), 10)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_call_and_give_up_neither_pass_the_limit_nor_leak() {
    let running = Arc::new(tokio::sync::Semaphore::new(3));
    let work = service_fn(move |_: u64| {
        let slot = Arc::clone(&running).try_acquire_owned().expect("over the limit");
        async move {
            tokio::task::yield_now().await;
            drop(slot);
            Ok::<_, &str>(())
        }
    });
    let (layer, served) = (BulkheadLayer::new(3), Arc::new(AtomicUsize::new(0)));
    let callers = (0..16).map(|_| {
        let (service, served) = (layer.layer(work.clone()), Arc::clone(&served));
        tokio::spawn(async move {
            for round in 0..500 {
                drop(service.clone().oneshot(round).now_or_never());
                service.clone().oneshot(round).await.unwrap();
                served.fetch_add(1, Ordering::Relaxed);
            }
        })
    });
    futures_util::future::try_join_all(callers).await.unwrap();
    assert_eq!(served.load(Ordering::Relaxed), 8000);
    assert_eq!((layer.handle().in_flight(), layer.handle().queued()), (0, 0));
}
