//! Encodes, sends and parses netlink messages, by which the kernel's network is configured.
//!
//! A message is a `struct nlmsghdr`, a fixed header that depends on the message's type, and a list of
//! attributes. An attribute is its length, its type and its value, padded to four bytes.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

pub(crate) const CREATE: u16 = libc::NLM_F_CREATE as u16;
pub(crate) const APPEND: u16 = libc::NLM_F_APPEND as u16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;

const MESSAGE_HEADER_LEN: usize = 16;
const ATTRIBUTE_HEADER_LEN: usize = 4;
const NETFILTER_HEADER_LEN: usize = 4;
const ALIGNMENT: usize = 4;

/// An encoded list of attributes. Each method appends an attribute of the type `kind`.
pub(crate) struct Attributes(Vec<u8>);

/// A message from the kernel.
pub(crate) struct Message {
    pub kind: u16,
    /// All that follows the `struct nlmsghdr`.
    pub body: Vec<u8>,
}

/// Starts an empty list of attributes.
pub(crate) fn attributes() -> Attributes {
    Attributes(Vec::new())
}

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((ATTRIBUTE_HEADER_LEN as u16 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(ALIGNMENT), 0);
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    /// Appends a big-endian number, as netfilter expects.
    pub fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NESTED, &inner.0)
    }
}

impl Message {
    /// The value of an attribute of a netfilter message.
    pub fn netfilter_attribute(&self, kind: u16) -> Option<&[u8]> {
        find(self.body.get(NETFILTER_HEADER_LEN..)?, kind)
    }
}

/// Encodes a request. Its sequence number and port ID are 0.
pub(crate) fn message(kind: u16, flags: u16, header: &[u8], attributes: Attributes) -> Vec<u8> {
    let length = (MESSAGE_HEADER_LEN + header.len() + attributes.0.len()) as u32;
    let flags = flags | libc::NLM_F_REQUEST as u16;
    let (length, kind, flags) = (length.to_ne_bytes(), kind.to_ne_bytes(), flags.to_ne_bytes());
    [&length[..], &kind, &flags, &[0; 8], header, &attributes.0].concat()
}

/// Encodes the `struct nfgenmsg` that starts the body of every netfilter message.
pub(crate) fn netfilter_header(family: i32, resource: u16) -> [u8; NETFILTER_HEADER_LEN] {
    let [high, low] = resource.to_be_bytes();
    [family as u8, 0, high, low]
}

/// Opens a non-blocking netlink socket.
pub(crate) fn open(protocol: SockProtocol) -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)
}

/// Sends `messages`, and returns the kernel's answers or its first error.
///
/// The kernel has done all its work when the send returns, so no answer means success.
pub(crate) fn request(socket: &OwnedFd, messages: &[u8]) -> io::Result<Vec<Message>> {
    socket::send(socket.as_raw_fd(), messages, MsgFlags::empty())?;
    // Read everything, so that no answer is left over for the next request.
    let mut answers = Vec::new();
    while let Some(batch) = receive(socket)? {
        answers.extend(batch);
    }
    let errors = answers.iter().filter(|answer| i32::from(answer.kind) == libc::NLMSG_ERROR);
    match errors.filter_map(|error| error.body.first_chunk()).next() {
        Some(&code) => Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(code))),
        None => Ok(answers),
    }
}

/// Returns the messages in the next datagram, if a datagram is waiting.
pub(crate) fn receive(socket: &OwnedFd) -> nix::Result<Option<Vec<Message>>> {
    let mut buffer = [0; 16384];
    match socket::recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
        Err(Errno::EAGAIN) => Ok(None),
        length => Ok(Some(parse(&buffer[..length?]))),
    }
}

/// Splits a datagram into its messages, up to the first that is incomplete.
pub(crate) fn parse(mut datagram: &[u8]) -> Vec<Message> {
    let mut messages = Vec::new();
    while let Some(&[l0, l1, l2, l3, k0, k1]) = datagram.first_chunk() {
        let length = u32::from_ne_bytes([l0, l1, l2, l3]) as usize;
        let Some(body) = datagram.get(MESSAGE_HEADER_LEN..length) else { break };
        messages.push(Message { kind: u16::from_ne_bytes([k0, k1]), body: body.to_vec() });
        datagram = datagram.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    }
    messages
}

/// Returns the value of the first attribute of the type `kind`.
pub(crate) fn find(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let &[l0, l1, k0, k1] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = attributes.get(ATTRIBUTE_HEADER_LEN..length)?;
        if u16::from_ne_bytes([k0, k1]) & !NESTED == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(ALIGNMENT)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_padded_and_found_again() {
        let list = attributes().text(1, "lo").nested(2, attributes().number(3, 0x0102)).0;
        assert_eq!(list, [7, 0, 1, 0, b'l', b'o', 0, 0, 12, 0, 2, 0x80, 8, 0, 3, 0, 0, 0, 1, 2]);
        assert_eq!(find(&list, 1), Some(&b"lo\0"[..]));
        assert_eq!(find(find(&list, 2).unwrap(), 3), Some(&[0, 0, 1, 2][..]));
        assert_eq!(find(&list, 3), None);
    }

    #[test]
    fn parsing_stops_at_a_length_that_cannot_be_right() {
        let whole = message(7, 0, b"head", attributes());
        let messages = parse(&[&whole[..], &whole[..whole.len() - 1]].concat());
        assert_eq!(messages.len(), 1);
        assert_eq!((messages[0].kind, &messages[0].body[..]), (7, &b"head"[..]));
        assert_eq!(find(&[0, 0, 1, 0, 0, 0, 0, 0], 2), None);
    }
}
