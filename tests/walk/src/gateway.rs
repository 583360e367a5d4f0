//! The gateway example, with the command line that `tests_gateway::Gateway` starts it by.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Command {
    Serve(example_gateway::Args),
}

fn main() -> ExitCode {
    let Command::Serve(args) = Command::parse();
    example_gateway::run(args)
}
