//! Optimizers and layers, in what the table of ops cannot say.

use tracelo::nn::Attention;
use tracelo::prelude::*;

use super::{assert_error, error_of};
use crate::support::says;

fn layer() -> nn::Linear {
    nn::Linear::new(&random::key(0), 4, 2)
}

fn loss(layer: &nn::Linear, dtype: DType) -> Array {
    let x = random::normal(&random::key(1), [16, 4], DType::F32).astype(dtype);
    nn::loss::squared_error(&layer.apply(&x).astype(DType::F32), &x.get((.., ..2)).astype(DType::F32))
        .mean(..)
}

fn optimizer() -> optim::Optimizer {
    optim::chain([optim::clip_by_global_norm(1.0), optim::adamw(0.1, 0.01)])
}

fn step(layer: &nn::Linear, state: optim::State) -> (Array, nn::Linear, optim::State) {
    optimizer().descend(|it| loss(it, DType::F32), layer, state)
}

#[test]
fn training_goes_on_from_a_saved_state() {
    let (_, first, state) = step(&layer(), optimizer().init(&layer()));
    let file = tempfile::NamedTempFile::new().unwrap();
    let saved = tree::named(&(first.clone(), state.clone())).unwrap();
    assert!(saved.contains_key("1.1.0.mu.weight"), "{:?}", saved.keys());
    tracelo::save_safetensors(&file, &saved).unwrap();
    let like = eval_shape(|()| (layer(), optimizer().init(&layer())), &()).unwrap();
    let (restored, restored_state) =
        tree::from_named(&like, &tracelo::load_safetensors(&file).unwrap()).unwrap();
    assert_eq!(
        step(&restored, restored_state).1.weight.to_string(),
        step(&first, state).1.weight.to_string()
    );
}

#[test]
fn moments_are_sharded_like_their_parameters() {
    let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["rows"]).unwrap();
    let sharded = device_put(&layer(), &mesh.sharding(spec!["rows"]).unwrap());
    let state = optimizer().init(&sharded);
    let shard = |state: &optim::State| {
        tree::named(state).unwrap()["1.0.nu.weight"].sharding().unwrap().shard_shape(&[4, 2]).unwrap()
    };
    assert_eq!(shard(&state), [2, 2]);
    let (_, next, state) =
        jit(|(layer, state): (nn::Linear, optim::State)| step(&layer, state)).call((sharded, state)).unwrap();
    assert_eq!(shard(&state), [2, 2]);
    assert!(
        np::allclose(next.weight, step(&layer(), optimizer().init(&layer())).1.weight, 1e-5, 1e-6)
            .item::<bool>()
            .unwrap()
    );
}

#[test]
fn a_donated_state_is_updated_in_place() {
    let (optimizer, x) = (optim::adam(0.1), random::normal(&random::key(0), 5000, DType::F32));
    let step = jit(|(x, state): (Array, optim::State)| optimizer.step(&x, &x.sin(), state)).donate([0, 1]);
    let addresses = |all: &(Array, optim::State)| {
        let large = all.leaves().into_iter().filter(|leaf| leaf.size() > 1);
        large
            .map(|leaf| leaf.as_slice::<f32>().unwrap().as_ptr().addr())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let first = step.call((x.clone(), optimizer.init(&x))).unwrap();
    assert_eq!(addresses(&first), addresses(&step.call(first).unwrap()));
}

#[test]
fn narrow_inputs_train_wide_weights() {
    for dtype in [DType::BF16, DType::F16] {
        assert_eq!(layer().apply(&ones(4, dtype)).dtype(), dtype);
        let optimizer = optim::adam(optim::schedule::linear(0.1, 0.0, 150)).if_finite(50);
        let start = (layer(), optimizer.init(&layer()), optim::LossScale::default());
        let (trained, _, scale) = fori_loop(0, 150, start, |_, (layer, state, scale)| {
            let (_, gradients, scale) = scale.value_and_grad(|it| 100 * loss(it, dtype), &layer);
            let (layer, state) = optimizer.step(&layer, &gradients, state);
            (layer, state, scale)
        });
        assert_eq!(trained.weight.dtype(), DType::F32);
        assert!(loss(&trained, DType::F32).item::<f32>().unwrap() < 1e-4);
        assert_eq!(scale.factor.item::<f32>().unwrap() < 65536.0, dtype == DType::F16, "only f16 overflows");
    }
    let narrow = (tree::cast(&layer(), DType::BF16), Array::from(7));
    let (next, state) = optimizer().step(&narrow, &narrow, optimizer().init(&narrow));
    assert_eq!((next.0.weight.dtype(), next.1.item::<i32>().unwrap()), (DType::BF16, 7));
    assert_eq!(tree::named(&state).unwrap()["1.0.nu.0.weight"].dtype(), DType::F32);
}

#[test]
fn line_searches_find_the_floor_of_rosenbrocks_valley() {
    let valley = |(x, y): &(Array, Array)| 100 * (y - x.square()).square() + (1 - x).square();
    for (dtype, tolerance) in [(DType::F32, 1e-3), (DType::F64, 1e-5)] {
        let (start, lbfgs) = (tree::cast(&(Array::from(-1.2), Array::from(1.0)), dtype), optim::lbfgs(10));
        let (by_memory, _) = fori_loop(0, 60, (start.clone(), lbfgs.init(&start)), |_, (at, state)| {
            let (_, at, state) = lbfgs.descend(valley, &at, state);
            (at, state)
        });
        let found = optim::minimize(valley, &start, Default::default());
        assert!(found.steps.item::<i32>().unwrap() < 50);
        for leaf in (by_memory, found.x).leaves() {
            assert!(np::allclose(&leaf, 1, 0.0, tolerance).item::<bool>().unwrap(), "{leaf}");
        }
    }
    let endless = optim::minimize(|x: &Array| x.log(), &Array::from(-1.0), Default::default());
    assert!(!endless.success.item::<bool>().unwrap());
}

#[test]
fn misused_optimizers_say_what_is_wrong() {
    let (x, adam) = (ones(2, DType::F32), optim::adam(0.1));
    assert_error(error_of(adam.step(&x, &x.get(..1), adam.init(&x)).0), line!(), &["gradients"]);
    for foreign in [optimizer().init(&x), adam.init(&x.get(..1))] {
        assert_error(error_of(adam.step(&x, &x, foreign).0), line!(), &["this optimizer's `init`"]);
    }
    says(optim::lbfgs(3).step(&x, &x, optim::lbfgs(3).init(&x)).0.check(), &["descend"]);
    says(adam.step(&x, &x, adam.init(&x.reshape(3))).0.check(), &["reshape"]);
    says(nn::loss::l2_loss(&x, &x.expand_dims(1)).check(), &["differ in shape"]);
}

#[test]
fn a_mistake_in_a_closure_is_reported_at_its_own_line() {
    let ((wrong, line), x) = ((|x: &Array| x.reshape(7), line!()), ones(2, DType::F32));
    assert_error(error_of(optimizer().descend(wrong, &x, optimizer().init(&x)).0), line, &["reshape"]);
    assert_error(error_of(ode::odeint(|y, _| wrong(y), &x, &x, Default::default())), line, &["reshape"]);
    assert_error(error_of(lax::map(wrong, &x, 2)), line, &["reshape"]);
}

#[test]
fn a_cache_that_overflows_gives_nan() {
    let (layer, x) = (nn::GroupedQueryAttention::new(&random::key(0), 4, 2, 1), ones([2, 4], DType::F32));
    let mut cache = layer.cache((), 3, DType::BF16);
    let is_nan = [(); 2]
        .map(|()| layer.decode(&x, &mut cache, Attention::new()).is_nan().any(..).item::<bool>().unwrap());
    assert_eq!(is_nan, [false, true]);
}

#[test]
fn an_equation_that_cannot_be_followed_gives_nan() {
    let found = ode::odeint(
        |y: &Array, _| y.square(),
        &Array::from(1f32),
        &Array::from([0f32, 0.5, 2.0, 3.0]),
        Default::default(),
    );
    let [start, before, after, later] = found.to_vec::<f32>().unwrap()[..] else { panic!() };
    assert!(start == 1.0 && (before - 2.0).abs() < 1e-5 && after.is_nan() && later.is_nan(), "{found}");
}
