use super::*;

#[test]
fn every_narrow_value_round_trips_and_midpoints_go_to_even() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_float() && dtype.bits() <= 16) {
        let format = FloatFormat::of(dtype).unwrap();
        for bits in (0..1 << dtype.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
            assert_eq!(format.encode(format.decode(bits)), bits, "{dtype}");
            if bits < format.largest() && format.mantissa_bits > 0 {
                let midpoint = format.decode(bits).midpoint(format.decode(bits + 1));
                assert_eq!(format.encode(midpoint), bits + bits % 2, "{dtype}");
                assert_eq!(format.encode(midpoint.next_up()), bits + 1, "{dtype}");
            }
        }
    }
}

#[test]
fn extremes_are_the_published_ones() {
    let max = |dtype| FloatFormat::of(dtype).unwrap().max();
    assert_eq!(max(DType::F4E2M1FN), 6.0);
    assert_eq!(max(DType::F8E4M3FN), 448.0);
    assert_eq!(max(DType::F8E4M3FNUZ), 240.0);
    assert_eq!(max(DType::F8E5M2), 57344.0);
    assert_eq!(max(DType::F8E8M0FNU), 2f64.powi(127));
    assert_eq!(max(DType::F16), 65504.0);
    assert_eq!(max(DType::F32), f64::from(f32::MAX));
    assert_eq!(FloatFormat::of(DType::F16).unwrap().encode(65520.0), 0x7c00);
}
