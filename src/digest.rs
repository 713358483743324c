//! Checksums, as logs and stored formats spell them.

use sha2::{Digest, Sha256};

/// In lower-case hexadecimal.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    sha256_of([bytes])
}

/// Of these pieces, one after the other.
pub(crate) fn sha256_of<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
    let hasher = pieces.into_iter().fold(Sha256::new(), Sha256::chain_update);
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
