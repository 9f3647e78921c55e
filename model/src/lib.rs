//! Sizes a model before it runs. `files` finds it, `config` and `weights` read it, `cache` and
//! `parameters` count, `estimate` turns counts into bytes, `compare` sets them beside a run, and
//! `save` keeps them in a file.
#![forbid(unsafe_code)]

pub mod cache;
pub mod compare;
mod config;
pub mod dtype;
pub mod estimate;
mod files;
mod json;
mod parameters;
pub mod save;
pub mod weights;

use anyhow::{Result, anyhow, ensure};
use cache::{Cache, layers};
use config::{Config, HEADS, Underivable};
use files::{Announce, Files, Unavailable, WeightFiles};
use weights::{Format, Headers, Stored};

/// A figure, or why there is none.
pub type Derived<T> = std::result::Result<T, String>;

pub struct Model {
    pub name: String,
    pub warnings: Vec<String>,
    whole: Config,
    /// Of the part that generates text.
    config: Config,
    pub stored: Option<(Format, Stored)>,
    /// The size of each weight file that was read.
    pub file_sizes_bytes: Vec<u64>,
    /// From the config alone.
    computed_parameters: Derived<u128>,
    pub cache: Derived<Cache>,
}

impl Model {
    pub fn open(name: &str, revision: Option<&str>, announce: Announce) -> Result<Self> {
        let files = Files::find(name, revision, announce)?;
        let (mut config_name, mut whole, mut warnings) = (name.to_owned(), None, Vec::new());
        let faulty =
            |file: &str, error| anyhow!("{file}: {error}; correct it, or download it again");
        if let Some((file, bytes)) = files.config()? {
            whole = Some(Config::new(json::parse(&bytes).map_err(|error| faulty(&file, error))?));
            config_name = file;
        }
        let headers = match read_headers(&files, whole.is_some()) {
            Err(error) if whole.is_some() && error.is::<Unavailable>() => {
                warnings.push(format!("{error}; going by the config alone"));
                None
            }
            headers => headers?,
        };
        if let Some((Format::Gguf, headers)) = &headers {
            whole =
                Some(Config::from_gguf(&headers.metadata).map_err(|error| faulty(name, error))?);
        }
        if whole.is_none() && headers.is_none() {
            return Err(files.nothing_found());
        }
        let (has_config, whole) = (whole.is_some(), whole.unwrap_or_default());
        let config = whole.text_part();
        ensure!(
            headers.is_some() || whole.has("model_type") || config.has(config::LAYERS),
            "{config_name}: has neither model_type nor num_hidden_layers; give a model's \
             config.json"
        );
        let mut file_sizes_bytes = Vec::new();
        let stored = headers.map(|(format, headers)| {
            file_sizes_bytes = headers.file_sizes_bytes;
            warnings.extend(headers.warnings);
            (format, Stored::tally(&headers.tensors, format, &whole))
        });
        let computed_parameters = match derived(parameters::count(&whole)) {
            // Headers make up for a fault in a field that only this count reads.
            Err(error) if stored.is_some() => Err(error.to_string()),
            counted => counted.map_err(|error| faulty(&config_name, error))?,
        };
        let cache = match has_config {
            true => derived(Cache::of(&config)).map_err(|error| faulty(&config_name, error))?,
            false => Err("there is no config.json beside the weights".into()),
        };
        Ok(Self {
            name: name.into(),
            warnings,
            whole,
            config,
            stored,
            file_sizes_bytes,
            computed_parameters,
            cache,
        })
    }

    pub fn model_type(&self) -> Option<&str> {
        self.whole.text("model_type")
    }

    pub fn parameters(&self) -> Derived<u128> {
        match &self.stored {
            Some((_, Stored { parameters: Some(count), .. })) => Ok(*count),
            Some(_) => self
                .computed_parameters
                .clone()
                .map_err(|_| "they are packed in an unknown way".into()),
            None => self
                .computed_parameters
                .clone()
                .map_err(|why| format!("no safetensors or GGUF file was read, and {why}")),
        }
    }

    pub fn layer_count(&self) -> Option<usize> {
        self.config.layer_count().ok()
    }

    /// The fewest and the most, among the layers that attend.
    fn range_of(&self, heads: impl Fn(&Config) -> Result<u128>) -> Option<(u128, u128)> {
        let config = &self.config;
        let of_layers: Vec<_> = match layers::layers(config) {
            Ok(layers) => {
                let attending = layers.iter().filter(|layer| layer.kind.attends());
                attending.filter_map(|layer| heads(&layer.config).ok()).collect()
            }
            Err(_) => (0..self.layer_count().unwrap_or(0))
                .filter(|&index| !config.lists_no_heads_at(index))
                .filter_map(|index| heads(&config.of_layer(index)).ok())
                .collect(),
        };
        let range = of_layers.iter().copied().min().zip(of_layers.iter().copied().max());
        range.or_else(|| heads(config).ok().map(|heads| (heads, heads)))
    }

    pub fn heads(&self) -> Option<(u128, u128)> {
        self.range_of(|config| config.need(HEADS))
    }

    pub fn kv_heads(&self) -> Option<(u128, u128)> {
        self.range_of(Config::kv_heads)
    }

    pub fn max_context_tokens(&self) -> Option<u128> {
        self.config.size("max_position_embeddings").ok().flatten()
    }
}

fn read_headers(files: &Files, has_config: bool) -> Result<Option<(Format, Headers)>> {
    let (format, names) = match files.weights(has_config)? {
        WeightFiles::Safetensors(names) => (Format::Safetensors, names),
        WeightFiles::Gguf(names) => (Format::Gguf, names),
        WeightFiles::None => return Ok(None),
    };
    Ok(Some((format, Headers::read(&files.store, &names, format)?)))
}

/// Sets what does not follow from a config apart from what is wrong in it.
fn derived<T>(result: Result<T>) -> Result<Derived<T>> {
    result.map(Ok).or_else(|error| Ok(Err(error.downcast::<Underivable>()?.0)))
}
