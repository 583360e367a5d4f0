//! A stack as plain data: what the rules need to know of each layer.

use std::fmt;
use std::time::Duration;

use super::Rule;
use crate::base::clock::Span;
use crate::base::timed::Mode;
use crate::layers::breaker::{Rules, Window};
use crate::{Backoff, Budget};

#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub(crate) stack: Option<String>,
    /// Outermost first.
    pub(crate) steps: Vec<Step>,
    pub(crate) facts: Facts,
    pub(crate) allowed: Vec<Rule>,
}

/// What the user has stated about a stack's traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Facts {
    pub(crate) rate: Option<f64>,
    pub(crate) p99: Option<Duration>,
    pub(crate) p999: Option<Duration>,
    pub(crate) caller_budget: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) name: String,
    pub(crate) line: Option<usize>,
    pub(crate) role: Role,
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    Timeout {
        limit: Span,
        mode: Mode,
    },
    Deadline {
        limit: Span,
    },
    Replay(usize),
    Retry(Retries),
    Hedge(Hedges),
    Breaker {
        rules: Rules,
        is_keyed: bool,
    },
    Bulkhead {
        limit: usize,
        queue: usize,
        max_wait: Span,
        is_keyed: bool,
    },
    RateLimit {
        calls: u32,
        per: Span,
        burst: u32,
        max_wait: Span,
        is_keyed: bool,
    },
    /// A fallback or a last good response.
    StandIn,
    Propagate,
    IdempotencyKey,
    GrpcMethods,
}

#[derive(Clone, Debug)]
pub(crate) struct Retries {
    /// `None` is no limit.
    pub(crate) most: Option<u32>,
    pub(crate) backoff: Backoff,
    pub(crate) max_retry_after: Span,
    pub(crate) budget: Option<Budget>,
}

#[derive(Clone, Debug)]
pub(crate) struct Hedges {
    pub(crate) most: u32,
    /// The delay; or, with a percentile, the least that it may be.
    pub(crate) min_delay: Span,
    pub(crate) percentile: Option<f64>,
    pub(crate) budget: Option<Budget>,
}

#[cfg(feature = "serde")]
impl Role {
    /// The same, with one state per key or one for all.
    pub(crate) fn keyed(mut self, by_key: bool) -> Self {
        if let Self::Breaker { is_keyed, .. }
        | Self::Bulkhead { is_keyed, .. }
        | Self::RateLimit { is_keyed, .. } = &mut self
        {
            *is_keyed = by_key;
        }
        self
    }
}

impl Step {
    /// The limit of a timeout or a deadline that has one.
    pub(super) fn limit(&self) -> Option<Duration> {
        match self.role {
            Role::Timeout { limit, .. } | Role::Deadline { limit } => limit.limited(),
            _ => None,
        }
    }

    /// Whether it can send a request more than once.
    pub(super) fn repeats(&self) -> bool {
        match &self.role {
            Role::Retry(retries) => retries.most != Some(0),
            Role::Hedge(hedges) => hedges.most > 0,
            _ => false,
        }
    }
}

/// The shortest limit among `steps`, with its layer; the innermost of equals.
pub(super) fn tightest(steps: &[Step]) -> Option<(&Step, Duration)> {
    steps.iter().rev().filter_map(|step| Some((step, step.limit()?))).min_by_key(|&(_, l)| l)
}

/// A duration as a policy file would spell it.
pub(super) struct Shown(pub(super) Duration);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let fills = |unit: u64| self.0.subsec_nanos() == 0 && seconds.is_multiple_of(unit);
        match [(86_400, "d"), (3600, "h"), (60, "m")].iter().find(|(n, _)| fills(*n)) {
            _ if self.0 == Duration::MAX => f.write_str("unlimited"),
            _ if self.0.is_zero() => f.write_str("0s"),
            Some((unit, name)) => write!(f, "{}{name}", seconds / unit),
            None => write!(f, "{:?}", self.0),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.role)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |span: &Span| Shown(span.duration());
        let each = |is_keyed: &bool| if *is_keyed { ", for each key" } else { "" };
        let paid = |budget: &Option<Budget>| match budget {
            Some(budget) => format!("a budget of {} a success", budget.terms().ratio),
            None => "no budget".into(),
        };
        match self {
            Self::Timeout { limit, mode } if mode.cooperative => {
                write!(f, "cooperative timeout, {}, grace {}", shown(limit), shown(&mode.grace))
            }
            Self::Timeout { limit, .. } => write!(f, "timeout, {}", shown(limit)),
            Self::Deadline { limit } => {
                write!(f, "the caller's deadline, {} at most", shown(limit))
            }
            Self::Replay(limit) => write!(f, "keeps {limit} bytes of a request body"),
            Self::Retry(Retries { most, backoff, budget, .. }) => {
                let count =
                    most.map_or("unlimited retries".into(), |n| counted(n, "retry", "retries"));
                let longest = shown(&backoff.longest(most.unwrap_or(u32::MAX).max(1)));
                write!(f, "{count}, waits of up to {longest}, {}", paid(budget))
            }
            Self::Hedge(Hedges { most, min_delay, percentile, budget }) => {
                let delay = percentile.map_or(shown(min_delay).to_string(), |p| format!("p{p}"));
                write!(f, "{} after {delay}, {}", counted(*most, "hedge", "hedges"), paid(budget))
            }
            Self::Breaker { rules, is_keyed } => {
                write!(
                    f,
                    "opens for {} at {}{}",
                    shown(&rules.open_for),
                    triggers(rules),
                    each(is_keyed)
                )
            }
            Self::Bulkhead { limit, queue, is_keyed, .. } => {
                write!(f, "{limit} calls at once and {queue} queued{}", each(is_keyed))
            }
            Self::RateLimit { calls, per, burst, is_keyed, .. } => {
                write!(f, "{calls} calls in {}, {burst} at once{}", shown(per), each(is_keyed))
            }
            Self::StandIn => f.write_str("answers when the dependency fails"),
            Self::Propagate => f.write_str("sends the time left"),
            Self::IdempotencyKey => f.write_str("gives writes an Idempotency-Key"),
            Self::GrpcMethods => f.write_str("marks gRPC methods"),
        }
    }
}

fn counted(count: u32, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

fn triggers(rules: &Rules) -> String {
    let among = match rules.window {
        Window::Time(time) => {
            format!("at least {} calls in {}", rules.min_calls, Shown(time.duration()))
        }
        Window::Count(calls) => format!("the last {calls} calls"),
    };
    let triggers = [
        rules.opening_rate().map(|rate| format!("a failure rate of {rate} among {among}")),
        rules.consecutive_failures.map(|count| format!("{count} failures in a row")),
        rules.slow_calls.map(|(from, rate)| {
            format!("a rate of {rate} taking {} among {among}", Shown(from.duration()))
        }),
    ];
    triggers.into_iter().flatten().collect::<Vec<_>>().join(", or ")
}
