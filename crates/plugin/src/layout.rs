//! Layouts. Memory is always row-major here. A buffer only remembers another layout that was asked for, and then
//! refuses to expose its memory.

use std::sync::Arc;

use tracelo::Result;
use tracelo::pjrt::abi::{self as api, extensions};

use crate::buffer::Buffer;
use crate::executable::executable;
use crate::table::{Functions, destroy, get, given, owned};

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
    if layout.r#type != 0 || layout.tiled.tile_dim_sizes.len > 0 {
        return Err(unsupported!("a layout can only give an order of axes, and no tiles or strides"));
    }
    // SAFETY: as above.
    let axes = unsafe { layout.tiled.minor_to_major.get() };
    if axes.len() != rank || !(0..rank as i64).all(|axis| axes.contains(&axis)) {
        return Err(invalid!("the layout {axes:?} does not list each of {rank} axes once"));
    }
    Ok(axes.iter().map(|&axis| axis as usize).collect())
}

pub fn serve(table: &mut Functions<7>) {
    table.set(|it: &mut extensions::DefaultLayout| it.layout = owned(Layout::new(it.dims.len, None)));
    // SAFETY: each function is given a live layout, buffer or executable.
    unsafe {
        table.set(|it: &mut extensions::LayoutDestroy| destroy::<Layout>(it.layout));
        table.set(|it: &mut extensions::LayoutSerialize| {
            let text = get::<Layout>(it.layout).text();
            (it.serialized_bytes, it.serialized_layout, it.serialized_layout_deleter) = given(text.into());
        });
        table.set(|it: &mut extensions::BufferLayout| {
            it.layout = owned(get::<Buffer>(it.buffer).layout.clone())
        });
        table.set(|it: &mut extensions::OutputLayouts| {
            (it.num_outputs, it.layouts) = executable(it.executable).results.layout_handles()
        });
        table.set(|it: &mut extensions::ParameterLayouts| {
            (it.num_parameters, it.layouts) = executable(it.executable).params.layout_handles()
        });
    }
}
