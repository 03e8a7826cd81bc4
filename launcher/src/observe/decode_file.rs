//! Works out what a held call on a path asks for, and which event it is worth.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::call::{Call, Unreadable};
use super::calls::{self, FileShape, PathArgument, Removes, StatForm};
use super::file_call::{FileCall, Interest, Request};
use super::notification::{Entry, FileOp, ObservedPath, Operation};
use super::options::FileEvents;
use super::reply::ResultForm;
use super::resolve::{FinalLink, PathResolver};

/// `Ok(None)` is a call that neither the log nor the [`Interest`] needs.
type Decoded = Result<Option<FileCall>, Unreadable>;

/// Decodes one call.
pub(super) struct FileDecoder<'a> {
    pub call: &'a mut Call,
    pub resolver: &'a mut PathResolver,
    pub interest: &'a dyn Interest,
    pub events: FileEvents,
}

/// A path as the call has it.
struct Written {
    dir_fd: i32,
    path: PathBuf,
}

impl FileDecoder<'_> {
    pub fn decode(&mut self, shape: FileShape) -> Decoded {
        let arguments = self.call.arguments;
        match shape {
            FileShape::Open(path) => {
                let written = self.written(path)?;
                self.open(&written, arguments[path.index + 1], arguments[path.index + 2])
            }
            FileShape::OpenHow => self.open_how(),
            #[cfg(target_arch = "x86_64")]
            FileShape::Creat => {
                let flags = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
                let written = self.written(calls::plain(0))?;
                self.open(&written, flags as u64, arguments[1])
            }
            FileShape::Stat(form) => self.stat(form),
            FileShape::Access(path) => {
                let written = self.written(path)?;
                // The mounts give the right answer, except for a name that is to appear removed.
                let is_wanted = self.is_of_interest(&written.path);
                is_wanted
                    .then(|| self.call_on(&written, FinalLink::Follow, Request::Access))
                    .transpose()
            }
            FileShape::List => self.list(),
            FileShape::Truncate(path) => {
                self.change(path, FinalLink::Follow, Request::Truncate(arguments[1] as i64))
            }
            FileShape::Chmod(path) => self.change(path, FinalLink::Follow, Request::SetMode),
            FileShape::Attributes(path) => {
                let own_file = || Ok(Written { dir_fd: arguments[0] as i32, path: PathBuf::new() });
                let written = path.map_or_else(own_file, |path| self.written(path))?;
                self.call_on(&written, FinalLink::Follow, Request::SetAttributes).map(Some)
            }
            FileShape::Mkdir(path) => self.change(path, FinalLink::Keep, Request::MakeDirectory),
            FileShape::Mknod(path) => self.change(path, FinalLink::Keep, Request::MakeNode),
            FileShape::Symlink(path) => {
                let text = self.call.memory.c_string(arguments[0]).ok_or(Unreadable)?;
                self.change(path, FinalLink::Keep, Request::Symlink(text.into()))
            }
            FileShape::Remove(path, removes) => {
                let removes_directory = match removes {
                    Removes::File => false,
                    Removes::Directory => true,
                    Removes::AsFlagged => arguments[2] as i32 & libc::AT_REMOVEDIR != 0,
                };
                let request =
                    if removes_directory { Request::RemoveDirectory } else { Request::Unlink };
                let call = self.change(path, FinalLink::Keep, request)?;
                self.forget_if_directory(call.as_ref().map(|call| call.target.entry));
                Ok(call)
            }
            FileShape::Rename { from, to, has_flags } => {
                let from = self.resolve(from, FinalLink::Keep)?;
                let (moved, flags) = (from.entry, if has_flags { arguments[4] as u32 } else { 0 });
                let call = self.change(to, FinalLink::Keep, Request::Rename { from, flags })?;
                self.forget_if_directory(call.iter().map(|call| call.target.entry).chain([moved]));
                Ok(call)
            }
            FileShape::Link { from, to } => {
                // Only linkat has directory arguments, and with them flags.
                let has_flags = from.directory.is_some() && arguments[4] as i32 != 0;
                let final_link = if has_flags { FinalLink::Follow } else { FinalLink::Keep };
                let from = self.resolve(from, final_link)?;
                self.change(to, FinalLink::Keep, Request::Link(from))
            }
        }
    }

    /// Resolves one of the call's paths.
    pub fn resolve(
        &mut self,
        argument: PathArgument,
        final_link: FinalLink,
    ) -> Result<ObservedPath, Unreadable> {
        let written = self.written(argument)?;
        self.locate(&written, final_link)
    }

    fn open_how(&mut self) -> Decoded {
        let how = self.call.arguments[2];
        let [flags, mode, resolve] = [0, 1, 2].map(|field| self.call.memory.u64_at(how, field));
        let ((mut flags, mode), resolve) = flags.zip(mode).zip(resolve).ok_or(Unreadable)?;
        let mut written = self.written(calls::at(0))?;
        if resolve & libc::RESOLVE_NO_SYMLINKS != 0 {
            flags |= libc::O_NOFOLLOW as u64;
        }
        if resolve & libc::RESOLVE_IN_ROOT != 0
            && let Ok(relative) = written.path.strip_prefix("/")
        {
            written.path = relative.into();
        }
        self.open(&written, flags, mode)
    }

    fn open(&mut self, written: &Written, flags: u64, mode: u64) -> Decoded {
        let flags = OFlag::from_bits_retain(flags as i32);
        if flags.contains(OFlag::O_TMPFILE) {
            return Ok(None);
        }
        let keeps_link =
            flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) || flags.contains(OFlag::O_NOFOLLOW);
        let final_link = if keeps_link { FinalLink::Keep } else { FinalLink::Follow };
        let request = Request::Open { flags, mode: mode as u32 };
        // Opening a named pipe can block, which matters to a program that signals can interrupt.
        let needs_entry = request.changes()
            || self.events == FileEvents::All
            || self.call.task.process.program.has_interrupting_handler();
        let call = match needs_entry {
            true => Some(self.call_on(written, final_link, request)?),
            false => self.look(written, final_link, request)?,
        };
        self.call.may_block = call.as_ref().is_some_and(|call| call.target.entry == Entry::Pipe);
        self.call.form = ResultForm::Descriptor { close_on_exec: flags.contains(OFlag::O_CLOEXEC) };
        Ok(call)
    }

    fn stat(&mut self, form: StatForm) -> Decoded {
        let arguments = self.call.arguments;
        let (path, flags, result) = match form {
            StatForm::At => (calls::at(0), arguments[3] as i32, ResultForm::Stat(arguments[2])),
            StatForm::Extended => {
                let result = ResultForm::Statx { address: arguments[4], mask: arguments[3] as u32 };
                (calls::at(0), arguments[2] as i32, result)
            }
            StatForm::Plain { flags } => (calls::plain(0), flags, ResultForm::Stat(arguments[1])),
        };
        let keeps_link = flags & libc::AT_SYMLINK_NOFOLLOW != 0;
        let final_link = if keeps_link { FinalLink::Keep } else { FinalLink::Follow };
        self.call.form = result;
        let written = self.written(path)?;
        self.look(&written, final_link, Request::Stat)
    }

    fn list(&mut self) -> Decoded {
        if !self.interest.in_listings() {
            return Ok(None);
        }
        let [fd, address, len, ..] = self.call.arguments;
        let (process, fd, len) = (self.call.task.host_pid, fd as i32, len as u32 as usize);
        self.call.form = ResultForm::Entries { process, fd, address, len };
        let path = self.call.task.path_of(fd);
        let target = path.map(|path| ObservedPath { path, entry: Entry::Directory });
        Ok(target.map(|target| self.file_call(Request::List, target, None)))
    }

    /// Decodes a call that changes nothing. For most of these, the path's last name settles it.
    fn look(&mut self, written: &Written, final_link: FinalLink, request: Request) -> Decoded {
        let Written { dir_fd, path } = written;
        let is_wanted = self.is_of_interest(path)
            || final_link == FinalLink::Follow
                && self.resolver.may_end_in_link(&self.call.task, *dir_fd, path);
        is_wanted.then(|| self.call_on(written, final_link, request)).transpose()
    }

    fn change(&mut self, path: PathArgument, final_link: FinalLink, request: Request) -> Decoded {
        let written = self.written(path)?;
        self.call_on(&written, final_link, request).map(Some)
    }

    fn call_on(
        &mut self,
        written: &Written,
        final_link: FinalLink,
        request: Request,
    ) -> Result<FileCall, Unreadable> {
        let mut target = self.locate(written, FinalLink::Keep)?;
        let mut link = None;
        if target.entry == Entry::Link && final_link == FinalLink::Follow {
            let resolved = self.resolver.follow(&self.call.task, &target.path);
            link = Some(std::mem::replace(&mut target, resolved).path);
        }
        // The kernel refuses `file/` and `file/.`, which `Path` takes for `file`.
        let bytes = written.path.as_os_str().as_encoded_bytes();
        let needs_file = target.entry == Entry::Missing
            && matches!(request, Request::Open { .. })
            && request.changes();
        if (needs_file || matches!(target.entry, Entry::File { .. }))
            && (bytes.ends_with(b"/") || bytes.ends_with(b"/."))
        {
            target = ObservedPath { path: PathBuf::new(), entry: Entry::Unreachable };
        }
        Ok(self.file_call(request, target, link))
    }

    fn file_call(&self, request: Request, target: ObservedPath, link: Option<PathBuf>) -> FileCall {
        let task = &self.call.task;
        FileCall {
            request,
            target,
            link,
            program: task.process.program.clone(),
            thread: task.thread,
        }
    }

    fn is_of_interest(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.interest.in_name(name))
    }

    fn written(&mut self, argument: PathArgument) -> Result<Written, Unreadable> {
        let arguments = &self.call.arguments;
        let dir_fd = argument.directory.map_or(libc::AT_FDCWD, |index| arguments[index] as i32);
        let path = match arguments[argument.index] {
            0 => OsString::new(),
            address => self.call.memory.c_string(address).ok_or(Unreadable)?,
        };
        Ok(Written { dir_fd, path: path.into() })
    }

    fn locate(
        &mut self,
        Written { dir_fd, path }: &Written,
        final_link: FinalLink,
    ) -> Result<ObservedPath, Unreadable> {
        let (task, len) = (&self.call.task, path.as_os_str().len());
        if len >= libc::PATH_MAX as usize || len == 0 && *dir_fd < 0 {
            return Ok(ObservedPath { path: PathBuf::new(), entry: Entry::Unreachable });
        }
        // The supervisor may act on this path, so a directory that has moved must not mislead it.
        if self.is_of_interest(path) {
            self.resolver.clear_cache();
        }
        if len > 0 {
            return self.resolver.resolve(task, *dir_fd, path, final_link).ok_or(Unreadable);
        }
        // With AT_EMPTY_PATH, an empty path means the descriptor's own file.
        let path = task.path_of(*dir_fd).ok_or(Unreadable)?;
        match self.resolver.resolve(task, *dir_fd, &path, FinalLink::Keep) {
            Some(named) if named.entry.exists() => Ok(named),
            _ => Ok(ObservedPath { path, entry: Entry::Unnamed }),
        }
    }

    /// The resolver's cache goes stale when a directory, or a link to one, is removed or moved.
    fn forget_if_directory(&mut self, entries: impl IntoIterator<Item = Entry>) {
        if entries.into_iter().any(|entry| matches!(entry, Entry::Directory | Entry::Link)) {
            self.resolver.clear_cache();
        }
    }
}

/// Describes a call for the log. Returns `None` if it is not worth an event, as when it is bound
/// to fail.
pub(super) fn operation(call: &FileCall, events: FileEvents) -> Option<Operation> {
    let entry = call.target.entry;
    let if_new = |op| (!entry.exists()).then_some(op);
    let (op, from) = match &call.request {
        _ if events == FileEvents::Off => return None,
        Request::Stat | Request::Access | Request::List => return None,
        Request::SetMode | Request::SetAttributes => return None,
        Request::Open { flags, .. } => (open_op(*flags, entry, events)?, None),
        Request::Truncate(_) => (FileOp::Write, None),
        Request::MakeDirectory => (if_new(FileOp::Mkdir)?, None),
        Request::MakeNode => (if_new(FileOp::Create)?, None),
        Request::Symlink(text) => {
            let from = ObservedPath { path: text.clone(), entry: Entry::Unnamed };
            (if_new(FileOp::Symlink)?, Some(from))
        }
        Request::Link(from) => (if_new(FileOp::Link)?, Some(from.clone())),
        Request::Unlink if entry == Entry::Directory => return None,
        Request::RemoveDirectory if entry.exists() && entry != Entry::Directory => return None,
        Request::Unlink | Request::RemoveDirectory => (FileOp::Remove, None),
        Request::Rename { flags, .. } if flags & libc::RENAME_NOREPLACE != 0 && entry.exists() => {
            return None;
        }
        Request::Rename { from, .. } => (FileOp::Rename, Some(from.clone())),
    };
    Some(Operation::File { op, target: call.target.clone(), from })
}

fn open_op(flags: OFlag, entry: Entry, events: FileEvents) -> Option<FileOp> {
    let writes = flags.bits() & calls::WRITE_FLAGS & !libc::O_CREAT != 0;
    match entry {
        _ if flags.contains(OFlag::O_PATH) => None,
        Entry::Missing | Entry::Unreachable if flags.contains(OFlag::O_CREAT) => {
            Some(FileOp::Create)
        }
        _ if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) => None,
        Entry::Pipe | Entry::Link | Entry::Special | Entry::Unnamed => None,
        Entry::Directory if writes => None,
        _ if writes => Some(FileOp::Write),
        _ => (events == FileEvents::All).then_some(FileOp::Read),
    }
}
