use super::record::Recording;
use crate::doctor::{Check, Report, patient};
use crate::views::table::Table;
use crate::views::{JSON_SCHEMA, write_json};
use anyhow::Result;
use memhook_common::units::bytes;
use memhook_engine::run::Run;
use memhook_format::settings;
use memhook_format::text::printable;
use std::io::{self, Write};
use std::process::{ExitCode, Stdio};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Be the recorded child
    #[arg(long, hide = true)]
    patient: bool,
}

pub fn run(Arguments { json, patient }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    if patient {
        write_json(out, &serde_json::to_value(patient::run())?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let folder = tempfile::tempdir()?;
    let Recording { mut command, .. } =
        Recording::new(std::env::current_exe()?.as_os_str(), folder.path())?;
    command
        .args(["doctor", "--patient"])
        .env(settings::RECORD_READER, "1")
        .env_remove(settings::HOST)
        .env_remove(settings::MAX_LOG);
    let output = command.stderr(Stdio::inherit()).output()?;
    let printed = serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success());
    let mut report: Report = printed.unwrap_or_else(|| {
        let problem = Some(format!("it did not finish ({})", output.status));
        let check = Check { name: "the test program".into(), problem, ..Check::default() };
        Report { checks: vec![check], ..Report::default() }
    });
    report.judge(Run::open(Some(folder.path())).ok().as_ref());
    if json {
        let Report { gpu, absences, checks } = &report;
        write_json(
            out,
            &serde_json::json!({"schema": JSON_SCHEMA, "passed": report.has_passed(), "gpu": gpu, "notes": absences, "checks": checks}),
        )?;
    } else {
        write_text(out, &report)?;
    }
    Ok(if report.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn write_text(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    report.gpu.iter().try_for_each(|name| writeln!(out, "GPU: {}", printable(name)))?;
    report.absences.iter().try_for_each(|absence| writeln!(out, "{absence}"))?;
    let mut table = Table::new("llrrrl");
    table.row(["call", "layer", "asked", "logged", "driver took", ""]);
    for check in &report.checks {
        let (figures, result) = match (&check.skipped, &check.problem) {
            (Some(reason), _) => (Default::default(), format!("not checked: {reason}")),
            (None, problem) => (
                [
                    bytes(check.bytes),
                    bytes(check.logged_bytes),
                    check.driver_bytes.map(bytes).unwrap_or_default(),
                ],
                problem.as_ref().map_or("ok".into(), |problem| format!("FAILED: {problem}")),
            ),
        };
        table.row(
            [check.name.clone(), check.layer.clone()].into_iter().chain(figures).chain([result]),
        );
    }
    table.write(out)?;
    writeln!(
        out,
        "{}",
        if report.has_passed() {
            "The log has exactly what was allocated."
        } else {
            "A check failed, so logs from this machine may be wrong."
        }
    )
}
