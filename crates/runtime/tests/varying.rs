//! The runtime alone, on a file whose extents vary. `tests/oracle/varying_fixture.py` of the repository wrote it.

use tracelo_runtime::{Array, Element, Program};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/varying-v3");

fn load() -> Program {
    Program::load(format!("{FIXTURE}.tracelo")).unwrap()
}

fn scalar<T: Element>(element: T) -> Array {
    Array::new(&[], vec![element]).unwrap()
}

fn rows(count: usize) -> Array {
    Array::new(&[count, 64], (0..count * 64).map(|it| (it * it % 251) as f32 / 128.0 - 1.0).collect())
        .unwrap()
}

#[test]
fn every_routine_gives_the_values_of_xla_at_any_size() {
    let (program, expected) = (load(), std::fs::read_to_string(format!("{FIXTURE}.txt")).unwrap());
    assert_eq!(expected.lines().count(), 27);
    for line in expected.lines() {
        let [count, name, length, sum] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let results = program
            .call_named("layers", [("x", rows(count.parse().unwrap())), ("scale", scalar(0.5f32))])
            .unwrap();
        let elements = results[name].as_slice::<f32>().unwrap();
        let found: f64 =
            elements.iter().zip((1..8).cycle()).map(|(x, weight)| f64::from(x.abs() * weight as f32)).sum();
        assert_eq!(elements.len().to_string(), length);
        assert!((found / sum.parse::<f64>().unwrap() - 1.0).abs() < 1e-5, "{found} for {line}");
    }
}

#[test]
fn inputs_are_checked_by_name_and_against_their_bounds() {
    let program = load();
    let [layers, remember, _] = program.entries() else { panic!("{program:?}") };
    assert_eq!(
        (layers.input_names(), layers.bounds()),
        (&["scale", "x"].map(String::from)[..], vec![("rows", 1..=300)])
    );
    assert_eq!([remember.input_names(), remember.result_names()], [["0", "1"], ["cache", "mean"]]);
    let scale = || ("scale", scalar(1f32));
    for (inputs, words) in [
        (
            vec![("x", rows(301)), scale()],
            "rows is 301 in input 1, but the function was compiled for at most 300",
        ),
        (vec![("x", rows(0)), scale()], "must be at least 1"),
        (vec![("x", rows(1))], "needs the input \"scale\" once"),
        (vec![scale(), scale()], "given 2 time(s)"),
        (vec![("y", rows(1)), scale()], "has no input \"y\""),
    ] {
        let error = program.call_named("layers", inputs).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn state_stays_where_it_is() {
    let (program, mut cache) = (load(), Array::new(&[512, 8], vec![0f32; 4096]).unwrap());
    let address = cache.bytes().as_ptr();
    for at in 0..70 {
        let mut results = program.call_named("remember", [("0", cache), ("1", scalar(at))]).unwrap();
        cache = results.remove("cache").unwrap();
        assert_eq!(cache.bytes().as_ptr(), address);
        assert!(
            results["mean"]
                .as_slice::<f32>()
                .unwrap()
                .iter()
                .all(|mean| (mean - at as f32 / 2.0).abs() < 1e-4)
        );
    }
}

#[test]
fn a_result_has_the_extent_that_the_data_gives_it() {
    let results = load().call("kept", vec![Array::new(&[4], vec![1, 2, 3, 4]).unwrap(), scalar(3)]).unwrap();
    assert_eq!(results[0].as_slice::<i32>().unwrap(), [-1, -2, -3]);
}
