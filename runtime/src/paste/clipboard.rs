//! Reads an image from the user's clipboard, with `wl-paste` or `xclip`. It never reads text.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use approvals::RunContext;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use policy::host_command;

use super::image::{Image, MAX_MEGABYTES, Refusal, TYPES};

/// How long the clipboard's owner may take to list its types. The user's keys wait meanwhile.
const LIST_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long it may then take to send an image.
const IMAGE_TIMEOUT: Duration = Duration::from_secs(5);

/// A program that reads one kind of display's clipboard.
struct Reader {
    /// The variable that is set if there is such a display.
    variable: &'static str,
    program: &'static str,
    package: &'static str,
    list_types: &'static [&'static str],
    /// The type comes after these arguments.
    read_type: &'static [&'static str],
}

const READERS: [Reader; 2] = [
    Reader {
        variable: "WAYLAND_DISPLAY",
        program: "wl-paste",
        package: "wl-clipboard",
        list_types: &["--list-types"],
        read_type: &["--no-newline", "--type"],
    },
    Reader {
        variable: "DISPLAY",
        program: "xclip",
        package: "xclip",
        list_types: &["-selection", "clipboard", "-o", "-t", "TARGETS"],
        read_type: &["-selection", "clipboard", "-o", "-t"],
    },
];

/// `None` if there is no display, or its clipboard lists no image in time.
pub fn read(context: &RunContext) -> Result<Option<Image>, Refusal> {
    let mut missing = None;
    let has_display =
        |reader: &&Reader| std::env::var_os(reader.variable).is_some_and(|name| !name.is_empty());
    for reader in READERS.iter().filter(has_display) {
        let RunContext { project, writable, .. } = context;
        let command = || host_command::command(project, writable, reader.program.as_ref(), &[]);
        let (Ok(mut list), Ok(mut fetch)) = (command(), command()) else {
            missing.get_or_insert(reader.package);
            continue;
        };
        let offered = match output_of(list.args(reader.list_types), LIST_TIMEOUT) {
            Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(None),
            offered => offered?,
        };
        let offered = String::from_utf8_lossy(&offered);
        let Some(kind) = TYPES.iter().find(|kind| offered.lines().any(|line| line == **kind))
        else {
            let has_other_image = offered.lines().any(|line| line.starts_with("image/"));
            return if has_other_image { Err(Refusal::NotAnImage) } else { Ok(None) };
        };
        return Image::new(output_of(fetch.args(reader.read_type).arg(kind), IMAGE_TIMEOUT)?)
            .map(Some);
    }
    missing.map_or(Ok(None), |package| Err(Refusal::NoProgram(package)))
}

/// Both programs fail with no output if the clipboard is empty, so their status is not looked at.
fn output_of(command: &mut Command, timeout: Duration) -> io::Result<Vec<u8>> {
    launcher::detach(command);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let output =
        child.stdout.take().map_or(Ok(Vec::new()), |pipe| read_within_limits(pipe, timeout));
    let _ = child.kill();
    let _ = child.wait();
    output
}

fn read_within_limits(mut pipe: ChildStdout, timeout: Duration) -> io::Result<Vec<u8>> {
    let (deadline, mut bytes, mut buffer) =
        (Instant::now() + timeout, Vec::new(), vec![0; 1 << 16]);
    while bytes.len() as u64 <= MAX_MEGABYTES << 20 {
        let left = deadline.saturating_duration_since(Instant::now());
        let left = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], left) {
            Ok(0) => {
                return Err(io::Error::new(ErrorKind::TimedOut, "the clipboard does not answer"));
            }
            Err(Errno::EINTR) => continue,
            other => other?,
        };
        match pipe.read(&mut buffer)? {
            0 => return Ok(bytes),
            length => bytes.extend(&buffer[..length]),
        }
    }
    Err(io::Error::other(format!("it is larger than {MAX_MEGABYTES} MB")))
}
