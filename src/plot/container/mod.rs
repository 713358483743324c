//! Where in a picture's file the payload goes.

mod html;
mod jpeg;
mod pdf;
mod png;
mod svg;
mod tiff;

use crate::{Error, Result};

pub(super) enum Found<'a> {
    Archive(Vec<u8>),
    /// From the Python `@packplot` decorator.
    Pickle(&'a [u8]),
}

/// The parts of a PNG or JPEG that a payload lives in.
#[derive(Default)]
struct Metadata<'a> {
    /// A TIFF structure, or nothing.
    exif: Vec<u8>,
    pickle: Option<&'a [u8]>,
    /// What did not fit in the EXIF block. Each starts with its index, in four bytes.
    continuations: Vec<&'a [u8]>,
}

pub(super) fn embed(picture: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    if picture.starts_with(png::SIGNATURE) {
        png::embed(picture, archive)
    } else if picture.starts_with(jpeg::SIGNATURE) {
        jpeg::embed(picture, archive)
    } else if picture.starts_with(pdf::SIGNATURE) {
        pdf::embed(picture, archive)
    } else if html::is_html(picture) {
        html::embed(picture, archive)
    } else if svg::is_svg(picture) {
        svg::embed(picture, archive)
    } else {
        Err(unknown_format())
    }
}

pub(super) fn extract(picture: &[u8]) -> Result<Option<Found<'_>>> {
    let metadata = if picture.starts_with(png::SIGNATURE) {
        png::metadata(picture)?
    } else if picture.starts_with(jpeg::SIGNATURE) {
        jpeg::metadata(picture)?
    } else if picture.starts_with(pdf::SIGNATURE) {
        return Ok(pdf::extract(picture)?.map(Found::Archive));
    } else if html::is_html(picture) {
        return Ok(html::extract(picture)?.map(Found::Archive));
    } else if svg::is_svg(picture) {
        return Ok(svg::extract(picture)?.map(Found::Archive));
    } else {
        return Err(unknown_format());
    };
    let mut archive = tiff::payload(&metadata.exif)?.to_vec();
    for (part, expected) in metadata.continuations.iter().zip(0u32..) {
        match part.split_first_chunk() {
            Some((index, part)) if *index == expected.to_be_bytes() => {
                archive.extend_from_slice(part)
            }
            _ => return Err(Error::damaged("a part of its payload is missing")),
        }
    }
    Ok(if archive.is_empty() {
        metadata.pickle.map(Found::Pickle)
    } else {
        Some(Found::Archive(archive))
    })
}

/// `rest` in pieces of at most `size` bytes, each with its index.
fn continuations(rest: &[u8], size: usize) -> impl Iterator<Item = ([u8; 4], &[u8])> {
    (0u32..).map(u32::to_be_bytes).zip(rest.chunks(size))
}

/// A pickle starts by naming its protocol.
fn is_pickle(bytes: &[u8]) -> bool {
    matches!(bytes, [0x80, 2..=5, ..])
}

fn unknown_format() -> Error {
    Error::input("this is not a PNG, JPEG, SVG or PDF picture, nor an HTML page")
}
