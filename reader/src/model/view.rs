//! An estimate as text and as JSON.

use super::cache::{Cache, Form};
use super::compare::Measured;
use super::estimate::{Estimate, Fit};
use super::json::Object;
use super::weights::{Format, Stored};
use crate::units;
use crate::views::table::Table;
use crate::views::{JSON_SCHEMA, Style};
use serde_json::{Value, json};
use std::io::{self, Write};

const NOT_INCLUDED: &str = "Activations, the CUDA context and the allocator's slack are not \
    included: leave room for them.";
const INFERENCE_ONLY: &str = "What fits is for inference only: training also needs gradients, \
    optimizer state and saved activations.";
const SHOWN_TYPES: usize = 3;

pub struct View<'a> {
    pub estimate: Estimate<'a>,
    pub budget_bytes: Option<u64>,
    pub measured: Option<Measured>,
}

pub(super) fn size(bytes: u128) -> String {
    u64::try_from(bytes).map_or("over 16 EiB".into(), units::bytes)
}

pub(super) fn count(count: u128) -> String {
    u64::try_from(count).map_or(count.to_string(), units::count)
}

fn described(form: Form) -> String {
    match form {
        Form::Full => "full attention".into(),
        Form::Latent => "latent attention".into(),
        Form::Window { tokens } => format!("a window of {} tokens", count(tokens)),
        Form::Summary { tokens_per_entry: 1 } => "an index for sparse attention".into(),
        Form::Summary { tokens_per_entry } => {
            format!("a summary of every {tokens_per_entry} tokens")
        }
    }
}

pub(super) fn number(figure: Option<u128>) -> Option<u64> {
    figure?.try_into().ok()
}

fn most(range: Option<(u128, u128)>) -> Option<u64> {
    number(range.map(|(_, most)| most))
}

impl View<'_> {
    /// What `--save` keeps. GB and KB are powers of 1024 here, as the readers of such files expect.
    pub fn saved_figures(&self) -> Object {
        let (estimate, model) = (&self.estimate, self.estimate.model);
        let in_units = |bytes: Option<u128>, unit: u32| {
            json!(bytes.map(|bytes| bytes as f64 / f64::from(unit)))
        };
        Object::from_iter([
            ("num_hidden_layers".into(), json!(model.layer_count())),
            ("num_heads".into(), json!(most(model.heads()))),
            ("model_size_GB".into(), in_units(estimate.weight_bytes.clone().ok(), 1 << 30)),
            ("kvc_size_KB".into(), in_units(estimate.kv_bytes_per_token(), 1 << 10)),
        ])
    }

    pub fn to_json(&self) -> Value {
        let (estimate, model) = (&self.estimate, self.estimate.model);
        let reasons = [
            ("parameters", model.parameters().err()),
            ("weight_bytes", estimate.weight_bytes.clone().err()),
            ("kv_bytes", model.cache.as_ref().err().cloned()),
            ("llama_cpp_kv_bytes", estimate.llama_cpp_kv_bytes().and_then(Result::err)),
            (
                "difference_bytes",
                self.measured.as_ref().and_then(|run| run.difference_bytes(estimate).err()),
            ),
        ];
        let unknown: Object =
            reasons.into_iter().filter_map(|(key, why)| Some((key.into(), why?.into()))).collect();
        let fit = self.budget_bytes.and_then(|bytes| estimate.fit(bytes).ok()).map(|fit| {
            json!({
                "budget_bytes": self.budget_bytes,
                "max_context": number(fit.context_tokens),
                "at_model_limit": fit.is_at_model_limit,
                "max_batch": number(fit.batch),
            })
        });
        let compare = self.measured.as_ref().map(|measured| measured.to_json(estimate));
        let mut all = json!({
            "schema": JSON_SCHEMA,
            "name": model.name,
            "model_type": model.whole.text("model_type"),
            "parameters": number(model.parameters().ok()),
            "counted_from": model.parameters().ok().map(|_| self.counted_from()),
            "weight_bytes": number(estimate.weight_bytes.clone().ok()),
            "kv_dtype": estimate.kv_dtype.name,
            "context": number(estimate.context_tokens),
            "batch": number(Some(estimate.batch)),
            "kv_bytes_per_token": number(estimate.kv_bytes_per_token()),
            "kv_bytes": number(estimate.kv_bytes()),
            "llama_cpp_kv_bytes": number(estimate.llama_cpp_kv_bytes().and_then(Result::ok)),
            "state_bytes": number(estimate.state_bytes()),
            "cross_bytes_per_source_token": number(estimate.cross_bytes_per_source_token()),
            "cross_bytes": number(estimate.cross_bytes()),
            "total_bytes": number(estimate.total_bytes()),
            "num_key_value_heads": most(model.kv_heads()),
            "fit": fit,
            "compare": compare,
            "unknown": unknown,
            "notes": self.notes().collect::<Vec<_>>(),
            "warnings": model.warnings,
        });
        for (key, figure) in self.saved_figures() {
            all[key] = figure;
        }
        all
    }

    pub fn write_text(&self, out: &mut dyn Write, style: Style) -> io::Result<()> {
        let model = self.estimate.model;
        writeln!(out, "{}", style.heading(&model.name))?;
        let shape = self.shape();
        if !shape.is_empty() {
            writeln!(out, "  {}\n", memhook_format::text::printable(&shape))?;
        }
        self.sizes().write(out)?;
        if let Some(budget_bytes) = self.budget_bytes {
            writeln!(out, "\n{}", style.heading(&format!("In {}", units::bytes(budget_bytes))))?;
            match self.estimate.fit(budget_bytes) {
                Ok(fit) => self.write_fit(out, &fit)?,
                Err(why) => writeln!(out, "  What fits cannot be said: {why}.")?,
            }
        }
        if let Some(measured) = &self.measured {
            writeln!(out, "\n{}", style.heading("Against the recorded run"))?;
            measured.table(&self.estimate).write(out)?;
        }
        writeln!(out)?;
        self.notes().try_for_each(|note| writeln!(out, "{note}"))
    }

    fn notes(&self) -> impl Iterator<Item = &str> {
        let of_fit = self.budget_bytes.map(|_| INFERENCE_ONLY);
        self.estimate.notes.iter().map(String::as_str).chain(of_fit).chain([NOT_INCLUDED])
    }

    fn counted_from(&self) -> &'static str {
        match &self.estimate.model.stored {
            Some((Format::Gguf, _)) => "gguf",
            Some((_, Stored { parameters: Some(_), .. })) => "safetensors",
            _ => "config",
        }
    }

    fn shape(&self) -> String {
        let model = self.estimate.model;
        let counted = |range: Option<(u128, u128)>, one, many| {
            let (fewest, most) = range?;
            let start =
                if fewest < most { format!("{} to ", count(fewest)) } else { String::new() };
            Some(start + &units::counted(most as usize, one, many))
        };
        let has_heads =
            |cache: &Cache| cache.has(|form| matches!(form, Form::Full | Form::Window { .. }));
        let kv_heads = model.kv_heads().filter(|_| self.estimate.cache().is_some_and(has_heads));
        let parts = [
            model.whole.text("model_type").map(String::from),
            model.layer_count().map(|count| units::counted(count, "layer", "layers")),
            counted(model.heads(), "attention head", "attention heads"),
            counted(kv_heads, "key-value head", "key-value heads"),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn sizes(&self) -> Table {
        let (estimate, model) = (&self.estimate, self.estimate.model);
        let mut table = Table::new("lrl");
        let origin = match self.counted_from() {
            "config" => "computed from the config",
            "gguf" => "from the GGUF header",
            _ => "from the safetensors headers",
        };
        match model.parameters() {
            Ok(parameters) => table.row(["Parameters", &count(parameters), origin]),
            Err(why) => table.row(["Parameters", "unknown", &why]),
        };
        match &estimate.weight_bytes {
            Ok(bytes) => table.row(["Weights", &size(*bytes), &self.weight_types()]),
            Err(why) if model.parameters().is_ok() => table.row(["Weights", "unknown", why]),
            Err(_) => table.row(["Weights", "unknown"]),
        };
        match &model.cache {
            Ok(cache) => self.add_cache(&mut table, cache),
            Err(why) => _ = table.row(["KV cache", "unknown", why]),
        }
        if let Some(bytes) = estimate.total_bytes() {
            table.row(["Total", &size(bytes)]);
        }
        if let Some(bytes) = estimate.llama_cpp_kv_bytes() {
            let meaning = "the cache that it allocates, in place of the one above";
            match bytes {
                Ok(bytes) => table.row(["KV in llama.cpp", &size(bytes), meaning]),
                Err(why) => table.row(["KV in llama.cpp", "unknown", &why]),
            };
        }
        table
    }

    fn weight_types(&self) -> String {
        match (self.estimate.weight_dtype, &self.estimate.model.stored) {
            (None, Some((_, stored))) => {
                let types =
                    stored.bytes_by_type.iter().take(SHOWN_TYPES).map(|(name, _)| name.as_str());
                let more = (stored.bytes_by_type.len() > SHOWN_TYPES).then_some("…");
                format!("as stored: {}", types.chain(more).collect::<Vec<_>>().join(", "))
            }
            (dtype, _) => dtype.map(|dtype| dtype.name).unwrap_or_default().into(),
        }
    }

    fn add_cache(&self, table: &mut Table, cache: &Cache) {
        let estimate = &self.estimate;
        let layers = |count| units::counted(count, "layer", "layers");
        let add_total = |table: &mut Table,
                         label: &str,
                         bytes: Option<u128>,
                         tokens: Option<u128>,
                         remark: &str| {
            match bytes.zip(tokens) {
                Some((bytes, tokens)) => {
                    let extent = format!(
                        "{} tokens{remark}, batch {}",
                        count(tokens),
                        count(estimate.batch)
                    );
                    table.row([label, &size(bytes), &extent])
                }
                None => table.row([
                    label,
                    "unknown",
                    "the config sets no longest context: give --context",
                ]),
            };
        };
        if cache.groups.is_empty() {
            table.row(["KV cache", "none", "this model keeps no keys or values between tokens"]);
        } else {
            table.row([
                "KV per token",
                &size(estimate.kv_bytes_per_token().unwrap_or(0)),
                estimate.kv_dtype.name,
            ]);
            let is_plain = cache.groups.iter().all(|&(attention, count)| {
                attention.form == Form::Full && Some(count) == estimate.model.layer_count()
            });
            for &(attention, layer_count) in cache.groups.iter().filter(|_| !is_plain) {
                let bytes =
                    estimate.kv_dtype.bytes(attention.values_per_token() * layer_count as u128);
                let place =
                    format!("in {} with {}", layers(layer_count), described(attention.form));
                table.row(["", &size(bytes), &place]);
            }
            if cache.sharing_layers > 0 {
                table.row([
                    "",
                    "0 B",
                    &format!("in {} that share those", layers(cache.sharing_layers)),
                ]);
            }
            let is_longest = estimate.context_tokens == estimate.model.max_context_tokens();
            let remark = if is_longest { " (the model's longest)" } else { "" };
            add_total(table, "KV cache", estimate.kv_bytes(), estimate.context_tokens, remark);
        }
        if let Some(bytes) = estimate.cross_bytes_per_source_token().filter(|&bytes| bytes > 0) {
            let remark = format!(" of source at {} each", size(bytes));
            add_total(
                table,
                "Cross-attention",
                estimate.cross_bytes(),
                estimate.source_tokens(),
                &remark,
            );
        }
        if let Some(bytes) = estimate.state_bytes().filter(|&bytes| bytes > 0) {
            let extent = format!("{} a sequence, however long", size(bytes));
            table.row(["State", &size(bytes.saturating_mul(estimate.batch)), &extent]);
        }
    }

    fn write_fit(&self, out: &mut dyn Write, fit: &Fit) -> io::Result<()> {
        let estimate = &self.estimate;
        if let Some(excess) =
            estimate.weight_bytes.iter().find_map(|bytes| bytes.checked_sub(fit.budget_bytes + 1))
        {
            return writeln!(
                out,
                "  Does not fit: the weights alone are {} over.",
                size(excess + 1)
            );
        }
        let mut table = Table::new("lrl");
        let shown = |figure: Option<u128>| figure.map_or("any".into(), count);
        let limit = if fit.is_at_model_limit { ": the model's longest" } else { "" };
        table.row([
            "Longest context",
            &shown(fit.context_tokens),
            &format!("tokens, at batch {}{limit}", count(estimate.batch)),
        ]);
        match (estimate.total_bytes(), estimate.context_tokens) {
            (None, _) => table.row(["Largest batch", "unknown", "give --context"]),
            (_, None) => table.row(["Largest batch", &shown(fit.batch)]),
            (_, Some(tokens)) => table.row([
                "Largest batch",
                &shown(fit.batch),
                &format!("at {} tokens; --context sets that", count(tokens)),
            ]),
        };
        table.write(out)
    }
}
