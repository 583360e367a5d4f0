//! Steady traffic with faults on both sides of the gateway, and then a search for leaks.

mod callers;
mod faults;
mod policies;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tests_gateway::{Caller, Gateway, Upstream, eventually};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tower_curfew::BoxError;
use tower_curfew::policy::parse_duration;

use self::callers::Outcome;
use self::faults::Faults;
use self::policies::{PERMITS, PolicyFile};
use crate::{Report, mebibytes};

const RELOAD_EVERY: Duration = Duration::from_secs(2);
/// Calls beyond this many at once are not made.
const MOST_CALLS: usize = 400;
/// What the last quarter's median memory may exceed the second quarter's by.
const MOST_GROWTH_KIBIBYTES: u64 = 1024;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long the traffic lasts.
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    duration: Duration,
    /// Requests a second.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=5000))]
    rate: u32,
}

/// What a gateway holds. With no call in flight it is always the same.
#[derive(Debug, PartialEq)]
struct Holdings {
    tasks: f64,
    sockets: usize,
    in_flight: f64,
    queued: f64,
}

impl Holdings {
    async fn of(gateway: &Gateway) -> Self {
        let (sockets, dump) = (gateway.sockets(), gateway.scrape().await);
        let sum = |metric| dump.sum(metric, &[]).unwrap_or(0.0);
        let (in_flight, queued) = (sum("curfew_in_flight"), sum("curfew_queued"));
        Self { tasks: sum("gateway_tasks"), sockets, in_flight, queued }
    }
}

#[derive(Default)]
struct Log {
    outcomes: BTreeMap<Outcome, u64>,
    reloads: usize,
    /// Reloads that took a bad file, or refused a good one.
    wrong_reloads: usize,
    memory: Vec<u64>,
}

pub(crate) async fn run(args: Args) -> Result<Report, BoxError> {
    if args.duration < 10 * RELOAD_EVERY {
        return Err("--duration must be at least 20s".into());
    }
    let faults = Arc::new(Faults::new());
    let answering = Arc::clone(&faults);
    let upstream = Upstream::start(move |request| Arc::clone(&answering).answer(request)).await;
    let file = PolicyFile::new()?;
    let flags = ["--policy", file.path()];
    let mut gateway = Gateway::start(std::env::current_exe()?, upstream.address, &flags).await;
    let at_rest = Holdings::of(&gateway).await;

    let log = drive(&args, &mut gateway, &file).await?;

    let mut report = Report::default();
    report_traffic(&mut report, &log, &gateway).await;
    let repeats = faults.repeated_writes();
    report.check(repeats == 0, format_args!("{repeats} POSTs reached the upstream twice"));
    report_memory(&mut report, &log.memory, gateway.peak_memory());
    let is_at_rest = eventually(async || Holdings::of(&gateway).await == at_rest).await;
    sleep(Duration::from_millis(100)).await;
    let now = Holdings::of(&gateway).await;
    report.check(is_at_rest, format_args!("before: {at_rest:?}; after: {now:?}"));
    file.write_for_permit_count()?;
    gateway.reload().await;
    let permits = count_permits(&gateway, &faults).await;
    report.check(permits == PERMITS, format_args!("{permits} of {PERMITS} permits can be taken"));
    Ok(report)
}

async fn drive(args: &Args, gateway: &mut Gateway, file: &PolicyFile) -> Result<Log, BoxError> {
    let (mut log, mut calls, started) = (Log::default(), JoinSet::new(), Instant::now());
    let mut arrivals = interval(Duration::from_secs(1) / args.rate);
    let mut reloads = interval(RELOAD_EVERY);
    reloads.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut next_id = 0;
    while started.elapsed() < args.duration {
        tokio::select! {
            _ = arrivals.tick() => if calls.len() < MOST_CALLS {
                calls.spawn(callers::call(gateway.address, next_id));
                next_id += 1;
            },
            Some(outcome) = calls.join_next() => *log.outcomes.entry(outcome?).or_default() += 1,
            _ = reloads.tick() => {
                let is_valid = file.write(log.reloads)?;
                let was_taken = gateway.reload().await == "policy reloaded";
                log.wrong_reloads += usize::from(was_taken != is_valid);
                log.memory.push(gateway.memory());
                if log.reloads % 15 == 0 {
                    let (seconds, memory) = (started.elapsed().as_secs(), mebibytes(gateway.memory()));
                    println!("{seconds:4} s {memory:5.1} MiB {:?}", Holdings::of(gateway).await);
                }
                log.reloads += 1;
            }
        }
    }
    for outcome in calls.join_all().await {
        *log.outcomes.entry(outcome).or_default() += 1;
    }
    Ok(log)
}

async fn report_traffic(report: &mut Report, log: &Log, gateway: &Gateway) {
    let calls: u64 = log.outcomes.values().sum();
    let count = |outcome| log.outcomes.get(&outcome).copied().unwrap_or(0);
    let is_sound = count(Outcome::Wrong) + count(Outcome::Hung) == 0;
    let mostly_served = count(Outcome::Served) > calls / 3;
    report.check(is_sound && mostly_served, format_args!("{calls} calls: {:?}", log.outcomes));
    let (reloads, wrong) = (log.reloads, log.wrong_reloads);
    report.check(wrong == 0, format_args!("{reloads} reloads, {wrong} with the wrong result"));

    // A soak that never reached these paths would prove nothing about them.
    let dump = gateway.scrape().await;
    for (what, metric, labels) in [
        ("timeouts", "curfew_timeouts_total", &[][..]),
        ("retries", "curfew_retries_total", &[]),
        ("hedges", "curfew_hedges_total", &[]),
        ("sheds", "curfew_rejections_total", &[("reason", "overloaded")]),
        ("breaker openings", "curfew_breaker_changes_total", &[("to", "open")]),
        (
            "dropped calls",
            "curfew_duration_seconds_count",
            &[("ending", "dropped"), ("stack", "server")],
        ),
    ] {
        let seen = dump.sum(metric, labels).unwrap_or(0.0);
        report.check(seen > 0.0, format_args!("{seen} {what}"));
    }
}

/// The first quarter is left out: the allocator is still finding its size.
fn report_memory(report: &mut Report, samples: &[u64], peak: u64) {
    let median_of_quarter = |index: usize| {
        let mut quarter =
            samples[index * samples.len() / 4..(index + 1) * samples.len() / 4].to_vec();
        quarter.sort_unstable();
        quarter.get(quarter.len() / 2).copied().unwrap_or(0)
    };
    let medians = [0, 1, 2, 3].map(median_of_quarter);
    let finding = format!(
        "median memory by quarter {:.1?} MiB, peak {:.1}",
        medians.map(mebibytes),
        mebibytes(peak)
    );
    report.check(medians[3] <= medians[1] + MOST_GROWTH_KIBIBYTES, finding);
}

/// Offers the upstream twice as many calls as there are permits, and counts those that arrive.
/// The gauges cannot tell this: they would agree with a bulkhead that had lost count.
async fn count_permits(gateway: &Gateway, faults: &Faults) -> usize {
    let mut calls = JoinSet::new();
    for _ in 0..2 * PERMITS {
        calls.spawn(Caller::get(gateway.address, "/hold"));
    }
    eventually(async || faults.held() >= PERMITS).await;
    sleep(Duration::from_secs(1)).await;
    faults.held()
}
