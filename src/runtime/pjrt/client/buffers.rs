//! Arrays that stay on a plugin's devices between calls.

use super::Client;
use super::api::{self, Shared, Span, arguments};
use crate::common::*;
use crate::tensor::{IndexDomain, assemble, row_major_strides, whole};
use tracelo_runtime::tensor::Buffer;

/// Which block of an array each device of this process holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ShardLayout {
    pub ty: TensorType,
    /// The shape of each block.
    pub shard: Dims,
    pub blocks: Vec<(Shared, IndexDomain)>,
}

pub(crate) struct Buffers {
    client: Client,
    pub(super) placement: ShardLayout,
    /// One for each device of the placement.
    pub(super) buffers: Vec<Shared>,
}

impl Buffers {
    /// Takes ownership of `buffers`.
    pub(super) fn new(client: &Client, placement: &ShardLayout, buffers: Vec<Shared>) -> Self {
        Self { client: client.clone(), placement: placement.clone(), buffers }
    }

    pub(super) fn upload(client: &Client, placement: &ShardLayout, tensor: &Tensor) -> Result<Self> {
        assert_eq!(*tensor.ty(), placement.ty, "the input's type was checked");
        let (mut uploaded, dtype) = (Self::new(client, placement, Vec::new()), tensor.dtype());
        let dims: Vec<i64> = placement.shard.iter().map(|&extent| extent as i64).collect();
        let strides: Vec<i64> =
            row_major_strides(tensor.shape()).iter().map(|&stride| (stride * dtype.size()) as i64).collect();
        for (device, block) in &placement.blocks {
            let offset: i64 =
                block.iter().zip(&strides).map(|(range, stride)| range.start as i64 * stride).sum();
            let arguments = arguments!(api::FromHost {
                client: client.handle(),
                data: tensor.bytes().as_ptr().wrapping_offset(offset as isize),
                r#type: api::array_type(dtype)?,
                dims: Span::of(&dims),
                byte_strides: Span::of(&strides),
                device: device.0
            });
            // SAFETY: the block lies inside the tensor, which by the default semantics is read only during the call.
            unsafe {
                let done = client.plugin().call(arguments)?;
                uploaded.buffers.push(Shared(done.buffer));
                client.plugin().finish(done.done_with_host_buffer)?;
            }
        }
        Ok(uploaded)
    }

    pub fn ty(&self) -> &TensorType {
        &self.placement.ty
    }

    /// Copies the whole array to host memory.
    pub fn download(&self) -> Result<Tensor> {
        let ShardLayout { ty, shard, blocks } = &self.placement;
        let distinct = (0..blocks.len()).unique_by(|&device| &blocks[device].1).collect_vec();
        if distinct.len() * shard.iter().product::<usize>() < ty.len() {
            return Err(invalid!(
                "part of the {ty} is on the devices of other processes; gather it before reading it"
            ));
        }
        let sources =
            distinct.into_iter().map(|device| Ok((blocks[device].1.clone(), self.download_block(device)?)));
        assemble(ty.dtype, &whole(&ty.shape), &sources.collect::<Result<Vec<_>>>()?)
    }

    fn download_block(&self, device: usize) -> Result<Tensor> {
        let ty = TensorType::new(self.ty().dtype, &self.placement.shard);
        let (mut buffer, plugin) = (Buffer::recycled(ty.bytes())?, self.client.plugin());
        // A device may keep an array in another layout than row-major.
        let order: Vec<i64> = (0..ty.rank() as i64).rev().collect();
        let tiled = arguments!(api::Tiled { minor_to_major: Span::of(&order) });
        let (layout, dst) = (arguments!(api::Layout { tiled }), buffer.bytes_mut().as_mut_ptr());
        let (src, dst_size) = (self.buffers[device].0, ty.bytes());
        let arguments = arguments!(api::ToHost { src, host_layout: &layout, dst, dst_size });
        // SAFETY: the destination has that many bytes, and stays where it is until the copy has ended.
        unsafe { plugin.finish(plugin.call(arguments)?.event)? };
        Ok(Tensor::new(ty, buffer))
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        for buffer in &self.buffers {
            // SAFETY: the buffers are this array's alone, and its client is alive.
            unsafe { self.client.plugin().release(arguments!(api::BufferDestroy { buffer: buffer.0 })) }
        }
    }
}
