//! The instruction sets, and the choice among them at run time.
//!
//! Kernels are written once, generic over [`Isa`]. Their bodies go inside [`vectorized!`], and all
//! that they call must be `#[inline(always)]`: code that is not inlined loses the instruction set.

use fearless_simd::{Level, Simd, SimdBase, SimdFloat};

use crate::{Error, Result};

pub(crate) trait Isa: Copy + Send + 'static {
    type Token: Simd;
    type Vector: SimdFloat<Self::Token, Element = f32>;
    const LANES: usize = Self::Vector::LEN;
    /// Vector registers, which bound the size of a product's tile.
    const REGISTERS: usize;
    /// Whether the square root instruction costs more than a dozen multiply-adds, as Intel's does
    /// on 512 bits.
    const SLOW_ROOT: bool = false;

    fn token(self) -> Self::Token;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        Self::Vector::splat(self.token(), value)
    }

    /// The vector at `values[start..]`.
    #[inline(always)]
    fn load(self, values: &[f32], start: usize) -> Self::Vector {
        Self::Vector::from_slice(self.token(), &values[start..start + Self::LANES])
    }

    #[inline(always)]
    fn store(self, values: &mut [f32], start: usize, vector: Self::Vector) {
        vector.store_slice(&mut values[start..start + Self::LANES]);
    }

    /// # Safety
    /// `LANES` floats must be readable at `from`.
    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Self::Vector {
        // SAFETY: the caller's promise. Going through a slice would leave a null check behind.
        let lanes = unsafe { from.cast::<Lanes<Self>>().read_unaligned() };
        Self::Vector::load_array(self.token(), lanes)
    }

    /// # Safety
    /// `LANES` floats must be writable at `to`, with no reference to them alive.
    #[inline(always)]
    unsafe fn write(self, to: *mut f32, vector: Self::Vector) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Lanes<Self>>().write_unaligned(vector.to_array()) };
    }
}

/// `[f32; LANES]`.
type Lanes<I> = <<I as Isa>::Vector as SimdBase<<I as Isa>::Token>>::Array;

/// An instruction set with its own vector width.
#[derive(Clone, Copy)]
pub(crate) struct FullWidth<S, const REGISTERS: usize>(pub S);

impl<S: Simd, const REGISTERS: usize> Isa for FullWidth<S, REGISTERS> {
    type Token = S;
    type Vector = S::f32s;
    const REGISTERS: usize = REGISTERS;
    const SLOW_ROOT: bool = Self::LANES == 16;

    #[inline(always)]
    fn token(self) -> S {
        self.0
    }
}

/// Compiles `$body` with the instruction set of `$isa` enabled.
macro_rules! vectorized {
    ($isa:expr, $body:expr) => {
        fearless_simd::Simd::vectorize(
            $isa.token(),
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use vectorized;

/// Something to do with whichever instruction set is chosen.
pub(crate) trait WithIsa {
    type Output;
    fn run<I: Isa>(self, isa: I) -> Self::Output;
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    /// Only what every CPU of the architecture has.
    Portable,
    #[cfg(test)]
    SixteenLanes,
}

impl InstructionSet {
    /// Fastest first.
    pub fn available() -> Vec<Self> {
        #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(unused))]
        let level = Level::new();
        let sets = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(Self::Neon),
            Some(Self::Portable),
        ];
        sets.into_iter().flatten().collect()
    }

    /// What `RLKIT_SIMD` holds.
    pub fn named() -> Option<std::ffi::OsString> {
        std::env::var_os("RLKIT_SIMD").filter(|name| !name.is_empty())
    }

    /// The fastest, unless `RLKIT_SIMD` names another.
    pub fn chosen() -> Result<Self> {
        let available = Self::available();
        let Some(wanted) = Self::named() else {
            return Ok(available[0]);
        };
        available.iter().copied().find(|set| wanted.eq_ignore_ascii_case(set.name())).ok_or_else(
            || {
                let names: Vec<&str> = available.iter().map(|set| set.name()).collect();
                let (wanted, names) = (wanted.display(), names.join(", "));
                Error::input(format!("RLKIT_SIMD is `{wanted}`, but this CPU has only {names}"))
            },
        )
    }

    /// The set to use instead for brief work between long stretches of scalar code, if there is a
    /// better one. After 512-bit arithmetic, some Intel CPUs run slower for most of a millisecond.
    pub(crate) fn gentler(self) -> Option<Self> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => Level::new().as_avx2().map(Self::Avx2),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable => "portable",
            #[cfg(test)]
            Self::SixteenLanes => "sixteen lanes",
        }
    }

    #[inline]
    pub(crate) fn dispatch<W: WithIsa>(self, work: W) -> W::Output {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(token) => work.run(FullWidth::<_, 32>(token)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(token) => work.run(FullWidth::<_, 16>(token)),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(token) => work.run(FullWidth::<_, 32>(token)),
            Self::Portable => work.run(FullWidth::<_, 16>(baseline())),
            #[cfg(test)]
            Self::SixteenLanes => work.run(SixteenLanes(baseline())),
        }
    }
}

/// What every CPU of this architecture has.
#[cfg(target_arch = "x86_64")]
pub(crate) fn baseline() -> impl Simd {
    Level::baseline().as_sse2().expect("SSE2 is part of x86-64")
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn baseline() -> impl Simd {
    Level::baseline().as_neon().expect("NEON is part of AArch64")
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn baseline() -> impl Simd {
    fearless_simd::Fallback::new()
}

/// AVX-512's lanes and tile shapes on any CPU, so that its paths are tested everywhere.
#[cfg(test)]
#[derive(Clone, Copy)]
pub(crate) struct SixteenLanes<S>(pub S);

#[cfg(test)]
impl<S: Simd> Isa for SixteenLanes<S> {
    type Token = S;
    type Vector = fearless_simd::f32x16<S>;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn token(self) -> S {
        self.0
    }
}

#[cfg(test)]
impl InstructionSet {
    /// Every one of this CPU, and AVX-512's shapes.
    pub fn tested() -> Vec<Self> {
        [Self::available(), vec![Self::SixteenLanes]].concat()
    }
}
