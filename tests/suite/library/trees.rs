//! Names, placeholders, and the settings that go leaf by leaf.

use std::collections::{BTreeMap, HashMap};

use tracelo::kernels::Int8Channels;
use tracelo::prelude::*;

use super::{assert_error, error_of};
use crate::support::says;

#[derive(Clone, Tree)]
enum Part {
    Pair(Array, Option<Array>),
    Table { r#type: HashMap<String, Array> },
}

fn one() -> Array {
    1f32.into()
}

#[test]
fn leaves_are_named_by_their_paths() {
    let table =
        Part::Table { r#type: [("z".into(), one()), ("é".into(), one()), ("a".into(), one())].into() };
    let packed = Int8Channels::quantize(&ones([2, 2], DType::F32), 0);
    let all = (
        vec![Part::Pair(one(), Some(one())), table],
        BTreeMap::from([((255u8, -1), one())]),
        Box::new(packed),
    );
    assert_eq!(
        all.leaf_names(),
        ["0.0.0", "0.0.1", "0.1.type.a", "0.1.type.z", "0.1.type.é", "1.255.-1", "2.0", "2.1"]
    );
    let clash =
        tracelo::Nested::from_iter([("a.0", vec![one()].to_nested()), ("a", vec![vec![one()]].to_nested())]);
    says(tree::named(&clash), &["two leaves", "a.0.0"]);
}

#[test]
fn a_tree_is_restored_only_from_arrays_that_fit() {
    let like = eval_shape(|key| nn::Linear::new(key, 3, 2), &placeholder(2, DType::U32)).unwrap();
    let good = tree::named(&nn::Linear::new(&random::key(0), 3, 2)).unwrap();
    assert_eq!(tree::from_named(&like, &good).unwrap().weight.to_string(), good["weight"].to_string());
    let changed = |change: &dyn Fn(&mut BTreeMap<String, Array>)| {
        let mut arrays = good.clone();
        change(&mut arrays);
        tree::from_named(&like, &arrays)
    };
    says(changed(&|it| drop(it.remove("bias"))), &["no array named \"bias\""]);
    says(changed(&|it| drop(it.insert("gain".into(), one()))), &["no leaf named \"gain\""]);
    says(changed(&|it| drop(it.insert("bias".into(), one()))), &["\"bias\" should be f32[2], but is f32[]"]);
}

#[test]
fn a_placeholder_compiles_but_has_no_data() {
    let (x, double) = (placeholder(2, DType::F32), jit(|x: Array| x * 2));
    let compiled = double.compile(&x).unwrap();
    assert_eq!(compiled.call(ones(2, DType::F32)).unwrap().to_vec::<f32>().unwrap(), [2.0, 2.0]);
    says(x.to_vec::<f32>(), &["placeholder"]);
    says(x.exp().check(), &["placeholder"]);
    says(double.call(x.clone()), &["placeholder"]);
    says(eval_shape(|x| x.reshape(3), &x), &["reshape"]);
}

#[test]
fn axes_and_specs_are_given_in_the_same_ways() {
    let (x, y) = (arange(0..4), arange(0..2));
    let sums = |(x, y): &(Array, Array)| x + y.sum(..);
    let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["rows"]).unwrap();
    let pair = (x, y);
    for found in [
        vmap_axes(sums, (0, None), 0)(&pair),
        vmap_axes(sums, [Some(0), None], 0)(&pair),
        vmap_axes(sums, vec![Some(0), None], 0)(&pair),
        vmap_axes(sums, tree::by_name(|name, _| (name == "0").then_some(0)), 0)(&pair),
        shard_map(sums, &mesh, (spec!["rows"], spec![]), spec!["rows"])(&pair),
        shard_map(sums, &mesh, vec![spec!["rows"], spec![]], spec!["rows"])(&pair),
        shard_map(
            sums,
            &mesh,
            tree::by_name(|_, x| if x.size() > 2 { spec!["rows"] } else { spec![] }),
            spec!["rows"],
        )(&pair),
    ] {
        assert_eq!(found.to_vec::<i32>().unwrap(), [1, 2, 3, 4]);
    }
    says(Vmap::new().out_axes([None]).of(Array::sin)(&pair.0).check(), &["varies over the batch"]);
}

#[test]
fn a_jitted_function_sees_the_named_axis_around_each_call() {
    let total = jit(|x: Array| sharding::psum(&x, "batch"));
    for (size, sum) in [(3, 3), (4, 6)] {
        let found = Vmap::new().axis_name("batch").of(|x: &Array| total.apply(x.clone()))(&arange(0..size));
        assert_eq!(found.to_vec::<i32>().unwrap(), vec![sum; size]);
    }
    says(total.call(0.into()), &["exist only inside"]);
}

#[test]
fn only_linear_functions_are_transposed() {
    let like = placeholder(2, DType::F32);
    for f in [Array::sin, Array::square] {
        says(linear_transpose(f, &like)(&ones(2, DType::F32)).check(), &["must be linear"]);
    }
    let clipped = custom_vjp(|x: &Array| (x.clone(), ()), |_, dy| dy.clip(-1, 1));
    says(linearize(&clipped, &one()).1(&one()).check(), &["no forward mode"]);
}

#[test]
fn a_linearized_function_is_not_computed_again() {
    let twice = jit(|x: Array| {
        let (_, derivative) = linearize(Array::exp, &x);
        derivative(&derivative(&x))
    });
    assert_eq!(twice.trace(&one()).unwrap().to_string().matches("stablehlo.exponential").count(), 1);
}

#[test]
fn a_checkpoint_computes_again_only_what_its_policy_does_not_keep() {
    let block = |x: &Array| {
        checkpoint_name(&einsum("bij,bjk->bik", [&x.matmul(&x.get(0)).sin(), x]).exp(), "kept").cos()
    };
    let counts = |policy: Saveable| {
        let gradient =
            jit(|x: Array| value_and_grad(|x| checkpoint_with(block, policy.clone())(x).sum(..))(&x));
        let text = gradient
            .compile(&ones([2, 3, 3], DType::F32))
            .unwrap()
            .executable()
            .dump(tracelo::Stage::Optimized)
            .unwrap();
        ["stablehlo.dot_general", "stablehlo.exponential"].map(|op| text.matches(op).count())
    };
    assert_eq!(counts(Saveable::Everything), [6, 1]);
    assert_eq!(counts(Saveable::Dots), [6, 2]);
    assert_eq!(counts(Saveable::DotsWithoutBatch), [7, 2]);
    assert_eq!(counts(Saveable::names(["kept"])), [7, 1]);
    assert_eq!(counts(Saveable::Nothing), [8, 2]);
}

#[test]
fn shapes_that_depend_on_data_need_the_data_or_a_size() {
    let x = Array::from([2, 0, 2, 5]);
    let found = [
        np::unique(&x, None),
        np::flatnonzero(&x, None),
        np::bincount(&x, None, None),
        np::repeat(&x, &(&x % 3), 0, None),
        x.get(x.gt(0)),
    ];
    let expected: [&[i32]; 5] =
        [&[0, 2, 5], &[0, 2, 3], &[1, 0, 2, 0, 0, 1], &[2, 2, 2, 2, 5, 5], &[2, 2, 5]];
    assert_eq!(found.each_ref().map(|it| it.as_slice::<i32>().unwrap()), expected);
    says(jit(|x: Array| np::unique(&x, None)).call(x.clone()), &["trees.rs", "give it a size"]);
    says(jit(|x: Array| x.get(x.gt(0))).call(x.clone()), &["trees.rs", "mask", "where_"]);
    assert_error(error_of(x.get(Array::from([true]))), line!(), &["bool[1] does not fit i32[4]"]);
}
