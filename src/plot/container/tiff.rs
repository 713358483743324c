//! The payload's tag in an EXIF block, which is a TIFF structure.
//!
//! Nothing that a block already holds is ever moved, since maker notes and thumbnails are full of
//! offsets that only their makers know. A general EXIF reader is no use for reading either: it
//! copies every entry's value, and 65,535 entries can all point at the same megabytes.

use std::ops::Range;

use crate::{Error, Result};

const TAG: u16 = 0xFDE0;
const UNDEFINED: u16 = 7;
const ENTRY: usize = 12;
/// A header, and a first directory without entries.
const EMPTY: &[u8] = b"MM\0*\0\0\0\x08\0\0\0\0\0\0";
/// A shorter value would be stored in the entry itself, and is not worth having.
const MIN_PART: usize = 16;

/// IFD0, the first directory.
struct Directory {
    big_endian: bool,
    /// Its entries. The offset of the next directory follows them.
    entries: Range<usize>,
}

impl Directory {
    fn find(tiff: &[u8]) -> Option<Self> {
        let big_endian = match tiff.first_chunk()? {
            b"MM\0*" => true,
            b"II*\0" => false,
            _ => return None,
        };
        let order = Self { big_endian, entries: 0..0 };
        let start = order.number(tiff.get(4..8)?) + 2;
        let end = start + ENTRY * order.number(tiff.get(start - 2..start)?);
        (start >= 10 && end <= tiff.len()).then_some(Self { big_endian, entries: start..end })
    }

    fn number(&self, bytes: &[u8]) -> usize {
        let push = |number: usize, byte: &u8| number << 8 | usize::from(*byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    fn short(&self, number: u16) -> [u8; 2] {
        if self.big_endian { number.to_be_bytes() } else { number.to_le_bytes() }
    }

    fn long(&self, number: usize) -> [u8; 4] {
        if self.big_endian { (number as u32).to_be_bytes() } else { (number as u32).to_le_bytes() }
    }

    /// Where the payload's entry is, and where its value is.
    fn payload_entry(&self, tiff: &[u8]) -> Result<Option<(usize, Range<usize>)>> {
        let mut starts = self.entries.clone().step_by(ENTRY);
        let Some(at) = starts.find(|&at| tiff[at..at + 2] == self.short(TAG)) else {
            return Ok(None);
        };
        let (length, offset) =
            (self.number(&tiff[at + 4..at + 8]), self.number(&tiff[at + 8..at + 12]));
        let overlaps = offset < self.entries.end && offset + length > self.entries.start - 2;
        if length <= 4 || offset < 8 || offset + length > tiff.len() || overlaps {
            return Err(Error::damaged("its payload tag points outside the EXIF data"));
        }
        Ok(Some((at, offset..offset + length)))
    }

    fn entry(&self, value: Range<usize>) -> Vec<u8> {
        [
            &self.short(TAG)[..],
            &self.short(UNDEFINED),
            &self.long(value.len()),
            &self.long(value.start),
        ]
        .concat()
    }
}

/// The tag's value, or nothing.
pub(super) fn payload(tiff: &[u8]) -> Result<&[u8]> {
    if tiff.is_empty() {
        return Ok(&[]);
    }
    let directory =
        Directory::find(tiff).ok_or_else(|| Error::damaged("its EXIF data is unreadable"))?;
    Ok(directory.payload_entry(tiff)?.map_or(&[], |(_, value)| &tiff[value]))
}

/// Whether it has nothing, or nothing but the payload's tag.
pub(super) fn is_bare(tiff: &[u8]) -> bool {
    let has_only_payload = |found: Directory| {
        let (entries, next) = (&tiff[found.entries.clone()], &tiff[found.entries.end..]);
        entries.chunks(ENTRY).all(|entry| entry[..2] == found.short(TAG))
            && next.first_chunk().is_none_or(|offset| *offset == [0; 4])
    };
    tiff.is_empty() || Directory::find(tiff).is_some_and(has_only_payload)
}

/// `tiff` with `archive` in its tag, and what is left of `archive` if that takes the block past
/// `limit` bytes. The block then stays well short of it, so that editors have room to add to it.
pub(super) fn embed(mut tiff: Vec<u8>, archive: &[u8], limit: usize) -> Result<(Vec<u8>, &[u8])> {
    if tiff.is_empty() {
        tiff = EMPTY.into();
    }
    let directory = Directory::find(&tiff).ok_or_else(|| {
        Error::input("the picture's EXIF data is unreadable, and packing would lose it")
            .hint("remove it first, with `exiftool -exif:all=` for one")
    })?;
    let fitting = |start: usize| {
        let room = limit.saturating_sub(start);
        if archive.len() <= room { archive.len() } else { room / 2 }
    };
    let (at, value) = match directory.payload_entry(&tiff)? {
        Some((at, old)) => {
            tiff[old.clone()].fill(0);
            // An editor may have moved the old value to the middle, where its space can be reused.
            if old.end + 1 >= tiff.len() && old.start >= directory.entries.end {
                tiff.truncate(old.start);
            }
            let end = tiff.len().next_multiple_of(2);
            let (reused, appended) = (old.len().min(archive.len()), fitting(end));
            let is_reused = old.start < tiff.len() && reused >= appended || appended < MIN_PART;
            (at, if is_reused { old.start..old.start + reused } else { end..end + appended })
        }
        None => {
            let start = tiff.len().next_multiple_of(2);
            let end = start + 2 + directory.entries.len() + ENTRY + 4;
            if fitting(end) < MIN_PART || directory.entries.len() / ENTRY == usize::from(u16::MAX) {
                return Ok((tiff, archive));
            }
            (add_entry(&mut tiff, &directory), end..end + fitting(end))
        }
    };
    let (part, rest) = archive.split_at(value.len());
    tiff.resize(tiff.len().max(value.end), 0);
    tiff[value.clone()].copy_from_slice(part);
    tiff[at..at + ENTRY].copy_from_slice(&directory.entry(value));
    Ok((tiff, rest))
}

/// Appends a copy of IFD0 with a blank entry in the tag's place, and returns where that is.
fn add_entry(tiff: &mut Vec<u8>, directory: &Directory) -> usize {
    let entries = tiff[directory.entries.clone()].to_vec();
    let next = tiff[directory.entries.end..].first_chunk().copied().unwrap_or([0; 4]);
    let is_before = |entry: &&[u8]| directory.number(&entry[..2]) < usize::from(TAG);
    let (before, after) =
        entries.split_at(ENTRY * entries.chunks(ENTRY).take_while(is_before).count());
    let start = tiff.len().next_multiple_of(2);
    tiff.resize(start, 0);
    tiff[4..8].copy_from_slice(&directory.long(start));
    let count = directory.short((entries.len() / ENTRY + 1) as u16);
    tiff.extend([&count[..], before, &[0; ENTRY], after, &next].concat());
    start + 2 + before.len()
}
