//! What a server says to its caller when one of our errors ends a request.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::error::{Delivery, Error, ErrorKind};
use super::grpc::{self, code};
use super::{causes, classify, headers};

pub(crate) struct Answer {
    status: StatusCode,
    pub(crate) grpc: u8,
    pub(crate) message: &'static str,
    is_shed: bool,
    /// Goes in the extensions, where an `IdempotencyLayer` outside reads it.
    delivery: Delivery,
    retry_after: Option<Duration>,
}

impl Answer {
    pub(crate) fn to(kind: ErrorKind) -> Self {
        let (status, grpc, message) = match kind {
            ErrorKind::Timeout | ErrorKind::DeadlineExceeded => {
                (StatusCode::GATEWAY_TIMEOUT, code::DEADLINE_EXCEEDED, "deadline exceeded")
            }
            ErrorKind::CircuitOpen | ErrorKind::Overloaded => {
                (StatusCode::SERVICE_UNAVAILABLE, code::UNAVAILABLE, "unavailable")
            }
            ErrorKind::RateLimited => {
                (StatusCode::TOO_MANY_REQUESTS, code::RESOURCE_EXHAUSTED, "rate limited")
            }
            ErrorKind::Cancelled => {
                (StatusCode::INTERNAL_SERVER_ERROR, code::CANCELLED, "cancelled")
            }
            _ => (StatusCode::INTERNAL_SERVER_ERROR, code::INTERNAL, "internal error"),
        };
        let is_shed = kind == ErrorKind::Overloaded;
        Self { status, grpc, message, is_shed, delivery: Delivery::Unknown, retry_after: None }
    }

    /// The answer to `error`. One that the answer does not explain is logged, never sent.
    pub(crate) fn logging(error: &Error) -> Self {
        let kind = match error.root_kind() {
            ErrorKind::Inner if causes::is_timeout(error) => ErrorKind::Timeout,
            ErrorKind::Inner if causes::is_shed(error) => ErrorKind::Overloaded,
            kind => kind,
        };
        let mut ours = causes::chain(error).filter_map(|cause| cause.downcast_ref::<Error>());
        let answer = Self { retry_after: ours.find_map(Error::retry_after), ..Self::to(kind) };
        if answer.grpc == code::INTERNAL {
            let error = error as &(dyn std::error::Error + 'static);
            tracing::error!(target: "tower_curfew", error, "request failed");
        }
        answer
    }

    /// The answer to an inner service's `error`, which may prove that no handler ran.
    pub(crate) fn serving(error: &Error) -> Self {
        Self { delivery: classify::served_delivery(error), ..Self::logging(error) }
    }

    pub(crate) fn into_response<B>(self, is_grpc: bool, empty_body: B) -> Response<B> {
        let mut response = Response::new(empty_body);
        response.extensions_mut().insert(self.delivery);
        if !is_grpc {
            *response.status_mut() = self.status;
        }
        let headers = response.headers_mut();
        if is_grpc {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            grpc::write_status(headers, self.grpc, self.message);
        }
        headers.extend(self.advice(is_grpc));
        response
    }

    /// The headers that tell the caller whether and when to try again.
    pub(crate) fn advice(&self, is_grpc: bool) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if self.is_shed {
            headers.insert(headers::LOAD_SHED, HeaderValue::from_static("true"));
        }
        // Rounded up: a caller that comes back early is only rejected again.
        let in_units = |wait: Duration, unit: Duration| {
            i32::try_from(wait.as_nanos().div_ceil(unit.as_nanos())).unwrap_or(i32::MAX).into()
        };
        match self.retry_after {
            Some(wait) if is_grpc => {
                headers.insert(grpc::PUSHBACK, in_units(wait, Duration::from_millis(1)))
            }
            Some(wait) => headers.insert(RETRY_AFTER, in_units(wait, Duration::from_secs(1))),
            None => None,
        };
        headers
    }
}
