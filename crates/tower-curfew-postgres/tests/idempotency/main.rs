//! The idempotency store, through `IdempotencyLayer`, on each driver.

#![cfg(any(feature = "sqlx-0_9", feature = "tokio-postgres-0_7"))]

#[macro_use]
mod support;

mod outages;
mod records;
#[path = "../support/schema.rs"]
mod schema;
mod transactions;
mod versions;
