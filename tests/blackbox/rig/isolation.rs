//! Runs a test again in new namespaces, and enforces its time limit.
//!
//! The test runner is multi-threaded, so it cannot enter a user namespace itself. Each test
//! therefore starts the test binary a second time, under `unshare`, with only that test selected.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};

use super::Output;

/// Set only in the second process. It holds the uid of whoever started the tests.
const STARTED_BY_VARIABLE: &str = "RIG_STARTED_BY";
/// A whole number that multiplies every time limit, for a slow or emulated machine.
const TIME_FACTOR_VARIABLE: &str = "TEST_TIME_FACTOR";
/// The second process prints this last. A successful exit alone could mean that it ran no test.
const DONE: &str = "the test ran to its end";
/// How much of the transcript a failed test shows.
const MAX_TRANSCRIPT_BYTES: usize = 6000;
/// How long the processes of a killed test may take to close their output.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Who started the tests. That decides how the rig can become an ordinary user.
#[derive(Clone, Copy, PartialEq)]
pub enum StartedBy {
    Root,
    OrdinaryUser,
}

/// Calls `body` as uid 0 in new network, mount and PID namespaces. Call it once in a test, on the
/// test's own thread.
///
/// Panics if `body` panics, or has not returned within `time_limit`. Either way, every process
/// that `body` started ends with the PID namespace.
pub fn isolate(time_limit: Duration, body: impl FnOnce(StartedBy)) {
    match env::var(STARTED_BY_VARIABLE).as_deref() {
        Ok("0") => body(StartedBy::Root),
        Ok(_) => body(StartedBy::OrdinaryUser),
        Err(_) => return supervise(time_limit * time_factor()),
    }
    println!("{DONE}");
}

fn time_factor() -> u32 {
    let Ok(text) = env::var(TIME_FACTOR_VARIABLE) else { return 1 };
    let factor = text.parse().ok().filter(|factor| *factor > 0);
    factor.unwrap_or_else(|| panic!("{TIME_FACTOR_VARIABLE} must be a whole number above 0"))
}

/// Starts the second process, and fails the test unless that process succeeds in time.
fn supervise(time_limit: Duration) {
    let child = rerun_command().spawn().expect("the rig needs setpriv and unshare, of util-linux");
    let unshare_pid = Pid::from_raw(child.id().try_into().unwrap());
    let (sender, finished) = mpsc::channel();
    thread::spawn(move || sender.send(Output::from(child.wait_with_output().unwrap())));

    if let Ok(output) = finished.recv_timeout(time_limit) {
        assert!(output.status == 0 && output.stdout.contains(DONE), "{}", report(&output));
        return;
    }
    // This kills pid 1 of the test's namespace too, and the kernel then kills all the others.
    let _ = kill(unshare_pid, Signal::SIGKILL);
    let details = match finished.recv_timeout(KILL_TIMEOUT) {
        Ok(output) => report(&output),
        Err(_) => "Its output is lost, as one of its processes is stuck in the kernel.".into(),
    };
    panic!(
        "The test passed its time limit of {time_limit:?}, so its processes were killed. \
         On a slow machine, set {TIME_FACTOR_VARIABLE}=3 to triple every limit.\n{details}"
    );
}

/// The command that runs only the calling test, in new namespaces.
fn rerun_command() -> Command {
    // If the test runner is killed, nothing enforces the time limit, so the test must die with it.
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare"]);
    if !Uid::effective().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays as pid 1, to reap orphans.
    command.args(["sh", "-c", r#""$@"; exit"#, "sh"]).arg(env::current_exe().unwrap());
    // The test runner names each thread after its test.
    command.args([
        "--include-ignored",
        "--nocapture",
        "--exact",
        thread::current().name().unwrap(),
    ]);
    command.env(STARTED_BY_VARIABLE, Uid::effective().to_string());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The end of the transcript that [`Output::record`] wrote, and then the panic message, if any.
fn report(Output { stdout, stderr, .. }: &Output) -> String {
    let start = stdout.ceil_char_boundary(stdout.len().saturating_sub(MAX_TRANSCRIPT_BYTES));
    format!("The test's last scripts, with their output:\n{}\n{stderr}", &stdout[start..])
}

mod tests {
    use std::time::{Duration, Instant};
    use std::{fs, panic, thread};

    use crate::assert_has;
    use crate::rig::with_rig_within;

    /// Whether any process on this machine has `text` in its command line.
    fn is_running(text: &str) -> bool {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut commands = processes.flat_map(|process| fs::read(process.path().join("cmdline")));
        commands.any(|command| String::from_utf8_lossy(&command).contains(text))
    }

    #[test]
    fn a_test_that_hangs_fails_with_its_output_and_leaves_no_process() {
        // The daemon's argument is unique to this run. The script never ends.
        let script = "marker=$(date +999.%s%N); setsid sleep $marker &
            echo marker $((6 * 7)): $marker >&2; sleep 999";
        let hang_for = |seconds| {
            let hang = || with_rig_within(Duration::from_secs(seconds), |rig| drop(rig.sh(script)));
            *panic::catch_unwind(hang).unwrap_err().downcast::<String>().unwrap()
        };
        // On a busy machine, a short limit can pass before the script has started.
        let message =
            [1, 5, 25].into_iter().map(hang_for).find(|text| text.contains("marker 42: "));
        let message = message.expect("the message has the script's output");
        assert_has!(message, "passed its time limit of");
        assert_has!(message, script);

        let marker = message.split_once("marker 42: ").unwrap().1.lines().next().unwrap();
        let deadline = Instant::now() + Duration::from_secs(30);
        while is_running(marker) {
            assert!(Instant::now() < deadline, "the daemon has outlived its test");
            thread::sleep(Duration::from_millis(10));
        }
    }
}
