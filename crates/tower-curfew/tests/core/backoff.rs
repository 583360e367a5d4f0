//! The curves of `Backoff`, and its jitter.

use std::time::Duration;

use tower_curfew::{Backoff, RetryLayer};

use crate::support::{millis, ms};

fn first(count: usize, backoff: &Backoff) -> Vec<u64> {
    backoff.waits().take(count).map(millis).collect()
}

/// The least and the most of many draws of wait number `index`, from 0.
fn range_of(index: usize, backoff: Backoff) -> (u64, u64) {
    let backoff = backoff.seed(1);
    let draw = |_| backoff.waits().nth(index).unwrap();
    let draws: Vec<_> = (0..5000).map(draw).collect();
    let rounded_up = |most: &Duration| most.as_nanos().div_ceil(1_000_000) as u64;
    (millis(*draws.iter().min().unwrap()), rounded_up(draws.iter().max().unwrap()))
}

#[test]
fn each_curve_has_its_shape() {
    assert_eq!(first(3, &Backoff::constant(ms(70))), [70, 70, 70]);
    assert_eq!(first(4, &Backoff::linear(ms(30), ms(100)).jitter(0.0)), [30, 60, 90, 100]);
    assert_eq!(first(4, &Backoff::exponential(ms(30), ms(200)).jitter(0.0)), [30, 60, 120, 200]);
    assert_eq!(first(3, &Backoff::custom(|retry| ms(7) * retry * retry)), [7, 28, 63]);
    let default = [100, 200, 400, 800, 1600, 3200, 6400, 10_000];
    assert_eq!(first(8, &Backoff::default().jitter(0.0)), default);
}

#[test]
fn jitter_only_shortens() {
    assert_eq!(range_of(1, Backoff::exponential(ms(50), ms(900))), (0, 100));
    assert_eq!(range_of(1, Backoff::linear(ms(50), ms(900))), (0, 100));
    assert_eq!(range_of(0, Backoff::constant(ms(100)).jitter(0.25)), (75, 100));
    assert_eq!(range_of(0, Backoff::constant(ms(100)).jitter(2.0)), (0, 100));
}

#[test]
fn decorrelated_waits_follow_the_one_before() {
    assert_eq!(range_of(0, Backoff::decorrelated(ms(10), ms(900))), (10, 30));
    assert_eq!(range_of(0, Backoff::decorrelated(ms(10), ms(20))), (10, 20));
    assert_eq!(first(2, &Backoff::decorrelated(ms(10), ms(5))), [5, 5]);
    let waits: Vec<_> = Backoff::decorrelated(ms(10), ms(900)).seed(1).waits().take(2000).collect();
    assert!(waits.windows(2).all(|pair| (ms(10)..=ms(900).min(3 * pair[0])).contains(&pair[1])));
    assert!(waits.iter().any(|&wait| wait > ms(890)));
}

#[test]
fn draws_at_the_cap_are_neither_above_it_nor_piled_on_it() {
    let cap = ms(60_000);
    let waits: Vec<_> = Backoff::exponential(cap, cap).seed(1).waits().take(10_000).collect();
    assert!(waits.iter().all(|&wait| wait <= cap));
    let in_top_tenth = waits.iter().filter(|&&wait| wait > cap * 9 / 10).count();
    assert!((900..1100).contains(&in_top_tenth), "{in_top_tenth}");
}

#[test]
fn growth_never_overflows() {
    let exponential = Backoff::exponential(ms(1000), ms(10_000)).jitter(0.0);
    assert!(exponential.waits().skip(4).take(200).all(|wait| wait == ms(10_000)));
    let most = Duration::MAX;
    for curve in [Backoff::linear, Backoff::exponential, Backoff::decorrelated] {
        assert!(curve(most, most).jitter(0.0).waits().take(70).all(|wait| wait == most));
        assert!(curve(most, ms(5)).waits().take(70).all(|wait| wait <= ms(5)));
    }
}

#[test]
fn a_seed_repeats_a_run() {
    let seeded = |seed| first(8, &Backoff::default().seed(seed));
    assert_eq!(seeded(7), seeded(7));
    assert_ne!(seeded(7), seeded(8));
    assert_ne!(first(8, &Backoff::default()), first(8, &Backoff::default()));
}

#[test]
fn jitter_outside_zero_to_one_is_refused() {
    let check = |share| RetryLayer::new(1).backoff(Backoff::default().jitter(share)).validate();
    assert!(check(0.0).is_ok() && check(1.0).is_ok());
    for share in [-0.1, 1.1, f64::NAN] {
        assert_eq!(check(share).unwrap_err().to_string(), "`jitter` must be from 0 to 1");
    }
}
