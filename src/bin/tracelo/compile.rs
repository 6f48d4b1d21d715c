//! `tracelo compile`: writes a program that runs without the compiler.

use tracelo::AheadOfTime;

use crate::arguments::{Compile, Shapes, symbolic_inputs};
use crate::print::{NEEDS_SHAPES, check_is_no_terminal};
use crate::{Outcome, check_is_no_input, load, write_out};

pub fn compile(compile: &Compile) -> Outcome {
    check_is_no_input(&compile.output, [&compile.file])?;
    let is_piped = compile.output.as_os_str() == "-";
    check_is_no_terminal(is_piped)?;
    let threads: Vec<usize> = compile.threads.iter().map(|&count| count.into()).collect();
    let mut program = AheadOfTime::for_targets(&compile.targets)?.with_threads(&threads);
    let module = load(&compile.file, &Shapes::default(), "main")?;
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
        let needed = symbolic_inputs(&module, entry)?;
        if needed == 0 {
            program.add(entry, &module, &options)?;
            continue;
        } else if compile.shapes.is_empty() {
            return Err(NEEDS_SHAPES.into());
        }
        for shapes in compile.shapes.sets(needed) {
            program.add(entry, &shapes.apply(module.clone(), entry)?, &options)?;
        }
        are_shapes_used = true;
    }
    if !compile.shapes.is_empty() && !are_shapes_used {
        return Err("--shape is given, but no input has a symbolic extent".into());
    }
    if is_piped { write_out(program.to_bytes()?) } else { Ok(program.save(&compile.output)?) }
}
