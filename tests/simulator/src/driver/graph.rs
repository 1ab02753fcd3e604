//! Graphs of kernels, built node by node. Nodes run in the order in which they were added, and two with no path between
//! them may not touch the same byte if either writes it. Nor may a kernel, until it waits, and those that it overlaps.

use super::handles::{self, Handle};
use super::module::{self, Function};
use super::{Out, call, device, given, invalid, put, stream};
use crate::fault::{Check, Result, refuse, unsupported};
use crate::machine::{Launch, Touched};
use crate::memory::describe;
use crate::settings::SETTINGS;
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraphEdgeData, CUresult};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
struct Node {
    handle: Handle,
    launch: Arc<Launch>,
    /// Its module must still be loaded when it runs.
    function: Handle,
    /// Earlier nodes, each with the kind of its edge.
    parents: Vec<(usize, Order)>,
}

/// How an earlier node stands to a later one. Of several paths the strongest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Unordered,
    /// Only programmatic edges lead from it, so it may run until the later one waits.
    Overlapping,
    Finished,
}

/// For each node, how each earlier one stands to it.
fn orders(nodes: &[Node]) -> Vec<Vec<Order>> {
    let mut orders: Vec<Vec<Order>> = Vec::new();
    for node in nodes {
        let mut own = vec![Order::Unordered; orders.len()];
        for &(parent, edge) in &node.parents {
            own[parent] = own[parent].max(edge);
            for (own, &theirs) in own.iter_mut().zip(&orders[parent]).filter(|(_, theirs)| **theirs != Order::Unordered)
            {
                *own = edge.max(theirs).max(*own);
            }
        }
        orders.push(own);
    }
    orders
}

impl Node {
    fn follow(&mut self, parent: usize, edge: Order) -> Result<()> {
        if self.parents.iter().any(|&(known, _)| known == parent) {
            return invalid("a dependency is listed twice");
        }
        self.parents.push((parent, edge));
        Ok(())
    }
}

#[derive(Default)]
struct Graph(Mutex<Vec<Node>>);

struct ExecutableGraph {
    device: usize,
    /// The lock makes its launches follow each other, as on a card.
    nodes: Mutex<Vec<Node>>,
}

fn position(nodes: &[Node], handle: Handle) -> Result<usize> {
    let found = nodes.iter().position(|node| node.handle == handle);
    found.map_or_else(|| invalid(format!("{handle:#x} is not a node of this graph")), Ok)
}

fn edge_order(edge: Option<&CUgraphEdgeData>, to: &Launch) -> Result<Order> {
    match edge.map_or((0, 0, 0, [0; 5]), |edge| (edge.type_, edge.from_port, edge.to_port, edge.reserved)) {
        (0, 0, 0, [0, 0, 0, 0, 0]) => Ok(Order::Finished),
        (1, 1 | 2, 0, [0, 0, 0, 0, 0]) => match SETTINGS.cards[to.device].architecture {
            90.. => Ok(Order::Overlapping),
            _ => refuse(CUresult::CUDA_ERROR_NOT_SUPPORTED, "a programmatic edge needs compute capability 9.0"),
        },
        (0, 2, 0, [0, 0, 0, 0, 0]) => unsupported("an edge that orders only the starts of two kernels"),
        _ => invalid("an edge's type, ports and reserved bytes do not go together"),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddDependencies_v2(
    graph: Handle,
    from: *const Handle,
    to: *const Handle,
    edges: *const CUgraphEdgeData,
    count: usize,
) -> CUresult {
    call("cuGraphAddDependencies", || {
        if SETTINGS.driver_version < 12030 {
            return refuse(CUresult::CUDA_ERROR_NOT_FOUND, "drivers before 12.3 lack cuGraphAddDependencies_v2");
        }
        let graph = handles::get::<Graph>(graph)?;
        let mut nodes = graph.0.lock().unwrap();
        (0..count).try_for_each(|index| {
            // SAFETY: the caller passes `count` of each, or no edge data.
            let (from, to, edge) =
                unsafe { (*from.add(index), *to.add(index), edges.as_ref().map(|_| &*edges.add(index))) };
            let (parent, child) = (position(&nodes, from)?, position(&nodes, to)?);
            if parent >= child {
                return unsupported("an edge to a node that was not added later");
            }
            let order = edge_order(edge, &nodes[child].launch)?;
            nodes[child].follow(parent, order)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(graph: Out<Handle>, _flags: u32) -> CUresult {
    call("cuGraphCreate", || handles::create(graph, Graph::default()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> CUresult {
    call("cuGraphDestroy", || handles::destroy::<Graph>(graph))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddKernelNode_v2(
    node: Out<Handle>,
    graph: Handle,
    dependencies: *const Handle,
    count: usize,
    request: Option<&CUDA_KERNEL_NODE_PARAMS>,
) -> CUresult {
    call("cuGraphAddKernelNode", || {
        let request = given(request)?;
        // SAFETY: the caller vouches for the arguments.
        let launch = Arc::new(unsafe { module::prepare(request) }?);
        // SAFETY: the caller passes `count` handles.
        let dependencies = if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(dependencies, count) } };
        let (graph, handle) = (handles::get::<Graph>(graph)?, handles::fresh());
        let mut nodes = graph.0.lock().unwrap();
        let mut added = Node { handle, launch, function: request.func.addr(), parents: Vec::new() };
        dependencies.iter().try_for_each(|&parent| added.follow(position(&nodes, parent)?, Order::Finished))?;
        nodes.push(added);
        put(node, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) -> CUresult {
    call("cuGraphInstantiateWithFlags", || {
        let nodes = Mutex::new(handles::get::<Graph>(graph)?.0.lock().unwrap().clone());
        handles::create(executable, ExecutableGraph { device: device::current()?, nodes })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> CUresult {
    call("cuGraphExecDestroy", || handles::destroy::<ExecutableGraph>(executable))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> CUresult {
    call("cuGraphLaunch", || {
        let executable = handles::get::<ExecutableGraph>(executable)?;
        stream::check(stream)?;
        device::check_current(executable.device, "graph")?;
        let nodes = executable.nodes.lock().unwrap();
        let name = |index: usize| format!("node {index} ({})", nodes[index].launch.kernel.name);
        let mut earlier: Vec<Touched> = Vec::new();
        for (index, (node, orders)) in nodes.iter().zip(orders(&nodes)).enumerate() {
            let overlapping = orders.contains(&Order::Overlapping);
            let touched = handles::get::<Function>(node.function).and_then(|_| node.launch.run(overlapping));
            let touched = touched.map_err(|fault| fault.at(format_args!("graph node {index}")))?;
            for (other, order) in orders.into_iter().enumerate() {
                let (exposed, why) = match order {
                    Order::Unordered => (&touched.all, "no path joins them"),
                    Order::Overlapping => (&touched.early, "the second has not yet run griddepcontrol.wait"),
                    Order::Finished => continue,
                };
                if let Some(address) = exposed.conflict(&earlier[other].all) {
                    let (first, second, byte) = (name(other), name(index), describe(address));
                    let detail = format!("{first} and {second} both touch {byte}, one writes, and {why}");
                    return Err(Check::GraphRace.fault(detail));
                }
            }
            earlier.push(touched);
        }
        Ok(())
    })
}
