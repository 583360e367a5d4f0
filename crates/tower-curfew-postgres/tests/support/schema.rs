//! A throwaway schema in the test database.

use tokio_postgres::{Client, NoTls};

pub const URL: &str = "CURFEW_TEST_DATABASE_URL";

/// A schema that is dropped with this value, even when a test fails.
pub struct Schema {
    server: String,
    name: String,
}

/// A plain connection, which obeys no deadline.
pub async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.expect("test database");
    tokio::spawn(connection);
    client
}

impl Schema {
    pub async fn create() -> Self {
        let hint = "set CURFEW_TEST_DATABASE_URL, or run this under scripts/with-postgres";
        Self::create_in(&std::env::var(URL).expect(hint)).await
    }

    pub async fn create_in(server: &str) -> Self {
        let name = format!("curfew_test_{:016x}", fastrand::u64(..));
        connect(server).await.batch_execute(&format!("CREATE SCHEMA {name}")).await.unwrap();
        Self { server: server.to_owned(), name }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A URL whose sessions have this schema as their search path and application name.
    pub fn url(&self) -> String {
        let Self { server, name } = self;
        let joint = if server.contains('?') { '&' } else { '?' };
        format!("{server}{joint}application_name={name}&options=-c%20search_path%3D{name}")
    }
}

impl Drop for Schema {
    fn drop(&mut self) {
        // The test's runtime is blocked meanwhile, so its sessions cannot give up their locks.
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
             WHERE application_name = '{name}'; DROP SCHEMA {name} CASCADE",
            name = self.name(),
        );
        let clean_up = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime
                .unwrap()
                .block_on(async { connect(&self.server).await.batch_execute(&sql).await })
        };
        let dropped = std::thread::scope(|scope| scope.spawn(clean_up).join());
        assert!(matches!(dropped, Ok(Ok(()))) || std::thread::panicking(), "{dropped:?}");
    }
}
