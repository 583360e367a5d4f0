//! The budget that keeps retries and hedges to a share of real traffic.

use std::cell::Cell;
use std::sync::Arc;

use super::clock::{Now, Span, Tick};
use super::label::SettingError;
use super::sync::{Mutex, MutexGuard, lock};
use super::window::{Tally, TimeWindow};

const WINDOW: Span = Span(10 * Span::SECOND.0);
const SUCCESSES: usize = 0;
const SPENT: usize = 1;
/// Absorbs rounding, so that 0.29 of 100 successes is 29 retries.
const ROUNDING: f64 = 1e-9;

thread_local! {
    /// The address of the budget that the outcome now on its way out was paid into.
    static CREDITED: Cell<usize> = const { Cell::new(0) };
}

/// Goes before each poll whose outcome may be [deposited](Budget::deposit_once).
#[inline]
pub(crate) fn expect_outcome() {
    CREDITED.set(0);
}

/// Limits extra attempts to a share of the last 10 s of successes, plus a small reserve.
///
/// Clones are the same budget, so layers can share one. Setting an option makes a new budget.
///
/// ```
/// use tower_curfew::{Budget, RetryLayer};
///
/// let budget = Budget::new().ratio(0.1).reserve(5, 0.1);
/// let reads = RetryLayer::new(3).budget(budget.clone());
/// let writes = RetryLayer::new(1).budget(budget);
/// ```
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    successes: Tally,
    ledger: Mutex<Ledger>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) ratio: f64,
    pub(crate) reserve: u32,
    pub(crate) refill_per_second: f64,
}

#[derive(Debug)]
struct Ledger {
    terms: Terms,
    window: TimeWindow<2>,
    reserve_spent: f64,
    refilled: Tick,
}

impl Budget {
    /// 20% of recent successes, and a reserve of 10 that refills at 0.4 a second.
    pub fn new() -> Self {
        Self::on(Terms { ratio: 0.2, reserve: 10, refill_per_second: 0.4 })
    }

    /// The extra attempts that each success earns, from 0 to 1,000.
    #[must_use]
    pub fn ratio(self, ratio: f64) -> Self {
        Self::on(Terms { ratio, ..self.terms() })
    }

    /// The extra attempts that need no successes. The reserve starts full.
    #[must_use]
    pub fn reserve(self, size: u32, refill_per_second: f64) -> Self {
        Self::on(Terms { reserve: size, refill_per_second, ..self.terms() })
    }

    /// How many extra attempts could be made right now.
    pub fn available(&self) -> u64 {
        let ledger = self.ledger(Tick::now());
        ledger.earned() + ledger.in_reserve()
    }

    fn on(terms: Terms) -> Self {
        let window = TimeWindow::new(WINDOW);
        let ledger = Ledger { terms, window, reserve_spent: 0.0, refilled: Tick::LONG_AGO };
        Self(Arc::new(Shared { successes: Tally::new(), ledger: Mutex::new(ledger) }))
    }

    pub(crate) fn terms(&self) -> Terms {
        lock(&self.0.ledger).terms
    }

    /// Becomes `old`, which goes on under this budget's terms.
    pub(crate) fn keep_state_of(&mut self, old: &Self) {
        let terms = self.terms();
        let mut ledger = old.ledger(Tick::now());
        ledger.terms = terms;
        ledger.reserve_spent = ledger.reserve_spent.min(terms.reserve.into());
        *self = old.clone();
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let terms = self.terms();
        if !(0.0..=1000.0).contains(&terms.ratio) {
            return Err(SettingError::new("ratio", "must be from 0 to 1000"));
        }
        if !(0.0..f64::INFINITY).contains(&terms.refill_per_second) {
            return Err(SettingError::new("refill_per_second", "must be 0 or more"));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn deposit(&self) {
        let mut now = Now::UNREAD;
        if !self.0.successes.try_add(&mut now) {
            self.ledger(now.get()).window.add(SUCCESSES, 1);
        }
    }

    /// Counts a success, unless a layer further in has just counted it for this same budget.
    #[inline]
    pub(crate) fn deposit_once(&self) {
        let address = Arc::as_ptr(&self.0).addr();
        if CREDITED.replace(address) != address {
            self.deposit();
        }
    }

    /// Pays for one extra attempt, if it can.
    pub(crate) fn withdraw(&self, now: Tick) -> bool {
        let mut ledger = self.ledger(now);
        if ledger.earned() > 0 {
            ledger.window.add(SPENT, 1);
        } else if ledger.in_reserve() > 0 {
            ledger.reserve_spent += 1.0;
        } else {
            return false;
        }
        true
    }

    /// The ledger, brought up to `now`.
    fn ledger(&self, now: Tick) -> MutexGuard<'_, Ledger> {
        let mut ledger = lock(&self.0.ledger);
        ledger.window.add(SUCCESSES, self.0.successes.drain());
        ledger.window.advance(now);
        self.0.successes.open_until(ledger.window.newest_ends());
        let seconds = now.since(ledger.refilled).duration().as_secs_f64();
        let refill = seconds * ledger.terms.refill_per_second;
        ledger.reserve_spent = (ledger.reserve_spent - refill).max(0.0);
        ledger.refilled = ledger.refilled.max(now);
        ledger
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new()
    }
}

impl Ledger {
    fn earned(&self) -> u64 {
        let totals = self.window.totals();
        let earned = (totals[SUCCESSES] as f64 * self.terms.ratio + ROUNDING) as u64;
        earned.saturating_sub(totals[SPENT])
    }

    fn in_reserve(&self) -> u64 {
        (f64::from(self.terms.reserve) - self.reserve_spent + ROUNDING) as u64
    }
}

#[cfg(test)]
mod races {
    use super::*;
    use crate::base::sync::race;

    fn one_retry_per_success() -> Arc<Budget> {
        let budget = Budget::new().ratio(1.0).reserve(0, 0.0);
        // The first success takes the lock, and opens the tally for those that follow.
        budget.deposit();
        Arc::new(budget)
    }

    #[test]
    fn successes_that_race_a_withdrawal_count_exactly_once() {
        loom::model(|| {
            let budget = one_retry_per_success();
            let deposit_twice = |budget: &Budget| (budget.deposit(), budget.deposit());
            let (_, is_paid) = race(&budget, deposit_twice, |b| b.withdraw(Tick::now()));
            assert!(is_paid);
            assert_eq!(budget.available(), 2);
        });
    }

    #[test]
    fn racing_successes_both_count() {
        loom::model(|| {
            let budget = one_retry_per_success();
            race(&budget, Budget::deposit, Budget::deposit);
            assert_eq!(budget.available(), 3);
        });
    }
}
