//! Properties of random rules, stacks and bodies. The seed is fixed, so a failure repeats.

mod breaker;
mod replay;
mod stacks;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    // `PROPTEST_CASES` asks for a longer search.
    let cases =
        if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn paused(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(test);
}
