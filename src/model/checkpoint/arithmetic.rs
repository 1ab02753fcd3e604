//! Holds a checkpoint's modules against our graph. Equal tensors are not enough: strides, activations, shortcuts and
//! wiring have none.

use std::collections::BTreeMap;

use super::modules::Module;
use super::pickle::Object;
use super::refuse;
use crate::graph::{BATCH_NORM_EPSILON, Conv, Graph, Op, block_of};
use crate::weights::Weights;
use crate::{Architecture, Result};

/// Smaller ones would be lost in rounding when they are moved into the variance.
const MIN_EPSILON: f64 = 1e-6;

/// Adds to each batch norm's variance what its epsilon has over ours, which keeps their sum.
pub fn adopt_epsilons(modules: &[Module], weights: &mut Weights) -> Result<()> {
    for Module { path, attributes, .. } in modules.iter().filter(|module| module.class == "BatchNorm2d") {
        let epsilon = attributes.get("eps").and_then(Object::number);
        let Some(epsilon) = epsilon.filter(|epsilon| (MIN_EPSILON..=1.0).contains(epsilon)) else {
            refuse!("{path} has no epsilon between {MIN_EPSILON} and 1");
        };
        if let Some(variances) = weights.values_mut(&format!("{path}.running_var")) {
            variances.iter_mut().for_each(|variance| *variance += epsilon as f32 - BATCH_NORM_EPSILON);
        }
    }
    Ok(())
}

/// Early releases of Ultralytics 8.4 build both architectures with no activation after SPPF's first convolution.
pub fn has_linear_sppf(modules: &[Module]) -> bool {
    modules.iter().any(|module| module.path == "model.9.cv1.act" && module.class == "Identity")
}

/// Fails with every difference at once.
pub fn check(modules: &[Module], architecture: Architecture, graph: &Graph) -> Result<()> {
    let mut expected = expected_modules(graph);
    let sources = sources(graph);
    let mut faults = Vec::new();
    for module in modules {
        let Module { path, class, .. } = module;
        match expected.remove(path) {
            Some(wanted) if wanted.class != *class => faults.push(format!("{path} is {class}, not {}", wanted.class)),
            Some(wanted) => faults.extend(wanted.settings.iter().filter_map(|setting| setting.fault(module))),
            None if module.is_leaf && !is_idle(module) => faults.push(format!("{path} is a surplus {class}")),
            None => {}
        }
        if matches!(*class, "Bottleneck" | "PSABlock" | "SPPF") {
            let adds = graph.nodes().iter().any(|node| node.layer == *path && matches!(node.op, Op::Add));
            if module.attributes.get("add").is_some_and(|add| add.number() != Some(0.0)) != adds {
                faults.push(format!("{path} {} a shortcut", if adds { "lacks" } else { "has" }));
            }
        }
        if let Some(wanted) =
            sources.get(path.as_str()).filter(|&wanted| stated_sources(module).as_ref() != Some(wanted))
        {
            faults.push(format!("{path} does not read {}", wanted.join(", ")));
        }
        if is_patched(module) {
            faults.push(format!("{path} has a hook or a `forward` of its own"));
        }
    }
    // A folded batch norm is gone, and its convolution's bias has been checked in its place.
    let missing = expected.iter().filter(|(_, wanted)| wanted.class != "BatchNorm2d");
    faults.extend(missing.map(|(path, wanted)| format!("{path} ({}) is missing", wanted.class)));
    if !faults.is_empty() {
        refuse!("the tensors are {architecture}'s, but the checkpoint computes otherwise:\n  {}", faults.join("\n  "));
    }
    Ok(())
}

struct Expected {
    class: &'static str,
    settings: Vec<Setting>,
}

/// An attribute with the value that it must have.
enum Setting {
    /// Alone, or once for each axis.
    Number(&'static str, f64),
    Text(&'static str, &'static str),
}

impl Setting {
    fn fault(&self, module: &Module) -> Option<String> {
        let (Self::Number(key, _) | Self::Text(key, _)) = *self;
        let found = module.attributes.get(key);
        let (holds, wanted) = match *self {
            Self::Number(_, wanted) => {
                let near = |found: f64| (found - wanted).abs() < 1e-9;
                (found.and_then(numbers).is_some_and(|all| all.into_iter().all(near)), wanted.to_string())
            }
            Self::Text(_, wanted) => (found.and_then(Object::text) == Some(wanted), wanted.into()),
        };
        (!holds).then(|| format!("{}'s {key} is not {wanted}", module.path))
    }
}

/// One number, or a few.
fn numbers(object: Object) -> Option<Vec<f64>> {
    let elements = object.elements(8).filter(|elements| !elements.is_empty()).unwrap_or_else(|| vec![object]);
    elements.into_iter().map(Object::number).collect()
}

/// By path, the module that does each of the graph's ops.
fn expected_modules(graph: &Graph) -> BTreeMap<String, Expected> {
    let number = |key, value: usize| Setting::Number(key, value as f64);
    let window = |size: usize, stride| {
        vec![number("kernel_size", size), number("stride", stride), number("padding", size / 2), number("dilation", 1)]
    };
    let modules = graph.nodes().iter().filter_map(|node| {
        let layer = &node.layer;
        let (child, class, settings) = match node.op {
            Op::Conv(Conv { size, stride, .. }) | Op::Depthwise(Conv { size, stride, .. }) => {
                let mut settings = window(size, stride);
                settings.push(Setting::Text("padding_mode", "zeros"));
                ("", "Conv2d", settings)
            }
            Op::BatchNorm(_) => ("", "BatchNorm2d", Vec::new()),
            Op::Silu => (".act", "SiLU", Vec::new()),
            Op::MaxPool => (".m", "MaxPool2d", window(5, 1)),
            Op::Upsample => ("", "Upsample", vec![number("scale_factor", 2), Setting::Text("mode", "nearest")]),
            // Inside a block, joining is the block's own code and not a module.
            Op::Concat if graph.nodes().iter().filter(|other| block_of(&other.layer) == layer).count() == 1 => {
                ("", "Concat", vec![number("d", 1)])
            }
            Op::Attention(heads) => {
                let scale = Setting::Number("scale", (heads.key_channels as f64).sqrt().recip());
                ("", "Attention", vec![number("num_heads", heads.count), number("key_dim", heads.key_channels), scale])
            }
            Op::Decode { .. } => ("", "Detect", Vec::new()),
            _ => return None,
        };
        Some((format!("{layer}{child}"), Expected { class, settings }))
    });
    modules.collect()
}

/// The graph has no op for it: an absent activation, or the constant table that decoding has built in.
fn is_idle(module: &Module) -> bool {
    module.class == "Identity" || module.path.ends_with(".dfl.conv")
}

/// Folding batch norm and exporting replace `forward` in these classes with one that gives the same result.
fn is_patched(module: &Module) -> bool {
    let hooked = |table| module.attributes.get(table).is_some_and(|hooks| hooks.entries().len() > 0);
    let replaced = module.attributes.get("forward").is_some();
    hooked("_forward_hooks")
        || hooked("_forward_pre_hooks")
        || replaced && !matches!(module.class, "Conv" | "DWConv" | "C2f" | "C3k2")
}

/// For each numbered block after the first, the blocks that it reads, in order.
fn sources(graph: &Graph) -> BTreeMap<&str, Vec<String>> {
    let mut sources = BTreeMap::<_, Vec<String>>::new();
    for node in graph.nodes() {
        let block = block_of(&node.layer);
        for input in node.inputs.iter().map(|&input| graph.node(input)).filter(|input| !matches!(input.op, Op::Input)) {
            let (source, known) = (block_of(&input.layer), sources.entry(block).or_default());
            if source != block && !known.iter().any(|known| known == source) {
                known.push(source.into());
            }
        }
    }
    sources.retain(|_, known| !known.is_empty());
    sources
}

/// What the attribute `f` says of the same. A negative number counts back from the block itself.
fn stated_sources(module: &Module) -> Option<Vec<String>> {
    let own: f64 = module.path.strip_prefix("model.")?.parse().ok()?;
    let sources = numbers(module.attributes.get("f")?)?.into_iter();
    Some(sources.map(|from| format!("model.{}", if from < 0.0 { own + from } else { from })).collect())
}
