//! reqwest follows redirects inside one attempt, so a later failure proves nothing about it.

use reqwest::redirect::Policy;
use tower_curfew::{Delivery, ErrorView};

use crate::wiring::*;

#[tokio::test]
async fn a_connect_error_after_a_redirect_does_not_repeat_a_write() {
    let (_socket, closed) = closed_port();
    for code in [302, 303, 307] {
        for builder in [
            builder(),
            builder().redirect(Policy::limited(2)),
            builder().reqwest(|reqwest| reqwest.redirect(Policy::limited(2))),
            builder().reqwest(|_| reqwest::Client::builder().no_proxy()),
        ] {
            let charges = Server::redirecting(code, &closed).await;
            let error = builder.build().unwrap().post(&charges.url).body("pay").send().await;
            let error = error.unwrap_err();
            assert!(matches!(error.view(), ErrorView::Inner(e) if reqwest::Error::is_connect(e)));
            assert_eq!((error.delivery(), charges.count()), (Delivery::Unknown, 1));
        }
    }
}

#[tokio::test]
async fn one_calls_redirect_says_nothing_about_another_in_the_same_task() {
    let (client, (_socket, closed)) = (client(), closed_port());
    let server = Server::redirecting(303, &closed).await;
    let (redirected, direct) =
        tokio::join!(client.post(&server.url).send(), client.post(&closed).send());
    assert_eq!(redirected.unwrap_err().delivery(), Delivery::Unknown);
    assert_eq!(direct.unwrap_err().delivery(), Delivery::NotSent);
}

#[tokio::test]
async fn a_307_takes_the_body_along_and_the_response_has_the_last_url() {
    let last = Server::with_statuses(&[200]).await;
    let first = Server::redirecting(307, &last.url).await;
    let response = client().post(&first.url).body("pay").send().await.unwrap();
    assert_eq!((response.url().as_str(), last.bodies()), (&*last.url, vec!["pay".into()]));
}

#[tokio::test]
async fn a_policy_holds_wherever_it_is_set() {
    let last = Server::with_statuses(&[200]).await;
    let first = Server::redirecting(302, &last.url).await;
    for builder in
        [builder().redirect(Policy::none()), builder().reqwest(|r| r.redirect(Policy::none()))]
    {
        assert_eq!(builder.build().unwrap().get(&first.url).send().await.unwrap().status(), 302);
    }
    assert_eq!(last.count(), 0);
}

#[tokio::test]
async fn a_redirect_loop_is_not_retried() {
    let server = Server::redirecting(302, "/").await;
    let error = client().get(&server.url).send().await.unwrap_err();
    assert_eq!((error.attempts(), error.delivery(), server.count()), (1, Delivery::Unknown, 11));
}

#[tokio::test]
async fn a_redirect_to_another_scheme_does_not_make_a_write_unsent() {
    let (_socket, closed) = closed_port();
    let server = Server::redirecting(303, &closed.replace("http", "gopher")).await;
    let error = client().post(&server.url).send().await.unwrap_err();
    assert_eq!((error.delivery(), server.count()), (Delivery::Unknown, 1));
}
