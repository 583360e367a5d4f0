//! `curfew`: checks a policy before it ships, and simulates stacks under overload.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Checks tower-curfew policies and simulates them under overload.
#[derive(Debug, Parser)]
#[command(name = "curfew", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {}

fn main() -> ExitCode {
    match Cli::parse().command {}
}
