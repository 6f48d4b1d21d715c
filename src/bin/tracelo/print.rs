//! The commands that print programs.

use std::io::IsTerminal;

use tracelo::{Executable, ExportOptions, MlirPass, Module, Stage, TextOptions};

use crate::arguments::{Dump, Export, Opt, Output, symbolic_inputs};
use crate::examples::EXAMPLES;
use crate::{Outcome, check_is_no_input, is_compiled, load, read, report, write_out};

pub const NEEDS_SHAPES: &str =
    "the function has symbolic shapes; give each with --shape, or bound each extent with --max";

pub fn check_is_no_terminal(writes_binary: bool) -> Outcome {
    if writes_binary && std::io::stdout().is_terminal() {
        return Err("binary output is not for a terminal; redirect it to a file".into());
    }
    Ok(())
}

pub fn dump(dump: &Dump) -> Outcome {
    let Some(file) = &dump.file else {
        return list(EXAMPLES.iter().map(|&(name, summary, _)| (name, summary)));
    };
    if is_compiled(file) && dump.stage == Stage::StableHlo {
        return write_out(tracelo_runtime::describe(file)?);
    }
    let traced = load(file, &dump.shapes, &dump.entry)?;
    let traced = if dump.lapack { traced.with_lapack_calls()? } else { traced };
    let mut options = dump.rewrites.options();
    options.entry.clone_from(&dump.entry);
    let compile = || -> Outcome<Executable> {
        if symbolic_inputs(&traced, &dump.entry)? > 0 && options.bounds.is_empty() {
            return Err(NEEDS_SHAPES.into());
        }
        Ok(Executable::compile(&traced, &options)?)
    };
    match dump.stage {
        Stage::Traced => module(&traced, &dump.output)?,
        Stage::StableHlo => module(&traced.to_stablehlo()?, &dump.output)?,
        Stage::Partitioned => {
            let (partitioned, report) = traced.partition(&dump.entry)?;
            let comments: String = report.to_string().lines().map(|line| format!("// {line}\n")).collect();
            module(&partitioned, &dump.output)?;
            write_out(if dump.output.bytecode { "" } else { &comments })?
        }
        _ if dump.output.bytecode => return Err("only the stages up to `partitioned` have bytecode".into()),
        stage => return write_out(compile()?.dump(stage)?),
    }
    // An early stage needs no compiling, but remarks and times are about the whole of it.
    if options.remarks || options.time_passes {
        compile()?;
    }
    Ok(())
}

/// Returns whether every part of the input is valid.
pub fn opt(opt: &Opt) -> Outcome<bool> {
    let Some(file) = &opt.file else { return list(Module::passes()).map(|()| true) };
    let pipeline = if opt.pipeline { Module::pipeline() } else { Vec::new() };
    let mut options = tracelo::CompileOptions::default();
    options.bounds.clone_from(&opt.bounds);
    let run = |given: Module| -> Outcome<Module> {
        let mut module = given.run_passes(&opt.passes, &options)?;
        if let Some(text) = &opt.pass_pipeline {
            module = module.run_mlir_pass(&MlirPass::pipeline(text))?;
        }
        Ok(if pipeline.is_empty() { module } else { module.run_passes(&pipeline, &options)? })
    };
    if !opt.split_input_file {
        return module(&run(load(file, &opt.shapes, "main")?)?, &opt.output).map(|()| true);
    }
    let ((name, text), mut all_valid) = (read(file)?, true);
    for (index, (_, part)) in Module::parse_split(&name, text).into_iter().enumerate() {
        write_out(if index == 0 { "" } else { "// -----\n" })?;
        let part = part.map_err(Into::into).and_then(|part| opt.shapes.apply(part, "main"));
        match part.and_then(run).inspect_err(report) {
            Ok(part) => module(&part, &opt.output)?,
            Err(_) => all_valid = false,
        }
    }
    Ok(all_valid)
}

pub fn export(export: &Export) -> Outcome {
    check_is_no_input(&export.output, [&export.file])?;
    let (module, mut options) = (load(&export.file, &export.shapes, "main")?, ExportOptions::default());
    (options.target, options.vjp_order) = (export.target.clone(), export.vjp_order.into());
    options.lapack = export.lapack;
    let is_piped = export.output.as_os_str() == "-";
    check_is_no_terminal(is_piped)?;
    match (is_piped, export.jax) {
        (true, true) => write_out(module.to_exported(&options)?),
        (true, false) => write_out(module.to_portable_artifact(&options)?),
        (false, true) => Ok(module.save_exported(&export.output, &options)?),
        (false, false) => Ok(module.save_portable_artifact(&export.output, &options)?),
    }
}

pub fn module(module: &Module, output: &Output) -> Outcome {
    check_is_no_terminal(output.bytecode)?;
    let mut options = TextOptions::default();
    (options.generic, options.locations) = (output.generic, output.locations);
    write_out(if output.bytecode { module.to_bytecode()? } else { module.to_text(options)?.into() })
}

fn list<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Outcome {
    let lines = entries.into_iter().map(|(name, summary)| format!("{name:<19} {summary}\n"));
    write_out(lines.collect::<String>())
}
