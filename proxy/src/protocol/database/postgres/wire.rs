//! The messages of PostgreSQL's login that its client library does not read or write.

const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const CANCEL_REQUEST: u32 = 80_877_102;
pub(super) const VERSION_3_0: u32 = 3 << 16;

/// A client's first message, which has a length but no type.
#[derive(Debug, PartialEq)]
pub enum Opening<'a> {
    SslRequest,
    GssRequest,
    Cancel,
    Startup { version: u32, parameters: Vec<(&'a [u8], &'a [u8])> },
}

impl<'a> Opening<'a> {
    /// `body` is what follows the length.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let (code, rest) = body.split_first_chunk()?;
        match u32::from_be_bytes(*code) {
            SSL_REQUEST if rest.is_empty() => Some(Self::SslRequest),
            GSS_REQUEST if rest.is_empty() => Some(Self::GssRequest),
            CANCEL_REQUEST => Some(Self::Cancel),
            version if version >> 16 == 3 => {
                let texts = Vec::from_iter(rest.strip_suffix(b"\0\0")?.split(|&byte| byte == 0));
                let (pairs, []) = texts.as_chunks() else { return None };
                let parameters = Vec::from_iter(pairs.iter().map(|&[name, value]| (name, value)));
                parameters
                    .iter()
                    .all(|(name, _)| !name.is_empty())
                    .then_some(Self::Startup { version, parameters })
            }
            _ => None,
        }
    }
}

/// The first message for the server. Only its last `user` counts, so there must be just one.
pub fn startup(user: &[u8], parameters: &[(&[u8], &[u8])]) -> Vec<u8> {
    let others = parameters.iter().filter(|(name, _)| *name != b"user" && !is_extension(name));
    let mut body = VERSION_3_0.to_be_bytes().to_vec();
    for (name, value) in [(&b"user"[..], user)].iter().chain(others) {
        body.extend([name, &b"\0"[..], value, b"\0"].concat());
    }
    body.push(0);
    with_length(&body)
}

/// True for a parameter that asks for an extension of the protocol.
pub(super) fn is_extension(name: &[u8]) -> bool {
    name.starts_with(b"_pq_.")
}

pub(super) fn ssl_request() -> Vec<u8> {
    with_length(&SSL_REQUEST.to_be_bytes())
}

pub(super) fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub(super) fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind], with_length(body)].concat()
}

/// One of the server's requests during a login.
pub(super) fn authentication(code: u32, data: &[u8]) -> Vec<u8> {
    message(b'R', &[&code.to_be_bytes(), data].concat())
}

pub(super) fn fatal_error(code: &str, text: &str) -> Vec<u8> {
    message(b'E', format!("SFATAL\0VFATAL\0C{code}\0M{text}\0\0").as_bytes())
}

/// One field of an error's body, such as `M` for its message.
pub fn error_field(body: &[u8], kind: u8) -> String {
    let field = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[kind]));
    String::from_utf8_lossy(field.unwrap_or_default()).into()
}

/// From a client's first SCRAM message: the part that is signed, and the client's nonce.
pub fn scram_first(body: &[u8]) -> Option<(&str, &str)> {
    let mechanism_len = body.iter().position(|&byte| byte == 0)?;
    let text = str::from_utf8(body.get(mechanism_len + 5..)?).ok()?;
    let bare = text.splitn(3, ',').nth(2)?;
    Some((bare, bare.split(',').find_map(|part| part.strip_prefix("r="))?))
}

/// From its last one: the part that is signed, and the proof in base64.
pub fn scram_final(body: &[u8]) -> Option<(&str, &str)> {
    str::from_utf8(body).ok()?.rsplit_once(",p=")
}
