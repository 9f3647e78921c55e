//! A status, with its findings already put into words. That needs the `Run`, which the screen's
//! thread does not have.

use crate::views::findings::{self, Words};
use memhook_engine::query::Status;
use memhook_engine::run::Run;
use serde_json::Value;

pub struct Update {
    pub status: Status,
    pub findings: Vec<Words>,
    pub findings_json: Value,
    pub is_simulated: bool,
    pub whole_from_ns: u64,
}

impl Update {
    pub fn new(status: Status, run: &Run) -> Self {
        let findings_json = status.findings.iter().map(|it| findings::to_json(run, it)).collect();
        let (is_simulated, whole_from_ns) = (run.is_simulated(), run.whole_from_ns());
        Self {
            is_simulated,
            whole_from_ns,
            findings: findings::folded(run, &status.findings),
            findings_json,
            status,
        }
    }
}
