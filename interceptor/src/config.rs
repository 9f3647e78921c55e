//! What the user asked for. It is read once, and forked children inherit it.

use crate::raw::private_stack::PrivateStack;
use crate::raw::{Errno, clock, elf, environ, file, process};
use crate::stderr::Stderr;
use memhook_format::settings::{self, StackMode};
use memhook_format::text;
use once_cell::race::OnceBox;
use std::collections::BTreeMap;
use std::ffi::CString;

const MIN_LOG_CAP_BYTES: u64 = 128 << 10;
const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";

pub struct Config {
    pub records_host: bool,
    pub stacks: StackMode,
    pub max_log_bytes: u64,
    pub is_buffered: bool,
    /// Absolute, unless the working folder has no name.
    pub folder: Vec<u8>,
    pub tree: String,
    pub command: Vec<Vec<u8>>,
    pub logged_variables: BTreeMap<String, String>,
    /// Why the program's heap calls do not reach us.
    pub heap_hidden: Option<String>,
    /// The address of a `realloc` that comes before ours.
    pub rival_realloc: Option<usize>,
    pub preloads: Vec<u8>,
    pub stderr: Stderr,
    /// An ancestor has made the start-up complaints that we would make.
    pub was_warned: bool,
    has_bad_values: bool,
}

/// `None` where nothing is to be recorded: in the reader, and when we were not preloaded.
pub fn get() -> Option<&'static Config> {
    static CONFIG: OnceBox<Option<Config>> = OnceBox::new();
    let read = || PrivateStack::run_once(Config::read).ok().flatten();
    CONFIG.get_or_init(|| Box::new(read())).as_ref()
}

impl Config {
    fn read() -> Option<Self> {
        let (heap_hidden, rival_realloc) = elf::with_all(|modules| {
            let earlier = &modules[..modules.iter().position(elf::Module::is_own)?];
            let is_reader = modules[0].note(settings::READER_NOTE_NAME, 1).is_some()
                && environ::get(settings::RECORD_READER).is_none();
            let is_late = earlier.iter().any(|module| module.answers_to(c"libc.so.6"));
            let rival = earlier.iter().find(|module| module.symbol(c"malloc").is_some());
            let rival_realloc = earlier.iter().find_map(|module| module.symbol(c"realloc"));
            (!is_reader && !is_late).then(|| (rival.map(explain_rival_malloc), rival_realloc))
        })?;
        clock::use_vdso();

        let mut variables = Variables {
            stderr: Stderr::capture(),
            is_quiet: environ::get(settings::WARNED).is_some(),
            has_bad_values: false,
        };
        let command = read_command();
        let parse_cap =
            |text: &str| settings::parse_size(text).filter(|&cap| cap >= MIN_LOG_CAP_BYTES);
        let size = "a size such as 2GiB, from 128KiB";
        Some(Self {
            records_host: variables.read(settings::HOST, "0 or 1", settings::parse_switch, true),
            stacks: variables.read(
                settings::STACKS,
                "all, large or none",
                StackMode::parse,
                StackMode::All,
            ),
            max_log_bytes: variables.read(settings::MAX_LOG, size, parse_cap, u64::MAX),
            is_buffered: variables.read(
                settings::BUFFERED,
                "0 or 1",
                settings::parse_switch,
                false,
            ),
            folder: match environ::get(settings::OUT) {
                Some(folder) => absolute(&folder),
                None => new_default_folder(&command[0]),
            },
            tree: match environ::get(settings::TREE) {
                Some(tree) => text::from_bytes(&tree),
                None => format!("{:x}-{:x}", clock::unix_ns(), process::pid()),
            },
            command,
            logged_variables: settings::LOGGED_VARIABLES
                .into_iter()
                .flatten()
                .filter_map(|&name| Some((name.into(), text::from_bytes(&environ::get(name)?))))
                .collect(),
            heap_hidden,
            rival_realloc,
            preloads: environ::get("LD_PRELOAD").unwrap_or_default(),
            stderr: variables.stderr,
            was_warned: variables.is_quiet,
            has_bad_values: variables.has_bad_values,
        })
    }

    /// Makes descendants log to the same folder, wherever they run, and NVTX report to us.
    pub fn export_to_children(&self, is_recording: bool) {
        let mut variables =
            vec![(settings::OUT, &self.folder[..]), (settings::TREE, self.tree.as_bytes())];
        if self.has_bad_values || !is_recording {
            variables.push((settings::WARNED, b"1"));
        }
        let own_path =
            elf::find_map(|module| module.is_own().then(|| absolute(module.path.to_bytes())));
        if let (Some(path), None) = (&own_path, environ::get(NVTX_INJECTION)) {
            variables.push((NVTX_INJECTION, path));
        }
        environ::set(&variables);
    }
}

struct Variables {
    stderr: Stderr,
    is_quiet: bool,
    has_bad_values: bool,
}

impl Variables {
    fn read<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
        default: T,
    ) -> T {
        let Some(value) = environ::get(name).map(|value| text::from_bytes(&value)) else {
            return default;
        };
        parse(&value).unwrap_or_else(|| {
            self.has_bad_values = true;
            if !self.is_quiet {
                self.stderr.say(&format!("ignoring {name}={value}: expected {expected}"));
            }
            default
        })
    }
}

fn explain_rival_malloc(module: &elf::Module) -> String {
    match text::from_bytes(module.file_name()) {
        name if name.is_empty() => "the program has a malloc of its own built in".into(),
        name => {
            format!("{name} is loaded before libmemhook.so: put libmemhook.so first in LD_PRELOAD")
        }
    }
}

/// Never empty.
fn read_command() -> Vec<Vec<u8>> {
    let line = file::read_all(c"/proc/self/cmdline", 8 << 10).filter(|line| !line.is_empty());
    let line = line.unwrap_or_else(|| process::until_zero(&process::thread_name()).to_vec());
    line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0).map(Vec::from).collect()
}

pub fn absolute(path: &[u8]) -> Vec<u8> {
    match file::working_folder() {
        Some(working) if !path.starts_with(b"/") => [&working, &b"/"[..], path].concat(),
        _ => path.to_vec(),
    }
}

/// Claims a folder that no other run has. If that fails, so will the log, which says why.
fn new_default_folder(program: &[u8]) -> Vec<u8> {
    let name = settings::run_folder_name(clock::unix_ns() / 1_000_000_000, program);
    let first = absolute(format!("{}/{name}", settings::DEFAULT_PARENT_FOLDER).as_bytes());
    let later = (2..10_000).map(|number| [&first, format!("-{number}").as_bytes()].concat());
    let mut candidates = std::iter::once(first.clone()).chain(later);
    candidates
        .find(|folder| make_folders(folder) != Err(Errno(libc::EEXIST)))
        .unwrap_or(first.clone())
}

/// Makes a folder and its missing parents.
pub fn make_folders(path: &[u8]) -> Result<(), Errno> {
    let make = |path: &[u8]| file::make_folder(&CString::new(path).unwrap_or_default());
    if let result @ (Ok(()) | Err(Errno(libc::EEXIST))) = make(path) {
        return result;
    }
    for end in (1..path.len()).filter(|&end| path[end] == b'/') {
        match make(&path[..end]) {
            Ok(()) | Err(Errno(libc::EEXIST)) => {}
            refusal => return refusal,
        }
    }
    make(path)
}
