//! Programs with trust stores and needs of their own.

use crate::assert_has;
use crate::rig::{KEY, SECRET, with_rig};

#[test]
fn java_trusts_the_run_and_the_hosts_roots_with_no_option_set() {
    with_rig(|rig| {
        rig.write(
            "Call.java",
            r#"class Call { public static void main(String[] urls) throws Exception { for (var url : urls) {
                var call = java.net.URI.create(url).toURL().openConnection();
                call.setRequestProperty("Authorization", System.getenv("TOKEN"));
                System.out.println(new String(call.getInputStream().readAllBytes()));
            } } }"#,
        );
        let script = "java Call.java https://api.example.com https://tunnel.example.com; keytool -list -cacerts -storepass changeit | grep -c trustedCert";
        let output = rig.run(&format!("{SECRET} --allow tunnel.example.com"), script);
        assert_eq!((output.ok().as_str(), output.stderr.as_str()), ("hello\nhello\n2", ""));
        assert_eq!(rig.https.headers("authorization")[0], KEY);
    });
}

#[test]
fn headless_chromium_shows_a_page_from_an_opened_host_and_from_a_listed_ca() {
    with_rig(|rig| {
        rig.policy("[network]\nallow = ['*.example.com']\ninspect = ['api.example.com']\nca_files = ['/mnt/ca.pem']");
        rig.write(
            "../files/index.html",
            "<script src='https://tunnel.example.com/files/a.js'></script>",
        );
        rig.write("../files/a.js", "document.write('six times seven is ' + 6 * 7)");
        let browser = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom https://api.example.com/files/";
        assert_has!(rig.run("", browser).ok(), "seven is 42");
        assert!(rig.calls().contains(&"Allowed https api.example.com:443 GET /files/".into()));
    });
}

#[test]
fn python_pools_shared_memory_and_terminals_work() {
    with_rig(|rig| {
        let code = "
import concurrent.futures, multiprocessing, os
from multiprocessing.shared_memory import SharedMemory
if __name__ == '__main__':
    for way in ['fork', 'spawn', 'forkserver']:
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(way)) as pool:
            print(sum(pool.map(abs, range(-3, 0))))
    with multiprocessing.Manager() as manager:
        print(manager.list([1])[0], os.ttyname(os.openpty()[1]))
    SharedMemory(create=True, size=1 << 20).unlink()";
        assert_eq!(rig.python("", code).ok(), "6\n6\n6\n1 /dev/pts/0");
    });
}

#[test]
fn temporary_files_work_in_a_workspace_under_tmp_whatever_tmpdir_says() {
    with_rig(|rig| {
        let start = "mkdir /tmp/work; cd /tmp/work; TMPDIR=/missing sandbox run -- sh -c \"$INNER\"; ls /tmp/work /tmp";
        let script = "set -e; mkdir a b; mv $(mktemp) a/file; python3 -c 'import os; os.rename(\"a/file\", \"b/file\"); os.link(\"b/file\", \"a/link\")'; mktemp -d >/dev/null";
        assert_eq!(rig.sh_with(start, script).ok(), "/tmp:\nwork\n\n/tmp/work:\na\nb");
    });
}

#[test]
fn gh_uses_the_login_that_it_has_outside() {
    with_rig(|rig| {
        rig.write(
            "../.config/gh/hosts.yml",
            format!("github.com:\n  oauth_token: {KEY}\n  user: tester\n"),
        );
        let output = rig.run("--preset github", "gh api user; echo; gh auth token").ok();
        assert!(output.starts_with("hello\n") && !output.contains(KEY), "{output}");
        assert_eq!(rig.https.headers("authorization"), [format!("token {KEY}")]);
    });
}
