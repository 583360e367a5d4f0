//! All that differs between the two runs. Both have the same timeouts and retries.

use std::future::{Ready, ready};
use std::time::Duration;

use axum::Router;
use http::{Request, Response, StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::retry::Policy;
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, service_fn};
use tower_curfew::{Body, BoxError, BulkheadLayer, HttpClient, RetryLayer, ServerLayer};

use crate::{PRICING_WORKERS, SHOP_WORKERS};

const TOTAL: Duration = Duration::from_secs(2);
const ATTEMPT: Duration = Duration::from_millis(500);
const RETRIES: u32 = 3;

/// The shop's bulkhead for pricing. As many calls again may queue, so calls to pricing hold half
/// of the shop's workers at most, apart from the few that wait to be retried.
pub const CALLS_IN_FLIGHT: usize = SHOP_WORKERS / 4;

pub(crate) type PricingClient = BoxCloneSyncService<Uri, StatusCode, BoxError>;

/// What protects the two services.
#[derive(Clone, Copy, Debug)]
pub enum Stack {
    /// tower's own retry and timeouts on the client, and nothing on the servers.
    Naive,
    /// The client and server presets.
    Curfew,
}

impl Stack {
    pub(crate) fn pricing_client(self) -> Result<PricingClient, BoxError> {
        let transport = Client::builder(TokioExecutor::new()).build_http::<Body>();
        Ok(match self {
            Self::Naive => PricingClient::new(
                ServiceBuilder::new()
                    .timeout(TOTAL)
                    .retry(RetriesLeft(RETRIES))
                    .timeout(ATTEMPT)
                    .map_request(get)
                    .map_response(|response: Response<_>| response.status())
                    .service(transport),
            ),
            Self::Curfew => {
                let client = HttpClient::builder("pricing")
                    .timeout(TOTAL)
                    .retry(RetryLayer::new(RETRIES))
                    .bulkhead(BulkheadLayer::new(CALLS_IN_FLIGHT).queue(CALLS_IN_FLIGHT))
                    .attempt_timeout(ATTEMPT)
                    .build(transport)?;
                PricingClient::new(service_fn(move |uri: Uri| {
                    let call = client.get(uri);
                    async { Ok(call.await?.status()) }
                }))
            }
        })
    }

    pub(crate) fn around_shop(self, app: Router) -> Router {
        match self {
            Self::Naive => app,
            Self::Curfew => app.layer(ServerLayer::new("shop", TOTAL)),
        }
    }

    pub(crate) fn around_pricing(self, app: Router) -> Result<Router, BoxError> {
        let admission = BulkheadLayer::new(PRICING_WORKERS);
        Ok(match self {
            Self::Naive => app,
            Self::Curfew => {
                app.layer(ServerLayer::builder("pricing", TOTAL).bulkhead(admission).build()?)
            }
        })
    }
}

fn get(uri: Uri) -> Request<Body> {
    let mut request = Request::default();
    *request.uri_mut() = uri;
    request
}

/// Retries any failure at once.
#[derive(Clone)]
struct RetriesLeft(u32);

impl Policy<Uri, StatusCode, BoxError> for RetriesLeft {
    type Future = Ready<()>;

    fn retry(
        &mut self,
        _: &mut Uri,
        outcome: &mut Result<StatusCode, BoxError>,
    ) -> Option<Ready<()>> {
        if outcome.as_ref().is_ok_and(|status| !status.is_server_error()) {
            return None;
        }
        self.0 = self.0.checked_sub(1)?;
        Some(ready(()))
    }

    fn clone_request(&mut self, uri: &Uri) -> Option<Uri> {
        Some(uri.clone())
    }
}
