//! What a blocked product runs on: an instruction set, and a precision.
//!
//! Factors are 32-bit words. A word is an f32, or two bf16 that are neighbours along the depth, with
//! the earlier in the low half. Sums are always f32.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;

use super::super::simd::{InstructionSet, Isa, WithIsa};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Engine {
    Plain(InstructionSet),
    /// AVX-512's foundation alone, which is all that Skylake and Cascade Lake have. It gives AVX2's
    /// bits, since each sum has a lane to itself.
    #[cfg(target_arch = "x86_64")]
    Foundation(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Bf16(Avx512<true>),
    /// What the bf16 instruction computes, by f32 instructions.
    Emulated(InstructionSet),
}

impl Engine {
    /// The fastest that gives the bits of `set`.
    pub fn widest(set: InstructionSet) -> Self {
        #[cfg(target_arch = "x86_64")]
        if matches!(set, InstructionSet::Avx2(_)) && is_x86_feature_detected!("avx512f") {
            return Self::Foundation(Avx512(()));
        }
        Self::Plain(set)
    }

    /// If this CPU has the instruction.
    pub fn bf16() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16") {
            return Some(Self::Bf16(Avx512(())));
        }
        None
    }

    /// How many factors a word holds.
    pub fn factors(self) -> usize {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(_) => 2,
            Self::Emulated(_) => 2,
            _ => 1,
        }
    }

    pub(in super::super) fn dispatch(self, work: impl WithLanes) {
        match self {
            Self::Plain(set) => set.dispatch(OnSet::<_, false>(work)),
            #[cfg(target_arch = "x86_64")]
            Self::Foundation(lanes) => work.run(lanes),
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(lanes) => work.run(lanes),
            Self::Emulated(set) => set.dispatch(OnSet::<_, true>(work)),
        }
    }
}

pub(in super::super) trait WithLanes {
    fn run<L: Lanes>(self, lanes: L);
}

/// The few operations that a product needs. They are only quick inside [`Lanes::enter`].
pub(in super::super) trait Lanes: Copy {
    type Vector: Copy;
    const LANES: usize;
    const REGISTERS: usize;

    fn enter(self, work: impl FnOnce());
    fn splat(self, word: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn relu(self, x: Self::Vector) -> Self::Vector;
    /// `sum + a b`, for words.
    fn multiply_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;

    /// # Safety
    /// As for [`Isa::read`].
    unsafe fn read(self, from: *const f32) -> Self::Vector;

    /// # Safety
    /// As for [`Isa::write`].
    unsafe fn write(self, to: *mut f32, vector: Self::Vector);
}

struct OnSet<W, const PAIRS: bool>(W);

impl<W: WithLanes, const PAIRS: bool> WithIsa for OnSet<W, PAIRS> {
    type Output = ();

    fn run<I: Isa>(self, isa: I) {
        self.0.run(Generic::<I, PAIRS>(isa));
    }
}

#[derive(Clone, Copy)]
pub(in super::super) struct Generic<I, const PAIRS: bool>(pub I);

impl<I: Isa, const PAIRS: bool> Lanes for Generic<I, PAIRS> {
    type Vector = I::Vector;
    const LANES: usize = I::LANES;
    const REGISTERS: usize = I::REGISTERS;

    #[inline(always)]
    fn enter(self, work: impl FnOnce()) {
        self.0.token().vectorize(work);
    }

    #[inline(always)]
    fn splat(self, word: f32) -> I::Vector {
        self.0.splat(word)
    }

    #[inline(always)]
    fn add(self, a: I::Vector, b: I::Vector) -> I::Vector {
        a + b
    }

    #[inline(always)]
    fn relu(self, x: I::Vector) -> I::Vector {
        self.0.splat(0.0).max(x)
    }

    #[inline(always)]
    fn multiply_add(self, a: I::Vector, b: I::Vector, sum: I::Vector) -> I::Vector {
        if !PAIRS {
            return a.mul_add(b, sum);
        }
        // `vdpbf16ps` adds the high halves' product first.
        let (a, b) = (a.to_bits(), b.to_bits());
        let high = I::Vector::from_bits(a >> 16 << 16);
        let sum = high.mul_add(I::Vector::from_bits(b >> 16 << 16), sum);
        I::Vector::from_bits(a << 16).mul_add(I::Vector::from_bits(b << 16), sum)
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> I::Vector {
        // SAFETY: the caller's promise.
        unsafe { self.0.read(from) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, vector: I::Vector) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write(to, vector) }
    }
}

/// Proof that the CPU has AVX-512F, and with `BF16` that extension too.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512<const BF16: bool>(());

#[cfg(target_arch = "x86_64")]
impl<const BF16: bool> Lanes for Avx512<BF16> {
    type Vector = __m512;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enter(self, work: impl FnOnce()) {
        #[target_feature(enable = "avx512f")]
        fn foundation(work: impl FnOnce()) {
            work();
        }
        #[target_feature(enable = "avx512f,avx512bf16")]
        fn bf16(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` is the proof.
        unsafe { if BF16 { bf16(work) } else { foundation(work) } }
    }

    #[inline(always)]
    fn splat(self, word: f32) -> __m512 {
        // SAFETY: `self` is the proof.
        unsafe { _mm512_set1_ps(word) }
    }

    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        // SAFETY: `self` is the proof.
        unsafe { _mm512_add_ps(a, b) }
    }

    #[inline(always)]
    fn relu(self, x: __m512) -> __m512 {
        // SAFETY: `self` is the proof.
        unsafe { _mm512_max_ps(_mm512_setzero_ps(), x) }
    }

    #[inline(always)]
    fn multiply_add(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
        let pairs = std::mem::transmute::<__m512, __m512bh>;
        // SAFETY: `self` is the proof, and any bits are pairs of bf16.
        unsafe {
            if BF16 {
                _mm512_dpbf16_ps(sum, pairs(a), pairs(b))
            } else {
                _mm512_fmadd_ps(a, b, sum)
            }
        }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> __m512 {
        // SAFETY: `self` is the proof, and the caller promises the rest.
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, vector: __m512) {
        // SAFETY: as above.
        unsafe { _mm512_storeu_ps(to, vector) }
    }
}

/// Asks for the cache line at any address, valid or not, to be brought to the second level.
#[inline(always)]
pub(super) fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}
