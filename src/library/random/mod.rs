//! Random numbers from explicit keys, with the same bits as JAX's default generator, Threefry.
//!
//! A key is an array of two `u32`. Use each key once, and [`split`] it for more.

mod continuous;
mod discrete;

use std::f64::consts::SQRT_2;

pub use continuous::*;
pub use discrete::*;

use crate::library::common::*;

/// The key for a seed.
///
/// ```
/// # use tracelo::prelude::*;
/// let [first, second] = random::split(&random::key(7));
/// let draw = |key| random::normal(key, 3, DType::F32).to_vec::<f32>();
/// assert_eq!(draw(&first)?, draw(&first)?);
/// assert_ne!(draw(&first)?, draw(&second)?);
/// # Ok::<(), tracelo::Error>(())
/// ```
pub fn key(seed: u64) -> Array {
    Array::from([(seed >> 32) as u32, seed as u32])
}

/// `N` new keys: `let [first, second] = random::split(&key);`.
#[track_caller]
pub fn split<const N: usize>(key: &Array) -> [Array; N] {
    lift(|| Ok(split_n(key, N).split(0).map(|key| key.squeeze(0))))
}

/// `count` new keys as the rows of one array, for `vmap` or `scan`.
#[track_caller]
pub fn split_n(key: &Array, count: impl Into<Extent>) -> Array {
    lift(|| Ok(stack(blocks(key, &[count.into()])?, -1)))
}

/// A new key for an integer, such as the number of a step.
#[track_caller]
pub fn fold_in(key: &Array, data: impl Operand) -> Array {
    lift(|| {
        let data = data.into_array();
        let fits = data.dtype().is_integer() && data.ndim() == 0;
        require!(fits, type_error!("fold_in takes an integer scalar, not {}", data.type_name()));
        // A plain number first takes its own dtype, so that it wraps where it does not fit.
        let word = data.astype(data.dtype()).astype(DType::U32);
        Ok(stack(threefry(key, [0u32.into(), word])?, 0))
    })
}

/// Uniform bits of an unsigned dtype.
#[track_caller]
pub fn bits(key: &Array, shape: impl Shape, dtype: DType) -> Array {
    lift(|| {
        let [high, low] = blocks(key, &extend::symbolic_extents(&shape)?)?;
        match dtype {
            DType::U64 => Ok(high.astype(dtype) << 32 | low.astype(dtype)),
            _ if np::iinfo(dtype).is_ok_and(|limits| limits.min == 0) => Ok((high ^ low).astype(dtype)),
            _ => Err(type_error!("random bits need an unsigned dtype, not {dtype}")),
        }
    })
}

/// Floats that are uniform from `range.start` up to, but without, `range.end`.
#[track_caller]
pub fn uniform(key: &Array, shape: impl Shape, range: std::ops::Range<f64>, dtype: DType) -> Array {
    uniform_between(key, shape, range.start, range.end, dtype)
}

/// [`uniform`] between arrays, which are broadcast to `shape`.
#[track_caller]
pub fn uniform_between(
    key: &Array,
    shape: impl Shape,
    low: impl Operand,
    high: impl Operand,
    dtype: DType,
) -> Array {
    lift(|| {
        let format = float_format(dtype)?;
        let unsigned = match dtype.bits() {
            16 => DType::U16,
            32 => DType::U32,
            _ => DType::U64,
        };
        let drawn = if format.nmant < 8 { DType::U8 } else { unsigned };
        // Random mantissas under the exponent of 1 are uniform between 1 and 2.
        let mantissas = bits(key, shape, drawn).astype(unsigned) >> (drawn.bits() - format.nmant as usize);
        let one = ((1u64 << (format.nexp - 1)) - 1) << format.nmant;
        let unit = lax::bitcast_convert(&(mantissas | one), dtype) - 1;
        let (low, high) = (low.into_array().astype(dtype), high.into_array().astype(dtype));
        Ok((&unit * (high - &low) + &low).maximum(low).broadcast_to(unit.extents()))
    })
}

/// Floats from the standard normal distribution.
#[track_caller]
pub fn normal(key: &Array, shape: impl Shape, dtype: DType) -> Array {
    lift(|| Ok(SQRT_2 * uniform(key, shape, above_minus_one(dtype)?..1.0, dtype).erf_inv()))
}

fn above_minus_one(dtype: DType) -> Result<f64> {
    float_format(dtype).map(|format| format.eps / 2.0 - 1.0)
}

fn parameter(value: impl Operand, shape: impl Shape, dtype: DType) -> Result<Array> {
    float_format(dtype)?;
    Ok(full(shape, value, dtype))
}

/// Floats from the standard Gumbel distribution.
#[track_caller]
pub fn gumbel(key: &Array, shape: impl Shape, dtype: DType) -> Array {
    lift(|| Ok(-(-uniform(key, shape, float_format(dtype)?.tiny..1.0, dtype).log()).log()))
}

/// Bools that are true with probability `p`, which is broadcast to `shape`.
#[track_caller]
pub fn bernoulli(key: &Array, p: impl Operand, shape: impl Shape) -> Array {
    lift(|| {
        let p = p.into_array();
        let dtype = if extend::is_weak(&p) { DType::F32 } else { inexact(p.dtype()) };
        let p = parameter(p, &extend::symbolic_extents(&shape)?, dtype)?;
        Ok(uniform(key, shape, 0.0..1.0, dtype).lt(p))
    })
}

/// One `i32` index along `axis` for each line of `logits`, drawn with the probabilities `softmax(logits)`.
#[track_caller]
pub fn categorical(key: &Array, logits: &Array, axis: impl Int) -> Array {
    lift(|| Ok((gumbel(key, logits.check()?.extents(), logits.dtype()) + logits).argmax(axis)))
}

/// Integers that are uniform over a range, as `i32`. An empty range gives its start.
#[track_caller]
pub fn randint(key: &Array, shape: impl Shape, range: std::ops::Range<i32>) -> Array {
    randint_between(key, shape, range.start, range.end)
}

/// [`randint`] from `low` up to, but without, `high`, which are broadcast to `shape` and limited to the range of `i32`.
#[track_caller]
pub fn randint_between(key: &Array, shape: impl Shape, low: impl Operand, high: impl Operand) -> Array {
    lift(|| {
        let limited =
            |bound: Array, most: i64| bound.astype(DType::F64).clip(i32::MIN, most).astype(DType::I64);
        let (low, high) = (limited(low.into_array(), i32::MAX.into()), limited(high.into_array(), 1 << 31));
        let (shape, span) = (extend::symbolic_extents(&shape)?, (high - &low).maximum(1).astype(DType::U32));
        // The span of the whole range wraps to 0, which XLA's compiler crashes on as a divisor.
        let within = |x: Array| where_(span.equal(0), &x, &x % span.maximum(1));
        let [first, second] = split(key).map(|key| within(bits(&key, &shape[..], DType::U32)));
        let multiplier = within(within(full((), 1 << 16, DType::U32)).square());
        Ok((within(first * multiplier + second).astype(DType::I32) + low.astype(DType::I32))
            .broadcast_to(shape))
    })
}

/// The numbers below `count` in a random order, as `i32`.
#[track_caller]
pub fn permutation(key: &Array, count: usize) -> Array {
    lift(|| {
        // Each round sorts by 32 random bits, and there are enough rounds that ties hardly matter.
        let rounds = (3.0 * (count.max(1) as f64).ln() / f64::from(u32::MAX).ln()).ceil() as usize;
        let round = |(key, order): (Array, Array), _| {
            let [key, own] = split(&key);
            (key, lax::sort(&(bits(&own, count, DType::U32), order), 0, |a, b| a.0.lt(&b.0)).1)
        };
        Ok((0..rounds).fold((key.clone(), arange(0..count)), round).1)
    })
}

/// Zeroes each element with probability `rate`, and scales the others to keep the mean.
#[track_caller]
pub fn dropout(key: &Array, x: &Array, rate: f64) -> Array {
    let share = if rate < 1.0 { 1.0 - rate } else { 1.0 };
    lift(|| Ok(where_(bernoulli(key, 1.0 - rate, x.check()?.extents()), x / share, 0)))
}

fn float_format(dtype: DType) -> Result<np::FloatInfo> {
    let format = np::finfo(dtype).ok().filter(|_| dtype.is_float() && dtype.bits() >= 16);
    format.ok_or_else(|| type_error!("random floats need bf16, f16, f32 or f64, not {dtype}"))
}

/// Returns the number of elements of an array of this type, and fails if no such array could be addressed.
fn element_count(shape: &[usize], dtype: DType) -> usize {
    placeholder(shape, dtype).size()
}

/// Two random words for each position, which depend on nothing but the key and that position.
fn blocks(key: &Array, shape: &[Extent]) -> Result<[Array; 2]> {
    let len: Extent = placeholder(shape, DType::U32).extents().into_iter().product();
    let counters = if Extent::from(u32::MAX).is_at_least(len) {
        [0u32.into(), lax::iota(len, 0, DType::U32).reshape(shape)]
    } else {
        let positions = lax::iota(len, 0, DType::U64).reshape(shape);
        [&positions >> 32, positions].map(|word| word.astype(DType::U32))
    };
    threefry(key, counters)
}

/// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3".
fn threefry(key: &Array, [first, second]: [Array; 2]) -> Result<[Array; 2]> {
    let is_key = key.dtype() == DType::U32 && key.shape() == [2];
    require!(
        is_key,
        type_error!("a random key is a u32[2], not {}; for many keys use `vmap`", key.type_name())
    );
    let keys = [key.get(0), key.get(1), key.get(0) ^ key.get(1) ^ 0x1bd1_1bda];
    let (mut a, mut b) = (first + &keys[0], second + &keys[1]);
    for group in 1..=5 {
        for rotation in [[17, 29, 16, 24], [13, 15, 26, 6]][group % 2] {
            a += &b;
            b = &a ^ (&b << rotation | &b >> (32 - rotation));
        }
        a += &keys[group % 3];
        b += &keys[(group + 1) % 3] + group;
    }
    Ok([a, b])
}
