//! Where Hugging Face's own libraries keep what they download. It is only read.

use std::path::PathBuf;

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn folder_in(name: &str) -> Option<PathBuf> {
    let text = variable(name)?;
    match text.strip_prefix("~/") {
        Some(rest) => Some(std::env::home_dir()?.join(rest)),
        None => Some(text.into()),
    }
}

pub fn home() -> Option<PathBuf> {
    folder_in("HF_HOME").or_else(|| {
        let caches =
            folder_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Some(caches?.join("huggingface"))
    })
}

pub fn snapshot(repository: &str, revision: &str) -> Option<PathBuf> {
    let cache = folder_in("HF_HUB_CACHE")
        .or_else(|| folder_in("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(home()?.join("hub")))?;
    snapshot_in(cache.join(format!("models--{}", repository.replace('/', "--"))), revision)
}

/// `folder` is a repository's, such as `models--Qwen--Qwen3-8B`.
pub fn snapshot_in(folder: PathBuf, revision: &str) -> Option<PathBuf> {
    let commit = std::fs::read_to_string(folder.join("refs").join(revision));
    let snapshot = folder.join("snapshots").join(commit.as_deref().map_or(revision, str::trim));
    snapshot.is_dir().then_some(snapshot)
}
