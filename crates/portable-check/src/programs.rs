//! Traces whole programs here, and runs them on the plugin.

use std::sync::mpsc;
use std::time::Instant;

use tracelo::pjrt::Client;
use tracelo::prelude::*;
use tracelo::{CompileOptions, ErrorKind};

use crate::Outcome;
use crate::compare::require_close;

/// The median time of a call of `step`, in milliseconds, over half a second and at least five calls.
fn median_ms(mut step: impl FnMut() -> tracelo::Result<()>) -> Outcome<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed().as_secs_f64() < 0.5 {
        let call = Instant::now();
        step()?;
        times.push(call.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn noise(seed: u64, shape: [usize; 2]) -> Array {
    random::normal(&random::key(seed), shape, DType::F32)
}

/// A product with the identity must give back all 24 bits of each element, which TF32 and `bf16` do not.
pub fn products(client: &Client) -> Outcome {
    const ORDER: usize = 2048;
    let multiply = |(a, b): (Array, Array)| a.matmul(&b);
    let (x, identity) = jit(|()| (noise(0, [ORDER; 2]), eye(ORDER, DType::F32))).on(client).call(())?;
    let mut options = CompileOptions::default();
    options.allow = vec!["narrow-products".into()];
    let (exact, narrow) = (jit(multiply).on(client), jit(multiply).with_options(options).on(client));
    let row = |x: &Array| [x.get(0)];
    require_close(&row(&exact.call((x.clone(), identity))?), &row(&x), |_| 1e-7)?;
    let rate = |ms: f64| 2.0 * (ORDER as f64).powi(3) / ms / 1e6;
    let exact = rate(median_ms(|| exact.call((x.clone(), x.clone())).map(drop))?);
    let narrow = rate(median_ms(|| narrow.call((x.clone(), x.clone())).map(drop))?);
    Ok(format!("f32 is exact; {exact:.0} GFLOP/s at order {ORDER}, or {narrow:.0} with narrow-products"))
}

/// A donated array is updated from call to call, and one that has a clone is left alone.
pub fn donation(client: &Client) -> Outcome {
    const LENGTH: usize = 1 << 24;
    let increment = jit(|x: Array| x + 1).donate(0).on(client);
    let extremes = jit(|x: Array| vec![x.min(..), x.max(..)]).on(client);
    let kept = jit(|()| zeros(LENGTH, DType::I32)).on(client).call(())?;
    let (mut state, mut calls) = (increment.call(kept.clone())?, 1);
    let ms = median_ms(|| {
        state = increment.call(std::mem::replace(&mut state, 0.into()))?;
        calls += 1;
        Ok(())
    })?;
    require_close(&extremes.call(kept)?, &[0.into(), 0.into()], |_| 0.0)?;
    require_close(&extremes.call(state)?, &[calls.into(), calls.into()], |_| 0.0)?;
    Ok(format!("{ms:.3} ms for each update of 64 MiB"))
}

type Weights = Vec<Array>;

/// One step of gradient descent on a perceptron that learns to copy its input.
fn descend((weights, batch): (Weights, Array)) -> (Weights, Array) {
    let loss = |weights: &Weights| {
        let copy = weights.iter().fold(batch.clone(), |x, layer| nn::gelu(&x.matmul(layer)));
        (copy - &batch).square().sum(-1).mean(..)
    };
    let (value, slopes) = value_and_grad(loss)(&weights);
    (weights.zip_map(&slopes, |weight, slope| weight - 0.02 * slope), value)
}

fn perceptron(rows: usize, width: usize) -> (Weights, Array) {
    let layer = |seed| noise(seed, [width, width]) / (width as f64).sqrt();
    ((1..=4).map(layer).collect(), noise(0, [rows, width]))
}

/// A small model must follow Tracelo's own runtime step for step. A larger one is timed.
pub fn training(client: &Client) -> Outcome {
    let (there, here) = (jit(descend).donate(0).on(client), jit(descend));
    let (mut ours, batch) = perceptron(32, 64);
    let mut theirs = ours.clone();
    for _ in 0..10 {
        let (their_loss, our_loss);
        (theirs, their_loss) = there.call((theirs, batch.clone()))?;
        (ours, our_loss) = here.call((ours, batch.clone()))?;
        require_close(&[their_loss], &[our_loss], |_| 1e-5)?;
    }
    require_close(&theirs, &ours, |_| 1e-5)?;

    let (rows, width) = (512, 1024);
    let arguments = jit(|()| perceptron(rows, width)).on(client).call(())?;
    let start = Instant::now();
    let step = there.compile(&arguments)?;
    let (compile_ms, (mut weights, batch)) = (start.elapsed().as_millis(), arguments);
    let ms = median_ms(|| {
        weights = step.call((std::mem::take(&mut weights), batch.clone()))?.0;
        Ok(())
    })?;
    Ok(format!("{ms:.3} ms a step for 4 layers of {width} on {rows} rows, compiled in {compile_ms} ms"))
}

/// Ordered and pure callbacks run inside a loop, and a closure's failure fails its call.
pub fn callbacks(client: &Client) -> Outcome {
    let (sender, seen) = mpsc::channel();
    let emit = Callback::new(move |x: &Array| Ok(sender.send(x.item::<i32>()?)?)).ordered();
    let square = |x: &Array| Ok(Array::from(x.item::<i32>()?.checked_pow(2).ok_or("the square overflows")?));
    let squares = jit(|first: Array| {
        fori_loop(0, 3, first, |_, x| {
            emit.io(&(), &x);
            pure_callback(square, &x, &x)
        })
    });
    let squares = match squares.on(client).compile(&2.into()) {
        // XLA's CPU plugin has no host transfers, and a plain refusal is the right answer to that.
        Err(error) if error.kind() == ErrorKind::Unsupported && client.platform() == "cpu" => {
            return Ok(format!("not run, since the plugin refuses them: {error}"));
        }
        compiled => compiled?,
    };
    let outcome = (squares.call(2.into())?.item::<i32>()?, seen.try_iter().collect::<Vec<_>>());
    if outcome != (256, vec![2, 4, 16]) {
        return Err(format!("the result and the values sent are {outcome:?}").into());
    }
    let ms = median_ms(|| squares.call(2.into()).map(drop))?;
    match squares.call(100_000.into()) {
        Err(error) if error.to_string().contains("the square overflows") => {
            Ok(format!("{:.3} ms each", ms / 6.0))
        }
        other => Err(format!("a closure failed, and its call gave {other:?}").into()),
    }
}
