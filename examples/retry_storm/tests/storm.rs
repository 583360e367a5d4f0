//! Each run has one thread for its users and servers, so a busy machine stalls them all together.

use example_retry_storm::{CALLS_IN_FLIGHT, Report, SHOP_WORKERS, Stack, run};

async fn phases(stack: Stack) -> [Report; 3] {
    let reports = run(stack).await.unwrap();
    println!("{reports:#?}");
    reports.try_into().unwrap()
}

#[tokio::test]
async fn the_naive_stack_multiplies_its_load_and_stalls_the_catalog() {
    let [healthy, slow, _] = phases(Stack::Naive).await;
    assert!(healthy.quotes_answered > 0.5 && healthy.catalogs_answered > 0.5);
    assert!(slow.attempts_per_quote > 1.8);
    assert!(slow.most_pricing_jobs > 200);
    assert_eq!(slow.most_shop_workers, SHOP_WORKERS);
    assert!(slow.catalogs_answered < 0.7);
}

#[tokio::test]
async fn the_presets_bound_the_load_and_keep_the_catalog_answering() {
    let [_, slow, healed] = phases(Stack::Curfew).await;
    assert!(slow.attempts_per_quote <= 1.1);
    // Pricing may see an attempt arrive before it sees the one that it replaces leave.
    assert!(slow.most_pricing_jobs <= 2 * CALLS_IN_FLIGHT);
    assert!(slow.most_shop_workers < SHOP_WORKERS);
    assert!(slow.catalogs_answered >= 0.95);
    // Refusing every quote would pass all of the above.
    assert!(slow.quotes_answered > 0.2 && healed.quotes_answered > 0.5);
}
