//! A loaded callback as plain data. These names are a file format: they never change.

use serde::{Deserialize, Serialize};

use super::loaded::{Loaded, Traced};
use super::{HostFunction, HostType, LoadedCallback, Payload};
use crate::common::*;
use crate::devices::{Device, Topology};
use crate::ir::*;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedCallback {
    operands: Vec<(Option<u16>, SavedType)>,
    results: Vec<(Option<u16>, SavedType)>,
    payload: Envelope,
    /// Whether the channels carry row-major data, whatever layout the closure sees. It is always true.
    row_major: bool,
    traced: Option<SavedSignature>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Envelope {
    Registered(Payload),
}

#[derive(Serialize, Deserialize)]
struct SavedSignature {
    is_triggered: bool,
    results: Vec<SavedType>,
    /// The position, among the program's devices, of the one that calls the closure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    device: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SavedType {
    Token,
    Array { dtype: String, shape: Vec<usize>, minor_to_major: Option<Vec<usize>> },
}

impl SavedType {
    pub fn of(ty: &HostType) -> Self {
        ty.dtype().map_or(Self::Token, |dtype| Self::Array {
            dtype: dtype.mlir_name().into(),
            shape: ty.shape().into(),
            minor_to_major: ty.order.as_ref().map(|order| order.iter().rev().copied().collect()),
        })
    }

    pub fn restore(&self) -> Result<HostType> {
        let Self::Array { dtype, shape, minor_to_major } = self else { return Ok(HostType::token()) };
        let known = DType::from_mlir_name(dtype);
        let ty = HostType::array(shape, known.ok_or_else(|| malformed!("unknown dtype {dtype:?}"))?)?;
        minor_to_major.iter().try_fold(ty, |ty, layout| ty.with_layout(layout))
    }
}

impl SavedCallback {
    /// `devices` are those of the callback's program. Any other device is saved by its id.
    pub fn of(LoadedCallback(loaded): &LoadedCallback, devices: &[Device]) -> Result<Self> {
        let side = |channels: &[u16], types: &[HostType]| {
            types.iter().enumerate().map(|(at, ty)| (channels.get(at).copied(), SavedType::of(ty))).collect()
        };
        let position = |own: &Device| devices.iter().position(|it| it == own).unwrap_or(own.id());
        Ok(Self {
            operands: side(&loaded.sends, &loaded.operands),
            results: side(&loaded.recvs, &loaded.results),
            payload: Envelope::Registered(loaded.function.payload()?),
            row_major: true,
            traced: loaded.traced.as_ref().map(|traced| SavedSignature {
                is_triggered: traced.is_triggered,
                device: traced.device.as_ref().map(position),
                results: traced.results.iter().map(SavedType::of).collect(),
            }),
        })
    }

    pub fn restore(self, function: impl FnOnce(Payload) -> Result<HostFunction>) -> Result<LoadedCallback> {
        let side = |entries: &[(Option<u16>, SavedType)]| -> Result<(Vec<u16>, Vec<HostType>)> {
            let types = entries.iter().map(|entry| entry.1.restore()).collect::<Result<_>>()?;
            Ok((entries.iter().filter_map(|entry| entry.0).collect(), types))
        };
        let ((sends, operands), (recvs, results)) = (side(&self.operands)?, side(&self.results)?);
        let traced = self.traced.map(|SavedSignature { is_triggered, results, device }| -> Result<_> {
            require!(
                device.is_none_or(|place| place < MOST_DEVICES),
                malformed!("the saved callback names no device")
            );
            Ok(Traced {
                is_triggered,
                device: device.and_then(|place| Topology::cpu(place + 1).devices().pop()),
                results: results.iter().map(SavedType::restore).collect::<Result<_>>()?,
            })
        });
        let traced = traced.transpose()?;
        let has_channels = [0, operands.len() + results.len()].contains(&(sends.len() + recvs.len()));
        let fits = |traced: &Traced| {
            let sent: Vec<&HostType> = traced.results.iter().filter(|ty| ty.byte_size() > 0).collect();
            sent.is_empty() || (sent.into_iter().eq(&results) && results.iter().all(|ty| ty.order.is_none()))
        };
        if !self.row_major || !has_channels || !traced.as_ref().is_none_or(fits) {
            return Err(malformed!("the saved callback contradicts itself"));
        }
        let Envelope::Registered(payload) = self.payload;
        let function = function(payload)?;
        LoadedCallback::checked(Loaded { function, operands, results, sends, recvs, traced })
    }
}
