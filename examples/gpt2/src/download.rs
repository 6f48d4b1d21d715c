//! Fetches the model's files from Hugging Face.

use std::fs;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

use crate::Outcome;

const REPOSITORY: &str = "openai-community/gpt2";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// The folder that holds the model. What it lacks is downloaded, from `HF_ENDPOINT` if that is set.
pub fn model_folder() -> Outcome<PathBuf> {
    let caches = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folder =
        caches.ok_or("there is no home folder to keep the model in; pass --model DIR")?.join("tracelo/gpt2");
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    for name in FILES.into_iter().filter(|name| !folder.join(name).exists()) {
        let url = format!("{endpoint}/{REPOSITORY}/resolve/main/{name}");
        fetch(&url, &folder, name).map_err(|error| format!("cannot download {url}: {error}"))?;
    }
    Ok(folder)
}

/// The file gets its name only once all of it has arrived.
fn fetch(url: &str, folder: &Path, name: &str) -> Outcome<()> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let patience = Some(std::time::Duration::from_secs(120));
    let agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        .build()
        .new_agent();
    let body = agent.get(url).call()?.into_body();
    let style = ProgressStyle::with_template("{msg:18} {wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let progress = body
        .content_length()
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_message(name.to_owned());
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    std::io::copy(&mut progress.wrap_read(body.into_reader()), &mut file)?;
    file.persist(folder.join(name))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    /// Fetches from a server that gives one reply, and returns the outcome with the contents of every file left.
    fn fetch_reply(reply: &'static str) -> (bool, Vec<String>) {
        let (server, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        let url = format!("http://{}/file", server.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = server.accept().unwrap();
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(reply.as_bytes()).unwrap();
        });
        let outcome = super::fetch(&url, folder.path(), "file");
        let files = folder
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
        (outcome.is_ok(), files.collect())
    }

    #[test]
    fn only_a_whole_download_is_kept() {
        assert_eq!(
            fetch_reply("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwhole"),
            (true, vec!["whole".into()])
        );
        assert_eq!(fetch_reply("HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\ncut off"), (false, vec![]));
        assert_eq!(fetch_reply("HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno"), (false, vec![]));
    }
}
