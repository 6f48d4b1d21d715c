use std::collections::BTreeMap;

use tracelo::fuser::fuse;
use tracelo::kernels::{self, Tiling};
use tracelo::nn::{Attention, loss};
use tracelo::optim::{Optimizer, schedule};
use tracelo::prelude::*;

/// The parameters after some steps on a loss that `trained` in the oracle has too.
fn trained(optimizer: Optimizer, steps: usize, w: &Array, b: &Array) -> BTreeMap<&'static str, Array> {
    let loss =
        |p: &BTreeMap<_, Array>| ((p["w"].matmul(&p["w"].t()) + &p["b"]).sin() + p["b"].square()).sum(..);
    let params = BTreeMap::from([("b", b.clone()), ("w", w.clone())]);
    let start = (params.clone(), optimizer.init(&params));
    fori_loop(0, steps, start, |_, (params, state)| optimizer.step(&params, &grad(loss)(&params), state)).0
}

fn self_attention(w: &Array) -> nn::GroupedQueryAttention {
    let projections = [w.get(0), w.get((1, .., ..2)), w.get((2, .., ..2)), w.get(3)];
    nn::GroupedQueryAttention::from_projections(projections.map(|it| nn::Linear::from_weights(it, None)), 2)
        .with_rotary(nn::Rotary::new(2, 100.0))
}

fn decoded(x: &Array, w: &Array) -> Array {
    let layer = self_attention(w);
    let mut cache = layer.cache(2, 5, DType::F64);
    concatenate([0..2, 2..3].map(|part| layer.decode(&x.get((.., part)), &mut cache, Attention::new())), 1)
}

fn batch_norm(x: &Array, w: &Array) -> (Array, nn::Statistics, Array) {
    let (mut norm, statistics) = nn::BatchNorm::new(3);
    (norm.weight, norm.bias) = (w.get(0), Some(w.get(1)));
    let (y, statistics) = norm.train(x, &tree::cast(&statistics, DType::F64));
    (y, statistics.clone(), norm.apply(x, &statistics))
}

fn named(x: &Array) -> [Array; 8] {
    use sharding::*;
    let collect = |x: &Array| {
        let shifted = ppermute(x, "i", &[(0, 1), (1, 0)]);
        [
            psum(x, "i"),
            pmean(x, "i"),
            pmax(x, "i"),
            all_gather(x, "i", 1),
            psum_scatter(x, "i", 0),
            all_to_all(x, "i", 0, 1),
            shifted,
            x * axis_index("i"),
        ]
    };
    Vmap::new().axis_name("i").of(collect)(x)
}

/// One step of `optimizer` on the gradient `g`, by hand.
fn updated(optimizer: Optimizer, w: &Array, g: &Array) -> Array {
    optim::apply_updates(w, &optimizer.update(g, optimizer.init(w), w).0)
}

/// The least point of a strictly convex function, as far as `optimizer` finds it.
fn descended(optimizer: Optimizer, steps: usize, w: &Array) -> Array {
    let (loss, start) = (|p: &Array| (p - w).square().sum(..), w.zeros_like());
    fori_loop(0, steps, (start.clone(), optimizer.init(&start)), |_, (at, state)| {
        let (_, at, state) = optimizer.descend(loss, &at, state);
        (at, state)
    })
    .0
}

type Pair = (Array, Array);

fn mixed((x, y): &Pair) -> Pair {
    (x.sin() * y, x.sum(0) * y.exp())
}

cases! {
    activations(x: Real [6]) => { let x = &(x * 4); [nn::selu(x), nn::celu(x, 0.5), nn::relu6(x), nn::hard_sigmoid(x), nn::hard_swish(x), nn::mish(x), nn::glu(x, -1)] }, "[f(x * 4) for N in [jax.nn] for f in (N.selu, partial(N.celu, alpha=0.5), N.relu6, N.hard_sigmoid, N.hard_swish, N.mish, N.glu)]";
    #[no_grad] activations_edges(x: Holes [12]) => { let x = &(x * 400); [nn::selu(x), nn::celu(x, 2.0), nn::relu6(x), nn::hard_swish(x), nn::mish(x)] }, "[f(x * 400) for N in [jax.nn] for f in (N.selu, partial(N.celu, alpha=2), N.relu6, N.hard_swish, N.mish)]";
    standardize(x: Real [2, 3, 2]) => nn::standardize(x, [0, -1], 1e-5), "jax.nn.standardize(x, (0, -1))";
    masked_softmax(x: Real [4, 3]) => { let mask = np::eye(4, 3, 0, DType::Bool).cumsum(1).gt(0); [nn::softmax_where(x, &mask, -1), nn::log_softmax_where(x, &mask, -1).maximum(-99)] }, "[jax.nn.softmax(x, where=~np.tri(4, 3, -1, bool)), jax.nn.log_softmax(x, where=~np.tri(4, 3, -1, bool)).clip(-99)]";
    #[single] attention_settings(q: Real [2, 3, 4, 2], k: Real [2, 4, 2, 2], b: Real [1, 4, 3, 4]) => [Attention::new().bias(b).scale(0.3), Attention::new().causal(), Attention::new().window(1, 1).mask(&b.get((.., ..1)).lt(9))].map(|it| it.apply(q, k, &k.sin())), "[jax.nn.dot_product_attention(q, k, np.sin(k), **o) for o in (dict(bias=b, scale=0.3), dict(is_causal=True), dict(local_window_size=1))]";
    losses(x: Real [2, 3], y: Unit [2, 3]) => [loss::squared_error(x, y), loss::l2_loss(x, y), loss::huber_loss(x, y, 0.7), loss::log_cosh(x, y), loss::hinge_loss(x, &(y - 0.5).sign()), loss::sigmoid_binary_cross_entropy(x, y), loss::kl_divergence(x, y), loss::cosine_similarity(x, y), loss::smooth_labels(y, 0.1)], "[L.squared_error(x, y), L.l2_loss(x, y), L.huber_loss(x, y, delta=0.7), L.log_cosh(x, y), L.hinge_loss(x, np.sign(y - 0.5)), L.sigmoid_binary_cross_entropy(x, y), L.kl_divergence(x, y), L.cosine_similarity(x, y), L.smooth_labels(y, 0.1)]";

    linear(x: Real [2, 3], w: Real [3, 2], b: Real [2]) => [nn::Linear::from_weights(w.clone(), b.clone()).apply(x), nn::Linear::from_transposed(w.t(), b.clone()).apply(x)], "[linen.Dense(2).apply({'params': dict(kernel=w, bias=b)}, x)] * 2";
    lora(x: Real [2, 3], w: Real [3, 2], u: Real [1, 2]) => { let mut layer = nn::Linear::from_weights(w.clone(), None); let mut adapter = nn::Lora::new(&random::key(0), &layer, 1); (adapter.down, adapter.up, adapter.scale) = (w.get((.., ..1)), u.clone(), 2.0.into()); layer.adapter = Some(adapter); layer.apply(x) }, "x @ (w + 2 * w[:, :1] @ u)";
    embedding(w: Real [4, 2], i: Int [2, 3]) => { let layer = nn::Embedding::from_weights(w.clone()); [layer.apply(i), layer.attend(&w.sin())] }, "[linen.Embed(4, 2).apply({'params': dict(embedding=w)}, v, method=m) for v, m in [(i, '__call__'), (np.sin(w), 'attend')]]";
    #[no_grad] embedding_edges(w: Real [2, 2], i: Int [8]) => nn::Embedding::from_weights(w.clone()).apply(i), "linen.Embed(2, 2).apply({'params': dict(embedding=w)}, i)";
    convolution(x: Real [2, 3, 2], w: Real [2, 2, 3], b: Real [3]) => { let layer = nn::Convolution::from_weights(w.clone(), b.clone(), Conv::new().strides(2).padding(Padding::Same)); [layer.apply(x), layer.apply_transposed(x)] }, "[C(3, (2,), (2,)).apply({'params': dict(kernel=w, bias=b)}, x) for C in (linen.Conv, linen.ConvTranspose)]";
    norms(x: Real [2, 2, 4], w: Real [4], b: Real [4]) => { let mut groups = nn::GroupNorm::new(4, 2); (groups.weight, groups.bias) = (w.clone(), Some(b.clone())); [nn::LayerNorm::from_weights(w.clone(), b.clone(), 1e-6).apply(x), groups.apply(x), nn::RmsNorm::from_weights(w.clone(), 1e-6).apply(x)] }, "[N.apply({'params': dict(scale=w, bias=b)}, x) for N in (linen.LayerNorm(), linen.GroupNorm(2), linen.RMSNorm())]";
    #[no_grad] batch_norm(x: Real [4, 2, 3], w: Real [2, 3]) => batch_norm(x, w), "batch_norm(x, w)";
    batch_norm_derivative(x: Real [4, 3], w: Real [2, 3]) => batch_norm(x, w).0, "batch_norm(x, w)[0]";
    rotary(x: Real [2, 1, 6], i: Int [2]) => [nn::Rotary::new(6, 50.0).apply(x, i), nn::Rotary::new(4, 50.0).interleaved().apply(x, i)], "[turned(x, i, 50), np.concatenate([turned(x[..., [0, 2, 1, 3]], i, 50)[..., [0, 2, 1, 3]], x[..., 4:]], -1)]";
    #[single] self_attention(x: Real [2, 3, 4], w: Unit [4, 4, 4]) => [self_attention(w).apply(x, Attention::new().causal()), decoded(x, w)], "[self_attention(x, w)] * 2";

    schedules(i: Int [12]) => [schedule::linear(1.0, 0.1, 7), schedule::polynomial(1.0, 0.1, 2.0, 7), schedule::linear(1.0, 0.1, 0), schedule::cosine_decay(2.0, 7, 0.1), schedule::warmup_cosine_decay(0.1, 1.0, 4, 9, 0.2), schedule::exponential_decay(1.0, 3, 0.5, true), schedule::exponential_decay(1.0, 3, 0.5, false), schedule::piecewise_constant(1.0, [(2, 0.5), (6, 0.1)])].map(|it| it.at(i * 2 + 6)), "[np.float64([s(np.float64(n)) for n in i * 2 + 6]) for s in (optax.linear_schedule(1, 0.1, 7), optax.polynomial_schedule(1, 0.1, 2, 7), optax.linear_schedule(1, 0.1, 0), optax.cosine_decay_schedule(2, 7, 0.1), optax.warmup_cosine_decay_schedule(0.1, 1, 4, 9, 0.2), optax.exponential_decay(1, 3, 0.5, staircase=True), optax.exponential_decay(1, 3, 0.5), optax.piecewise_constant_schedule(1, {2: 0.5, 6: 0.1}))]";
    #[single] adamw_with_clipping_and_a_schedule(w: Real [2, 3], b: Real [2]) => trained(optim::chain([optim::clip_by_global_norm(1.0), optim::adamw(schedule::warmup_cosine_decay(0.0, 0.05, 5, 20, 0.0), 0.1)]), 20, w, b), "trained(optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.warmup_cosine_decay_schedule(0, 0.05, 5, 20), weight_decay=0.1)), 20, w, b)";
    #[no_grad] adamw_in_f32(w: Real [2, 3], b: Real [2]) => trained(optim::chain([optim::clip_by_global_norm(1.0), optim::adamw(schedule::warmup_cosine_decay(0.0, 0.05, 5, 20, 0.0), 0.1)]), 20, &w.astype(DType::F32), &b.astype(DType::F32)), "in_32_bits(trained, optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.warmup_cosine_decay_schedule(0, 0.05, 5, 20), weight_decay=0.1)), 20, np.float32(w), np.float32(b))";
    #[no_grad] optimizers(w: Real [2, 3], b: Real [2]) => [optim::sgd(0.01, 0.0), optim::sgd(0.01, 0.9), optim::chain([optim::clip(0.5), optim::trace(0.9, true), optim::scale(-0.01)]), optim::adam(0.1), optim::rmsprop(0.1), optim::lion(0.1, 0.01)].map(|it| trained(it, 5, w, b)), "[trained(o, 5, w, b) for o in (optax.sgd(0.01), optax.sgd(0.01, 0.9), optax.chain(optax.clip(0.5), optax.sgd(0.01, 0.9, True)), optax.adam(0.1), optax.rmsprop(0.1), optax.lion(0.1, weight_decay=0.01))]";
    #[no_grad] muon(w: Real [2, 3], b: Real [2]) => [trained(optim::muon(0.1, 0.01), 4, w, b), trained(optim::muon(0.1, 0.0), 4, &w.t(), &w.get(0))], "[trained(optax.contrib.muon(0.1, weight_decay=0.01), 4, w, b), trained(optax.contrib.muon(0.1), 4, w.T, w[0])]";
    #[no_grad] wrappers(w: Real [2, 3], b: Real [2]) => [optim::adam(0.1).accumulated(3), optim::chain([optim::add_decayed_weights(0.5).masked(|_, p| p.ndim() > 1), optim::sgd(0.01, 0.0)]), optim::adam(0.1).only(|name, _| name == "w"), optim::adam(0.1).if_finite(2)].map(|it| trained(it, 7, w, b)), "[trained(o, 7, w, b) for o in (optax.MultiSteps(optax.adam(0.1), 3, accumulator_dtype='f8'), optax.chain(optax.add_decayed_weights(0.5, dict(w=True, b=False)), optax.sgd(0.01)), optax.partition(dict(on=optax.adam(0.1), off=optax.set_to_zero()), dict(w='on', b='off')), optax.apply_if_finite(optax.adam(0.1), 2))]";
    #[no_grad] lbfgs(w: Unit [2, 3], b: Unit [2]) => trained(optim::chain([optim::scale_by_lbfgs(3), optim::scale(-0.1)]), 6, w, b), "trained(optax.lbfgs(0.1, 3, linesearch=None), 6, w, b)";

    jacobians_of_trees(x: Real [2], y: Real []) => { let at = (x.clone(), y.clone()); (tree::jacfwd(mixed)(&at), tree::jacrev(mixed)(&at), tree::hessian(|it: &Pair| mixed(it).0.prod(0))(&at)) }, "(*[d(lambda p: (jnp.sin(p[0]) * p[1], p[0].sum() * jnp.exp(p[1])))((x, y)) for d in (jax.jacfwd, jax.jacrev)], jax.hessian(lambda p: (jnp.sin(p[0]) * p[1]).prod())((x, y)))";
    linearize(x: Real [2], y: Real [], t: Real [2]) => { let (value, derivative) = linearize(mixed, &(x.clone(), y.clone())); (value, derivative(&(t.clone(), y.cos()))) }, "jax.jvp(lambda x, y: (jnp.sin(x) * y, x.sum() * jnp.exp(y)), (x, y), (t, np.cos(y)))";
    linearize_loops(x: Unit [2], t: Real [2]) => [linearize(|x| while_loop(x.clone(), |x| x.sum(0).lt(4), |x| x.exp()), x).1(t), linearize(|x| scan(x.sum(0), x, |c, x| (c.sin() * x, c)).1, x).1(t), linearize(Array::floor, x).1(t)], "[jax.jvp(f, (x,), (t,))[1] for f in (partial(lax.while_loop, lambda x: x.sum() < 4, jnp.exp), lambda x: lax.scan(lambda c, x: (jnp.sin(c) * x, c), x.sum(), x)[1], jnp.floor)]";
    linear_transpose(a: Real [2, 3], y: Real [2]) => linear_transpose(|(x, s): &Pair| a.matmul(&x.cumsum(0)) - s, &(placeholder(3, DType::F64), placeholder((), DType::F64)))(y), "jax.linear_transpose(lambda x, s: a @ x.cumsum() - s, a[0], a[0, 0])(y)";
    checkpoint_policies(x: Real [2, 2]) => [Saveable::Dots, Saveable::DotsWithoutBatch, Saveable::names(["sine"]), Saveable::Everything].map(|policy| checkpoint_with(|x: &Array| checkpoint_name(&x.matmul(x).sin(), "sine").square(), policy)(x)), "[np.sin(x @ x) ** 2] * 4";
    named_vmap(x: Real [2, 2, 3]) => named(x), "jax.vmap(lambda x: [lax.psum(x, 'i'), lax.pmean(x, 'i'), lax.pmax(x, 'i'), lax.all_gather(x, 'i', axis=1, tiled=True), lax.psum_scatter(x, 'i', tiled=True), lax.all_to_all(x, 'i', 0, 1, tiled=True), lax.ppermute(x, 'i', [(0, 1), (1, 0)]), x * lax.axis_index('i')], axis_name='i')(x)";
    nested_named_vmaps(x: Real [2, 3]) => Vmap::new().axis_name("i").out_axes((1, None)).of(|row: &Array| (Vmap::new().axis_name("j").of(grad(|x: &Array| (sharding::all_gather(&x.reshape(1), "i", 0).sin().sum(0) * sharding::psum(x, "j")).sin()))(row), sharding::psum(&(row * sharding::psum(&Array::from(1), "i")), "i")))(x), "jax.vmap(lambda r: (jax.vmap(jax.grad(lambda x: jnp.sin(jnp.sin(lax.all_gather(x, 'i')).sum() * lax.psum(x, 'j'))), axis_name='j')(r), lax.psum(r * lax.psum(1, 'i'), 'i')), axis_name='i', out_axes=(1, None))(x)";
    tree_functions(x: Real [2, 2], y: Real [2], i: Int [2]) => { let at = (x.clone(), y.clone(), i.clone()); let (flat, unravel) = tree::ravel(&at); (unravel(&(&flat * 2)), flat, tree::map([&at, &at, &at], |[a, b, c]| a * b + c), tree::reduce(&at, Array::from(0.0), |sum, leaf| sum + leaf.sum(..)), tree::norm(&(x.clone(), y.clone()))) }, "(flatten_util.ravel_pytree((x, y, i))[1](flat(x, y, i) * 2), flatten_util.ravel_pytree((x, y, i))[0], jax.tree.map(lambda a, b, c: a * b + c, *[(x, y, i)] * 3), jax.tree.reduce(lambda s, v: s + v.sum(), (x, y, i), 0.0), optax.tree.norm((x, y)))";
    tree_algebra(x: Real [2, 2], y: Real [2]) => { let (a, b) = ((x.clone(), y.clone()), (x.sin(), y.cos())); (tree::dot(&a, &b), tree::stack(&[a, b])) }, "((x * np.sin(x)).sum() + y @ np.cos(y), np.stack([x, np.sin(x)]), np.stack([y, np.cos(y)]))";
    named_minimum(x: Real [2, 3]) => Vmap::new().in_axes(1).axis_name("i").of(|x: &Array| sharding::pvary(&sharding::pmin(x, "i"), "i") * x)(x), "x.min(1) * x.T";

    #[no_grad] scalings(w: Real [2, 3], b: Real [2]) => [optim::scale_by_adam(0.8, 0.9, 1e-3), optim::scale_by_nadam(0.8, 0.9, 1e-3), optim::scale_by_rms(0.8, 1e-3)].map(|it| trained(optim::chain([it, optim::scale_by_learning_rate(0.1)]), 3, w, b)), "[trained(optax.chain(o, optax.scale(-0.1)), 3, w, b) for o in (optax.scale_by_adam(0.8, 0.9, 1e-3), optax.scale_by_adam(0.8, 0.9, 1e-3, nesterov=True), optax.scale_by_rms(0.8, 1e-3))]";
    #[no_grad] partitioned(w: Real [2, 3], b: Real [2]) => trained(optim::partition([optim::scale_by_muon(0.95, 5), optim::set_to_zero()], |_, p| (p.ndim() != 2).into()), 2, w, b), "dict(b=b, w=trained(optax.partition(dict(on=optax.chain(optax.contrib.scale_by_muon(weight_dimension_numbers=dict(w=optax.contrib.MuonDimensionNumbers(0, 1), b=optax.MaskedNode())), optax.scale(1.5**0.5)), off=optax.set_to_zero()), dict(w='on', b='off')), 2, w, b)['w'])";
    own_update(w: Real [3], g: Real [3]) => updated(Optimizer::stateless(|g, w| g.zip_map(w, |g, w| g * w.sin())), w, g), "w + g * np.sin(w)";
    #[no_grad] line_searches(w: Real [3]) => [descended(optim::lbfgs(3), 4, w), descended(optim::chain([optim::scale(-1.0), optim::scale_by_line_search()]), 4, w)], "[w, w]";
    #[no_grad] loss_scale(w: Real [3]) => { let (value, gradient, next) = optim::LossScale::default().value_and_grad(|w: &Array| w.sin().sum(..), w); (value, gradient, next.factor, next.calm_steps) }, "(np.sin(w).sum(), np.cos(w), np.float32(65536), np.int32(1))";
    joined_schedules(i: Int [12]) => schedule::linear(0.0, 1.0, 4).then(4, schedule::linear(1.0, 0.5, 8)).at(i * 2 + 6), "np.interp(i * 2 + 6, [0, 4, 12], [0, 1, 0.5])";
    later_queries(q: Real [2, 1, 2], k: Real [4, 1, 2], x: Real [2, 1, 4], i: Int [2]) => [Attention::new().causal().offset(1).apply(q, k, &k.sin()), nn::Rotary::from_frequencies([1.0, 0.1]).apply(x, i)], "[(sp.softmax(np.where(np.tri(2, 4, 1), q[:, 0] @ k[:, 0].T / np.sqrt(2), -np.inf), -1) @ np.sin(k[:, 0]))[:, None], turned(x, i, 100)]";

    tiled_matmul(x: Real [3, 5], w: Real [5, 3]) => fuse(|x: &Array| kernels::matmul(&x.sin(), w, Tiling::new(2, 2, 2)).tanh())(x), "np.tanh(np.sin(x) @ w)";
    tiled_attention(q: Real [3, 1, 4], k: Real [3, 1, 4]) => kernels::attention(q, k, &k.sin(), true, Tiling::new(2, 4, 2)), "(sp.softmax(np.where(np.tri(3), q[:, 0] @ k[:, 0].T / 2, -np.inf), -1) @ np.sin(k[:, 0]))[:, None]";
    #[no_grad] quantized_weights(x: Real [2, 4], w: Real [4, 3]) => [kernels::Int8Channels::quantize(w, 0), kernels::Int4Blocks::quantize(w, 4)].map(|w| [x.matmul(&w), x.get(0).matmul(&w)]), "[y @ (np.round(w / s) * s) for s in (abs(w).max(0) / 127, abs(w).max(0) / 7) for y in (x, x[0])]";
}
