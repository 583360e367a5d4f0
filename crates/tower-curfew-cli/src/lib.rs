//! `curfew`: checks a policy before it ships, and simulates stacks under overload.
//!
//! It is a library only so that tests in other packages can run it, and has no API.

mod check;
mod init;
mod simulate;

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
    /// Run the real layers through overload scenarios, on virtual time
    Simulate(Box<simulate::Args>),
}

/// Runs the command with this process's arguments.
#[doc(hidden)]
pub fn run() -> ExitCode {
    match Cli::parse().command {
        Command::Check(args) => check::run(&args),
        Command::Init => init::run(),
        Command::Simulate(args) => simulate::run(&args),
    }
}
