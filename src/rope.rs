//! Bytes that grow at their end, and whose clones share what they have in common.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A piece of this size is never copied again.
const SETTLED_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct Rope(Vec<Arc<[u8]>>);

impl Rope {
    /// Small pieces are joined as the digits of a binary counter carry, so there are never many.
    pub fn push(&mut self, bytes: &[u8]) {
        let mut piece: Arc<[u8]> = bytes.into();
        while let Some(last) = self.0.pop_if(|last| last.len() <= piece.len().min(SETTLED_BYTES)) {
            piece = [last, piece].concat().into();
        }
        self.0.extend(Some(piece).filter(|piece| !piece.is_empty()));
    }

    pub fn len(&self) -> usize {
        self.pieces().map(<[u8]>::len).sum()
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|piece| &**piece)
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0.concat()
    }

    /// All of it in one piece, which is no copy if it is in one already.
    pub fn joined(&self) -> Arc<[u8]> {
        match &self.0[..] {
            [whole] => whole.clone(),
            _ => self.to_vec().into(),
        }
    }
}

impl From<Arc<[u8]>> for Rope {
    fn from(bytes: Arc<[u8]>) -> Self {
        Self(vec![bytes])
    }
}

impl From<&[u8]> for Rope {
    fn from(bytes: &[u8]) -> Self {
        Self(vec![bytes.into()])
    }
}

impl<'a> FromIterator<&'a Rope> for Rope {
    fn from_iter<I: IntoIterator<Item = &'a Rope>>(ropes: I) -> Self {
        Self(ropes.into_iter().flat_map(|rope| rope.0.iter().cloned()).collect())
    }
}

impl Serialize for Rope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.to_vec())
    }
}

impl<'de> Deserialize<'de> for Rope {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(serde_bytes::ByteBuf::deserialize(deserializer)?[..].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_keeps_every_byte_and_copies_only_the_end() {
        let (mut rope, mut plain) = (Rope::default(), vec![]);
        for round in 0..20_000u32 {
            let (before, added) = (rope.clone(), round.to_le_bytes().repeat(17));
            rope.push(&added);
            plain.extend(added);
            let is_new = |piece: &&Arc<[u8]>| !before.0.iter().any(|old| Arc::ptr_eq(old, piece));
            let copied: usize = rope.0.iter().filter(is_new).map(|piece| piece.len()).sum();
            assert!(copied <= 2 * SETTLED_BYTES && rope.0.len() < 40);
        }
        assert!(rope.to_vec() == plain && rope.len() == plain.len());
    }
}
