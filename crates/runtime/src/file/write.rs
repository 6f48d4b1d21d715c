//! Lays a file out. Weights stay where they are in memory until they are written.

use std::io::{self, Write};

use serde::Serialize;

use super::schema::{self, Convert, PlanRecord};
use super::{Callee, Index, MAGIC, Span, VERSION, Variant};
use crate::common::*;
use crate::execute::routines::CACHE_LINE;
use crate::execute::{InstructionSet, Plan, Symbols};
use crate::tensor::Tensor;

#[derive(Default)]
pub struct Writer {
    pub index: Index,
    /// The blobs in order, each with its offset.
    blobs: Vec<(usize, Tensor)>,
    known: FxHashMap<Tensor, Span>,
}

impl Writer {
    /// Equal bytes are stored once, so entry points and instruction sets share their weights.
    pub fn blob(&mut self, tensor: &Tensor) -> Span {
        let (bytes, offset) = (tensor.as_bytes(), self.end().next_multiple_of(CACHE_LINE));
        *self.known.entry(bytes.clone()).or_insert_with(|| {
            self.blobs.push((offset, bytes));
            Span { offset, bytes: tensor.bytes().len() }
        })
    }

    /// Adds a plan and its constants. `kernels` gives the position of each kernel among the functions of its image.
    pub fn plan(
        &mut self,
        mut plan: Plan,
        kernels: Vec<Option<usize>>,
        callees: Vec<Callee>,
    ) -> Result<Span> {
        let constants = plan.constants.iter().map(|constant| self.blob(constant)).collect();
        let workspaces = plan.dispatches().map(|dispatch| dispatch.work.workspace_bytes()).collect();
        let bytes = plan
            .open
            .take()
            .into_iter()
            .flat_map(|open| open.bytes)
            .map(|(buffer, it)| (buffer.0, it))
            .collect();
        self.encoded(&PlanRecord { plan: plan.convert()?, constants, kernels, callees, workspaces, bytes })
    }

    /// Adds the image that some plans share. Each plan comes with the instruction set and the threads that it is for.
    pub fn variants(
        &mut self,
        plans: Vec<(InstructionSet, usize, Span)>,
        image: Vec<u8>,
        symbols: Symbols,
    ) -> Result<Vec<Variant>> {
        let symbols = self.encoded::<schema::Symbols>(&symbols.convert()?)?;
        let image = self.blob(&Tensor::from_byte_vec(image));
        let variant = |(set, threads, plan): (InstructionSet, _, _)| {
            Ok(Variant { instructions: set.convert()?, threads, plan, image, symbols })
        };
        plans.into_iter().map(variant).collect()
    }

    fn encoded<T: Serialize>(&mut self, value: &T) -> Result<Span> {
        Ok(self.blob(&Tensor::from_byte_vec(encode(value)?)))
    }

    fn end(&self) -> usize {
        self.blobs
            .last()
            .map_or(MAGIC.len() + size_of_val(&VERSION), |(offset, it)| offset + it.bytes().len())
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (mut checksum, mut written) = (crc32fast::Hasher::new(), 0);
        let mut put = |offset: Option<usize>, bytes: &[u8]| {
            let padding = &[0; CACHE_LINE][..offset.map_or(0, |offset| offset - written)];
            [padding, bytes].into_iter().try_for_each(|part| {
                checksum.update(part);
                written += part.len();
                out.write_all(part)
            })
        };
        put(None, MAGIC)?;
        put(None, &VERSION.to_le_bytes())?;
        self.blobs.iter().try_for_each(|(offset, blob)| put(Some(*offset), blob.bytes()))?;
        put(None, &encode(&self.index).map_err(io::Error::other)?)?;
        put(None, &(self.end() as u64).to_le_bytes())?;
        out.write_all(&checksum.finalize().to_le_bytes())
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    minicbor_serde::to_vec(value).map_err(|error| internal!("cannot encode a compiled program: {error}"))
}
