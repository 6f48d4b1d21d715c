//! Deep products, with a depth and a room that are far smaller than a factorization would give them.

use ndarray::Array2;

use super::{Cpu, MOST_HALVED, Update, in_halves};
use crate::execute::InstructionSet;

#[test]
fn a_large_result_is_halved_in_bounded_memory() {
    let cpu = Cpu { isa: InstructionSet::host().isa(), threads: 1 };
    for (rows, columns) in [(301, 230), (230, 301)] {
        let a = Array2::from_shape_fn((rows, 7), |(i, k)| ((i + 3 * k) % 11) as f32);
        let b = Array2::from_shape_fn((7, columns), |(k, j)| ((5 * k + j) % 13) as f32);
        let (mut c, mut spare) = (Array2::ones((rows, columns)), vec![f32::NAN; 2 * MOST_HALVED]);
        in_halves(cpu, c.view_mut(), Update::Subtract, a.view().into(), b.view().into(), 2, &mut spare);
        assert!(c.len() > MOST_HALVED && c == 1.0 - a.dot(&b));
    }
}
