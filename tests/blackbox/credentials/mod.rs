//! Credentials other than a fixed key: none is ever inside, and the real programs work without them.

mod certificates;
mod clouds;
mod databases;
mod logins;
mod mcp_oauth;
mod ssh;
mod tokens;

use std::fs::{self, File};

use crate::rig::{Rig, with_rig};

/// Where the stand-ins listen. The rig's own web server has the usual address.
const STAND_IN: &str = "203.0.113.20";
/// Follows a link as a browser would, and keeps the last page in `~/page`.
const BROWSER: &str = "#!/bin/sh\necho \"$1\" >>~/opened; curl -sSL -o ~/page \"$1\"\n";

/// Like [`with_rig`], with conda-forge's servers and clients in `~/conda/bin`. A test that uses it must be
/// marked `#[ignore]`.
fn with_servers(test: impl FnOnce(&Rig)) {
    let servers = File::open(concat!(env!("CARGO_TARGET_TMPDIR"), "/servers/conda"));
    let servers = servers.expect("scripts/install-servers installs the servers");
    with_rig(|rig| {
        rig.mount_from_host(&servers, "conda");
        test(rig);
    });
}

impl Rig {
    /// Points `hosts` at [`STAND_IN`], and runs `command ADDRESS ... PEM_FILE STATE_DIR` as their server. Its
    /// state is in `~/server`. There is also a browser then, `~/browser`.
    fn stand_in(&self, command: &str, port: &str, hosts: &[&str]) {
        let known = fs::read_to_string("/mnt/hosts").unwrap();
        fs::write("/mnt/hosts", format!("{known}{STAND_IN} {}\n", hosts.join(" "))).unwrap();
        self.write("../server/tls.pem", self.authority.issue_for(hosts));
        self.write("../browser", BROWSER);
        self.sh_as_root("echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start", "").ok();
        self.sh(&format!(
            "chmod +x ~/browser; touch ~/server/issued; {command} {STAND_IN} {port} ~/server/tls.pem ~/server >~/server/log 2>&1 &
             eventually '[ -e ~/server/listening ]'"
        ))
        .ok();
    }

    /// Starts `issuer.py`.
    fn issuer(&self, hosts: &[&str]) {
        self.write("../issuer.py", include_str!("issuer.py"));
        self.stand_in("python3 ~/issuer.py", "", hosts);
    }

    /// Asserts that the stand-in has issued tokens, and that none is in `texts`, in the project, in a
    /// private home, in a log or in the clear in the store.
    #[track_caller]
    fn assert_no_token_in(&self, texts: &[&str]) {
        let issued = self.read("../server/issued");
        assert!(!issued.is_empty(), "nothing was issued");
        for text in texts {
            assert_eq!(issued.lines().find(|token| text.contains(token)), None, "{text}");
        }
        assert_eq!(
            self.sh("grep -rlFf ~/server/issued ~/project ~/.local/state/sandbox; echo $?").ok(),
            "1"
        );
    }

    /// How many of the stand-in's requests have this text in their line.
    fn served(&self, text: &str) -> usize {
        self.read("../server/requests").lines().filter(|line| line.contains(text)).count()
    }
}
