//! The runtime alone, on a file of each format. `tests/oracle/compiled_fixture.py` of the repository wrote them.
//!
//! `COMPILED` may name another output of that script.

use std::sync::{Arc, Mutex};

use tracelo_runtime::{Array, DType, Error, ErrorKind, LoadOptions, Program, Result};

fn of_version(version: u32, extension: &str) -> String {
    let saved = format!("{}/tests/fixtures/compiled-v{version}", env!("CARGO_MANIFEST_DIR"));
    format!("{}.{extension}", std::env::var("COMPILED").unwrap_or(saved))
}

fn fixture(extension: &str) -> String {
    of_version(1, extension)
}

fn load() -> Program {
    Program::load(fixture("tracelo")).unwrap()
}

fn floats(elements: &[f32]) -> Array {
    Array::new(&[elements.len()], elements.into()).unwrap()
}

#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
    error
}

fn main_results(program: &Program) -> Vec<Vec<f64>> {
    let results = program.call("main", vec![Array::new(&[], vec![1.25f32]).unwrap()]).unwrap();
    results.iter().map(|result| result.as_slice().unwrap().to_vec()).collect()
}

#[test]
fn every_routine_gives_the_values_of_xla() {
    [1, 2, 3, 4].into_iter().for_each(gives_the_values_of_xla);
}

fn gives_the_values_of_xla(version: u32) {
    let results = main_results(&Program::load(of_version(version, "tracelo")).unwrap());
    let expected = std::fs::read_to_string(of_version(version, "txt")).unwrap();
    assert_eq!(results.len(), expected.lines().count());
    for (result, line) in results.iter().zip(expected.lines()) {
        let (name, numbers) = line.split_once(' ').unwrap();
        let expected: Vec<f64> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
        let tolerance = 1e-4 * expected.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
        let is_close = result.iter().zip(&expected).all(|(x, y)| (x - y).abs() <= tolerance);
        assert!(is_close && result.len() == expected.len(), "{name} is {result:?}, not {expected:?}");
    }
}

#[test]
fn neither_the_threads_nor_the_way_of_loading_change_a_bit() {
    let (program, bytes) = (load(), std::fs::read(fixture("tracelo")).unwrap());
    let expected = main_results(&program);
    for threads in [1, 3] {
        let mut options = LoadOptions::default();
        options.threads = Some(threads);
        assert_eq!(main_results(&Program::from_bytes(&bytes, &options).unwrap()), expected);
    }
    std::thread::scope(|scope| {
        (0..2).for_each(|_| _ = scope.spawn(|| assert_eq!(main_results(&program), expected)))
    });
}

/// `TRACELO_ISA` is read once in a process, so each limit gets a process of its own.
#[test]
#[cfg(target_arch = "x86_64")]
fn lesser_cpus_get_code_of_their_own() {
    for limit in ["sse2", "avx2", "avx512"] {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            tests.args(["every_routine", "the_best_code"]).env("TRACELO_ISA", limit).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("2 passed"), "{limit}: {report}");
    }
}

#[test]
fn the_best_code_is_chosen() {
    #[cfg(target_arch = "x86_64")]
    let best = match &*std::env::var("TRACELO_ISA").unwrap_or_default() {
        "sse2" => "sse2",
        limit if limit != "avx2" && is_x86_feature_detected!("avx512vl") => "avx512",
        _ if is_x86_feature_detected!("avx2") => "avx2",
        _ => "sse2",
    };
    #[cfg(target_arch = "aarch64")]
    let best = "neon";
    assert_eq!(load().entries()[1].instruction_set(), best);
}

#[test]
fn a_call_takes_the_entry_point_that_fits() -> Result<()> {
    let program = load();
    let signatures: Vec<_> = program.entries()[1..3].iter().map(ToString::to_string).collect();
    assert_eq!(signatures, ["double(i32[2]) -> (i32[2])", "double(i32[3]) -> (i32[3])"]);
    assert_eq!(program.entries()[2].result_types(), [(&[3][..], DType::I32)]);
    let double =
        |elements: &[i32]| program.call("double", vec![Array::new(&[elements.len()], elements.into())?]);
    assert_eq!(double(&[1, 2])?[0].as_slice::<i32>()?, [2, 4]);
    assert_eq!(double(&[1, 2, 3])?[0].as_slice::<i32>()?, [2, 4, 6]);

    let invalid = |outcome, words| fails(outcome, ErrorKind::InvalidArgument, words);
    invalid(double(&[1]), "not compiled for (i32[1]), only for (i32[2]) and (i32[3])");
    invalid(program.call("triple", vec![]), r#"no entry point "triple"; it has ["main", "double","#);
    invalid(program.call("main", vec![]), "takes 1 input(s), but was given 0");
    invalid(program.call("main", vec![floats(&[1.0, 2.0])]), "input 0 should be f32[], but is f32[2]");
    Ok(())
}

#[test]
fn arrays_check_their_size_and_their_type() -> Result<()> {
    fails(Array::new(&[2, 2], vec![1, 2, 3]), ErrorKind::InvalidArgument, "4 elements, but 3");
    fails(Array::new(&[usize::MAX, 2], vec![1]), ErrorKind::InvalidArgument, "too large");
    fails(Array::from_bytes(&[2], DType::F32, &[0; 4]), ErrorKind::InvalidArgument, "8 bytes, but 4");
    fails(floats(&[1.0]).as_slice::<i32>(), ErrorKind::Type, "f32[1] as i32");
    assert_eq!(Array::from_bytes(&[2], DType::Bool, &[0, 7])?.as_slice::<bool>()?, [false, true]);
    assert_eq!(Array::from_bytes(&[1], DType::I4, &[0x0f])?.bytes(), [0xff]);
    Ok(())
}

#[test]
fn results_outlive_the_program_and_assertions_hold() -> Result<()> {
    let call = |x| load().call("passes", vec![floats(x), Array::new(&[3], vec![true, false, true])?]);
    assert_eq!(call(&[1.0, 2.0, 3.0])?[2].as_slice::<i32>()?, [4, 5, 6]);
    let error = fails(call(&[1.0, 2.5, 3.0]), ErrorKind::CheckFailed, "at [1] got 2.5, expected 2.0");
    assert!(error.location().is_some());
    Ok(())
}

#[test]
fn a_closure_serves_channels() -> Result<()> {
    let mut program = load();
    let call = |program: &Program| program.call("channels", vec![floats(&[5.0, 7.0]), floats(&[1.0, 2.0])]);
    let channels: Vec<_> = program.entries()[3].channels().iter().map(ToString::to_string).collect();
    assert_eq!(channels, ["channel 2 sends f32[2]", "channel 3 sends f32[2]", "channel 4 receives f32[2]"]);
    fails(call(&program), ErrorKind::InvalidArgument, "no callback is bound to channel 2");
    fails(
        program.bind_channels(&[4], &[2], |_| Ok(vec![])),
        ErrorKind::InvalidArgument,
        "no entry point sends",
    );
    fails(program.bind_channels(&[2, 2], &[], |_| Ok(vec![])), ErrorKind::InvalidArgument, "distinct");

    let kept = Arc::new(Mutex::new(Vec::new()));
    let keeper = kept.clone();
    program.bind_channels(&[2, 3], &[4], move |call| {
        keeper.lock().unwrap().extend_from_slice(call.operands());
        let [x, y] = [0, 1].map(|position| call.operands()[position].as_slice::<f32>().unwrap());
        Ok(vec![floats(&[x[0] - y[0], x[1] - y[1]])])
    })?;
    assert_eq!(call(&program)?[0].as_slice::<f32>()?, [-4.0, -5.0]);
    assert_eq!(kept.lock().unwrap()[1].as_slice::<f32>()?, [1.0, 2.0]);

    program.bind_channels(&[2, 3], &[4], |_| Ok(vec![floats(&[1.0])]))?;
    fails(call(&program), ErrorKind::Type, "returned (f32[1]), but must return (f32[2])");
    program.bind_channels(&[2, 3], &[4], |_| Err("no luck".into()))?;
    assert!(std::error::Error::source(&fails(call(&program), ErrorKind::Callback, "no luck")).is_some());
    program.bind_channels(&[2, 3], &[4], |_| panic!("worse luck"))?;
    fails(call(&program), ErrorKind::Callback, "panicked: worse luck");
    // This binding replaces the previous one entirely, so channel 3 is left unbound.
    program.bind_channels(&[2], &[4], |call| Ok(call.operands().into()))?;
    fails(call(&program), ErrorKind::InvalidArgument, "channel 3");
    Ok(())
}

#[test]
fn a_closure_serves_a_custom_call() -> Result<()> {
    let mut program = load();
    assert_eq!(program.entries()[4].callbacks(), ["shift"]);
    fails(
        program.call("custom", vec![floats(&[1.0, 2.0])]),
        ErrorKind::InvalidArgument,
        r#"callback "shift""#,
    );
    fails(program.bind("shaft", |_| Ok(vec![])), ErrorKind::InvalidArgument, r#"it has ["shift"]"#);
    program.bind("shift", |call| {
        assert_eq!(
            (call.attribute("by"), &call.result_types()[..]),
            (Some("3 : i64"), &[(&[2][..], DType::F32)][..])
        );
        Ok(vec![floats(&call.operands()[0].as_slice::<f32>()?.iter().map(|x| x + 3.0).collect::<Vec<_>>())])
    })?;
    assert_eq!(program.call("custom", vec![floats(&[1.0, 2.0])])?[0].as_slice::<f32>()?, [4.0, 5.0]);
    Ok(())
}

#[test]
fn a_damaged_file_is_refused() {
    let (whole, folder) = (std::fs::read(fixture("tracelo")).unwrap(), tempfile::tempdir().unwrap());
    let (path, end) = (folder.path().join("damaged.tracelo"), whole.len());
    let load = |bytes: &[u8]| std::fs::write(&path, bytes).map(|()| Program::load(&path)).unwrap();
    for place in (12..end).step_by(end / 20).chain(end - 14..end) {
        let mut flipped = whole.clone();
        flipped[place] ^= 1;
        fails(load(&flipped), ErrorKind::Syntax, "damaged.tracelo is cut short or damaged");
        fails(load(&whole[..place]), ErrorKind::Syntax, "cut short or damaged");
    }
    fails(load(&[&whole[..], b"\n"].concat()), ErrorKind::Syntax, "damaged");
    fails(load(&whole[..9]), ErrorKind::Syntax, "cut short");
    fails(load(b""), ErrorKind::Syntax, "not a compiled program");
    fails(load(b"func.func @main() { return }"), ErrorKind::Syntax, "not a compiled program");
    fails(load(&[&whole[..8], &[5], &whole[9..]].concat()), ErrorKind::Unsupported, "format version 5");
    fails(Program::load(folder.path()), ErrorKind::Io, "cannot read");
}

#[test]
fn a_file_describes_itself() {
    let text = tracelo_runtime::describe(fixture("tracelo")).unwrap();
    for line in
        ["double(i32[3]) -> (i32[3])", "  aarch64 neon, planned for 1, 4 thread(s)", r#"  callback "shift""#]
    {
        assert!(text.lines().any(|own| own == line), "{line:?} is not in {text}");
    }
}
