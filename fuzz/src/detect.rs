//! Protocol detection from the first bytes of a connection.
//!
//! Input: a port, where to split the bytes, how much padding, and the bytes.

use proxy::fuzzing::{DetectedProtocol, detect_protocol};

use crate::input::Input;

/// Stands for a long run of the byte before it, so that a short input reaches the limits.
const REPEAT: u8 = 0xfe;

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let (port, cuts) = (input.pick(&[443, 80, 8080]), input.cuts());
    let (count, mut bytes) = (input.pick(&[0, 0, 0, 200, 4000, 16_300]), input.0.to_vec());
    if let Some(at @ 1..) = bytes.iter().position(|&byte| byte == REPEAT).filter(|_| count > 0) {
        bytes.splice(at..=at, vec![bytes[at - 1]; count]);
    }

    let verdict = detect_protocol(port, [&bytes[..]]);
    let (front, back) = bytes.split_at(bytes.len().saturating_sub(300));
    let (start, middle) = front.split_at(front.len().min(300));
    let pieces = cuts.pieces(start).chain([middle]).chain(cuts.pieces(back));
    assert_eq!(detect_protocol(port, pieces), verdict, "in pieces");

    let line = bytes.split_inclusive(|&byte| byte == b'\n').next()?;
    match &verdict {
        DetectedProtocol::Nothing => panic!("there were bytes"),
        DetectedProtocol::Tls { sni, .. } => {
            assert_eq!(bytes[0], 22, "it starts with no handshake record");
            assert!(sni.iter().all(|name| name.bytes().all(|byte| byte.is_ascii_graphic())));
        }
        DetectedProtocol::MalformedTls => assert!((20..=24).contains(&bytes[0])),
        DetectedProtocol::Http { http2 } => {
            assert_eq!(*http2, bytes.starts_with(b"PRI * HTTP/2.0"))
        }
        // SSH gets a tunnel even to a host with request rules.
        DetectedProtocol::Ssh => {
            assert!(line.starts_with(b"SSH-2.0-") && line.ends_with(b"\n") && port != 80);
            assert!(!is_request_line(line), "a server could take it for HTTP");
        }
        DetectedProtocol::Other => {
            assert!(port != 80 && !bytes.starts_with(&[22, 3]));
            let method = line.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
            let is_plain = method > 0 && line.get(method) == Some(&b' ') && !line.contains(&0);
            // The start of HTTP/2's preface, with nothing after it, is an incomplete line.
            let is_plain = is_plain && !b"PRI * HTTP/2.0".starts_with(&bytes);
            assert!(!(is_plain && line.len() < 8000 && is_request_line(line)), "it is HTTP");
        }
    }
    Some(())
}

/// Whether a lenient server could read `line` as a request line. RFC 9112, section 3 allows any
/// white space between the words.
fn is_request_line(line: &[u8]) -> bool {
    let words = line.split(|byte| b" \t\x0b\x0c\r\n".contains(byte));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    matches!(words[..], [_, _, version] if version.starts_with(b"HTTP/"))
}
