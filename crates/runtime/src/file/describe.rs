//! Describes a file's contents for people to read.

use std::fmt::Write;
use std::path::Path;

use super::{EntryRecord, File};
use crate::common::*;
use crate::error::printable;
use crate::tensor::Shapes;

/// Lists what a compiled program holds: its entry points, the CPUs that each runs on, and what each needs from the
/// host. This loads no code, so the file may be for any CPU, and from anyone.
pub fn describe(path: impl AsRef<Path>) -> Result<String> {
    let (file, index) = File::open(path.as_ref(), rayon::current_num_threads(), false)?;
    let version = file.version().expect("the file has been checked");
    let mut text = format!("compiled program, format version {version}, {} bytes\n", file.size());
    for entry in &index.entries {
        let _ = writeln!(text, "{}", entry.signature());
        details(entry).into_iter().for_each(|line| _ = writeln!(text, "  {line}"));
    }
    Ok(text)
}

impl EntryRecord {
    /// Returns a text like `main(f32[8,3]) -> (f32[8])`.
    pub fn signature(&self) -> String {
        let [inputs, outputs] = match &self.shapes {
            None => [&self.inputs, &self.outputs].map(|types| types.iter().join(", ")),
            Some(Shapes { inputs, outputs, .. }) => [inputs, &outputs[..self.outputs.len()]]
                .map(|types| types.iter().map(|ty| printable(&ty.text)).join(", ")),
        };
        format!("{}({inputs}) -> ({outputs})", self.name.escape_debug())
    }
}

fn details(entry: &EntryRecord) -> Vec<String> {
    let mut lines = entry.interface.iter().map(|it| format!("exported as {}", printable(it))).collect_vec();
    let symbols = entry.shapes.iter().flat_map(|shapes| &shapes.symbols);
    lines.extend(symbols.map(|it| format!("{} is from {} to {}", printable(&it.name), it.least, it.most)));
    for (set, variants) in &entry.variants.iter().chunk_by(|variant| variant.instructions()) {
        let threads = variants.map(|variant| variant.threads).join(", ");
        lines.push(format!("{} {}, planned for {threads} thread(s)", set.architecture(), set.name()));
    }
    lines.extend(entry.channels.iter().map(ToString::to_string));
    let callbacks = entry.callbacks.iter();
    lines.extend(
        callbacks.map(|it| format!("callback {:?} from channels {:?} to {:?}", it.name, it.sends, it.recvs)),
    );
    lines.extend(entry.needs.iter().map(|name| format!("callback {name:?}")));
    lines
}
