//! The `curfew` command.

fn main() -> std::process::ExitCode {
    tower_curfew_cli::run()
}
