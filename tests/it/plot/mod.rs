//! `rlkit plot`, checked against Pillow, pngcheck, exiftool, NumPy and Python's own ZIP reader.

mod curves;
mod legacy;
mod packing;
mod panels;

use std::process::{Command, Output};

use crate::sandbox::{Sandbox, repository, stderr};

/// Runs a system tool, which must succeed.
#[track_caller]
fn tool(sandbox: &Sandbox, program: &str, arguments: &[&str]) -> Output {
    let output = Command::new(program).args(arguments).current_dir(sandbox.path("")).output();
    let output = output.unwrap_or_else(|error| panic!("the tests need {program}: {error}"));
    assert!(output.status.success(), "{program} {arguments:?}: {}", stderr(&output));
    output
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repository("tests/fixtures").join(name)).unwrap()
}

/// A PNG with this `eXIf` chunk.
fn png_with_exif(exif: &[u8]) -> Vec<u8> {
    let mut plain = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(4, 4).write_to(&mut plain, image::ImageFormat::Png).unwrap();
    let (header, rest) = plain.get_ref().split_at(33);
    let chunk = [b"eXIf", exif].concat();
    [
        header,
        &(exif.len() as u32).to_be_bytes(),
        &chunk,
        &crc32fast::hash(&chunk).to_be_bytes(),
        rest,
    ]
    .concat()
}
