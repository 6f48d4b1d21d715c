//! What a plugin is given to compile: the module, and XLA's options.

use super::Client;
use super::api::proto::{BuildOptions, CompileOptions, DeviceAssignment, Message, OptionOverride};
use crate::common::*;
use crate::ir::*;
use crate::lower::{Version, portable_artifact};
use crate::passes::{self, Pass, export};

/// Writes a portable artifact whose `@main` is `entry`, with every function that it calls or names.
pub(super) fn artifact(client: &Client, program: &Program, entry: &Function) -> Result<Vec<u8>> {
    let mut program = program.clone();
    program.functions.retain(|function| function.name != entry.name && &*function.name != "main");
    program.functions.iter_mut().for_each(|function| function.public = false);
    let mut main = Function { name: "main".into(), public: true, ..entry.clone() };
    // Tracelo's buffers have the device's default layout, and XLA would read them as if they had the requested one.
    let lists =
        main.param_attributes.iter_mut().chain(&mut main.result_attributes).chain([&mut program.attributes]);
    for attributes in lists {
        attributes.retain(|(name, _)| !sets_layout(name));
    }
    program.functions.insert(0, main);
    let target = target(client)?;
    let for_gpu = (client.platform() != "cpu").then_some(Pass::LegalizeForGpu);
    let passes = [Pass::SymbolDce, Pass::ExpandOpenScatters].into_iter().chain(for_gpu).collect_vec();
    let program = export::for_release(&passes::run(&passes, &program)?, target)?;
    portable_artifact(&program, target).map_err(|error| error.within("writing for the PJRT plugin"))
}

/// The newest release of StableHLO that the plugin reads and that we can write.
fn target(client: &Client) -> Result<Version> {
    let newest = client.stablehlo_version("stablehlo_current_version").unwrap_or(Version::DEFAULT);
    let oldest = client.stablehlo_version("stablehlo_minimum_version").unwrap_or(Version::OLDEST);
    let target = newest.min(Version::NEWEST);
    let apart = || {
        let (first, last) = (Version::OLDEST, Version::NEWEST);
        unsupported!(
            "the PJRT plugin reads StableHLO {oldest} to {newest}, and Tracelo writes {first} to {last}"
        )
    };
    require!(target >= oldest && target.is_known(), apart());
    Ok(target)
}

fn sets_layout(attribute: &str) -> bool {
    attribute == "mhlo.layout_mode" || attribute.starts_with("mhlo.xla_entry_computation_")
}

/// XLA's options for one replica on these devices, partitioned by Shardy.
pub(super) fn compile_options(devices: &[usize], function: &Function) -> Vec<u8> {
    let build = BuildOptions {
        device_ordinal: -1,
        num_replicas: 1,
        num_partitions: devices.len() as i64,
        use_spmd_partitioning: devices.len() > 1,
        device_assignment: Some(DeviceAssignment::new(1, devices)),
        use_shardy_partitioner: true,
        ..BuildOptions::default()
    };
    // As in JAX, `max` and `min` must propagate NaNs. With excess precision, a conversion to a narrower float may not round.
    let mut disabled =
        vec!["xla_cpu_enable_fast_min_max", "xla_gpu_enable_fast_min_max", "xla_allow_excess_precision"];
    // XLA's Triton kernels give twice the sums for some small products of `i8`.
    if function.body.find_op(|op| matches!(op, Op::DotGeneral(dot) if dot.dtype.is_integer())).is_some() {
        disabled.push("xla_gpu_enable_triton_gemm");
    }
    let overrides =
        disabled.into_iter().map(|option| (option.into(), OptionOverride { bool_field: Some(false) }));
    CompileOptions { executable_build_options: Some(build), env_option_overrides: overrides.collect() }
        .encode_to_vec()
}
