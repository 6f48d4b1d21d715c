//! `tracelo compile`: writes a program that runs without the compiler.

use std::io::IsTerminal;
use std::path::Path;

use tracelo::AheadOfTime;

use crate::arguments::{Compile, Shapes};
use crate::print::{NEEDS_SHAPES, NOT_FOR_A_TERMINAL};
use crate::{Outcome, check_is_no_input, load, write_out};

pub fn compile(compile: &Compile) -> Outcome {
    check_is_no_input(&compile.output, [&compile.file])?;
    let is_piped = compile.output == Path::new("-");
    if is_piped && std::io::stdout().is_terminal() {
        return Err(NOT_FOR_A_TERMINAL.into());
    }
    let threads: Vec<usize> = compile.threads.iter().map(|&count| count.into()).collect();
    let mut program = AheadOfTime::for_targets(&compile.targets)?.with_threads(&threads);
    let (module, _) = load(&compile.file, &Shapes::default(), "main")?;
    let public: Vec<&str> = module.entry_points().into_iter().map(|(name, _)| name).collect();
    let entries = match &compile.entries[..] {
        // Beside a `@main`, other functions are its helpers.
        [] if public.contains(&"main") => vec!["main"],
        [] => public,
        named => named.iter().map(String::as_str).collect(),
    };
    let (mut options, mut are_shapes_used) = (compile.rewrites.options(), false);
    for entry in entries {
        options.entry = entry.into();
        let is_symbolic = module.input_types(entry)?.iter().any(|(shape, _)| shape.contains(&None));
        match is_symbolic {
            true if compile.shapes.is_empty() => return Err(NEEDS_SHAPES.into()),
            true => compile
                .shapes
                .apply_each(&module, entry)?
                .iter()
                .try_for_each(|it| program.add(entry, it, &options))?,
            false => program.add(entry, &module, &options)?,
        }
        are_shapes_used |= is_symbolic;
    }
    if !compile.shapes.is_empty() && !are_shapes_used {
        return Err("--shape is given, but no input has a symbolic extent".into());
    }
    if is_piped {
        write_out(program.to_bytes()?)?
    } else {
        program.save(&compile.output)?
    }
    Ok(true)
}
