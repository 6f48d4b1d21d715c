use std::collections::{BTreeMap, HashMap};

use tracelo::prelude::*;

#[test]
fn promotion_follows_jax() {
    use DType::*;
    for (left, right, expected) in [
        (Bool, I8, I8),
        (U8, I8, I16),
        (U32, I16, I64),
        (U64, I8, F64),
        (U16, U32, U32),
        (I64, F16, F16),
        (BF16, F16, F32),
        (BF16, F64, F64),
        (I32, C64, C64),
        (F64, C64, C128),
    ] {
        assert_eq!((ones((), left) + ones((), right)).dtype(), expected);
        assert_eq!((ones((), right) * ones((), left)).dtype(), expected);
    }
    assert_eq!((ones(2, U8) + 1).dtype(), U8);
    assert_eq!((2.5 * ones(2, BF16)).dtype(), BF16);
    assert_eq!((ones(2, I8) * 0.5).dtype(), F32);
    assert_eq!((ones(2, Bool) + 1).dtype(), I32);
    assert_eq!((ones(2, I32) / 2).dtype(), F32);
    assert_eq!((where_(ones(2, Bool), 1.0, 0.0) * ones(2, F16)).dtype(), F16);
    assert_eq!((ones((), F64) * 0.1).item::<f64>().unwrap(), 0.1);
}

#[test]
fn arrays_print_as_in_jax() {
    assert_eq!(arange(0..3).to_string(), "Array([0, 1, 2], dtype=int32)");
    assert_eq!(Array::from(0.1f32).to_string(), "Array(0.1, dtype=float32)");
    assert_eq!(
        Array::from([[1u8, 20], [3, 4]]).to_string(),
        "Array([[ 1, 20],\n       [ 3,  4]], dtype=uint8)"
    );
    assert_eq!(format!("{:.2}", Array::from([1.0, 2.0]) / 3), "Array([0.33, 0.67], dtype=float64)");
    assert_eq!(zeros([0, 2], DType::BF16).to_string(), "Array([], shape=[0, 2], dtype=bfloat16)");
    assert_eq!(
        arange(0..2000).to_string(),
        "Array([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000], dtype=int32)"
    );
    assert!(arange(0..100).to_string().lines().all(|line| line.len() <= 75));
}

#[test]
fn ndarray_conversion_copies_only_when_the_layout_needs_it() {
    let matrix = ndarray::array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let (original, transposed) = (matrix.clone().into_dyn(), Array::from(matrix.clone().reversed_axes()));
    let (address, array) = (matrix.as_ptr(), Array::from(matrix));
    assert_eq!(array.view::<f32>().unwrap().as_ptr(), address);
    assert_eq!(transposed.t().to_ndarray::<f32>().unwrap(), original);
    let second_row = Array::from(original.slice_move(ndarray::s![1.., ..]));
    assert_eq!(second_row.as_slice::<f32>().unwrap(), [4.0, 5.0, 6.0]);
    assert_eq!(array.gt(3).to_vec::<bool>().unwrap(), [false, false, false, true, true, true]);
    assert!(array.to_vec::<f64>().unwrap_err().to_string().contains("astype"));
}

#[derive(Clone, Tree)]
enum Activation {
    Identity,
    Scaled(Array),
}

#[derive(Clone, Tree)]
struct Model<T> {
    layers: T,
    activation: Activation,
    #[tree(static)]
    power: i32,
}

#[test]
fn trees_keep_their_structure_through_jit_and_grad() {
    let layers = (
        HashMap::from([("b", Some(Array::from(2.0))), ("a", None)]),
        BTreeMap::from([(1, [Box::new(Array::from(3.0))])]),
    );
    let model = Model { layers, activation: Activation::Scaled(5.0.into()), power: 2 };
    let gradient =
        jit(|model: Model<_>| grad(|m: &Model<_>| stack(m.leaves(), 0).prod(..).powi(m.power))(&model));
    let values =
        |model: &Model<_>| stack(gradient.call(model.clone()).unwrap().leaves(), 0).to_vec::<f64>().unwrap();
    assert_eq!(values(&model), [900.0, 600.0, 360.0]);
    assert_eq!(values(&Model { power: 1, ..model.clone() }), [15.0, 10.0, 6.0]);
    let plain = Model { activation: Activation::Identity, ..model.clone() };
    assert_eq!(values(&plain), [36.0, 24.0]);
    assert!(model.zip_map(&plain, |x, y| x + y).leaves()[0].check().is_err());
}

#[test]
fn large_eager_ops_agree_with_small_ones() {
    let x = arange(0..100_000).astype(DType::F64);
    for scale in [0.5, 3.0] {
        assert_eq!((&x * scale).sum(..).item::<f64>().unwrap(), 4_999_950_000.0 * scale);
    }
}

#[test]
fn empty_batches_and_scans_have_the_right_shapes() {
    let rows = zeros([0, 3], DType::F32);
    let function = |x: &Array| x.sort(0).get(x.argmax(0)) * x.matmul(x);
    assert_eq!(vmap(grad(function))(&rows).shape(), [0, 3]);
    assert_eq!(scan((), &rows, |(), x| ((), x.outer(&x))).1.shape(), [0, 3, 3]);
}
