//! `client_certificates`, against a server that demands one.

use super::with_servers;
use crate::assert_has;
use crate::rig::{Authority, Rig, SECRET, with_rig};

/// The server has a certificate from a CA of its own, as a cluster does. The client's files are in `directory`.
fn start(rig: &Rig, directory: &str) {
    rig.sh(&format!(
        "mkdir -p {directory} ~/server; cd {directory}
         openssl req -x509 -newkey rsa:2048 -noenc -keyout client.key -out client.pem -subj /CN=developer && cp client.pem ~/server/clients"
    ))
    .ok();
    let cluster = Authority::new("cluster");
    rig.write("../cluster.pem", cluster.issue("k8s.example.com"));
    rig.write("../ca.crt", cluster.pem());
    rig.write("../issuer.py", include_str!("issuer.py"));
    rig.stand_in(
        &format!("mv ~/cluster.pem ~/server/tls.pem; mv ~/ca.crt {directory}; python3 ~/issuer.py"),
        "",
        &["k8s.example.com"],
    );
    let files = format!(
        "cert = '{directory}/client.pem', key = '{directory}/client.key', ca = '{directory}/ca.crt'"
    );
    rig.policy(&format!("[network]\nallow = ['k8s.example.com']\nclient_certificates = {{ 'k8s.example.com' = {{ {files} }} }}"));
}

fn curl_works(directory: &str) {
    with_rig(|rig| {
        start(rig, directory);
        let curl = format!("curl -sS --cacert {directory}/ca.crt https://k8s.example.com/");
        assert_ne!(rig.sh(&curl).status, 0);
        let script = format!(
            "{curl}; {curl} --cert {directory}/client.pem --key {directory}/client.key; cp {directory}/client.key seen"
        );
        assert_eq!(rig.run("", &script).ok(), r#"{"client": "developer"}"#.repeat(2));
        assert_eq!(rig.events("network")[0]["secrets"][0], "certificate:k8s.example.com");
        let key_line = rig.sh(&format!("sed -n 5p {directory}/client.key")).ok();
        assert!(rig.read("seen").contains("PRIVATE KEY") && !rig.read("seen").contains(&key_line));
    });
}

#[test]
fn curl_works_with_or_without_naming_files_in_the_home() {
    curl_works("~/k");
}

#[test]
fn curl_works_with_or_without_naming_files_in_the_project() {
    curl_works("certs");
}

#[test]
#[ignore = "it needs kubectl, so scripts/test-conda runs it"]
fn kubectl_works_with_the_kubeconfig_that_it_has_outside() {
    with_servers(|rig| {
        start(rig, "~/k");
        rig.sh("export PATH=~/conda/bin:$PATH
                kubectl config set-cluster c --server https://k8s.example.com --certificate-authority ~/k/ca.crt
                kubectl config set-credentials u --client-certificate ~/k/client.pem --client-key ~/k/client.key
                kubectl config set-context c --cluster c --user u; kubectl config use-context c")
            .ok();
        let get = "~/conda/bin/kubectl get --raw /version";
        assert_eq!(rig.sh(get).ok(), r#"{"client": "developer"}"#);
        assert_eq!(
            rig.run("--read ~/conda --read ~/.kube/config", get).ok(),
            r#"{"client": "developer"}"#
        );

        // The manual's steps for a kubeconfig that holds the key itself.
        let page = include_str!("../../../docs/certificates.md");
        let steps = page.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
        let embed = "kubectl config view --flatten >~/flat; mv ~/flat ~/.kube/config; rm -r ~/k";
        rig.sh(&format!("set -e; export PATH=~/conda/bin:$PATH; {embed}\n{steps}")).ok();
        let script = format!("{get} --kubeconfig ~/k/config; stat -Lc %a ~/k/client.key");
        let output = rig.run("--read ~/conda --read ~/k/config", &script);
        assert_eq!(output.ok(), r#"{"client": "developer"}600"#);
    });
}

#[test]
#[ignore = "it needs kubectl, so scripts/test-conda runs it"]
fn kubectl_with_its_own_ca_file_gets_a_remedy_that_works() {
    with_servers(|rig| {
        rig.write("ca.pem", rig.authority.pem());
        let run = |file: &str| {
            let get =
                "~/conda/bin/kubectl get --raw / --server https://api.example.com --token $TOKEN";
            rig.run(
                &format!("--read ~/conda {SECRET}"),
                &format!("{get} --certificate-authority {file}"),
            )
        };
        assert_has!(run("ca.pem").stderr, "give it /.sandbox/ca-bundle.pem instead");
        assert_eq!(run("/.sandbox/ca-bundle.pem").ok(), "hello");
    });
}

#[test]
fn files_that_cannot_be_used_are_named_with_the_remedy() {
    with_rig(|rig| {
        start(rig, "~/k");
        for (change, message) in [
            ("openssl genrsa -out client.key", "is not the private key of"),
            ("openssl genrsa -aes128 -passout pass:word -out client.key", "key is encrypted"),
            ("echo text >client.pem", "cert has no certificate"),
            ("rm client.pem", "cannot read /mnt/home/k/client.pem"),
        ] {
            rig.sh(&format!("cd ~/k; {change}")).ok();
            let output = rig.run("", "true");
            output.refused(message);
            assert_has!(output.stderr, "sandbox.toml:3");
        }
    });
}
