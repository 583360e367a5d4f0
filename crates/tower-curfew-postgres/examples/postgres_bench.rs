//! Measures what the pools cost on the happy path and how soon they stop a statement, and exits
//! with 1 if a target is missed.
//!
//! ```sh
//! scripts/with-postgres cargo run --release -p tower-curfew-postgres --all-features \
//!     --example postgres_bench
//! ```

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use sqlx::postgres::PgPoolOptions;
use support::db::{Db, Driver};
use support::hops::Hops;
use support::server::Server;
use tokio::time::Instant;
use tokio_postgres::NoTls;
use tower_curfew::Deadline;

const MOST_OVERHEAD: f64 = 1.15;
const LATEST_STOP: Duration = Duration::from_millis(50);
const SELECT: &str = "select 1";
const BATCH: u32 = 50;

#[derive(Parser)]
struct Arguments {
    /// Pairs of batches for each comparison.
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Statements to stop, for each driver and cause.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    stops: u32,
}

#[tokio::main]
async fn main() -> ExitCode {
    // In a task, as a handler is: `main` itself is woken from another thread.
    let all_met = tokio::spawn(measure(Arguments::parse())).await.unwrap();
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn measure(Arguments { rounds, stops }: Arguments) -> bool {
    let mut all_met = true;
    for driver in [Driver::TokioPostgres, Driver::Sqlx] {
        println!("{driver:?}");
        let server = Server::new(driver).await;
        all_met &= happy_path(&server, rounds).await;
        all_met &= stopping(&server, stops).await;
    }
    all_met
}

/// Times two expressions in alternating batches, so that the machine's load falls on both.
macro_rules! compare {
    ($name:literal, $rounds:expr, $bare:expr, $ours:expr) => {{
        let (mut bare, mut ours) = (Vec::new(), Vec::new());
        for batch in 0..2 * $rounds {
            // Bare, ours, ours, bare: neither always goes first.
            let is_bare = matches!(batch % 4, 0 | 3);
            let started = Instant::now();
            for _ in 0..BATCH {
                if is_bare {
                    $bare.unwrap();
                } else {
                    // A deadline and a signal of its own, as each request has.
                    let work = async { $ours };
                    Deadline::after(Duration::from_secs(10)).scope(work).await.unwrap();
                }
            }
            if is_bare { &mut bare } else { &mut ours }.push(started.elapsed() / BATCH);
        }
        report_overhead($name, bare, ours)
    }};
}

async fn happy_path(server: &Server, rounds: u32) -> bool {
    let url = &server.setup.url;
    match server.setup.open() {
        Db::TokioPostgres(ours) => {
            let manager = deadpool_postgres::Manager::new(url.parse().unwrap(), NoTls);
            let bare = deadpool_postgres::Pool::builder(manager).max_size(1).build().unwrap();
            let pooled = compare!(
                "from the pool",
                rounds,
                bare.get().await.unwrap().query_one(SELECT, &[]).await,
                ours.get().await.unwrap().query_one(SELECT, &[]).await
            );
            let (bare, ours) = (bare.get().await.unwrap(), ours.get().await.unwrap());
            let bare_select = bare.prepare(SELECT).await.unwrap();
            let our_select = ours.prepare(SELECT).await.unwrap();
            let held = compare!(
                "prepared, connection held",
                rounds,
                bare.query_one(&bare_select, &[]).await,
                ours.query_one(&our_select, &[]).await
            );
            pooled && held
        }
        Db::Sqlx(ours) => {
            let bare = PgPoolOptions::new().max_connections(1).connect(url).await.unwrap();
            let pooled = compare!(
                "from the pool",
                rounds,
                sqlx::query(SELECT).fetch_one(&bare).await,
                sqlx::query(SELECT).fetch_one(&ours).await
            );
            let mut bare = bare.acquire().await.unwrap();
            let mut ours = ours.acquire().await.unwrap();
            let held = compare!(
                "prepared, connection held",
                rounds,
                sqlx::query(SELECT).fetch_one(&mut *bare).await,
                sqlx::query(SELECT).fetch_one(&mut ours).await
            );
            pooled && held
        }
    }
}

fn report_overhead(name: &str, mut bare: Vec<Duration>, mut ours: Vec<Duration>) -> bool {
    let pairs = ours.iter().zip(&bare);
    let mut ratios: Vec<_> = pairs.map(|(ours, bare)| ours.div_duration_f64(*bare)).collect();
    let ratio = percentile(&mut ratios, 50);
    let (bare, ours) = (percentile(&mut bare, 50), percentile(&mut ours, 50));
    let figures =
        format!("bare {bare:.1?}, ours {ours:.1?}, {ratio:.2}x (at most {MOST_OVERHEAD})");
    report(&format!("select 1, {name}"), &figures, ratio <= MOST_OVERHEAD)
}

async fn stopping(server: &Server, stops: u32) -> bool {
    let hops = Hops::to(server.setup.open()).await;
    let (mut disconnects, mut timeouts) = (Vec::new(), Vec::new());
    for _ in 0..stops {
        disconnects.push(hops.disconnect(server).await);
        timeouts.push(hops.time_out(server, Duration::from_millis(150)).await);
    }
    let mut all_met = true;
    for (cause, mut times) in [("disconnects", disconnects), ("times out", timeouts)] {
        let (median, tail) = (percentile(&mut times, 50), percentile(&mut times, 99));
        let figures = format!("p50 {median:.1?}, p99 {tail:.1?} (at most {LATEST_STOP:?})");
        all_met &= report(&format!("gone after the caller {cause}"), &figures, tail <= LATEST_STOP);
    }
    all_met
}

fn report(name: &str, figures: &str, is_met: bool) -> bool {
    println!("  {name:<38}{figures}: {}", if is_met { "ok" } else { "MISSED" });
    is_met
}

/// By nearest rank.
fn percentile<T: Copy + PartialOrd>(samples: &mut [T], percent: usize) -> T {
    samples.sort_by(|a, b| a.partial_cmp(b).unwrap());
    samples[(samples.len() * percent).div_ceil(100) - 1]
}
