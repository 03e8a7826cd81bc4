//! Gives each test its own network, mounts and processes, with no way out.
//!
//! In there, every name resolves to an origin that the test has started, under the test's own CA.
//! Commands run as an ordinary user in `~/project`, with `sandbox` on the path and the made-up
//! [`KEY`] in `$TOKEN`.

pub mod aws;
mod dns;
mod git;
pub mod mcp;
pub mod model;
mod origin;
mod output;
mod routes;
mod scripts;

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use nix::mount::{MsFlags, mount};
use nix::unistd::Uid;
use serde_json::Value;

pub use origin::{Authority, Origin, Protocols};
pub use output::Output;
use scripts::SHELL;
pub use scripts::{PYTHON, TERMINAL};

pub const KEY: &str = "made-up-key-7Qw2xP9zLk";
pub const PLACEHOLDER: &str = "sandbox:resolve:env:TOKEN";
pub const SECRET: &str = "--secret TOKEN@api.example.com";
pub const HOME: &str = "/mnt/home";
pub const PROJECT: &str = "/mnt/home/project";
/// Where names lead, unless `dns` has something else for them.
pub const ADDRESS: &str = "203.0.113.10";
const USER: u32 = 4242;
/// `scripts/test-abi` sets it, and every script in the rig gets it.
const ABI_CAP: &str = "SANDBOX_MAX_LANDLOCK_ABI";

pub struct Rig {
    pub https: Origin,
    pub http: Origin,
    pub authority: Arc<Authority>,
    questions: Arc<Mutex<Vec<String>>>,
    runtime: tokio::runtime::Runtime,
    started_by_root: bool,
}

/// Runs the calling test again inside new namespaces, where `test` does its work.
pub fn with_rig(test: impl FnOnce(&Rig)) {
    const DONE: &str = "the test ran to its end";
    if let Ok(starter) = std::env::var("RIG_STARTED_BY") {
        test(&Rig::new(starter == "0"));
        return println!("{DONE}");
    }
    // A test that hangs must not hold up the others' results.
    let limit = if std::env::var_os("STRESS_FIGURES").is_some() { "1h" } else { "10m" };
    let mut command = Command::new("timeout");
    command.args(["--verbose", "--foreground", "--signal=KILL", limit, "unshare"]);
    command.args((!Uid::effective().is_root()).then_some("--map-root-user"));
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as pid 1, to reap orphans.
    command.args(["sh", "-c", r#""$@"; exit"#, "sh"]).arg(std::env::current_exe().unwrap());
    command.args([
        "--include-ignored",
        "--exact",
        std::thread::current().name().unwrap(),
        "--nocapture",
    ]);
    let output = Output::of(command.env("RIG_STARTED_BY", Uid::effective().to_string()));
    assert!(
        output.status == 0 && output.stdout.contains(DONE),
        "{}{}",
        output.stdout,
        output.stderr
    );
}

impl Rig {
    fn new(started_by_root: bool) -> Self {
        let binary = File::open(env!("CARGO_BIN_EXE_sandbox")).unwrap();
        for place in ["/mnt", "/tmp"] {
            mount::<_, _, _, str>(Some("tmpfs"), place, Some("tmpfs"), MsFlags::empty(), None)
                .unwrap();
        }
        fs::create_dir_all("/mnt/bin").unwrap();
        fs::create_dir_all(PROJECT).unwrap();
        File::create("/mnt/bin/sandbox").unwrap();
        bind(&format!("/proc/self/fd/{}", binary.as_raw_fd()), "/mnt/bin/sandbox");
        for (name, text) in [
            ("resolv.conf", "nameserver 127.0.0.1\n".to_owned()),
            ("hosts", "127.0.0.1 localhost\n127.0.0.1 in-hosts-file.example.com\n".to_owned()),
            (
                "passwd",
                format!("root:x:0:0::/root:/bin/sh\ntester:x:{USER}:{USER}::{HOME}:/bin/sh\n"),
            ),
        ] {
            fs::write(format!("/mnt/{name}"), text).unwrap();
            bind(&format!("/mnt/{name}"), &format!("/etc/{name}"));
        }
        let mut setup = "ip link set lo up; chmod 755 /mnt; ".to_owned();
        for range in ["203.0.113.0/24", "10.0.0.0/24", "2001:db8::10/128"] {
            setup += &format!("ip route add local {range} dev lo; ");
        }
        setup += "ip address add 2001:db8::10/128 dev lo nodad; ";
        if started_by_root {
            setup += &format!("chown -R {USER}:{USER} {HOME}");
        }
        Output::of(
            Command::new("sh").args(["-ec", &setup]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"),
        )
        .ok();

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let authority = Arc::new(Authority::new("test rig"));
        fs::write("/mnt/ca.pem", authority.pem()).unwrap();
        let start = |port, tls| Origin::start(&runtime, &format!("{ADDRESS}:{port}"), tls);
        let (https, http) =
            (start(443, Some((authority.clone(), Protocols::Both))), start(80, None));
        Self { https, http, authority, questions: dns::serve(), runtime, started_by_root }
    }

    /// Another origin. Without `tls` it speaks plain HTTP.
    pub fn origin(&self, address: &str, tls: Option<(Arc<Authority>, Protocols)>) -> Origin {
        Origin::start(&self.runtime, address, tls)
    }

    pub fn https_origin(&self, address: &str) -> Origin {
        self.origin(address, Some((self.authority.clone(), Protocols::Both)))
    }

    /// A server of any protocol. Returns its count of connections.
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

    /// The Landlock ABI that a run should use, found without asking sandbox.
    pub fn landlock_abi(&self) -> i32 {
        let code =
            "import ctypes; print(ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), 1))";
        let kernel: i32 = self.sh(&format!("python3 -Sc '{code}'")).ok().parse().unwrap();
        kernel.min(9).min(std::env::var(ABI_CAP).map_or(kernel, |cap| cap.parse().unwrap()))
    }

    /// The names that the host's DNS server has been asked for.
    pub fn questions(&self) -> Vec<String> {
        self.questions.lock().unwrap().clone()
    }

    /// Runs a script outside any sandbox. `inner` is there as `$INNER`, for `sh -c "$INNER"`.
    pub fn sh_with(&self, script: &str, inner: &str) -> Output {
        let user = USER.to_string();
        let switch = match self.started_by_root {
            true => vec!["setpriv", "--reuid", &user, "--regid", &user, "--clear-groups"],
            false => vec!["unshare", "--map-user", &user, "--map-group", &user],
        };
        self.shell(&switch, script, inner)
    }

    pub fn sh(&self, script: &str) -> Output {
        self.sh_with(script, "")
    }

    /// As uid 0, with capabilities over the rig's namespaces.
    pub fn sh_as_root(&self, script: &str, inner: &str) -> Output {
        self.shell(&[], script, inner)
    }

    /// Runs a script inside a sandbox.
    pub fn run(&self, flags: &str, script: &str) -> Output {
        self.sh_with(&format!("sandbox run {flags} -- sh -c \"$INNER\""), script)
    }

    pub fn python(&self, flags: &str, code: &str) -> Output {
        self.write("client.py", format!("{PYTHON}{code}"));
        self.run(flags, "python3 client.py")
    }

    /// Without site packages, whose start-up hooks may touch files.
    pub fn bare_python(&self, flags: &str, code: &str) -> Output {
        self.write("client.py", format!("{PYTHON}{code}"));
        self.run(flags, "python3 -SB client.py")
    }

    /// Writes a file of the user's, by a path that starts at the project.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.sh(&format!("mkdir -p \"$(dirname '{path}')\" && touch '{path}'")).ok();
        fs::write(Path::new(PROJECT).join(path), contents).unwrap();
    }

    /// Puts a directory from outside the rig at a path that starts at the home.
    pub fn lend(&self, directory: &File, path: &str) {
        self.sh(&format!("mkdir -p ~/{path}")).ok();
        bind(&format!("/proc/self/fd/{}", directory.as_raw_fd()), &format!("{HOME}/{path}"));
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(Path::new(PROJECT).join(path)).unwrap()
    }

    /// Writes and trusts `sandbox.toml`.
    pub fn policy(&self, toml: &str) {
        self.write("sandbox.toml", toml);
        self.sh("sandbox policy trust").ok();
    }

    /// Trusts a policy with one secret for `api.example.com`, from `$TOKEN`, and with these keys.
    pub fn secret_policy(&self, keys: &str) {
        let start =
            "network.allow = ['*.example.com']\n[secrets.TOKEN]\nhosts = ['api.example.com']";
        self.policy(&format!("{start}\nfrom.env = 'TOKEN'\n{keys}"));
    }

    /// Stores [`KEY`] as `STORED`.
    pub fn store(&self, flags: &str) {
        self.sh(&format!("echo $TOKEN | sandbox secret set STORED {flags}")).ok();
    }

    /// The latest run's events of one kind.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let lines = self.sh("sandbox lens --json").ok();
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["kind"] == kind).collect()
    }

    /// The latest run's calls, as in `Allowed https api.example.com:443 GET /`.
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

    /// What `sandbox lens --json` gives with these flags: of each event, these fields in one line.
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

    fn shell(&self, switch: &[&str], script: &str, inner: &str) -> Output {
        let mut command = Command::new("/usr/bin/timeout");
        command.args(["--signal=KILL", "100"]).args(switch).args([
            "sh",
            "-c",
            &format!("{SHELL}{script}"),
        ]);
        command.current_dir(PROJECT).stdin(Stdio::null()).env_clear().envs([
            ("PATH", "/mnt/bin:/usr/bin:/bin:/usr/sbin:/sbin"),
            ("HOME", HOME),
            ("SSL_CERT_FILE", "/mnt/ca.pem"),
            ("TOKEN", KEY),
            ("INNER", &format!("{SHELL}{inner}")),
        ]);
        Output::of(command.envs(std::env::var_os(ABI_CAP).map(|cap| (ABI_CAP, cap))))
    }
}

fn bind(source: &str, target: &str) {
    mount::<_, _, str, str>(Some(source), target, None, MsFlags::MS_BIND, None).unwrap();
}
