//! The handler on sqlx.

use axum::{Json, Router, extract::State, http::StatusCode, response::IntoResponse, routing::post};
use tower_curfew::{BoxError, Error, IdempotencyClaim};
use tower_curfew_postgres::PostgresIdempotencyStore;
use tower_curfew_postgres::sqlx_0_9::{Pool, into_error};

use crate::{CREATE_TABLE, INSERT_ORDER, Order, Receipt};

pub(crate) async fn open(url: &str) -> Result<(Router, PostgresIdempotencyStore), BoxError> {
    let pool = Pool::builder(url.parse()?).build()?;
    sqlx::query(CREATE_TABLE).execute(&pool).await?;
    let store = pool.idempotency_store().await?;
    Ok((Router::new().route("/orders", post(place_order)).with_state(pool), store))
}

async fn place_order(
    State(pool): State<Pool>,
    claim: Option<IdempotencyClaim>,
    Json(order): Json<Order>,
) -> Result<impl IntoResponse, Error> {
    let mut transaction = pool.begin().await?;
    let insert = sqlx::query_scalar(INSERT_ORDER).bind(order.item);
    let id = insert.fetch_one(&mut *transaction).await.map_err(into_error)?;
    let response = (StatusCode::CREATED, Json(Receipt { id })).into_response();
    transaction.commit_response(claim.as_ref(), response).await
}
