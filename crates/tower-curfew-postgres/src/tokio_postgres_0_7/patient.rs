//! A cancel request that waits for the server to hang up, as libpq's does.
//!
//! tokio-postgres hangs up as soon as it has written the request. PostgreSQL does not mind, but
//! PgBouncer may then drop the request, and its version 1.18 exits.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::{MapOk, join_all};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_postgres::config::Host;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::{CancelToken, Config, NoTls};
use tower_curfew::BoxError;

const DEFAULT_PORT: u16 = 5432;
/// Short, since a host that is down holds up every cancel, and a cancel is repeated anyway.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A stream whose shutdown waits for the peer's, or a TLS connector that makes such streams.
pub(super) struct Patient<T>(pub(super) T);

/// Cancels without TLS. The driver neither lends its socket nor tells which address it reached,
/// so the request goes to every address in `config`; the others do not know its key.
pub(super) async fn cancel_in_clear(config: &Config, token: &CancelToken) -> Result<(), BoxError> {
    let addresses = config.get_hostaddrs().iter().map(|ip| Host::Tcp(ip.to_string()));
    let hosts: Vec<Host> = addresses.collect();
    let hosts = if hosts.is_empty() { config.get_hosts() } else { &hosts };
    let ports = config.get_ports();
    let cancels = hosts.iter().enumerate().map(|(index, host)| {
        let port = ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        cancel_at_host(host, port, token)
    });
    any_success(join_all(cancels).await)
}

async fn cancel_at_host(host: &Host, port: u16, token: &CancelToken) -> Result<(), BoxError> {
    match host {
        Host::Tcp(name) => {
            let addresses = lookup_host((name.as_str(), port)).await?;
            any_success(join_all(addresses.map(|address| cancel_at(address, token))).await)
        }
        #[cfg(unix)]
        Host::Unix(directory) => {
            let path = directory.join(format!(".s.PGSQL.{port}"));
            let socket = tokio::net::UnixStream::connect(path).await?;
            Ok(token.cancel_query_raw(Patient(socket), NoTls).await?)
        }
    }
}

async fn cancel_at(address: SocketAddr, token: &CancelToken) -> Result<(), BoxError> {
    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    Ok(token.cancel_query_raw(Patient(socket), NoTls).await?)
}

fn any_success(results: Vec<Result<(), BoxError>>) -> Result<(), BoxError> {
    results.into_iter().reduce(Result::or).unwrap_or_else(|| Err("no address to cancel at".into()))
}

impl<S, T: MakeTlsConnect<S>> MakeTlsConnect<S> for Patient<T> {
    type Stream = Patient<T::Stream>;
    type TlsConnect = Patient<T::TlsConnect>;
    type Error = T::Error;

    fn make_tls_connect(&mut self, domain: &str) -> Result<Self::TlsConnect, T::Error> {
        self.0.make_tls_connect(domain).map(Patient)
    }
}

impl<S, T: TlsConnect<S>> TlsConnect<S> for Patient<T> {
    type Stream = Patient<T::Stream>;
    type Error = T::Error;
    type Future = MapOk<T::Future, fn(T::Stream) -> Self::Stream>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.connect(stream).map_ok(Patient)
    }
}

impl<S: TlsStream + Unpin> TlsStream for Patient<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Patient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Patient<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A server has no answer to a cancel, so whatever ends this read is the end: a close, a
        // reset, or a complaint.
        let _ = ready!(self.poll_read(cx, &mut ReadBuf::new(&mut [0])));
        Poll::Ready(Ok(()))
    }
}
