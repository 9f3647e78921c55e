//! The GPUs of a run. Each process numbers them in its own way, so they are matched by UUID.

use super::Process;
use memhook_format::note::{DeviceInfo, Note};
use std::collections::BTreeMap;

pub struct Device {
    pub host: usize,
    /// Its number in merged accounts.
    pub ordinal: u16,
    pub info: DeviceInfo,
}

/// On its host.
pub fn identity(info: &DeviceInfo) -> String {
    info.uuid.clone().or(info.pci_bus_id.clone()).unwrap_or(info.ordinal.to_string())
}

/// Lists the hosts and their GPUs, and tells each process which are its own.
pub fn merge(processes: &mut [Process]) -> (Vec<String>, Vec<Device>) {
    let mut hosts: Vec<String> =
        processes.iter().map(|process| process.info.host.clone()).collect();
    hosts.sort();
    hosts.dedup();
    let (mut devices, mut known) = (Vec::<Device>::new(), BTreeMap::new());
    let mut is_disputed = vec![false; hosts.len()];
    for process in processes {
        let host = hosts.binary_search(&process.info.host).unwrap_or(0);
        process.host = host;
        for note in &process.log.notes {
            let Note::Device(info) = note else { continue };
            let position = *known.entry((host, identity(info))).or_insert_with(|| {
                is_disputed[host] |=
                    devices.iter().any(|other| other.host == host && other.ordinal == info.ordinal);
                devices.push(Device { host, ordinal: info.ordinal, info: info.clone() });
                devices.len() - 1
            });
            is_disputed[host] |= devices[position].ordinal != info.ordinal;
            process.gpus.push((info.ordinal, position));
        }
    }
    for host in (0..hosts.len()).filter(|&host| is_disputed[host]) {
        let mut on_host: Vec<_> = devices.iter_mut().filter(|device| device.host == host).collect();
        on_host.sort_by_key(|device| {
            (device.info.pci_bus_id.as_ref().map(|id| id.to_lowercase()), device.info.uuid.clone())
        });
        on_host.into_iter().zip(0..).for_each(|(device, ordinal)| device.ordinal = ordinal);
    }
    (hosts, devices)
}
