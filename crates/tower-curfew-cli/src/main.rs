//! `curfew`: checks a policy before it ships, and simulates stacks under overload.

mod check;
mod init;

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
enum Command {
    /// Find what is wrong with a policy, and say how to mend it
    Check(check::Args),
    /// Print a commented policy to start from
    Init,
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Check(args) => check::run(&args),
        Command::Init => init::run(),
    }
}
