//! The places where the distributions keep their root certificates and their resolver's settings.

use crate::assert_has;
use crate::rig::{Output, Rig, SECRET, with_rig};

/// Runs `script` as root, in a sandbox on a machine whose `/etc` has only what `layout` puts there.
fn run_on(rig: &Rig, layout: &str, script: &str) -> Output {
    let outside = format!(
        r#"set -e; mount -t tmpfs tmpfs /etc; mount -t tmpfs tmpfs /opt; cp /mnt/passwd /etc
        put() {{ install -Dm 644 /mnt/$1 $2; }}; link() {{ mkdir -p $(dirname $2); ln -s $1 $2; }}
        {layout}
        unset SSL_CERT_FILE; export HOME=/tmp; mkdir -p /tmp/work; cd /tmp/work
        sandbox run {SECRET} --allow www.example.com -- sh -c "$INNER""#
    );
    rig.write("../machine.sh", outside);
    rig.sh_as_root("unshare --mount sh ~/machine.sh", script)
}

#[test]
fn each_distributions_roots_are_found_and_gain_the_runs_ca() {
    const FEDORA: &str = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
    const DEBIAN: &str = "/etc/ssl/certs/ca-certificates.crt";
    with_rig(|rig| {
        let resolved = "put resolv.conf /tmp/resolve/stub-resolv.conf; link ../tmp/resolve/stub-resolv.conf /etc/resolv.conf";
        let fedora = format!("put ca.pem {FEDORA}; {resolved}");
        let rhel = format!("{fedora}; link {FEDORA} /etc/pki/tls/certs/ca-bundle.crt");
        let arch = format!(
            "put ca.pem /etc/ca-certificates/extracted/tls-ca-bundle.pem; {resolved}
            link ../../ca-certificates/extracted/tls-ca-bundle.pem {DEBIAN}"
        );
        // /opt stands in for the Nix store, which is shown in the same way.
        let nixos = format!("put ca.pem /opt/cacert/ca-bundle.crt; link /opt/cacert/ca-bundle.crt /opt{DEBIAN}
            link /opt/etc /etc/static; link /etc/static/ssl/certs/ca-certificates.crt {DEBIAN}; {resolved}");
        let wsl = format!(
            "put ca.pem {DEBIAN}; put resolv.conf /mnt/wsl/resolv.conf; link /mnt/wsl/resolv.conf /etc/resolv.conf"
        );
        for (layout, bundle) in [
            (fedora, FEDORA),
            (rhel, "/etc/pki/tls/certs/ca-bundle.crt"),
            (arch, DEBIAN),
            (nixos, DEBIAN),
            (wsl, DEBIAN),
        ] {
            let script = format!(
                "for host in api www; do status --cacert {bundle} https://$host.example.com; done; status other.example.com"
            );
            let output = run_on(rig, &layout, &script);
            assert_eq!(output.ok(), "200 200 403");
            assert!(!output.stderr.contains("warning"), "{}", output.stderr);
        }
    });
}

#[test]
fn a_machine_with_no_roots_gets_a_warning() {
    with_rig(|rig| {
        let output = run_on(rig, "", "echo ran");
        assert_eq!(output.ok(), "ran");
        assert_has!(output.stderr, "found no CA certificates on this machine");
    });
}
