//! The transforms of Winograd's 3 × 3 convolution, in which a tile is a product of polynomials, taken at a few points and interpolated.
//!
//! The transforms of the input and of the output are composites, so any consumer can run them by the decompositions
//! here, while our runtime has routines for them.

use crate::common::*;
use crate::ir::*;
use crate::machine::{winograd_points, winograd_window};
use tracelo_runtime::execute::routines::{
    FEWEST_FEATURES, WINOGRAD_POINTS, WinogradSide, WinogradTile, WinogradTransform,
};

fn finite_points(tile: WinogradTile) -> Vec<f64> {
    let [a, b] = WINOGRAD_POINTS;
    if tile == WinogradTile::Two { vec![0.0, 1.0, -1.0] } else { vec![0.0, a, -a, b, -b] }
}

/// For each point, `count` powers of it. Infinity has only the highest.
fn powers(tile: WinogradTile, count: usize) -> Vec<Vec<f64>> {
    let finite = finite_points(tile).into_iter().map(|p| (0..count).map(|i| p.powi(i as i32)).collect());
    finite.chain([(1..=count).map(|i| f64::from(i == count)).collect()]).collect()
}

/// For each point, the coefficients of the polynomial that is zero at all the other finite ones.
fn vanishing(tile: WinogradTile) -> Vec<Vec<f64>> {
    let polynomial = |own: usize| {
        let mut coefficients = vec![0.0; winograd_window(tile)];
        coefficients[0] = 1.0;
        for (_, root) in finite_points(tile).into_iter().enumerate().filter(|point| point.0 != own) {
            let shifted = [0.0].iter().chain(&coefficients);
            coefficients = shifted.zip(&coefficients).map(|(lower, same)| lower - root * same).collect();
        }
        coefficients
    };
    (0..winograd_window(tile)).map(polynomial).collect()
}

/// Takes a kernel's nine taps to the points: `[points, 9]`.
pub(super) fn kernel_matrix(tile: WinogradTile) -> Tensor {
    let (mut rows, points) = (powers(tile, 3), finite_points(tile));
    for (row, own) in rows.iter_mut().zip(&points) {
        let slope: f64 = points.iter().filter(|&other| other != own).map(|other| own - other).product();
        row.iter_mut().for_each(|power| *power /= slope);
    }
    along_both_axes(&rows)
}

/// The Kronecker product of a matrix with itself.
fn along_both_axes(rows: &[Vec<f64>]) -> Tensor {
    let products = rows.iter().cartesian_product(rows).flat_map(|(x, y)| x.iter().cartesian_product(y));
    let ty = TensorType::new(DType::F32, &[rows.len().pow(2), rows[0].len().pow(2)]);
    Tensor::from_vec(ty, products.map(|(x, y)| (x * y) as f32).collect())
}

const NAMES: [&str; 2] = ["tracelo.winograd_input", "tracelo.winograd_output"];
const ATTRIBUTES: [&str; 5] = ["across", "down", "left", "tile", "top"];

/// A transform as an op.
pub(crate) trait WinogradComposite: Sized {
    /// The transform that an instruction is, if its name and its types agree on one.
    fn of(body: &Body, inst: &Inst) -> Option<Self>;
    fn emit(&self, b: &mut Builder, x: Value) -> Value;
}

impl WinogradComposite for WinogradTransform {
    fn of(body: &Body, inst: &Inst) -> Option<Self> {
        let (Op::Composite(composite), &[x], &[y]) = (&inst.op, &inst.operands[..], &inst.results[..]) else {
            return None;
        };
        let (side, image, points) = match NAMES.iter().position(|name| **name == *composite.name)? {
            0 => (WinogradSide::Input, x, y),
            _ => (WinogradSide::Output, y, x),
        };
        let number = |name: &str| {
            let (_, text) = composite.attributes.iter().find(|(key, _)| **key == *name)?;
            Some(text.split(' ').next()?.parse::<u16>().ok()?.into())
        };
        let [Some(across), Some(down), Some(left), Some(tile), Some(top)] = ATTRIBUTES.map(number) else {
            return None;
        };
        let tile = [WinogradTile::Two, WinogradTile::Four].into_iter().find(|&it| it as usize == tile)?;
        let image = body.ty(image).as_tensor().filter(|ty| ty.dtype == DType::F32 && ty.len() > 0)?;
        let image = image.shape[..].try_into().ok()?;
        let it = Self { side, tile, image, tiles: [down, across], before: [top, left] };
        let covers = |axis: usize| {
            it.before[axis] == 0 && it.tiles[axis] == it.image[axis + 1].div_ceil(tile as usize)
        };
        let is_valid = it.image[3] >= FEWEST_FEATURES
            && (side == WinogradSide::Input || (covers(0) && covers(1)))
            && it.image[0].checked_mul(down * across).is_some_and(|tiles| tiles > 0)
            && body.ty(points).as_tensor() == Some(&winograd_points(&it));
        is_valid.then_some(it)
    }

    fn emit(&self, b: &mut Builder, x: Value) -> Value {
        let mut inner = Builder::at(b.location.clone());
        let operand = inner.param(b.ty(x).clone());
        let result = match self.side {
            WinogradSide::Input => decompose_input(self, &mut inner, operand),
            WinogradSide::Output => decompose_output(self, &mut inner, operand),
        };
        let numbers = [self.tiles[1], self.tiles[0], self.before[1], self.tile as usize, self.before[0]];
        let attributes = ATTRIBUTES.into_iter().zip(numbers);
        let attributes = attributes.map(|(name, it)| (name.into(), format!("{it} : i64").into())).collect();
        let composite = Composite::named(NAMES[self.side as usize], attributes, 0);
        b.emit_with(composite, &[x], vec![Region::closed(inner.finish(&[result]))])[0]
    }
}

/// Each feature is an image of its own, and each point a feature of its convolution.
fn decompose_input(transform: &WinogradTransform, b: &mut Builder, image: Value) -> Value {
    let ([batch, height, width, features], size, stride) =
        (transform.image, winograd_window(transform.tile), transform.tile as usize);
    let planes = b.transpose(image, &[0, 3, 1, 2]);
    let planes = b.reshape(planes, &[batch * features, 1, height, width]);
    let matrix =
        b.constant(along_both_axes(&vanishing(transform.tile)).reshaped(&[size * size, 1, size, size]));
    let window = |axis: usize| {
        let low = transform.before[axis] as i64;
        let high = (transform.tiles[axis] * stride + 2) as i64 - transform.image[axis + 1] as i64 - low;
        WindowAxis { stride, low, high, ..WindowAxis::of_size(size) }
    };
    let layout = ConvLayout { batch: 0, feature: 1, spatial: [2, 3][..].into() };
    let convolution = Convolution {
        window: vec![window(0), window(1)],
        input: layout.clone(),
        kernel: layout.clone(),
        output: layout,
        feature_group_count: 1,
        batch_group_count: 1,
        precision: Vec::new(),
        dtype: DType::F32,
    };
    let points = b.emit(Op::Convolution(convolution.into()), &[planes, matrix]);
    let points = b.reshape(points, &[batch, features, size * size, transform.tiles[0] * transform.tiles[1]]);
    let points = b.transpose(points, &[2, 0, 3, 1]);
    b.reshape(points, &winograd_points(transform).shape)
}

fn decompose_output(transform: &WinogradTransform, b: &mut Builder, points: Value) -> Value {
    let ([batch, .., features], [down, across], side) =
        (transform.image, transform.tiles, transform.tile as usize);
    let matrix = b.constant(along_both_axes(&powers(transform.tile, side)));
    let dot = Dot::new([[0][..].into(), [0][..].into()], Default::default(), DType::F32);
    let pixels = b.emit(Op::DotGeneral(dot.into()), &[points, matrix]);
    let pixels = b.reshape(pixels, &[batch, down, across, features, side, side]);
    let pixels = b.transpose(pixels, &[0, 1, 4, 2, 5, 3]);
    let image = b.reshape(pixels, &[batch, down * side, across * side, features]);
    b.slice(image, &[0; 4], &transform.image)
}
