//! Tells from the start of a response's body whether it could be a token response.
//!
//! A body is held back only while it could be one, so that streams of events or of JSON lines pass
//! without delay.

/// A longer body is not taken for a token response.
pub const MAX_TOKEN_RESPONSE_BYTES: usize = 128 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Follows one body as it comes.
#[derive(Default)]
pub struct Sniffer {
    /// How much of a JSON body has been read, and what is open at that point.
    read_len: usize,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

/// What the bytes so far say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sniffed {
    /// The body is no token response.
    Other,
    /// It could be one. At the end of the body, it is complete.
    Incomplete,
    /// The body's first JSON object is complete.
    Complete,
}

impl Sniffer {
    /// Looks at all the bytes that have come so far.
    pub fn sniff(&mut self, body: &[u8]) -> Sniffed {
        let content = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii_start();
        let could_be = match content.first() {
            Some(b'{') if self.object_has_ended(content) => return Sniffed::Complete,
            _ if body.len() > MAX_TOKEN_RESPONSE_BYTES => false,
            None | Some(b'{') => true,
            Some(b'<') => could_be_xml_response(content),
            Some(_) => could_be_form(content),
        };
        if could_be { Sniffed::Incomplete } else { Sniffed::Other }
    }

    fn object_has_ended(&mut self, content: &[u8]) -> bool {
        let end = content.len().min(MAX_TOKEN_RESPONSE_BYTES);
        for &byte in &content[std::mem::replace(&mut self.read_len, end)..end] {
            match byte {
                _ if std::mem::take(&mut self.after_backslash) => {}
                b'\\' if self.in_string => self.after_backslash = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'}' if self.depth <= 1 => return true,
                b'}' => self.depth -= 1,
                _ => {}
            }
        }
        false
    }
}

/// AWS names the root element after the action, as in `AssumeRoleResponse`. GitHub's is `OAuth`.
fn could_be_xml_response(content: &[u8]) -> bool {
    let mut tags = content.split(|&byte| byte == b'<').skip(1);
    let Some(root) = tags.find(|tag| !tag.starts_with(b"?")) else { return true };
    match root.iter().position(|byte| !byte.is_ascii_alphanumeric()) {
        Some(end) => {
            matches!(&root[..end], b"OAuth")
                || root[..end].ends_with(b"Response")
                || root[..end].ends_with(b"SessionResult")
        }
        None => true,
    }
}

fn could_be_form(content: &[u8]) -> bool {
    let name_len =
        content.iter().take_while(|&&byte| byte.is_ascii_lowercase() || byte == b'_').count();
    match content.get(name_len) {
        Some(b'=') => name_len > 0 && !content.trim_ascii_end().iter().any(u8::is_ascii_whitespace),
        Some(_) => false,
        None => b"access_token".starts_with(content),
    }
}
