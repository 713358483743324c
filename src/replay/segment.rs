//! Large, immutable parts of a run's state, which are saved once however many checkpoints name them.

use std::sync::{Arc, OnceLock};

use crate::digest::sha256_of;
use crate::rope::Rope;

/// Clones share their bytes.
#[derive(Clone, Default)]
pub(crate) struct Segment(Arc<(Rope, OnceLock<String>)>);

impl Segment {
    pub fn new(bytes: Rope) -> Self {
        Self(Arc::new((bytes, OnceLock::new())))
    }

    pub fn bytes(&self) -> &Rope {
        &self.0.0
    }

    /// Its SHA-256, which the first save works out.
    pub fn name(&self) -> &String {
        self.0.1.get_or_init(|| sha256_of(self.bytes().pieces()))
    }
}

/// Bytes that are still being added to. A segment of them costs only what is new since the last.
#[derive(Default)]
pub(super) struct Growing {
    pub bytes: Vec<u8>,
    shared: Rope,
}

impl Growing {
    pub fn after(earlier: &Segment) -> Self {
        Self { bytes: earlier.bytes().to_vec(), shared: earlier.bytes().clone() }
    }

    pub fn segment(&mut self) -> Segment {
        self.shared.push(&self.bytes[self.shared.len()..]);
        Segment::new(self.shared.clone())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.shared = Rope::default();
    }
}
