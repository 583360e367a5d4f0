//! Provokes races between a statement's end and its cancel, and exits with 1 if any harms the
//! connection's next user.
//!
//! ```sh
//! scripts/with-postgres cargo run --release -p tower-curfew-postgres --all-features \
//!     --example postgres_races
//! ```

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use clap::Parser;
use support::db::Driver;
use support::races;
use support::server::Server;

#[derive(Parser)]
struct Arguments {
    /// Races for each driver.
    #[arg(long, default_value_t = 10_000)]
    races: u64,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { races } = Arguments::parse();
    let mut all_hold = true;
    for driver in [Driver::TokioPostgres, Driver::Sqlx] {
        let server = Server::new(driver).await;
        let tally = races::run(&server.setup, races).await;
        println!(
            "{driver:?}: {} stopped, {} finished first, {} kinds of harm: {}",
            tally.stopped,
            tally.finished,
            tally.harm.len(),
            if tally.holds() { "ok" } else { "MISSED" },
        );
        tally.harm.iter().for_each(|harm| println!("  {harm}"));
        all_hold &= tally.holds();
    }
    if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
