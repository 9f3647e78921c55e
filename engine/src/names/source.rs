//! The text of source lines, where it can still be trusted.

use crate::run::Run;
use memhook_format::note::Note;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LINE_CHARACTERS: usize = 200;

#[derive(Default)]
pub struct Sources {
    files: BTreeMap<String, Option<Vec<String>>>,
    shown: BTreeMap<String, BTreeMap<u32, String>>,
}

impl Sources {
    pub fn line(&mut self, run: &Run, process: usize, file: &str, line: u32) -> Option<String> {
        if !run.packed.is_empty() {
            return run.packed.iter().find_map(|note| match note {
                Note::SourceLines { file: packed, lines } if packed == file => {
                    Some(lines.iter().find(|known| known.0 == line)?.1.clone())
                }
                _ => None,
            });
        }
        let info = &run.processes[process].info;
        let read = || {
            let path = std::path::Path::new(&info.directory).join(file);
            let about = path
                .metadata()
                .ok()
                .filter(|about| about.is_file() && about.len() <= MAX_FILE_BYTES)?;
            // A file that was edited since has other text on that line.
            (about.modified().ok()?
                <= SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(info.start_unix_ns))?)
            .then_some(())?;
            let text =
                memhook_format::text::from_bytes(&std::fs::read(path).ok()?).replace("\r\n", "\n");
            let shorten = |line: &str| line.trim().chars().take(MAX_LINE_CHARACTERS).collect();
            Some(text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(shorten).collect())
        };
        let text = self
            .files
            .entry(file.into())
            .or_insert_with(read)
            .as_ref()?
            .get(line.checked_sub(1)? as usize)?
            .clone();
        self.shown.entry(file.into()).or_default().insert(line, text.clone());
        Some(text)
    }

    /// All lines that have been asked for, for a pack.
    pub fn to_notes(&self) -> Vec<Note> {
        let note = |(file, lines): (&String, &BTreeMap<u32, String>)| Note::SourceLines {
            file: file.clone(),
            lines: lines.clone().into_iter().collect(),
        };
        self.shown.iter().map(note).collect()
    }
}
