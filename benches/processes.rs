//! A data-parallel training step on two devices in one process, against the same on two processes with a core each.
//! It launches itself both ways, in turn.

use std::process::Command;
use std::time::{Duration, Instant};

use tracelo::prelude::*;

const ROUNDS: usize = 5;
/// The batch, and the width of each of three layers.
const SIZES: [(usize, usize); 3] = [(64, 32), (256, 256), (1024, 1024)];

/// The median microseconds of a step.
fn step_time(batch: usize, width: usize) -> tracelo::Result<f64> {
    let mesh = Mesh::new(&Client::world(2)?.devices(), 2, &["data"])?;
    let noise =
        |seed, rows| random::normal(&random::key(seed), [rows, width], DType::F32) / (width as f64).sqrt();
    let x = device_put(&noise(0, batch), &mesh.sharding(spec!["data"])?);
    let mut weights = device_put(&[1, 2, 3].map(|seed| noise(seed, width)), &mesh.sharding(spec![])?);
    let step = jit(|(weights, x): ([Array; 3], Array)| {
        let loss = |weights: &[Array; 3]| {
            weights.iter().fold(x.clone(), |x, w| x.matmul(w).tanh()).square().mean(..)
        };
        weights.zip_map(&grad(loss)(&weights), |w, slope| w - 0.1 * slope)
    })
    .donate(0);
    let mut times = Vec::<Duration>::new();
    for _ in 0..(1_000_000_000 / (batch * width * width)).clamp(20, 2000) {
        let start = Instant::now();
        weights = step.call((weights, x.clone()))?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e6)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if std::env::args().any(|argument| argument == "--steps") {
        for (batch, width) in SIZES {
            let time = step_time(batch, width)?;
            if sharding::process_index()? == 0 {
                println!("{time}");
            }
        }
        return Ok(());
    }
    let own = std::env::current_exe()?;
    let (mut alone, mut apart) = (Command::new(&own), Command::new("mpirun"));
    apart.args(["-bind-to", "core", "-n", "2"]).arg(&own);
    let mut times = [(); 2].map(|()| SIZES.map(|_| Vec::<f64>::new()));
    for _ in 0..ROUNDS {
        for (command, times) in [&mut alone, &mut apart].into_iter().zip(&mut times) {
            let printed = String::from_utf8(command.arg("--steps").output()?.stdout)?;
            assert_eq!(printed.lines().count(), SIZES.len(), "{command:?} failed");
            for (line, times) in printed.lines().zip(times) {
                times.push(line.parse()?);
            }
        }
    }
    times.iter_mut().flatten().for_each(|times| times.sort_by(f64::total_cmp));
    for (row, (batch, width)) in SIZES.into_iter().enumerate() {
        let [devices, processes] = times.each_ref().map(|times| times[row][ROUNDS / 2]);
        let ratio = processes / devices;
        println!(
            "batch {batch}, width {width}: devices {devices:.0} µs, processes {processes:.0} µs, {ratio:.2} times as long"
        );
    }
    Ok(())
}
