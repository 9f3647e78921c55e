//! Merges a model's figures into a JSON file that holds those of others.

use super::estimate::Estimate;
use super::json::{self, Object};
use anyhow::{Context, Result, anyhow, bail};
use memhook_common::files;
use serde_json::{Value, json};
use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// GB and KB are powers of 1024 here, as the readers of such files expect.
pub fn figures(estimate: &Estimate) -> Object {
    let in_units =
        |bytes: Option<u128>, unit: u32| json!(bytes.map(|bytes| bytes as f64 / f64::from(unit)));
    let heads = estimate.model.heads().and_then(|(_, most)| u64::try_from(most).ok());
    Object::from_iter([
        ("num_hidden_layers".into(), json!(estimate.model.layer_count())),
        ("num_heads".into(), json!(heads)),
        ("model_size_GB".into(), in_units(estimate.weight_bytes.clone().ok(), 1 << 30)),
        ("kvc_size_KB".into(), in_units(estimate.kv_bytes_per_token(), 1 << 10)),
    ])
}

pub fn merge(path: &Path, name: &str, mut figures: Object) -> Result<()> {
    let cannot = || format!("{}: cannot save here; give --save another file", path.display());
    let damaged = |cause| {
        anyhow!(
            "{}: {cause}; it was left untouched: repair it, or give --save another file",
            path.display()
        )
    };
    // A link stays one, and its target is replaced.
    let target =
        fs::canonicalize(path).or_else(|_| std::path::absolute(path)).with_context(cannot)?;
    let folder = target.parent().unwrap_or(&target);
    fs::create_dir_all(folder).with_context(cannot)?;
    // Runs that save at once take turns. The file cannot hold the lock, since it is replaced.
    let turn = File::open(folder).with_context(cannot)?;
    files::lock_until_closed(&turn);

    let (old_bytes, permissions) = match fs::metadata(&target) {
        Ok(about) if !about.is_file() => {
            bail!("{}: not a plain file; give --save one", path.display())
        }
        Ok(about) => (fs::read(&target).with_context(cannot)?, about.permissions()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            (Vec::new(), Permissions::from_mode(turn.metadata()?.permissions().mode() & 0o664))
        }
        Err(error) => return Err(error).with_context(cannot),
    };
    let mut models = match old_bytes.trim_ascii() {
        [] => Object::new(),
        _ => json::parse_exact(&old_bytes).map_err(|error| damaged(error.to_string()))?,
    };
    match models.entry(name).or_insert(Value::Null) {
        Value::Object(entry) => {
            // What is unknown now, as with no network, may have been known before.
            figures.retain(|key, figure| !figure.is_null() || !entry.contains_key(key));
            entry.extend(figures)
        }
        entry @ Value::Null => *entry = figures.into(),
        _ => return Err(damaged(format!("its entry for {name} is not a JSON object"))),
    }
    let new_bytes = format!("{:#}\n", Value::from(models)).into_bytes();
    files::write_whole(&target, |file| {
        std::io::Write::write_all(file, &new_bytes)?;
        // Some file systems have no permissions.
        _ = file.set_permissions(permissions);
        file.sync_all()
    })
    .with_context(cannot)
}
