//! A healthy server that takes its time, for the gateway to call.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use clap::Parser;
use tokio::net::TcpListener;

/// Requests take these times in turn, in milliseconds.
const LATENCIES: [u64; 10] = [150, 330, 600, 200, 280, 380, 250, 900, 300, 420];

/// Answers every request with 200, after 150 to 900 ms.
#[derive(Parser)]
#[command(name = "slow_upstream")]
struct Args {
    /// Where to take requests.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9000")]
    listen: SocketAddr,
}

async fn answer() -> &'static str {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let turn = REQUESTS.fetch_add(1, Ordering::Relaxed) % LATENCIES.len();
    tokio::time::sleep(Duration::from_millis(LATENCIES[turn])).await;
    "done\n"
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let listener = TcpListener::bind(Args::parse().listen).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, Router::new().fallback(answer)).await
}
