//! Fetches a language model from Hugging Face, into the cache that its other tools use. `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`
//! and `HF_ENDPOINT` apply.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The folder with the configuration, the tokenizer and the weights of `model`, which is a folder or a name like `owner/model`.
pub fn folder(model: &str) -> Outcome<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let (owner, name) = model
        .split_once('/')
        .filter(|it| !it.0.trim_matches('.').is_empty() && !it.1.contains('/'))
        .ok_or_else(|| format!("{model:?} is neither a folder nor a name like owner/model"))?;
    let repository = HFClientSync::new()?.model(owner, name);
    let style = ProgressStyle::with_template("{msg:18} {wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let fetch = |file: &str| {
        repository.download_file().filename(file).local_files_only(true).send().or_else(|_| {
            let bar = ProgressBar::no_length().with_style(style.clone()).with_message(file.to_owned());
            repository
                .download_file()
                .filename(file)
                .progress(Bar(bar.with_finish(ProgressFinish::AndClear)))
                .send()
        })
    };
    let all = || {
        let configuration = fetch("config.json")?;
        fetch("tokenizer.json")?;
        match fetch("model.safetensors") {
            Err(HFError::EntryNotFound { .. }) => {
                let index: serde_json::Value =
                    serde_json::from_slice(&std::fs::read(fetch("model.safetensors.index.json")?)?)?;
                let shards = index["weight_map"]
                    .as_object()
                    .into_iter()
                    .flat_map(|map| map.values())
                    .flat_map(|it| it.as_str());
                let is_plain = |shard: &&str| Path::new(shard).file_name().is_some_and(|name| name == *shard);
                shards
                    .filter(is_plain)
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .try_for_each(|shard| fetch(shard).map(drop))?;
            }
            whole => drop(whole?),
        }
        Outcome::Ok(configuration.with_file_name(""))
    };
    Ok(all().map_err(|error| format!("cannot download {model}: {error}"))?)
}

struct Bar(ProgressBar);

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => {}
        }
    }
}
