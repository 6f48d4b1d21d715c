//! `tracelo-runtime` holds what running a compiled program needs, and shows the other crates no more of it than they use.
//!
//! So each of its hidden public functions must have a caller in the runtime and a caller outside. Callers are found by
//! name, so a function that shares its name with another may pass unnoticed.

use std::path::{Path, PathBuf};

use crate::support::in_project;

/// The functions that only other crates call, with the reason why each stays in the runtime.
const EXCEPTIONS: [(&[&str], &str); 5] = [
    (&["Writer::plan", "Writer::variants", "ScalarFunction::code"], "an encoder stays beside its decoder"),
    (&["FloatFormat::tiny", "FloatFormat::has_infinity", "Tensor::unshared"], "it reads private fields"),
    (&["Executor::observed_by", "shielded"], "it sets a private field or thread-local"),
    (&["to_array", "Channel::of"], "it builds a documented type, whose fields are private"),
    (&["try_map", "hand_over"], "only its file may hand work to rayon, which a fork leaves without threads"),
];

struct Function {
    path: PathBuf,
    /// The type whose `impl` the function is in.
    owner: Option<String>,
    name: String,
    takes_self: bool,
    is_marked_hidden: bool,
}

/// Returns each file under the folders, without its comments and imports.
fn sources(folders: &[&str]) -> Vec<(PathBuf, String)> {
    fn under(path: &Path) -> Vec<(PathBuf, String)> {
        if path.is_dir() {
            return path.read_dir().unwrap().flat_map(|entry| under(&entry.unwrap().path())).collect();
        }
        let (text, mut is_in_import) = (std::fs::read_to_string(path).unwrap(), false);
        let lines = text.lines().filter(|line| {
            let is_import = is_in_import || line.split_whitespace().take(2).any(|word| word == "use");
            let is_comment = line.trim_start().starts_with("//");
            is_in_import = is_import && !is_comment && !line.ends_with(';');
            !is_import && !is_comment
        });
        vec![(path.to_owned(), lines.collect::<Vec<_>>().join("\n"))]
    }
    folders.iter().flat_map(|folder| under(&in_project(folder))).collect()
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn first_name(text: &str) -> String {
    text.chars().take_while(|&c| is_in_name(c)).collect()
}

fn public_functions(path: &Path, code: &str) -> Vec<Function> {
    let (mut functions, mut owner) = (Vec::new(), None);
    for (start, line) in
        code.split('\n').scan(0, |next, line| Some((std::mem::replace(next, *next + line.len() + 1), line)))
    {
        if line.starts_with("impl") {
            owner = line.strip_suffix(" {").and_then(|head| head.rsplit(' ').next()).map(first_name);
        }
        let Some((before, rest)) = line.split_once("fn ").filter(|it| it.0.trim_start().starts_with("pub "))
        else {
            continue;
        };
        let first_parameter = code[start + before.len()..].split(['(', ',', ')']).nth(1).unwrap();
        functions.push(Function {
            path: path.to_owned(),
            owner: owner.clone().filter(|_| line.starts_with(' ')),
            name: first_name(rest),
            takes_self: first_parameter.ends_with("self"),
            is_marked_hidden: code[..start].trim_end().ends_with("#[doc(hidden)]"),
        });
    }
    functions
}

impl Function {
    fn full_name(&self) -> String {
        self.owner.as_ref().map_or(self.name.clone(), |owner| format!("{owner}::{}", self.name))
    }

    fn is_called_in(&self, sources: &[(PathBuf, String)]) -> bool {
        sources.iter().any(|(path, code)| {
            code.match_indices(&self.name).any(|(at, _)| {
                let (before, after) = (&code[..at], &code[at + self.name.len()..]);
                let is_called = match &self.owner {
                    None => !before.ends_with("fn ") && !before.ends_with('.'),
                    Some(_) if before.ends_with('.') => self.takes_self && after.starts_with(['(', ':']),
                    Some(owner) => {
                        before.ends_with(&format!("{owner}::"))
                            || (before.ends_with("Self::") && *path == self.path)
                    }
                };
                is_called && !before.ends_with(is_in_name) && !after.starts_with(is_in_name)
            })
        })
    }
}

#[test]
fn each_hidden_function_of_the_runtime_is_used_inside_it_and_outside() {
    let (own, others) =
        (sources(&["crates/runtime/src"]), sources(&["src", "crates/c/src", "crates/plugin/src"]));
    let root = std::fs::read_to_string(in_project("crates/runtime/src/lib.rs")).unwrap();
    let exports = root.split("#[doc(inline)]").skip(1).map(|export| export.split(';').next().unwrap());
    let documented: Vec<_> = exports.flat_map(|export| export.split(|c| !is_in_name(c))).collect();
    let is_hidden = |it: &Function| {
        it.is_marked_hidden || !documented.contains(&it.owner.as_ref().unwrap_or(&it.name).as_str())
    };
    let hidden: Vec<_> =
        own.iter().flat_map(|(path, code)| public_functions(path, code)).filter(is_hidden).collect();
    assert!(
        hidden.iter().any(|function| function.full_name() == "Executor::call"),
        "the scan misses functions"
    );

    let (mut excepted, mut faults): (Vec<_>, _) =
        (EXCEPTIONS.iter().flat_map(|it| it.0).collect(), Vec::new());
    for function in hidden {
        let name = function.full_name();
        if !function.is_called_in(&others) {
            faults.push(format!("no other crate calls {name}, so make it private"));
        } else if !function.is_called_in(&own) && excepted.extract_if(.., |it| **it == name).count() == 0 {
            faults.push(format!("only other crates call {name}, so move it to them"));
        }
    }
    faults.extend(excepted.iter().map(|name| format!("{name} needs no exception")));
    assert!(faults.is_empty(), "{faults:#?}");
}
