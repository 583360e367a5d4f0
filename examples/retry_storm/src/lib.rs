//! Steady traffic through a shop to a pricing service that is healthy, then slow, then healed.

mod gauge;
mod pricing;
mod shop;
mod stack;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower_curfew::BoxError;

pub use pricing::PRICING_WORKERS;
pub use shop::SHOP_WORKERS;
pub use stack::{CALLS_IN_FLIGHT, Stack};

use gauge::Gauge;
use pricing::Pricing;
use users::Users;

/// A stretch of the run, in which a price takes `job_time`.
struct Phase {
    name: &'static str,
    seconds: u32,
    job_time: Duration,
}

/// While it is slow, pricing can do 13 jobs a second, and users ask for 25.
const PHASES: [Phase; 3] = [
    Phase { name: "healthy", seconds: 2, job_time: Duration::from_millis(20) },
    Phase { name: "slow", seconds: 10, job_time: Duration::from_millis(300) },
    Phase { name: "healed", seconds: 3, job_time: Duration::from_millis(20) },
];

/// What was seen in one phase.
#[derive(Debug)]
pub struct Report {
    /// `healthy`, `slow` or `healed`.
    pub phase: &'static str,
    /// The requests that reached pricing, for each quote that users asked for.
    pub attempts_per_quote: f64,
    /// The most requests that were queued or running in pricing at once.
    pub most_pricing_jobs: usize,
    /// The most of the shop's workers that were busy at once.
    pub most_shop_workers: usize,
    /// The share of the phase's quotes that got a 200 in time.
    pub quotes_answered: f64,
    /// The same for the catalog, which does not need pricing.
    pub catalogs_answered: f64,
}

/// Starts both servers on loopback, sends them every phase's traffic, and reports on each.
///
/// # Errors
///
/// If a socket fails, as when the process may not open the 250 files that a storm takes.
pub async fn run(stack: Stack) -> Result<Vec<Report>, BoxError> {
    let (pricing, shop_workers) = (Pricing::new(), Arc::new(Gauge::default()));
    let mut servers = JoinSet::new();
    let pricing_address = serve(pricing.routes(stack)?, &mut servers).await?;
    let shop = shop::routes(stack, pricing_address, Arc::clone(&shop_workers))?;
    let users = Users::of(serve(shop, &mut servers).await?);

    let mut observed = Vec::new();
    for phase in PHASES {
        pricing.set_job_time(phase.job_time);
        let visits = users.visit_for(phase.seconds).await;
        observed.push((phase.name, visits, pricing.jobs.take(), shop_workers.take()));
    }
    // Users keep coming, or the last phase's requests would finish in an empty shop.
    let _unmeasured = users.visit_for(users::QUOTE_PATIENCE_SECONDS).await;

    let mut reports = Vec::new();
    for (phase, visits, jobs, workers) in observed {
        reports.push(Report {
            phase,
            attempts_per_quote: jobs.arrivals as f64 / visits.quotes.len() as f64,
            most_pricing_jobs: jobs.peak,
            most_shop_workers: workers.peak,
            quotes_answered: users::share_answered(visits.quotes).await?,
            catalogs_answered: users::share_answered(visits.catalogs).await?,
        });
    }
    Ok(reports)
}

/// Serves `app` on a free port until `servers` is dropped.
async fn serve(
    app: Router,
    servers: &mut JoinSet<std::io::Result<()>>,
) -> Result<SocketAddr, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    servers.spawn(axum::serve(listener, app).into_future());
    Ok(address)
}
