//! Finds the plugin that is installed for a platform. Plugins are distributed as Python wheels.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::common::*;

/// XLA's own variable, which lists plugins as `name:path,name:path`.
const LISTED: &str = "PJRT_NAMES_AND_LIBRARY_PATHS";

/// Each platform, the wheel that has its plugin, and where that wheel's versions put the library, newest first.
const WHEELS: [(&str, &str, &[&str]); 4] = [
    (
        "cuda",
        "jax[cuda13]",
        &["jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax_plugins/xla_cuda12/xla_cuda_plugin.so"],
    ),
    (
        "rocm",
        "jax-rocm7-pjrt",
        &["jax_plugins/xla_rocm7/xla_rocm_plugin.so", "jax_plugins/xla_rocm60/xla_rocm_plugin.so"],
    ),
    ("tpu", "libtpu", &["libtpu/libtpu.so"]),
    ("cpu", "xla-cpu-pjrt", &["xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"]),
];

/// Returns the path of the plugin for `platform`, which [`Client::load`](super::Client::load) takes.
///
/// That is the one which `PJRT_NAMES_AND_LIBRARY_PATHS` lists as `platform:path`, or else the one which `pip` has
/// installed for the `python3` on the `PATH`. The wheels that it knows are those for `cuda`, `rocm`, `tpu` and `cpu`.
pub fn find_plugin(platform: &str) -> Result<PathBuf> {
    let listed = env::var(LISTED).unwrap_or_default();
    let mut entries = listed.split(',').filter_map(|entry| entry.split_once(':'));
    if let Some((_, path)) = entries.find(|(name, _)| name.trim().eq_ignore_ascii_case(platform)) {
        return Ok(path.trim().into());
    }
    let missing = |why: String| {
        invalid!(
            "no PJRT plugin was found for {platform:?}: {why}, or list its library in {LISTED} as NAME:PATH"
        )
    };
    let (_, wheel, libraries) = WHEELS
        .iter()
        .find(|known| known.0.eq_ignore_ascii_case(platform))
        .ok_or_else(|| missing(format!("name one of {}", WHEELS.iter().map(|it| it.0).join(", "))))?;
    let folders =
        python_path().map_err(|why| missing(format!("python3 does not run ({why}); put it on the PATH")))?;
    let mut candidates =
        folders.iter().cartesian_product(*libraries).map(|(folder, library)| folder.join(library));
    candidates
        .find(|path| path.is_file())
        .ok_or_else(|| missing(format!("run `python3 -m pip install '{wheel}'`")))
}

/// Asks Python where it looks for packages. Only it knows, among virtual environments, shims and users' own folders.
fn python_path() -> std::io::Result<Vec<PathBuf>> {
    const SCRIPT: &str = "import os, sys; sys.stdout.buffer.write(os.fsencode(os.pathsep.join(sys.path)))";
    let output = Command::new("python3").args(["-c", SCRIPT]).output()?;
    if !output.status.success() {
        return Err(std::io::Error::other(output.status.to_string()));
    }
    // The empty entry stands for the current folder, whose libraries nobody has chosen to install.
    Ok(env::split_paths(&*String::from_utf8_lossy(&output.stdout)).filter(|it| it.is_absolute()).collect())
}
