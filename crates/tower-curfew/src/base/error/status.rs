//! Our errors as tonic reads them.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::{Delivery, Error, ErrorKind};
use crate::base::answer::Answer;
use crate::base::{BoxError, causes};

/// A status that stands before an error's cause, where tonic looks for the one to report.
#[derive(Debug)]
pub(super) struct Attached {
    pub(super) status: Status,
    cause: Option<Arc<Beneath>>,
}

/// Shares a cause with a status, in a way that can be undone.
#[derive(Debug)]
struct Beneath(BoxError);

impl fmt::Display for Beneath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the gRPC call failed")
    }
}

impl StdError for Beneath {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}

impl Error {
    pub(super) fn attach_grpc_status(&mut self) {
        let code = match self.0.kind {
            _ if self.0.status.is_some() => return,
            ErrorKind::Inner if self.was_unavailable() => Code::Unavailable,
            // tonic reads the cause itself.
            ErrorKind::Inner => return,
            kind => i32::from(Answer::to(kind).grpc).into(),
        };
        let mut status = Status::new(code, self.to_string());
        if self.0.kind == ErrorKind::Inner && self.0.message.is_none() {
            self.0.message = self.0.cause.as_ref().map(BoxError::to_string);
        }
        let cause = self.0.cause.take().map(|cause| Arc::new(Beneath(cause)));
        if let Some(cause) = cause.clone() {
            status.set_source(cause);
        }
        self.0.status = Some(Attached { status, cause });
    }

    fn was_unavailable(&self) -> bool {
        causes::delivery_beneath(self) == Delivery::NotSent
            || (self.0.delivery == Delivery::NotSent && causes::find::<Status>(self).is_none())
    }

    /// Takes the cause back from beneath the status, if it is an `E`.
    pub(super) fn uncover<E: StdError + 'static>(&mut self) {
        let holds_one = |attached: &mut Attached| {
            // The other holder is the status, unless somebody has cloned that.
            attached.cause.as_ref().is_some_and(|c| c.0.is::<E>() && Arc::strong_count(c) == 2)
        };
        if let Some(Attached { status, cause }) = self.0.status.take_if(holds_one) {
            drop(status);
            self.0.cause = cause.and_then(Arc::into_inner).map(|beneath| beneath.0);
        }
    }
}

/// For `?` in a tonic handler. The text of an inner error is not sent to the client.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let answer = Answer::logging(&error);
        let advice = MetadataMap::from_headers(answer.advice(true));
        let mut status = Self::with_metadata(i32::from(answer.grpc).into(), answer.message, advice);
        status.set_source(Arc::new(error));
        status
    }
}
