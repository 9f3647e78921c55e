//! Runs the job once.

use super::answer::Answer;
use super::cards::Card;
use super::notes::Notes;
use super::scratch::Scratch;
use crate::commands::library;
use crate::commands::record::{self, Recording};
use crate::signals::{self, Signals};
use crate::system;
use anyhow::{Context, Result};
use memhook_format::settings;
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The simulator skips any copy that is longer than this. So loading weights touches neither the
/// pages of their file nor those of the simulated GPU.
const LONGEST_COPY_BYTES: u64 = 64 << 10;

/// Switches experiment trackers off, each by a variable of its own, so that a dry run uploads no
/// results.
const TRACKERS_OFF: [(&str, &str); 9] = [
    ("WANDB_MODE", "disabled"),
    ("COMET_MODE", "OFFLINE"),
    ("COMET_START_ONLINE", "0"),
    ("NEPTUNE_MODE", "debug"),
    ("CLEARML_OFFLINE_MODE", "1"),
    ("SWANLAB_MODE", "disabled"),
    ("DISABLE_MLFLOW_INTEGRATION", "TRUE"),
    ("DVCLIVE_TEST", "1"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
];

pub struct Plan {
    pub card: Card,
    pub gpu_count: u16,
    pub steps: Option<u64>,
    pub allows_writes: bool,
    /// Our stdout is reserved for the JSON answer, so the job's must go to stderr.
    pub is_stdout_taken: bool,
}

impl Plan {
    /// Records into `folder`, which is empty and absolute.
    pub fn run(&self, words: &[OsString], folder: &Path) -> Result<Answer> {
        let mut scratch = Scratch::new()?;
        let (simulator, notes) = (library::simulator_path()?, scratch.shared().join("notes"));
        let facades = simulator.with_file_name("facades");
        std::fs::create_dir_all(&facades)?;
        let launcher = if self.allows_writes {
            Vec::new()
        } else {
            let own = [scratch.shared(), facades.canonicalize()?, folder.into()];
            behind_overlay(
                &scratch.layers(),
                &notes,
                [scratch.download_caches(), own.into()].concat(),
            )?
        };
        let words = [&launcher, words].concat();
        let Recording { mut command, tree } = Recording::new(&words[0], folder)?;
        command.args(&words[1..]).env("SIMGPU_LIBRARIES", facades).env("SIMGPU_NOTES", &notes);
        let theirs = std::env::var_os("LD_AUDIT").filter(|it| !it.is_empty());
        command.env(
            "LD_AUDIT",
            Vec::from_iter(theirs.into_iter().chain([simulator.into()])).join(":".as_ref()),
        );
        self.set_up(&mut command, &scratch);

        // Such as the `tee` of a shell's `> >(tee file)`.
        let inherited_children = children();
        set_child_subreaper(Some(getpid()))?;
        let signals = Signals::watch(&[&record::PASSED_ON[..], &[libc::SIGCHLD]].concat());
        signals.restore_in(&mut command);
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                return Ok(Answer::unknown(format!(
                    "cannot run {}: {}",
                    words[0].display(),
                    error.kind()
                )));
            }
        };
        let status = record::wait_passing_on_signals(&mut child, &signals)
            .context("lost track of the job")?;
        let end_ns = system::monotonic_ns();
        end_children_except(&inherited_children);
        signals.stop_watching();
        _ = record::mark_end(folder, child.id(), &tree, status, end_ns);
        let notes = Notes::read(&notes);
        drop(scratch);
        if let Some(signal @ (libc::SIGINT | libc::SIGTERM | libc::SIGHUP)) = status.signal() {
            return Ok(Answer::unknown(format!("the job was interrupted by signal {signal}")));
        }
        Answer::of(self, folder, status, &notes)
    }

    fn set_up(&self, command: &mut Command, scratch: &Scratch) {
        let card = &self.card;
        let numbers = [
            ("SIMGPU_DEVICES", self.gpu_count.into()),
            ("SIMGPU_MEM_BYTES", card.capacity_bytes),
            ("SIMGPU_CONTEXT_MB", card.context_mib),
            ("SIMGPU_CAPABILITY", card.compute_capability.into()),
            ("SIMGPU_MULTIPROCESSORS", card.multiprocessors.into()),
            ("SIMGPU_LONGEST_COPY", LONGEST_COPY_BYTES),
            (settings::SIMULATED, 1),
            // Otherwise transformers would download kernels for the device.
            ("USE_HUB_KERNELS", 0),
        ];
        command
            .envs(numbers.map(|(name, number)| (name, number.to_string())))
            .envs(TRACKERS_OFF)
            .env(
                "MLFLOW_TRACKING_URI",
                format!("sqlite:///{}", scratch.shared().join("mlflow.db").display()),
            )
            .env("SIMGPU_NAME", format!("Simulated {}", card.name.unwrap_or("GPU")))
            .env("SIMGPU_STATE", scratch.shared().join("state"))
            .env("SIMGPU_PYTHON", scratch.python_package().join("__init__.py"))
            .env("MEMHOOK_FIT_STORE", scratch.shared().join("store"))
            .env("MEMHOOK_FIT_STEPS", self.steps.map(|it| it.to_string()).unwrap_or_default())
            .env("MEMHOOK_FIT_OVERLAY", if self.allows_writes { "" } else { "1" })
            .env(settings::HOST, std::env::var_os(settings::HOST).unwrap_or("0".into()))
            // These speak of the machine's own GPUs.
            .env_remove("CUDA_VISIBLE_DEVICES");
        if self.is_stdout_taken {
            command.stdout(std::io::stderr());
        }
    }
}

/// The words that go before a command's own.
fn behind_overlay(layers: &Path, notes: &Path, real: Vec<PathBuf>) -> Result<Vec<OsString>> {
    let mut words = vec![std::env::current_exe()?.into(), "overlay".into()];
    let paths = [("--layers", layers), ("--notes", notes)].into_iter();
    for (flag, path) in paths.chain(real.iter().map(|folder| ("--real", folder.as_path()))) {
        words.extend([flag.into(), path.into()]);
    }
    words.push("--".into());
    Ok(words)
}

fn children() -> Vec<u32> {
    let list = std::fs::read_to_string(format!("/proc/self/task/{}/children", std::process::id()));
    list.unwrap_or_default().split(' ').filter_map(|pid| pid.parse().ok()).collect()
}

/// What the job left running has become our child, and would go on with no files under it.
fn end_children_except(spared: &[u32]) {
    while let Some(orphan) = children().into_iter().find(|pid| !spared.contains(pid)) {
        signals::send(orphan, libc::SIGKILL);
        _ = waitpid(Pid::from_raw(orphan as i32), WaitOptions::empty());
    }
}
