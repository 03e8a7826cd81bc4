//! Grants of Unix sockets and devices.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use launcher::{Access, MountKind};
use nix::sys::stat::{major, minor};
use policy::{ErrorAt, Policy, Project};

use crate::grant::GrantError;
use crate::view::{MountReason, View};

/// The libraries of drivers find their hardware through these.
const SYSFS: [&str; 5] = ["/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module"];
/// The sandbox has its own version of these, or they lead past its namespaces.
const UNSAFE_PATHS: [&str; 5] =
    ["/dev/pts", "/dev/shm", "/dev/userfaultfd", "/dev/vhost-vsock", "/dev/vsock"];
/// These give raw access to disks and keyboards, and have no fixed device numbers.
const UNSAFE_SUBSYSTEMS: [&str; 5] = ["bsg", "hidraw", "nvme", "nvme-generic", "scsi_generic"];

pub fn add(view: &mut View, project: &Project, policy: &Policy) -> Result<(), ErrorAt<GrantError>> {
    for grant in &policy.sockets {
        let socket = grant.try_map(|path| socket(project, &view.writable, path))?.value;
        let kind = MountKind::Socket(socket.real.clone());
        view.add(socket, kind, MountReason::granted_at(&grant.origin));
    }
    for grant in &policy.devices {
        for device in grant.try_map(|path| devices(project, path))?.value {
            view.add(device, MountKind::Device, MountReason::granted_at(&grant.origin));
        }
    }
    if !policy.devices.is_empty() {
        for path in SYSFS.into_iter().filter(|path| Path::new(path).is_dir()) {
            view.add(Resolved::direct(path), MountKind::Host(Access::Read), MountReason::Devices);
        }
    }
    Ok(())
}

fn socket(project: &Project, writable: &[PathBuf], path: &Path) -> Result<Resolved, GrantError> {
    let socket = project.resolve(path, writable)?;
    if !socket.real.metadata().is_ok_and(|file| file.file_type().is_socket()) {
        return Err(GrantError::NotASocket(socket.real));
    }
    project.state.refuse_reserved(&socket.real)?;
    Ok(socket)
}

/// The device at `path`, or the devices in the directory at `path`.
fn devices(project: &Project, path: &Path) -> Result<Vec<Resolved>, GrantError> {
    let Resolved { real, links } = project.resolve(path, &[])?;
    if !real.parent().is_some_and(|parent| parent.starts_with("/dev")) {
        return Err(GrantError::NotUnderDev);
    } else if !paths::exists(&real) {
        return Err(GrantError::MissingDevice(real));
    }
    let nodes: Vec<PathBuf> = match fs::read_dir(&real) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !path.is_symlink() && !path.is_dir())
            .collect(),
        Err(_) => vec![real],
    };
    if nodes.is_empty() {
        return Err(GrantError::NoDevices);
    }
    nodes.iter().try_for_each(|node| check_device(node))?;
    Ok(nodes.into_iter().map(|real| Resolved { real, links: links.clone() }).collect())
}

fn check_device(path: &Path) -> Result<(), GrantError> {
    let node = path
        .metadata()
        .map_err(|cause| GrantError::UnreachableDevice { path: path.into(), cause })?;
    let is_safe = node.file_type().is_char_device()
        && !leads_out_of_sandbox(node.rdev())
        && !UNSAFE_PATHS.iter().any(|unsafe_path| path.starts_with(unsafe_path));
    if is_safe { Ok(()) } else { Err(GrantError::UnsafeDevice(path.into())) }
}

/// The numbers are those of the kernel's `devices.txt`.
fn leads_out_of_sandbox(device: u64) -> bool {
    let (major, minor) = (major(device), minor(device));
    let subsystem = fs::read_link(format!("/sys/dev/char/{major}:{minor}/subsystem"));
    if subsystem.is_ok_and(|path| UNSAFE_SUBSYSTEMS.iter().any(|name| path.ends_with(name))) {
        return true;
    }
    match major {
        // mem, kmem, port and kmsg.
        1 => [1, 2, 4, 11].contains(&minor),
        // Virtual consoles. The serial ports, which are allowed, follow them.
        4 => minor < 64,
        // uinput and uhid, which make keyboards.
        10 => [223, 239].contains(&minor),
        // Terminals, the consoles' screens, input devices and pseudo-terminals.
        5 | 7 | 13 | 136..=143 => true,
        _ => false,
    }
}
