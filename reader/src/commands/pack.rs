use super::destination;
use super::reading;
use anyhow::{Context, Result};
use memhook_common::{files, units};
use memhook_engine::log::LogWriter;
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
    crate::views::marks(&run).iter().for_each(|mark| super::say(mark));
    super::say(&format!("wrote {} ({})", output.display(), units::bytes(output.metadata()?.len())));
    Ok(ExitCode::SUCCESS)
}

fn write_pack(run: &Run, notes: &[Note], file: &mut std::fs::File) -> io::Result<()> {
    // The members' lengths come first in the file, and are known only once they are written.
    let (mut members, mut contents) = (Vec::new(), tempfile::tempfile()?);
    for log in run.logs() {
        let start = contents.stream_position()?;
        log.copy_to(&mut contents, run.checkpoint.is_some())?;
        members.push(PackMember {
            name: log.storage.file_name(),
            length_bytes: contents.stream_position()? - start,
        });
    }
    if let Some(checkpoint) = &run.checkpoint {
        contents.write_all(&checkpoint.bytes)?;
        members.push(PackMember {
            name: checkpoint.storage.file_name(),
            length_bytes: checkpoint.bytes.len() as u64,
        });
    }
    let mut writer = LogWriter::new(file, &Note::Pack { members })?;
    notes.iter().try_for_each(|note| writer.note(note))?;
    let file = writer.finish(Ending::Unknown, None)?;
    contents.rewind()?;
    io::copy(&mut contents, file)?;
    file.flush()
}
