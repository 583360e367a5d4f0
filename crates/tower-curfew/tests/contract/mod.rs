//! Tower's contract, as tests that every layer runs.
//!
//! ```text
//! #[macro_use]
//! #[path = "../contract/mod.rs"]
//! mod contract;
//!
//! contract!(plain, TimeoutLayer::new(SECOND));
//! contract!(covering, TimeoutLayer::new(SECOND).cover_readiness(), covers_readiness());
//! ```
//!
//! What follows the layer are calls of [`Subject`]'s options. Give the layer its tightest limit,
//! such as one permit, so that a leak shows; a second or more of time; and no jitter.

// Each test binary uses some of the options.
#![allow(dead_code)]

pub mod checks;
mod probe;
mod subject;

pub use probe::Probe;
pub use subject::{Inner, Request, Response, Subject};

/// Makes the module `$name` of tests for `$layer`, which is evaluated afresh for each.
macro_rules! contract {
    ($name:ident, $layer:expr $(, $option:ident($($argument:expr),*))* $(,)?) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            fn subject() -> crate::contract::Subject {
                crate::contract::Subject::new(|| $layer)$(.$option($($argument),*))*
            }

            contract!(@checks
                readies_the_instance_that_it_calls
                waits_for_an_unready_service
                ends_the_call_when_readiness_fails
                strands_no_reservation_when_it_rejects
                can_be_dropped_at_every_await_point
                shares_its_state_between_services
                gives_one_flat_error
                works_above_and_below_its_neighbours
            );

            /// Unboxed, since only the real future's type can fail to be `Send` in an async block.
            #[tokio::test(start_paused = true)]
            async fn can_be_spawned() {
                use tower::{Layer, Service, ServiceExt};
                let inner = crate::contract::Inner::from(crate::contract::Probe::default());
                let mut service = Layer::layer(&$layer, inner);
                let request = subject().next_request();
                let call = async move {
                    ServiceExt::<crate::contract::Request>::ready(&mut service).await?;
                    service.call(request).await
                };
                assert_eq!(tokio::spawn(call).await.unwrap().unwrap().status(), 200);
            }
        }
    };
    (@checks $($check:ident)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $check() {
            crate::contract::checks::$check(&subject()).await;
        }
    )*};
}
