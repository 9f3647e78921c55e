//! An estimate as text.

use super::view::View;
use crate::views::Style;
use crate::views::table::Table;
use memhook_common::units::{self, wide_bytes as size, wide_count as count};
use memhook_model::cache::{Cache, Form};
use memhook_model::compare::Measured;
use memhook_model::estimate::{Estimate, Fit};
use std::io::{self, Write};

const SHOWN_TYPES: usize = 3;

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

impl View<'_> {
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
            compare_table(measured, &self.estimate).write(out)?;
        }
        writeln!(out)?;
        self.notes().try_for_each(|note| writeln!(out, "{note}"))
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
            model.model_type().map(String::from),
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

fn compare_table(measured: &Measured, estimate: &Estimate) -> Table {
    let mut table = Table::new("lrl");
    table.row(["Measured peak", &units::bytes(measured.peak_bytes), &measured.label]);
    if let bytes @ 1.. = measured.mapped_weight_bytes(estimate) {
        table.row(["Mapped weights", &size(bytes), "beside the heap, at its peak"]);
    }
    table.row(["Estimate", &estimate.total_bytes().map_or("unknown".into(), size)]);
    match measured.difference_bytes(estimate) {
        Ok(bytes) => {
            let meaning = match bytes {
                0 => "",
                1.. => "activations and all else that the estimate leaves out",
                _ => "the run held less: check --context, --batch, --dtype, --device and --layer",
            };
            table.row(["Difference", &units::signed_bytes(bytes), meaning])
        }
        Err(why) => table.row(["Difference", "unknown", &why]),
    };
    table
}
