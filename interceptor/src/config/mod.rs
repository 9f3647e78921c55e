//! What the user asked for. It is read once, and forked children inherit it.

mod folder;
mod load_order;
mod sanitizer;

pub use folder::{absolute, make_folders};

use crate::raw::private_stack::PrivateStack;
use crate::raw::{clock, elf, environ, file, heap, process};
use crate::stderr::Stderr;
use memhook_format::settings::{self, StackMode};
use memhook_format::text;
use once_cell::race::OnceBox;
use std::collections::BTreeMap;

const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";

pub struct Config {
    pub records_host: bool,
    pub records_roles: bool,
    pub records_holders: bool,
    pub stacks: StackMode,
    pub max_log_bytes: u64,
    pub is_buffered: bool,
    /// Absolute, unless the working folder has no name.
    pub folder: Vec<u8>,
    pub tree: String,
    pub command: Vec<Vec<u8>>,
    pub logged_variables: BTreeMap<String, String>,
    pub rival: load_order::Rival,
    pub sanitizer: Option<sanitizer::Sanitizer>,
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
        let sanitizer = sanitizer::find().inspect(|_| heap::avoid_static_memory());
        let mut rival = load_order::inspect()?;
        if sanitizer.is_some_and(|sanitizer| sanitizer.install_hooks.is_some()) {
            rival.explanation = None;
        } else if sanitizer.is_some() {
            rival.explanation = Some("its sanitizer does not report every block; those for addresses and threads do, as shared libraries that are not preloaded".into());
        }
        clock::use_vdso();

        let mut variables = Variables {
            stderr: Stderr::capture(),
            is_quiet: environ::get(settings::WARNED).is_some(),
            has_bad_values: false,
        };
        let command = read_command();
        Some(Self {
            records_host: variables.read(settings::HOST, "0 or 1", settings::parse_switch, true),
            records_roles: variables.read(settings::ROLES, "0 or 1", settings::parse_switch, true),
            records_holders: variables.read(
                settings::HOLDERS,
                "0 or 1",
                settings::parse_switch,
                false,
            ),
            stacks: variables.read(
                settings::STACKS,
                "all, large or none",
                StackMode::parse,
                StackMode::All,
            ),
            max_log_bytes: variables.read(
                settings::MAX_LOG,
                settings::LOG_CAP_HINT,
                settings::parse_log_cap,
                u64::MAX,
            ),
            is_buffered: variables.read(
                settings::BUFFERED,
                "0 or 1",
                settings::parse_switch,
                false,
            ),
            folder: match environ::get(settings::OUT) {
                Some(folder) => absolute(&folder),
                None => folder::new_default_folder(&command[0]),
            },
            tree: match environ::get(settings::TREE) {
                Some(tree) => text::from_bytes(&tree),
                None => settings::tree_id(clock::unix_ns(), process::pid()),
            },
            command,
            logged_variables: settings::LOGGED_VARIABLES
                .into_iter()
                .flatten()
                .filter_map(|&name| Some((name.into(), text::from_bytes(&environ::get(name)?))))
                .collect(),
            rival,
            sanitizer,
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

/// Never empty.
fn read_command() -> Vec<Vec<u8>> {
    let line = file::read_all(c"/proc/self/cmdline", 8 << 10).filter(|line| !line.is_empty());
    let line = line.unwrap_or_else(|| process::until_zero(&process::thread_name()).to_vec());
    line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0).map(Vec::from).collect()
}
