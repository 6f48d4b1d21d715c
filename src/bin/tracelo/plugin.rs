//! Loading a PJRT plugin from the command line.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use tracelo::Module;
use tracelo::pjrt::{Client, Options, Value, find_plugin};

use crate::{Outcome, write_out};

const DEVICE_COUNT: &str = "cpu_device_count";

#[derive(Args)]
pub struct Plugin {
    /// The PJRT plugin: an installed one's platform (cuda, rocm, tpu, cpu), or a shared library
    #[arg(long, value_name = "PLATFORM|PATH")]
    pub plugin: Option<PathBuf>,
    /// An option for the plugin's client, such as cpu_device_count=4
    #[arg(long = "plugin-option", value_name = "NAME=VALUE", value_parser = option, requires = "plugin")]
    options: Vec<(String, Value)>,
}

impl Plugin {
    /// A client, with as many CPU devices as `module` needs unless the user has said otherwise.
    pub fn client(&self, module: Option<&Module>) -> Outcome<Client> {
        let plugin =
            self.plugin.as_ref().ok_or("name the PJRT plugin with --plugin PLATFORM or --plugin PATH")?;
        let is_platform = |name: &&str| name.chars().all(char::is_alphanumeric) && !plugin.is_file();
        let path = &plugin.to_str().filter(is_platform).map_or(Ok(plugin.clone()), find_plugin)?;
        let options =
            self.options.iter().fold(Options::default(), |all, (name, value)| all.set(name, value.clone()));
        let (client, needed) = (Client::load(path, options.clone())?, module.map_or(1, Module::device_count));
        let may_choose =
            client.platform() == "cpu" && self.options.iter().all(|option| option.0 != DEVICE_COUNT);
        if may_choose && client.devices().len() < needed {
            return Ok(Client::load(path, options.set(DEVICE_COUNT, Value::Int(needed as i64)))?);
        }
        Ok(client)
    }

    pub fn list_devices(&self) -> Outcome {
        let (client, mut text) = (self.client(None)?, String::new());
        for device in client.devices() {
            let (platform, kind) = (client.platform().escape_debug(), device.kind().escape_debug());
            writeln!(text, "{platform}:{} ({kind}) in process {}", device.id(), device.process_index())?;
        }
        write_out(text)
    }
}

/// Parses `NAME=VALUE`. A plugin refuses an option of the wrong type, and does not tell us the right one, so the
/// value's form gives the type: `1`, `1.0`, `[1]` or `"1"`. Two of XLA's options are often written like integers but
/// are not, and their names give the type.
fn option(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let between = |open, close| value.strip_prefix(open)?.strip_suffix(close);
    let items = between('[', ']').unwrap_or(value).split_terminator(',');
    let list = items.map(|item| item.trim().parse()).collect::<Result<_, _>>().ok().map(Value::Ints);
    let float = value.parse().ok().map(Value::Float);
    let typed = match (name, between('"', '"')) {
        (_, Some(quoted)) => Value::Text(quoted.into()),
        ("visible_devices", _) => list.ok_or("expected a list of integers")?,
        ("memory_fraction", _) => float.ok_or("expected a number")?,
        _ => (value.parse().ok().map(Value::Bool))
            .or(value.parse().ok().map(Value::Int))
            .or(float)
            .or(list)
            .unwrap_or(Value::Text(value.into())),
    };
    Ok((name.into(), if value.is_empty() { Value::Text(String::new()) } else { typed }))
}
