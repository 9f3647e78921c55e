//! Finds the config and the weight files that a name or a path stands for.

mod hub;
mod hub_cache;
mod opened;
mod retry;
mod store;
mod transfer;

pub use hub::{Announce, Unavailable};
pub use opened::{MAX_TEXT_BYTES, Opened};
pub use store::{Store, header_failure, is_lfs_pointer};

use super::json;
use anyhow::{Result, anyhow, bail, ensure};
use hub::Hub;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Component, Path};

const CONFIG: &str = "config.json";
const INDEX: &str = "model.safetensors.index.json";
const SINGLE: &str = "model.safetensors";

pub struct Files {
    pub store: Store,
    /// As the user gave it.
    name: String,
    /// The one file that the user named.
    chosen: Option<String>,
    /// The `Q4_K_M` of `owner/model:Q4_K_M`.
    tag: Option<String>,
}

pub enum WeightFiles {
    Safetensors(Vec<String>),
    Gguf(Vec<String>),
    None,
}

impl Files {
    pub fn find(name: &str, revision: Option<&str>, announce: Announce) -> Result<Self> {
        let path = Path::new(name);
        let local = |folder: &Path, chosen| {
            let store = Store { folder: Some(folder.into()), hub: None };
            Ok(Self { store, name: name.into(), chosen, tag: None })
        };
        match path.metadata() {
            Ok(about) if about.is_dir() => {
                let snapshot = hub_cache::snapshot_in(path.into(), revision.unwrap_or("main"));
                local(snapshot.as_deref().unwrap_or(path), None)
            }
            Ok(_) => {
                let file = path.file_name().map(|file| file.to_string_lossy().into());
                local(path.parent().unwrap_or(path), file)
            }
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                bail!("{name}: cannot be read: {error}")
            }
            Err(_) => Self::on_hub(name, revision, announce).ok_or_else(|| {
                anyhow!(
                    "{name}: no such file or folder; give one, or a Hugging Face name such \
                    as Qwen/Qwen3-8B"
                )
            }),
        }
    }

    /// Reads `owner/model`, with a `:tag` or a `/file` after it, and the address of such a page.
    fn on_hub(name: &str, revision: Option<&str>, announce: Announce) -> Option<Self> {
        let prefixes =
            ["https://huggingface.co/", "huggingface.co/", "https://hf.co/", "hf.co/", "hf://"];
        let bare = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let bare = bare.split('?').next()?.trim().trim_end_matches('/');
        let (bare, tag) =
            bare.split_once(':').map_or((bare, None), |(bare, tag)| (bare, Some(tag.into())));
        let parts: Vec<_> = bare.split('/').collect();
        let (repository, rest) = parts.split_at(parts.len().min(2));
        let (revision, file) = match rest {
            ["tree" | "blob" | "resolve", named, file @ ..] => (revision.unwrap_or(named), file),
            file => (revision.unwrap_or("main"), file),
        };
        let is_file =
            |part: &&str| [".json", ".gguf", ".safetensors"].iter().any(|end| part.ends_with(end));
        let is_name = |part: &&str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !is_file(part)
        };
        if !repository.iter().all(is_name) || !file.last().is_none_or(is_file) {
            return None;
        }
        let repository = repository.join("/");
        let store = Store {
            folder: hub_cache::snapshot(&repository, revision),
            hub: Some(Hub::new(&repository, revision, announce)),
        };
        Some(Self {
            store,
            name: name.into(),
            chosen: (!file.is_empty()).then(|| file.join("/")),
            tag,
        })
    }

    /// The config's name and its text. A GGUF file that was asked for holds its own.
    pub fn config(&self) -> Result<Option<(String, Vec<u8>)>> {
        let file = match &self.chosen {
            _ if self.tag.is_some() => return Ok(None),
            Some(file) if self.is_gguf(file) => return Ok(None),
            Some(file) if is_safetensors(file) => beside(file, CONFIG),
            Some(file) => file.clone(),
            None => CONFIG.into(),
        };
        if self.store.local_path(&file).is_none()
            && self.store.list_local().iter().any(|file| is_model_gguf(file))
        {
            return Ok(None);
        }
        Ok(self.store.read(&file)?.map(|bytes| (self.store.name_of(&file), bytes)))
    }

    pub fn weights(&self, has_config: bool) -> Result<WeightFiles> {
        match &self.chosen {
            Some(file) if self.is_gguf(file) => return Ok(WeightFiles::Gguf(shards_of(file))),
            Some(file) if is_safetensors(file) => return self.named(file),
            // Weights beside a config of any other name may be another model's.
            Some(file) if file != CONFIG => return Ok(WeightFiles::None),
            _ => {}
        }
        let local_files = self.store.list_local();
        // A folder is all there is. The hub's cache may hold only some of a model's files.
        match (self.among(&local_files, has_config), &self.store.hub) {
            (Ok(WeightFiles::None), Some(hub)) => {
                if self.tag.is_none() {
                    if let Some(shards) = self.indexed(INDEX)? {
                        return Ok(WeightFiles::Safetensors(shards));
                    }
                    if self.store.open(SINGLE)?.is_some() {
                        return self.named(SINGLE);
                    }
                }
                self.among(
                    &hub.list()
                        .or_else(|error| if has_config { Ok(Vec::new()) } else { Err(error) })?,
                    has_config,
                )
            }
            (found, _) => found,
        }
    }

    pub fn nothing_found(&self) -> anyhow::Error {
        let name = &self.name;
        match (&self.store.hub, &self.chosen, &self.tag) {
            (Some(_), Some(_), _) => {
                anyhow!("{name}: no such file, here or on the hub; check the name")
            }
            (Some(hub), _, tag) => match (hub.list().unwrap_or_default().is_empty(), tag) {
                (true, _) => hub.not_found().into(),
                (false, Some(tag)) => anyhow!(
                    "{name}: no GGUF file has {tag} in its name; leave it out to see the choices"
                ),
                (false, None) => anyhow!(
                    "{name}: has no config.json, safetensors or GGUF file at its top; name a \
                     file after it"
                ),
            },
            (None, ..) => anyhow!(
                "{name}: holds no config.json, safetensors or GGUF file; give the model's own \
                 folder"
            ),
        }
    }

    fn among(&self, files: &[String], has_config: bool) -> Result<WeightFiles> {
        let sets = |is_wanted: &dyn Fn(&str) -> bool| -> BTreeSet<_> {
            files
                .iter()
                .filter(|file| is_wanted(file))
                .map(|file| shards_of(file).swap_remove(0))
                .collect()
        };
        let mut choices = BTreeSet::new();
        if self.tag.is_none() {
            if let Some(usual) =
                [SINGLE, INDEX].iter().find(|usual| files.iter().any(|file| file == *usual))
            {
                return self.named(usual);
            }
            // An adapter is not the model that a config beside it describes.
            let is_other =
                |file: &str| file.contains('/') || has_config && file.starts_with("adapter");
            choices = sets(&|file| file.ends_with(".safetensors") && !is_other(file));
        }
        if choices.is_empty() && self.chosen.is_none() {
            let tag = self.tag.as_deref().unwrap_or_default().to_lowercase();
            let has_tag = |file: &str, end: &str| {
                ['-', '.', '_']
                    .iter()
                    .any(|start| file.to_lowercase().contains(&format!("{start}{tag}{end}")))
            };
            choices = sets(&|file| {
                is_model_gguf(file)
                    && (tag.is_empty() || has_tag(file, ".gguf") || has_tag(file, "-0"))
            });
        }
        match Vec::from_iter(choices).as_slice() {
            [] => Ok(WeightFiles::None),
            [file] if is_safetensors(file) => self.named(file),
            [file] => Ok(WeightFiles::Gguf(shards_of(file))),
            files => {
                let place = self
                    .name
                    .split(':')
                    .next()
                    .filter(|_| self.tag.is_some())
                    .unwrap_or(&self.name);
                let place = place.trim_end_matches(CONFIG).trim_end_matches('/');
                bail!(
                    "{}: holds several models ({}); name one, as in {}",
                    self.name,
                    files.join(", "),
                    Path::new(place).join(&files[0]).display()
                )
            }
        }
    }

    fn named(&self, file: &str) -> Result<WeightFiles> {
        Ok(match file.ends_with(".json") {
            true => self.indexed(file)?.map_or(WeightFiles::None, WeightFiles::Safetensors),
            false => WeightFiles::Safetensors(shards_of(file)),
        })
    }

    fn indexed(&self, index: &str) -> Result<Option<Vec<String>>> {
        let Some(bytes) = self.store.read(index)? else { return Ok(None) };
        let shards = || {
            let object = json::parse(&bytes)?;
            let map = object.get("weight_map").and_then(|map| map.as_object());
            let shards: BTreeSet<_> =
                map.iter().flat_map(|map| map.values()).filter_map(|file| file.as_str()).collect();
            ensure!(!shards.is_empty(), "it has no weight_map");
            let is_inside = |file: &&str| {
                Path::new(file)
                    .components()
                    .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            };
            ensure!(shards.iter().all(is_inside), "it names a file outside its folder");
            Ok(Some(shards.iter().map(|file| beside(index, file)).collect()))
        };
        shards()
            .map_err(|error| anyhow!("{}: {error}; download it again", self.store.name_of(index)))
    }

    /// Ollama and the hub's cache keep GGUF files under names without an ending.
    fn is_gguf(&self, file: &str) -> bool {
        let mut magic = [0; 4];
        let path = self.store.local_path(file).filter(|path| path.is_file());
        _ = path.map(|path| std::fs::File::open(path)?.read_exact(&mut magic));
        file.to_lowercase().ends_with(".gguf") || &magic == b"GGUF"
    }
}

fn is_safetensors(file: &str) -> bool {
    file.ends_with(".safetensors") || file.ends_with(".safetensors.index.json")
}

/// An `mmproj` file is the vision tower that goes with a model.
fn is_model_gguf(file: &str) -> bool {
    file.ends_with(".gguf") && !file.contains("mmproj")
}

fn beside(file: &str, other: &str) -> String {
    Path::new(file).with_file_name(other).to_string_lossy().into()
}

/// All the files of the set that `model-00002-of-00004.gguf` belongs to.
fn shards_of(file: &str) -> Vec<String> {
    let shards = || {
        let (head, tail) = file.rsplit_once("-of-")?;
        let ((stem, number), (count, ending)) = (head.rsplit_once('-')?, tail.split_once('.')?);
        let (width, last) = (number.len(), count.parse::<u16>().ok()?);
        (1..=last).contains(&number.parse().ok()?).then(|| {
            (1..=last)
                .map(|number| format!("{stem}-{number:0width$}-of-{count}.{ending}"))
                .collect()
        })
    };
    shards().unwrap_or_else(|| vec![file.into()])
}
