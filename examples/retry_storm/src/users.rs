//! Users who keep arriving at the same rate, however the shop is doing.

use std::net::SocketAddr;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};
use tower_curfew::{Body, BoxError};

const QUOTES_PER_SECOND: u32 = 25;
const QUOTES_PER_CATALOG: u32 = 5;
pub(crate) const QUOTE_PATIENCE_SECONDS: u32 = 3;
const QUOTE_PATIENCE: Duration = Duration::from_secs(QUOTE_PATIENCE_SECONDS as u64);
const CATALOG_PATIENCE: Duration = Duration::from_secs(1);

/// Requests that were sent. Each says whether it got a 200 before its user left.
pub(crate) type Requests = JoinSet<Result<bool, BoxError>>;

#[derive(Debug, Default)]
pub(crate) struct Visits {
    pub(crate) quotes: Requests,
    pub(crate) catalogs: Requests,
}

#[derive(Debug)]
pub(crate) struct Users {
    shop: SocketAddr,
    client: Client<HttpConnector, Body>,
}

impl Users {
    pub(crate) fn of(shop: SocketAddr) -> Self {
        Self { shop, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Sends requests for `seconds`, without waiting for their answers.
    pub(crate) async fn visit_for(&self, seconds: u32) -> Visits {
        let mut visits = Visits::default();
        let mut arrivals = interval(Duration::from_secs(1) / QUOTES_PER_SECOND);
        arrivals.tick().await;
        for number in 0..seconds * QUOTES_PER_SECOND {
            visits.quotes.spawn(self.ask("quote", QUOTE_PATIENCE));
            if number.is_multiple_of(QUOTES_PER_CATALOG) {
                visits.catalogs.spawn(self.ask("catalog", CATALOG_PATIENCE));
            }
            arrivals.tick().await;
        }
        visits
    }

    fn ask(
        &self,
        page: &str,
        patience: Duration,
    ) -> impl Future<Output = Result<bool, BoxError>> + use<> {
        let (client, uri) = (self.client.clone(), format!("http://{}/{page}", self.shop));
        async move {
            match timeout(patience, client.get(Uri::try_from(uri)?)).await {
                Ok(response) => Ok(response?.status().is_success()),
                Err(_) => Ok(false),
            }
        }
    }
}

/// Waits for all of `requests`.
pub(crate) async fn share_answered(requests: Requests) -> Result<f64, BoxError> {
    let outcomes = requests.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(outcomes.iter().filter(|&&answered| answered).count() as f64 / outcomes.len() as f64)
}
