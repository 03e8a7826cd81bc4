//! The server's greeting and the client's answer. Fields that the proxy does not know stay as they are.

const CONNECT_WITH_DB: u32 = 1 << 3;
const PROTOCOL_41: u32 = 1 << 9;
const SSL: u32 = 1 << 11;
const SECURE_CONNECTION: u32 = 1 << 15;
const PLUGIN_AUTH: u32 = 1 << 19;
const LONG_AUTH_DATA: u32 = 1 << 21;
const QUERY_ATTRIBUTES: u32 = 1 << 27;
/// Compression with zlib or zstd, which would hide commands from the filter, and a second factor.
const NOT_OFFERED: u32 = 1 << 5 | 1 << 26 | 1 << 28;
/// The length of the fields that start a client's answer, and that are all of its request for TLS.
const FIXED_LEN: usize = 32;

#[derive(Debug)]
pub struct Greeting {
    /// For the client: the greeting without the capabilities that are not offered.
    pub payload: Vec<u8>,
    pub nonce: Vec<u8>,
    pub plugin: Vec<u8>,
    pub has_tls: bool,
    pub has_query_attributes: bool,
}

/// The client's answer to the greeting.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    capabilities: u32,
    /// The largest packet, the character set, and MariaDB's own capabilities.
    settings: Vec<u8>,
    pub user: Vec<u8>,
    pub proof: Vec<u8>,
    database: Option<Vec<u8>>,
    /// It is empty if the client has no plugins.
    pub plugin: Vec<u8>,
    /// The connection's attributes.
    rest: Vec<u8>,
}

impl Greeting {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let mut rest = payload.strip_prefix(&[10])?;
        take_text(&mut rest)?;
        let start = payload.len() - rest.len();
        // The connection's ID, the nonce's start, a filler, capabilities, the character set, the status,
        // more capabilities, the nonce's length, and reserved bytes.
        let fields = rest.split_off(..31)?;
        let capabilities = u32::from_le_bytes([fields[13], fields[14], fields[18], fields[19]]);
        let second = rest.split_off(..usize::from(fields[20]).max(21) - 8)?;
        let mut payload = payload.to_vec();
        for (index, byte) in
            [13, 14, 18, 19].into_iter().zip((capabilities & !NOT_OFFERED).to_le_bytes())
        {
            payload[start + index] = byte;
        }
        Some(Self {
            payload,
            nonce: [&fields[4..12], &second[..12]].concat(),
            plugin: rest.split(|&byte| byte == 0).next()?.into(),
            has_tls: capabilities & SSL != 0,
            has_query_attributes: capabilities & QUERY_ATTRIBUTES != 0,
        })
    }
}

impl Answer {
    pub(super) fn is_tls_request(payload: &[u8]) -> bool {
        payload.len() == FIXED_LEN
            && payload.first_chunk().is_some_and(|bytes| u32::from_le_bytes(*bytes) & SSL != 0)
    }

    pub fn parse(mut payload: &[u8]) -> Option<Self> {
        let rest = &mut payload;
        let (capabilities, settings) = rest.split_off(..FIXED_LEN)?.split_first_chunk()?;
        let capabilities = u32::from_le_bytes(*capabilities);
        let has = |capability| capabilities & capability != 0;
        if !has(PROTOCOL_41) || !has(SECURE_CONNECTION | LONG_AUTH_DATA) {
            return None;
        }
        let user = take_text(rest)?;
        let length = match *rest.split_off_first()? {
            0xfc if has(LONG_AUTH_DATA) => {
                u16::from_le_bytes(rest.split_off(..2)?.try_into().ok()?).into()
            }
            0xfb.. if has(LONG_AUTH_DATA) => return None,
            length => usize::from(length),
        };
        let proof = rest.split_off(..length)?.into();
        let database = has(CONNECT_WITH_DB).then(|| take_text(rest).unwrap_or_default());
        let plugin = has(PLUGIN_AUTH).then(|| take_text(rest)).flatten().unwrap_or_default();
        Some(Self {
            capabilities,
            settings: settings.into(),
            user,
            proof,
            database,
            plugin,
            rest: rest.to_vec(),
        })
    }

    pub(super) fn has_query_attributes(&self) -> bool {
        self.capabilities & QUERY_ATTRIBUTES != 0
    }

    pub(super) fn can_switch_plugin(&self) -> bool {
        self.capabilities & PLUGIN_AUTH != 0
    }

    /// The fields that start the answer. With `uses_tls`, they are also the request for TLS.
    pub(super) fn start(&self, uses_tls: bool) -> Vec<u8> {
        let tls = if uses_tls { SSL } else { 0 };
        let capabilities =
            self.capabilities & !(NOT_OFFERED | SSL) | PLUGIN_AUTH | SECURE_CONNECTION | tls;
        [&capabilities.to_le_bytes()[..], &self.settings].concat()
    }

    /// The proof must be shorter than 251 bytes.
    pub fn encode(&self, uses_tls: bool) -> Vec<u8> {
        let text = |bytes: &[u8]| [bytes, b"\0"].concat();
        let database = self.database.as_deref().map(text).unwrap_or_default();
        let proof = [&[self.proof.len() as u8][..], &self.proof].concat();
        [
            self.start(uses_tls),
            text(&self.user),
            proof,
            database,
            text(&self.plugin),
            self.rest.clone(),
        ]
        .concat()
    }
}

pub(super) fn packet(number: u8, payload: &[u8]) -> Vec<u8> {
    let [low, middle, high, _] = (payload.len() as u32).to_le_bytes();
    [&[low, middle, high, number], payload].concat()
}

/// An error in place of the greeting has no SQL state.
pub(super) fn error(code: u16, state: Option<&str>, text: &str) -> Vec<u8> {
    let state = state.map(|state| format!("#{state}")).unwrap_or_default();
    [&[0xff][..], &code.to_le_bytes(), state.as_bytes(), text.as_bytes()].concat()
}

/// The code and the message of an error.
pub fn parse_error(payload: &[u8]) -> Option<(u16, String)> {
    let (code, rest) = payload.strip_prefix(&[0xff])?.split_first_chunk()?;
    let text = if rest.starts_with(b"#") { rest.get(6..)? } else { rest };
    Some((u16::from_le_bytes(*code), String::from_utf8_lossy(text).into()))
}

/// The plugin and the nonce of a server's request to change the login method.
pub fn parse_switch(payload: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut rest = payload.strip_prefix(&[0xfe])?;
    let plugin = take_text(&mut rest).unwrap_or_else(|| b"mysql_old_password".into());
    Some((plugin, rest[..rest.len().min(20)].into()))
}

/// Takes a text that ends in a zero byte from the start of `rest`.
fn take_text(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let text = rest.split_off(..=rest.iter().position(|&byte| byte == 0)?)?;
    Some(text[..text.len() - 1].into())
}
