use tracelo::prelude::*;

/// The new state and the bits that `rng_bit_generator` gives for several shapes and widths.
fn generated(algorithm: &str, key: &Array) -> Array {
    let state = lax::bitcast_convert(&stack([key.clone(), key + 1], 0), DType::U64);
    let outputs = ["3x5xui32", "3x4x2xui32", "ui32", "3xui64", "5xui8"].map(|ty| {
        let (state_type, ty) = ("tensor<2xui64>", format!("tensor<{ty}>"));
        let text = format!(
            "func.func @main(%0: {state_type}) -> ({state_type}, {ty}) {{
               %s, %r = stablehlo.rng_bit_generator %0, algorithm = {algorithm} : ({state_type}) -> ({state_type}, {ty})
               return %s, %r : {state_type}, {ty}
             }}"
        );
        tracelo::Module::parse("rng.mlir", text).unwrap().call(std::slice::from_ref(&state))
    });
    concatenate(outputs.concat().iter().map(Array::ravel), 0)
}

cases! {
    rectifiers(x: Real [7]) => stack([nn::relu(x), nn::leaky_relu(x, 0.1), nn::elu(x)], 0), "np.stack([np.maximum(x, 0), np.maximum(x, 0.1 * x), np.where(x > 0, x, np.expm1(x))])";
    gelu(x: Real [7]) => stack([nn::gelu(x), nn::gelu_exact(x)], 0), "np.stack([jax.nn.gelu(x), x * sp.ndtr(x)])";
    sigmoids(x: Real [7]) => stack([nn::sigmoid(x), nn::silu(x), nn::softplus(x), nn::log_sigmoid(x)], 0), "np.stack([sp.expit(x), x * sp.expit(x), np.logaddexp(x, 0), sp.log_expit(x)])";
    softmax(x: Real [3, 4]) => nn::softmax(&(x + 800), -1) + nn::log_softmax(x, 0), "sp.softmax(x, -1) + sp.log_softmax(x, 0)";
    logsumexp(x: Real [3, 4]) => nn::logsumexp(x, KeepDims(1)) + nn::logsumexp(x, 0), "sp.logsumexp(x, 1, keepdims=True) + sp.logsumexp(x, 0)";
    norms(x: Real [3, 4]) => nn::layer_norm(x, 0.1) * nn::rms_norm(x, 0.2), "(x - x.mean(1)[:, None]) * x / np.sqrt((x.var(1) + 0.1) * ((x * x).mean(1) + 0.2))[:, None]";
    attention(q: Real [3, 2, 4], k: Real [3, 2, 4], v: Real [3, 2, 4]) => nn::attention(q, k, v, Some(&nn::causal_mask(3))),
        "np.einsum('hqk,khd->qhd', sp.softmax(np.where(np.tri(3), np.einsum('qhd,khd->hqk', q, k) / 2, -np.inf), -1), v)";
    one_hot(i: Int [5]) => nn::one_hot(i, 3, DType::F32), "np.float32(i[:, None] == np.arange(3))";
    cross_entropy(x: Real [4, 3], i: Int [4], p: Unit [4, 3]) => nn::cross_entropy(x, &(i % 3)) + nn::cross_entropy(x, p), "-((np.eye(3)[i] + p) * sp.log_softmax(x, 1)).sum(1)";

    seeds(k: Key [2]) => random::key(0x1234_5678_9abc) ^ k, "jax.random.PRNGKey(0x123456789abc) ^ k";
    split(k: Key [2]) => concatenate([stack(random::split::<3>(k), 0), random::split_n(k, 3)], 0), "np.tile(jax.random.split(k, 3), (2, 1))";
    fold_in(k: Key [2], i: Int []) => random::fold_in(k, i + 3), "jax.random.fold_in(k, i + 3)";
    bits(k: Key [2]) => stack([DType::U8, DType::U32, DType::U64].map(|dtype| random::bits(k, [2, 3], dtype)), 0), "np.stack([jax.random.bits(k, (2, 3), d) for d in ('u1', 'u4', 'u8')])";
    uniform(k: Key [2]) => stack([DType::BF16, DType::F32, DType::F64].map(|dtype| random::uniform(k, 5, -1.0..3.0, dtype)), 0),
        "np.stack([np.float64(jax.random.uniform(k, (5,), d, -1, 3)) for d in ('bfloat16', 'f4', 'f8')])";
    normal(k: Key [2]) => random::normal(k, [2, 4], DType::F32), "jax.random.normal(k, (2, 4), 'f4')";
    bernoulli(k: Key [2], p: Unit [20]) => random::bernoulli(k, p, 20), "jax.random.bernoulli(k, p)";
    categorical(k: Key [2], x: Real [9, 4]) => random::categorical(k, x, -1), "np.int32(jax.random.categorical(k, x))";
    randint(k: Key [2]) => random::randint(k, 9, -5..100), "jax.random.randint(k, (9,), -5, 100, 'i4')";
    permutation(k: Key [2]) => random::permutation(k, 9), "np.int32(jax.random.permutation(k, 9))";
        threefry_generator(k: Key [2]) => generated("THREE_FRY", k), "generated(lax.RandomAlgorithm.RNG_THREE_FRY, k)";
    default_generator(k: Key [2]) => generated("DEFAULT", k), "generated(lax.RandomAlgorithm.RNG_DEFAULT, k)";
    dropout(k: Key [2], x: Real [9]) => random::dropout(k, x, 0.25), "np.where(jax.random.bernoulli(k, np.float32(0.75), (9,)), x / 0.75, 0)";
}
