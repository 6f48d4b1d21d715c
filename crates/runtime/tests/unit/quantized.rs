//! Every row of the table for packed weights that this CPU can run, against one plain loop.

use half::{bf16, f16};

use super::*;
use crate::tensor::{Buffer, DType};

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Returns a number that every type of floats holds. Some are subnormal in `f16`.
    fn real(&mut self) -> f32 {
        (self.below(255) as f32 - 127.0) / self.pick(&[16.0, 128.0, 4096.0, 16777216.0])
    }
}

/// Appends fields of some bits to a record, from a new word on. Field `k` goes to `place(k)`.
fn append(record: &mut Vec<u32>, fields: &[u32], bits: usize, place: impl Fn(usize) -> usize) {
    let (start, per_word) = (record.len(), 32 / bits);
    record.resize(start + fields.len().div_ceil(per_word), 0);
    for (k, field) in fields.iter().enumerate() {
        record[start + k / per_word] |= (field & u32::MAX >> (32 - bits)) << place(k % per_word);
    }
}

fn factors(
    random: &mut Random,
    record: &mut Vec<u32>,
    kept: Option<Factors>,
    groups: usize,
    neutral: f32,
) -> Vec<f32> {
    let Some(Factors { dtype, shared_by }) = kept else { return vec![neutral; groups] };
    let floats: Vec<f32> = (0..groups / shared_by.unwrap_or(1)).map(|_| random.real()).collect();
    let bits = |&x: &f32| if dtype == DType::F16 { f16::from_f32(x).to_bits().into() } else { x.to_bits() };
    append(record, &floats.iter().map(bits).collect::<Vec<_>>(), dtype.bits(), |k| k * dtype.bits());
    let Some(count) = shared_by else { return floats };
    let bytes: Vec<u32> = (0..groups).map(|_| random.below(256) as u32).collect();
    append(record, &bytes, 8, |k| 8 * k);
    (0..groups).map(|group| f32::from(bytes[group] as i8) * floats[group / count]).collect()
}

/// Returns a column's record, and each of its weights as the two terms that make it up.
fn column(random: &mut Random, format: &WeightFormat, is_extreme: bool) -> (Vec<u32>, Vec<[f64; 2]>) {
    let (mut record, groups, bits) = (Vec::new(), format.groups(), format.values.bits());
    if !format.values.is_integer() {
        let reals: Vec<f32> = (0..format.depth).map(|_| random.real()).collect();
        let is_brain = format.values == WeightValues::Bf16;
        let narrow = |&x: &f32| {
            u32::from(if is_brain { bf16::from_f32(x).to_bits() } else { f16::from_f32(x).to_bits() })
        };
        append(&mut record, &reals.iter().map(narrow).collect::<Vec<_>>(), 16, |k| 16 * k);
        return (record, reals.into_iter().map(|x| [x.into(), 0.0]).collect());
    }
    let scales = factors(random, &mut record, format.scales, groups, 1.0);
    let offsets = factors(random, &mut record, format.offsets, groups, 0.0);
    let zeros: Vec<u32> =
        (0..groups).map(|_| if format.has_zeros { random.below(256) as u32 } else { 0 }).collect();
    append(&mut record, &zeros[..if format.has_zeros { groups } else { 0 }], 8, |k| 8 * k);
    let value = |_| if is_extreme { (1 << bits) - 1 } else { random.below(1 << bits) as u32 };
    let values: Vec<u32> = (0..format.depth).map(value).collect();
    let planes = if bits == 5 || bits == 6 { vec![(4, bits - 4), (0, 4)] } else { vec![(0, bits)] };
    for (lowest, bits) in planes {
        append(&mut record, &values.iter().map(|it| it >> lowest).collect::<Vec<_>>(), bits, |k| {
            k % 4 * 8 + k / 4 * bits
        });
    }
    let weight = |k: usize| {
        let group = k / format.group;
        let centred = values[k] as i32 - format.zero - zeros[group] as i32;
        [f64::from(centred) * f64::from(scales[group]), offsets[group].into()]
    };
    (record, (0..format.depth).map(weight).collect())
}

fn some_format(random: &mut Random, values: WeightValues, activations: Activations) -> WeightFormat {
    let (group, groups) = (CHUNK * random.pick(&[1, 2, 3, 5]), random.pick(&[1, 2, 3, 4, 6, 16]));
    let depth = group * groups;
    let mut format =
        WeightFormat { values, depth, group: depth, zero: 0, has_zeros: false, scales: None, offsets: None };
    if values.is_integer() {
        (format.zero, format.has_zeros) = (random.pick(&[0, 8, 128, -5]), random.below(3) == 0);
    }
    if values.is_integer() && activations != Activations::Integers {
        let mut some = || {
            let shared_by =
                random.pick(&[None, Some(1), Some(2), Some(8)]).filter(|count| groups % count == 0);
            (random.below(4) > 0)
                .then_some(Factors { dtype: random.pick(&[DType::F16, DType::F32]), shared_by })
        };
        (format.group, format.scales, format.offsets) = (group, some(), some());
    }
    format
}

fn check(
    random: &mut Random,
    instructions: InstructionSet,
    dots: Dots,
    values: WeightValues,
    activations: Activations,
    rows: usize,
) {
    let (format, columns, is_extreme) =
        (some_format(random, values, activations), 1 + random.below(70), random.below(4) == 0);
    assert!(format.is_valid());
    let (block_rows, shares_columns, stack) =
        (2 + 2 * random.below(8), random.below(2) == 0, random.pick(&[None, Some(2)]));
    let product = QuantizedProduct {
        instructions,
        format,
        activations,
        rows,
        columns,
        stack,
        block_rows,
        shares_columns,
    };
    let (words, skipped) = (format.layout().end, stack.map_or(0, |_| product.matrix_bytes() / 4));
    let (mut panels, mut weights) = (vec![0u32; skipped + product.matrix_bytes() / 4], Vec::new());
    for number in 0..columns {
        let (record, own) = column(random, &format, is_extreme);
        assert_eq!(record.len(), words);
        (0..words).for_each(|word| {
            panels[skipped + (number / 16 * words + word) * 16 + number % 16] = record[word]
        });
        weights.push(own);
    }

    let mut bytes: Vec<i8> =
        (0..rows * format.depth).map(|_| if is_extreme { -128 } else { random.below(256) as i8 }).collect();
    let scale = |_| if activations == Activations::Integers { 1.0 } else { random.real() };
    let mut scales: Vec<f32> = (0..rows * format.groups()).map(scale).collect();
    let mut floats: Vec<f32> =
        bytes.iter().enumerate().map(|(at, &it)| f32::from(it) * scales[at / format.group]).collect();
    let (mut result, mut index) = (vec![u32::MAX; rows * columns + 16], 7i32);
    let left = if activations == Activations::Floats {
        floats.as_mut_ptr().cast()
    } else {
        bytes.as_mut_ptr().cast()
    };
    let mut pointers = vec![result.as_mut_ptr().cast(), panels.as_mut_ptr().cast(), left];
    pointers.extend((activations == Activations::Scaled).then_some(scales.as_mut_ptr().cast::<u8>()));
    pointers.extend(stack.map(|_| (&raw mut index).cast::<u8>()));
    let (mut workspace, cut) =
        (Buffer::zeroed(product.workspace_bytes() + 4096).unwrap(), random.below(product.dispatch_rows()));
    for own in [cut..product.dispatch_rows(), 0..cut].into_iter().filter(|own| !own.is_empty()) {
        // SAFETY: the CPU has these instructions, and each array has the size that the product states.
        unsafe {
            product.run_with(
                &packed_kernels(dots, values),
                &pointers,
                own,
                workspace.bytes_mut().as_mut_ptr(),
            )
        };
    }

    assert!(result[rows * columns..] == [u32::MAX; 16] && workspace.bytes().ends_with(&[0; 4096]));
    for (at, &bits) in result[..rows * columns].iter().enumerate() {
        let terms = floats[at / columns * format.depth..].iter().zip(&weights[at % columns]);
        let terms = terms.flat_map(|(&x, parts)| parts.map(|part| f64::from(x) * part));
        let (sum, magnitude) = terms.fold((0.0, 0.0), |(sum, all), term| (sum + term, all + term.abs()));
        let is_right = match activations {
            Activations::Integers => f64::from(bits as i32) == sum,
            // This is the bound that `docs/numerics.md` gives for sums of equal terms.
            _ => (f64::from(f32::from_bits(bits)) - sum).abs() <= 3e-5 * magnitude,
        };
        assert!(is_right, "{dots:?}, {product:?}: element {at} is {bits:#x}, not {sum}");
    }
}

#[test]
fn every_row_of_the_table_gives_the_sums_of_a_plain_loop() {
    let sets = InstructionSet::ALL.into_iter().filter(|set| set.is_present());
    let mut rows: Vec<_> = sets.flat_map(|set| [(set, Dots::Of(set)), (set, Dots::best(set))]).collect();
    #[cfg(target_arch = "aarch64")]
    rows.extend(
        (Dots::best(InstructionSet::Neon) == Dots::I8mm).then_some((InstructionSet::Neon, Dots::Sdot)),
    );
    rows.dedup();
    let mut random = Random(1);
    for ((set, dots), values) in
        rows.into_iter().flat_map(|row| WeightValues::ALL.map(|values| (row, values)))
    {
        let kinds = [Activations::Floats, Activations::Integers, Activations::Scaled];
        for &activations in &kinds[..if values.is_integer() { 3 } else { 1 }] {
            [1, 2, 3, 4, 5, 6, 7, 17]
                .into_iter()
                .for_each(|rows| check(&mut random, set, dots, values, activations, rows));
        }
    }
}
