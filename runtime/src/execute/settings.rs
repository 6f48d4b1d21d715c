//! The environment variables that take one of a few values. They are read once in a process.

use std::sync::LazyLock;

use super::InstructionSet;
use crate::common::*;

/// A variable that is unset or empty says nothing.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// `TRACELO_ISA` rules out the instruction sets beyond this one.
    pub instruction_limit: Option<InstructionSet>,
    /// This is `TRACELO_DEBUG_NANS`.
    pub debug_nans: Option<bool>,
    /// This is `TRACELO_VERIFY`.
    pub verify: Option<bool>,
}

static SETTINGS: LazyLock<Result<Settings>> = LazyLock::new(|| {
    Ok(Settings {
        instruction_limit: instruction_limit()?,
        debug_nans: switch("TRACELO_DEBUG_NANS")?,
        verify: switch("TRACELO_VERIFY")?,
    })
});

impl Settings {
    /// Fails if a variable has a value that means nothing. Whatever compiles, loads or runs a program asks this first.
    pub fn check() -> Result<()> {
        SETTINGS.as_ref().map(drop).map_err(Error::clone)
    }

    /// These are the defaults if [`Self::check`] fails.
    pub fn get() -> Self {
        SETTINGS.as_ref().copied().unwrap_or_default()
    }
}

fn text(variable: &str) -> Option<String> {
    Some(std::env::var_os(variable)?.to_string_lossy().into_owned()).filter(|text| !text.is_empty())
}

fn instruction_limit() -> Result<Option<InstructionSet>> {
    let Some(name) = text("TRACELO_ISA") else { return Ok(None) };
    let here = InstructionSet::HOST_ARCHITECTURE;
    InstructionSet::limit_named(&name).map(Some).ok_or_else(|| {
        let own = InstructionSet::ALL.into_iter().filter(|set| set.architecture() == here);
        let names = own.map(InstructionSet::name).join(", ");
        invalid!("TRACELO_ISA is {name:?}, but on {here} it must be one of baseline, {names}")
    })
}

fn switch(variable: &str) -> Result<Option<bool>> {
    let Some(word) = text(variable) else { return Ok(None) };
    match &*word.to_ascii_lowercase() {
        "1" | "true" | "on" | "yes" => Ok(Some(true)),
        "0" | "false" | "off" | "no" => Ok(Some(false)),
        _ => Err(invalid!("{variable} is {word:?}, but it must be 1 or 0")),
    }
}
