//! What each instruction does to the bits of one lane. Where LLVM's result is poison, the result here is arbitrary.

use super::super::kernel::{Cast, FloatOp, FloatTest, IntOp, IntTest, Intrinsic, Scalar};
use tracelo_runtime::tensor::{DType, FloatFormat};

fn half() -> FloatFormat {
    FloatFormat::of(DType::F16).expect("it is a float")
}

impl Scalar {
    pub(super) fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub(super) fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub(super) fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub(super) fn signed(self, bits: u64) -> i64 {
        (bits << (64 - self.bits())).cast_signed() >> (64 - self.bits())
    }

    fn decode(self, bits: u64) -> f64 {
        match self {
            Scalar::F32 => f32::from_bits(bits as u32).into(),
            Scalar::F16 => half().decode(bits),
            _ => f64::from_bits(bits),
        }
    }

    /// Rounds `value` to this type. An `f64` has enough digits that a sum, product, quotient or square root of narrower
    /// floats is still correctly rounded, although it is rounded twice.
    fn encode(self, value: f64) -> u64 {
        match self {
            Scalar::F32 => (value as f32).to_bits().into(),
            Scalar::F16 => half().encode(value),
            _ => value.to_bits(),
        }
    }
}

#[inline]
pub(super) fn int(op: IntOp, ty: Scalar, x: u64, y: u64) -> u64 {
    match op {
        IntOp::Add => x.wrapping_add(y),
        IntOp::Sub => x.wrapping_sub(y),
        IntOp::Mul => x.wrapping_mul(y),
        IntOp::UDiv => x.checked_div(y).unwrap_or(0),
        IntOp::URem => x.checked_rem(y).unwrap_or(0),
        IntOp::SDiv => ty.signed(x).checked_div(ty.signed(y)).unwrap_or(0) as u64,
        IntOp::SRem => ty.signed(x).checked_rem(ty.signed(y)).unwrap_or(0) as u64,
        IntOp::And => x & y,
        IntOp::Or => x | y,
        IntOp::Xor => x ^ y,
        IntOp::Shl => x.wrapping_shl(y as u32),
        IntOp::LShr => x.wrapping_shr(y as u32),
        IntOp::AShr => ty.signed(x).wrapping_shr(y as u32) as u64,
    }
}

#[inline]
pub(super) fn float(op: FloatOp, ty: Scalar, x: u64, y: u64) -> u64 {
    let (x, y) = (ty.decode(x), ty.decode(y));
    ty.encode(match op {
        FloatOp::FAdd => x + y,
        FloatOp::FSub => x - y,
        FloatOp::FMul => x * y,
        FloatOp::FDiv => x / y,
    })
}

#[inline]
pub(super) fn icmp(test: IntTest, ty: Scalar, x: u64, y: u64) -> bool {
    match test {
        IntTest::Eq => x == y,
        IntTest::Ne => x != y,
        IntTest::Slt => ty.signed(x) < ty.signed(y),
        IntTest::Sle => ty.signed(x) <= ty.signed(y),
        IntTest::Sgt => ty.signed(x) > ty.signed(y),
        IntTest::Sge => ty.signed(x) >= ty.signed(y),
        IntTest::Ult => x < y,
        IntTest::Ule => x <= y,
        IntTest::Ugt => x > y,
        IntTest::Uge => x >= y,
    }
}

#[inline]
pub(super) fn fcmp(test: FloatTest, ty: Scalar, x: u64, y: u64) -> bool {
    use FloatTest::*;
    let Some(order) = ty.decode(x).partial_cmp(&ty.decode(y)) else {
        return matches!(test, Une | Ult | Ugt | Uno);
    };
    match test {
        Oeq => order.is_eq(),
        One | Une => order.is_ne(),
        Olt | Ult => order.is_lt(),
        Ole => order.is_le(),
        Ogt | Ugt => order.is_gt(),
        Oge => order.is_ge(),
        Uno => false,
    }
}

#[inline]
pub(super) fn cast(cast: Cast, from: Scalar, to: Scalar, x: u64) -> u64 {
    match cast {
        Cast::Bitcast | Cast::Trunc | Cast::ZExt => x,
        Cast::SExt => from.signed(x) as u64,
        Cast::FpTrunc | Cast::FpExt => to.encode(from.decode(x)),
        // These convert directly, because going through `f64` would round a long integer twice.
        Cast::SiToFp if to == Scalar::F32 => (from.signed(x) as f32).to_bits().into(),
        Cast::UiToFp if to == Scalar::F32 => (x as f32).to_bits().into(),
        Cast::SiToFp => to.encode(from.signed(x) as f64),
        Cast::UiToFp => to.encode(x as f64),
        Cast::FpToSi => from.decode(x) as i64 as u64,
        Cast::FpToUi => from.decode(x) as u64,
    }
}

#[inline]
pub(super) fn intrinsic(intrinsic: Intrinsic, ty: Scalar, [x, y, z]: [u64; 3], has_fma: bool) -> u64 {
    use Intrinsic::*;
    let real = |function: fn(f64) -> f64| ty.encode(function(ty.decode(x)));
    match intrinsic {
        SMax => ty.signed(x).max(ty.signed(y)) as u64,
        SMin => ty.signed(x).min(ty.signed(y)) as u64,
        UMax => x.max(y),
        UMin => x.min(y),
        CtPop => x.count_ones().into(),
        Ctlz => u64::from(x.leading_zeros()) - (64 - ty.bits() as u64),
        FAbs => x & !ty.sign(),
        CopySign => x & !ty.sign() | y & ty.sign(),
        Ceil => real(f64::ceil),
        Floor => real(f64::floor),
        Round => real(f64::round),
        RoundEven => real(f64::round_ties_even),
        Sqrt => real(f64::sqrt),
        Maximum | Minimum => {
            let (a, b) = (ty.decode(x), ty.decode(y));
            let is_first = a.is_nan() || (!b.is_nan() && a.total_cmp(&b).is_ge() == (intrinsic == Maximum));
            if is_first { x } else { y }
        }
        FMulAdd if !has_fma => float(FloatOp::FAdd, ty, float(FloatOp::FMul, ty, x, y), z),
        Fma | FMulAdd if ty == Scalar::F32 => {
            let [x, y, z] = [x, y, z].map(|bits| f32::from_bits(bits as u32));
            x.mul_add(y, z).to_bits().into()
        }
        Fma | FMulAdd => ty.encode(ty.decode(x).mul_add(ty.decode(y), ty.decode(z))),
    }
}

/// # Safety
/// There is a `ty` at that address.
#[inline]
pub(super) unsafe fn read(ty: Scalar, at: *const u8) -> u64 {
    // SAFETY: passed on from the caller.
    ty.mask()
        & unsafe {
            match ty.bytes() {
                1 => at.read().into(),
                2 => at.cast::<u16>().read_unaligned().into(),
                4 => at.cast::<u32>().read_unaligned().into(),
                _ => at.cast::<u64>().read_unaligned(),
            }
        }
}

/// # Safety
/// A `ty` may be written at that address.
#[inline]
pub(super) unsafe fn write(ty: Scalar, at: *mut u8, bits: u64) {
    // SAFETY: passed on from the caller.
    unsafe {
        match ty.bytes() {
            1 => at.write(bits as u8),
            2 => at.cast::<u16>().write_unaligned(bits as u16),
            4 => at.cast::<u32>().write_unaligned(bits as u32),
            _ => at.cast::<u64>().write_unaligned(bits),
        }
    }
}
