//! Over TLS, in a cluster of its own, since the test database need not have a certificate.

use std::path::PathBuf;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::pgbouncer::PgBouncer;
use crate::support::db::{Driver, Setup};
use crate::support::hops::Hops;
use crate::support::races;
use crate::support::schema::{Schema, URL};
use crate::support::server::Server;

const WITH_POSTGRES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-postgres");

#[tokio::test]
#[ignore = "needs PostgreSQL's server programs, openssl and pgbouncer"]
async fn cancels_arrive_and_races_harm_nobody_with_and_without_a_pooler() {
    // The cluster lives until `cat` sees its input close.
    let tell = r#"echo "$CURFEW_TEST_DATABASE_URL"; echo "$CURFEW_TEST_DATABASE_CERT"; cat"#;
    let mut cluster = Command::new(WITH_POSTGRES)
        .args(["sh", "-c", tell])
        .env_remove(URL)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut told = BufReader::new(cluster.stdout.take().unwrap()).lines();
    let url = told.next_line().await.unwrap().expect("the cluster did not start");
    let certificate = PathBuf::from(told.next_line().await.unwrap().unwrap());
    assert!(certificate.is_file(), "no certificate: is openssl installed?");
    let only_tls = format!(
        "client_tls_sslmode = require\nclient_tls_cert_file = {}\nclient_tls_key_file = {}",
        certificate.display(),
        certificate.with_extension("key").display(),
    );

    for driver in [Driver::TokioPostgres, Driver::Sqlx] {
        let mut server = Server::watching(driver, Schema::create_in(&url).await).await;
        server.setup.certificate = Some(certificate.clone());
        let is_encrypted = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        assert_eq!(server.setup.open().run(is_encrypted).await.unwrap(), "true");
        check(&server, &server.setup).await;

        let pooler = PgBouncer::start(&server, &only_tls).await;
        check(&server, &pooler.setup).await;
    }
    assert!(cluster.wait().await.unwrap().success());
    assert!(!certificate.exists(), "the cluster was left behind");
}

async fn check(server: &Server, setup: &Setup) {
    Hops::to(setup.open()).await.disconnect(server).await;
    let tally = races::run(setup, 200).await;
    assert!(tally.holds(), "{setup:?}: {tally:?}");
}
