//! What the presets' defaults must achieve.

use std::fmt;

use super::Problem;
use super::measures::Measures;
use super::run::{Report, Run};
use super::scenario::{self as s, Scenario};
use super::stack::Stack::{self, Client, Full, Hedged};
use super::table;
use super::traffic::{Stated, Traffic};
use Bound::{AtLeast, AtMost};
use Measure::{Attempts, BreakerOpens, Goodput, P99, Recovery, Success};

/// The `full` targets must also hold at this many times the workers and rates.
const LARGE: u32 = 10;

#[derive(Clone, Copy, Debug)]
enum Measure {
    Attempts,
    Success,
    Goodput,
    Recovery,
    P99,
    BreakerOpens,
}

#[derive(Clone, Copy, Debug)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

type Target = (Scenario, Stack, &'static [(Measure, Bound)]);

const TARGETS: [Target; 16] = [
    (s::SLOW, Full, &[(Attempts, AtMost(1.1)), (Goodput, AtLeast(0.8)), (Recovery, AtMost(2.0))]),
    (s::SLOW, Client, &[(Goodput, AtLeast(0.4)), (Recovery, AtMost(2.0))]),
    (s::SLOW_FLEET, Full, &[(Goodput, AtLeast(0.8))]),
    (s::OUTAGE, Full, &[(Attempts, AtMost(0.3)), (Recovery, AtMost(2.0))]),
    (s::HANG, Full, &[(Recovery, AtMost(2.0))]),
    (s::CHAIN, Full, &[(Attempts, AtMost(0.3))]),
    (s::FLAKY, Full, &[(Success, AtLeast(0.9999)), (Attempts, AtMost(1.06))]),
    (s::DEGRADED, Full, &[(Success, AtLeast(0.99)), (BreakerOpens, AtMost(0.0))]),
    (s::QUIET, Full, &[(Success, AtLeast(0.995))]),
    (s::BLIP, Full, &[(Success, AtLeast(0.99))]),
    (s::TAIL, Hedged, &[(P99, AtMost(250.0)), (Attempts, AtMost(1.06))]),
    (s::OVERLOAD_2X, Full, &[(Goodput, AtLeast(0.95))]),
    (s::OVERLOAD_2X, Client, &[(Goodput, AtLeast(0.95))]),
    (s::OVERLOAD_5X, Full, &[(Goodput, AtLeast(0.95))]),
    (s::OVERLOAD_5X, Client, &[(Goodput, AtLeast(0.95))]),
    (s::BURST, Full, &[(Success, AtLeast(0.9))]),
];

/// The stacks other than `full` that `scenario` has a target for.
pub fn further_stacks(scenario: &Scenario) -> impl Iterator<Item = Stack> {
    let named = TARGETS.into_iter().filter(move |(of, ..)| of == scenario);
    named.map(|(_, stack, _)| stack).filter(|stack| *stack != Full)
}

/// Targets to check, each at a size and on seeds from 1 to a last.
pub struct Sweep(Vec<(Target, u32, u64)>);

impl Sweep {
    /// With no `scale`, both sizes. The large one takes a tenth of the seeds: as many requests.
    pub fn new(scenarios: &[Scenario], seeds: u64, scale: Option<u32>) -> Self {
        let sizes = match scale {
            Some(scale) => vec![(scale, seeds)],
            None => vec![(1, seeds), (LARGE, seeds.div_ceil(LARGE.into()))],
        };
        let mut checks = Vec::new();
        for (scale, seeds) in sizes {
            let applies = |(scenario, stack, _): &Target| {
                (scenarios.is_empty() || scenarios.contains(scenario))
                    && (scale == 1 || *stack == Full)
            };
            checks.extend(TARGETS.into_iter().filter(applies).map(|target| (target, scale, seeds)));
        }
        Self(checks)
    }

    pub fn runs(&self) -> Result<Vec<Run>, Problem> {
        let mut runs = Vec::new();
        for &((scenario, ref stack, _), scale, seeds) in &self.0 {
            let traffic = Traffic::new(&scenario, Stated::default(), scale)?;
            let run =
                |seed| Run { scenario, stack: stack.clone(), traffic, seed, is_plotted: false };
            runs.extend((1..=seeds).map(run));
        }
        if runs.is_empty() { Err(Problem::NoTargets) } else { Ok(runs) }
    }

    /// A table of the reports of [`runs`](Self::runs), and whether every target held.
    pub fn judge(&self, mut reports: &[Report]) -> (String, bool) {
        let mut table = table::new([
            "scenario", "stack", "size", "seeds", "target", "mean", "worst", "verdict",
        ]);
        let mut all_held = true;
        for ((scenario, stack, bounds), scale, seeds) in &self.0 {
            let own;
            (own, reports) = reports.split_at(*seeds as usize);
            for &(measure, bound) in *bounds {
                let values: Vec<_> =
                    own.iter().map(|report| measure.of(&report.measures)).collect();
                let misses = (1..).zip(&values).filter(|&(_, &value)| !bound.admits(value));
                let misses: Vec<_> = misses.map(|(seed, _): (u64, _)| seed.to_string()).collect();
                let known: Option<Vec<f64>> = values.into_iter().collect();
                let mean = known.as_ref().map(|all| all.iter().sum::<f64>() / all.len() as f64);
                let worst = known.and_then(|all| all.into_iter().reduce(|a, b| bound.worse(a, b)));
                all_held &= misses.is_empty();
                table.add_row([
                    scenario.name.to_owned(),
                    stack.name().to_owned(),
                    format!("{scale}x"),
                    seeds.to_string(),
                    format!("{measure} {bound}"),
                    table::figure(mean, 4),
                    table::figure(worst, 4),
                    match misses.join(", ") {
                        seeds if seeds.is_empty() => "held".to_owned(),
                        seeds => format!("MISSED on seed {seeds}"),
                    },
                ]);
            }
        }
        (table.trim_fmt(), all_held)
    }
}

impl Measure {
    fn of(self, measures: &Measures) -> Option<f64> {
        match self {
            Attempts => measures.attempts,
            Success => measures.success,
            Goodput => measures.goodput,
            Recovery => measures.recovery_s.map(f64::from),
            P99 => measures.p99_ms.map(f64::from),
            BreakerOpens => Some(measures.breaker_opens.into()),
        }
    }
}

impl Bound {
    fn admits(self, value: Option<f64>) -> bool {
        value.is_some_and(|value| match self {
            AtLeast(least) => value >= least,
            AtMost(most) => value <= most,
        })
    }

    fn worse(self, one: f64, other: f64) -> f64 {
        match self {
            AtLeast(_) => one.min(other),
            AtMost(_) => one.max(other),
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Attempts => "attempts",
            Success => "success",
            Goodput => "goodput",
            Recovery => "recovery_s",
            P99 => "p99_ms",
            BreakerOpens => "breaker_opens",
        })
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(least) => write!(f, ">= {least}"),
            AtMost(most) => write!(f, "<= {most}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::recorder::Record;
    use super::*;

    #[test]
    fn a_miss_on_one_seed_fails_the_sweep_and_is_named() {
        let sweep = Sweep::new(&[s::HANG], 3, Some(1));
        let judged = |recoveries: [Option<u32>; 3]| {
            let report = |(run, recovery_s)| {
                let (attempts, success, goodput, p99_ms) = (None, None, None, None);
                let measures =
                    Measures { attempts, success, goodput, recovery_s, p99_ms, breaker_opens: 0 };
                Report { run, measures, record: Record::default() }
            };
            let runs = sweep.runs().unwrap().into_iter();
            sweep.judge(&runs.zip(recoveries).map(report).collect::<Vec<_>>())
        };
        assert!(judged([Some(0), Some(2), Some(1)]).1);
        let (table, all_held) = judged([Some(0), Some(3), None]);
        assert!(!all_held);
        assert!(table.contains("MISSED on seed 2, 3"), "{table}");
    }
}
