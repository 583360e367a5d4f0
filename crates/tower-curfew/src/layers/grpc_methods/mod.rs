//! Saying which gRPC methods are idempotent, and which are long streams.

mod layer;
mod service;

pub use layer::GrpcMethodsLayer;
pub use service::GrpcMethods;
