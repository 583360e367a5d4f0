//! Fitting a user's `FallbackLayer` to the request and body types inside a client preset.

use std::future::{Ready, ready};
use std::sync::Arc;

use http::{Request, Response};
use tower_layer::Layer;

use super::assembly::Inner;
use super::builder::SharedClassifier;
use crate::base::BoxError;
use crate::base::label::Hook;
use crate::layers::fallback::source::{FallbackFn, FallbackRequestFn, FallbackValue, Keep, Source};
use crate::layers::fallback::{FallbackInfo, FallbackLayer};
use crate::presets::body::Body;
use crate::presets::erased::Erased;
use crate::presets::outgoing::Outgoing;

/// A fallback's source that can answer for a client preset.
#[diagnostic::on_unimplemented(
    message = "this fallback cannot answer for a client preset",
    note = "a value must be an `http::Response` of `&'static str`, `String`, `Vec<u8>` or `Bytes`",
    note = "a closure must be `Send + Sync` and give an `http::Response<tower_curfew::Body>`"
)]
pub trait PresetSource: Clone {
    fn erase(self) -> AnySource;
}

type Install = dyn Fn(FallbackLayer<()>, SharedClassifier, Inner) -> Inner + Send + Sync;

/// A source whose type is forgotten, so that the builder's type does not depend on it.
#[derive(Debug)]
pub struct AnySource(Hook<Install>);

impl AnySource {
    fn of<A>(source: A) -> Self
    where
        A: Keep<Request<Outgoing>, Kept: Send> + Send + Sync + 'static,
        A: Source<A::Kept, Response<Body>, Future: Send>,
    {
        Self(Hook(Arc::new(move |settings, classifier, inner| {
            let layer = settings.with_source(source.clone()).0.classify(classifier.into_closure());
            Erased::new(layer.layer(inner))
        })))
    }

    pub(super) fn around(
        &self,
        inner: Inner,
        settings: FallbackLayer<()>,
        classifier: SharedClassifier,
    ) -> Inner {
        (self.0.0)(settings, classifier, inner)
    }
}

impl<F> PresetSource for FallbackFn<F>
where
    Self: Source<(), Response<Body>, Future: Send> + Send + Sync + 'static,
{
    fn erase(self) -> AnySource {
        AnySource::of(self)
    }
}

impl<F, Answer> PresetSource for FallbackRequestFn<F>
where
    F: Fn(Request<Body>, FallbackInfo) -> Answer + Send + Sync + 'static,
    Answer: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
{
    fn erase(self) -> AnySource {
        let Self(Hook(answer)) = self;
        let converting = move |kept: Request<Outgoing>, info| answer(kept.map(Body::from), info);
        AnySource::of(FallbackRequestFn(Hook(Arc::new(converting))))
    }
}

impl<B: Clone + Into<Body> + Send + Sync + 'static> PresetSource for FallbackValue<Response<B>> {
    fn erase(self) -> AnySource {
        AnySource::of(WholeResponse(self))
    }
}

/// A value whose body becomes a [`Body`] only when it is used, since that cannot be cloned.
#[derive(Clone)]
struct WholeResponse<B>(FallbackValue<Response<B>>);

impl<B, Req> Keep<Req> for WholeResponse<B> {
    type Kept = ();

    fn keep(_: &Req) {}
}

impl<B: Clone + Into<Body>> Source<(), Response<Body>> for WholeResponse<B> {
    const IS_INSTANT: bool = true;
    type Future = Ready<Result<Response<Body>, BoxError>>;

    fn start(&self, (): (), info: FallbackInfo) -> Self::Future {
        ready(self.0.start((), info).into_inner().map(|response| response.map(B::into)))
    }
}
