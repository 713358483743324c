//! Checksums, as logs and stored formats spell them.

use std::io::{self, BufRead, BufReader, Read};

use sha2::{Digest, Sha256};

/// In lower-case hexadecimal.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    sha256_of([bytes])
}

/// Of these pieces, one after the other.
pub(crate) fn sha256_of<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
    hexadecimal(pieces.into_iter().fold(Sha256::new(), Sha256::chain_update))
}

/// Of all that these give, one after the other.
pub(crate) fn sha256_of_readers(
    readers: impl IntoIterator<Item = io::Result<impl Read>>,
) -> io::Result<String> {
    let mut hasher = Sha256::new();
    for reader in readers {
        let mut reader = BufReader::with_capacity(1 << 16, reader?);
        while let piece @ [_, ..] = reader.fill_buf()? {
            let length = piece.len();
            hasher.update(piece);
            reader.consume(length);
        }
    }
    Ok(hexadecimal(hasher))
}

fn hexadecimal(hasher: Sha256) -> String {
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
