//! Findings in words: what is wrong, where to look, and what to change.

use super::{Style, rows};
use memhook_common::units::{self, bytes, count, counted};
use memhook_engine::query::{Finding, Outlook, Problem, Row, ThreadFate};
use memhook_engine::run::Run;
use memhook_format::record::Layer;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

const CENSUS_HINT: &str =
    "`memhook run --holders`, then `memhook top --by holder`, names what keeps them";

pub struct Words {
    pub headline: String,
    /// Where to look, and last what to change.
    pub lines: Vec<String>,
}

impl Words {
    pub fn write(&self, out: &mut dyn Write, style: Style) -> io::Result<()> {
        writeln!(out, "{}", style.alarm(&self.headline))?;
        self.lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))
    }
}

pub fn to_json(run: &Run, finding: &Finding) -> Value {
    let Words { headline, lines } = words(run, &[finding]);
    let name = |row: &Row| row.label.source.as_ref().map(|_| row.label.name.clone());
    let line = finding.line.as_ref();
    json!({
        "kind": finding.problem.kind(),
        "host": run.hosts[finding.account.host],
        "device": finding.account.device,
        "layer": finding.account.layer_name,
        "bytes": finding.bytes,
        "name": line.and_then(name),
        "caller": line.and_then(|row| name(row.caller.as_ref()?)),
        "pids": rows::pids(run, &finding.processes),
        "ranks": rows::ranks(run, &finding.processes),
        "text": std::iter::once(headline).chain(lines).collect::<Vec<_>>().join("\n"),
    })
}

/// The same finding in several processes is told once.
pub fn folded(run: &Run, findings: &[Finding]) -> Vec<Words> {
    folded_with_first(run, findings).into_iter().map(|it| it.1).collect()
}

pub fn folded_with_first<'a>(run: &Run, findings: &'a [Finding]) -> Vec<(&'a Finding, Words)> {
    let mut groups = Vec::<Vec<&Finding>>::new();
    for finding in findings {
        let is_alike = |group: &&mut Vec<&Finding>| {
            let [one, other] = [group[0], finding]
                .map(|it| (it.problem.kind(), it.line.as_ref().map(|row| &row.label)));
            one == other && group.iter().all(|it| it.processes != finding.processes)
        };
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups.iter().map(|group| (group[0], words(run, group))).collect()
}

/// "about 3 minutes"
fn roughly(duration_ns: u64) -> String {
    let seconds = duration_ns.div_ceil(1_000_000_000).max(1);
    let steps = [(86_400, "day", "days"), (3600, "hour", "hours"), (60, "minute", "minutes")];
    let (unit, one, many) =
        steps.into_iter().find(|it| seconds >= 2 * it.0).unwrap_or((1, "second", "seconds"));
    format!("about {}", counted(((seconds + unit / 2) / unit) as usize, one, many))
}

fn describe_outlook(outlook: Outlook, finding: &Finding) -> String {
    let what = if finding.account.is_on_gpu() { "the device" } else { "the host's memory" };
    match outlook {
        Outlook::FailedAt { time_ns } => format!("; {what} was full at {}", units::time(time_ns)),
        Outlook::FullIn { duration_ns, limit_bytes } => {
            let limit = if finding.account.is_on_gpu() { "the device's" } else { "the cgroup's" };
            format!(
                "; at that rate {limit} {} will be full in {}",
                bytes(limit_bytes),
                roughly(duration_ns)
            )
        }
        Outlook::Unknown => String::new(),
    }
}

/// The figures are those of the first, which is the largest.
fn words(run: &Run, alike: &[&Finding]) -> Words {
    let finding = alike[0];
    let processes: Vec<_> = alike.iter().flat_map(|it| it.processes.iter().copied()).collect();
    let who = rows::who(run, &processes).map(|who| format!(" in {who}")).unwrap_or_default();
    let device = match alike.iter().all(|it| it.account == finding.account) {
        true => run.host_prefix(finding.account.host) + &finding.account.device,
        false => "several devices".into(),
    };
    let size = finding.bytes.map(bytes).unwrap_or_default();
    let size = match alike {
        [_] => size,
        _ if alike.iter().all(|it| it.bytes == finding.bytes) => format!("{size} each"),
        _ => format!("up to {size} each"),
    };
    let (title, cause, verb, change) = explain(finding, &size);
    let mut lines = Vec::new();
    if let Some(row) = &finding.line {
        lines.push(format!("{verb} {}", rows::placed(row)));
        lines.extend(
            row.caller.iter().map(|caller| format!("called from {}", rows::described(caller))),
        );
    }
    lines.extend(further_lines(finding));
    lines.push(format!("to do: {change}"));
    Words { headline: format!("{title} on {device}{who}: {cause}"), lines }
}

/// What else there is to look at, or how to find it.
fn further_lines(finding: &Finding) -> Vec<String> {
    let (holder, first_try) = match &finding.problem {
        Problem::Leak { holder, .. } | Problem::KeptGraph { holder, .. } => (holder.as_ref(), None),
        Problem::EarlierFailure { holder, called_at, .. } => (holder.as_ref(), called_at.as_ref()),
        Problem::Garbage { holder, .. } => (Some(holder), None),
        _ => return Vec::new(),
    };
    let is_another_line = |row: &&Row| finding.line.as_ref().is_none_or(|it| it.label != row.label);
    let first_try =
        first_try.filter(is_another_line).map(|row| format!("first tried {}", rows::placed(row)));
    let hint = (finding.account.layer == Some(Layer::Torch)).then(|| CENSUS_HINT.into());
    first_try.into_iter().chain(holder.map(|path| format!("held by {path}")).or(hint)).collect()
}

/// A title, the cause, what the line did, and the change to make.
fn explain(finding: &Finding, size: &str) -> (&'static str, String, String, String) {
    let (line_bytes, line_blocks) =
        finding.line.as_ref().map_or((0, 0), |row| (row.bytes, row.blocks as usize));
    match finding.problem {
        Problem::Leak { bytes_per_second, bytes_per_step, outlook, is_of_activations, .. } => {
            let per_step = bytes_per_step.map(|it| format!(" ({} a step)", bytes(it))).unwrap_or_default();
            let is_shared = finding.account.layer == Some(Layer::File);
            let kind = if is_shared { " of mapped files or shared memory" } else { "" };
            (
                "Leak",
                format!("{size}{kind}, growing by {}/s{per_step}{}", bytes(bytes_per_second), describe_outlook(outlook, finding)),
                "allocated".into(),
                match is_of_activations {
                    true => "autograd saved these: `.detach()` what goes from one step to the next, or bound what collects them",
                    false => "let go of these blocks once they are used, or bound what collects them",
                }.into(),
            )
        }
        Problem::KeptGraph { is_evaluation, .. } => (
            "Kept graphs",
            format!("{size} of activations outlive their step, as a result is kept with its autograd graph"),
            "most were saved".into(),
            match is_evaluation {
                true => "keep `.item()` or `.detach()` of the result, or run these passes under `torch.no_grad()`",
                false => "keep `.item()` or `.detach()` of whatever goes from one step to the next",
            }
            .into(),
        ),
        Problem::EarlierFailure { attempt_count, .. } => (
            "Earlier failure",
            format!("{} still held {size} when the next one failed", counted(attempt_count, "failed attempt", "failed attempts")),
            "retried".into(),
            "retry after the `except` block has ended, and keep no exception: its traceback holds the attempt's tensors".into(),
        ),
        Problem::Garbage { tensor_count, total_bytes, .. } => (
            "Garbage",
            format!("{size} in {} dead tensors, of {} in all, only waited for Python's collector", count(tensor_count), bytes(total_bytes)),
            "allocated".into(),
            "break the reference cycle (`weakref`, or `del` the link), or call `gc.collect()` after each step".into(),
        ),
        Problem::Fragmentation { asked_bytes, has_expandable_segments } => (
            "Fragmentation",
            format!("{size} was cached and unused, but no piece of it could serve {}", bytes(asked_bytes)),
            format!("its segments are pinned by {} in {}, made", bytes(line_bytes), counted(line_blocks, "tensor", "tensors")),
            match finding.account.layer == Some(Layer::Torch) && !has_expandable_segments {
                true => "make lasting tensors before the large temporary ones, or set PYTORCH_ALLOC_CONF=expandable_segments:True",
                false => "make lasting tensors before the large temporary ones",
            }
            .into(),
        ),
        Problem::StrayContext => (
            "Stray context",
            match finding.bytes {
                Some(_) => format!("a CUDA context of {size} (sampled), on a GPU that the process does not use"),
                None => "a CUDA context, often hundreds of MiB, on a GPU that the process does not use".into(),
            },
            "made".into(),
            "choose the device before any other CUDA call (`torch.cuda.set_device`, `cudaSetDevice`), or let each process see only its own GPU".into(),
        ),
        Problem::PinnedSlack { asked_bytes, rounding_bytes, cached_bytes } => (
            "Pinned slack",
            format!(
                "{size} is pinned beyond the {} that tensors asked for: {} by rounding up to powers of two, {} by caching",
                bytes(asked_bytes),
                bytes(rounding_bytes),
                bytes(cached_bytes)
            ),
            "pinned".into(),
            match rounding_bytes >= cached_bytes {
                true => "pin one buffer whose size is a power of two, and cut the tensors from it",
                false => "reuse one pinned buffer, as PyTorch keeps the blocks of every size that it has pinned",
            }
            .into(),
        ),
        Problem::CopyOnWrite => (
            "Copy on write",
            format!("{} copied {size} of the parent's pages (sampled), with no allocation", counted(finding.processes.len(), "forked worker", "forked workers")),
            "most likely the data made".into(),
            "keep it in flat arrays that workers only read (NumPy, Arrow): to touch a Python object is to write to it".into(),
        ),
        Problem::AllocatorSlack { heap_bytes, resident_bytes } => (
            "Allocator slack",
            format!("{size} is free inside malloc but still resident (sampled): the heap had {}, and RSS {} of anonymous pages", bytes(heap_bytes), bytes(resident_bytes)),
            format!("pinned by {} in {}, made", bytes(line_bytes), counted(line_blocks, "block", "blocks")),
            "make lasting blocks before the temporary ones, call `malloc_trim(0)` after those are freed, or use jemalloc".into(),
        ),
        Problem::ThreadStacks { count: thread_count, fate } => {
            let (what, change) = match fate {
                ThreadFate::NeverJoined => ("ended and were never joined", "join or detach each thread"),
                ThreadFate::JoinedLate => ("ended and were joined only much later", "join each thread as it ends, or detach it"),
                ThreadFate::NeverEnded => ("were started one by one and never ended", "let each thread end, or use a pool"),
            };
            let cause = format!("{} threads {what}, so their stacks kept {size} of address space", count(thread_count as u64));
            ("Thread stacks", cause, "started".into(), change.into())
        }
        Problem::OwnAllocator { allocator, bytes_per_second } => {
            let rate = bytes_per_second.map(|it| format!(", growing by {}/s", bytes(it))).unwrap_or_default();
            (
                "Hidden blocks",
                format!("{size} is arenas of {}{rate}, and no line can be blamed for the blocks inside", allocator.name()),
                String::new(),
                match allocator.setting() {
                    Some(setting) => format!("run again with {setting}, which shows each block and its line"),
                    None => "run again with a build that calls malloc, which shows each block and its line".into(),
                },
            )
        }
    }
}
