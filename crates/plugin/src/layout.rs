//! Layouts. Memory is always row-major here. A buffer only remembers another layout that was asked for, and then
//! refuses to expose its memory.

use std::sync::Arc;

use tracelo::Result;
use tracelo::pjrt::abi::{self as api, extensions};

use crate::buffer::Buffer;
use crate::executable::executable;
use crate::table::{Functions, destroy, get, given, owned, parts};

/// A layout: XLA's text for the axes from the fastest to the slowest, or no text if it is row-major.
#[derive(Clone)]
pub struct Layout {
    rank: usize,
    text: Option<Arc<str>>,
}

fn written(minor_to_major: impl Iterator<Item = usize>) -> String {
    format!("{{{}}}", minor_to_major.map(|axis| axis.to_string()).collect::<Vec<_>>().join(","))
}

impl Layout {
    pub fn new(rank: usize, text: Option<&str>) -> Self {
        Self { rank, text: text.filter(|&text| text != written((0..rank).rev())).map(Arc::from) }
    }

    pub fn of_order(minor_to_major: &[usize]) -> Self {
        let is_default = minor_to_major.iter().rev().is_sorted();
        Self {
            rank: minor_to_major.len(),
            text: (!is_default).then(|| written(minor_to_major.iter().copied()).into()),
        }
    }

    pub fn is_default(&self) -> bool {
        self.text.is_none()
    }

    fn text(&self) -> String {
        self.text.as_deref().map_or_else(|| written((0..self.rank).rev()), String::from)
    }
}

/// Returns the layout's axes from the fastest to the slowest. A null layout is row-major.
///
/// # Safety
/// The layout is null or valid.
pub unsafe fn order(layout: *const api::Layout, rank: usize) -> Result<Vec<usize>> {
    // SAFETY: passed on from the caller.
    let Some(layout) = (unsafe { layout.as_ref() }) else { return Ok((0..rank).rev().collect()) };
    if layout.r#type != 0 || layout.tiled.num_tiles > 0 {
        return Err(error!(Unsupported, "a layout can only give an order of axes, and no tiles or strides"));
    }
    // SAFETY: as above.
    let axes = unsafe { api::slice(layout.tiled.minor_to_major, layout.tiled.minor_to_major_size) };
    if axes.len() != rank || !(0..rank as i64).all(|axis| axes.contains(&axis)) {
        return Err(error!(InvalidArgument, "the layout {axes:?} does not list each of {rank} axes once"));
    }
    Ok(axes.iter().map(|&axis| axis as usize).collect())
}

pub fn serve(table: &mut Functions<7>) {
    table.set(|it: &mut extensions::DefaultLayout| it.layout = owned(Layout::new(it.num_dims, None)));
    // SAFETY: each function is given a live layout, buffer or executable.
    unsafe {
        table.set(|it: &mut extensions::LayoutDestroy| destroy::<Layout>(it.layout));
        table.set(|it: &mut extensions::LayoutSerialize| {
            (
                it.serialized_bytes,
                it.serialized_bytes_size,
                it.serialized_layout,
                it.serialized_layout_deleter,
            ) = given(get::<Layout>(it.layout).text().into())
        });
        table.set(|it: &mut extensions::BufferLayout| {
            it.layout = owned(get::<Buffer>(it.buffer).layout.clone())
        });
        table.set(|it: &mut extensions::OutputLayouts| {
            (it.layouts, it.num_outputs) = parts(&executable(it.executable).results.layout_handles.0)
        });
        table.set(|it: &mut extensions::ParameterLayouts| {
            (it.layouts, it.num_parameters) = parts(&executable(it.executable).params.layout_handles.0)
        });
    }
}
