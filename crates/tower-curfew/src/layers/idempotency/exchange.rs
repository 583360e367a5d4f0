//! A keyed request from start to end: claim the key, run the handler, record its response.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Body;
use tower::Service;

use super::body::{IdempotencyBody, ReadAhead};
use super::claim::IdempotencyClaim;
use super::future::{Handling, Reply, answer};
use super::layer::Settings;
use super::refusal::{self, Refusal};
use super::store::ClaimOutcome;
use super::tenure::{End, Tenure};
use super::{key, record};
use crate::base::classify::{self, Class, Verdict};
use crate::base::clock::Now;
use crate::base::context::CallContext;
use crate::base::error::{Delivery, ErrorKind};
use crate::base::event::EventKind;
use crate::base::marks::LongStream;
use crate::base::request::Head;
use crate::base::{BoxError, grpc};

pub(super) struct Exchange {
    pub(super) context: CallContext,
    pub(super) settings: Arc<Settings>,
    pub(super) id: [u8; 32],
}

impl Exchange {
    pub(super) async fn run<S, ReqBody, ResBody>(
        mut self,
        mut inner: S,
        mut head: Parts,
        body: ReqBody,
    ) -> Reply<ResBody>
    where
        S: Service<Request<IdempotencyBody<ReqBody>>, Response = Response<ResBody>>,
        S::Error: Into<BoxError>,
        ReqBody: Body<Error: Into<BoxError>>,
        ResBody: Body<Error: Into<BoxError>>,
    {
        let limit = self.settings.max_request_body;
        let body = IdempotencyBody::read(body, limit).await;
        let fingerprint = match body.read_ahead() {
            ReadAhead::Whole(data, _) => key::fingerprint(&head, data),
            ReadAhead::Partial => return self.refuse(Refusal::BodyTooLarge(limit)),
            ReadAhead::Failed => return self.refuse(Refusal::BodyFailed),
        };

        let deadline = self.context.frame.deadline();
        let claim = IdempotencyClaim::new(self.id, fingerprint, deadline, &self.settings);
        let (store, store_timeout) = (self.settings.store.0.clone(), self.settings.store_timeout);
        let mut tenure = match Tenure::begin(store, claim.clone(), store_timeout).await {
            Ok((ClaimOutcome::Granted, tenure)) => tenure,
            Ok((outcome, _)) => return self.stand_in(outcome),
            Err(error) => {
                tracing::error!(target: "tower_curfew", error, "the idempotency store failed");
                return self.refuse(Refusal::StoreDown);
            }
        };

        let Self { mut context, settings, .. } = self;
        let is_grpc = context.is_grpc();
        // The body and the store may have taken all the time there was.
        let mut now = Now::UNREAD;
        if let Some(error) = context.refusal(&settings.label, &mut now) {
            context.settle();
            tenure.end(End::NoEffect).await;
            return answer(&error, is_grpc);
        }

        tenure.start_work();
        head.extensions.insert(claim.clone());
        let work = context.hand_off(now, || inner.call(Request::from_parts(head, body)));
        drop(inner);
        let (end, response) = match Handling::new(context, work).await {
            Ok(response) => read_response(response, &claim, &settings, is_grpc).await,
            Err(error) if classify::served_delivery(&error) == Delivery::Unknown => {
                (End::Unknown, answer(&error, is_grpc))
            }
            Err(error) => (End::NoEffect, answer(&error, is_grpc)),
        };
        tenure.end(end).await;
        response
    }

    /// The answer to a request that did not get its key.
    fn stand_in<B>(self, outcome: ClaimOutcome) -> Reply<B> {
        let refusal = match outcome {
            ClaimOutcome::Completed(record) => return self.replay(record),
            ClaimOutcome::OtherPayload => Refusal::OtherPayload,
            ClaimOutcome::Abandoned => Refusal::OutcomeUnknown,
            ClaimOutcome::Granted | ClaimOutcome::Running => {
                Refusal::InProgress(self.settings.retry_after)
            }
            ClaimOutcome::Full => {
                let rejected = EventKind::Rejected { kind: ErrorKind::Overloaded };
                self.settings.label.emit(Some(&self.context), rejected);
                Refusal::StoreFull
            }
        };
        self.refuse(refusal)
    }

    fn replay<B>(mut self, record: Bytes) -> Reply<B> {
        let Some(mut response) = record::decode(record) else {
            return self.refuse(Refusal::ResponseNotKept);
        };
        self.context.settle();
        let is_grpc = self.context.is_grpc();
        refusal::mark(response.headers_mut(), "replayed");
        if Verdict::of_head(Head::of(&response), is_grpc).class != Class::Success {
            refusal::forbid_retry(response.headers_mut(), is_grpc);
        }
        response
    }

    fn refuse<B>(mut self, refusal: Refusal) -> Reply<B> {
        self.context.settle();
        tracing::debug!(target: "tower_curfew", ?refusal, "keyed request refused");
        refusal.into_response(self.context.is_grpc())
    }
}

/// Reads the handler's response as far as it can be stored, and says what becomes of the record.
async fn read_response<B: Body<Error: Into<BoxError>>>(
    response: Response<B>,
    claim: &IdempotencyClaim,
    settings: &Settings,
    is_grpc: bool,
) -> (End, Reply<B>) {
    let is_transactional = settings.store.0.is_transactional();
    let class = Verdict::of_head(Head::of(&response), is_grpc).class;
    if did_no_work(Head::of(&response)) || (is_transactional && class != Class::Success) {
        return (End::NoEffect, response.map(IdempotencyBody::untouched));
    }
    let succeeded = response.status().is_success()
        && grpc::status(response.headers()).is_none_or(|code| code == grpc::code::OK);
    if is_transactional && succeeded && !claim.was_encoded() {
        tracing::warn!(
            target: "tower_curfew",
            "a handler succeeded without the transactional store's `commit`; \
             whatever it wrote could have been written twice"
        );
    }

    let (head, body) = response.into_parts();
    let body = match head.extensions.get::<LongStream>() {
        Some(_) => IdempotencyBody::untouched(body),
        None => IdempotencyBody::read(body, settings.max_response_body).await,
    };
    let end = match body.read_ahead() {
        ReadAhead::Whole(data, trailers) => {
            End::Answered(record::encode(head.status, &head.headers, data, trailers))
        }
        ReadAhead::Partial => End::Answered(record::NOT_KEPT),
        ReadAhead::Failed => End::Unknown,
    };
    (end, Response::from_parts(head, body))
}

/// Whether the response is a rejection. A `Delivery` among its extensions has the last word.
fn did_no_work(head: Head<'_>) -> bool {
    const REJECTIONS: [StatusCode; 3] =
        [StatusCode::UNAUTHORIZED, StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
    match head.extensions.get::<Delivery>() {
        Some(&delivery) => delivery != Delivery::Unknown,
        None => REJECTIONS.contains(&head.status) || classify::is_shed(head.headers),
    }
}
