//! Runs a compiled image classifier, with no compiler in the program: `classify PROGRAM IMAGE [CALLS]`.
//!
//! The image is the bytes of its pixels, such as `convert cat.jpg -resize 224x224! rgb:cat.rgb` writes. With CALLS, the
//! program also times that number of further calls.

use std::time::Instant;

use tracelo_runtime::{Array, Program};

const SHOWN: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, image, calls @ ..] = &arguments[..] else {
        return Err("usage: classify PROGRAM IMAGE [CALLS]".into());
    };
    let program = Program::load(path)?;
    let entry = &program.entries()[0];
    let [(shape, _)] = entry.input_types()[..] else {
        return Err(format!("{entry} does not take one image").into());
    };
    let image = Array::new(shape, std::fs::read(image)?)?;

    let results = program.call(entry.name(), vec![image.clone()])?;
    let mut classes: Vec<_> = results[0].as_slice::<f32>()?.iter().enumerate().collect();
    classes.sort_by(|a, b| b.1.total_cmp(a.1));
    for (class, share) in classes.iter().take(SHOWN) {
        println!("class {class:3}  {share:.3}");
    }

    let mut times = Vec::new();
    for _ in 0..calls.first().map_or(Ok(0), |count| count.parse())? {
        let start = Instant::now();
        program.call(entry.name(), vec![image.clone()])?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    if let Some(median) = times.get(times.len() / 2) {
        println!("{median:.2} ms for a warm call, with {}", entry.instruction_set());
    }
    Ok(())
}
