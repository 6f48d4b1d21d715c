//! What may stand around, or in the middle of, the ops that a pass looks for: loops, branches, barriers and effects.

use std::cell::RefCell;

use tracelo::Array;
use tracelo::host::register_custom_call;

use super::super::program::{Program, Value};
use super::spelling::SMALL;

thread_local! {
    static NOTED: RefCell<Vec<Array>> = RefCell::default();
}

/// What `run` gives, and the arrays that its effects were handed, in order.
pub fn with_effects<T>(run: impl FnOnce() -> T) -> (T, Vec<Array>) {
    static REGISTER: std::sync::Once = std::sync::Once::new();
    REGISTER.call_once(|| {
        register_custom_call("note", |call| {
            NOTED.with_borrow_mut(|noted| noted.extend_from_slice(call.operands()));
            Ok(call.operands().to_vec())
        });
        register_custom_call("fail", |_| Err("this call was guarded against".into()));
    });
    (run(), NOTED.take())
}

impl Program {
    /// Passes `x` through an effect that records it.
    pub fn noted(&mut self, x: &Value) -> Value {
        if x.is_complex() {
            return x.clone();
        }
        self.like("custom_call", &[x], "{call_target_name = \"note\", has_side_effect = true}")
    }

    /// Returns what `write` emits, sometimes from inside a loop or a branch.
    pub fn enclosed(&mut self, write: fn(&mut Self) -> Vec<Value>) -> Vec<Value> {
        match self.below(6) {
            4 => {
                let (iterations, inits) = (self.count(2), [self.data(&[3], SMALL)]);
                self.repeat(&iterations, &inits, |p, _, carries| {
                    write(p).iter().for_each(|result| drop(p.noted(result)));
                    vec![p.like("negate", &[&carries[0]], "")]
                })
            }
            5 => {
                let mut results = Vec::new();
                let taken = self.region(&[], |p| {
                    results = write(p);
                    results.clone()
                });
                let other =
                    self.region(&[], |p| results.iter().map(|it| p.input(&it.shape, it.dtype)).collect());
                let types: Vec<_> = results.iter().map(|it| (&it.shape[..], it.dtype)).collect();
                let selector = self.parameter("true", &[], "i1");
                self.ops("if", &[&selector], &format!("({taken}, {other})"), &types)
            }
            _ => write(self),
        }
    }

    /// The elements of `x`. One time in `odds`, they have passed an obstacle or been read by one, whose other values
    /// join the `results`.
    pub fn obstructed(&mut self, x: &Value, odds: usize, results: &mut Vec<Value>) -> Value {
        if self.below(odds) + 1 < odds {
            return x.clone();
        }
        let small = self.data(&[3], SMALL);
        match self.below(9) {
            0 => return self.like("optimization_barrier", &[x], ""),
            1 => {
                let mut both = self.alike("optimization_barrier", &[&small, x], "");
                results.push(both.remove(0));
                return both.remove(0);
            }
            2 => {
                let iterations = self.count(2);
                let step = |p: &mut Self, _: &Value, carries: &[Value]| {
                    let axes = format!("{{dimensions = array<i64: {}>}}", x.shape.len().max(1) - 1);
                    let turned = if x.shape.is_empty() {
                        carries[1].clone()
                    } else {
                        p.like("reverse", &[&carries[1]], &axes)
                    };
                    vec![p.like("negate", &[&carries[0]], ""), turned]
                };
                let mut both = self.repeat(&iterations, &[small, x.clone()], step);
                results.push(both.remove(0));
                return both.remove(0);
            }
            3 if x.dtype == "f32" => {
                let (iterations, all) = (self.count(2), (0..x.shape.len()).collect::<Vec<_>>());
                results.extend(self.repeat(&iterations, &[small], |p, _, carries| {
                    let largest = p.reduced("maximum", x, &all);
                    let largest = p.spread(&largest, &[3], &[]);
                    vec![p.like("minimum", &[&carries[0], &largest], "")]
                }));
            }
            3 | 4 => {
                let regions = [(); 2].map(|()| self.region(&[], |_| vec![x.clone()]));
                let selector = self.input(&[], "i1");
                return self.op("if", &[&selector], &format!("({})", regions.join(", ")), &x.shape, x.dtype);
            }
            5 => return self.noted(x),
            6 => drop(self.noted(x)),
            7 => results.push(self.noted(&small)),
            _ => results.push(x.clone()),
        }
        x.clone()
    }
}
