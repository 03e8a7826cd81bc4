//! Reads the integers of git's formats.

use std::io::{self, ErrorKind, Read};

/// In a byte of a variable-length integer: another byte follows.
pub const MORE: u8 = 0x80;

/// The error for a file that breaks its format's rules, or one of our limits.
pub fn invalid() -> io::Error {
    ErrorKind::InvalidData.into()
}

pub fn ensure(condition: bool) -> io::Result<()> {
    if condition { Ok(()) } else { Err(invalid()) }
}

pub fn array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

pub fn byte(input: &mut impl Read) -> io::Result<u8> {
    array(input).map(|[byte]| byte)
}

pub fn be_u32(input: &mut impl Read) -> io::Result<u32> {
    array(input).map(u32::from_be_bytes)
}

/// The "size encoding": seven bits in each byte, the lowest first. At most 56 bits are accepted.
pub fn size(input: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..56).step_by(7) {
        let next = byte(input)?;
        value |= u64::from(next & !MORE) << shift;
        if next & MORE == 0 {
            return Ok(value);
        }
    }
    Err(invalid())
}

/// The "offset encoding": seven bits in each byte, the highest first. Each byte that is followed by
/// another also adds one, so that no number has two spellings.
pub fn offset(input: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let next = byte(input)?;
        value = value << 7 | u64::from(next & !MORE);
        if next & MORE == 0 {
            return Ok(value);
        }
        value += 1;
    }
    Err(invalid())
}
