//! Pure maths on slices, which every algorithm may use.

pub(crate) mod average;
pub(crate) mod distribution;
pub(crate) mod interval;
pub(crate) mod moments;
pub(crate) mod packed;
pub(crate) mod random;
