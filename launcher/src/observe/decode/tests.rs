//! Decodes made-up calls. Their arguments lie in the test's own memory, and a temporary directory
//! stands in for the sandbox's root.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use libc::*;
use tempfile::TempDir;

use super::*;
use crate::observe::tasks::Task;

const CWD: u64 = AT_FDCWD as u64;

struct Fixture {
    decoder: Decoder,
    /// What the last call has asked of a path.
    on_file: Option<FileCall>,
    _root: TempDir,
}

struct OnlyFile;

impl Interest for OnlyFile {
    fn in_name(&self, name: &OsStr) -> bool {
        name == "file"
    }

    fn in_listings(&self) -> bool {
        false
    }
}

impl Fixture {
    /// The root holds `/work/file`, `/work/link` to that file, and `/up`, a link far above the root.
    fn new(files: FileEvents) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        fs::write(root.path().join("work/file"), "").unwrap();
        symlink("/work/file", root.path().join("work/link")).unwrap();
        symlink("../../../..", root.path().join("up")).unwrap();
        let options = ObserveOptions { processes: true, files };
        let decoder =
            Decoder::new(File::open(&root).unwrap().into(), Pid::this(), 0, options, false);
        Self { decoder, on_file: None, _root: root }
    }

    fn decode(&mut self, number: c_long, given: &[u64]) -> Decoded {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        let mut call = Call::new(Task::of_this_process(), arguments);
        let shape = calls::shape(number, self.decoder.options).unwrap();
        let decoded = self.decoder.operation(shape, &mut call, &OnlyFile);
        self.on_file = call.on_file;
        decoded
    }

    fn describe(&mut self, number: c_long, arguments: &[u64]) -> String {
        match self.decode(number, arguments) {
            Ok(Some(Operation::File { op, target, from })) => {
                let from = from.map(|from| format!(" from {}", from.path.display()));
                format!("{op:?} {}{}", target.path.display(), from.unwrap_or_default())
            }
            Ok(Some(Operation::Bound { port })) => format!("Bound {port}"),
            Ok(Some(_)) => "other".into(),
            Ok(None) => "no event".into(),
            Err(Unreadable) => "unreadable".into(),
        }
    }

    fn open(&mut self, path: &CStr, flags: i32) -> String {
        self.describe(SYS_openat, &[CWD, address(path), flags as u64])
    }

    fn exec(&mut self, path: &CStr, arguments: &[&CStr]) -> Exec {
        let argv: Vec<u64> = arguments.iter().map(|text| address(text)).chain([0]).collect();
        match self.decode(SYS_execve, &[address(path), argv.as_ptr() as u64]) {
            Ok(Some(Operation::Exec(exec))) => exec,
            _ => panic!("no exec was decoded"),
        }
    }
}

fn address(text: &CStr) -> u64 {
    text.as_ptr() as u64
}

#[test]
fn an_open_is_classified_by_its_flags_and_by_what_exists() {
    let mut writes = Fixture::new(FileEvents::Writes);
    assert_eq!(writes.open(c"/work/file", O_WRONLY | O_CREAT), "Write /work/file");
    assert_eq!(writes.open(c"/work/new", O_WRONLY | O_CREAT), "Create /work/new");
    assert_eq!(writes.open(c"/work/file", O_WRONLY | O_CREAT | O_EXCL), "no event");
    assert_eq!(writes.open(c"/work/file", O_RDONLY), "no event");
    assert_eq!(Fixture::new(FileEvents::All).open(c"/work/file", O_RDONLY), "Read /work/file");
}

#[test]
fn links_are_followed_as_the_call_would_and_never_out_of_the_root() {
    let mut fixture = Fixture::new(FileEvents::Writes);
    assert_eq!(fixture.open(c"/work/link", O_WRONLY), "Write /work/file");
    assert_eq!(fixture.open(c"/work/link", O_WRONLY | O_NOFOLLOW), "no event");
    assert_eq!(fixture.open(c"/up/work/./file", O_WRONLY), "Write /work/file");
    assert_eq!(fixture.describe(SYS_unlinkat, &[CWD, address(c"/work/link")]), "Remove /work/link");
}

#[test]
fn a_call_that_is_bound_to_fail_is_no_event() {
    let mut fixture = Fixture::new(FileEvents::Writes);
    let work = address(c"/work");
    assert_eq!(fixture.describe(SYS_mkdirat, &[CWD, work]), "no event");
    assert_eq!(fixture.describe(SYS_unlinkat, &[CWD, work]), "no event");
    assert_eq!(fixture.describe(SYS_unlinkat, &[CWD, work, AT_REMOVEDIR as u64]), "Remove /work");
}

#[test]
fn renames_and_links_name_both_paths() {
    let mut fixture = Fixture::new(FileEvents::Writes);
    let (link, new) = (address(c"/work/link"), address(c"/work/new"));
    let follow = AT_SYMLINK_FOLLOW as u64;
    for (number, arguments, expected) in [
        (SYS_renameat2, [CWD, link, CWD, new, 0], "Rename /work/new from /work/link"),
        (SYS_linkat, [CWD, link, CWD, new, 0], "Link /work/new from /work/link"),
        (SYS_linkat, [CWD, link, CWD, new, follow], "Link /work/new from /work/file"),
        (SYS_symlinkat, [address(c"../x"), CWD, new, 0, 0], "Symlink /work/new from ../x"),
    ] {
        assert_eq!(fixture.describe(number, &arguments), expected);
    }
}

#[test]
fn a_path_that_is_not_utf8_keeps_its_bytes() {
    let arguments = [CWD, address(c"/work/caf\xe9")];
    let decoded = Fixture::new(FileEvents::Writes).decode(SYS_mkdirat, &arguments);
    let Ok(Some(Operation::File { target, .. })) = decoded else { panic!("no file operation") };
    assert_eq!(target.path.as_os_str().as_bytes(), b"/work/caf\xe9");
    assert_eq!(target.entry, Entry::Missing);
}

#[test]
fn a_pointer_to_nothing_is_unreadable() {
    assert_eq!(Fixture::new(FileEvents::Writes).describe(SYS_mkdirat, &[CWD, 8]), "unreadable");
}

#[test]
fn a_program_is_named_as_it_was_called_and_its_file_is_resolved() {
    let exec = Fixture::new(FileEvents::Off).exec(c"/work/link", &[c"link", c"--flag"]);
    assert_eq!(exec.started.name, "link");
    assert_eq!(exec.target.path, Path::new("/work/file"));
    assert_eq!(exec.arguments, ["link", "--flag"]);
    assert!(!exec.truncated);
}

#[test]
fn long_arguments_are_left_out_whole() {
    let long = CString::new("x".repeat(40 << 10)).unwrap();
    let exec = Fixture::new(FileEvents::Off).exec(c"/work/file", &[&long, &long, &long]);
    let lengths: Vec<_> = exec.arguments.iter().map(|argument| argument.len()).collect();
    assert_eq!((lengths, exec.truncated), (vec![40 << 10; 2], true));
}

#[test]
fn only_a_bind_to_an_ip_address_has_a_port() {
    let mut fixture = Fixture::new(FileEvents::Off);
    for (family, expected) in [(AF_INET, "Bound 8080"), (AF_UNIX, "no event")] {
        let sockaddr = [(family as u16).to_ne_bytes(), 8080u16.to_be_bytes()].concat();
        assert_eq!(fixture.describe(SYS_bind, &[3, sockaddr.as_ptr() as u64]), expected);
    }
}

#[test]
fn a_read_is_decoded_only_if_its_name_is_of_interest_or_is_a_link() {
    let mut fixture = Fixture::new(FileEvents::Off);
    let mut read = |path| {
        fixture.open(path, O_RDONLY);
        let FileCall { target, link, .. } = fixture.on_file.take()?;
        Some((target.path, link))
    };
    assert_eq!(read(c"/work/other"), None);
    assert_eq!(read(c"/up/work/file"), Some(("/work/file".into(), None)));
    assert_eq!(read(c"/up/work/link"), Some(("/work/file".into(), Some("/work/link".into()))));
    assert_eq!(read(c"/work/file/"), Some(("".into(), None)));
}
