//! The messages of the SSH agent protocol, and the texts that it is asked to sign.

pub(super) const FAILURE: u8 = 5;
pub(super) const SUCCESS: u8 = 6;
const LIST: u8 = 11;
const IDENTITIES: u8 = 12;
const SIGN: u8 = 13;
pub(super) const SIGNATURE: u8 = 14;
const EXTENSION: u8 = 27;
const USERAUTH_REQUEST: u8 = 50;

#[derive(Debug, PartialEq)]
pub enum Request<'a> {
    List,
    Sign {
        key: &'a [u8],
        data: &'a [u8],
    },
    Bind {
        host_key: &'a [u8],
        session: &'a [u8],
        signature: &'a [u8],
        is_forwarding: bool,
    },
    /// Clients try extensions, and go on without them.
    OtherExtension,
    /// Adding, removing or locking keys.
    Other,
}

/// What a signature would be for.
#[derive(Debug, PartialEq)]
pub enum Signed<'a> {
    /// A login within the SSH session that has this ID.
    Login { session: &'a [u8], user: &'a [u8], key: &'a [u8] },
    /// A text that `ssh-keygen -Y sign` has hashed. git's namespace is `git`.
    Text { namespace: &'a [u8] },
}

struct Reader<'a>(&'a [u8]);

impl<'a> Request<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(message);
        let request = match reader.byte()? {
            LIST => Self::List,
            SIGN => {
                let (key, data, _flags) = (reader.string()?, reader.string()?, reader.number()?);
                Self::Sign { key, data }
            }
            EXTENSION if reader.string()? == b"session-bind@openssh.com" => Self::Bind {
                host_key: reader.string()?,
                session: reader.string()?,
                signature: reader.string()?,
                is_forwarding: reader.byte()? != 0,
            },
            EXTENSION => return Some(Self::OtherExtension),
            _ => return Some(Self::Other),
        };
        reader.0.is_empty().then_some(request)
    }
}

impl<'a> Signed<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        if let Some(rest) = data.strip_prefix(b"SSHSIG") {
            let mut reader = Reader(rest);
            let (namespace, _reserved, _algorithm, _hash) =
                (reader.string()?, reader.string()?, reader.string()?, reader.string()?);
            return reader.0.is_empty().then_some(Self::Text { namespace });
        }
        let mut reader = Reader(data);
        let (session, kind, user) = (reader.string()?, reader.byte()?, reader.string()?);
        let (service, method, _has_signature) =
            (reader.string()?, reader.string()?, reader.byte()?);
        let (_algorithm, key) = (reader.string()?, reader.string()?);
        match method {
            b"publickey" => {}
            b"publickey-hostbound-v00@openssh.com" => drop(reader.string()?),
            _ => return None,
        }
        let is_login =
            kind == USERAUTH_REQUEST && service == b"ssh-connection" && reader.0.is_empty();
        is_login.then_some(Self::Login { session, user, key })
    }
}

/// The agent's list of keys, with only those that `is_listed`.
pub fn filter_identities(answer: &[u8], is_listed: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let mut reader = Reader(answer.strip_prefix(&[IDENTITIES])?);
    let (mut count, mut kept) = (0_u32, Vec::new());
    for _ in 0..reader.number()? {
        let start = reader.0;
        let (key, _comment) = (reader.string()?, reader.string()?);
        if is_listed(key) {
            kept.extend(&start[..start.len() - reader.0.len()]);
            count += 1;
        }
    }
    Some([&[IDENTITIES][..], &count.to_be_bytes(), &kept].concat())
}

impl<'a> Reader<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.0.split_off(..length as usize)
    }
}
