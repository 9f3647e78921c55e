//! A Jetson board's power rails, from sysfs or else from `tegrastats`.

use memhook_format::note::PowerRails;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Where sysfs is, for a container that has it elsewhere.
const SYSFS_VARIABLE: &str = "MEMHOOK_SYSFS";

/// One rail of an INA3221 monitor: milliwatts, or millivolts and milliamperes.
pub struct Channel {
    name: String,
    factors: Vec<PathBuf>,
}

pub enum Rails {
    Sysfs(Vec<Channel>),
    Tegrastats(Child, Arc<Mutex<Option<PowerRails>>>),
}

impl Rails {
    pub fn open(interval: Duration) -> Option<Self> {
        let sysfs = std::env::var_os(SYSFS_VARIABLE).map_or("/sys".into(), PathBuf::from);
        let mut rails = Self::Sysfs(find_channels(&sysfs.join("bus/i2c/drivers")));
        if rails.read().is_some() {
            return Some(rails);
        }
        let mut command = Command::new("tegrastats");
        command
            .args(["--interval", &interval.as_millis().max(1).to_string()])
            .env_remove("LD_PRELOAD");
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let (output, latest) = (BufReader::new(child.stdout.take()?), Arc::new(Mutex::new(None)));
        let shared = latest.clone();
        std::thread::spawn(move || {
            let store = |rails| _ = shared.lock().map(|mut latest| *latest = rails);
            output
                .split(b'\n')
                .map_while(Result::ok)
                .filter_map(|line| parse_line(&String::from_utf8_lossy(&line)))
                .for_each(|rails| store(Some(rails)));
            store(None);
        });
        Some(Self::Tegrastats(child, latest))
    }

    pub fn read(&mut self) -> Option<PowerRails> {
        match self {
            Self::Sysfs(channels) => classify(
                channels
                    .iter()
                    .filter_map(|channel| Some((channel.name.as_str(), channel.read_mw()?))),
            ),
            Self::Tegrastats(_, latest) => *latest.lock().ok()?,
        }
    }
}

impl Drop for Rails {
    fn drop(&mut self) {
        if let Self::Tegrastats(child, _) = self {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

fn read_trimmed(path: &Path) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim_start_matches('\u{feff}').trim().into())
}

impl Channel {
    fn read_mw(&self) -> Option<u64> {
        let values =
            self.factors.iter().map(|path| read_trimmed(path)?.parse::<u32>().ok().map(u64::from));
        let product: u64 = values.product::<Option<u64>>()?;
        Some(if self.factors.len() == 2 { product / 1000 } else { product })
    }
}

fn children(folder: PathBuf) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn find_channels(drivers: &Path) -> Vec<Channel> {
    let mut channels = Vec::new();
    let mut add = |folder: &Path, label: String, factors: &[String]| {
        let factors = factors.iter().map(|file| folder.join(file)).collect();
        channels.extend(read_trimmed(&folder.join(label)).map(|name| Channel { name, factors }));
    };
    // JetPack 4
    for folder in children(drivers.join("ina3221x")).into_iter().flat_map(children) {
        (0..3)
            .for_each(|n| add(&folder, format!("rail_name_{n}"), &[format!("in_power{n}_input")]));
    }
    for folder in children(drivers.join("ina3221"))
        .into_iter()
        .flat_map(|monitor| children(monitor.join("hwmon")))
    {
        (1..=3).for_each(|n| {
            add(
                &folder,
                format!("in{n}_label"),
                &[format!("in{n}_input"), format!("curr{n}_input")],
            )
        });
    }
    channels
}

/// Rails come as `NAME now/average`, with or without `mW`, and sometimes with a third value.
fn parse_line(line: &str) -> Option<PowerRails> {
    let words: Vec<_> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
    let milliwatts = |value: &str| value.strip_suffix("mW").unwrap_or(value).parse::<u64>().ok();
    classify(words.windows(2).filter_map(|pair| {
        let values: Vec<_> = pair[1].split('/').map(milliwatts).collect::<Option<_>>()?;
        (values.len() > 1).then(|| (pair[0], values[0]))
    }))
}

fn classify<'a>(readings: impl Iterator<Item = (&'a str, u64)>) -> Option<PowerRails> {
    let mut rails = PowerRails::default();
    for (name, milliwatts) in readings {
        let rail = match (
            name.split('_').any(|part| part == "GPU"),
            name.split('_').any(|part| part == "CPU"),
        ) {
            (true, true) => &mut rails.cpu_and_gpu_mw,
            (true, false) => &mut rails.gpu_mw,
            (false, true) => &mut rails.cpu_mw,
            _ if matches!(name, "VDD_IN" | "POM_5V_IN" | "VIN") => &mut rails.total_mw,
            _ => continue,
        };
        *rail = Some(milliwatts);
    }
    (rails != PowerRails::default()).then_some(rails)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rails(
        gpu_mw: Option<u64>,
        cpu_mw: Option<u64>,
        cpu_and_gpu_mw: Option<u64>,
        total_mw: Option<u64>,
    ) -> Option<PowerRails> {
        Some(PowerRails { gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw })
    }

    #[test]
    fn each_board_s_line_gives_its_rails() {
        for (line, expected) in [
            (
                "RAM 500/3964MB IRAM 0/252kB CPU [3%@102,off] POM_5V_IN 1200/1100 POM_5V_GPU 40/20 POM_5V_CPU 300/250",
                rails(Some(40), Some(300), None, Some(1200)),
            ),
            (
                "RAM 9/7859MB GR3D_FREQ 1%@114 VDD_SYS_GPU 150/1 VDD_SYS_SOC 7/7 VDD_IN 4000/1 VDD_SYS_CPU 90/1\r",
                rails(Some(150), Some(90), None, Some(4000)),
            ),
            (
                "RAM 1/2MB CPU [0%@1190] GPU@30C GPU 11/0 CPU 22/0 SOC 8/8 CV 0/0 SYS5V 18/18",
                rails(Some(11), Some(22), None, None),
            ),
            (
                "01-02-2026 10:00:00 RAM 1/2MB GR3D_FREQ 5%@[300] VDD_IN 9000mW/1mW VDD_CPU_GPU_CV 4000mW/1mW",
                rails(None, None, Some(4000), Some(9000)),
            ),
            (
                "GR3D_FREQ @[1300,1300] VDD_GPU_SOC 2000mW/1mW/3mW VDD_CPU_CV 200mW/1mW/3mW VIN_SYS_5V0 3mW/3mW/3mW",
                rails(Some(2000), Some(200), None, None),
            ),
            ("RAM 1/2MB GPU@30C", None),
        ] {
            assert_eq!(parse_line(line), expected, "{line}");
        }
    }

    #[test]
    fn both_sysfs_layouts_give_milliwatts() {
        let drivers = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("ina3221x/6-0040/iio:device0/rail_name_1", "POM_5V_GPU\n"),
            ("ina3221x/6-0040/iio:device0/in_power1_input", "120\n"),
            ("ina3221/1-0040/hwmon/hwmon3/in1_label", "VDD_IN\n"),
            ("ina3221/1-0040/hwmon/hwmon3/in1_input", "5000\n"),
            ("ina3221/1-0040/hwmon/hwmon3/curr1_input", "1500\n"),
            ("ina3221/1-0040/hwmon/hwmon3/in2_label", "NC\n"),
        ] {
            let path = drivers.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(
            Rails::Sysfs(find_channels(drivers.path())).read(),
            rails(Some(120), None, None, Some(7500))
        );
    }
}
