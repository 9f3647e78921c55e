//! Serves a followed run's figures to Prometheus.

mod families;
mod scrapers;
mod server;

pub use server::{Address, Server, parse_address};
