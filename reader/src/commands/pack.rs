use super::destination;
use super::reading;
use anyhow::{Context, Result};
use memhook_common::{files, units};
use memhook_engine::log::{LogWriter, Storage};
use memhook_engine::query::{self, Filters};
use memhook_engine::run::Run;
use memhook_format::header::Ending;
use memhook_format::note::{Note, PackMember};
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A log file or folder [default: the newest run under memhook-logs/]
    log: Option<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(Arguments { log, output }: Arguments) -> Result<ExitCode> {
    let run = Run::open(log.as_deref())?;
    destination::check(&output, &run)?;
    let (notes, warnings) = query::portable_notes(&reading::select(&run, &Filters::default())?)?;
    files::write_whole(&output, |file| write_pack(&run, &notes, file))
        .with_context(|| format!("cannot write {}", output.display()))?;
    reading::warn(&warnings);
    super::say(&format!("wrote {} ({})", output.display(), units::bytes(output.metadata()?.len())));
    Ok(ExitCode::SUCCESS)
}

fn member_name(storage: &Storage) -> String {
    match storage {
        Storage::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
        Storage::Part { name, .. } | Storage::Memory { name, .. } => name.clone(),
    }
}

fn write_pack(run: &Run, notes: &[Note], file: &mut std::fs::File) -> io::Result<()> {
    // The members' lengths come first in the file, and are known only once they are written.
    let (mut members, mut contents) = (Vec::new(), tempfile::tempfile()?);
    for log in run.logs() {
        let start = contents.stream_position()?;
        log.copy_to(&mut contents)?;
        members.push(PackMember {
            name: member_name(&log.storage),
            length_bytes: contents.stream_position()? - start,
        });
    }
    let mut writer = LogWriter::new(file, &Note::Pack { members })?;
    notes.iter().try_for_each(|note| writer.note(note))?;
    let file = writer.finish(Ending::Unknown, None)?;
    contents.rewind()?;
    io::copy(&mut contents, file)?;
    file.flush()
}
