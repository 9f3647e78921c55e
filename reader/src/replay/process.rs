//! Replays one process: its records in, its changes out.

use super::books::{Books, Charge};
use super::change::Change;
use super::cuda::{Allocation, Cuda, GraphNode};
use super::failures::{Failure, Failures};
use super::heap::{HEAP, Heap};
use super::lanes::{Lane, Site};
use super::mappings::{MappingKind, Mappings};
use super::origins::{Binary, Detail, Origins, StackNode};
use super::tensors::Tensors;
use super::threads::Threads;
use super::{Outcome, Request};
use crate::log::LocalAccount;
use crate::log::{Pumped, RecordStream};
use crate::run::{Ended, MAX_TIME_NS, Process};
use crate::units;
use memhook_format::chunk::Malformed;
use memhook_format::header::Field;
use memhook_format::record::{CudaMemory, HeapApi, KeySpace, Place, Record, map_flags};
use memhook_format::{stamp, text};

/// Stands in for a capacity that the log does not hold.
const MAX_HOST_BYTES: u64 = (1 << 40) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    /// The process is still running, and all that it has logged is replayed.
    Waiting,
    Ended,
}

pub struct ProcessReplay {
    stream: RecordStream,
    state: State,
    /// `None` while it runs. Its last event may come later.
    end_ns: Option<u64>,
    broken_by: Option<&'static str>,
    pub progress: Progress,
}

struct State {
    start_ns: u64,
    stop_ns: u64,
    detail: Detail,
    books: Books,
    origins: Origins,
    lanes: Vec<Lane>,
    threads: Threads,
    heap: Heap,
    mappings: Mappings,
    cuda: Cuda,
    tensors: Tensors,
    failures: Failures,
}

fn known_end_ns(process: &Process) -> Option<u64> {
    let marked_ns = process.marked_end_ns().unwrap_or(0);
    (process.ended() != Ended::Running)
        .then(|| process.start_ns.saturating_add(marked_ns).min(MAX_TIME_NS))
}

impl ProcessReplay {
    pub fn new(process: &Process, request: &Request) -> Self {
        let mut origins = Origins::default();
        // `State::apply` counts on these being the first names.
        HeapApi::ALL.iter().for_each(|api| _ = origins.names.id(api.name().into()));
        let mut books = Books::default();
        books.time_ns = process.start_ns;
        books.has_inherited_blocks = process.info.forked_from.is_some();
        let state = State {
            start_ns: process.start_ns,
            stop_ns: request.to_ns,
            detail: request.detail,
            books,
            threads: Threads::new(&mut origins),
            origins,
            lanes: Vec::new(),
            heap: Heap::default(),
            mappings: Mappings::new(process.info.page_bytes),
            cuda: Cuda::default(),
            tensors: Tensors::default(),
            failures: Failures::default(),
        };
        let stream = RecordStream::new(process.log.clone());
        Self {
            stream,
            state,
            end_ns: known_end_ns(process),
            broken_by: None,
            progress: Progress::More,
        }
    }

    /// Goes on with what a waiting process has logged since.
    pub fn resume(&mut self, process: &Process) {
        self.stream.extend(process.log.clone());
        (self.end_ns, self.progress) = (known_end_ns(process), Progress::More);
    }

    pub fn chunks_read(&self) -> u64 {
        self.stream.chunks_read
    }

    pub fn origins(&self) -> &Origins {
        &self.state.origins
    }

    pub fn failures(&self) -> &[Failure] {
        &self.state.failures.kept
    }

    /// Replaces `batch` by about `length` further changes.
    pub fn fill(&mut self, batch: &mut Vec<Change>, length: usize) {
        let state = &mut self.state;
        batch.clear();
        std::mem::swap(batch, &mut state.books.changes);
        let pumped = self.stream.pump(|lane, stamp, record| {
            if let Some(elapsed_ns) = stamp::elapsed_ns(stamp) {
                state.advance_clock(elapsed_ns);
            }
            if state.books.time_ns <= state.stop_ns {
                state.apply(lane, record)?;
            }
            Ok(state.books.changes.len() < length && state.books.time_ns <= state.stop_ns)
        });
        std::mem::swap(batch, &mut state.books.changes);
        if let Pumped::Broken(reason) = pumped {
            self.broken_by = Some(reason);
        }
        match (pumped, self.end_ns) {
            _ if state.books.time_ns > state.stop_ns => self.end(batch, 0),
            (Pumped::Paused, _) => {}
            (Pumped::Drained, None) => self.progress = Progress::Waiting,
            (Pumped::Drained, Some(end_ns)) => self.end(batch, end_ns),
            (Pumped::Broken(_), _) => self.end(batch, 0),
        }
    }

    /// Adds the changes of the process's end, which is no earlier than its last event.
    pub fn end(&mut self, batch: &mut Vec<Change>, end_ns: u64) {
        let State { books, heap, mappings, cuda, tensors, stop_ns, .. } = &mut self.state;
        books.time_ns = books.time_ns.max(end_ns).min(*stop_ns);
        books.end(heap.live().chain(mappings.live()).chain(cuda.live()).chain(tensors.live()));
        batch.append(&mut books.changes);
        self.progress = Progress::Ended;
    }

    pub fn into_outcome(self, process: &Process) -> Outcome {
        let State { books, origins, mut failures, tensors, .. } = self.state;
        if matches!(process.ended(), Ended::Exit(0) | Ended::Exec) {
            failures.recover_where_it_went_on(|failure| {
                failure.bytes
                    <= process.capacity_bytes(failure.account.place()).unwrap_or(MAX_HOST_BYTES)
            });
        }
        let mut warnings = process.losses();
        warnings.extend(self.broken_by.map(|reason| {
            let (file, time) = (process.log.storage.name(), units::time(books.time_ns));
            format!("{file} can be read only up to {time}: {reason}")
        }));
        let is_complete = warnings.is_empty();
        warnings.extend(process.notices());
        warnings.extend(tensors.disagreement.filter(|_| is_complete).map(|(ours, theirs)| {
            format!("the tensors of {} added up to {ours} bytes when the framework counted {theirs}: that layer may be wrong", process.label())
        }));
        let unlisted = failures.unlisted_count + process.log.header.get(Field::OverwrittenFailures);
        if unlisted > 0 {
            let kept = failures.kept.len() as u64;
            let (count, kept) = (units::count(kept + unlisted), units::count(kept));
            warnings.push(format!(
                "{count} allocations of {} failed; {kept} of them are listed",
                process.label()
            ));
        }
        Outcome { origins, failures: failures.kept, end_ns: books.time_ns, is_complete, warnings }
    }
}

fn place(code: u64) -> Result<Place, Malformed> {
    Place::from_code(code).ok_or(Malformed)
}

fn account(layer: u64, place_code: u64) -> Result<LocalAccount, Malformed> {
    LocalAccount::new(layer, place(place_code)?).ok_or(Malformed)
}

impl State {
    /// Threads read the clock at different moments, so time is kept from going back.
    #[inline(always)]
    fn advance_clock(&mut self, elapsed_ns: u64) {
        self.books.time_ns =
            self.books.time_ns.max(self.start_ns.saturating_add(elapsed_ns).min(MAX_TIME_NS));
    }

    #[inline(always)]
    fn apply(&mut self, lane: usize, record: Record<Vec<u8>>) -> Result<(), Malformed> {
        if self.lanes.len() <= lane {
            self.lanes.resize_with(lane + 1, Lane::default);
        }
        match record {
            Record::HeapFree { address } => self.heap.free(&mut self.books, address),
            Record::HeapAlloc { address, bytes, api, stack } => {
                let (lane, api) = (
                    &mut self.lanes[lane],
                    HeapApi::from_code(api).map_or(0, |api| api as u32 + 1),
                );
                self.failures.note_success(lane.call(HEAP, bytes));
                let mut site = Site {
                    lane,
                    threads: &self.threads,
                    origins: &mut self.origins,
                    detail: self.detail,
                    stack_number: stack,
                    api,
                };
                self.heap.allocate(&mut self.books, address, bytes, site.origin(HEAP, bytes)?)?;
            }
            Record::Time { elapsed_ns } => self.advance_clock(elapsed_ns),
            Record::NativeFrame { dropped, address, is_innermost } => self.lanes[lane]
                .enter_native(&mut self.origins, dropped, address, is_innermost != 0)?,
            Record::PythonFrame { dropped, code, line, is_entry } => self.lanes[lane]
                .enter_python(&mut self.origins, dropped, [code, line], is_entry != 0)?,
            record => self.apply_allocating(lane, record)?,
        }
        Ok(())
    }

    /// Records that have an origin.
    #[inline(never)]
    fn apply_allocating(&mut self, lane: usize, record: Record<Vec<u8>>) -> Result<(), Malformed> {
        let (stack_number, api) = match &record {
            Record::Map { stack, .. } => (*stack, &b"mmap"[..]),
            Record::MadeAccessible { stack, .. } => (*stack, &b"mprotect"[..]),
            Record::RemapTo { stack, .. } => (*stack, &b"mremap"[..]),
            Record::GraphLaunch { stack, .. } => (*stack, &b"cuGraphLaunch"[..]),
            Record::TensorAlloc { stack, .. } => (*stack, &b"tensor"[..]),
            Record::CudaAlloc { stack, api, .. } | Record::Failure { stack, api, .. } => {
                (*stack, &api[..])
            }
            _ => return self.apply_other(lane, record),
        };
        let Self { books, mappings, cuda, tensors, failures, .. } = self;
        let (api, lane) = (self.origins.names.id(text::from_bytes(api)), &mut self.lanes[lane]);
        let remapping = lane.remapping;
        let site = &mut Site {
            lane,
            threads: &self.threads,
            origins: &mut self.origins,
            detail: self.detail,
            stack_number,
            api,
        };
        match record {
            Record::Map { address, bytes, flags, .. } => {
                let kind = MappingKind {
                    is_file: flags & map_flags::FILE != 0,
                    is_reserved: flags & map_flags::RESERVED != 0,
                };
                failures.note_success(site.lane.call(kind.account(), bytes));
                mappings.map(books, site, address, bytes, kind)?;
            }
            Record::MadeAccessible { address, bytes, .. } => {
                mappings.make_accessible(books, site, address, bytes)?
            }
            Record::RemapTo { address, bytes, .. } => match remapping {
                Some(kind) => mappings.map(books, site, address, bytes, kind)?,
                None => mappings.unmap(books, address, bytes),
            },
            Record::GraphLaunch { graph, .. } => cuda.launch(books, site, graph)?,
            Record::CudaAlloc { key, bytes, memory, place: code, context, pool, .. } => {
                let memory = CudaMemory::from_code(memory).ok_or(Malformed)?;
                let allocation =
                    Allocation { key, bytes, memory, place: place(code)?, context, pool, graph: 0 };
                allocation
                    .account()?
                    .inspect(|&account| failures.note_success(site.lane.call(account, bytes)));
                cuda.allocate(books, site, allocation)?;
            }
            Record::TensorAlloc { layer, place: code, address, bytes, .. } => {
                let named = account(layer, code)?;
                let under = (named.place() != Place::Host)
                    .then(|| cuda.put_tensor(books, address, bytes))
                    .flatten();
                let account = match named.place() {
                    Place::OfAddress => account(layer, under.unwrap_or(Place::Host).code())?,
                    _ => named,
                };
                failures.note_success(site.lane.call(account, bytes));
                if under.is_some() {
                    cuda.backing.add_tensor(books, account, address..address.saturating_add(bytes));
                }
                tensors.allocate(
                    books,
                    named,
                    address,
                    Charge { account, origin: site.origin(account, bytes)?, bytes },
                )?;
            }
            Record::Failure { layer, place, bytes, flags, .. } => {
                let hint = failures.place_of_attempts(site.lane.thread);
                let account = tensors.likely_account(account(layer, place)?, hint);
                let (call, origin) = (site.lane.call(account, bytes), site.origin(account, bytes)?);
                failures.add(books, call, origin, flags, tensors.reported_bytes(account));
            }
            _ => {}
        }
        Ok(())
    }

    fn apply_other(&mut self, lane: usize, record: Record<Vec<u8>>) -> Result<(), Malformed> {
        let Self { books, origins, threads, mappings, cuda, tensors, failures, .. } = self;
        let lane = &mut self.lanes[lane];
        let has_ranges = self.detail.ranges || self.detail.range_events;
        match record {
            Record::Thread { serial, tid, handle, name } => {
                lane.thread = threads.introduce(origins, serial, tid, handle, &name)
            }
            Record::ThreadName { handle, name, tid } => threads.rename(origins, handle, tid, &name),
            Record::ThreadCreated { serial, stack } => {
                let stack = lane.stack(origins, stack)?;
                threads.created(origins, lane.thread, serial, stack)
            }
            Record::ThreadHandle { serial, handle } => threads.reuse_handle(serial, handle),

            Record::Unmap { address, bytes } => mappings.unmap(books, address, bytes),
            Record::RemapFrom { address, bytes } => {
                lane.remapping = mappings.kind_at(address);
                mappings.unmap(books, address, bytes);
            }

            Record::CudaFree { key, space } => {
                cuda.free(books, KeySpace::from_code(space).ok_or(Malformed)?, key)
            }
            Record::HandleRetain { handle } => cuda.retain(handle),
            Record::HandleMap { address, bytes, handle } => cuda.map(books, address, bytes, handle),
            Record::HandleUnmap { address, bytes } => cuda.unmap(books, address, bytes),
            Record::ArrayMap { array, region, handle } => {
                cuda.map_array(books, array, region, handle)
            }
            Record::ContextEnd { context: 0, .. } => {}
            Record::ContextEnd { context, is_at_exit: 0 } => cuda.end_context(books, context),
            Record::ContextEnd { context, .. } => cuda.end_context_at_exit(context),
            Record::PoolReserve { pool, place: code, bytes } => {
                cuda.pools.set_reserve(books, pool, place(code)?, bytes)
            }
            Record::PoolDestroy { pool } => cuda.pools.destroy(books, pool),
            Record::GraphDefine { graph } | Record::GraphDestroy { graph } => {
                _ = cuda.graphs.remove(&graph)
            }
            Record::GraphNode { graph, address, bytes, place: code } => {
                cuda.graphs.entry(graph).or_default().push(GraphNode {
                    address,
                    bytes,
                    place: place(code)?,
                });
            }

            Record::TensorFree { layer, place, address } => {
                let named = account(layer, place)?;
                tensors.free(books, named, address);
                if named.place() != Place::Host {
                    cuda.backing.remove_tensor(books, address);
                }
            }
            Record::Granted { layer, place, bytes } => {
                let hint = failures.place_of_attempts(lane.thread);
                let account = tensors.likely_account(account(layer, place)?, hint);
                failures.note_success(lane.call(account, bytes));
            }
            Record::TensorTotals { layer, place, allocated_bytes, reserved_bytes } => {
                tensors.take_totals(books, account(layer, place)?, allocated_bytes, reserved_bytes);
            }

            Record::Module { start, end, bias, build_id, path } => {
                lane.define_module(origins, [start, end, bias], Binary { path, build_id })
            }
            Record::PythonCode { file, function } => lane.define_code(origins, &file, &function),
            Record::LeavePython {} => lane.leave_python(),
            Record::ForgetStacks {} => lane.forget_numbers(),
            Record::OperatorName { parent, name } => {
                let name = origins.names.id(text::from_bytes(&name));
                lane.number_under(origins, parent, |parent| StackNode::Operator { parent, name })?;
            }
            Record::ImportedFrame { parent, code, line } => {
                let (code, line) = (lane.code(code)?, line as u32);
                let frame = |parent| StackNode::Python { parent, code, line, is_entry: false };
                lane.number_under(origins, parent, frame)?;
            }

            Record::RangePush { domain, name } if has_ranges => {
                threads.open_range(origins, books, Some(lane.thread), domain, &name)
            }
            Record::RangePop { domain } if has_ranges => {
                threads.close_range(books, Some(lane.thread), domain)
            }
            Record::RangeStart { id, name } if has_ranges => {
                threads.open_range(origins, books, None, id, &name)
            }
            Record::RangeEnd { id } if has_ranges => threads.close_range(books, None, id),
            _ => {}
        }
        Ok(())
    }
}
