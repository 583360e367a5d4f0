//! A reverse proxy for one upstream. Start with `src/stacks.rs`.
//!
//! ```sh
//! cargo run --example gateway -- --listen 127.0.0.1:8080 --upstream http://127.0.0.1:9000
//! ```

use clap::Parser;

fn main() -> std::process::ExitCode {
    example_gateway::run(example_gateway::Args::parse())
}
