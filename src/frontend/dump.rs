//! `TRACELO_DUMP=DIR`: every stage of each program that is compiled, as files.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::io::io_error;
use super::{Executable, Stage};
use crate::{Module, Result, TextOptions};

/// Where one program's stages go, if anywhere: `DIR/PROCESS-NUMBER-NAME/`.
pub(super) struct Folder(Option<PathBuf>);

impl Folder {
    pub fn from_environment(entry: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self(std::env::var_os("TRACELO_DUMP").filter(|root| !root.is_empty()).map(|root| {
            let name: String = entry.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
            PathBuf::from(root).join(format!(
                "{}-{:03}-{name}",
                std::process::id(),
                COUNT.fetch_add(1, Ordering::Relaxed)
            ))
        }))
    }

    /// These are written before compiling, so that they are there if that fails.
    pub fn write_modules(&self, traced: &Module, lowered: &Module) -> Result<()> {
        let options = TextOptions { locations: true, ..TextOptions::default() };
        self.write("0-traced.mlir", || traced.to_text(options))?;
        self.write("1-stablehlo.mlir", || lowered.to_text(options))
    }

    pub fn write_partitioned(&self, module: &Module) -> Result<()> {
        self.write("1-partitioned.mlir", || {
            module.to_text(TextOptions { locations: true, ..TextOptions::default() })
        })
    }

    pub fn write_code(&self, executable: &Executable) -> Result<()> {
        let files = [
            ("2-plan.txt", Stage::Plan),
            ("3-kernels.mlir", Stage::Kernels),
            ("4-llvm.ll", Stage::Llvm),
            ("5-asm.s", Stage::Asm),
        ];
        files.into_iter().try_for_each(|(name, stage)| self.write(name, || executable.dump(stage)))
    }

    fn write(&self, name: &str, text: impl FnOnce() -> Result<String>) -> Result<()> {
        let Some(folder) = &self.0 else { return Ok(()) };
        let (path, text) = (folder.join(name), text()?);
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(&path, text))
            .map_err(|error| io_error("write TRACELO_DUMP's", &path, error))
    }
}
