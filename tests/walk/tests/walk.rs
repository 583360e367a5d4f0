//! docs/walkthrough.md, step by step. The policy, its mend and the `curfew` commands come from the
//! page itself.
#![cfg(unix)]

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Output, Stdio};

use futures_util::{StreamExt, stream};
use serde_json::Value;
use tests_gateway::{Caller, Gateway, eventually};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const PAGE: &str = include_str!("../../../docs/walkthrough.md");
const CALLS: usize = 200;

fn toml_blocks() -> Vec<&'static str> {
    PAGE.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// A `curfew` command of the page, and what the page says that it prints.
struct Step {
    args: &'static str,
    shown: &'static str,
}

impl Step {
    fn all() -> Vec<Self> {
        let step = |rest: &'static str| {
            let (args, shown) = rest.split_once("```").unwrap().0.split_once('\n').unwrap();
            Self { args, shown }
        };
        PAGE.split("\n$ curfew ").skip(1).map(step).collect()
    }

    async fn run(&self, folder: &Path, more: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_walk-curfew"));
        command.current_dir(folder).args(self.args.split(' ')).args(more).output().await.unwrap()
    }

    /// The simulated attempts per request and share of successes, which the page must show.
    async fn simulate(&self, folder: &Path) -> [f64; 2] {
        let output = self.run(folder, &["--json"]).await;
        assert!(output.status.success(), "{output:?}");
        let run: Value = serde_json::from_slice(&output.stdout).unwrap();
        let measured = ["attempts", "success"].map(|key| run[key].as_f64().unwrap());
        let (_, row) = self.shown.split_once(" upstream ").unwrap();
        for (shown, measured) in row.split_whitespace().zip(measured) {
            let is_close = (shown.parse::<f64>().unwrap() - measured).abs() < 0.02;
            assert!(is_close, "the page shows {shown} for {measured}");
        }
        measured
    }
}

async fn start_upstream() -> (Child, SocketAddr) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_walk-upstream"));
    command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut process = command.spawn().unwrap();
    let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await;
    (process, line.unwrap().unwrap().split_once("http://").unwrap().1.parse().unwrap())
}

/// Sends the page's traffic and saves the dump. Returns the successes and the attempts cut so far.
async fn call_and_dump(gateway: &Gateway, folder: &Path) -> (usize, f64) {
    let call = async |_| Caller::get(gateway.address, "/").await.unwrap().status();
    let statuses: Vec<_> = stream::iter(0..CALLS).map(call).buffer_unordered(50).collect().await;
    let dump = gateway.scrape().await;
    fs::write(folder.join("metrics.txt"), &dump.0).unwrap();
    let cut = dump.sum("curfew_timeouts_total", &[("layer", "attempt")]).unwrap();
    (statuses.iter().filter(|status| status.is_success()).count(), cut)
}

#[tokio::test]
async fn a_stale_timeout_is_found_simulated_mended_and_reloaded() {
    let [policy, mended_line] = toml_blocks()[..] else { panic!("the page has other TOML") };
    let [check, simulate_stale, simulate_mended, check_again] = &Step::all()[..] else {
        panic!("the page has other commands")
    };
    let folder = tempfile::tempdir().unwrap();
    let (folder, file) = (folder.path(), folder.path().join("policy.toml"));

    fs::write(&file, policy).unwrap();
    let (_upstream, address) = start_upstream().await;
    let flags = ["--policy", file.to_str().unwrap()];
    let mut gateway = Gateway::start(env!("CARGO_BIN_EXE_walk-gateway"), address, &flags).await;
    let (_, mut cut) = call_and_dump(&gateway, folder).await;
    assert!(cut > 0.0);

    let output = check.run(folder, &[]).await;
    let said = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{said}");
    // The figures vary with the machine's load, and the verdict does not.
    for words in ["timeout_below_p99: layer `attempt`, line 8", "the limit is 500ms", "raise its"] {
        assert!(said.contains(words) && check.shown.contains(words), "no `{words}` in {said}");
    }

    let [stale_attempts, stale_success] = simulate_stale.simulate(folder).await;
    let stale_line = policy.lines().find(|line| line.contains("\"attempt\"")).unwrap();
    fs::write(&file, policy.replace(stale_line, mended_line.trim_end())).unwrap();
    let [attempts, success] = simulate_mended.simulate(folder).await;
    assert!(stale_attempts > 1.1 && stale_success < 0.99, "{stale_attempts}, {stale_success}");
    assert!(attempts < 1.01 && success > 0.999, "{attempts}, {success}");

    assert_eq!(gateway.reload().await, "policy reloaded");
    // The old limit cuts a fifth of every round. A stalled machine can spoil one under the new.
    let is_mended = eventually(async || {
        let (successes, cut_by_now) = call_and_dump(&gateway, folder).await;
        let cut_before = std::mem::replace(&mut cut, cut_by_now);
        let status = check_again.run(folder, &[]).await.status;
        successes == CALLS && cut_by_now == cut_before && status.success()
    });
    assert!(is_mended.await, "{:?}", check_again.run(folder, &[]).await);
}
