//! What people write with tower alone: its retry around its timeout.

use std::future::{Ready, ready};

use http::{Request, Response};
use tower::ServiceBuilder;
use tower_curfew::{Body, BoxError};

use super::stack::{ATTEMPT_TIMEOUT, RETRIES, TOTAL_TIMEOUT};
use super::wire::{self, Link};

pub fn client(transport: Link) -> Link {
    let stack = ServiceBuilder::new()
        .timeout(TOTAL_TIMEOUT)
        .retry(RetriesLeft(RETRIES))
        .timeout(ATTEMPT_TIMEOUT);
    Link::new(stack.service(transport))
}

/// Retries any failure at once.
#[derive(Clone)]
struct RetriesLeft(u32);

impl tower::retry::Policy<Request<Body>, Response<Body>, BoxError> for RetriesLeft {
    type Future = Ready<()>;

    fn retry(
        &mut self,
        _: &mut Request<Body>,
        result: &mut Result<Response<Body>, BoxError>,
    ) -> Option<Ready<()>> {
        if result.as_ref().is_ok_and(|response| response.status().is_success()) {
            return None;
        }
        self.0 = self.0.checked_sub(1)?;
        Some(ready(()))
    }

    fn clone_request(&mut self, _: &Request<Body>) -> Option<Request<Body>> {
        Some(wire::request())
    }
}
