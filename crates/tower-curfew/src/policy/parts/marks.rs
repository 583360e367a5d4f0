//! The kinds that mark a request: `idempotency_key` and `grpc_methods`.

use std::sync::Arc;

use tower_layer::Layer;

use super::{Chain, Options, Part};
use crate::check::Role;
use crate::policy::table::Result;
use crate::presets::erased::Erased;
use crate::{GrpcMethodsLayer, IdempotencyKeyLayer};

pub(super) fn read_idempotency_key(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    Ok(Arc::new(options.on(IdempotencyKeyLayer::new())?.layer))
}

impl Part for IdempotencyKeyLayer {
    fn wrap(&self, inner: Chain) -> Chain {
        Erased::new(self.layer(inner))
    }

    fn role(&self) -> Role {
        Role::IdempotencyKey
    }
}

pub(super) fn read_grpc_methods(options: &mut Options<'_>) -> Result<Arc<dyn Part>> {
    let each = |mark: fn(GrpcMethodsLayer, &str) -> GrpcMethodsLayer| {
        move |layer, names: Vec<String>| names.iter().map(String::as_str).fold(layer, mark)
    };
    let setting = options
        .on(GrpcMethodsLayer::new())?
        .set("idempotent", each(GrpcMethodsLayer::idempotent))?
        .set("long_stream", each(GrpcMethodsLayer::long_stream))?;
    Ok(Arc::new(setting.layer))
}

impl Part for GrpcMethodsLayer {
    fn wrap(&self, inner: Chain) -> Chain {
        Erased::new(self.layer(inner))
    }

    fn role(&self) -> Role {
        Role::GrpcMethods
    }
}
