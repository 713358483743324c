//! Mutation tests of the readers: any input gets an answer, soon, without a panic.
//!
//! They are seeded and short. `RLKIT_FUZZ_SECONDS=600 cargo test --lib plot::fuzz` keeps each going
//! for that long instead.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use super::container::{self, Found};
use super::{Payload, embed, extract, legacy};

const CASES: u64 = 10_000;
const HANG: Duration = Duration::from_secs(60);

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng, donors: &[Vec<u8>]) {
    const EDGES: [u32; 8] = [0, 1, 4, 8, 0x7F, 0xFFFF, 0x7FFF_FFFF, 0xFFFF_FFFF];
    // Metadata is at the front of a picture.
    let reach = if rng.random() { bytes.len() } else { bytes.len().min(200) };
    let start = rng.random_range(0..=reach);
    let end = bytes.len().min(start + rng.random_range(0..32));
    let edge = EDGES[rng.random_range(0..EDGES.len())];
    let donor = &donors[rng.random_range(0..donors.len())];
    let (removed, inserted): (usize, Vec<u8>) = match rng.random_range(0..12) {
        0..=3 => (1, vec![rng.random()]),
        4 | 5 => (
            1,
            bytes.get(start).map(|byte| byte ^ (1 << rng.random_range(0..8))).into_iter().collect(),
        ),
        6 => (4, edge.to_le_bytes().into()),
        7 => (4, edge.to_be_bytes().into()),
        8 => (end - start, vec![]),
        9 => (0, bytes[start..end].repeat(rng.random_range(1..200))),
        10 => (
            0,
            donor
                .iter()
                .copied()
                .skip(rng.random_range(0..donor.len()))
                .take(rng.random_range(1..64))
                .collect(),
        ),
        _ => (bytes.len(), vec![]),
    };
    bytes.splice(start..bytes.len().min(start + removed), inserted);
}

/// Otherwise hardly any change to a PNG would get past its chunks' checksums.
fn mend_checksums(png: &mut [u8]) {
    let mut at = 8;
    while let Some(length) = png.get(at..).and_then(|rest| rest.first_chunk()) {
        let end = at + 8 + u32::from_be_bytes(*length) as usize;
        if end + 4 > png.len() {
            break;
        }
        let checksum = crc32fast::hash(&png[at + 4..end]).to_be_bytes();
        png[end..end + 4].copy_from_slice(&checksum);
        at = end + 4;
    }
}

/// `read` says whether it accepted its input. Some inputs must be accepted and some refused.
fn fuzz(seeds: Vec<Vec<u8>>, read: fn(&mut [u8]) -> bool) {
    let seconds = std::env::var("RLKIT_FUZZ_SECONDS").ok().map(|text| text.parse().unwrap());
    let deadline = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let (sender, outcomes) = mpsc::channel();
    let worker = std::thread::spawn(move || {
        for case in
            (0..).take_while(|case| deadline.map_or(*case < CASES, |end| Instant::now() < end))
        {
            let mut rng = Rng::seed_from_u64(case);
            let mut input = seeds[rng.random_range(0..seeds.len())].clone();
            (0..rng.random_range(1..4)).for_each(|_| mutate(&mut input, &mut rng, &seeds));
            sender.send(read(&mut input)).unwrap();
        }
    });
    let (mut cases, mut accepted) = (0, 0);
    loop {
        match outcomes.recv_timeout(HANG) {
            Ok(outcome) => (cases, accepted) = (cases + 1, accepted + u64::from(outcome)),
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("case {cases} hangs"),
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    assert!(worker.join().is_ok(), "case {cases} panics");
    println!("{accepted} of {cases} inputs accepted");
    assert!(accepted > cases / 100 && accepted < cases);
}

#[test]
fn pictures_and_their_exif() {
    let payload =
        Payload::new().with_source("plot.py", "print(1)").with_data("a/b.csv", "1,2\n".repeat(50));
    let plain = [
        fixture("legacy-plots/lists.png"),
        fixture("legacy-plots/photo.jpg"),
        b"<svg></svg>".into(),
    ];
    let mut seeds: Vec<_> = plain.iter().map(|picture| embed(picture, &payload).unwrap()).collect();
    seeds.extend([fixture("payload-format-1.png"), fixture("edited-exif.jpg")]);
    fuzz(seeds, |picture| {
        if picture.starts_with(b"\x89PNG") {
            mend_checksums(picture);
        }
        // Whatever takes a payload has to give it back.
        let archive = b"PK, and enough bytes after it to be worth a tag";
        if let Ok(packed) = container::embed(picture, archive) {
            assert!(
                matches!(container::extract(&packed), Ok(Some(Found::Archive(found))) if found == archive)
            );
        }
        extract(picture).is_ok()
    });
}

#[test]
fn pickles() {
    let pickle = |name: &str| match container::extract(&fixture(name)) {
        Ok(Some(Found::Pickle(pickle))) => pickle.to_vec(),
        _ => panic!("{name} has no pickle"),
    };
    let names = ["arrays.png", "lists.png", "opaque.png", "photo.jpg"];
    fuzz(names.map(|name| pickle(&format!("legacy-plots/{name}"))).into(), |pickle| {
        legacy::read(pickle).is_ok()
    });
}
