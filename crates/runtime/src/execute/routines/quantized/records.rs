//! Reads the parts of packed weights into registers, for as many columns as a register has lanes.

use std::marker::PhantomData;

use super::format::{CHUNK, Factors, RecordLayout, WeightFormat, WeightValues};
use super::words::Words;
use crate::execute::routines::CACHE_LINE;
use crate::execute::routines::shuffles::Reals;
use crate::execute::routines::simd::Vector;
use crate::tensor::DType;

/// In these floats, bit 0, 4, 8 or 12 stands for one. A value that lies from that bit on is converted where it is, by giving it the
/// float's exponent and subtracting the float.
const BIASES: [f32; 4] = [(1 << 23) as f32, (1 << 19) as f32, (1 << 15) as f32, (1 << 11) as f32];

/// The records of neighbouring columns of one panel. `VALUES` is a position in [`WeightValues::ALL`].
///
/// Every method requires that the CPU has `W`, and that the records have what it is asked for.
#[derive(Clone, Copy)]
pub(in crate::execute::routines) struct Records<'a, W, const VALUES: usize> {
    first: *const u8,
    layout: &'a RecordLayout,
    register: PhantomData<W>,
}

/// What turns a group's values into weights.
#[derive(Clone, Copy)]
pub(super) struct Dequantization<F> {
    /// The zero point, plus each of the [`BIASES`].
    zeros: [F; 4],
    scale: F,
    offset: F,
}

// SAFETY, for each block: passed on from the caller.
impl<'a, W: Words, const VALUES: usize> Records<'a, W, VALUES> {
    pub(super) const VALUES: WeightValues = WeightValues::ALL[VALUES];

    #[inline(always)]
    pub(super) fn new(first: *const u8, layout: &'a RecordLayout) -> Self {
        Self { first, layout, register: PhantomData }
    }

    #[inline(always)]
    unsafe fn word(self, start: usize, number: usize) -> W {
        unsafe { W::load(self.first.add(start * CACHE_LINE).add(number * CACHE_LINE)) }
    }

    /// Returns four integer values as bytes. A chunk has four such `quarter`s.
    #[inline(always)]
    pub(super) unsafe fn bytes(self, chunk: usize, quarter: usize) -> W {
        const EACH_BYTE: i32 = 0x0101_0101;
        unsafe {
            if Self::VALUES.bits() == 8 {
                return self.word(self.layout.values, 4 * chunk + quarter);
            }
            let low = self.word(self.layout.values, 2 * chunk + quarter / 2).shifted_right(quarter % 2 * 4);
            let (low, bits) = (low.and(W::splat(15 * EACH_BYTE)), Self::VALUES.high_bits());
            let high = match bits {
                0 => return low,
                1 => self.word(self.layout.high_plane, chunk / 2).shifted_right(chunk % 2 * 4),
                _ => self.word(self.layout.high_plane, chunk),
            };
            let high = match quarter * bits {
                place @ ..=4 => high.shifted_left(4 - place),
                place => high.shifted_right(place - 4),
            };
            low.or(high.and(W::splat((((1 << bits) - 1) << 4) * EACH_BYTE)))
        }
    }

    #[inline(always)]
    pub(super) unsafe fn zeros(self, group: usize) -> W {
        unsafe { self.word(self.layout.zeros, group / 4).shifted_right(group % 4 * 8).and(W::splat(0xff)) }
    }

    #[inline(always)]
    pub(super) unsafe fn scales(self, format: &WeightFormat, group: usize) -> W::Floats {
        unsafe { self.factors(&format.scales, self.layout.scales, group, 1.0) }
    }

    #[inline(always)]
    pub(super) unsafe fn offsets(self, format: &WeightFormat, group: usize) -> W::Floats {
        unsafe { self.factors(&format.offsets, self.layout.offsets, group, 0.0) }
    }

    #[inline(always)]
    unsafe fn factors(
        self,
        factors: &Option<Factors>,
        starts: [usize; 2],
        group: usize,
        neutral: f32,
    ) -> W::Floats {
        unsafe {
            let Some(Factors { dtype, shared_by }) = *factors else { return W::Floats::splat(neutral) };
            let number = group >> shared_by.unwrap_or(1).trailing_zeros();
            let floats = match dtype {
                DType::F16 => half_of(self.word(starts[0], number / 2), number % 2).halves_to_floats(),
                _ => self.word(starts[0], number).bits_as_floats(),
            };
            if shared_by.is_none() {
                return floats;
            }
            let bytes =
                self.word(starts[1], group / 4).shifted_left(24 - group % 4 * 8).shifted_right_signed(24);
            bytes.to_floats().mul(floats)
        }
    }

    #[inline(always)]
    pub(super) unsafe fn dequantization(
        self,
        format: &WeightFormat,
        group: usize,
    ) -> Dequantization<W::Floats> {
        unsafe {
            let shared = W::splat(format.zero);
            let zero = if format.has_zeros { shared.plus(self.zeros(group)) } else { shared }.to_floats();
            let mut zeros = [zero; 4];
            for (zero, bias) in zeros.iter_mut().zip(BIASES) {
                *zero = zero.add(W::Floats::splat(bias));
            }
            Dequantization { zeros, scale: self.scales(format, group), offset: self.offsets(format, group) }
        }
    }

    /// Returns the weights of one `term` of a chunk. The zero point goes first, so that a weight of zero is exactly that.
    #[inline(always)]
    pub(super) unsafe fn weights(
        self,
        by: &Dequantization<W::Floats>,
        chunk: usize,
        term: usize,
    ) -> W::Floats {
        unsafe {
            if Self::VALUES.is_integer() {
                let (words, place) = match Self::VALUES {
                    WeightValues::U4 => {
                        (self.word(self.layout.values, 2 * chunk + term / 8), term % 4 * 8 + term / 4 % 2 * 4)
                    }
                    _ => (self.bytes(chunk, term / 4), term % 4 * 8),
                };
                let (words, place) = (words.shifted_right(place / 16 * 16), place % 16);
                let values = words.and(W::splat(((1 << Self::VALUES.bits()) - 1) << place));
                let biased = values.or(W::splat(BIASES[place / 4].to_bits() as i32)).bits_as_floats();
                return biased.sub(by.zeros[place / 4]).mul_add(by.scale, by.offset);
            }
            let pair = self.word(self.layout.values, CHUNK / 2 * chunk + term / 2);
            match (Self::VALUES, term % 2) {
                (WeightValues::F16, half) => half_of(pair, half).halves_to_floats(),
                (_, 0) => pair.shifted_left(16).bits_as_floats(),
                _ => pair.and(W::splat(!0xffff)).bits_as_floats(),
            }
        }
    }
}

#[inline(always)]
unsafe fn half_of<W: Words>(words: W, half: usize) -> W {
    // SAFETY: passed on from the caller.
    unsafe { words.shifted_right(16 * half).and(W::splat(0xffff)) }
}
