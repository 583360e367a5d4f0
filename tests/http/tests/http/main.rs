//! The layers between real hyper clients and real axum and hyper servers, on loopback.

#[macro_use]
mod support;

mod calling;
mod cover_body;
mod hops;
mod refusals;
mod replay;
mod serving;
mod streams;
