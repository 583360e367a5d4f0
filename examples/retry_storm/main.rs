//! A shop whose pricing service turns slow, first under tower's own retry and timeouts, then
//! under the presets. `src/stack.rs` holds all that differs between the two.
//!
//! Run it with `cargo run --example retry_storm`.

use example_retry_storm::{PRICING_WORKERS, Report, SHOP_WORKERS, Stack, run};
use tower_curfew::BoxError;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    println!(
        "A shop with {SHOP_WORKERS} workers serves /quote, which calls a pricing service with"
    );
    println!("{PRICING_WORKERS} workers, and /catalog, which calls nothing. Each run takes 18 s.");
    for stack in [Stack::Naive, Stack::Curfew] {
        println!("\n{stack:?}");
        println!("  pricing   attempts   most jobs   most shop      /quote   /catalog");
        println!("  is        a quote    in pricing  workers busy   answered answered");
        run(stack).await?.iter().for_each(print_row);
    }
    Ok(())
}

fn print_row(report: &Report) {
    println!(
        "  {:<9} {:>7.2} {:>13} {:>13} {:>9.0}% {:>7.0}%",
        report.phase,
        report.attempts_per_quote,
        report.most_pricing_jobs,
        report.most_shop_workers,
        100.0 * report.quotes_answered,
        100.0 * report.catalogs_answered,
    );
}
