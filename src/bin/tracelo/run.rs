//! The commands that call a function.

use std::path::Path;
use std::time::{Duration, Instant};

use tracelo::sharding::{Client, device_put, process_allgather, process_count, process_index};
use tracelo::{Array, DType, Executable};
use tracelo_runtime::{Entry, Program};

use crate::arguments::{Bench, Call};
use crate::{Outcome, Source, check_is_no_input, is_compiled, write_out};

const MIN_RUNS: usize = 5;
/// The most calls whose times are kept. More would only cost memory.
const MAX_SAMPLES: usize = 1 << 24;

struct Prepared {
    executable: Executable,
    inputs: Vec<Array>,
    compile_time: Duration,
}

/// With `binds_failures`, a host channel without a callback is an error only if the call reaches it.
fn prepare(call: &Call, binds_failures: bool) -> Outcome<Prepared> {
    let (source, start) = (Source::open(&call.file)?, Instant::now());
    let executable = match &source {
        Source::File(path) if is_compiled(path) => Executable::load(path, &call.runtime.options(None)?)?,
        Source::Piped(_, bytes) if tracelo_runtime::is_compiled(bytes) => {
            Executable::from_bytes(bytes, &call.runtime.options(None)?)?
        }
        _ => return compile(call, source, binds_failures),
    };
    let compile_time = start.elapsed();
    let dtypes = executable.input_types().into_iter().map(|(_, dtype)| dtype);
    let inputs = match call.zeros {
        false => read_inputs(call, dtypes)?,
        true if executable.input_types().iter().any(|(shape, _)| shape.contains(&None)) => {
            let (shapes, dtypes): (Vec<_>, Vec<_>) = executable.input_types().into_iter().unzip();
            call.shapes
                .fill_in(shapes)?
                .into_iter()
                .zip(dtypes)
                .map(|(shape, dtype)| tracelo::zeros(shape, dtype))
                .collect()
        }
        true if call.shapes.is_empty() => executable.zero_inputs(),
        true => zeros_with_shapes(call, &source)?,
    };
    Ok(Prepared { executable, inputs, compile_time })
}

/// Returns zeros for the first entry point of a compiled program whose inputs include the shapes given by `--shape`.
fn zeros_with_shapes(call: &Call, source: &Source) -> Outcome<Vec<Array>> {
    let program = match source {
        Source::Piped(_, bytes) => Program::from_bytes(bytes, &Default::default())?,
        _ => Program::load(&call.file)?,
    };
    let named =
        program.entries().iter().filter(|it| it.name() == call.runtime.entry.as_deref().unwrap_or("main"));
    let found =
        named.map(Entry::input_types).find(|types| call.shapes.are_among(types.iter().map(|ty| ty.0)));
    let types = found
        .ok_or("the program was not compiled for these shapes; `tracelo dump` lists its entry points")?;
    Ok(types.into_iter().map(|(shape, dtype)| tracelo::zeros(shape, dtype)).collect())
}

/// A `.npy` file cannot name every dtype, so each is read as the one that the function takes.
fn read_inputs(call: &Call, mut dtypes: impl Iterator<Item = DType>) -> tracelo::Result<Vec<Array>> {
    let read =
        |path| dtypes.next().map_or_else(|| Array::load_npy(path), |dtype| Array::load_npy_as(path, dtype));
    call.inputs.iter().map(read).collect()
}

fn compile(call: &Call, source: Source, binds_failures: bool) -> Outcome<Prepared> {
    let entry = call.runtime.entry.as_deref().unwrap_or("main");
    let mut module = source.module(&call.shapes, entry)?;
    let example_inputs = if let Source::Example(example) = source { Some(example.inputs) } else { None };
    let (mut options, types) = (call.runtime.options(Some(&module))?, module.input_types(entry)?);
    options.across_processes = true;
    let given = read_inputs(call, types.iter().map(|&(_, dtype)| dtype))?;

    let start = Instant::now();
    if types.iter().any(|(shape, _)| shape.contains(&None)) && (options.bounds.is_empty() || call.zeros) {
        if call.zeros {
            return Err(crate::print::NEEDS_SHAPES.into());
        }
        module = module.with_shapes(entry, &given.iter().map(Array::shape).collect::<Vec<_>>())?;
    }
    if binds_failures {
        // A channel that no callback could serve is left for the compiler to report.
        options.callbacks = module.failing_callbacks(entry).unwrap_or_default();
    }
    let executable = Executable::compile(&module, &options)?;
    let compile_time = start.elapsed();
    let inputs = match example_inputs {
        _ if call.zeros => executable.zero_inputs(),
        Some(seeded) if given.is_empty() => seeded,
        _ => given,
    };
    Ok(Prepared { executable, inputs, compile_time })
}

pub fn run(call: &Call, output_dir: Option<&Path>) -> Outcome {
    let Prepared { executable, inputs, .. } = prepare(call, false)?;
    // The folder is made before the run, so that a bad path wastes no long computation.
    if let Some(folder) = output_dir {
        std::fs::create_dir_all(folder)
            .map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    }
    let results = process_allgather(&executable.call(inputs)?);
    results.iter().try_for_each(|result| result.check().map(drop))?;
    let output = |index: usize| output_dir.map(|folder| folder.join(format!("{index}.npy")));
    for path in (0..results.len()).filter_map(output) {
        check_is_no_input(&path, call.inputs.iter().chain([&call.file]))?;
    }
    for (index, result) in results.iter().enumerate().filter(|_| is_first_process()) {
        match output(index) {
            Some(path) => result.save_npy(path)?,
            None => write_out(format!("{result}\n"))?,
        }
    }
    Ok(())
}

/// Under `mpirun`, only the first process reports.
fn is_first_process() -> bool {
    process_index().unwrap_or(0) == 0
}

/// Returns the time that a process spends once, on its first compilation of anything.
fn start_compiler() -> Outcome<Duration> {
    let (start, mut quiet) = (Instant::now(), tracelo::CompileOptions::default());
    (quiet.remarks, quiet.time_passes) = (false, false);
    tracelo::jit(|x: Array| x + 1).with_options(quiet).compile(&Array::from(1f32))?;
    Ok(start.elapsed())
}

pub fn bench(bench: &Bench) -> Outcome {
    let startup_time = start_compiler()?;
    let Prepared { executable, inputs, compile_time } = prepare(&bench.call, true)?;
    let inputs = executable.place(inputs)?;
    executable.call(inputs.clone())?;
    match &bench.trace {
        Some(path) if is_first_process() => {
            check_is_no_input(path, bench.call.inputs.iter().chain([&bench.call.file]))?;
            executable.save_trace(inputs.clone(), path)?
        }
        // Every process must make the same calls.
        Some(_) => drop(executable.call(inputs.clone())?),
        None => {}
    }
    let (begin, mut samples, mut runs) = (Instant::now(), Vec::new(), 0);
    // Processes must agree on the number of calls, so they go by the first one's clock, which they consult ever more
    // rarely.
    let (first, mut next_look) = (Client::world(process_count()?)?.devices().remove(0), MIN_RUNS);
    loop {
        if runs == next_look {
            let goes_on = Array::from(begin.elapsed() < bench.seconds);
            if !process_allgather(&device_put(&goes_on, &first)).item::<bool>()? {
                break;
            }
            next_look += runs.div_ceil(16);
        }
        let start = Instant::now();
        executable.call(inputs.clone())?;
        samples.extend((runs < MAX_SAMPLES).then(|| start.elapsed()));
        runs += 1;
    }
    if !is_first_process() {
        return Ok(());
    }
    samples.sort_unstable();
    let [startup_ms, compile_ms, run_ms, min_ms] =
        [startup_time, compile_time, samples[samples.len() / 2], samples[0]]
            .map(|time| time.as_secs_f64() * 1e3);
    let (peak_bytes, interpreted_steps) = (executable.peak_bytes(), executable.interpreted_steps());
    if bench.json {
        let figures = serde_json::json!({
            "startup_ms": startup_ms, "compile_ms": compile_ms, "run_ms": run_ms, "min_ms": min_ms, "runs": runs,
            "peak_bytes": peak_bytes, "interpreted_steps": interpreted_steps,
        });
        return write_out(format!("{figures}\n"));
    }
    let peak = peak_bytes.map_or("not known".into(), |bytes| format!("{bytes} bytes"));
    write_out(format!(
        "compile            {compile_ms:.1} ms (after {startup_ms:.1} ms to start the compiler)\n\
         run                {run_ms:.4} ms (median of {runs}; fastest {min_ms:.4} ms)\n\
         peak memory        {peak}\n\
         interpreted steps  {interpreted_steps}\n"
    ))?;
    if bench.profile {
        write_out(format!("\n{}", executable.profile(inputs, bench.seconds)?))?;
    }
    Ok(())
}
