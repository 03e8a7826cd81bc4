//! Grants of Unix sockets and devices.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use common::paths::{self, Resolved};
use common::text::shown;
use launcher::{Access, MountKind};
use nix::sys::stat::{major, minor};
use policy::{Policy, Project};

use super::View;

/// Drivers' libraries find their hardware through these.
const HARDWARE: [&str; 5] = ["/sys/bus", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module"];
/// The sandbox has its own, or they lead past its namespaces.
const NEVER: [&str; 5] =
    ["/dev/pts", "/dev/shm", "/dev/userfaultfd", "/dev/vhost-vsock", "/dev/vsock"];

impl View {
    pub(crate) fn add_special(&mut self, project: &Project, policy: &Policy) -> Result<()> {
        for grant in &policy.sockets {
            let found = grant.try_map(|path| self.socket(project, path))?.value;
            self.add(found, MountKind::Socket, &grant.origin.place());
        }
        for grant in &policy.devices {
            for found in grant.try_map(|path| devices(project, path))?.value {
                self.add(found, MountKind::Device, &grant.origin.place());
            }
        }
        for place in HARDWARE
            .into_iter()
            .filter(|place| !policy.devices.is_empty() && Path::new(place).is_dir())
        {
            self.add(Resolved::direct(place), MountKind::Host(Access::Read), "for the devices");
        }
        Ok(())
    }

    fn socket(&self, project: &Project, path: &Path) -> Result<Resolved> {
        let found = project.resolve(path, &self.writable)?;
        ensure!(
            found.real.metadata().is_ok_and(|file| file.file_type().is_socket()),
            "there is no Unix socket at {}: start its server, or remove the grant",
            shown(&found.real)
        );
        project.state.refuse_own(&found.real)?;
        Ok(found)
    }
}

fn devices(project: &Project, path: &Path) -> Result<Vec<Resolved>> {
    let found = project.resolve(path, &[])?;
    ensure!(
        found.real.parent().is_some_and(|parent| parent.starts_with("/dev")),
        "name a device, or a directory of them, under /dev"
    );
    ensure!(
        paths::exists(&found.real),
        "{} does not exist: load its driver, or remove the grant",
        shown(&found.real)
    );
    let nodes: Vec<PathBuf> = match fs::read_dir(&found.real) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !path.is_symlink() && !path.is_dir())
            .collect(),
        Err(_) => vec![found.real],
    };
    ensure!(!nodes.is_empty(), "this directory holds no device");
    let check = |real: PathBuf| {
        let node = real.metadata().with_context(|| format!("cannot reach {}", shown(&real)))?;
        ensure!(
            node.file_type().is_char_device()
                && !is_way_out(node.rdev())
                && !NEVER.iter().any(|place| real.starts_with(place)),
            "{} cannot be granted: only character devices can, and no terminal, keyboard, disk or memory of the host",
            shown(&real)
        );
        Ok(Resolved { real, links: found.links.clone() })
    };
    nodes.into_iter().map(check).collect()
}

/// The numbers are those of the kernel's `devices.txt`.
fn is_way_out(device: u64) -> bool {
    let subsystem =
        fs::read_link(format!("/sys/dev/char/{}:{}/subsystem", major(device), minor(device)));
    if subsystem.is_ok_and(|own| {
        ["bsg", "hidraw", "nvme", "nvme-generic", "scsi_generic"]
            .iter()
            .any(|name| own.ends_with(name))
    }) {
        return true;
    }
    let (memory, consoles, terminals, screens, input, pseudo) = (1, 4, 5, 7, 13, 136..=143);
    match (major(device), minor(device)) {
        (kind, number) if kind == memory => [1, 2, 4, 11].contains(&number),
        // Serial ports follow the consoles.
        (kind, number) if kind == consoles => number < 64,
        // uinput and uhid make keyboards.
        (10, number) => [223, 239].contains(&number),
        (kind, _) => [terminals, screens, input].contains(&kind) || pseudo.contains(&kind),
    }
}
