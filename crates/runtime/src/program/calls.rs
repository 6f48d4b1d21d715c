//! Serves a plan's calls: to the host, or to the reference code of an op that has no kernel.

use super::Function;
use crate::common::*;
use crate::execute::{Lend, Mailbox};
use crate::file::{Action, Callee};
use crate::reference;
use crate::tensor::{Buffer, Tensor};

impl Function {
    pub(super) fn call_out(
        &self,
        Callee { action, inputs: input_types, outputs: types, .. }: &Callee,
        mailbox: &Mailbox,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        lend: Lend,
    ) -> Result<()> {
        let mut x = Vec::with_capacity(inputs.len());
        for (ty, &bytes) in input_types.iter().zip(inputs) {
            // What waits in the mailbox outlives this step, and a loan that did would cost a copy of the whole arena.
            let waits = matches!(action, Action::Send(channel) if !self.bindings.has_one_operand(*channel));
            x.push(match if waits { None } else { lend(bytes) } {
                Some(lent) => lent.reinterpreted(ty)?,
                None => Tensor::new(ty.clone(), Buffer::copy_of(bytes)?),
            });
        }
        let ty = || types[0].clone();
        let results = match action {
            Action::Send(channel) => return self.bindings.send(mailbox, *channel, x.pop()),
            Action::Recv(channel) => self.bindings.recv(mailbox, *channel)?.into_iter().collect(),
            Action::Named { name, attributes } => self.bindings.call(name, attributes, x, types)?,
            Action::Elementwise(op) => vec![reference::apply(*op, &x.iter().collect_vec(), ty())?],
            Action::Bitcast => vec![reference::bitcast_convert(&x[0], ty())?],
            Action::Rng(distribution) => vec![reference::rng(*distribution, &x[0], &x[1], ty())?],
            Action::RngBitGenerator(algorithm) => reference::rng_bit_generator(*algorithm, &x[0], &types[1])?,
            Action::CheckEq => vec![reference::check_eq(&x[0], &x[1], ty().dtype)?],
            Action::Check { name, closeness, expected } => {
                let expected = match expected {
                    Some(span) => self.file.tensor(*span)?.reinterpreted(x[0].ty())?,
                    None => x[1].clone(),
                };
                return reference::check(name, *closeness, &x[0], &expected);
            }
        };
        outputs.iter_mut().zip(results).for_each(|(output, result)| output.copy_from_slice(result.bytes()));
        Ok(())
    }
}
