//! The table of allocations, which CSV and Parquet share.

use super::Subject;
use super::allocations::Allocation;
use crate::names::{Key, Namer, Of};
use crate::replay::{Interner, grown};

/// What all allocations of one origin have in common. A `Text` is an id in `Sites::texts`.
#[derive(Default)]
pub struct Site {
    run: Text,
    host: Text,
    rank: Option<u32>,
    pid: u32,
    device: Text,
    uuid: Text,
    layer: Text,
    line: Text,
    is_inherited: bool,
    function: Text,
    library: Text,
    operator: Text,
    api: Text,
    range: Text,
    thread: Text,
}

pub type Text = u32;
pub const NO_TEXT: Text = 0;

#[derive(Clone, Copy)]
pub enum Column {
    Text(fn(&Site) -> Text),
    Number(fn(&Site, &Allocation) -> Option<u64>),
    Flag(fn(&Site, &Allocation) -> bool),
}

pub const COLUMNS: [(&str, Column); 23] = [
    ("run", Column::Text(|site| site.run)),
    ("host", Column::Text(|site| site.host)),
    ("rank", Column::Number(|site, _| site.rank.map(u64::from))),
    ("pid", Column::Number(|site, _| Some(site.pid.into()))),
    ("process", Column::Number(|_, block| Some(block.process as u64))),
    ("device", Column::Text(|site| site.device)),
    ("uuid", Column::Text(|site| site.uuid)),
    ("layer", Column::Text(|site| site.layer)),
    ("bytes", Column::Number(|_, block| Some(block.bytes))),
    ("start_ns", Column::Number(|_, block| Some(block.start_ns))),
    ("end_ns", Column::Number(|_, block| Some(block.end_ns))),
    ("lifetime_ns", Column::Number(|_, block| Some(block.end_ns - block.start_ns))),
    ("freed", Column::Flag(|_, block| block.is_freed)),
    ("start_order", Column::Number(|_, block| Some(block.start_order))),
    ("end_order", Column::Number(|_, block| Some(block.end_order))),
    ("origin", Column::Text(|site| site.line)),
    ("inherited", Column::Flag(|site, _| site.is_inherited)),
    ("function", Column::Text(|site| site.function)),
    ("library", Column::Text(|site| site.library)),
    ("operator", Column::Text(|site| site.operator)),
    ("api", Column::Text(|site| site.api)),
    ("range", Column::Text(|site| site.range)),
    ("thread", Column::Text(|site| site.thread)),
];

pub struct Sites {
    pub texts: Interner<String>,
    /// By process and origin. Those of accounts that were not chosen are blank.
    sites: Vec<Vec<Site>>,
}

impl Sites {
    pub fn name_all(subject: &Subject, namer: &mut Namer) -> Self {
        let (mut texts, mut sites) = (Interner::default(), Vec::new());
        let Subject { run, replayed, .. } = *subject;
        // The same in a pack and wherever the folder is moved to.
        let tree = &run.processes[0].info.tree;
        let run_id = texts.id(if tree.is_empty() { &run.name } else { tree }.clone());
        for (&process, outcome) in &replayed.outcomes {
            let (about, of) = (&run.processes[process], Of { process, origins: &outcome.origins });
            let site = |(id, origin): (u32, &crate::replay::Origin)| {
                let chosen = replayed.accounts.find(process, origin.account);
                let Some(account) = chosen.filter(|&account| subject.is_chosen[account]) else {
                    return Site::default();
                };
                let account = &replayed.accounts.list[account];
                let uuid = account.gpu.and_then(|gpu| run.devices[gpu].info.uuid.clone());
                let line = namer.label(of, id, Key::Line);
                let [function, library, operator, api, range, thread] =
                    [Key::Function, Key::Library, Key::Operator, Key::Api, Key::Range, Key::Thread]
                        .map(|key| texts.id(namer.label(of, id, key).name));
                Site {
                    run: run_id,
                    host: texts.id(about.info.host.clone()),
                    rank: about.rank(),
                    pid: about.info.pid,
                    device: texts.id(account.device.clone()),
                    uuid: texts.id(uuid.unwrap_or_default()),
                    layer: texts.id(account.layer_name.clone()),
                    line: texts.id(line.name),
                    is_inherited: line.is_inherited,
                    function,
                    library,
                    operator,
                    api,
                    range,
                    thread,
                }
            };
            *grown(&mut sites, process, Vec::new) =
                (0..).zip(of.origins.origins.values()).map(site).collect();
        }
        Self { texts, sites }
    }

    pub fn of(&self, allocation: &Allocation) -> &Site {
        &self.sites[allocation.process][allocation.origin as usize]
    }
}
