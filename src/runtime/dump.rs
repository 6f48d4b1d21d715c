//! `TRACELO_DUMP=DIR`: every stage of each program that is compiled, as files.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::passes::Stage;
use crate::saving::{create_folder, write_atomically};
use crate::settings::folder_named_by;
use tracelo_runtime::error::{ErrorDetails, Result};

/// Where one program's stages go, if anywhere: `DIR/PROCESS-NUMBER-NAME/`.
pub(crate) struct Folder(Option<PathBuf>);

impl Folder {
    pub fn from_environment(entry: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self(folder_named_by("TRACELO_DUMP").map(|root| {
            let name: String = entry.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
            let number = COUNT.fetch_add(1, Ordering::Relaxed);
            PathBuf::from(root).join(format!("{}-{number:03}-{name}", std::process::id()))
        }))
    }

    pub fn write(&self, stage: Stage, text: impl FnOnce() -> Result<String>) -> Result<()> {
        let Some(folder) = &self.0 else { return Ok(()) };
        let path = folder.join(match stage {
            Stage::Traced => "0-traced.mlir",
            Stage::StableHlo => "1-stablehlo.mlir",
            Stage::Partitioned => "1-partitioned.mlir",
            Stage::Optimized => "2-optimized.mlir",
            Stage::Plan => "2-plan.txt",
            Stage::Kernels => "3-kernels.mlir",
            Stage::Llvm => "4-llvm.ll",
            Stage::Asm => "5-asm.s",
        });
        let text = text()?;
        let written = create_folder(folder)
            .and_then(|()| write_atomically(&path, |file| file.write_all(text.as_bytes())));
        written.map_err(|error| error.within("TRACELO_DUMP"))
    }
}
