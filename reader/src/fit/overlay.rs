//! Runs a command in a copy-on-write view of every file system, which only it and its children see.
//!
//! The view is built in a mount namespace, with an overlay for each mount, and becomes the command's
//! root. A place that cannot have an overlay is read-only there.

use anyhow::{Context, Result};
use rustix::fs::StatVfsMountFlags;
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;
use std::collections::BTreeSet;
use std::ffi::{CString, OsStr, OsString};
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// The kernel's own file systems. They hold no files of the user's, except in `/dev/shm`.
const OF_THE_KERNEL: [&str; 3] = ["/dev", "/proc", "/sys"];
/// A larger file that no overlay can cover is read-only.
const LARGEST_COPY_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A new folder for what the command writes
    #[arg(long)]
    layers: PathBuf,
    /// A folder whose writes are real
    #[arg(long)]
    real: Vec<PathBuf>,
    /// Where to say why the command was not run
    #[arg(long)]
    notes: PathBuf,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(Arguments { layers, real, notes, command }: Arguments) -> Result<ExitCode> {
    let reason = match enter(&layers, &real, &command) {
        Ok(()) => {
            let error = Command::new(&command[0]).args(&command[1..]).exec();
            format!("cannot run {}: {}", command[0].display(), error.kind())
        }
        Err(error) => format!(
            "your files cannot be kept from its writes here ({error:#}). That needs user namespaces \
             and Linux 5.11, or root. With --allow-writes it runs unprotected, and may save rubbish"
        ),
    };
    fs::write(notes, serde_json::json!({"kind": "not_run", "name": reason}).to_string())?;
    Ok(ExitCode::FAILURE)
}

fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: this process has one thread, and keeps its table of descriptors.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

/// An overlay without privileges cannot change what lies below another user's folder. So the
/// outermost own folder around each place where the job is likely to write gets one more.
fn own_folders(working: &Path, command: &[OsString]) -> BTreeSet<PathBuf> {
    let owner = (geteuid().as_raw(), getegid().as_raw());
    let is_own =
        |it: &&Path| it.metadata().is_ok_and(|it| it.is_dir() && (it.uid(), it.gid()) == owner);
    let named = command.iter().filter_map(|word| word.as_bytes().rsplit(|&it| it == b'=').next());
    let named = named.map(|word| working.join(OsStr::from_bytes(word)));
    let outermost = |place: PathBuf| {
        let existing = place.ancestors().find_map(|it| it.canonicalize().ok())?;
        existing.ancestors().filter(is_own).last().map(PathBuf::from)
    };
    let places = named.chain(std::env::home_dir()).chain([working.into(), std::env::temp_dir()]);
    let is_of_kernel = |folder: &PathBuf| ["/proc", "/sys"].iter().any(|it| folder.starts_with(it));
    places.filter_map(outermost).filter(|it| owner.0 != 0 && !is_of_kernel(it)).collect()
}

fn enter(layers: &Path, real: &[PathBuf], command: &[OsString]) -> Result<()> {
    let working = std::env::current_dir()?;
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // Inside a user namespace, every other user's files seem to be those of `nobody`.
    let own_folders = own_folders(&working, command);
    if unshare(UnshareFlags::NEWNS).is_err() {
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS).context("making a user namespace")?;
        let maps = [
            ("setgroups", "deny".into()),
            ("uid_map", format!("{user} {user} 1")),
            ("gid_map", format!("{group} {group} 1")),
        ];
        for (file, text) in maps {
            fs::write(Path::new("/proc/self").join(file), text)
                .context("making a user namespace")?;
        }
    }
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change("/", private).context("making a mount namespace")?;
    let mut view = View::new(layers)?;
    for folder in [Path::new("/")].into_iter().chain(own_folders.iter().map(PathBuf::as_path)) {
        view.mirror(folder).context("mounting overlays")?;
    }
    for folder in real {
        mount::mount_bind_recursive(folder, view.place_of(folder))
            .with_context(|| folder.display().to_string())?;
    }
    std::os::unix::fs::chroot(&view.root)?;
    Ok(std::env::set_current_dir(working)?)
}

struct View {
    layers: PathBuf,
    root: PathBuf,
    mount_points: Vec<PathBuf>,
    layer_count: usize,
}

fn mount_points() -> std::io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let fields =
        table.split(|&it| it == b'\n').filter_map(|row| row.split(|&it| it == b' ').nth(4));
    // A space, a tab, a newline and a backslash are written as a backslash and three octal digits.
    let unescaped = |field: &[u8]| {
        let mut parts = field.split(|&it| it == b'\\');
        let mut path = parts.next().unwrap_or_default().to_vec();
        for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
            path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
            path.extend(rest);
        }
        PathBuf::from(OsStr::from_bytes(&path))
    };
    Ok(fields.map(unescaped).collect())
}

impl View {
    fn new(layers: &Path) -> Result<Self> {
        let (root, mount_points) = (layers.join("root"), mount_points()?);
        let mut view = Self { layers: layers.into(), root, mount_points, layer_count: 0 };
        // An overlay cannot keep its writes on every file system, such as a container's own overlay.
        fs::create_dir_all(&view.root)?;
        if view.try_overlay_on_empty_folder().is_err() {
            mount::mount("tmpfs", layers, "tmpfs", MountFlags::empty(), None)
                .context("mounting a tmpfs")?;
            fs::create_dir(&view.root)?;
            view.try_overlay_on_empty_folder().context("mounting an overlay")?;
        }
        // Mounts below a folder are only carried into a new root if that is a mount itself.
        mount::mount("tmpfs", &view.root, "tmpfs", MountFlags::empty(), c"mode=755")
            .context("mounting a tmpfs")?;
        Ok(view)
    }

    fn try_overlay_on_empty_folder(&mut self) -> Result<()> {
        let (empty, root) = (self.layers.join("empty"), self.root.clone());
        fs::create_dir(&empty)?;
        self.overlay(&empty, &root)?;
        Ok(mount::unmount(&root, mount::UnmountFlags::empty())?)
    }

    fn place_of(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn overlay(&mut self, folder: &Path, place: &Path) -> Result<()> {
        self.layer_count += 1;
        let [upper, work] =
            ["upper", "work"].map(|it| self.layers.join(format!("{it}{}", self.layer_count)));
        fs::create_dir(&upper).and_then(|()| fs::create_dir(&work))?;
        fs::set_permissions(&upper, folder.metadata()?.permissions())?;
        // By descriptor, since the options cannot hold every path.
        let opened = [fs::File::open(folder)?, fs::File::open(&upper)?, fs::File::open(&work)?];
        let [lower, upper, work] =
            opened.each_ref().map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
        let mount_with = |last: &str| {
            let options =
                CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},{last}"))?;
            anyhow::Ok(mount::mount("overlay", place, "overlay", MountFlags::empty(), &*options)?)
        };
        // Only the first lets a folder be renamed, and only root may have it.
        let is_root =
            fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
        mount_with(if is_root { "redirect_dir=on" } else { "userxattr" })
    }

    /// The nearest mounts below a folder.
    fn mounts_below(&self, folder: &Path) -> Vec<PathBuf> {
        let mut below = self.mount_points.clone();
        below.retain(|point| point.starts_with(folder) && point != folder);
        below.sort();
        below.dedup_by(|inner, outer| inner.starts_with(outer));
        below
    }

    fn mirror(&mut self, path: &Path) -> Result<()> {
        // What we may not see, the job may not either.
        let Ok(about) = path.symlink_metadata() else { return Ok(()) };
        let (place, below) = (self.place_of(path), self.mounts_below(path));
        if OF_THE_KERNEL.iter().any(|it| path == Path::new(it)) {
            mount::mount_bind_recursive(path, &place)?;
            if path == Path::new("/dev") {
                self.mirror(Path::new("/dev/shm"))?;
            }
        } else if about.is_dir() && self.overlay(path, &place).is_ok() {
            below.iter().try_for_each(|point| self.mirror(point))?;
        } else if !below.is_empty() {
            // Without privileges, an overlay may not uncover what other mounts hide.
            self.rebuild(path, &place)?;
        } else if !about.is_symlink() {
            bind_read_only(path, &place).with_context(|| path.display().to_string())?;
        }
        Ok(())
    }

    /// Makes the folder anew, with each of its entries mirrored.
    fn rebuild(&mut self, folder: &Path, place: &Path) -> Result<()> {
        self.layer_count += 1;
        let new = self.layers.join(format!("folder{}", self.layer_count));
        fs::create_dir(&new)?;
        mount::mount_bind(&new, place)?;
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, copy) = (entry.path(), place.join(entry.file_name()));
            let Ok(about) = path.symlink_metadata() else { continue };
            if about.is_symlink() {
                std::os::unix::fs::symlink(path.read_link()?, copy)?;
            } else if !(about.is_file()
                && about.len() <= LARGEST_COPY_BYTES
                && fs::copy(&path, &copy).is_ok())
            {
                if about.is_dir() { fs::create_dir(copy) } else { fs::write(copy, "") }?;
                self.mirror(&path)?;
            }
        }
        Ok(())
    }
}

fn bind_read_only(path: &Path, place: &Path) -> Result<()> {
    mount::mount_bind(path, place)?;
    // A namespace without privileges may not drop these.
    let kept = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
    let kept = rustix::fs::statvfs(place).map_or(0, |about| (about.f_flag & kept).bits());
    let flags = MountFlags::from_bits_retain(kept as u32) | MountFlags::BIND | MountFlags::RDONLY;
    Ok(mount::mount_remount(place, flags, "")?)
}
