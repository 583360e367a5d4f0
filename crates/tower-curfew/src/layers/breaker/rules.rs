//! When a breaker opens, and the recent calls that it judges by.

use std::collections::VecDeque;

use crate::base::clock::{Span, Tick};
use crate::base::window::TimeWindow;

const CALLS: usize = 0;
const FAILURES: usize = 1;
const SLOW: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rules {
    pub(crate) failure_rate: Option<f64>,
    pub(crate) consecutive_failures: Option<u32>,
    /// A call is slow from this long, and this share of slow calls opens the breaker.
    pub(crate) slow_calls: Option<(Span, f64)>,
    pub(crate) window: Window,
    pub(crate) min_calls: u32,
    pub(crate) open_for: Span,
    /// The open time doubles with each failed probe, up to this.
    pub(crate) max_open_for: Span,
    pub(crate) probes: u32,
    pub(crate) probe_timeout: Span,
    pub(crate) cut_fails_after: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Window {
    Time(Span),
    Count(u32),
}

impl Rules {
    pub(super) const DEFAULT: Self = Self {
        failure_rate: None,
        consecutive_failures: None,
        slow_calls: None,
        window: Window::Time(Span(10 * Span::SECOND.0)),
        min_calls: 20,
        open_for: Span::SECOND,
        max_open_for: Span::ZERO,
        probes: 1,
        probe_timeout: Span(5 * Span::SECOND.0),
        cut_fails_after: Span::SECOND,
    };

    /// The failure rate in force: the default one stands until a streak replaces it.
    pub(crate) fn opening_rate(&self) -> Option<f64> {
        self.failure_rate.or(self.consecutive_failures.is_none().then_some(0.5))
    }

    fn uses_window(&self) -> bool {
        self.opening_rate().is_some() || self.slow_calls.is_some()
    }

    /// The calls that a rate needs; a count window cannot hold more than its size.
    fn calls_needed(&self) -> u64 {
        match self.window {
            Window::Count(size) => self.min_calls.min(size).into(),
            Window::Time(_) => self.min_calls.into(),
        }
    }

    fn is_rate_reached(&self, totals: [u64; 3], of_calls: u64) -> bool {
        let reached = |count: u64, rate: f64| count as f64 / of_calls as f64 >= rate;
        self.opening_rate().is_some_and(|rate| reached(totals[FAILURES], rate))
            || self.slow_calls.is_some_and(|(_, rate)| reached(totals[SLOW], rate))
    }
}

/// A call that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sample {
    pub(super) failed: bool,
    pub(super) slow: bool,
}

impl Sample {
    pub(super) const HEALTHY: Self = Self { failed: false, slow: false };

    fn counts(self) -> [u64; 3] {
        [1, self.failed.into(), self.slow.into()]
    }
}

/// What may be done with a healthy call without taking the breaker's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortcut {
    /// Nothing; it must be recorded.
    None,
    /// It would change nothing.
    Skip,
    /// Until then it cannot open the breaker, so it only needs counting.
    TallyUntil(Tick),
}

/// The calls since the breaker last closed.
#[derive(Debug)]
pub(super) struct Recent {
    streak: u32,
    calls: Calls,
}

#[derive(Debug)]
enum Calls {
    Timed(Box<TimeWindow<3>>),
    Counted { samples: VecDeque<Sample>, size: usize, totals: [u64; 3] },
}

impl Recent {
    pub(super) fn new(window: Window) -> Self {
        let calls = match window {
            Window::Time(length) => Calls::Timed(Box::new(TimeWindow::new(length))),
            Window::Count(size) => {
                Calls::Counted { samples: VecDeque::new(), size: size as usize, totals: [0; 3] }
            }
        };
        Self { streak: 0, calls }
    }

    fn totals(&self) -> [u64; 3] {
        match &self.calls {
            Calls::Timed(window) => window.totals(),
            Calls::Counted { totals, .. } => *totals,
        }
    }

    /// Adds the healthy calls that were tallied.
    pub(super) fn add_tallied(&mut self, count: u64) {
        if let Calls::Timed(window) = &mut self.calls {
            window.add(CALLS, count);
        }
    }

    /// Records a call, and says whether the breaker must open.
    pub(super) fn record(&mut self, sample: Sample, rules: &Rules, now: Tick) -> bool {
        self.streak = if sample.failed { self.streak.saturating_add(1) } else { 0 };
        match &mut self.calls {
            Calls::Timed(window) => {
                window.advance(now);
                sample.counts().into_iter().enumerate().for_each(|(which, n)| window.add(which, n));
            }
            Calls::Counted { samples, size, totals } => {
                let oldest = if samples.len() >= *size { samples.pop_front() } else { None };
                samples.push_back(sample);
                let (added, dropped) = (sample.counts(), oldest.map_or([0; 3], Sample::counts));
                *totals =
                    std::array::from_fn(|which| totals[which] + added[which] - dropped[which]);
            }
        }
        let totals = self.totals();
        rules.consecutive_failures.is_some_and(|streak| self.streak >= streak)
            || (totals[CALLS] >= rules.calls_needed()
                && rules.is_rate_reached(totals, totals[CALLS]))
    }

    pub(super) fn shortcut(&self, rules: &Rules) -> Shortcut {
        let totals = self.totals();
        match &self.calls {
            _ if self.streak > 0 => Shortcut::None,
            _ if !rules.uses_window() => Shortcut::Skip,
            Calls::Counted { size, .. } if totals == [*size as u64, 0, 0] => Shortcut::Skip,
            // A success can open the breaker too, by being the call that makes up the minimum.
            Calls::Timed(window)
                if !rules.is_rate_reached(totals, totals[CALLS].max(rules.calls_needed())) =>
            {
                Shortcut::TallyUntil(window.newest_ends())
            }
            _ => Shortcut::None,
        }
    }

    /// Whether forgetting these calls would lose no failure.
    pub(super) fn is_clean(&mut self, rules: &Rules, now: Tick) -> bool {
        if let Calls::Timed(window) = &mut self.calls {
            window.advance(now);
        }
        let [calls, failures, slow] = self.totals();
        calls == 0 || (self.streak == 0 && (failures + slow == 0 || !rules.uses_window()))
    }
}
