//! What the tests of all algorithms share.

pub(super) mod allocations;
