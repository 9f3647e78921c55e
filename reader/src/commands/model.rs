use super::reading;
use crate::views::model::View;
use crate::views::{Style, write_json};
use anyhow::{Context, Result};
use memhook_common::units;
use memhook_engine::query::{self, AccountFilter, Filters, MeasuredPeak};
use memhook_engine::run::Run;
use memhook_model::compare::{MappedFiles, Measured};
use memhook_model::dtype::Dtype;
use memhook_model::estimate::{Choices, Estimate, MAX_TOKENS};
use memhook_model::{Model, save};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Hugging Face name, a folder, a config.json, or a safetensors or GGUF file
    #[arg(value_name = "NAME|PATH")]
    name: Option<String>,
    /// The same, as an option
    #[arg(long, alias = "model_name", value_name = "NAME", conflicts_with = "name")]
    model_name: Option<String>,
    /// A branch, tag or commit on the hub [default: main]
    #[arg(long)]
    revision: Option<String>,
    /// The weights' type, such as bf16, fp8 or int4 [default: the model's own]
    #[arg(long, value_name = "TYPE", value_parser = Dtype::parse)]
    dtype: Option<Dtype>,
    /// The cache's type [default: --dtype]
    #[arg(long, value_name = "TYPE", value_parser = Dtype::parse)]
    kv_dtype: Option<Dtype>,
    /// Tokens in each sequence, such as 4096 or 32k [default: the model's longest]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    context: Option<u64>,
    /// Sequences at once
    #[arg(long, value_name = "N", value_parser = parse_count, default_value_t = 1)]
    batch: u64,
    /// Tokens that cross-attention reads [default: the encoder's fixed length, else --context]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    source: Option<u64>,
    /// Find the longest context and the largest batch for inference in this much memory, such as 24GiB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    fit: Option<u64>,
    /// Set the estimate beside the peak of a recorded run
    #[arg(long, value_name = "LOG")]
    compare: Option<PathBuf>,
    /// The device to compare with [default: the fullest GPU, else cpu]
    #[arg(long, requires = "compare")]
    device: Option<String>,
    /// The layer to compare with, such as torch [default: driver or heap]
    #[arg(long, requires = "compare")]
    layer: Option<String>,
    /// Merge the figures into a JSON file, under the model's name [default: data/model.json]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "data/model.json")]
    save: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let Arguments { dtype, kv_dtype, batch, device, layer, .. } = arguments;
    let name = arguments.name.or(arguments.model_name);
    let name = name.context("name a model first, as in `memhook model Qwen/Qwen3-8B --save`")?;
    let model = Model::open(&name, arguments.revision.as_deref(), super::say)?;
    model.warnings.iter().for_each(|warning| super::say(&format!("warning: {warning}")));

    let (context_tokens, source_tokens) = (arguments.context, arguments.source);
    let filters = Filters { accounts: AccountFilter { device, layer }, ..Filters::default() };
    let view = View {
        estimate: Estimate::new(
            &model,
            &Choices { dtype, kv_dtype, context_tokens, source_tokens, batch },
        ),
        budget_bytes: arguments.fit,
        measured: arguments.compare.map(|log| measure(&log, &filters, &model)).transpose()?,
    };
    if let Some(path) = &arguments.save {
        save::merge(path, &model.name, save::figures(&view.estimate))?;
        super::say(&format!("saved to {}", path.display()));
    }
    if arguments.json {
        write_json(out, &view.to_json())?;
    } else {
        view.write_text(out, Style::of(&std::io::stdout()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(log: &Path, filters: &Filters, model: &Model) -> Result<Measured> {
    let run = Run::open(Some(log))?;
    let MeasuredPeak { account, peak_bytes, mapped, warnings } =
        query::measured_peak(&reading::select(&run, filters)?, &model.file_sizes_bytes)?;
    reading::warn(&warnings);
    Ok(Measured {
        label: account.label(&run) + if run.is_simulated() { ", simulated" } else { "" },
        device: account.device,
        layer: account.layer_name,
        peak_bytes,
        mapped: MappedFiles { of_model_bytes: mapped.wanted_bytes, all_bytes: mapped.all_bytes },
    })
}

/// `32k` is 32,768, as model cards mean it.
fn parse_count(text: &str) -> Result<u64, String> {
    let is_whole = !text.contains('.') || text.ends_with(char::is_alphabetic);
    let count = units::parse_size(text).ok().filter(|_| is_whole && !text.ends_with(['b', 'B']));
    count
        .filter(|count| (1..=MAX_TOKENS).contains(count))
        .ok_or_else(|| "expected a count from 1 up, such as 4096 or 32k".into())
}
