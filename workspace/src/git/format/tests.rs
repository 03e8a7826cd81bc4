//! Feeds the readers small files that are built here, whole and damaged. The black-box tests feed them
//! git's own.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};

use flate2::Compression;
use flate2::read::ZlibEncoder;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::id::{Algorithm, ObjectId};
use super::object::{self, Budget};
use super::pack::PackIndex;
use super::{delta, index};

const ROUNDS: usize = 3000;
const BASE: &[u8] = b"A=1\nB=2\n";
/// Copies the second line of [`BASE`], and adds a line.
const DELTA: &[u8] = b"\x08\x08\x91\x04\x04\x04C=3\n";

fn file(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    file
}

fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    ZlibEncoder::new(bytes, Compression::none()).read_to_end(&mut compressed).unwrap();
    compressed
}

/// An index of version 4. Each entry has an ID of one repeated byte, how much it drops of the path
/// before it, and what it adds.
fn index_of(entries: &[(u8, u8, &str)], extensions: &[u8]) -> Vec<u8> {
    let mut bytes = [&b"DIRC\0\0\0\x04\0\0\0"[..], &[entries.len() as u8]].concat();
    for &(id, dropped, added) in entries {
        bytes.extend([&[0; 40][..], &[id; 20], &[0, 0, dropped], added.as_bytes(), &[0]].concat());
    }
    [&bytes, extensions, &[0; 20]].concat()
}

/// An index that deletes the first shared entry, replaces the second and adds one, and its shared part.
fn split_index() -> Vec<Vec<u8>> {
    let bitmap = |bits: u64| {
        let one_literal = 1_u64 << 33;
        [&[0, 0, 0, 3, 0, 0, 0, 2][..], &one_literal.to_be_bytes(), &bits.to_be_bytes(), &[0; 4]]
            .concat()
    };
    let link = [&b"link\0\0\0\x4c"[..], &[7; 20], &bitmap(0b001), &bitmap(0b010)].concat();
    let shared = index_of(&[(1, 0, "a/one"), (2, 3, "two"), (3, 5, "b")], b"TREE\0\0\0\x01x");
    vec![index_of(&[(4, 0, ""), (5, 0, "new")], &link), shared]
}

fn list(files: &[Vec<u8>]) -> io::Result<String> {
    let mut listed = String::new();
    let note = |path: &[u8], entry: &index::Entry| {
        listed += &format!("{}={} ", path.escape_ascii(), entry.id.as_bytes()[0]);
    };
    index::read(file(&files[0]), Algorithm::Sha1, |_| Ok(file(&files[1])), note).map(|()| listed)
}

/// A pack's index and the pack. Object 1 is whole, 2 is a delta by offset, and 3 is a delta against
/// the object `last_base`.
fn pack(last_base: u8) -> Vec<Vec<u8>> {
    let whole = [&[0x30 | BASE.len() as u8][..], &deflate(BASE)].concat();
    let by_offset = [&[0x60 | DELTA.len() as u8, whole.len() as u8][..], &deflate(DELTA)].concat();
    let by_id = [&[0x70 | DELTA.len() as u8][..], &[last_base; 20], &deflate(DELTA)].concat();
    let counts = (0..256_u32).flat_map(|first| first.min(3).to_be_bytes());
    let mut index = Vec::from_iter(b"\xfftOc\0\0\0\x02".iter().copied().chain(counts));
    index.extend([&[1; 20][..], &[2; 20], &[3; 20], &[0; 12]].concat());
    for offset in [12, 12 + whole.len(), 12 + whole.len() + by_offset.len()] {
        index.extend((offset as u32).to_be_bytes());
    }
    vec![index, [&b"PACK\0\0\0\x02\0\0\0\x03"[..], &whole, &by_offset, &by_id].concat()]
}

fn read_last(files: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let index = PackIndex::new(file(&files[0]))?;
    let id = ObjectId::read(&mut &[3; 20][..], Algorithm::Sha1)?;
    let offset = index.offset_of(&id)?.ok_or(ErrorKind::NotFound)?;
    index.read(&file(&files[1]), offset, Algorithm::Sha1, &mut Budget::default())
}

/// Damages `files` in ways that a fixed seed picks. `read` must return, and notice some of the damage.
fn assert_survives<T>(files: &[Vec<u8>], read: impl Fn(&[Vec<u8>]) -> io::Result<T>) {
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let mut refused = 0;
    for _ in 0..ROUNDS {
        let mut damaged = files.to_vec();
        let bytes = &mut damaged[below(files.len())];
        for _ in 0..=below(3) {
            let at = below(bytes.len());
            match below(8) {
                0 => bytes.truncate(at + 1),
                1 => bytes.insert(at, 0xff),
                2 => bytes[at..].iter_mut().take(9).for_each(|byte| *byte = 0xff),
                3 => bytes[at] = 0,
                _ => bytes[at] ^= 1 << below(8),
            }
        }
        refused += usize::from(read(&damaged).is_err());
    }
    assert!((ROUNDS / 10..ROUNDS).contains(&refused), "{refused} were refused");
}

#[test]
fn a_split_index_is_put_together_and_no_damage_to_it_causes_a_panic() {
    assert_eq!(list(&split_index()).unwrap(), "new=5 a/two=4 b=3 ");
    assert_survives(&split_index(), list);
}

#[test]
fn an_index_with_an_extension_that_must_be_understood_is_refused() {
    let with = |extension| list(&[index_of(&[(1, 0, "a")], extension)]).ok();
    assert_eq!(with(b"NEXT\0\0\0\0").as_deref(), Some("a=1 "));
    assert_eq!(with(b"next\0\0\0\0"), None);
}

#[test]
fn deltas_are_applied_in_order_and_no_damage_to_a_pack_causes_a_panic() {
    assert_eq!(read_last(&pack(1)).unwrap(), b"B=2\nC=3\n");
    assert_eq!(read_last(&pack(2)).unwrap(), b"C=3\nC=3\n");
    assert_survives(&pack(2), read_last);
    assert_survives(&[DELTA.into()], |files| delta::apply(BASE, &files[0], &mut Budget::default()));
}

#[test]
fn a_delta_against_itself_is_refused() {
    assert_eq!(read_last(&pack(3)).unwrap_err().kind(), ErrorKind::InvalidData);
}

#[test]
fn a_length_is_checked_before_memory_is_taken_for_it() {
    let loose = object::read_loose(&deflate(b"blob 99999999999\0")[..], &mut Budget::default());
    let delta = delta::apply(b"", b"\0\xff\xff\xff\xff\x7f", &mut Budget::default());
    assert_eq!([loose, delta].map(|read| read.unwrap_err().kind()), [ErrorKind::FileTooLarge; 2]);
}

#[test]
fn a_stream_of_empty_blocks_is_not_read_to_its_end() {
    let stream = [&b"\x78\x01"[..], &b"\0\0\0\xff\xff".repeat(100_000)].concat();
    let mut rest = &stream[..];
    assert!(object::inflate(&mut rest, 10).is_err());
    assert!(rest.len() > stream.len() / 2);
}

#[test]
fn a_loose_tree_is_searched_and_no_damage_to_it_causes_a_panic() {
    let tree = [&b"tree 57\0"[..], b"40000 a\0", &[1; 20], b"100644 b\0", &[2; 20]].concat();
    let mode_of_b = |files: &[Vec<u8>]| {
        let content = object::read_loose(&files[0][..], &mut Budget::default())?;
        Ok(object::find_in_tree(&content, b"b", Algorithm::Sha1)?.map(|(mode, _)| mode))
    };
    assert_eq!(mode_of_b(&[deflate(&tree)]).unwrap(), Some(0o100644));
    assert_survives(&[deflate(&tree)], mode_of_b);
}
