use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_curfew::test_util::{FaultLayer, Faults, InjectedError, Scripted, Step};
use tower_curfew::{ErrorView, RetryLayer, TimeoutLayer};

use crate::support::*;

contract!(keeps_the_contract, FaultLayer::new(1));
contract!(keeps_it_covering_bodies, FaultLayer::new(1).cover_body());

/// Which of 1,000 calls fail.
async fn failures(seed: u64, faults: Faults) -> Vec<bool> {
    let layer = FaultLayer::new(seed);
    layer.set(faults).unwrap();
    let service = layer.layer(Scripted::new([Step::respond(())]));
    join_all((0..1000).map(|_| async { service.clone().oneshot(()).await.is_err() })).await
}

#[tokio::test(start_paused = true)]
async fn one_seed_gives_one_sequence_at_the_rate_asked_for() {
    let errors = Faults::new().errors(0.3);
    let first = failures(7, errors).await;
    assert!((250..350).contains(&first.iter().filter(|&&failed| failed).count()));
    assert_eq!(failures(7, errors.latency(0.5, SECOND)).await, first);
    assert_ne!(failures(8, errors).await, first);
}

#[tokio::test(start_paused = true)]
async fn faults_can_be_switched_while_the_service_runs() {
    let (layer, dependency) = (FaultLayer::new(1), Dependency::new([OK]));
    let service = layer.layer(dependency.clone());
    layer.set(Faults::new().latency(1.0, ms(300))).unwrap();
    service.clone().oneshot(get()).await.unwrap();
    layer.set(Faults::new().errors(1.0)).unwrap();
    let error = service.clone().oneshot(get()).await.unwrap_err();
    assert!(matches!(error.view(), ErrorView::Inner(InjectedError { .. })));
    layer.heal();
    service.oneshot(get()).await.unwrap();
    assert_eq!(dependency.times(), [300, 300]);
}

#[tokio::test(start_paused = true)]
async fn a_hang_lasts_until_the_faults_change() {
    let layer = FaultLayer::new(1);
    layer.set(Faults::new().hangs(1.0)).unwrap();
    let call = tokio::spawn(timed(layer.layer(Dependency::new([OK])).oneshot(get())));
    sleep(3600 * SECOND).await;
    layer.heal();
    let (response, took) = call.await.unwrap();
    assert_eq!((response.unwrap().status().as_u16(), took), (200, 3_600_000));
}

#[tokio::test(start_paused = true)]
async fn an_endless_latency_does_not_overflow() {
    let layer = FaultLayer::new(1);
    layer.set(Faults::new().latency(1.0, Duration::MAX)).unwrap();
    timeout(SECOND, layer.layer(Dependency::new([OK])).oneshot(get())).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_follows_a_prompt_head() {
    let layer = FaultLayer::new(1).cover_body();
    layer.set(Faults::new().slow_bodies(1.0, SECOND)).unwrap();
    let (response, took) = timed(layer.layer(Dependency::new([OK])).oneshot(get())).await;
    assert_eq!((took, timed(text(response.unwrap())).await), (0, ("1".into(), 1000)));
}

#[tokio::test(start_paused = true)]
async fn an_injected_status_stands_in_for_the_service() {
    let (layer, dependency) = (FaultLayer::new(1).cover_body(), Dependency::new([OK]));
    layer.set(Faults::new().statuses(1.0, StatusCode::BAD_GATEWAY)).unwrap();
    let response = layer.layer(dependency.clone()).oneshot(get()).await.unwrap();
    assert_eq!((response.status().as_u16(), dependency.calls().len()), (502, 0));
}

#[test]
fn faults_that_cannot_be_injected_are_refused() {
    let refusal = |faults| FaultLayer::new(1).set(faults).unwrap_err().to_string();
    assert_eq!(refusal(Faults::new().errors(30.0)), "`errors` must have a rate from 0 to 1");
    assert_eq!(refusal(Faults::new().hangs(f64::NAN)), "`hangs` must have a rate from 0 to 1");
    let needs_body = "`slow_bodies` needs `cover_body()` on the layer";
    assert_eq!(refusal(Faults::new().slow_bodies(0.5, SECOND)), needs_body);
}

#[tokio::test(start_paused = true)]
async fn the_last_delay_of_a_step_counts_but_a_hang_stays_one() {
    let call = |step: Step<()>| timed(timeout(SECOND, Scripted::new([step]).oneshot(())));
    assert_eq!(call(Step::respond(()).after(ms(90)).after(ms(30))).await.1, 30);
    assert_eq!(call(Step::hang().after(ms(30))).await.1, 1000);
}

#[tokio::test(start_paused = true)]
async fn a_script_takes_its_steps_in_order_and_repeats_the_last() {
    let steps = [Step::fail(), Step::hang(), Step::status(StatusCode::OK).after(ms(30))];
    let dependency = Scripted::new(steps);
    let service = (RetryLayer::new(3), TimeoutLayer::new(SECOND)).layer(dependency.clone());
    assert_eq!(service.clone().oneshot(get()).await.unwrap().status(), 200);
    assert_eq!((dependency.calls(), dependency.dropped(), dependency.peak_in_flight()), (3, 1, 1));
    assert_eq!(dependency.last_remaining(), Some(SECOND));

    assert_eq!(timed(join_all((0..5).map(|_| service.clone().oneshot(get())))).await.1, 30);
    assert_eq!((dependency.peak_in_flight(), dependency.in_flight()), (5, 0));

    dependency.set([]);
    dependency.oneshot(()).await.unwrap_err();
}
