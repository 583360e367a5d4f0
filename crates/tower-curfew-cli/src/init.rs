//! `curfew init`: a policy file to start from.

use std::io::{self, Write};
use std::process::ExitCode;

pub fn run() -> ExitCode {
    crate::check::exit_after(io::stdout().write_all(include_bytes!("starter.toml")), 0)
}
