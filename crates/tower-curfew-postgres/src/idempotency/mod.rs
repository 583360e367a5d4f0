//! Idempotency records in PostgreSQL.

mod commit;
mod database;
mod schema;
#[cfg(feature = "sqlx-0_9")]
mod sqlx_0_9;
mod store;
#[cfg(feature = "tokio-postgres-0_7")]
mod tokio_postgres_0_7;
mod upkeep;

pub use store::PostgresIdempotencyStore;
