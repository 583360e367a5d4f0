//! A reverse proxy for one upstream, built on tower-curfew's presets or on a policy file.

mod args;
mod headers;
mod metrics;
mod proxy;
mod reload;
mod server;
mod stacks;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use tower_curfew::policy::Policy;
use tower_curfew::{BoxError, MetricsListener};
use tracing_subscriber::prelude::*;

pub use args::Args;

/// Runs the gateway until it is interrupted.
pub fn run(args: Args) -> ExitCode {
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    tracing_subscriber::registry().with(log).with(args.log.clone()).init();
    match serve(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn serve(args: Args) -> Result<(), BoxError> {
    let metrics = metrics::install()?;
    let gateway = match &args.policy {
        None => stacks::from_presets(&args)?,
        Some(file) => {
            let policy = Policy::load(file)?;
            policy.add_listener(MetricsListener::new());
            reload::on_hangup(policy.clone())?;
            stacks::from_policy(&policy, &args)?
        }
    };
    let public = server::bind(args.listen).await?;
    let private = server::bind(args.metrics).await?;
    say(format_args!("listening on http://{}", public.local_addr()?));
    say(format_args!("metrics on http://{}/metrics", private.local_addr()?));
    tokio::spawn(server::serve(private, metrics, std::future::pending()));
    server::serve(public, gateway, async { drop(tokio::signal::ctrl_c().await) }).await;
    Ok(())
}

/// `println!`, but a closed pipe does not bring the gateway down.
fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
