//! A kernel and a fusible dtype of one's own: row normalization of `u8` codes with one offset and step.

use tracelo::fuser::{FuseOptions, FusibleDType, Fusion, OutputFusion, Tile, decode, fusible, pack, tiles};
use tracelo::prelude::*;

/// The parts are the codes, and the scalars `step` and `offset`.
struct Affine;

impl FusibleDType for Affine {
    fn name(&self) -> String {
        "affine".into()
    }

    fn unpacked_type(&self, parts: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)> {
        let &[(shape, DType::U8), ([], DType::F32), ([], DType::F32)] = parts else { return None };
        Some((shape.into(), DType::F32))
    }

    fn decode(&self, parts: &[Array]) -> Array {
        parts[0].astype(DType::F32) * &parts[1] + &parts[2]
    }

    fn tile(&self, parts: &[Fusion], tile: &Tile) -> Array {
        pack(Self, [parts[0].tile(tile), parts[1].call(), parts[2].call()])
    }
}

fn main() -> tracelo::Result<()> {
    let normalize = fusible(|x: Fusion, output: Option<OutputFusion>| {
        tiles(x.shape(), [8, x.shape()[1]], |tile| {
            let rows = nn::rms_norm(&decode(&x.tile(tile)), 1e-6);
            output.map_or(rows.clone(), |output| output.tile(&rows, tile))
        })
    });
    let x =
        pack(Affine, [random::bits(&random::key(0), [20, 16], DType::U8), 0.1f32.into(), (-12f32).into()]);
    let gain = linspace(0.5, 1.5, 16, DType::F32);

    // Strict mode fails if any of the work around the kernel cannot be done tile by tile.
    let fused = FuseOptions::default().strict().fuse(|x: &Array| nn::silu(&(normalize.call(x) * &gain)));
    let y = jit(|x: Array| fused(&x)).call(x.clone())?;

    let expected = nn::silu(&(nn::rms_norm(&decode(&x), 1e-6) * &gain));
    let error = (y - expected).abs().max(..).item::<f32>()?;
    println!("largest difference from the unfused result: {error}");
    assert!(error < 1e-5);
    Ok(())
}

#[test]
fn the_fused_kernel_gives_the_unfused_values() {
    main().unwrap();
}
