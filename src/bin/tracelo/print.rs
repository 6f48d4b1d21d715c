//! The commands that print programs.

use std::io::IsTerminal;

use tracelo::{Executable, ExportOptions, Module, TextOptions};

use crate::arguments::{Dump, Export, Opt, Output, Stage};
use crate::examples::EXAMPLES;
use crate::{Outcome, check_is_no_input, is_compiled, load, read, report, write_out};

pub const NEEDS_SHAPES: &str = "the function has symbolic shapes; give each with --shape";
pub const NOT_FOR_A_TERMINAL: &str = "binary output is not for a terminal; redirect it to a file";

pub fn dump(dump: &Dump) -> Outcome {
    let Some(file) = &dump.file else {
        return list(EXAMPLES.iter().map(|&(name, summary, _)| (name, summary)));
    };
    if is_compiled(file) && matches!(dump.stage, Stage::Stablehlo) {
        return write_out(tracelo_runtime::describe(file)?).map(|()| true);
    }
    let (traced, _) = load(file, &dump.shapes, &dump.entry)?;
    let mut options = dump.rewrites.options();
    options.entry.clone_from(&dump.entry);
    let compile = || -> Outcome<Executable> {
        if traced.input_types(&dump.entry)?.iter().any(|(shape, _)| shape.contains(&None)) {
            return Err(NEEDS_SHAPES.into());
        }
        Ok(Executable::compile(&traced, &options)?)
    };
    let compiled = |stage| match dump.output.bytecode {
        true => Err("only the stages up to `partitioned` have bytecode".into()),
        false => write_out(compile()?.dump(stage)?).map(|()| true),
    };
    match dump.stage {
        Stage::Traced => module(&traced, &dump.output)?,
        Stage::Stablehlo => module(&traced.to_stablehlo()?, &dump.output)?,
        Stage::Partitioned => {
            let (partitioned, report) = traced.partition(&dump.entry)?;
            let comments: String = report.to_string().lines().map(|line| format!("// {line}\n")).collect();
            module(&partitioned, &dump.output)?;
            write_out(if dump.output.bytecode { "" } else { &comments }).map(|()| true)?
        }
        Stage::Optimized => return compiled(tracelo::Stage::Optimized),
        Stage::Plan => return compiled(tracelo::Stage::Plan),
        Stage::Kernels => return compiled(tracelo::Stage::Kernels),
        Stage::Llvm => return compiled(tracelo::Stage::Llvm),
        Stage::Asm => return compiled(tracelo::Stage::Asm),
    };
    // An early stage needs no compiling, but remarks and times are about the whole of it.
    if options.remarks || options.time_passes {
        compile()?;
    }
    Ok(true)
}

pub fn opt(opt: &Opt) -> Outcome {
    let Some(file) = &opt.file else { return list(Module::passes()) };
    let pipeline = if opt.pipeline { Module::pipeline() } else { Vec::new() };
    let passes: Vec<&str> = opt.passes.iter().map(String::as_str).chain(pipeline).collect();
    if !opt.split_input_file {
        return module(&load(file, &opt.shapes, "main")?.0.run_passes(&passes)?, &opt.output);
    }
    let ((name, text), mut all_valid) = (read(file)?, true);
    for (index, (_, part)) in Module::parse_split(&name, text).into_iter().enumerate() {
        write_out(if index == 0 { "" } else { "// -----\n" })?;
        all_valid &= match part
            .map_err(Box::<dyn std::error::Error>::from)
            .and_then(|part| Ok(opt.shapes.apply(part, "main")?.run_passes(&passes)?))
            .inspect_err(report)
        {
            Ok(part) => module(&part, &opt.output)?,
            Err(_) => false,
        };
    }
    Ok(all_valid)
}

pub fn export(export: &Export) -> Outcome {
    check_is_no_input(&export.output, [&export.file])?;
    let (module, mut options) = (load(&export.file, &export.shapes, "main")?.0, ExportOptions::default());
    (options.target, options.vjp_order) = (export.target.clone(), export.vjp_order.into());
    match (export.output == std::path::Path::new("-"), export.jax) {
        (true, _) if std::io::stdout().is_terminal() => return Err(NOT_FOR_A_TERMINAL.into()),
        (true, true) => write_out(module.to_exported(&options)?)?,
        (true, false) => write_out(module.to_portable_artifact(&options)?)?,
        (false, true) => module.save_exported(&export.output, &options)?,
        (false, false) => module.save_portable_artifact(&export.output, &options)?,
    }
    Ok(true)
}

pub fn module(module: &Module, output: &Output) -> Outcome {
    if output.bytecode && std::io::stdout().is_terminal() {
        return Err(NOT_FOR_A_TERMINAL.into());
    }
    let mut options = TextOptions::default();
    (options.generic, options.locations) = (output.generic, output.locations);
    write_out(if output.bytecode { module.to_bytecode()? } else { module.to_text(options)?.into() })
        .map(|()| true)
}

fn list<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Outcome {
    let lines: String =
        entries.into_iter().map(|(name, summary)| format!("{name:<19} {summary}\n")).collect();
    write_out(lines).map(|()| true)
}
