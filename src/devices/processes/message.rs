//! What the processes tell each other. They all run one build, so this is no file format.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::common::*;
use tracelo_runtime::tensor::Buffer;

/// A sender and a receiver, as the call numbers them.
pub(super) type Route = (usize, usize);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum News {
    /// The sender has begun the call, which it describes so that the others can compare it with their own.
    Begun { what: String, fingerprint: u64 },
    /// The message's arrays travel along each of these routes.
    Data(Vec<Route>),
    /// The sender's device of this number will send no more.
    Left(usize),
    /// The sender has ended the call, perhaps with the kind and the text of a failure.
    Ended(Option<(usize, String)>),
    /// The sender is exiting.
    Goodbye,
}

pub(super) struct Message {
    pub call: u64,
    pub news: News,
    tensors: Arc<[Tensor]>,
}

type Header = (u64, News, Vec<(usize, Vec<usize>)>);

impl Message {
    pub fn header(call: u64, news: News, tensors: &[Tensor]) -> Vec<u8> {
        let types = tensors.iter().map(|tensor| (tensor.dtype() as usize, tensor.shape().to_vec()));
        minicbor_serde::to_vec::<Header>((call, news, types.collect())).expect("a vector takes any write")
    }

    /// Makes the message that `header` announces. `fill` reads the bytes of each of its arrays in turn.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    pub fn read(header: &[u8], mut fill: impl FnMut(&mut [u8])) -> Result<Self> {
        let foreign = || {
            internal!(
                "another process sent a message that this one cannot read; run one build in all of them"
            )
        };
        let (call, news, types): Header = minicbor_serde::from_slice(header).map_err(|_| foreign())?;
        let tensor = |(dtype, shape): (usize, Vec<usize>)| {
            let ty = TensorType::new(*DType::ALL.get(dtype).ok_or_else(foreign)?, &shape);
            let mut buffer = Buffer::recycled(ty.bytes())?;
            fill(buffer.bytes_mut());
            Ok(Tensor::new(ty, buffer))
        };
        Ok(Self { call, news, tensors: types.into_iter().map(tensor).collect::<Result<_>>()? })
    }
}

/// What has arrived for one call, which this process may not have begun yet.
#[derive(Default)]
pub(super) struct Inbox {
    pub begun: Vec<(usize, String, u64)>,
    pub data: VecDeque<(Route, Arc<[Tensor]>)>,
    pub left: Vec<usize>,
    pub ended: Vec<usize>,
    pub failure: Option<Error>,
}

impl Inbox {
    pub fn file(&mut self, from: usize, message: Message) {
        match message.news {
            News::Begun { what, fingerprint } => self.begun.push((from, what, fingerprint)),
            News::Data(routes) => {
                self.data.extend(routes.into_iter().map(|route| (route, message.tensors.clone())))
            }
            News::Left(device) => self.left.push(device),
            News::Ended(failure) => {
                self.ended.push(from);
                let restored = |(kind, text)| Error::new(numbered_kind(kind), text);
                self.failure = self.failure.take().or(failure.map(restored));
            }
            News::Goodbye => {}
        }
    }
}

/// Undoes `kind as usize`.
fn numbered_kind(number: usize) -> ErrorKind {
    use ErrorKind::*;
    let kinds = [Syntax, Type, InvalidArgument, Unsupported, CheckFailed, Callback, OutOfMemory, Io, Plugin];
    kinds.into_iter().find(|&kind| kind as usize == number).unwrap_or(Internal)
}
