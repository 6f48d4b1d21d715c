//! `Module::quantize`.

use tracelo::prelude::*;
use tracelo::{CompileOptions, Executable, ExportOptions, Module, QuantizeOptions, Result, Stage};

use crate::support::{oracle_python, says, succeed};

fn normal(seed: u64, shape: &[usize]) -> Array {
    random::normal(&random::key(seed), shape, DType::F32)
}

fn error(found: &Array, exact: &Array) -> f64 {
    let norm = |x: &Array| linalg::norm(&x.ravel().astype(DType::F64), 0);
    (norm(&(found - exact)) / norm(exact)).item().unwrap()
}

fn settings(bits: usize, activations: bool, samples: &[&Array]) -> QuantizeOptions {
    let mut options = QuantizeOptions::default();
    (options.bits, options.activations) = (bits, activations);
    options.samples = samples.iter().map(|&it| vec![it.clone()]).collect();
    options
}

#[test]
fn an_export_keeps_its_symbols_and_every_kind_of_layer_is_rounded() -> Result<()> {
    let (table, stack) = (nn::Embedding::from_weights(normal(0, &[100, 64])), normal(1, &[2, 64, 64]) / 8);
    let convolution =
        nn::Convolution::from_weights(normal(2, &[3, 64, 64]) / 14, None, Conv::new().padding(Padding::Same));
    let (head, bias) = ((normal(3, &[80, 64]) / 8).astype(DType::BF16), normal(4, &[80]));
    let model = jit(|ids: Array| {
        let (x, ()) =
            scan(convolution.apply(&table.apply(&ids)), &stack, |x, weights| (x.matmul(&weights).tanh(), ()));
        x.matmul(&head.t().astype(DType::F32)) + &bias
    });
    let any = placeholder([Extent::symbol("b", 1..)?, 9.into()], DType::I32);
    let module = Module::parse("model", model.export(&any, &ExportOptions::default())?)?;
    let [sample, ids] = [20, 3].map(|rows| (arange(0..9 * rows) * 37 % 100).reshape([rows, 9]));
    for (bits, activations, range) in [(8, false, 1e-3..2e-2), (8, true, 1e-3..3e-2), (4, true, 3e-2..2e-1)] {
        let (quantized, report) = module.quantize(&settings(bits, activations, &[&sample]))?;
        let layers: Vec<_> = report.layers.iter().map(|it| (&*it.weights, it.layer, it.is_sampled)).collect();
        let stacked = |layer| ("f32[2,64,64]", Some(layer), true);
        assert_eq!(
            layers,
            [
                ("f32[100,64]", None, false),
                ("f32[3,64,64]", None, true),
                stacked(0),
                stacked(1),
                ("bf16[80,64]", None, true)
            ]
        );
        let file = quantized.to_exported(&ExportOptions::default())?;
        assert!(report.quantized_bytes < report.original_bytes * bits / 20, "{report}");

        let compiled = Executable::compile(
            &Module::parse("quantized", file)?,
            &CompileOptions::default().with_bound("b", 32),
        )?;
        assert_eq!(compiled.dump(Stage::Plan)?.matches("quantized gemm").count(), 3);
        let [on_sample, on_others] = [&sample, &ids]
            .map(|ids| error(&compiled.call(vec![ids.clone()]).unwrap()[0], &model.apply(ids.clone())));
        assert!(
            range.contains(&on_others) && (on_sample / report.result_errors[0] - 1.0).abs() < 0.05,
            "{on_others}, {on_sample}\n{report}"
        );
    }
    Ok(())
}

#[test]
fn four_bits_are_fitted_to_the_samples_and_the_report_has_the_true_error() -> Result<()> {
    let inputs =
        |seed| normal(seed, &[300, 8]).matmul(&normal(9, &[8, 64])) + normal(seed + 1, &[300, 64]) / 10;
    for scale in [1.0, 1e-12, 1e12] {
        let (weights, sample, x) = (normal(0, &[64, 70]) * scale, inputs(1), inputs(3));
        let module = jit(|x: Array| x.matmul(&weights)).lower(&x)?;
        let [(plain, _), (fitted, report)] =
            [&[][..], &[&sample]].map(|samples| module.quantize(&settings(4, false, samples)).unwrap());
        let of =
            |module: &Module, x: &Array| error(&module.call(std::slice::from_ref(x))[0], &x.matmul(&weights));
        assert!(
            of(&plain, &x) < 0.08 && of(&fitted, &x) < of(&plain, &x) / 2.0,
            "{} and {}",
            of(&plain, &x),
            of(&fitted, &x)
        );
        assert!((report.layers[0].error / of(&fitted, &sample) - 1.0).abs() < 1e-3, "{report}");
    }
    Ok(())
}

#[test]
fn xla_gives_the_same_results_in_8_and_in_4_bits() -> Result<()> {
    let (x, weights, folder) = (normal(0, &[2, 128]), normal(1, &[128, 64]), tempfile::tempdir().unwrap());
    x.save_npy(folder.path().join("x.npy"))?;
    for bits in [8, 4] {
        let quantized =
            jit(|x: Array| x.matmul(&weights)).lower(&x)?.quantize(&settings(bits, false, &[]))?.0;
        quantized.save_exported(folder.path().join("model.jax"), &ExportOptions::default())?;
        quantized.call(std::slice::from_ref(&x))[0].save_npy(folder.path().join("y.npy"))?;
        let script = "import jax, numpy as np; model = jax.export.deserialize(bytearray(open('model.jax', 'rb').read()))
np.testing.assert_allclose(model.call(np.load('x.npy'))[0], np.load('y.npy'), atol=1e-4)";
        succeed(oracle_python().current_dir(folder.path()).args(["-c", script]));
    }
    Ok(())
}

#[test]
fn what_cannot_be_quantized_is_refused_by_its_cause() -> Result<()> {
    let (x, weights) = (normal(0, &[2, 64]), normal(1, &[64, 64]));
    let passed =
        jit(|(x, weights): (Array, Array)| x.matmul(&weights)).lower(&(x.clone(), weights.clone()))?;
    says(passed.quantize(&Default::default()), &["no weights", "not inputs"]);
    let infinite = weights.at((3, 3)).set(f64::INFINITY);
    says(jit(|x: Array| x.matmul(&infinite)).lower(&x)?.quantize(&Default::default()), &["finite"]);
    let module = jit(|x: Array| x.matmul(&weights)).lower(&x)?;
    says(module.quantize(&settings(3, false, &[])), &["8 or 4 bits, not 3"]);
    says(module.quantize(&settings(8, false, &[&x, &weights])), &["sample 1", "f32[64,64]"]);
    Ok(())
}
