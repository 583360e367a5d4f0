//! A store that cannot answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ::tokio_postgres::Config;
use ::tokio_postgres::config::Host;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::*;

on_each_driver!(
    writes_are_refused_while_the_store_fails_or_hangs,
    writes_are_refused_while_the_server_is_out_of_reach,
);

async fn writes_are_refused_while_the_store_fails_or_hangs(database: &Database) {
    let pool = database.pool();
    let layer = layer(pool.store().await);
    let app = shop(layer.clone(), &pool);

    database.run("ALTER TABLE curfew_idempotency RENAME TO elsewhere").await;
    assert_eq!(send(&app, order("a")).await, "503");
    database.run("ALTER TABLE elsewhere RENAME TO curfew_idempotency").await;

    database.run("BEGIN; LOCK TABLE curfew_idempotency").await;
    let impatient = shop(layer.store_timeout(Duration::from_millis(200)), &pool);
    assert_eq!(send(&impatient, order("b")).await, "503");
    database.run("ROLLBACK").await;

    assert_eq!(send(&app, order("a")).await, "201 order 1");
}

async fn writes_are_refused_while_the_server_is_out_of_reach(database: &Database) {
    let (port, is_cut) = cable_to(database.schema.url().parse().unwrap()).await;
    let runs = Arc::new(AtomicU32::new(0));
    let app = serve(layer(database.pool_through(port).store().await), {
        let runs = Arc::clone(&runs);
        async move || format!("run {}", runs.fetch_add(1, Ordering::Relaxed) + 1)
    });
    assert_eq!(send(&app, order("old")).await, "200 run 1");

    is_cut.send_replace(true);
    // More than the pool holds, so that both a broken connection and a failed connect are met.
    for key in ["new", "old"].repeat(4) {
        assert_eq!(send(&app, order(key)).await, "503");
    }
    assert_eq!(runs.load(Ordering::Relaxed), 1);

    is_cut.send_replace(false);
    assert_eq!(send(&app, order("old")).await, "200 replayed run 1");
    assert_eq!(send(&app, order("new")).await, "200 run 2");
}

/// A port on loopback that leads to `server`, and a switch that closes all its connections.
async fn cable_to(server: Config) -> (u16, watch::Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let (switch, is_cut) = watch::channel(false);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (server, mut is_cut) = (server.clone(), is_cut.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_cut.wait_for(|is_cut| *is_cut) => {}
                    _ = join(client, &server) => {}
                }
            });
        }
    });
    (port, switch)
}

async fn join(mut client: TcpStream, server: &Config) -> std::io::Result<(u64, u64)> {
    let port = server.get_ports().first().copied().unwrap_or(5432);
    match &server.get_hosts()[0] {
        Host::Tcp(name) => {
            copy_bidirectional(&mut client, &mut TcpStream::connect((&**name, port)).await?).await
        }
        #[cfg(unix)]
        Host::Unix(directory) => {
            let socket = directory.join(format!(".s.PGSQL.{port}"));
            copy_bidirectional(&mut client, &mut tokio::net::UnixStream::connect(socket).await?)
                .await
        }
    }
}
