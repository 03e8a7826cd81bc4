//! Netlink messages and attributes.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

pub const CREATE: u16 = libc::NLM_F_CREATE as u16;
pub const APPEND: u16 = libc::NLM_F_APPEND as u16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;

/// A run of attributes.
#[derive(Default)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    /// Netfilter's numbers are big-endian.
    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NESTED, &inner.0)
    }
}

pub fn attributes() -> Attributes {
    Attributes::default()
}

pub fn message(kind: u16, flags: u16, header: &[u8], attributes: Attributes) -> Vec<u8> {
    let length = (16 + header.len() + attributes.0.len()) as u32;
    let flags = flags | libc::NLM_F_REQUEST as u16;
    let (length, kind, flags) = (length.to_ne_bytes(), kind.to_ne_bytes(), flags.to_ne_bytes());
    [&length[..], &kind, &flags, &[0; 8], header, &attributes.0].concat()
}

/// The header of every netfilter message.
pub fn netfilter_header(family: i32, resource: u16) -> [u8; 4] {
    let [high, low] = resource.to_be_bytes();
    [family as u8, 0, high, low]
}

pub fn open(protocol: SockProtocol) -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)
}

/// Sends messages, and returns the bodies of the answers. The kernel has done all its work when
/// the send returns, so silence is success.
pub fn request(socket: &OwnedFd, messages: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    socket::send(socket.as_raw_fd(), messages, MsgFlags::empty())?;
    let mut answers = Ok(Vec::new());
    while let Some(batch) = receive(socket)? {
        for (kind, body) in batch {
            match (&mut answers, body.first_chunk()) {
                (Ok(_), Some(&code)) if i32::from(kind) == libc::NLMSG_ERROR => {
                    answers = Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(code)));
                }
                (Ok(answers), _) => answers.push(body),
                (Err(_), _) => {}
            }
        }
    }
    answers
}

/// A message's kind and body.
pub type Received = (u16, Vec<u8>);

/// The messages in the next datagram, if one is waiting.
pub fn receive(socket: &OwnedFd) -> nix::Result<Option<Vec<Received>>> {
    let mut buffer = [0; 16384];
    let mut rest = match socket::recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
        Err(Errno::EAGAIN) => return Ok(None),
        length => &buffer[..length?],
    };
    let mut messages = Vec::new();
    while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
        let length = u32::from_ne_bytes([a, b, c, d]) as usize;
        let Some(body) = rest.get(16..length) else { break };
        messages.push((u16::from_ne_bytes([e, f]), body.to_vec()));
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(Some(messages))
}

/// The value of the first attribute of a kind.
pub fn find(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & !NESTED == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
