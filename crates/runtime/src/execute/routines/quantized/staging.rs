//! Copies rows of 8-bit integers into the order in which a microkernel reads them, and sums each of their groups.

use super::format::{CHUNK, WeightFormat};
use crate::execute::routines::Isa;
use crate::execute::routines::simd::with_features;

/// What a microkernel needs to know of one group of one row.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(in crate::execute::routines) struct RowGroup {
    /// What the weights' common zero point adds to each sum of products.
    pub start: i32,
    pub negated_sum: i32,
    pub scale: f32,
    /// The sum of the numbers that the integers stand for, which the weights' offset multiplies.
    pub scaled_sum: f32,
}

/// Some rows that go through a kernel together. In memory a strip has its [`RowGroup`]s, and then each chunk of each row in turn.
pub(super) struct Strip<'a> {
    pub format: &'a WeightFormat,
    /// The kernel's rows, of which only the first `rows` are filled.
    pub height: usize,
    pub rows: usize,
    pub takes_pairs: bool,
    /// The zero point of the weights, as the kernel takes them.
    pub zero: i32,
}

impl Strip<'_> {
    /// Returns the bytes that a row's groups take, and those of all that is staged for it.
    pub(super) fn row_bytes(format: &WeightFormat, takes_pairs: bool) -> [usize; 2] {
        let groups = format.groups() * size_of::<RowGroup>();
        [groups, groups + format.depth * if takes_pairs { 2 } else { 1 }]
    }

    /// # Safety
    /// The CPU has `isa`. `values` has the rows, `scales` is null or has a float for each of their groups, and `to` has room for
    /// the strip.
    pub(super) unsafe fn stage(&self, isa: Isa, values: *const i8, scales: *const f32, to: *mut u8) {
        let Self { format, height, rows, takes_pairs, zero } = *self;
        let ([group_bytes, all_bytes], groups, each) =
            (Self::row_bytes(format, takes_pairs), format.groups(), format.group / CHUNK);
        // SAFETY: passed on from the caller.
        unsafe {
            if rows < height {
                // Stale scales might be subnormal, which are slow to multiply.
                to.write_bytes(0, height * all_bytes);
            }
            let (row_groups, chunks) = (to.cast::<RowGroup>(), to.add(height * group_bytes));
            with_features(
                isa,
                #[inline(always)]
                || {
                    for row in 0..rows {
                        let from = values.add(row * format.depth).cast::<[i8; CHUNK]>();
                        for group in 0..groups {
                            let mut sum = 0i32;
                            for chunk in group * each..(group + 1) * each {
                                let (terms, place) = (*from.add(chunk), chunk * height + row);
                                sum += sum_of(terms);
                                match takes_pairs {
                                    true => chunks
                                        .cast::<[[i16; CHUNK / 2]; 2]>()
                                        .add(place)
                                        .write(by_parity(terms)),
                                    false => chunks.cast::<[i8; CHUNK]>().add(place).write(terms),
                                }
                            }
                            let scale =
                                if scales.is_null() { 1.0 } else { *scales.add(row * groups + group) };
                            let (start, scaled_sum) = (zero.wrapping_mul(-sum), scale * sum as f32);
                            row_groups.add(group * height + row).write(RowGroup {
                                start,
                                negated_sum: -sum,
                                scale,
                                scaled_sum,
                            });
                        }
                    }
                },
            );
        }
    }
}

/// x86 sums unsigned bytes with one instruction, so each is raised by 128.
#[inline(always)]
fn sum_of(terms: [i8; CHUNK]) -> i32 {
    let mut sum = 0;
    for term in terms {
        sum += u32::from(term as u8 ^ 0x80);
    }
    sum as i32 - 128 * CHUNK as i32
}

#[inline(always)]
fn by_parity(terms: [i8; CHUNK]) -> [[i16; CHUNK / 2]; 2] {
    let mut halves = [bytemuck::cast::<_, [i16; CHUNK / 2]>(terms); 2];
    halves[0].iter_mut().for_each(|pair| *pair = *pair << 8 >> 8);
    halves[1].iter_mut().for_each(|pair| *pair >>= 8);
    halves
}
