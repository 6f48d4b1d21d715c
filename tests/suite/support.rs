//! What the tests share: the command, the outside tools, and random choices.

use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use tracelo::{Array, Error};

pub const TRACELO: &str = env!("CARGO_BIN_EXE_tracelo");

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The Python that has jaxlib. Its environment is made on first use.
pub fn oracle_python() -> Command {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    let python = in_project(".venv/bin/python");
    INSTALL
        .call_once(|| succeed(Command::new("make").arg("--silent").arg("setup").current_dir(in_project(""))));
    Command::new(python)
}

pub fn succeed(command: &mut Command) {
    let output =
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run `make setup`"));
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed\n{out}\n{err}");
    print!("{out}");
}

/// Checks a property on `cases` lists of choices, always the same, and shrinks one that fails. `PROPTEST_CASES` asks for
/// another number, and `PROPTEST_RNG_SEED` for other lists.
pub fn for_all(cases: u32, property: impl Fn(&mut Choices)) {
    let given = Config::default();
    let config = Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { given.cases } else { cases },
        rng_seed: if given.rng_seed == RngSeed::Random { RngSeed::Fixed(0) } else { given.rng_seed },
        failure_persistence: None,
        max_shrink_time: 60_000,
        ..given
    };
    let lists = (any::<u64>().no_shrink(), vec(any::<u16>(), 200));
    let outcome = TestRunner::new(config).run(&lists, |(seed, list)| {
        property(&mut Choices { list: list.into_iter(), data: Seeded(seed) });
        Ok(())
    });
    if let Err(TestError::Fail(why, _) | TestError::Abort(why)) = outcome {
        panic!("the smallest failing case: {why}");
    }
}

/// The decisions that make a test case. Each shrinks towards 0, so the simplest option should come first.
#[derive(Clone)]
pub struct Choices {
    list: std::vec::IntoIter<u16>,
    /// A source for what need not shrink, such as an array's elements.
    pub data: Seeded,
}

impl Choices {
    pub fn below(&mut self, limit: usize) -> usize {
        self.list.next().map_or_else(|| self.data.below(limit), |choice| (usize::from(choice) * limit) >> 16)
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn permutation(&mut self, count: usize) -> Vec<usize> {
        let mut items: Vec<_> = (0..count).collect();
        (1..count).for_each(|i| items.swap(i, i - self.below(i + 1)));
        items
    }
}

/// A seeded source of numbers (SplitMix64).
#[derive(Clone)]
pub struct Seeded(pub u64);

impl Seeded {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ z >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.bits() as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Returns a number from -1 to 1.
    pub fn unit(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }

    pub fn array(&mut self, shape: &[usize]) -> Array {
        Array::new(shape, (0..shape.iter().product()).map(|_| self.unit() as f32).collect())
    }
}

#[track_caller]
pub fn says<T>(outcome: Result<T, Error>, words: &[&str]) -> Error {
    let error = outcome.err().expect("it should fail");
    words.iter().for_each(|word| assert!(error.to_string().contains(word), "{word:?} is not in: {error}"));
    error
}

/// Runs `body` in a process of its own, by running the calling test again. The parent gets its output.
pub fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    if std::env::var_os("TRACELO_TEST_CHILD").is_some() {
        body();
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--test-threads=1"]);
    let output = command.env("TRACELO_TEST_CHILD", "1").envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    Some(text)
}
