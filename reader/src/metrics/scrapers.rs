//! The peak between two scrapes is each client's own, so that one client does not reset another's.

use super::families::{self, LAG, Sheet};
use std::net::IpAddr;
use std::time::SystemTime;

/// Beyond this, the one that has been silent for longest is forgotten.
const MAX_CLIENTS: usize = 32;

/// Its address, its `User-Agent`, and the query of its URL.
pub type Client = (IpAddr, Vec<u8>, String);

pub struct Scrapers {
    latest: Sheet,
    /// The figures have all that was logged until then.
    as_of: SystemTime,
    /// In order of their last scrape, each with the highs since then.
    clients: Vec<(Client, Sheet)>,
}

impl Scrapers {
    pub fn new() -> Self {
        Self { latest: Sheet::new(), as_of: SystemTime::now(), clients: Vec::new() }
    }

    pub fn publish(&mut self, sheet: Sheet, as_of: SystemTime) {
        for (series, &bytes) in
            sheet.iter().filter(|it| families::level_and_peak_of(it.0.0).is_some())
        {
            for (_, highs) in &mut self.clients {
                let high = highs.entry(series.clone()).or_default();
                *high = bytes.max(*high);
            }
        }
        (self.latest, self.as_of) = (sheet, as_of);
    }

    /// A client's first scrape covers the whole run so far.
    pub fn scrape(&mut self, client: Client) -> Sheet {
        let known = self.clients.extract_if(.., |it| it.0 == client).next();
        let (mut sheet, mut next_highs) = (self.latest.clone(), Sheet::new());
        for (series @ (family, labels), value) in &mut sheet {
            let Some(others) = families::level_and_peak_of(*family) else { continue };
            let [level, peak] = others.map(|it| self.latest[&(it, labels.clone())]);
            *value = known.as_ref().and_then(|it| it.1.get(series).copied()).unwrap_or(peak);
            next_highs.insert(series.clone(), level);
        }
        if self.clients.len() == MAX_CLIENTS {
            self.clients.remove(0);
        }
        self.clients.push((client, next_highs));
        sheet.insert((LAG, Vec::new()), self.as_of.elapsed().unwrap_or_default().as_secs_f64());
        sheet
    }
}
