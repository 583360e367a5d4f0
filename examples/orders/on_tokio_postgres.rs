//! The handler on tokio-postgres.

use axum::{Json, Router, extract::State, http::StatusCode, response::IntoResponse, routing::post};
use tokio_postgres::NoTls;
use tower_curfew::{BoxError, Error, IdempotencyClaim};
use tower_curfew_postgres::{PostgresIdempotencyStore, tokio_postgres_0_7::Pool};

use crate::{CREATE_TABLE, INSERT_ORDER, Order, Receipt};

pub(crate) async fn open(url: &str) -> Result<(Router, PostgresIdempotencyStore), BoxError> {
    let pool = Pool::builder(url.parse()?, NoTls).build()?;
    pool.get().await?.batch_execute(CREATE_TABLE).await?;
    let store = pool.idempotency_store().await?;
    Ok((Router::new().route("/orders", post(place_order)).with_state(pool), store))
}

async fn place_order(
    State(pool): State<Pool>,
    claim: Option<IdempotencyClaim>,
    Json(order): Json<Order>,
) -> Result<impl IntoResponse, Error> {
    let transaction = pool.begin().await?;
    let id = transaction.query_one(INSERT_ORDER, &[&order.item]).await?.get(0);
    let response = (StatusCode::CREATED, Json(Receipt { id })).into_response();
    transaction.commit_response(claim.as_ref(), response).await
}
