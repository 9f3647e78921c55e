//! Sets the exact figures beside the sampled ones: what nvidia-smi and RSS are made of.

use super::words::peak_text;
use crate::views::Style;
use crate::views::table::Table;
use memhook_common::units::{self, bytes};
use memhook_engine::query::{GpuSummary, SampledHost, Summary};
use memhook_engine::run::{Device, Run};
use memhook_format::record::Layer;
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
    let GpuSummary { split: Some(split), unseen, sampled } = gpu else { return Ok(()) };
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

pub fn write_host(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    summary: &Summary,
    sampled: &SampledHost,
) -> io::Result<()> {
    let (fullest, count) =
        (&sampled.fullest, units::counted(sampled.sample_count, "sample", "samples"));
    let host = if run.hosts.len() > 1 { &run.hosts[sampled.host] } else { "Host" };
    writeln!(out, "\n{}", style.heading(&format!("{host} memory")))?;
    let [rss, anonymous, file, shared] =
        [fullest.rss_bytes, fullest.anonymous_bytes, fullest.file_bytes, fullest.shared_bytes]
            .map(or_unknown);
    let limit = fullest
        .cgroup_limit_bytes
        .map(|limit| format!("; cgroup limit {}", bytes(limit)))
        .unwrap_or_default();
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
