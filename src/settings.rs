//! The environment variables that steer the compiler. The runtime reads one more, `TRACELO_ISA`.

use std::ffi::OsString;
use std::sync::LazyLock;

use tracelo_runtime::execute::InstructionSet;

use crate::common::*;

/// The variables that are read once in a process. One that is unset or empty leaves its default.
#[derive(Default)]
pub(crate) struct Settings {
    /// `TRACELO_ALLOW` names the loose rewrites that compiling may make.
    pub allow: Vec<String>,
    /// `TRACELO_DEBUG_NANS` makes calls search for the origins of NaNs.
    pub debug_nans: bool,
    /// `TRACELO_VERIFY` runs the verifiers, which is the default in debug builds.
    pub verify: bool,
    /// `TRACELO_REMARKS` prints what each rewrite did, or why it declined.
    pub remarks: bool,
    /// `TRACELO_TIME_PASSES` prints how long each pass and phase took.
    pub time_passes: bool,
}

static SETTINGS: LazyLock<Result<Settings>> = LazyLock::new(|| {
    let allowed = text("TRACELO_ALLOW").unwrap_or_default();
    Ok(Settings {
        allow: allowed.split(',').map(str::trim).filter(|name| !name.is_empty()).map_into().collect(),
        debug_nans: switch("TRACELO_DEBUG_NANS")?.unwrap_or(false),
        verify: switch("TRACELO_VERIFY")?.unwrap_or(cfg!(debug_assertions)),
        remarks: switch("TRACELO_REMARKS")?.unwrap_or(false),
        time_passes: switch("TRACELO_TIME_PASSES")?.unwrap_or(false),
    })
});

impl Settings {
    /// Fails if a variable has a value that means nothing. Whatever compiles or runs a program asks this first.
    pub fn check() -> Result<()> {
        InstructionSet::check_limit()?;
        SETTINGS.as_ref().map(drop).map_err(Error::clone)
    }

    /// Returns the settings, which are all off if [`Self::check`] fails.
    pub fn get() -> &'static Self {
        static OFF: LazyLock<Settings> = LazyLock::new(Settings::default);
        SETTINGS.as_ref().unwrap_or_else(|_| &OFF)
    }
}

/// The folder that a variable names now, unless it holds one of the words that turn a switch off.
pub(crate) fn folder_named_by(variable: &str) -> Option<OsString> {
    let is_off = |value: &OsString| OFF_WORDS.iter().any(|word| value.eq_ignore_ascii_case(word));
    std::env::var_os(variable).filter(|value| !value.is_empty() && !is_off(value))
}

const ON_WORDS: [&str; 4] = ["1", "true", "on", "yes"];
const OFF_WORDS: [&str; 4] = ["0", "false", "off", "no"];

fn text(variable: &str) -> Option<String> {
    Some(std::env::var_os(variable)?.to_string_lossy().into_owned()).filter(|text| !text.is_empty())
}

fn switch(variable: &str) -> Result<Option<bool>> {
    let Some(word) = text(variable) else { return Ok(None) };
    let [is_on, is_off] =
        [ON_WORDS, OFF_WORDS].map(|words| words.iter().any(|it| word.eq_ignore_ascii_case(it)));
    require!(is_on || is_off, invalid!("{variable} is {word:?}, but it must be 1 or 0"));
    Ok(Some(is_on))
}
