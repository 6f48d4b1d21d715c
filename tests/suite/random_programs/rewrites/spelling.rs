//! Writes the ops that the generators choose, and arrays whose sums are exact in any order.

use super::super::program::{Program, Value, array, list, nested};

/// The elements that an array is given.
#[derive(Clone, Copy)]
pub struct Elements {
    /// Whole numbers between these two, times 2 to the `exponent`.
    pub range: (i32, i32),
    pub exponent: i32,
    /// Whether one array in six gets an infinity or a NaN.
    pub may_be_special: bool,
}

pub const SMALL: Elements = Elements { range: (-2, 2), exponent: 0, may_be_special: true };
pub const FINITE: Elements = Elements { may_be_special: false, ..SMALL };
pub const POSITIVE: Elements = Elements { range: (1, 7), ..FINITE };

impl Program {
    fn text_of(&mut self, shape: &[usize], elements: Elements) -> String {
        let Elements { range: (low, high), exponent, may_be_special } = elements;
        let data = &mut self.choices.data;
        let special = data.below(6 * shape.iter().product::<usize>().max(1));
        let mut position = 0..;
        nested(shape, &mut || match position.next() == Some(special) && may_be_special {
            true => data.pick(&["0x7F800000", "0xFF800000", "0x7FC00000"]).into(),
            false => {
                let whole = low + data.below((high - low + 1) as usize) as i32;
                format!("{:.17e}", f64::from(whole) * 2f64.powi(exponent))
            }
        })
    }

    /// A parameter of `f32`.
    pub fn data(&mut self, shape: &[usize], elements: Elements) -> Value {
        let text = self.text_of(shape, elements);
        self.parameter(&text, shape, "f32")
    }

    /// A constant of `f32`.
    pub fn weights(&mut self, shape: &[usize], elements: Elements) -> Value {
        let text = self.text_of(shape, elements);
        self.constant(&text, shape, "f32")
    }

    /// A count of up to `most`, which the compiler may or may not know.
    pub fn count(&mut self, most: usize) -> Value {
        let count = (most - self.below(most + 1)).to_string();
        if self.below(3) == 2 {
            self.parameter(&count, &[], "i32")
        } else {
            self.constant(&count, &[], "i32")
        }
    }

    /// Applies the op `name` to `x` and an array of its type that repeats `number`.
    pub fn with_number(&mut self, name: &str, x: &Value, number: &str) -> Value {
        let y = self.constant(number, &x.shape, x.dtype);
        self.like(name, &[x, &y], "")
    }

    pub fn converted(&mut self, x: &Value, dtype: &'static str) -> Value {
        self.op("convert", &[x], "", &x.shape, dtype)
    }

    pub fn transposed(&mut self, x: &Value, order: &[usize]) -> Value {
        let shape: Vec<_> = order.iter().map(|&axis| x.shape[axis]).collect();
        self.op("transpose", &[x], &format!("{{permutation = {}}}", array(order)), &shape, x.dtype)
    }

    pub fn spread(&mut self, x: &Value, shape: &[usize], axes: &[usize]) -> Value {
        self.op(
            "broadcast_in_dim",
            &[x],
            &format!("{{broadcast_dimensions = {}}}", array(axes)),
            shape,
            x.dtype,
        )
    }

    /// Contracts one axis of each operand. The first `batch` axes of both are batch axes.
    pub fn product(
        &mut self,
        [x, y]: [&Value; 2],
        axes: [usize; 2],
        batch: usize,
        dtype: &'static str,
    ) -> Value {
        let batching: Vec<_> = (0..batch).collect();
        let rest = format!(
            "{{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {batching:?}, \
             rhs_batching_dimensions = {batching:?}, lhs_contracting_dimensions = [{}], \
             rhs_contracting_dimensions = [{}]>}}",
            axes[0], axes[1]
        );
        let shape =
            [&x.shape[..axes[0]], &x.shape[axes[0] + 1..], &y.shape[batch..axes[1]], &y.shape[axes[1] + 1..]];
        self.op("dot_general", &[x, y], &rest, &shape.concat(), dtype)
    }

    /// A convolution that keeps the size of a picture, which has the features on this axis: 1 or 3. The kernel has
    /// the output features, the input features, and an odd number of rows and columns.
    pub fn convolved(&mut self, x: &Value, kernel: &Value, features: usize) -> Value {
        let layout = if features == 1 { "b, f, 0, 1" } else { "b, 0, 1, f" };
        let (padding, mut shape) =
            (list(&kernel.shape[2..], |size| format!("[{0}, {0}]", size / 2)), x.shape.clone());
        let rest = format!(
            "{{dimension_numbers = #stablehlo.conv<[{layout}]x[o, i, 0, 1]->[{layout}]>, batch_group_count = 1, \
             feature_group_count = 1, padding = dense<[{padding}]> : tensor<2x2xi64>}}"
        );
        shape[features] = kernel.shape[0];
        self.op("convolution", &[x, kernel], &rest, &shape, x.dtype)
    }

    /// The initial value and the region of a reduction of `f32`. Besides the ops, `name` may be one of three regions
    /// whose results depend on the order of the elements.
    pub fn folding(&mut self, name: &str) -> (Value, String) {
        let init = match name {
            "add" | "subtract" | "horner" => "0.0",
            "multiply" => "1.0",
            "minimum" => "0x7F800000",
            _ => "0xFF800000",
        };
        let [a, b] = [(); 2].map(|()| self.fresh(&[], "f32"));
        let region = self.region(&[&a, &b], |p| {
            vec![match name {
                "horner" => {
                    let tripled = p.with_number("multiply", &a, "3.0");
                    let sum = p.like("add", &[&tripled, &b], "");
                    p.with_number("remainder", &sum, "101.0")
                }
                "first" | "last" => {
                    let (kept, other) = if name == "first" { (&a, &b) } else { (&b, &a) };
                    let nothing = p.constant(init, &[], "f32");
                    let is_something = p.compare("NE", kept, &nothing);
                    p.op("select", &[&is_something, kept, other], "", &[], "f32")
                }
                _ => p.like(name, &[&a, &b], ""),
            }]
        });
        (self.constant(init, &[], "f32"), format!("({region})"))
    }

    pub fn reduced(&mut self, name: &str, x: &Value, axes: &[usize]) -> Value {
        let (init, region) = self.folding(name);
        let shape: Vec<_> = other_axes(x, axes).iter().map(|&axis| x.shape[axis]).collect();
        self.op("reduce", &[x, &init], &format!("{region} {{dimensions = {}}}", array(axes)), &shape, x.dtype)
    }

    /// A reduction along `axis`, repeated along it.
    pub fn statistic(&mut self, name: &str, x: &Value, axis: usize) -> Value {
        let reduced = self.reduced(name, x, &[axis]);
        self.spread(&reduced, &x.shape, &other_axes(x, &[axis]))
    }

    /// A window of these `sizes`, with this padding before and after each axis.
    pub fn windowed(&mut self, name: &str, x: &Value, sizes: &[usize], padding: &[[usize; 2]]) -> Value {
        let (init, region) = self.folding(name);
        let shape: Vec<_> =
            (0..sizes.len()).map(|i| x.shape[i] + padding[i][0] + padding[i][1] + 1 - sizes[i]).collect();
        let rest = format!(
            "{region} {{window_dimensions = {}, padding = dense<{padding:?}> : tensor<{}x2xi64>}}",
            array(sizes),
            sizes.len()
        );
        self.op("reduce_window", &[x, &init], &rest, &shape, x.dtype)
    }

    /// The running totals along `axis`, from either end.
    pub fn running(&mut self, name: &str, x: &Value, axis: usize) -> Value {
        let (mut sizes, mut padding) = (vec![1; x.shape.len()], vec![[0; 2]; x.shape.len()]);
        (sizes[axis], padding[axis][self.below(2)]) = (x.shape[axis], x.shape[axis] - 1);
        if self.below(3) == 2 {
            return self.windowed(name, x, &sizes, &padding);
        }
        // Some producers pad beforehand.
        let [low, high] = [0, 1].map(|end| array(&padding.iter().map(|it| it[end]).collect::<Vec<_>>()));
        let (none, (init, _)) = (vec![0; sizes.len()], self.folding(name));
        let rest = format!(
            "{{edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {}}}",
            array(&none)
        );
        let shape: Vec<_> = x.shape.iter().zip(&sizes).map(|(extent, size)| extent + size - 1).collect();
        let padded = self.op("pad", &[x, &init], &rest, &shape, x.dtype);
        self.windowed(name, &padded, &sizes, &vec![[0; 2]; sizes.len()])
    }

    pub fn sorted(&mut self, x: &Value, axis: usize) -> Value {
        let ([a, b], direction) = ([(); 2].map(|()| self.fresh(&[], x.dtype)), self.pick(&["LT", "GT"]));
        let rest = format!(
            "{{comparison_direction = #stablehlo<comparison_direction {direction}>, \
             compare_type = #stablehlo<comparison_type TOTALORDER>}}"
        );
        // The sign of a NaN, and that of a sum that is zero, are left to each engine.
        let (is_number, zeros) = (self.compare("EQ", x, x), self.constant("0.0", &x.shape, x.dtype));
        let keys = self.op("select", &[&is_number, x, &zeros], "", &x.shape, x.dtype);
        let region = self.region(&[&a, &b], |p| vec![p.op("compare", &[&a, &b], &rest, &[], "i1")]);
        self.like("sort", &[&keys], &format!("({region}) {{dimension = {axis}, is_stable = true}}"))
    }
}

fn other_axes(x: &Value, axes: &[usize]) -> Vec<usize> {
    (0..x.shape.len()).filter(|axis| !axes.contains(axis)).collect()
}
