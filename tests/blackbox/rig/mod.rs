//! The test rig: a private host for each test, with its own network, mounts and processes.
//!
//! A test wraps its body in [`with_rig`], runs shell scripts, and asserts on what happened:
//!
//! ```ignore
//! #[test]
//! fn the_api_gets_the_key_and_the_command_only_a_placeholder() {
//!     with_rig(|rig| {
//!         let script = r#"echo $TOKEN; status -H "Authorization: $TOKEN" https://api.example.com"#;
//!         let output = rig.run("--secret TOKEN@api.example.com", script);
//!         assert_eq!(output.ok(), format!("{PLACEHOLDER}\n200"));
//!         assert_eq!(rig.https.headers("authorization"), [KEY]);
//!         assert_eq!(rig.calls(), ["Allowed https api.example.com:443 GET /"]);
//!     });
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run a script inside a sandbox | [`Rig::run`], or [`Rig::python`] |
//! | Run a script outside, as the user would | [`Rig::sh`] |
//! | Prepare files | [`Rig::write`], and [`Rig::policy`] for a trusted `sandbox.toml` |
//! | Check a script's result | [`Output::ok`], [`Output::refused`], `assert_has!` |
//! | See what reached a server | [`Rig::https`] and [`Rig::http`], which are [`Origin`]s |
//! | See what was logged | [`Rig::calls`], [`Rig::reasons`], [`Rig::events`] |
//!
//! **Scripts** run as an ordinary user in `~/project`, with `sandbox` on the `PATH` and the made-up
//! [`KEY`] in `$TOKEN`. They can call the shell functions in `scripts.rs`: `status URL` prints an
//! HTTP status, and `eventually 'CONDITION'` waits. Wait for a condition, never for a fixed time.
//! If a script needs a new program, add its package to `scripts/prepare-tests`.
//!
//! **The network** has no way out. Every host name resolves to the test's own web server, under the
//! test's own CA. `routes.rs` lists what that server answers, and `dns.rs` the few special names.
//!
//! **The time limit** is [`DEFAULT_TIME_LIMIT`], unless the test uses [`with_rig_within`]. A test
//! that exceeds it fails with its last scripts and their output, and its processes are killed. On a
//! slow machine, `TEST_TIME_FACTOR=3` triples every test's limit.
//!
//! **Code before `with_rig` runs twice**, as the rig starts the test again in a second process. Use
//! it only to open files of the checkout, which the rig's mounts may hide. See [`Rig::lend`].

pub mod aws;
mod dns;
mod git;
mod host;
mod isolation;
pub mod mcp;
pub mod model;
mod origin;
mod output;
mod routes;
mod scripts;
mod websocket;

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

pub use host::bind_open_file;
use isolation::{StartedBy, isolate};
pub use origin::{Authority, Origin, Protocols};
pub use output::Output;
pub use scripts::{PYTHON, SHELL, TERMINAL};

/// The made-up API key that scripts have in `$TOKEN`.
pub const KEY: &str = "made-up-key-7Qw2xP9zLk";
/// What a sandboxed command has in `$TOKEN`, if that is a secret.
pub const PLACEHOLDER: &str = "sandbox:resolve:env:TOKEN";
/// The flag of `sandbox run` that makes `$TOKEN` a secret for `api.example.com`.
pub const SECRET: &str = "--secret TOKEN@api.example.com";
/// The user's home directory.
pub const HOME: &str = "/mnt/home";
/// The directory in which scripts start.
pub const PROJECT: &str = "/mnt/home/project";
/// The address of the default origins. All but a few special host names resolve to it.
pub const ADDRESS: &str = "203.0.113.10";
/// The uid and the gid of the user who runs the scripts.
const USER_ID: u32 = 4242;
/// `scripts/test-abi` sets this variable, and the rig passes it on to every script.
const MAX_ABI_VARIABLE: &str = "SANDBOX_MAX_LANDLOCK_ABI";
/// It is there to end a test that hangs, so it is several times what the slowest test takes.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(5 * 60);

/// A test's private host, with its servers.
pub struct Rig {
    /// The web server on port 443 of [`ADDRESS`].
    pub https: Origin,
    /// The web server on port 80 of [`ADDRESS`].
    pub http: Origin,
    /// The CA of the origins. Scripts trust it through `$SSL_CERT_FILE`.
    pub authority: Arc<Authority>,
    dns_queries: Arc<Mutex<Vec<String>>>,
    runtime: tokio::runtime::Runtime,
    started_by: StartedBy,
}

/// Runs `test` in a new rig, within [`DEFAULT_TIME_LIMIT`]. Call it once in a test.
pub fn with_rig(test: impl FnOnce(&Rig)) {
    with_rig_within(DEFAULT_TIME_LIMIT, test);
}

/// Like [`with_rig`], for a test that needs another time limit.
pub fn with_rig_within(time_limit: Duration, test: impl FnOnce(&Rig)) {
    isolate(time_limit, |started_by| test(&Rig::new(started_by)));
}

impl Rig {
    fn new(started_by: StartedBy) -> Self {
        host::set_up(started_by);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let authority = Arc::new(Authority::new("test rig"));
        fs::write("/mnt/ca.pem", authority.pem()).unwrap();
        let start = |port, tls| Origin::start(&runtime, &format!("{ADDRESS}:{port}"), tls);
        let https = start(443, Some((authority.clone(), Protocols::Both)));
        let http = start(80, None);
        Self { https, http, authority, dns_queries: dns::serve(), runtime, started_by }
    }

    /// Starts another web server at `IP:PORT`. Without `tls` it speaks plain HTTP.
    pub fn origin(&self, address: &str, tls: Option<(Arc<Authority>, Protocols)>) -> Origin {
        Origin::start(&self.runtime, address, tls)
    }

    /// Starts another web server like [`Rig::https`], at `IP:PORT`.
    pub fn https_origin(&self, address: &str) -> Origin {
        self.origin(address, Some((self.authority.clone(), Protocols::Both)))
    }

    /// Starts a TCP server that calls `serve` on a new thread for each connection. Returns a
    /// function that counts the connections so far.
    pub fn tcp_server(&self, address: &str, serve: fn(TcpStream)) -> impl Fn() -> usize + use<> {
        let (listener, count) =
            (TcpListener::bind(address).unwrap(), Arc::new(AtomicUsize::new(0)));
        let counter = count.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                counter.fetch_add(1, Ordering::SeqCst);
                std::thread::spawn(move || serve(stream));
            }
        });
        move || count.load(Ordering::SeqCst)
    }

    /// The Landlock ABI that a run should use. It comes from the kernel, and not from sandbox.
    pub fn landlock_abi(&self) -> i32 {
        let code =
            "import ctypes; print(ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), 1))";
        let kernel: i32 = self.sh(&format!("python3 -Sc '{code}'")).ok().parse().unwrap();
        kernel
            .min(9)
            .min(std::env::var(MAX_ABI_VARIABLE).map_or(kernel, |abi| abi.parse().unwrap()))
    }

    /// The names that the host's DNS server has been asked for.
    pub fn dns_queries(&self) -> Vec<String> {
        self.dns_queries.lock().unwrap().clone()
    }

    /// Like [`Rig::sh`], with a second script in `$INNER`. That spares a level of quoting, as in
    /// `sandbox run -- sh -c "$INNER"`.
    pub fn sh_with(&self, script: &str, inner: &str) -> Output {
        let user = USER_ID.to_string();
        let switch_user = match self.started_by {
            StartedBy::Root => {
                vec!["setpriv", "--reuid", &user, "--regid", &user, "--clear-groups"]
            }
            StartedBy::OrdinaryUser => vec!["unshare", "--map-user", &user, "--map-group", &user],
        };
        self.shell(&switch_user, script, inner)
    }

    /// Runs a script outside any sandbox. It returns once the script's output is closed, so a
    /// process that stays in the background must have its output redirected.
    pub fn sh(&self, script: &str) -> Output {
        self.sh_with(script, "")
    }

    /// Like [`Rig::sh_with`], but as uid 0, with capabilities over the rig's namespaces.
    pub fn sh_as_root(&self, script: &str, inner: &str) -> Output {
        self.shell(&[], script, inner)
    }

    /// Runs a script inside a sandbox. `flags` go to `sandbox run`.
    pub fn run(&self, flags: &str, script: &str) -> Output {
        self.sh_with(&format!("sandbox run {flags} -- sh -c \"$INNER\""), script)
    }

    /// Like [`Rig::run`]. When `script` calls `hosts_turn`, it waits while `meanwhile` runs outside.
    pub fn run_with_host(&self, flags: &str, meanwhile: &str, script: &str) -> Output {
        let outside = format!(
            r#"mkdir -p ~/turn; sandbox run --write ~/turn {flags} -- sh -c "$INNER" &
            eventually '[ -e ~/turn/host ]'; (set -e; {meanwhile}) || exit; rm ~/turn/host; wait $!"#
        );
        let turn = "hosts_turn() { touch ~/turn/host; eventually '[ ! -e ~/turn/host ]'; }";
        self.sh_with(&outside, &format!("{turn}\n{script}"))
    }

    /// Runs Python code inside a sandbox. The code can call the functions in [`PYTHON`].
    pub fn python(&self, flags: &str, code: &str) -> Output {
        self.write("client.py", format!("{PYTHON}{code}"));
        self.run(flags, "python3 client.py")
    }

    /// Like [`Rig::python`], but without site packages, whose start-up hooks may touch files.
    pub fn bare_python(&self, flags: &str, code: &str) -> Output {
        self.write("client.py", format!("{PYTHON}{code}"));
        self.run(flags, "python3 -SB client.py")
    }

    /// Writes a file that the user owns, and makes its directory. `path` is relative to [`PROJECT`].
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.sh(&format!("mkdir -p \"$(dirname '{path}')\" && touch '{path}'")).ok();
        fs::write(Path::new(PROJECT).join(path), contents).unwrap();
    }

    /// Mounts a directory from outside the rig at `path`, which is relative to [`HOME`]. Open the
    /// directory before calling [`with_rig`].
    pub fn mount_from_host(&self, directory: &File, path: &str) {
        self.sh(&format!("mkdir -p ~/{path}")).ok();
        bind_open_file(directory, &format!("{HOME}/{path}"));
    }

    /// Reads a file. `path` is relative to [`PROJECT`].
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(Path::new(PROJECT).join(path)).unwrap()
    }

    /// Writes and trusts `sandbox.toml`.
    pub fn policy(&self, toml: &str) {
        self.write("sandbox.toml", toml);
        self.sh("sandbox policy trust").ok();
    }

    /// Writes and trusts a policy that allows `*.example.com`, and makes `$TOKEN` a secret for
    /// `api.example.com`. `extra_toml` is appended to the secret's table.
    pub fn secret_policy(&self, extra_toml: &str) {
        let start =
            "network.allow = ['*.example.com']\n[secrets.TOKEN]\nhosts = ['api.example.com']";
        self.policy(&format!("{start}\nfrom.env = 'TOKEN'\n{extra_toml}"));
    }

    /// Puts [`KEY`] in the secret store as `STORED`. `flags` go to `sandbox secret set`.
    pub fn store(&self, flags: &str) {
        self.sh(&format!("echo $TOKEN | sandbox secret set STORED {flags}")).ok();
    }

    /// The latest run's events of one kind, such as `network` or `file`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let lines = self.sh("sandbox lens --json").ok();
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["kind"] == kind).collect()
    }

    /// The latest run's network calls, each in the form `Allowed https api.example.com:443 GET /`.
    pub fn calls(&self) -> Vec<String> {
        let line = |event: &Value| {
            let text = |key: &str| event[key].as_str().unwrap_or_default();
            let port = event["port"].as_u64().map(|port| format!(":{port}")).unwrap_or_default();
            let [action, protocol, host, method, path] =
                ["action", "protocol", "host", "method", "path"].map(text);
            format!("{action} {protocol} {host}{port} {method} {path}").trim_end().to_owned()
        };
        self.events("network").iter().map(line).collect()
    }

    /// A line for each event that `sandbox lens --json FLAGS` prints, with the values of `fields`.
    /// Paths are made relative to the project, or start with `~`.
    pub fn lens(&self, flags: &str, fields: &[&str]) -> Vec<String> {
        let line = |line: &str| {
            let event: Value = serde_json::from_str(line).unwrap();
            let values = fields.iter().filter_map(|field| event.get(field));
            let values = values.map(|value| value.as_str().map_or(value.to_string(), Into::into));
            values
                .collect::<Vec<_>>()
                .join(" ")
                .replace(&format!("{PROJECT}/"), "")
                .replace(HOME, "~")
        };
        self.sh(&format!("sandbox lens --json {flags}")).ok().lines().map(line).collect()
    }

    /// Why each of the latest run's Blocked calls was blocked.
    pub fn reasons(&self) -> Vec<String> {
        self.events("network")
            .iter()
            .filter_map(|event| Some(event["reason"].as_str()?.to_owned()))
            .collect()
    }

    /// Runs a script with a fixed environment. `switch_user` is a command that executes the shell.
    fn shell(&self, switch_user: &[&str], script: &str, inner: &str) -> Output {
        println!("\n$ {script}");
        if !inner.is_empty() {
            println!("  with INNER: {inner}");
        }
        // The tests of signals need none to be ignored, however the test runner was started.
        let mut command = Command::new("/usr/bin/env");
        command.arg("--default-signal").args(switch_user);
        command.args(["sh", "-c", &format!("{SHELL}{script}")]);
        // A script that signals its process group must not hit the test.
        command.process_group(0).current_dir(PROJECT).stdin(Stdio::null()).env_clear().envs([
            ("PATH", "/mnt/bin:/usr/bin:/bin:/usr/sbin:/sbin"),
            ("HOME", HOME),
            ("SSL_CERT_FILE", "/mnt/ca.pem"),
            ("TOKEN", KEY),
            ("INNER", &format!("{SHELL}{inner}")),
        ]);
        if let Some(abi) = std::env::var_os(MAX_ABI_VARIABLE) {
            command.env(MAX_ABI_VARIABLE, abi);
        }
        Output::record(&mut command)
    }
}
