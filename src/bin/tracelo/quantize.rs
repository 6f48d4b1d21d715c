//! `tracelo quantize`: writes a module whose weights have 8 or 4 bits.

use tracelo::{Array, ExportOptions, QuantizeOptions};

use crate::arguments::Quantize;
use crate::print::check_is_no_terminal;
use crate::{Outcome, check_is_no_input, load, write_out};

pub fn quantize(Quantize { file, output, bits, activations, inputs, shapes }: &Quantize) -> Outcome {
    check_is_no_input(output, inputs.iter().chain([file]))?;
    let is_piped = output.as_os_str() == "-";
    check_is_no_terminal(is_piped)?;
    let (module, mut options) = (load(file, shapes, "main")?, QuantizeOptions::default());
    (options.bits, options.activations) = (*bits, *activations);
    if !inputs.is_empty() {
        let types = module.input_types("main")?;
        if !inputs.len().is_multiple_of(types.len()) {
            return Err(format!(
                "each sample needs {} --input(s), but there are {} in all",
                types.len(),
                inputs.len()
            )
            .into());
        }
        let read =
            |paths: &[_]| paths.iter().zip(&types).map(|(path, ty)| Array::load_npy_as(path, ty.1)).collect();
        options.samples = inputs.chunks(types.len()).map(read).collect::<Result<_, _>>()?;
    }
    let ((quantized, report), mut export) = (module.quantize(&options)?, ExportOptions::default());
    export.vjp_order = 0;
    match (is_piped, module.has_interface()) {
        (true, true) => write_out(quantized.to_exported(&export)?)?,
        (true, false) => write_out(quantized.to_portable_artifact(&export)?)?,
        (false, true) => quantized.save_exported(output, &export)?,
        (false, false) => quantized.save_portable_artifact(output, &export)?,
    }
    if is_piped {
        Ok(std::io::Write::write_all(&mut std::io::stderr(), report.to_string().as_bytes())?)
    } else {
        write_out(report.to_string())
    }
}
