//! What the layers are built from. Nothing here imports a layer.

pub(crate) mod advice;
pub(crate) mod answer;
#[cfg(feature = "axum-0_8")]
mod axum;
pub(crate) mod body;
pub(crate) mod branch;
pub(crate) mod budget;
pub(crate) mod causes;
pub(crate) mod classify;
pub(crate) mod clock;
pub(crate) mod context;
pub(crate) mod deadline;
pub(crate) mod deferred;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod frame;
pub(crate) mod grpc;
pub(crate) mod headers;
pub(crate) mod keyed;
pub(crate) mod label;
pub(crate) mod limit;
pub(crate) mod marks;
pub(crate) mod recording;
pub(crate) mod request;
pub(crate) mod scope;
pub(crate) mod signal;
pub(crate) mod stand_in;
pub(crate) mod sync;
pub(crate) mod timed;
pub(crate) mod timer;
pub(crate) mod trace;
pub(crate) mod window;

/// Any error, boxed. Every layer takes an inner error that converts into this.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
