//! The breaker against a model that keeps every call in a list.

use futures_util::FutureExt;
use proptest::option;
use proptest::prelude::*;
use tower_curfew::{BreakerState, CircuitBreakerLayer};

use super::{paused, seeded};
use crate::breaker::Rig;
use crate::support::{ms, sleep, status};

/// The time window slides in tenths, so with all times on this grid it is exact.
const STEP: u64 = 100;
const TIME_WINDOW: u64 = 10 * STEP;
const SLOW_FROM: u64 = 2 * STEP;

#[derive(Clone, Debug)]
struct Rules {
    /// Rates are in quarters.
    failure_rate: Option<usize>,
    slow_rate: Option<usize>,
    streak: Option<usize>,
    count_window: Option<usize>,
    min_calls: usize,
    probes: usize,
    open_for: u64,
    max_open_for: u64,
    probe_timeout: u64,
}

#[derive(Clone, Debug)]
enum Step {
    Call(u16),
    Start(u16),
    Finish(usize),
    Drop(usize),
    Sleep(u64),
    HoldOpen,
    Reset,
}

prop_compose! {
    fn rules()(
        (failure_rate, slow_rate, streak) in (option::of(1..=4usize), option::of(1..=4usize), option::of(1..5usize)),
        (count_window, min_calls, probes) in (option::of(1..9usize), 1..9usize, 1..4usize),
        times in [1..4u64, 0..12u64, 1..6u64],
    ) -> Rules {
        let [open_for, max_open_for, probe_timeout] = times.map(|steps| steps * STEP);
        Rules {
            failure_rate, slow_rate, streak, count_window, min_calls, probes, open_for,
            max_open_for, probe_timeout,
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let code = || prop::sample::select(&[200, 200, 200, 200, 503, 503, 429][..]);
    prop_oneof![
        40 => code().prop_map(Step::Call),
        15 => code().prop_map(Step::Start),
        12 => (0..8usize).prop_map(Step::Finish),
        3 => (0..8usize).prop_map(Step::Drop),
        15 => (1..5u64).prop_map(|steps| Step::Sleep(steps * STEP)),
        1 => Just(Step::HoldOpen),
        3 => Just(Step::Reset),
    ]
}

impl Rules {
    fn layer(&self) -> CircuitBreakerLayer {
        let mut layer = CircuitBreakerLayer::new()
            .time_window(ms(TIME_WINDOW))
            .min_calls(self.min_calls as u32)
            .probes(self.probes as u32)
            .open_for(ms(self.open_for))
            .max_open_for(ms(self.max_open_for))
            .probe_timeout(ms(self.probe_timeout));
        if let Some(quarters) = self.failure_rate {
            layer = layer.failure_rate(quarters as f64 / 4.0);
        }
        if let Some(quarters) = self.slow_rate {
            layer = layer.slow_calls(ms(SLOW_FROM), quarters as f64 / 4.0);
        }
        if let Some(streak) = self.streak {
            layer = layer.consecutive_failures(streak as u32);
        }
        if let Some(size) = self.count_window {
            layer = layer.count_window(size as u32);
        }
        layer
    }
}

struct Outcome {
    at: u64,
    failed: bool,
    slow: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Admitted {
    serial: usize,
    at: u64,
    code: u16,
}

struct Model {
    rules: Rules,
    now: u64,
    state: BreakerState,
    /// All of these start afresh with each change of state.
    since: u64,
    running: Vec<Admitted>,
    outcomes: Vec<Outcome>,
    failed_probes: u32,
}

impl Model {
    fn enter(&mut self, state: BreakerState) {
        self.failed_probes = match (self.state, state) {
            (BreakerState::HalfOpen, BreakerState::Open) => self.failed_probes + 1,
            (_, BreakerState::Closed) => 0,
            _ => self.failed_probes,
        };
        (self.state, self.since) = (state, self.now);
        self.running.clear();
        self.outcomes.clear();
    }

    fn sleep(&mut self, millis: u64) {
        self.now += millis;
        let Rules { open_for, max_open_for, .. } = self.rules;
        let open_time = (open_for << self.failed_probes.min(9)).min(max_open_for).max(open_for);
        if self.state == BreakerState::Open && self.now >= self.since + open_time {
            self.enter(BreakerState::HalfOpen);
        }
    }

    fn admit(&mut self, call: Admitted) -> bool {
        let holding =
            self.running.iter().filter(|probe| self.now < probe.at + self.rules.probe_timeout);
        let is_admitted = match self.state {
            BreakerState::Closed => true,
            BreakerState::HalfOpen => holding.count() + self.outcomes.len() < self.rules.probes,
            _ => false,
        };
        self.running.extend(is_admitted.then_some(call));
        is_admitted
    }

    fn end(&mut self, call: Admitted, is_dropped: bool) {
        let is_current = self.running.contains(&call);
        self.running.retain(|other| *other != call);
        if !is_current || is_dropped || call.code == 429 {
            return;
        }
        let failed = call.code == 503;
        let slow = self.rules.slow_rate.is_some() && self.now - call.at >= SLOW_FROM;
        self.outcomes.push(Outcome { at: self.now, failed, slow });
        match self.state {
            BreakerState::HalfOpen if failed || slow => self.enter(BreakerState::Open),
            BreakerState::HalfOpen if self.outcomes.len() == self.rules.probes => {
                self.enter(BreakerState::Closed);
            }
            BreakerState::Closed if self.must_open() => self.enter(BreakerState::Open),
            _ => {}
        }
    }

    fn must_open(&self) -> bool {
        let (rules, newest_first) = (&self.rules, || self.outcomes.iter().rev());
        let window: Vec<_> = match rules.count_window {
            Some(size) => newest_first().take(size).collect(),
            None => newest_first().filter(|call| self.now - call.at < TIME_WINDOW).collect(),
        };
        let reaches = |quarters: Option<usize>, counts: fn(&Outcome) -> bool| {
            let count = window.iter().filter(|call| counts(call)).count();
            window.len() >= rules.min_calls.min(rules.count_window.unwrap_or(usize::MAX))
                && quarters.is_some_and(|quarters| 4 * count >= quarters * window.len())
        };
        let streak = newest_first().take_while(|call| call.failed).count();
        let failure_rate = rules.failure_rate.or(rules.streak.is_none().then_some(2));
        rules.streak.is_some_and(|needed| streak >= needed)
            || reaches(failure_rate, |call| call.failed)
            || reaches(rules.slow_rate, |call| call.slow)
    }
}

async fn compare(rules: Rules, steps: Vec<Step>) {
    let rig = Rig::new(rules.layer());
    let (state, running, outcomes) = (BreakerState::Closed, Vec::new(), Vec::new());
    let mut model = Model { rules, now: 0, state, since: 0, running, outcomes, failed_probes: 0 };
    let mut pending = Vec::new();
    for (serial, step) in steps.into_iter().enumerate() {
        match step {
            Step::Call(code) | Step::Start(code) => {
                let (call, before) =
                    (Admitted { serial, at: model.now, code }, rig.backend.running());
                let future = rig.start(status(code));
                let is_admitted = rig.backend.running() > before;
                assert_eq!(is_admitted, model.admit(call), "admission at step {serial}");
                if matches!(step, Step::Start(_)) {
                    pending.push((call, future));
                } else {
                    assert_eq!(future.await.is_ok(), is_admitted);
                    model.end(call, false);
                }
            }
            Step::Finish(which) | Step::Drop(which) if !pending.is_empty() => {
                let (call, future) = pending.remove(which % pending.len());
                let is_dropped = matches!(step, Step::Drop(_));
                assert!(is_dropped || future.now_or_never().is_some());
                model.end(call, is_dropped);
            }
            Step::Finish(_) | Step::Drop(_) => {}
            Step::Sleep(millis) => {
                sleep(millis).await;
                model.sleep(millis);
            }
            Step::HoldOpen => {
                rig.handle.hold_open();
                model.enter(BreakerState::HeldOpen);
            }
            Step::Reset => {
                rig.handle.reset();
                model.enter(BreakerState::Closed);
            }
        }
        assert_eq!(rig.handle.state(), model.state, "state after step {serial}");
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn behaves_like_the_model(rules in rules(), steps in prop::collection::vec(step(), 0..150)) {
        paused(compare(rules, steps));
    }
}
