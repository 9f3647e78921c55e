//! One process image, as its log's header and notes describe it.

use crate::log::LogIndex;
use memhook_common::units;
use memhook_format::header::{Ending, Field, LossCause};
use memhook_format::note::{Note, ProcessInfo};
use memhook_format::record::Place;
use memhook_format::settings::RANK_VARIABLES;
use std::sync::Arc;

/// Over 30 years. Later times are clamped, so that arithmetic on them cannot overflow.
pub const MAX_TIME_NS: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Exit(u8),
    Exec,
    /// With the signal, if `memhook run` saw it.
    CutOff(Option<u8>),
    Running,
}

impl Ended {
    pub fn json_name(self) -> &'static str {
        match self {
            Self::Exit(_) => "exit",
            Self::Exec => "exec",
            Self::CutOff(_) => "cut_off",
            Self::Running => "running",
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Exit(0) => "exited normally".into(),
            Self::Exit(status) => format!("exited with status {status}"),
            Self::Exec => "replaced by exec".into(),
            Self::CutOff(Some(signal)) => format!("killed by {}", signal_name(signal)),
            Self::CutOff(None) => "cut off (killed or crashed)".into(),
            Self::Running => "still running".into(),
        }
    }

    pub fn is_bad(self) -> bool {
        matches!(self, Self::Exit(1..) | Self::CutOff(_))
    }
}

pub struct Process {
    pub info: ProcessInfo,
    pub log: Arc<LogIndex>,
    /// From the start of the run.
    pub start_ns: u64,
    pub parent: Option<usize>,
    /// The image that replaced this one.
    pub successor: Option<usize>,
    /// A position in `Run::hosts`.
    pub host: usize,
    /// Its log says that it has ended, but its threads and exit handlers may still add to that.
    pub(crate) may_go_on: bool,
    /// For each of its GPU ordinals, a position in `Run::devices`.
    pub(crate) gpus: Vec<(u16, usize)>,
}

impl Process {
    pub(super) fn new(info: ProcessInfo, log: LogIndex) -> Self {
        Self {
            info,
            log: Arc::new(log),
            start_ns: 0,
            parent: None,
            successor: None,
            host: 0,
            may_go_on: false,
            gpus: Vec::new(),
        }
    }

    pub fn device_of(&self, ordinal: u16) -> Option<usize> {
        self.gpus.iter().find(|gpu| gpu.0 == ordinal).map(|gpu| gpu.1)
    }

    /// It has its parent's memory, and has never replaced that by a program of its own.
    pub fn is_fork(&self) -> bool {
        self.info.forked_from.is_some() && self.ended() != Ended::Exec
    }

    pub fn sees_heap(&self) -> bool {
        self.info.records_host && self.info.heap_hidden.is_none()
    }

    pub fn has_gpu(&self) -> bool {
        !self.gpus.is_empty()
    }

    pub fn capacity_bytes(&self, place: Place) -> Option<u64> {
        self.log.notes.iter().find_map(|note| match note {
            Note::Device(device) if Place::Gpu(device.ordinal) == place => device.capacity_bytes,
            _ => None,
        })
    }

    pub fn rank(&self) -> Option<u32> {
        RANK_VARIABLES.iter().find_map(|&name| self.info.environment.get(name)?.trim().parse().ok())
    }

    pub fn ended(&self) -> Ended {
        match self.log.ending() {
            Ending::Exit(status) => Ended::Exit(status),
            Ending::Signal(signal) => Ended::CutOff(Some(signal)),
            Ending::Exec => Ended::Exec,
            Ending::Unknown if self.successor.is_some() => Ended::Exec,
            Ending::Unknown if self.log.is_being_written => Ended::Running,
            Ending::Unknown => Ended::CutOff(None),
        }
    }

    /// When its header says that it ended, from its own start.
    pub fn marked_end_ns(&self) -> Option<u64> {
        self.log.header.time_ns(Field::EndedAt)
    }

    /// Helpers exit with all sorts of statuses, so that counts only for a rank.
    pub fn has_ended_badly(&self) -> bool {
        matches!(self.ended(), Ended::CutOff(_)) || (self.ended().is_bad() && self.rank().is_some())
    }

    /// The command line, with the program's folder left out.
    pub fn short_command(&self) -> String {
        let program = self.info.command.first();
        let folder_bytes = program.and_then(|path| path.rfind('/')).map_or(0, |slash| slash + 1);
        self.info.command.join(" ")[folder_bytes..].into()
    }

    pub fn label(&self) -> String {
        let program =
            self.info.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or("?");
        format!("process {} ({program})", self.info.pid)
    }

    /// Why events are missing, as far as that can be told without a replay.
    pub fn losses(&self) -> Vec<String> {
        let (header, label) = (&self.log.header, self.label());
        let cause = LossCause::from_code(header.get(Field::LossCause))
            .map_or("the log could not grow", LossCause::name);
        let lost = |field, what| {
            let from = units::time(self.start_ns.saturating_add(header.time_ns(field)?));
            Some(format!("{label} is incomplete: {what} missing from {from} on, because {cause}"))
        };
        let damage = self.log.damage().map(|damage| {
            format!("{} {damage}; the figures may be wrong", self.log.storage.name())
        });
        let unsaved = self.log.was_killed_while_buffering().then(|| {
            format!("{label} was killed in buffered mode: up to 32 KiB of each thread's last events are missing")
        });
        let losses = [
            damage,
            lost(Field::HostLostAt, "host allocations are"),
            lost(Field::AllLostAt, "all events are"),
            unsaved,
        ];
        losses.into_iter().flatten().collect()
    }

    /// What else the user should know about its recording.
    pub fn notices(&self) -> Vec<String> {
        let label = self.label();
        let hidden = self.info.heap_hidden.as_ref().filter(|_| self.info.records_host);
        let hidden =
            hidden.map(|reason| format!("heap allocations of {label} may be hidden: {reason}"));
        let unrecorded = Some(self.log.header.get(Field::UnrecordedChildren))
            .filter(|&count| count > 0)
            .map(|count| {
                format!(
                    "{} of {label} could not open a log",
                    units::counted(count as usize, "child", "children")
                )
            });
        let noted = self.log.notes.iter().filter_map(|note| match note {
            Note::Notice { text } => Some(text.clone()),
            _ => None,
        });
        let is_behind = self.log.is_being_written && self.log.header.get(Field::Buffered) != 0;
        let behind = is_behind.then(|| {
            format!(
                "{label} is running in buffered mode: its figures are approximate until it ends"
            )
        });
        hidden.into_iter().chain(unrecorded).chain(behind).chain(noted).collect()
    }
}

fn signal_name(signal: u8) -> String {
    const NAMES: [&str; 31] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
        "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
    ];
    match NAMES.get(usize::from(signal).wrapping_sub(1)) {
        Some(name) => format!("SIG{name}"),
        None => format!("signal {signal}"),
    }
}
