//! Attempt latencies from what a `/metrics` endpoint serves.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use prometheus_scraper::borrowed::MetricValue;
use prometheus_scraper::owned::Number;
use prometheus_scraper::{TextFormat, text_parse_family};

use super::latency::Tail;
use super::observed::Observed;
use super::{Outline, Role};

const DURATION: &str = "curfew_duration_seconds";
const LIMIT: &str = "curfew_limit_seconds";
const MOST_BYTES: u64 = 256 << 20;

/// The latencies in a Prometheus text dump of this crate's metrics.
///
/// It reads histograms and summaries, and adds up series that differ in other labels, such as
/// `instance`. Other programs' metrics are skipped unread.
#[derive(Clone, Debug)]
pub struct MetricsDump {
    /// By stack and layer.
    timeouts: BTreeMap<(String, String), Observed>,
}

/// A metrics dump that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{problem}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct DumpError {
    line: Option<usize>,
    problem: String,
}

impl DumpError {
    fn new(line: Option<usize>, problem: impl Into<String>) -> Self {
        Self { line, problem: problem.into() }
    }

    /// The line, from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl MetricsDump {
    /// Reads a file of up to 256 MiB. For text in memory, use `str::parse`.
    ///
    /// # Errors
    ///
    /// The file cannot be read, one of our lines is malformed, or it has no latencies of ours.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, DumpError> {
        let mut text = String::new();
        File::open(file)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text))
            .map_err(|error| DumpError::new(None, format!("cannot be read: {error}")))?;
        text.parse()
    }

    pub(super) fn tail_of(&self, outline: &Outline, notes: &mut Vec<String>) -> Option<Tail> {
        let is_timed = |role: &Role| matches!(role, Role::Timeout { .. } | Role::Deadline { .. });
        let index = outline.steps.iter().rposition(|step| is_timed(&step.role))?;
        let (stack, layer) = (outline.stack.as_deref().unwrap_or(""), &outline.steps[index].name);
        if outline.steps[index..].iter().any(super::Step::repeats) {
            notes.push(format!("the dump is not used, since `{layer}` times calls, not attempts"));
            return None;
        }
        let Some(observed) = self.timeouts.get(&(stack.to_owned(), layer.clone())) else {
            let known = self.timeouts.keys().take(8).map(|(s, l)| format!("{s:?}/{l:?}"));
            let known = known.collect::<Vec<_>>().join(", ");
            notes.push(format!("the dump has nothing for {stack:?}/{layer:?}, but has {known}"));
            return None;
        };
        observed.tail(notes)
    }
}

impl FromStr for MetricsDump {
    type Err = DumpError;

    fn from_str(text: &str) -> Result<Self, DumpError> {
        if text.len() as u64 > MOST_BYTES {
            return Err(DumpError::new(None, "is over 256 MiB; keep only the `curfew_` lines"));
        }
        let mut all = BTreeMap::<_, Series>::new();
        // Line by line, so that a dump which was filtered or joined to another reads the same.
        let line_end = if text.contains('\n') { '\n' } else { '\r' };
        for (index, line) in text.trim_start_matches('\u{feff}').split(line_end).enumerate() {
            let line = line.trim();
            if line.starts_with(DURATION) || line.starts_with(LIMIT) {
                let malformed = || DumpError::new(Some(index + 1), "not a valid Prometheus sample");
                let (name, mut labels, value) = sample(line).ok_or_else(malformed)?;
                let point = labels.remove("le").or_else(|| labels.remove("quantile"));
                let series = all.entry(labels).or_default();
                series.add(&name, point.as_deref(), value).ok_or_else(malformed)?;
            }
        }
        let mut timeouts = BTreeMap::new();
        for (labels, series) in &all {
            let label = |name: &str| labels.get(name).cloned().unwrap_or_default();
            let observed = timeouts.entry((label("stack"), label("layer"))).or_default();
            series.add_to(observed, &label("ending")).ok_or_else(|| {
                let problem = format!("the buckets of {labels:?} are incomplete or out of order");
                DumpError::new(None, problem)
            })?;
        }
        if all.values().all(|series| series.buckets.is_empty() && series.quantiles.is_empty()) {
            let problem = format!("has no `{DURATION}`; dump /metrics after some calls were made");
            return Err(DumpError::new(None, problem));
        }
        Ok(Self { timeouts })
    }
}

/// A line's metric name, labels and value.
fn sample(line: &str) -> Option<(String, BTreeMap<String, String>, f64)> {
    let mut family = text_parse_family(line, TextFormat::Prometheus).ok()?;
    let metric = family.metric.pop()?;
    let value = match metric.value {
        MetricValue::Untyped(Number::Int(whole)) => whole as f64,
        MetricValue::Untyped(Number::Float(float)) => float,
        _ => return None,
    };
    let labels = metric.label.into_iter().map(|pair| (pair.name.into(), pair.value.into()));
    Some((family.name.into(), labels.collect(), value))
}

fn duration(seconds: f64) -> Option<Duration> {
    (seconds >= 0.0).then(|| match (seconds * 1e9).round() as u64 {
        u64::MAX => Duration::MAX,
        nanos => Duration::from_nanos(nanos),
    })
}

/// The samples that share their labels.
#[derive(Default)]
struct Series {
    /// How many took no longer than each edge.
    buckets: BTreeMap<Duration, f64>,
    /// The share that took no longer than each time.
    quantiles: BTreeMap<Duration, f64>,
    sum: f64,
    count: f64,
    limit: Option<Duration>,
}

impl Series {
    fn add(&mut self, name: &str, point: Option<&str>, value: f64) -> Option<()> {
        let point = || point?.parse::<f64>().ok();
        let amount = (0.0..1e19).contains(&value).then_some(value);
        match name.strip_prefix(DURATION) {
            Some("_bucket") => *self.buckets.entry(duration(point()?)?).or_default() += amount?,
            Some("_sum") => self.sum += amount?,
            Some("_count") => self.count += amount?,
            Some("") => {
                let quantile = point().filter(|quantile| (0.0..=1.0).contains(quantile))?;
                // A summary whose window has emptied gives zero or NaN.
                if let Some(time) = duration(value).filter(|time| !time.is_zero()) {
                    let share = self.quantiles.entry(time).or_default();
                    *share = share.max(quantile);
                }
            }
            None if name == LIMIT => self.limit = duration(value),
            _ => {}
        }
        Some(())
    }

    fn add_to(&self, observed: &mut Observed, ending: &str) -> Option<()> {
        observed.limit = observed.limit.max(self.limit);
        let mut counts = self.buckets.clone();
        if !counts.is_empty() && !counts.contains_key(&Duration::MAX) {
            return None;
        }
        let mut share = 0.0;
        for (&time, &quantile) in &self.quantiles {
            share = quantile.max(share);
            counts.insert(time, share * self.count);
        }
        if !self.quantiles.is_empty() {
            counts.insert(Duration::MAX, self.count);
        }
        let mut below = 0.0;
        for (edge, count) in counts {
            let within = Some(count - below).filter(|within| *within >= 0.0)?;
            match ending {
                "answered" => observed.buckets.entry(edge).or_default().answered += within,
                "cut" | "dropped" => observed.buckets.entry(edge).or_default().unfinished += within,
                // A refused connection says nothing about how long an answer takes.
                _ => {}
            }
            below = count;
        }
        if ending == "cut" {
            observed.cut_sum += self.sum;
            observed.cut_count += self.count;
        }
        Some(())
    }
}
