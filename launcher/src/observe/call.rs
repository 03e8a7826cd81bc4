//! A held system call while it is decoded, and the arguments that lie in its process's memory.

use std::ffi::OsString;

use super::file_call::FileCall;
use super::memory::Memory;
use super::reply::ResultForm;
use super::tasks::Task;

/// Reading a program's arguments stops after this many bytes. Each argument is taken whole or not
/// at all, because redaction would not recognise a key that is cut in two.
const MAX_ARGV_BYTES: usize = 64 << 10;

/// The call that is being decoded.
pub(super) struct Call {
    pub task: Task,
    pub arguments: [u64; 6],
    pub memory: Memory,
    /// Whether the call can block in the kernel once it goes on.
    pub may_block: bool,
    pub form: ResultForm,
    /// What the call asks of a path, once that is decoded.
    pub on_file: Option<FileCall>,
}

/// The arguments of a call could not be read.
pub(super) struct Unreadable;

impl Call {
    pub fn new(task: Task, arguments: [u64; 6]) -> Self {
        let (memory, form) = (Memory::of(task.thread), ResultForm::default());
        Self { task, arguments, memory, may_block: false, form, on_file: None }
    }

    /// The port of the socket address that an argument points to, if that is an IP address.
    pub fn inet_port(&mut self, index: usize) -> Option<u16> {
        let [family_0, family_1, high, low] = self.memory.array(self.arguments[index])?;
        let family = i32::from(u16::from_ne_bytes([family_0, family_1]));
        matches!(family, libc::AF_INET | libc::AF_INET6).then_some(u16::from_be_bytes([high, low]))
    }

    /// Reads the `argv` that an argument points to. The flag is true if its end is missing.
    pub fn argv(&mut self, index: usize) -> (Vec<OsString>, bool) {
        let address = self.arguments[index];
        // The pointers get a reader of their own, so that each reader's cached page stays useful.
        let mut pointers = Memory::of(self.task.thread);
        let (mut argv, mut bytes) = (Vec::new(), 0);
        loop {
            let argument = match pointers.u64_at(address, argv.len()) {
                None if address == 0 => return (argv, false),
                Some(0) => return (argv, false),
                Some(pointer) if bytes < MAX_ARGV_BYTES => self.memory.c_string(pointer),
                _ => None,
            };
            let Some(argument) = argument else { return (argv, true) };
            bytes += argument.len() + size_of::<u64>();
            argv.push(argument);
        }
    }

    /// Whether this `rt_sigaction` installs a handler after which the kernel restarts no call.
    pub fn installs_interrupting_handler(&mut self) -> bool {
        let [handler, flags] = [0, 1].map(|field| self.memory.u64_at(self.arguments[1], field));
        let has_handler = handler.is_some_and(|handler| handler > libc::SIG_IGN as u64);
        // A handler that runs only once, as node's does, is there to end the program.
        let harmless = u64::from((libc::SA_RESTART | libc::SA_RESETHAND) as u32);
        has_handler && flags.is_some_and(|flags| flags & harmless == 0)
    }
}
