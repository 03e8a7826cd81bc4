//! Builds the command or starts the server of each contender.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::measure::{Bench, PATH};
use crate::namespace::{BENCH, SANDBOX};
use crate::origin::{BUNDLE, CERTIFICATE, KEY, PRIVATE_KEY};

pub const ORIGIN: &str = "api.example.test";
pub const HTTP2_ORIGIN: &str = "h2.example.test";
pub const NGINX_TUNNEL: &str = "stream.example.test";
pub const NGINX_INTERCEPT: &str = "proxy.example.test";
pub const NODE: &str = "/mnt/peers/conda/bin/node";
pub const CLIENT_GRANTS: &str = "--read /mnt/bin --read /mnt/peers/conda";
const SRT: &str = "/mnt/peers/node_modules/@anthropic-ai/sandbox-runtime/dist/cli.js";
const BUBBLEWRAP: &str = "--unshare-all --ro-bind / / --proc /proc --dev /dev";

/// What a contender does with the client's TLS.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Passes it through unread.
    Tunnel,
    /// Intercepts it, to put the real key into each request.
    Intercept,
}

/// A running nginx or mitmproxy. It is stopped when this is dropped.
pub struct Server(pub Child);

pub fn hosts_file() -> String {
    let names = [ORIGIN, HTTP2_ORIGIN, NGINX_TUNNEL, NGINX_INTERCEPT];
    let lines = names.iter().zip(10..).map(|(name, number)| format!("203.0.113.{number} {name}\n"));
    lines.chain(["127.0.0.1 localhost\n".into()]).collect()
}

/// A method that takes a `command_line` returns a command that runs it under that contender.
impl Bench {
    pub fn direct(&self, command_line: &str) -> Command {
        let (program, arguments) = command_line.split_once(' ').unwrap_or((command_line, ""));
        let mut command = self.command(program, arguments);
        command.env("SSL_CERT_FILE", BUNDLE);
        command
    }

    pub fn bubblewrap(&self, command_line: &str) -> Command {
        self.command("bwrap", &format!("{BUBBLEWRAP} {command_line}"))
    }

    pub fn sandbox(&self, mode: Mode, host: &str, command_line: &str) -> Command {
        let rule = if mode == Mode::Intercept { "--secret TOKEN@" } else { "--allow " };
        let grants = if command_line.starts_with(BENCH) { CLIENT_GRANTS } else { "" };
        self.direct(&format!("{SANDBOX} run {rule}{host} {grants} -- {command_line}"))
    }

    pub fn srt(&self, mode: Mode, command_line: &str) -> Result<Command> {
        let mut settings = json!({
            "network": { "allowedDomains": [ORIGIN], "deniedDomains": [] },
            "filesystem": { "denyRead": [], "allowWrite": ["."], "denyWrite": [] },
        });
        if mode == Mode::Intercept {
            settings["network"]["tlsTerminate"] = json!({});
            settings["credentials"] = json!({ "envVars": [{ "name": "TOKEN", "mode": "mask", "injectHosts": [ORIGIN] }] });
        }
        let file = self.home.path().join(format!("srt-{}.json", mode as u8));
        fs::write(&file, settings.to_string())?;
        let mut command =
            self.direct(&format!("{NODE} {SRT} -s {} {command_line}", file.display()));
        command.env("NODE_EXTRA_CA_CERTS", BUNDLE);
        Ok(command)
    }

    /// Codex can only tunnel. Its binary is started directly, without its JavaScript launcher.
    pub fn codex(&self, command_line: &str) -> Result<Command> {
        let settings = format!(
            "default_permissions = 'bench'\nfeatures.network_proxy = true\n\
             [permissions.bench]\nextends = ':workspace'\n\
             [permissions.bench.network]\nenabled = true\nallow_local_binding = true\n\
             domains = {{ '{ORIGIN}' = 'allow' }}\n"
        );
        fs::create_dir_all(self.home.path().join(".codex"))?;
        fs::write(self.home.path().join(".codex/config.toml"), settings)?;
        Ok(self.direct(&format!("/mnt/peers/codex sandbox -- {command_line}")))
    }

    /// nginx gets one worker, as sandbox has one thread for its proxy.
    pub fn nginx(&self) -> Result<Server> {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let settings = format!(
            "load_module /usr/lib/nginx/modules/ngx_stream_module.so;
            daemon off; pid nginx.pid; worker_processes 1; events {{}}
            stream {{ server {{ listen {NGINX_TUNNEL}:443; proxy_pass {ORIGIN}:443; }} }}
            http {{
                access_log access.log; keepalive_requests 1000000; {temporary}
                upstream origin {{ server {ORIGIN}:443; keepalive 64; keepalive_requests 1000000; }}
                server {{
                    listen {NGINX_INTERCEPT}:443 ssl; ssl_protocols TLSv1.3; ssl_ecdh_curve X25519:P-256;
                    ssl_certificate {CERTIFICATE}; ssl_certificate_key {PRIVATE_KEY};
                    location / {{
                        proxy_pass https://origin; proxy_http_version 1.1;
                        proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
                        proxy_set_header Connection ''; proxy_set_header Host {ORIGIN};
                        proxy_set_header Authorization 'Bearer {KEY}';
                        proxy_ssl_protocols TLSv1.3; proxy_ssl_name {ORIGIN}; proxy_ssl_server_name on;
                        proxy_ssl_verify on; proxy_ssl_trusted_certificate {BUNDLE};
                    }}
                }}
            }}"
        );
        fs::write(self.project.join("nginx.conf"), settings)?;
        let mut command = self.command("nginx", "-e stderr -c nginx.conf -p");
        Server::start(command.arg(&self.project), &format!("{NGINX_INTERCEPT}:443"))
    }

    pub fn mitmproxy(&self, mode: Mode) -> Result<Server> {
        let port = mitmproxy_port(mode);
        let mut command = self.command("/mnt/peers/conda/bin/python", "-c");
        command.arg("from mitmproxy.tools.main import mitmdump; mitmdump()");
        command.args(["--listen-host", "127.0.0.1", "-p", port, "--set", "stream_large_bodies=1"]);
        command.args(["--set", &format!("ssl_verify_upstream_trusted_ca={BUNDLE}")]);
        match mode {
            Mode::Tunnel => command.args(["--ignore-hosts", ".*"]),
            Mode::Intercept => {
                command.arg(format!("--modify-headers=/~q/Authorization/Bearer {KEY}"))
            }
        };
        Server::start(command.env("PATH", PATH), &format!("127.0.0.1:{port}"))
    }

    pub fn behind_mitmproxy(&self, mode: Mode, command_line: &str) -> Command {
        let (mut command, url) =
            (self.direct(command_line), format!("http://127.0.0.1:{}", mitmproxy_port(mode)));
        command.envs([("HTTPS_PROXY", &*url), ("TOKEN", "placeholder")]);
        if mode == Mode::Intercept {
            command.env("SSL_CERT_FILE", self.home.path().join(".mitmproxy/mitmproxy-ca-cert.pem"));
        }
        command
    }
}

fn mitmproxy_port(mode: Mode) -> &'static str {
    if mode == Mode::Intercept { "8081" } else { "8080" }
}

impl Server {
    fn start(command: &mut Command, address: &str) -> Result<Self> {
        let mut server = Self(command.stdout(Stdio::null()).spawn()?);
        while TcpStream::connect(address).is_err() {
            ensure!(server.0.try_wait()?.is_none(), "{command:?} has ended");
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
            let _ = self.0.wait();
        }
    }
}
