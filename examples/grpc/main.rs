//! A tonic server and its client, with one preset each.
//!
//! `cargo run --example grpc` starts the server on loopback and calls it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tower_curfew::tonic_0_14::GrpcClient;
use tower_curfew::{BoxError, Deadline, ServerLayer};

use shop::prices_client::PricesClient;
use shop::prices_server::{Prices, PricesServer};
use shop::{Item, Price};

mod shop {
    tonic::include_proto!("shop");
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let channel =
        Channel::from_shared(format!("http://{}", incoming.local_addr()?))?.connect_lazy();
    let server = Server::builder().layer(ServerLayer::new("prices", Duration::from_secs(5)));
    tokio::spawn(server.serve_with_incoming(PricesServer::new(Shop::default()), incoming));

    let stack = GrpcClient::builder("prices")
        .attempt_timeout(Duration::from_secs(1))
        .idempotent("shop.Prices/Get")
        .long_stream("shop.Prices/Watch");
    let mut prices = PricesClient::new(stack.build(channel)?);

    println!("An idempotent call is retried:");
    println!("  client: {} cents", prices.get(item("tea", None)).await?.into_inner().cents);

    println!("A call that outlives its deadline:");
    if let Err(status) = prices.get(item("saffron", Some(300))).await {
        println!("  client: {:?}", status.code());
    }

    println!("A long stream outlasts the attempt timeout, but not its caller's deadline:");
    let mut updates = prices.watch(item("tea", Some(1750))).await?.into_inner();
    while let Some(update) = updates.next().await {
        match update {
            Ok(price) => println!("  client: {} cents", price.cents),
            Err(status) => println!("  client: {:?}", status.code()),
        }
    }
    Ok(())
}

fn item(name: &str, limit_in_millis: Option<u64>) -> Request<Item> {
    let mut request = Request::new(Item { name: name.into() });
    if let Some(millis) = limit_in_millis {
        request.set_timeout(Duration::from_millis(millis));
    }
    request
}

/// Fails its first call, and never finds the price of saffron.
#[derive(Default)]
struct Shop {
    is_warm: AtomicBool,
}

#[tonic::async_trait]
impl Prices for Shop {
    type WatchStream = BoxStream<'static, Result<Price, Status>>;

    async fn get(&self, request: Request<Item>) -> Result<Response<Price>, Status> {
        if let Some(deadline) = Deadline::current() {
            println!("  server: asked with {:.0?} left", deadline.remaining());
        }
        if !self.is_warm.swap(true, Ordering::Relaxed) {
            return Err(Status::unavailable("warming up"));
        }
        if request.get_ref().name == "saffron" {
            std::future::pending::<()>().await;
        }
        Ok(Response::new(Price { cents: 250 }))
    }

    async fn watch(&self, _: Request<Item>) -> Result<Response<Self::WatchStream>, Status> {
        let updates = stream::iter(250..).then(async |cents| {
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok(Price { cents })
        });
        Ok(Response::new(updates.boxed()))
    }
}

#[test]
fn runs_to_the_end() -> Result<(), BoxError> {
    main()
}
