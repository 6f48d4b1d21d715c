//! `tracelo compile`: writes a program that runs without the compiler.

use std::path::Path;

use tracelo::{AheadOfTime, Module};

use crate::arguments::{Compile, Shapes, symbolic_inputs};
use crate::print::{NEEDS_SHAPES, check_is_no_terminal};
use crate::{Outcome, check_is_no_input, load, write_out};

/// Splits `NAME=FILE`, unless a file has that very name.
fn named(argument: &Path) -> (Option<&str>, &Path) {
    let parts = argument.to_str().filter(|_| !argument.exists()).and_then(|text| text.split_once('='));
    parts.map_or((None, argument), |(name, file)| (Some(name), Path::new(file)))
}

pub fn compile(compile: &Compile) -> Outcome {
    let files: Vec<_> = compile.files.iter().map(|file| named(file)).collect();
    check_is_no_input(&compile.output, files.iter().map(|it| it.1))?;
    let is_piped = compile.output.as_os_str() == "-";
    check_is_no_terminal(is_piped)?;
    if files.iter().any(|it| it.0.map_or(files.len() > 1, str::is_empty)) {
        return Err("each of several files needs the name of its entry point: NAME=FILE".into());
    } else if files[0].0.is_some() && !compile.entries.is_empty() {
        return Err("--entry cannot be used with NAME=FILE, which takes the file's @main".into());
    }
    let threads: Vec<usize> = compile.threads.iter().map(|&count| count.into()).collect();
    let mut program = AheadOfTime::for_targets(&compile.targets)?.with_threads(&threads);
    let mut are_shapes_used = false;
    for (name, file) in files {
        let added = add(&mut program, compile, name, &load(file, &Shapes::default(), "main")?);
        are_shapes_used |= match name {
            Some(name) => added.map_err(|error| format!("the entry point {name:?}: {error}"))?,
            None => added?,
        };
    }
    if !compile.shapes.is_empty() && !are_shapes_used {
        return Err("--shape is given, but no input has a symbolic extent".into());
    }
    if is_piped { write_out(program.to_bytes()?) } else { Ok(program.save(&compile.output)?) }
}

/// Adds a module's entry points, and returns whether any of them took the given shapes.
fn add(program: &mut AheadOfTime, compile: &Compile, name: Option<&str>, module: &Module) -> Outcome<bool> {
    let public: Vec<&str> = module.entry_points().into_iter().map(|(name, _)| name).collect();
    let entries = match &compile.entries[..] {
        // Beside a `@main`, other functions are its helpers.
        [] if name.is_some() || public.contains(&"main") => vec!["main"],
        [] => public,
        named => named.iter().map(String::as_str).collect(),
    };
    let (mut options, mut are_shapes_used) = (compile.rewrites.options(), false);
    options.donated.clone_from(&compile.donate);
    for entry in entries {
        options.entry = entry.into();
        let name = name.unwrap_or(entry);
        let needed = symbolic_inputs(module, entry)?;
        if needed == 0 || !options.bounds.is_empty() {
            program.add(name, module, &options)?;
            if needed == 0 || compile.shapes.is_empty() {
                continue;
            }
        } else if compile.shapes.is_empty() {
            return Err(NEEDS_SHAPES.into());
        }
        for shapes in compile.shapes.sets(needed) {
            program.add(name, &shapes.apply(module.clone(), entry)?, &options)?;
        }
        are_shapes_used = true;
    }
    Ok(are_shapes_used)
}
