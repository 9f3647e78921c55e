//! A process's resident memory and its cgroup's limit.

use memhook_format::note::ProcessSample;
use std::path::Path;

/// cgroup v1 spells "no limit" as a number near 2^63.
const UNLIMITED_FROM_BYTES: u64 = 1 << 60;

#[derive(Clone, Copy)]
pub struct Watched {
    pid: u32,
    cgroup_limit_bytes: Option<u64>,
}

/// A thread's name in these files may be any bytes.
pub(super) fn read_text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned())
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

pub(super) fn bytes_in(text: &str, name: &str) -> Option<u64> {
    Some(field(text, name)?.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
}

impl Watched {
    pub fn new(pid: u32) -> Self {
        let groups = read_text(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        Self { pid, cgroup_limit_bytes: cgroup_limit(&groups, Path::new("/sys/fs/cgroup")) }
    }

    /// `None` once the process has ended.
    pub fn read(&self) -> Option<ProcessSample> {
        let status = read_text(format!("/proc/{}/status", self.pid))?;
        let (field, bytes) = (|name| field(&status, name), |name| bytes_in(&status, name));
        // A main thread that has ended before the others is a zombie too.
        let has_ended = field("State")?.starts_with(['Z', 'X']) && field("Threads") == Some("1");
        (!has_ended).then(|| ProcessSample {
            pid: self.pid,
            rss_bytes: bytes("VmRSS"),
            anonymous_bytes: bytes("RssAnon"),
            file_bytes: bytes("RssFile"),
            shared_bytes: bytes("RssShmem"),
            cgroup_limit_bytes: self.cgroup_limit_bytes,
            ..ProcessSample::default()
        })
    }
}

/// The lowest limit of the group and its ancestors.
fn cgroup_limit(groups: &str, root: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (base, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limits = Path::new(path.trim_start_matches('/'))
            .ancestors()
            .map(|group| read_text(base.join(group).join(file))?.trim().parse().ok());
        limits.flatten().filter(|&limit: &u64| limit < UNLIMITED_FROM_BYTES).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_limits_a_group_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/old/memory.limit_in_bytes", "8192\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/job/step\n", root.path()), Some(4096));
        assert_eq!(cgroup_limit("5:cpu:/job\n4:memory:/old\n", root.path()), Some(8192));
        assert_eq!(cgroup_limit("4:memory:/\n0::/\n", root.path()), None);
    }
}
