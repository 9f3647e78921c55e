//! The HTTP server. It has a thread of its own and only reads the last figures that were published, so
//! no client can hold up the follower or another client.

use super::families;
use super::scrapers::Scrapers;
use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, USER_AGENT};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use memhook_engine::query::Live;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Beyond this, the oldest is closed, so that idle clients cannot take the descriptors that logs need.
const MAX_CONNECTIONS: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub type Address = SocketAddr;

pub fn parse_address(text: &str) -> Result<Address, &'static str> {
    let on_loopback =
        text.trim_start_matches(':').parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    (on_loopback.or_else(|| text.to_socket_addrs().ok()?.next()))
        .ok_or("expected a port such as 9464, or an address with one, such as 0.0.0.0:9464")
}

pub struct Server {
    scrapers: Arc<Mutex<Scrapers>>,
}

impl Server {
    /// It serves until the process ends. Its thread starts with the caller's mask of signals.
    pub fn start(address: Address) -> Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        listener.set_nonblocking(true)?;
        crate::views::say(&format!("serving metrics at http://{}/metrics", listener.local_addr()?));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let scrapers = Arc::new(Mutex::new(Scrapers::new()));
        let served = accept_for_ever(listener, scrapers.clone());
        std::thread::spawn(move || runtime.block_on(served));
        Ok(Self { scrapers })
    }

    pub fn publish(&self, live: &mut Live) {
        let meters = live.meters();
        let sheet = families::sheet(live.run(), &meters);
        self.scrapers.lock().expect("no holder panics").publish(sheet, meters.as_of);
    }
}

async fn accept_for_ever(listener: tokio::net::TcpListener, scrapers: Arc<Mutex<Scrapers>>) {
    let mut connections = Vec::<tokio::task::JoinHandle<_>>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.remove(0).abort();
        }
        let scrapers = scrapers.clone();
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(answer(&request, peer.ip(), &scrapers))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service);
        connections.push(tokio::spawn(connection));
    }
}

fn answer(
    request: &Request<Incoming>,
    peer: IpAddr,
    scrapers: &Mutex<Scrapers>,
) -> Result<Response<String>> {
    if request.uri().path() != "/metrics" {
        return Ok(Response::builder()
            .status(StatusCode::NOT_FOUND)
            .body("The metrics are at /metrics\n".into())?);
    }
    let agent =
        request.headers().get(USER_AGENT).map(|it| it.as_bytes().to_vec()).unwrap_or_default();
    let client = (peer, agent, request.uri().query().unwrap_or_default().into());
    let sheet = scrapers.lock().expect("no holder panics").scrape(client);
    Ok(Response::builder()
        .header(CONTENT_TYPE, prometheus::TEXT_FORMAT)
        .body(families::encode(&sheet)?)?)
}
