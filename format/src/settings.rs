//! The variables that steer a recording, and how their values are spelt.

use crate::record::coded;

pub const OUT: &str = "MEMHOOK_OUT";
pub const HOST: &str = "MEMHOOK_HOST";
pub const STACKS: &str = "MEMHOOK_STACKS";
pub const ROLES: &str = "MEMHOOK_ROLES";
pub const HOLDERS: &str = "MEMHOOK_HOLDERS";
pub const MAX_LOG: &str = "MEMHOOK_MAX_LOG";
pub const BUFFERED: &str = "MEMHOOK_BUFFERED";
/// Set by `memhook fit`: the GPUs are not real.
pub const SIMULATED: &str = "MEMHOOK_SIMULATED";
/// Set for children: the id of their process tree.
pub const TREE: &str = "MEMHOOK_TREE";
/// Set for children: start-up complaints were already printed.
pub const WARNED: &str = "MEMHOOK_WARNED";
/// Set by `memhook doctor` for its child, the one reader that is to be recorded.
pub const RECORD_READER: &str = "MEMHOOK_RECORD_READER";

/// The option with which AddressSanitizer starts although the library is loaded before it.
pub const ASAN_AFTER_US: &str = "verify_asan_link_order=0";

pub const DEFAULT_PARENT_FOLDER: &str = "memhook-logs";
/// A binary that holds an ELF note with this name is the reader, and is never recorded.
pub const READER_NOTE_NAME: &[u8; 8] = b"memhook\0";

/// The first that is set gives the rank. Inner launchers come before the ones that start them.
pub const RANK_VARIABLES: &[&str] = &[
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
];
/// Process trees that agree on one of these belong to one run.
pub const JOB_VARIABLES: &[&str] = &[
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "TORCHELASTIC_RUN_ID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
];
const OTHER_LOGGED_VARIABLES: &[&str] = &[
    "LOCAL_RANK",
    "WORLD_SIZE",
    "SLURM_STEP_ID",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TF_GPU_ALLOCATOR",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "PYTHONMALLOC",
    STACKS,
    ROLES,
    HOLDERS,
    SIMULATED,
];
/// All that a log keeps of the environment, which may hold secrets.
pub const LOGGED_VARIABLES: [&[&str]; 3] = [RANK_VARIABLES, JOB_VARIABLES, OTHER_LOGGED_VARIABLES];

coded! {
    StackMode {
        0 All "all"
        1 Large "large"
        2 None "none"
    }
}

impl StackMode {
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|mode| mode.name().eq_ignore_ascii_case(text.trim()))
    }
}

pub fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Reads sizes such as `4096`, `20G`, `1.5 gib` and `8GB`. Only `kB`, `MB` and their kin are decimal.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    let unit_start = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = (&text[..unit_start], text[unit_start..].trim_start());
    let unit_bytes = match unit.as_bytes() {
        b"" | b"b" | b"bytes" => 1,
        [prefix, suffix @ ..] => {
            let power = b"kmgtp".iter().position(|known| known == prefix)? as u32 + 1;
            match suffix {
                b"" | b"i" | b"ib" => 1024u128.pow(power),
                b"b" => 1000u128.pow(power),
                _ => return None,
            }
        }
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len() as u32)?;
    u64::try_from(digits.checked_mul(unit_bytes)? / scale).ok()
}

pub const LOG_CAP_HINT: &str = "a size such as 2GiB, from 128KiB";

pub fn parse_log_cap(text: &str) -> Option<u64> {
    parse_size(text).filter(|&bytes| bytes >= 128 << 10)
}

/// The libraries that a value of `LD_PRELOAD` names.
pub fn preload_entries(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| b": ".contains(byte)).filter(|entry| !entry.is_empty())
}

/// The value of `TREE` for the processes that descend from this one.
pub fn tree_id(unix_ns: u64, pid: u32) -> String {
    format!("{unix_ns:x}-{pid:x}")
}

/// What is always left free on a disk of this size.
pub fn disk_floor_bytes(disk_bytes: u64) -> u64 {
    (disk_bytes / 20).min(1 << 30)
}

/// The default folders for a run. It takes the first that does not exist.
pub fn run_folders(unix_seconds: u64, program: &[u8]) -> impl Iterator<Item = String> + use<> {
    let first = format!("{DEFAULT_PARENT_FOLDER}/{}", run_folder_name(unix_seconds, program));
    std::iter::once(first.clone()).chain((2..10_000).map(move |number| format!("{first}-{number}")))
}

/// Such as `2026-03-09T14-05-59Z-python`.
fn run_folder_name(unix_seconds: u64, program: &[u8]) -> String {
    // Counted in 400-year eras from 1 March of year 0, which puts each leap day at a year's end.
    let days = unix_seconds / 86_400 + 719_468;
    let day_of_era = days % 146_097;
    let year_of_era =
        (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let month_from_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month_from_march + 2) / 5 + 1;
    let month = (month_from_march + 2) % 12 + 1;
    let year = days / 146_097 * 400 + year_of_era + u64::from(month <= 2);
    let (hour, minute, second) =
        (unix_seconds / 3600 % 24, unix_seconds / 60 % 60, unix_seconds % 60);
    let program = file_name_part(program.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    format!("{year}-{month:02}-{day:02}T{hour:02}-{minute:02}-{second:02}Z-{program}")
}

/// `name`, made safe to put in a file's name and to type in a shell.
pub fn file_name_part(name: &[u8]) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._+-".contains(&byte);
    name.iter().take(64).map(|&byte| if is_plain(byte) { byte as char } else { '_' }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for (text, bytes) in [
            ("4096", 4096),
            ("20G", 20 << 30),
            ("1.5 gib", 3 << 29),
            (" 8GB\r\n", 8_000_000_000),
            ("512Mi", 512 << 20),
            (".5k", 512),
        ] {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
        }
        for text in ["", "G", "-1", "1.2.3", "1 parsec", "99999999999T", "1,5G"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn run_folders_carry_the_utc_date() {
        assert_eq!(run_folder_name(0, b"a"), "1970-01-01T00-00-00Z-a");
        assert_eq!(run_folder_name(1_709_251_199, b"/bin/a b"), "2024-02-29T23-59-59Z-a_b");
        assert_eq!(run_folder_name(4_107_542_400, b"a"), "2100-03-01T00-00-00Z-a");
    }
}
