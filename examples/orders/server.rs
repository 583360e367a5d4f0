//! One instance of the shop.

use std::net::SocketAddr;

use clap::Parser;
use example_orders::{Driver, shop};
use tokio::net::TcpListener;
use tower_curfew::BoxError;

/// Serves POST /orders, and prints its address once it is ready.
#[derive(Parser)]
struct Options {
    /// The database to create the tables in, as a postgres:// URL.
    database: String,
    /// How to talk to it.
    #[arg(long, value_enum, default_value_t)]
    driver: Driver,
    /// The address to serve on.
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Leave out the IdempotencyLayer.
    #[arg(long)]
    without_idempotency: bool,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let options = Options::parse();
    let shop = shop(options.driver, &options.database, !options.without_idempotency).await?;
    let listener = TcpListener::bind(options.listen).await?;
    println!("{}", listener.local_addr()?);
    Ok(axum::serve(listener, shop).await?)
}
