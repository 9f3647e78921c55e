//! Every allocation with its end. A first pass names the origins, and a second hands out the rows.

use super::rows::tensor_labels;
use super::selection::{Pass, Selection};
use crate::names::{Key, Namer};
use crate::replay::{Change, Detail, Event, Interner, Kind, Observer, Stacks, Step};
use anyhow::Result;
use memhook_common::{FastMap, grown};
use std::io;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub process: usize,
    origin: u32,
    pub bytes: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// Positions in the run's order of changes, which times are too coarse to give.
    pub start_order: u64,
    pub end_order: u64,
    /// If not, it ended with its process.
    pub is_freed: bool,
}

/// What all allocations of one origin have in common. Texts are positions in `Allocations::texts`,
/// of which the first is empty.
#[derive(Default)]
pub struct OriginNames {
    /// The same in a pack and wherever the folder is moved to.
    pub run: u32,
    pub host: u32,
    pub rank: Option<u32>,
    pub pid: u32,
    pub device: u32,
    pub uuid: u32,
    pub layer: u32,
    pub line: u32,
    pub is_inherited: bool,
    pub function: u32,
    pub library: u32,
    pub operator: u32,
    pub api: u32,
    pub range: u32,
    pub thread: u32,
    /// Under the `TENSOR_KEYS`. Other blocks have none.
    pub of_tensor: [u32; 4],
}

pub struct Allocations<'a> {
    pub texts: Vec<String>,
    pub warnings: Vec<String>,
    /// By process and origin. Those of accounts that were not chosen are blank.
    names: Vec<Vec<OriginNames>>,
    pass: Pass<'a, ()>,
}

pub fn allocations<'a>(selection: &Selection<'a>) -> Result<Allocations<'a>> {
    let is_whole = selection.run.checkpoint.is_none();
    let pass = selection.recent().pass(
        Detail {
            threads: is_whole,
            ranges: is_whole,
            traits: true,
            shapes: true,
            ..Detail::of(Stacks::Whole)
        },
        || (),
    )?;
    pass.default_account()?;
    let (mut texts, mut names, mut namer) = (Interner::default(), Vec::new(), selection.namer());
    let is_chosen = pass.is_chosen();
    for &process in selection.processes() {
        *grown(&mut names, process, Vec::new) =
            name_all(&pass, &is_chosen, process, &mut texts, &mut namer);
    }
    Ok(Allocations { texts: texts.into_values(), warnings: pass.warnings(&namer), names, pass })
}

fn name_all(
    pass: &Pass<()>,
    is_chosen: &[bool],
    process: usize,
    texts: &mut Interner<String>,
    namer: &mut Namer,
) -> Vec<OriginNames> {
    let (of, accounts) = (pass.of(process), &pass.replayed.accounts);
    let (about, tree) = (&of.run.processes[process], &of.run.processes[0].info.tree);
    let [run, host] = [if tree.is_empty() { &of.run.name } else { tree }, &about.info.host]
        .map(|text| texts.id(text.clone()));
    let (rank, pid) = (about.rank(), about.info.pid);
    let name = |id: u32| {
        let account = accounts.find(process, of.origins.origins.get(id).account);
        let Some(account) = account.filter(|&it| is_chosen[it]).map(|it| &accounts.list[it]) else {
            return OriginNames::default();
        };
        let uuid = account.gpu.and_then(|gpu| of.run.devices[gpu].info.uuid.clone());
        let line = namer.label(of, id, Key::Line);
        let [function, library, operator, api, range, thread] =
            [Key::Function, Key::Library, Key::Operator, Key::Api, Key::Range, Key::Thread].map(
                |key| match pass.selection.is_key_kept(key) {
                    true => texts.id(namer.label(of, id, key).name),
                    false => 0,
                },
            );
        OriginNames {
            run,
            host,
            rank,
            pid,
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
            of_tensor: tensor_labels(namer, of, id)
                .map_or([0; 4], |labels| labels.map(|it| texts.id(it))),
        }
    };
    (0..of.origins.origins.values().len() as u32).map(name).collect()
}

impl Allocations<'_> {
    pub fn names_of(&self, allocation: &Allocation) -> &OriginNames {
        &self.names[allocation.process][allocation.origin as usize]
    }

    /// In the order in which they end. A mapping that is given back in parts comes once for each part.
    pub fn for_each(&self, sink: &mut dyn FnMut(Allocation) -> io::Result<()>) -> io::Result<()> {
        let (is_chosen, live) = (self.pass.is_chosen(), Vec::new());
        let accounts = &self.pass.replayed.accounts.list;
        let of_tensors = (0..accounts.len()).filter(|&id| accounts[id].is_framework()).collect();
        let mut pairing = Pairing {
            is_chosen,
            of_tensors,
            live,
            order: 0,
            is_in_window: false,
            sink,
            status: Ok(()),
        };
        self.pass.again(&mut pairing);
        pairing.status
    }
}

struct Pairing<'a> {
    is_chosen: Vec<bool>,
    /// The ids of the frameworks' accounts.
    of_tensors: Vec<usize>,
    /// By process, then account and key.
    live: Vec<FastMap<(usize, u64), Allocation>>,
    order: u64,
    is_in_window: bool,
    sink: &'a mut dyn FnMut(Allocation) -> io::Result<()>,
    status: io::Result<()>,
}

impl Pairing<'_> {
    fn end(&mut self, allocation: Allocation, end_ns: u64, is_freed: bool) {
        if self.is_in_window && self.status.is_ok() {
            let end_order = self.order;
            self.status = (self.sink)(Allocation { end_ns, end_order, is_freed, ..allocation });
        }
    }
}

impl Observer for Pairing<'_> {
    fn step(&mut self, &Step { process, account, change, .. }: &Step) {
        if !self.is_chosen[account] {
            return;
        }
        self.order += 1;
        let live = grown(&mut self.live, process, FastMap::default);
        let (key, bytes) = ((account, change.key), change.delta_bytes.unsigned_abs());
        let ended = match change.kind {
            Kind::Allocate => live.insert(
                key,
                Allocation {
                    process,
                    origin: change.origin,
                    bytes,
                    start_ns: change.time_ns,
                    end_ns: 0,
                    start_order: self.order,
                    end_order: 0,
                    is_freed: false,
                },
            ),
            Kind::Free => live.remove(&key).map(|it| Allocation { origin: change.origin, ..it }),
            Kind::Shrink => live.get_mut(&key).map(|mapping| {
                mapping.bytes -= bytes;
                Allocation { bytes, ..*mapping }
            }),
            _ => None,
        };
        if let Some(allocation) = ended {
            self.end(allocation, change.time_ns, true);
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        if event == Event::Relabel
            && let Some(live) = self.live.get_mut(process)
        {
            for &account in &self.of_tensors {
                live.entry((account, change.key)).and_modify(|it| it.origin = change.origin);
            }
        } else if event == Event::End {
            self.order += 1;
            let live = std::mem::take(grown(&mut self.live, process, FastMap::default));
            let mut left: Vec<_> = live.into_values().collect();
            left.sort_unstable_by_key(|allocation| allocation.start_order);
            left.into_iter().for_each(|allocation| self.end(allocation, change.time_ns, false));
        }
    }

    fn open_window(&mut self, _: u64) {
        self.is_in_window = true;
    }

    fn has_seen_enough(&self) -> bool {
        self.status.is_err()
    }
}
