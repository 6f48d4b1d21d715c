//! A serialized executable: a line with the format's version, a SHA-256 of the rest, and a protocol buffer.
//!
//! It holds the module, so every release can load it on any CPU. It also holds the machine code, which is reused if
//! LLVM would generate the same again.

use sha2::{Digest, Sha256};
use tracelo::Result;
use tracelo::pjrt::abi as api;
use tracelo::pjrt::abi::proto::{BuildOptions, Message};

use crate::client::Client;
use crate::executable::{Executable, build_options, executable};
use crate::table::{Functions, get, given};

const FIRST_LINE: &str = "tracelo executable 1\n";

#[derive(Message)]
struct Saved {
    #[prost(bytes, tag = "1")]
    module: Vec<u8>,
    #[prost(message, tag = "2")]
    options: Option<BuildOptions>,
    #[prost(bytes, optional, tag = "3")]
    kernels: Option<Vec<u8>>,
    #[prost(string, tag = "4")]
    fingerprint: String,
}

fn save(Executable { function, options, fingerprint, .. }: &Executable) -> Result<Vec<u8>> {
    let (options, fingerprint) = (Some(options.clone()), fingerprint.clone());
    let body = Saved { module: function.module()?, options, kernels: function.kernels(), fingerprint }
        .encode_to_vec();
    Ok([FIRST_LINE.as_bytes(), &Sha256::digest(&body), &body].concat())
}

fn load(client: &Client, bytes: &[u8], new_options: &[u8]) -> Result<Executable> {
    let unknown = || malformed!("the bytes are not an executable that this release of Tracelo can load");
    let rest = bytes.strip_prefix(FIRST_LINE.as_bytes()).ok_or_else(unknown)?;
    let body = rest.split_first_chunk::<32>().filter(|(sum, body)| sum[..] == Sha256::digest(body)[..]);
    let saved = body.and_then(|(_, body)| Saved::decode(body).ok());
    let saved = saved.ok_or_else(|| malformed!("the serialized executable is truncated or damaged"))?;
    let options =
        if new_options.is_empty() { saved.options.unwrap_or_default() } else { build_options(new_options)? };
    let mut executable = Executable::compile(client, &saved.module, options, saved.kernels.as_deref())?;
    executable.fingerprint = saved.fingerprint;
    Ok(executable)
}

pub fn serve(table: &mut Functions) {
    // SAFETY: each function is given a live client or executable, and bytes of the stated lengths.
    unsafe {
        table.try_set(|it: &mut api::Serialize| {
            let bytes = save(executable(it.executable))?;
            (it.serialized_bytes, it.serialized_executable, it.serialized_executable_deleter) = given(bytes);
            Ok(())
        });
        table.try_set(|it: &mut api::Deserialize| {
            let bytes = it.serialized_executable.get();
            let options = it.overridden_serialized_compile_options.get();
            load(get(it.client), bytes, options).map(|loaded| it.loaded_executable = loaded.into_handle())
        });
    }
}
