use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::watch::BreakerWatch;
use crate::base::BoxError;
use crate::base::body::{Coverage, Covered, HeadOnly};
use crate::base::classify::{Class, Classify, DefaultClassifier};
use crate::base::error::Error;
use crate::base::request::Protocol;

/// A response body whose end the breaker waits for.
pub type CircuitBreakerBody<B> = Covered<B, BreakerWatch>;

/// The future of [`CircuitBreaker`](super::CircuitBreaker).
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct CircuitBreakerFuture<F, P, C = DefaultClassifier, B = HeadOnly> {
    watch: Option<BreakerWatch>,
    #[pin]
    stage: Stage<F>,
    classifier: C,
    modes: PhantomData<fn() -> (P, B)>,
}

#[pin_project(project = StageRef)]
#[derive(Debug)]
enum Stage<F> {
    Sent(#[pin] F),
    Rejected(Option<Error>),
}

impl<F, P, C, B> CircuitBreakerFuture<F, P, C, B> {
    #[inline]
    pub(super) fn sent(watch: BreakerWatch, classifier: C, work: F) -> Self {
        Self { watch: Some(watch), stage: Stage::Sent(work), classifier, modes: PhantomData }
    }

    pub(super) fn rejected(error: Error, classifier: C) -> Self {
        Self { watch: None, stage: Stage::Rejected(Some(error)), classifier, modes: PhantomData }
    }
}

impl<F, P, C, B, Res, E> Future for CircuitBreakerFuture<F, P, C, B>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    P: Protocol<Res>,
    C: Classify<Res>,
    B: Coverage<Res, BreakerWatch>,
{
    type Output = Result<B::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (work, watch) = match (this.stage.project(), &mut *this.watch) {
            (StageRef::Sent(work), Some(watch)) => (work, watch),
            (StageRef::Rejected(error), _) => {
                return error.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
            }
            (StageRef::Sent(_), None) => return Poll::Pending,
        };
        // One match, since each combinator on the result would copy the response again.
        match ready!(watch.context.enter(|| work.poll(cx))) {
            Ok(response) => {
                let class = this.classifier.choose(Ok(&response)).unwrap_or_else(|| {
                    P::head(&response).map_or(Class::Success, |head| watch.class_of_head(head))
                });
                watch.answered(class, true);
                watch.context.settle();
                Poll::Ready(Ok(B::cover(response, this.watch)))
            }
            Err(error) => {
                let error = watch.context.adopt(error);
                let class = this.classifier.choose(Err(&error));
                watch.answered(class.unwrap_or_else(|| watch.class_of_error(&error)), false);
                Poll::Ready(Err(watch.context.fail(error)))
            }
        }
    }
}
