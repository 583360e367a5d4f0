//! Two copies of the crate in one program know each other's timeouts.

use std::time::Duration;
use std::{future, io};

use curfew_second_copy as second;
use tower::{Layer, ServiceExt, service_fn};
use tower_curfew as first;

const LIMIT: Duration = Duration::from_millis(100);

async fn hang(_: ()) -> io::Result<()> {
    future::pending().await
}

#[tokio::test(start_paused = true)]
async fn each_copy_finds_the_others_timeout() {
    let error = second::TimeoutLayer::new(LIMIT).layer(service_fn(hang)).oneshot(()).await;
    let error: first::BoxError = error.unwrap_err().into();
    assert!(!error.is::<first::Error>(), "the copies must have types of their own");
    assert!(first::is_timeout(&*error));

    let error = first::TimeoutLayer::new(LIMIT).layer(service_fn(hang)).oneshot(()).await;
    assert!(second::is_timeout(&error.unwrap_err()));

    let too_little = second::Deadline::after(LIMIT).check(2 * LIMIT).unwrap_err();
    assert!(first::is_timeout(&too_little));
}

#[tokio::test(start_paused = true)]
async fn it_is_found_beneath_a_layer_of_the_other_copy() {
    let inner = second::TimeoutLayer::new(LIMIT).layer(service_fn(hang));
    let error = first::CircuitBreakerLayer::new().layer(inner).oneshot(()).await.unwrap_err();
    assert_eq!(error.kind(), first::ErrorKind::Inner);
    assert!(first::is_timeout(&error) && second::is_timeout(&error));
    assert_eq!(error.downcast::<second::Error>().unwrap().limit(), Some(LIMIT));
}

#[tokio::test(start_paused = true)]
async fn another_error_of_the_other_copy_is_no_timeout() {
    let breaker = second::CircuitBreakerLayer::new();
    breaker.handle().hold_open();
    let error = breaker.layer(service_fn(hang)).oneshot(()).await.unwrap_err();
    assert_eq!(error.kind(), second::ErrorKind::CircuitOpen);
    assert!(!first::is_timeout(&error));
}
