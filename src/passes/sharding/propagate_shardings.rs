//! Gives every value a sharding, by spreading the annotations forwards and backwards along [`Factors`].
//!
//! ```mlir
//! %x: [{"a"}, {}]                       %x: [{"a"}, {}]    %w: [{}, {"b"}]
//! %0 = dot_general %x, %w        =>     %0 = dot_general %x, %w  [{"a"}, {"b"}]
//! return %0: [{?}, {"b"}]
//! ```
//!
//! A dimension only ever gains axes, and only while it is open, so propagation terminates. Afterwards every sharding is
//! closed, and an op without one is replicated. Conflicts are left for `insert-reshards`.

use super::{CommonMesh, ShardingReport};
use crate::common::*;
use crate::ir::*;
use crate::passes::factors::{Factors, Mapping};

pub(super) fn apply(
    function: &Function,
    common: &CommonMesh,
    report: &mut ShardingReport,
) -> Result<Function> {
    let (body, mut graph) = (&function.body, Graph { common, report, nodes: Vec::new(), links: Vec::new() });
    let mut declared = |values: &[Value], shardings: &[Option<TensorSharding>]| -> Vec<Node> {
        let node = |(&value, sharding): (&Value, &Option<TensorSharding>)| {
            graph.node(body.ty(value), sharding.as_ref(), "func.func", &function.location)
        };
        values.iter().zip(shardings).map(node).collect()
    };
    let params = declared(&body.params, &function.param_shardings);
    let results = declared(&body.results, &function.result_shardings);
    let scope = graph.add_body(body, &params);
    graph.tie(body, &body.results, &scope.of(&body.results), &results);
    graph.solve();
    let settled = |nodes: &[Node]| nodes.iter().map(|&node| Some(graph.settled(node))).collect();
    let (param_shardings, result_shardings) = (settled(&params), settled(&results));
    Ok(Function { body: graph.annotate(body, &scope), param_shardings, result_shardings, ..function.clone() })
}

/// A set of values that must share one sharding, such as a loop's result and its regions' arguments.
type Node = usize;

struct Graph<'a> {
    common: &'a CommonMesh,
    report: &'a mut ShardingReport,
    nodes: Vec<Vec<DimSharding>>,
    links: Vec<Link>,
}

struct Link {
    ends: Vec<(Node, Mapping)>,
    /// The positions in `ends` of the results. Explicit axes spread only forwards, to those.
    made: std::ops::Range<usize>,
    sizes: Vec<usize>,
    /// Whether the link waits until the other ops agree. Products and reductions do, since they can choose between
    /// factors.
    is_late: bool,
}

/// The node of each value of a body, and the scopes of each instruction's regions.
struct Scope {
    nodes: Vec<Node>,
    regions: Vec<Vec<Scope>>,
}

impl Scope {
    fn of(&self, values: &[Value]) -> Vec<Node> {
        values.iter().map(|value| self.nodes[value.index()]).collect()
    }

    fn bind(&mut self, values: &[Value], nodes: &[Node]) {
        values.iter().zip(nodes).for_each(|(value, &node)| self.nodes[value.index()] = node);
    }
}

impl Graph<'_> {
    fn node(
        &mut self,
        ty: &Type,
        said: Option<&TensorSharding>,
        op: &'static str,
        location: &Location,
    ) -> Node {
        if let Some((sharding, tensor)) = said.zip(ty.as_tensor())
            && let Err(why) = sharding.shard_shape(&tensor.shape)
        {
            self.report.fall_back(op, tensor, location, format!("{why}, so it is split into fewer parts"));
        }
        let open = || vec![DimSharding { axes: Dims::new(), open: true }; ty.rank()];
        self.nodes.push(said.map_or_else(open, |sharding| self.common.adopt(sharding, ty).dims));
        self.nodes.len() - 1
    }

    /// Links two nodes for each of `values`, dimension by dimension.
    fn tie(&mut self, body: &Body, values: &[Value], ours: &[Node], theirs: &[Node]) {
        for ((&value, &a), &b) in values.iter().zip(ours).zip(theirs) {
            let Some(ty) = body.ty(value).as_tensor() else { continue };
            let same: Mapping = (0..ty.rank()).map(Some).collect();
            let ends = vec![(a, same.clone()), (b, same)];
            self.links.push(Link { ends, made: 1..2, sizes: ty.shape.to_vec(), is_late: false });
        }
    }

    fn add_body(&mut self, body: &Body, params: &[Node]) -> Scope {
        let mut scope = Scope { nodes: vec![0; body.value_count()], regions: Vec::new() };
        scope.bind(&body.params, params);
        for inst in &body.insts {
            let (operands, mut inner) = (scope.of(&inst.operands), Vec::new());
            let nodes = |graph: &mut Self, values: &[Value], said: &[TensorSharding]| -> Vec<Node> {
                let node = |(index, &value)| {
                    graph.node(body.ty(value), said.get(index), inst.op.name(), &inst.location)
                };
                values.iter().enumerate().map(node).collect()
            };
            let said = match &inst.op {
                Op::ShardingConstraint(sharding) | Op::Reshard(sharding) => vec![sharding.clone()],
                // Each use can slice a constant or an iota for free, so these must not tie their uses together.
                Op::Constant(_) | Op::Iota { .. } => vec![self.common.replicated(body.ty(inst.result()))],
                Op::Manual(manual) => {
                    let [inputs, outputs] = self.common.boundary(body, inst, manual);
                    let wanted = nodes(self, &inst.operands, &inputs);
                    self.tie(body, &inst.operands, &operands, &wanted);
                    outputs
                }
                _ => inst.shardings.as_deref().unwrap_or_default().to_vec(),
            };
            let results = nodes(self, &inst.results, &said);
            scope.bind(&inst.results, &results);
            if matches!(inst.op, Op::While | Op::If | Op::Case) {
                let carry = if inst.op == Op::While { &results[..] } else { &[] };
                self.tie(body, &inst.operands, &operands, carry);
                for (index, region) in inst.regions.iter().enumerate() {
                    let added = self.add_body(&region.body, &[carry, &scope.of(&region.captures)].concat());
                    if inst.op != Op::While || index == 1 {
                        self.tie(body, &inst.results, &added.of(&region.body.results), &results);
                    }
                    inner.push(added);
                }
            } else {
                let factors = Factors::over_devices(body, inst);
                let (made, is_late) = (0..results.len(), factors.combiner.is_some());
                let mappings = factors.results.into_iter().chain(factors.operands);
                let ends = results.into_iter().chain(operands).zip(mappings).collect();
                self.links.push(Link { ends, made, sizes: factors.sizes, is_late });
            }
            scope.regions.push(inner);
        }
        scope
    }

    fn solve(&mut self) {
        let links = std::mem::take(&mut self.links);
        for with_late in [false, true] {
            let chosen = links.iter().filter(|link| with_late || !link.is_late);
            while chosen.clone().chain(chosen.clone().rev()).filter(|link| self.propagate(link)).count() > 0 {
            }
        }
    }

    /// Extends each open dimension towards the longest list of axes that its factor has in the link. Returns whether
    /// any dimension changed.
    fn propagate(&mut self, link: &Link) -> bool {
        let (mesh, mut changed) = (&self.common.mesh, false);
        for (factor, size) in link.sizes.iter().enumerate() {
            let dimension = |(node, mapping): &(Node, Mapping)| {
                Some((*node, mapping.iter().position(|&it| it == Some(factor))?))
            };
            let mut most = Dims::new();
            for (node, dim) in link.ends.iter().filter_map(dimension) {
                if self.nodes[node][dim].axes.starts_with(&most) {
                    most.clone_from(&self.nodes[node][dim].axes);
                }
            }
            for (end, place) in link.ends.iter().enumerate() {
                let Some((node, dim)) = dimension(place) else { continue };
                let dims = &mut self.nodes[node];
                while dims[dim].open
                    && let Some(&[next, ..]) = most.strip_prefix(&dims[dim].axes[..])
                    && (link.made.contains(&end) || !mesh.explicit.contains(&next))
                    && dims.iter().all(|other| !other.axes.contains(&next))
                    && size.is_multiple_of(mesh.parts(&most[..=dims[dim].axes.len()]))
                {
                    dims[dim].axes.push(next);
                    changed = true;
                }
            }
        }
        changed
    }

    fn settled(&self, node: Node) -> TensorSharding {
        TensorSharding::closed(&self.common.mesh, self.nodes[node].iter().map(|dim| dim.axes.clone()))
    }

    /// Writes the shardings onto the ops. An op whose results are all replicated gets none, and Shardy's own ops hold
    /// theirs as a field.
    fn annotate(&self, body: &Body, scope: &Scope) -> Arc<Body> {
        let mut body = body.clone();
        for (inst, inner) in body.insts.iter_mut().zip(&scope.regions) {
            let shardings: Arc<[TensorSharding]> =
                scope.of(&inst.results).into_iter().map(|node| self.settled(node)).collect();
            let is_split = shardings.iter().any(|sharding| sharding.axes().next().is_some());
            inst.shardings = match &mut inst.op {
                Op::ShardingConstraint(own) | Op::Reshard(own) => {
                    *own = shardings[0].clone();
                    None
                }
                _ => is_split.then_some(shardings),
            };
            for (region, scope) in inst.regions.iter_mut().zip(inner) {
                region.body = self.annotate(&region.body, scope);
            }
        }
        body.into()
    }
}
