//! Sets the exact figures beside the sampled ones: what nvidia-smi and RSS are made of.

use super::words::peak_text;
use crate::views::Style;
use crate::views::table::Table;
use memhook_common::units::{self, bytes};
use memhook_engine::query::{GpuSummary, HostMemory, HostPart, SampledHost, Summary};
use memhook_engine::run::{Device, Run};
use memhook_format::record::Layer;
use serde_json::Value;
use std::cmp::Reverse;
use std::io::{self, Write};

fn or_unknown(figure: Option<u64>) -> String {
    figure.map_or("unknown".into(), bytes)
}

fn watts(milliwatts: u64) -> String {
    format!("{:.1} W", milliwatts as f64 / 1000.0)
}

pub fn write_gpu(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    device: &Device,
    gpu: &GpuSummary,
) -> io::Result<()> {
    let GpuSummary { split: Some(split), unseen, sampled, .. } = gpu else { return Ok(()) };
    let about: Vec<_> =
        device.info.name.clone().into_iter().chain(device.info.capacity_bytes.map(bytes)).collect();
    let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
    let host = run.host_prefix(device.host);
    writeln!(
        out,
        "\n{}",
        style.heading(&format!(
            "{host}cuda:{}{about} at its driver peak ({})",
            device.ordinal,
            units::time(split.time_ns)
        ))
    )?;
    let mut table = Table::new("lrl");
    let has_tensors = split.tensor_bytes() + split.cached_bytes() > 0;
    if has_tensors {
        table.row(["tensors", &bytes(split.tensor_bytes()), "exact"]);
        table.row(["framework cache, unused", &bytes(split.cached_bytes()), "exact"]);
    }
    table.row([
        if has_tensors { "other CUDA allocations" } else { "CUDA allocations" },
        &bytes(split.other_bytes()),
        "exact",
    ]);
    if split.pool_slack_bytes() > 0 {
        table.row([
            "pools' reserve, unused",
            &bytes(split.pool_slack_bytes()),
            "as the driver reports it",
        ]);
    }
    let how = if run.samples.is_empty() { "sampled by `memhook run`" } else { "sampled" };
    table.row(["not seen by any hook (context, modules)", &or_unknown(unseen.unhooked_bytes), how]);
    table.row(["other processes", &or_unknown(unseen.other_processes_bytes), how]).write(out)?;
    if let Some(sampled) = sampled {
        let [most, least, mean] =
            [sampled.most_used_bytes, sampled.least_free_bytes, sampled.mean_used_bytes]
                .map(or_unknown);
        let power = sampled.mean_power_mw.map_or("unknown".into(), watts);
        writeln!(
            out,
            "  whole device, sampled: most used {most}, least free {least}, mean {mean}, mean power {power}"
        )?;
    }
    Ok(())
}

/// Its key in JSON, and its words.
fn names(part: HostPart) -> (&'static str, &'static str) {
    match part {
        HostPart::Heap => ("heap_bytes", "heap in use"),
        HostPart::FreeInMalloc => ("free_in_malloc_bytes", "free inside malloc"),
        HostPart::Arenas => ("arena_bytes", "arenas and other mappings"),
        HostPart::Pinned => ("pinned_bytes", "pinned"),
        HostPart::Shared => ("shared_bytes", "shared"),
        HostPart::Files => ("file_bytes", "files"),
        HostPart::Stacks => ("stack_bytes", "stacks"),
        HostPart::CopiedAfterFork => ("copied_after_fork_bytes", "copied after fork"),
        HostPart::Rest => ("other_bytes", "other"),
    }
}

pub fn parts_json(memory: &HostMemory) -> Value {
    Value::from_iter(memory.parts.iter().map(|&(part, bytes)| (names(part).0, bytes)))
}

/// Parts below a hundredth go to the rest.
pub fn describe_parts(memory: &HostMemory) -> String {
    let mut parts =
        Vec::from_iter(memory.parts.iter().filter_map(|&(part, bytes)| Some((part, bytes?))));
    parts.retain(|&(part, bytes)| part != HostPart::Rest && bytes > memory.pss_bytes / 100);
    parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let rest_bytes = parts.iter().fold(memory.pss_bytes, |rest, part| rest.saturating_sub(part.1));
    parts.extend((rest_bytes > 0).then_some((HostPart::Rest, rest_bytes)));
    let parts = parts.iter().map(|&(part, size)| format!("{} {}", bytes(size), names(part).1));
    format!("about {}", parts.collect::<Vec<_>>().join(" + "))
}

/// Without `has_details`, only the PSS if that is known.
pub fn write_host(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    summary: &Summary,
    sampled: &SampledHost,
    has_details: bool,
) -> io::Result<()> {
    let (fullest, count) =
        (&sampled.fullest, units::counted(sampled.sample_count, "sample", "samples"));
    let host = if run.hosts.len() > 1 { &run.hosts[sampled.host] } else { "Host" };
    let [rss, anonymous, file, shared] =
        [fullest.rss_bytes, fullest.anonymous_bytes, fullest.file_bytes, fullest.shared_bytes]
            .map(or_unknown);
    let mut limit =
        fullest.cgroup_limit_bytes.map(|limit| format!("; cgroup limit {}", bytes(limit)));
    match &sampled.pss {
        Some(pss) => {
            let (size, time) = (bytes(pss.bytes()), units::time(pss.time_ns));
            let heading = format!(
                "{host} memory: {size} at its peak (PSS, sampled at {time}){}",
                limit.take().unwrap_or_default()
            );
            writeln!(out, "\n{}", style.heading(&heading))?;
        }
        None if has_details => writeln!(out, "\n{}", style.heading(&format!("{host} memory")))?,
        None => {}
    }
    if let Some(memory) = summary.host_memory.iter().find(|it| it.host == sampled.host) {
        writeln!(out, "  {}", describe_parts(memory))?;
    }
    if !has_details {
        return Ok(());
    }
    let limit = limit.unwrap_or_default();
    writeln!(
        out,
        "  resident (RSS), sampled:  {rss} = {anonymous} anonymous + {file} file + {shared} shared ({count}{limit})"
    )?;
    if let count @ 2.. = sampled.process_count {
        writeln!(
            out,
            "    (the sum of {count} processes: a page that they share counts once for each)"
        )?;
    }
    let is_asked_for = |layer| matches!(layer, Some(Layer::Heap | Layer::Mmap | Layer::File));
    let entries = summary
        .accounts
        .iter()
        .filter(|entry| entry.account.host == sampled.host && is_asked_for(entry.account.layer));
    let peaks: Vec<_> =
        entries.map(|entry| format!("{} {}", peak_text(entry), entry.account.layer_name)).collect();
    if !peaks.is_empty() {
        writeln!(
            out,
            "  asked for, at the peaks:  {} (only touched pages are resident)",
            peaks.join(", ")
        )?;
    }
    if let Some(rails) = sampled.mean_rails {
        let named = [
            ("GPU", rails.gpu_mw),
            ("CPU", rails.cpu_mw),
            ("CPU and GPU", rails.cpu_and_gpu_mw),
            ("total", rails.total_mw),
        ];
        let known: Vec<_> = named
            .into_iter()
            .filter_map(|(name, milliwatts)| Some(format!("{name} {}", watts(milliwatts?))))
            .collect();
        writeln!(out, "  mean power, sampled:      {}", known.join(", "))?;
    }
    Ok(())
}
