//! Seeded tests of zstd, through the [`Decoder`] that responses use.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::format::{BlockHeader, BlockKind, MAGIC, MAX_BLOCK_BYTES};
use super::frame::ZstdFrame;
use crate::compression::codec::Codec;
use crate::compression::{DecodeError, Decoder};

/// `text(1, 200_000)` as the reference encoder compresses it with `zstd -19 --zstd=wlog=14`. Its
/// window is so small that it is trimmed, while blocks refer back and reuse entropy tables.
const REFERENCE: &[u8] = include_bytes!("reference.zst");

/// Lines of a few words, picked by a linear congruential generator.
fn text(seed: u32, length: usize) -> Vec<u8> {
    let words =
        ["data: the quick brown fox jumps over the lazy dog\n", "event: message\n", "id: 7\n"];
    let states = std::iter::successors(Some(seed), |state| {
        Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
    });
    states.flat_map(|state| words[(state >> 24) as usize % 3].bytes()).take(length).collect()
}

fn compress(content: &[u8]) -> Vec<u8> {
    compress_to_vec(content, CompressionLevel::Fastest)
}

fn frame(header: &[u8], blocks: &[Vec<u8>]) -> Vec<u8> {
    [&MAGIC.to_le_bytes(), header, &blocks.concat()].concat()
}

fn block(kind: BlockKind, size: usize, body: &[u8]) -> Vec<u8> {
    [&BlockHeader { kind, size, is_last: false }.to_bytes(), body].concat()
}

fn last_block() -> Vec<u8> {
    BlockHeader { kind: BlockKind::Raw, size: 0, is_last: true }.to_bytes().into()
}

fn skippable(data: &[u8]) -> Vec<u8> {
    [&0x184d_2a53_u32.to_le_bytes(), &(data.len() as u32).to_le_bytes(), data].concat()
}

fn decoder() -> Decoder {
    Decoder::new(["zstd".to_owned()].into_iter()).unwrap().unwrap()
}

fn push(decoder: &mut Decoder, chunk: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let mut content = Vec::new();
    decoder.feed(chunk);
    while let Some(bytes) = decoder.step()? {
        content.extend_from_slice(&bytes);
    }
    Ok(content)
}

/// Decodes a whole body, in chunks whose lengths go round `chunk_lens`.
fn decode(mut body: &[u8], chunk_lens: &[usize]) -> Result<Vec<u8>, DecodeError> {
    let (mut decoder, mut content) = (decoder(), Vec::new());
    for &length in chunk_lens.iter().cycle() {
        let Some(chunk) =
            body.split_off(..length.min(body.len())).filter(|chunk| !chunk.is_empty())
        else {
            break;
        };
        content.extend(push(&mut decoder, chunk)?);
    }
    decoder.finish().map(|()| content)
}

fn error(body: &[u8]) -> String {
    decode(body, &[usize::MAX]).unwrap_err().to_string()
}

#[test]
fn a_frame_of_the_reference_encoder_is_decoded_in_chunks_of_any_length() {
    for length in [1, 2, 3, 7, 1000, usize::MAX] {
        assert!(decode(REFERENCE, &[length]).unwrap() == text(1, 200_000), "{length}");
    }
}

/// This is what lets the search release a block: none of its content may come out later.
#[test]
fn all_the_content_of_a_block_comes_with_its_last_byte() {
    let (content, mut decoder) = (text(1, 200_000), decoder());
    let (header, mut rest) = REFERENCE.split_at(6);
    assert!(push(&mut decoder, header).unwrap().is_empty());
    let mut decoded_len = 0;
    while rest.len() > 4 {
        let length = BlockHeader::LEN + BlockHeader::parse(&rest[..3]).unwrap().body_len();
        let (last_byte, front) = rest.split_off(..length).unwrap().split_last().unwrap();
        assert!(push(&mut decoder, front).unwrap().is_empty());
        let block = push(&mut decoder, &[*last_byte]).unwrap();
        decoded_len += block.len();
        // `ruzstd` on its own is the model: it gives all content once it is told that the frame
        // ends.
        let end = if rest.len() > 4 { last_block() } else { Vec::new() };
        let closed = [&REFERENCE[..REFERENCE.len() - rest.len()], &end, &[0; 4]].concat();
        let mut expected = Vec::with_capacity(content.len());
        ruzstd::decoding::FrameDecoder::new().decode_all_to_vec(&closed, &mut expected).unwrap();
        assert!(expected.len() == decoded_len && expected.ends_with(&block));
    }
    assert_eq!(decoded_len, content.len());
}

#[test]
fn a_raw_block_is_given_out_as_it_comes() {
    let mut decoder = decoder();
    let start = frame(&[0, 0], &[block(BlockKind::Raw, 9, b"data")]);
    assert_eq!(push(&mut decoder, &start).unwrap(), b"data");
    assert_eq!(push(&mut decoder, b": 1\n\n").unwrap(), b": 1\n\n");
    assert!(!decoder.is_between_streams());
    assert!(push(&mut decoder, &last_block()).unwrap().is_empty());
    assert!(decoder.is_between_streams());
}

#[test]
fn memory_and_each_step_are_bounded_however_much_a_frame_unpacks_to() {
    let zeros = block(BlockKind::Repeat, MAX_BLOCK_BYTES, &[0]);
    let body = frame(&[0, 10 << 3], &[zeros.repeat(200), last_block()]);
    let (mut codec, mut input, mut output) = (ZstdFrame::new(), &body[..], [1; 4096]);
    let mut total = 0;
    loop {
        let progress = codec.decode(input, &mut output).unwrap();
        assert!(progress.read <= 10 && output[..progress.written] == [0; 4096][..progress.written]);
        (input, total) = (&input[progress.read..], total + progress.written);
        if progress.has_ended {
            break;
        }
    }
    assert_eq!((total, codec.memory().max), (200 * MAX_BLOCK_BYTES, 2 << 20));
}

#[test]
fn a_window_may_have_8_mb_and_no_more() {
    assert!(decode(&frame(&[0, 13 << 3], &[last_block()]), &[1]).is_ok());
    let single_segment = [0b1010_0000, 1, 0, 0x80, 0];
    for header in [&[0, 13 << 3 | 1][..], &[0, 0xff], &single_segment] {
        assert!(error(&frame(header, &[])).contains("more than 8 MB"), "{header:?}");
    }
}

#[test]
fn a_faulty_frame_is_refused_with_its_fault() {
    let abc = || vec![block(BlockKind::Raw, 3, b"abc"), last_block()];
    // 200,000 repeated literals and no sequences, which `ruzstd` itself lets through.
    let literals = [&(200_000_u32 << 4 | 0b1101).to_le_bytes()[..3], b"x\0"].concat();
    for (body, fault) in [
        (b"(not zstd".to_vec(), "not zstd"),
        ([frame(&[0, 0], &abc()), b"junk".to_vec()].concat(), "not zstd"),
        (frame(&[0b1000, 0], &abc()), "reserved"),
        (frame(&[0, 0], &[vec![0b110, 0, 0]]), "reserved"),
        (frame(&[1, 0, 7], &abc()), "dictionary"),
        (frame(&[0b10_0000, 2], &abc()), "size"),
        (frame(&[0b10_0000, 4], &abc()), "size"),
        ([frame(&[0b100, 0], &abc()), vec![0; 4]].concat(), "checksum"),
        (frame(&[0, 0], &[block(BlockKind::Repeat, MAX_BLOCK_BYTES + 1, b"x")]), "128 kB"),
        (frame(&[0, 0], &[block(BlockKind::Compressed, 5, &literals)]), "128 kB"),
        (frame(&[0, 0], &[block(BlockKind::Compressed, 2, b"\xff\xff")]), "corrupt"),
    ] {
        assert!(error(&body).contains(fault), "{body:?}: {}", error(&body));
    }
}

#[test]
fn a_body_that_ends_within_a_frame_is_refused() {
    for body in [compress(&text(2, 300)), skippable(b"metadata")] {
        for length in 1..body.len() {
            assert!(error(&body[..length]).ends_with("it ends too early"), "{length}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_and_skippable_frames_may_follow_each_other_and_be_cut_anywhere(
        frames in vec((any::<bool>(), any::<u32>(), prop_oneof![0..3usize, 0..3000usize]), 1..5),
        chunk_lens in vec(prop_oneof![1..5usize, 1..2000usize], 1..5),
    ) {
        let (mut body, mut content) = (Vec::new(), Vec::new());
        for (is_skippable, seed, length) in frames {
            if is_skippable {
                body.extend(skippable(&text(seed, length)));
            } else {
                body.extend(compress(&text(seed, length)));
                content.extend(text(seed, length));
            }
        }
        prop_assert!(decode(&body, &chunk_lens).unwrap() == content);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_has_the_same_content(
        damage in vec((0..REFERENCE.len(), 1..=255u8), 1..4),
    ) {
        let mut body = REFERENCE.to_vec();
        for (index, flipped) in damage {
            body[index] ^= flipped;
        }
        prop_assert!(decode(&body, &[500]).map_or(true, |content| content == text(1, 200_000)));
    }
}
