//! Merges a model's figures into a JSON file that holds those of others.

use super::json::{self, Object};
use crate::system;
use crate::views::write_json;
use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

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
    system::lock_until_closed(&turn);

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
    let mut new_bytes = Vec::new();
    write_json(&mut new_bytes, &models.into())?;
    system::write_whole(&target, |file| {
        std::io::Write::write_all(file, &new_bytes)?;
        // Some file systems have no permissions.
        _ = file.set_permissions(permissions);
        file.sync_all()
    })
    .with_context(cannot)
}
