//! Rebuilds an object from another object and a delta.

use std::io;

use super::number::{self, ensure, invalid};
use super::object::Budget;

/// In an instruction's first byte: copy from the base. Otherwise the byte counts new bytes.
const COPY: u8 = 0x80;
/// What a copy's length of zero stands for.
const DEFAULT_COPY_LEN: usize = 0x10000;

pub fn apply(base: &[u8], mut delta: &[u8], budget: &mut Budget) -> io::Result<Vec<u8>> {
    ensure(number::size(&mut delta)? == base.len() as u64)?;
    let len = budget.spend(number::size(&mut delta)?)?;
    let mut result = Vec::with_capacity(len);
    while let Some(&instruction) = delta.split_off_first() {
        let part = if instruction & COPY == 0 {
            delta.split_off(..usize::from(instruction))
        } else {
            let start = operand(&mut delta, instruction & 0x0f)?;
            let count = operand(&mut delta, instruction >> 4 & 0x07)?;
            base.get(start..start + if count == 0 { DEFAULT_COPY_LEN } else { count })
        };
        let fits = |part: &&[u8]| (1..=len - result.len()).contains(&part.len());
        result.extend_from_slice(part.filter(fits).ok_or_else(invalid)?);
    }
    ensure(result.len() == len).map(|()| result)
}

/// A little-endian number. Each bit of `present` says whether that byte is stored, or is zero.
fn operand(delta: &mut &[u8], present: u8) -> io::Result<usize> {
    let mut stored = (0..4).filter(|place| present >> place & 1 == 1);
    stored.try_fold(0, |sum, place| Ok(sum | usize::from(number::byte(delta)?) << (8 * place)))
}
