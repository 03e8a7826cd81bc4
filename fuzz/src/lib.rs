//! The fuzz targets. Each module has a `check` function, which panics if a property fails. It returns
//! `None` if the input does not describe a complete test case.

#![forbid(unsafe_code)]

pub mod database;
pub mod detect;
pub mod dns;
pub mod dotenv;
mod input;
pub mod jsonrpc;
pub mod keyfile;
mod rig;
pub mod rules;
pub mod scrub;
pub mod ssh;
pub mod swap;
pub mod tokens;

#[cfg(test)]
mod tests {
    use super::*;

    /// Decodes the escapes in a seed, as `printf %b` does in `scripts/fuzz`.
    fn unescape(line: &str) -> Vec<u8> {
        let (mut bytes, mut rest) = (Vec::new(), line.as_bytes());
        loop {
            let (byte, after) = match rest {
                [] => return bytes,
                [b'\\', b'x', high, low, after @ ..] => {
                    (hex::decode([*high, *low]).unwrap()[0], after)
                }
                [b'\\', b'n', after @ ..] => (b'\n', after),
                [b'\\', b'r', after @ ..] => (b'\r', after),
                [b'\\', b'\\', after @ ..] => (b'\\', after),
                [b'\\', ..] => panic!("an unknown escape in {line}"),
                [byte, after @ ..] => (*byte, after),
            };
            bytes.push(byte);
            rest = after;
        }
    }

    macro_rules! seeds {
        ($($target:ident)*) => {$(
            #[test]
            fn $target() {
                let seeds = include_str!(concat!("../seeds/", stringify!($target), ".txt"));
                for line in seeds.lines() {
                    assert!($target::check(&unescape(line)).is_some(), "no full case: {line}");
                }
            }
        )*};
    }

    seeds!(database ssh tokens dns dotenv jsonrpc keyfile detect rules scrub swap);
}
