//! All that one process's records have built up so far, and what each further record does to it.

mod tensor_records;

use super::books::{Books, Charge};
use super::compaction::{self, Compaction};
use super::cuda::{Allocation, Cuda, GraphNode};
use super::evidence::{self, Context, Evidence};
use super::failures::Failures;
use super::heap::{HEAP, Heap};
use super::heap_records::{HeapKeeper, HeapSkipper};
use super::lanes::{Caller, Lane, follow_client};
use super::mappings::{MappingKind, Mappings};
use super::origins::{Binary, Lineage, Origin, Origins, RawFrame};
use super::phases::Phases;
use super::request::{Detail, Stacks};
use super::tensors::Tensors;
use super::threads::Threads;
use crate::log::{Following, LocalAccount};
use crate::ownership::ProcessOwnership;
use crate::run::{MAX_TIME_NS, Process};
use memhook_format::chunk::{HeapRecords, Malformed};
use memhook_format::record::{CudaMemory, KeySpace, Layer, Phase, Place, Record, Role, map_flags};
use memhook_format::text;
use serde::{Deserialize, Serialize};

/// A device's primary context has its ordinal plus one as its number.
const MAX_PRIMARY_CONTEXT: u64 = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    start_ns: u64,
    pub detail: Detail,
    pub books: Books,
    pub origins: Origins,
    compacts_at_size: usize,
    lanes: Vec<Lane>,
    threads: Threads,
    heap: Heap,
    mappings: Mappings,
    cuda: Cuda,
    pub tensors: Tensors,
    pub phases: Phases,
    pub failures: Failures,
    pub evidence: Evidence,
}

#[inline(always)]
fn place(code: u64) -> Result<Place, Malformed> {
    Place::from_code(code).ok_or(Malformed)
}

#[inline(always)]
fn account(layer: u64, place_code: u64) -> Result<LocalAccount, Malformed> {
    LocalAccount::new(layer, place(place_code)?).ok_or(Malformed)
}

impl State {
    pub fn new(process: &Process, detail: Detail) -> Self {
        let mappings = Mappings::new(process.info.page_bytes);
        let mut state = Self { start_ns: process.start_ns, detail, mappings, ..Self::default() };
        state.books.time_ns = process.start_ns;
        state.books.has_inherited_blocks = process.info.forked_from.is_some();
        state.compacts_at_size = compaction::next_size(&state.origins, 0);
        state
    }

    /// Takes what the process holds out of the accounts.
    pub fn end(&mut self) {
        self.evidence.heap_pins.end(&self.heap);
        let mut books = std::mem::take(&mut self.books);
        books.end(self.live().map(|(_, charge)| charge));
        self.books = books;
    }

    /// Each block with its key.
    pub fn live(&self) -> impl Iterator<Item = (u64, Charge)> {
        let Self { heap, mappings, cuda, tensors, .. } = self;
        heap.by_address().chain(mappings.live()).chain(cuda.live()).chain(tensors.live())
    }

    pub fn is_compaction_due(&self) -> bool {
        compaction::size(&self.origins) >= self.compacts_at_size
            && self.detail.compacts
            && !self.detail.has_ranges()
    }

    /// `renumber_others` is for ids that are kept elsewhere. Gives the new ids by the old, or 0.
    pub fn compact(
        &mut self,
        renumber_others: impl FnOnce(&mut dyn FnMut(u32) -> u32),
    ) -> Vec<u32> {
        let mut compaction = Compaction::of(&self.origins);
        self.lanes.iter_mut().for_each(|lane| lane.compact(&mut compaction));
        self.threads.compact(&mut compaction);
        let of_blocks = (self.heap.origins_mut().chain(self.mappings.origins_mut()))
            .chain(self.cuda.origins_mut().chain(self.tensors.origins_mut()));
        let of_failures = self.failures.kept.iter_mut().flat_map(|failure| failure.origins_mut());
        let of_failures = of_failures.chain(self.evidence.origins_mut());
        let of_changes = self.books.changes.iter_mut().map(|change| &mut change.origin);
        let mut holder_count = 0;
        for origin in of_blocks.chain(of_failures).chain(of_changes) {
            (*origin, holder_count) = (compaction.origin(*origin), holder_count + 1);
        }
        renumber_others(&mut |origin| compaction.origin(origin));
        let new_ids;
        (self.origins, new_ids) = compaction.finish();
        self.compacts_at_size = compaction::next_size(&self.origins, holder_count);
        new_ids
    }

    /// Threads read the clock at different moments, so time is kept from going back.
    #[inline(always)]
    pub fn advance_clock(&mut self, elapsed_ns: u64) {
        let time_ns = self.start_ns.saturating_add(elapsed_ns).min(MAX_TIME_NS);
        if time_ns > self.books.time_ns {
            if self.detail.heap_pins {
                let span_ns = [self.books.time_ns, time_ns].map(|it| it - self.start_ns);
                self.evidence.heap_pins.pass_time(&self.heap, self.books.total(HEAP), span_ns);
            }
            self.books.time_ns = time_ns;
        }
    }

    #[inline(always)]
    pub fn apply(
        &mut self,
        ownership: &ProcessOwnership,
        lane: usize,
        record: Record<Vec<u8>>,
    ) -> Result<(), Malformed> {
        if self.lanes.len() <= lane {
            self.lanes.resize_with(lane + 1, Lane::default);
        }
        // Any record may be followed by a row of the heap's.
        if self.detail.stacks != Stacks::None {
            follow_client(&mut self.lanes, lane, &mut self.origins);
        }
        match record {
            Record::HeapFree { .. } if self.detail.skips_heap => {}
            Record::HeapFree { address } => self.heap_keeper(lane).free(address),
            Record::HeapAlloc { address, bytes, api, stack } => {
                self.failures.note_success(self.lanes[lane].call(HEAP, bytes));
                if !self.detail.skips_heap {
                    self.heap_keeper(lane).allocate(address, bytes, api, stack)?;
                }
            }
            Record::Time { elapsed_ns } => self.advance_clock(elapsed_ns),
            Record::NativeFrame { dropped, address, is_innermost } => {
                self.heap_keeper(lane).native_frame(dropped, address, is_innermost != 0)?
            }
            Record::PythonFrame { dropped, code, line, is_entry } => {
                let path = &mut self.lanes[lane].python;
                path.change(dropped, [code, line], is_entry != 0, self.tensors.last_serial)?
            }
            Record::NextTensor { phase, module, shape_slot, role } => {
                self.phases.announce(&self.origins, lane, [phase, module, shape_slot, role])
            }
            Record::TensorAlloc { layer, place, address, bytes, stack } => {
                self.allocate_tensor(lane, account(layer, place)?, address, bytes, stack)?
            }
            Record::TensorFree { layer, place, address } => {
                self.free_tensor(account(layer, place)?, address)
            }
            Record::TensorTotals { layer, place, allocated_bytes, reserved_bytes } => {
                let account = account(layer, place)?;
                self.tensors.take_totals(&mut self.books, account, allocated_bytes, reserved_bytes)
            }
            Record::TensorRole { address, role, module, owner } => {
                self.label_tensor(Role::from_code(role), [address, module, owner])
            }
            record => self.apply_allocating(ownership, lane, record)?,
        }
        Ok(())
    }

    /// A faster way for the heap's records that follow the one just applied.
    #[inline(never)]
    pub fn apply_heap_records(
        &mut self,
        lane: usize,
        (decoder, chunk): Following,
    ) -> Result<(), Malformed> {
        match (self.failures.is_watching(), self.detail.skips_heap) {
            (true, _) => Ok(()),
            (false, true) => {
                decoder.read_heap_records(chunk, &mut HeapSkipper(self.heap_keeper(lane)))
            }
            (false, false) => decoder.read_heap_records(chunk, &mut self.heap_keeper(lane)),
        }
    }

    #[inline(always)]
    fn heap_keeper(&mut self, lane: usize) -> HeapKeeper<'_> {
        let Self { heap, books, origins, threads, detail, lanes, .. } = self;
        let caller = Caller {
            lane: &mut lanes[lane],
            threads,
            origins,
            detail: *detail,
            stack_number: 0,
            api: 0,
        };
        HeapKeeper { heap, books, caller, of_python_line: None }
    }

    /// Records that have an origin.
    #[inline(never)]
    fn apply_allocating(
        &mut self,
        ownership: &ProcessOwnership,
        lane_number: usize,
        record: Record<Vec<u8>>,
    ) -> Result<(), Malformed> {
        let Self { origins, .. } = self;
        let mut named = |api: &[u8]| origins.names.id(text::from_bytes(api));
        let (stack_number, api) = match &record {
            Record::Map { stack, .. } => (*stack, named(b"mmap")),
            Record::MadeAccessible { stack, .. } => (*stack, named(b"mprotect")),
            Record::RemapTo { stack, .. } => (*stack, named(b"mremap")),
            Record::GraphLaunch { stack, .. } => (*stack, named(b"cuGraphLaunch")),
            Record::ContextBegin { stack, .. } => (*stack, 0),
            Record::CudaAlloc { stack, api, .. } | Record::Failure { stack, api, .. } => {
                (*stack, named(api))
            }
            _ => return self.apply_other(ownership, lane_number, record),
        };
        let Self { books, mappings, cuda, tensors, failures, evidence, .. } = self;
        let caller = &mut Caller {
            lane: &mut self.lanes[lane_number],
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
                failures.note_success(caller.lane.call(kind.account(), bytes));
                mappings.map(books, caller, address, bytes, kind)?;
            }
            Record::MadeAccessible { address, bytes, .. } => {
                mappings.make_accessible(books, caller, address, bytes)?
            }
            Record::RemapTo { address, bytes, .. } => {
                match mappings.remapping.get(&lane_number).copied() {
                    Some(kind) => mappings.map(books, caller, address, bytes, kind)?,
                    None => mappings.unmap(books, address, bytes),
                }
            }
            Record::GraphLaunch { graph, .. } => cuda.launch(books, caller, graph)?,
            Record::CudaAlloc { key, bytes, memory, place: code, context, pool, .. } => {
                let memory = CudaMemory::from_code(memory).ok_or(Malformed)?;
                let allocation =
                    Allocation { key, bytes, memory, place: place(code)?, context, pool, graph: 0 };
                allocation
                    .account()?
                    .inspect(|&account| failures.note_success(caller.lane.call(account, bytes)));
                let (account, is_plain) = (allocation.account()?, memory == CudaMemory::Pointer);
                cuda.allocate(books, caller, allocation)?;
                if let Some(account) = account.filter(|it| it.place() == Place::Host) {
                    let origin = caller.origin(account, bytes)?;
                    is_plain.then(|| evidence.pinned.allocate(key, bytes, origin));
                    // The runtime may have made this context by a route that has no hook.
                    let place = Place::Gpu(context.wrapping_sub(1) as u16);
                    if (1..=MAX_PRIMARY_CONTEXT).contains(&context) {
                        evidence.begin_context(Context { number: context, place, origin });
                    }
                }
            }
            Record::ContextBegin { context: number, place: code, .. } => {
                let origin = caller.origin(account(Layer::Driver as u64, code)?, 0)?;
                evidence.begin_context(Context { number, place: place(code)?, origin });
            }
            Record::Failure { layer, place, bytes, flags, .. } => {
                let hint = failures.place_of_attempts(caller.lane.thread.serial);
                let account = tensors.likely_account(account(layer, place)?, hint);
                let (call, origin) =
                    (caller.lane.call(account, bytes), caller.origin(account, bytes)?);
                failures.add(books, call, origin, flags, tensors.reported_bytes(account));
                if let Some(failure) = failures
                    .kept
                    .last_mut()
                    .filter(|it| account.is_framework() && !it.is_after_loss && !it.is_recovered)
                    && caller.detail.stacks != Stacks::None
                {
                    let path = (lane_number, &mut caller.lane.python);
                    failure.earlier = evidence.attempts.fail(path, call, tensors, caller.origins);
                    failure.pins = evidence::segment_pins(tensors, cuda, account);
                    failure.has_expandable_segments = cuda.has_mapped_tensors();
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn apply_other(
        &mut self,
        ownership: &ProcessOwnership,
        lane_number: usize,
        record: Record<Vec<u8>>,
    ) -> Result<(), Malformed> {
        let Self { books, origins, threads, mappings, cuda, tensors, phases, failures, .. } = self;
        let (lane, detail, evidence) =
            (&mut self.lanes[lane_number], self.detail, &mut self.evidence);
        let (has_ranges, has_stacks) = (detail.has_ranges(), detail.stacks != Stacks::None);
        match record {
            Record::Thread { serial, tid, handle, name } => {
                // Ranges are inherited through threads that have ended.
                if !has_ranges && !detail.threads {
                    threads.lose_lane(lane.thread.serial);
                }
                lane.thread = threads.introduce(origins, detail, [serial, tid, handle], &name)
            }
            Record::ThreadName { handle, name, tid } => threads.rename(origins, handle, tid, &name),
            Record::ThreadCreated { serial, stack } => {
                let stack = lane.stack(origins, stack)?;
                let python_lane = lane.python.has_own_frame().then_some(lane_number);
                threads.created(origins, (lane.thread, python_lane), serial, stack)
            }
            Record::ThreadBegin { handle, stack_bytes, is_joinable } => {
                let Lineage { stack, parent: lineage, .. } =
                    *origins.lineages.get(lane.thread.lineage);
                let origin = origins.origins.id(Origin { stack, lineage, ..Origin::default() });
                let about = [handle, stack_bytes, books.time_ns];
                evidence.thread_stacks.begin(about, origin, is_joinable != 0)
            }
            Record::ThreadEnd { handle } => evidence.thread_stacks.end(handle),
            Record::ThreadRelease { handle } => evidence.thread_stacks.release(handle),
            Record::ThreadHandle { serial, handle } => threads.reuse_handle(serial, handle),

            Record::Unmap { address, bytes } => mappings.unmap(books, address, bytes),
            Record::RemapFrom { address, bytes } => {
                mappings.begin_remapping(lane_number, address);
                mappings.unmap(books, address, bytes);
            }

            Record::CudaFree { key, space } => {
                evidence.pinned.free(key);
                cuda.free(books, KeySpace::from_code(space).ok_or(Malformed)?, key)
            }
            Record::HandleRetain { handle } => cuda.retain(handle),
            Record::HandleMap { address, bytes, handle } => cuda.map(books, address, bytes, handle),
            Record::HandleUnmap { address, bytes } => cuda.unmap(books, address, bytes),
            Record::ArrayMap { array, region, handle } => {
                cuda.map_array(books, array, region, handle)
            }
            Record::ContextEnd { context: 0, .. } => {}
            Record::ContextEnd { context, is_at_exit: 0 } => {
                evidence.contexts.retain(|it| it.number != context);
                cuda.end_context(books, context)
            }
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

            Record::Granted { layer, place, bytes } => {
                let hint = failures.place_of_attempts(lane.thread.serial);
                let account = tensors.likely_account(account(layer, place)?, hint);
                failures.note_success(lane.call(account, bytes));
            }

            // Every replay checks these two, or questions would disagree on where a damaged log ends.
            Record::ModuleName { module, parent, name } => {
                origins.modules.define(module, parent, text::from_bytes(&name))?
            }
            Record::Shape { slot, name } => {
                let name = if detail.shapes { text::from_bytes(&name) } else { String::new() };
                phases.define_shape(lane_number, slot, name)?
            }
            Record::PhaseBegin { phase, key } => phases.begin(
                books,
                lane_number,
                Phase::from_code(phase).unwrap_or(Phase::Other),
                key,
            ),
            Record::PhaseEnd {} => phases.end(books, lane_number),
            Record::OptimizerMade {} => phases.note_training(books, true, false),

            Record::CensusBegin { occasion } => evidence.censuses.begin(books.time_ns, occasion),
            Record::Holder { path, flags } => {
                evidence.censuses.add_holder(text::from_bytes(&path), flags)
            }
            Record::Held { address } => evidence.censuses.add_block(tensors, address),
            Record::CensusEnd {} => evidence.censuses.end(tensors),
            Record::PinnedUse { address, bytes, storage } => {
                evidence.pinned.put_tensor(&mut self.heap, [address, bytes, storage])
            }

            Record::Module { start, end, bias, build_id, path } if has_stacks => {
                let binary = Binary { path, build_id };
                lane.native.define_module(origins, ownership, [start, end, bias], binary)
            }
            Record::PythonCode { file, function } => {
                evidence.savings.note_function(&file, &function);
                lane.python.define_code(
                    has_stacks.then_some((origins, ownership)),
                    &file,
                    &function,
                )
            }
            Record::LeavePython {} => lane.python.truncate(0),
            Record::ForgetStacks {} => lane.forget_numbers(),
            Record::ForgetCodes {} => lane.python.forget_codes(),
            Record::OperatorName { parent, name } => {
                let name = has_stacks.then(|| origins.names.id(text::from_bytes(&name)));
                lane.number_under(origins, parent, name.map(|name| RawFrame::Operator { name }))?;
            }
            Record::ImportedFrame { parent, code, line } => {
                let frame = lane.python.frame(code, line)?;
                lane.number_under(origins, parent, has_stacks.then_some(frame))?;
            }

            Record::RangePush { domain, name } if has_ranges => {
                threads.open_range(origins, books, Some(lane.thread.serial), domain, &name)
            }
            Record::RangePop { domain } if has_ranges => {
                threads.close_range(books, Some(lane.thread.serial), domain)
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
