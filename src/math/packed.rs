//! Floats as one run of little-endian bytes, which serialises far quicker than they do one by one.

use serde::{Deserialize, Deserializer, Serializer};

pub fn to_bytes(floats: &[f32]) -> Vec<u8> {
    floats.iter().map(|x| x.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

pub fn from_bytes(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

pub fn serialize<S: Serializer>(floats: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&to_bytes(floats))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f32>, D::Error> {
    Ok(from_bytes(&serde_bytes::ByteBuf::deserialize(deserializer)?))
}
