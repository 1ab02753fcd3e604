//! HiResCAM (Draelos and Carin, 2020): where in a frame a model finds its evidence for a class.
//!
//! The evidence is the sum of the class's logits at the anchors that detect it. A cell's heat is a layer's values there
//! times that sum's gradient by them, added over the channels.

use image::{Rgb, RgbImage};

use crate::error::require;
use crate::frame::letterbox::{Axis, Letterbox};
use crate::frame::plain::network_input;
use crate::gradient::{Differentiator, DifferentiatorOptions};
use crate::graph::{Graph, Shape, block_of};
use crate::{Device, Error, FeatureMap, ImageSize, Model, Photo, Result, Thresholds};

#[derive(Clone, Debug)]
pub struct ExplainOptions {
    pub device: Device,
    /// For the CPU path. `None` takes one a core.
    pub threads: Option<usize>,
    /// `None` takes the model's.
    pub image_size: Option<ImageSize>,
    /// Labels such as `model.16`, whose heat is added up. With none, the maps that the head reads.
    pub layers: Vec<String>,
    /// `None` takes the class with the best score.
    pub class: Option<usize>,
    /// Anchors whose score exceeds this count, and the best one always does.
    pub confidence: f32,
}

impl Default for ExplainOptions {
    fn default() -> Self {
        let confidence = Thresholds::default().confidence;
        Self { device: Device::Auto, threads: None, image_size: None, layers: Vec::new(), class: None, confidence }
    }
}

#[derive(Clone, Debug)]
pub struct HeatMap {
    pub class: usize,
    /// The class's best score.
    pub score: f32,
    /// How many anchors counted.
    pub anchors: usize,
    /// Each layer's name, and its heat over the network's input: one channel, negative where it speaks against the
    /// class.
    pub layers: Vec<(String, FeatureMap)>,
    /// All layers' positive heat over the photo alone, at the network's resolution, with 1 as its largest value.
    pub total: FeatureMap,
}

impl HeatMap {
    pub fn of(model: &Model, photo: &Photo, options: &ExplainOptions) -> Result<Self> {
        let &ExplainOptions { device, threads, image_size, ref layers, class, confidence } = options;
        let (size, classes) = (image_size.unwrap_or(model.image_size()), model.names().len());
        require!(class.is_none_or(|class| class < classes), "the model has classes 0 to {}", classes - 1);
        Thresholds { confidence, ..Thresholds::default() }.check()?;
        let graph = model.graph(size);
        let watched = if layers.is_empty() { read_by_head(&graph) } else { layers.clone() };
        let wanted = DifferentiatorOptions { device, threads, watched, ..DifferentiatorOptions::default() };
        let mut network = Differentiator::new(&graph, model.weights(), &wanted)?;

        // Box logits and class logits take turns, level after level.
        let logits = network.forward(&network_input(photo.frame(), size))?;
        let offered = logits.iter().skip(1).step_by(2).flat_map(|level| level.values.iter().enumerate());
        let offered = offered.map(|(index, &logit)| (index % classes, logit));
        let (class, best) = offered
            .filter(|&(own, _)| class.is_none_or(|class| class == own))
            .max_by(|one, other| one.1.total_cmp(&other.1))
            .expect("a head has anchors");
        let mut seeds: Vec<_> = logits.iter().map(|map| vec![0.0; map.values.len()]).collect();
        let mut anchors = 0;
        for (seeds, level) in seeds.iter_mut().zip(&logits).skip(1).step_by(2) {
            for (seed, &logit) in seeds.iter_mut().zip(&level.values).skip(class).step_by(classes) {
                let counts = logit == best || sigmoid(logit) > confidence;
                (*seed, anchors) = (f32::from(counts), anchors + usize::from(counts));
            }
        }

        let (values, gradients) = (network.watched()?, network.backward(&seeds)?.maps);
        let heats = values.iter().zip(&gradients).map(|(values, gradients)| heat(values, gradients));
        let layers: Vec<_> = wanted.watched.into_iter().zip(heats).collect();
        if let Some((layer, _)) = layers.iter().find(|(_, map)| !map.values.iter().all(|heat| heat.is_finite())) {
            return Err(Error::NotFinite { layer: layer.clone() });
        }
        Ok(Self { class, score: sigmoid(best), anchors, total: total(&layers, photo, size), layers })
    }

    /// Where the heat is greatest, as shares of the photo's width and height. `None` if there is no heat.
    pub fn peak(&self) -> Option<[f32; 2]> {
        let Shape { height, width, .. } = self.total.shape;
        let place = self.total.values.iter().position(|&heat| heat == 1.0)?;
        Some([share(place % width, width), share(place / width, height)])
    }

    /// The photo in dim grey, glowing from red through yellow to white where the heat is.
    pub fn over(&self, photo: &Photo) -> Photo {
        let (width, height, colours) = (photo.width(), photo.height(), photo.rgb().as_chunks::<3>().0);
        Photo::of_pixels(RgbImage::from_fn(width as u32, height as u32, |x, y| {
            let (x, y) = (x as usize, y as usize);
            let heat = sample(&self.total, [share(x, width), share(y, height)]);
            let [red, green, blue] = colours[y * width + x].map(f32::from);
            let (grey, cover) = (0.7 * (0.299 * red + 0.587 * green + 0.114 * blue), 0.8 * heat.sqrt());
            let glow = [1.0, 1.6 * heat - 0.1, 4.0 * heat - 3.0].map(|part| 255.0 * part.clamp(0.0, 1.0));
            Rgb(glow.map(|glow| (grey + cover * (glow - grey)) as u8))
        }))
    }
}

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// How far along so many cells the middle of this one lies.
fn share(index: usize, length: usize) -> f32 {
    (index as f32 + 0.5) / length as f32
}

/// The outermost label of each map that enters the last block.
fn read_by_head(graph: &Graph) -> Vec<String> {
    let head = block_of(&graph.nodes().last().expect("a graph has an input").layer);
    let inputs = graph.nodes().iter().filter(|node| block_of(&node.layer) == head).flat_map(|node| &node.inputs);
    let outside = inputs.filter(|&&input| block_of(&graph.node(input).layer) != head);
    let label = |input| graph.labels().iter().rfind(|(_, value)| value == input).map(|(name, _)| name.clone());
    std::collections::BTreeSet::from_iter(outside).into_iter().flat_map(label).collect()
}

fn heat(values: &FeatureMap, gradients: &FeatureMap) -> FeatureMap {
    let channels = values.shape.channels;
    let cells = values.values.chunks(channels).zip(gradients.values.chunks(channels));
    let sums = cells.map(|(values, gradients)| values.iter().zip(gradients).map(|(a, b)| a * b).sum());
    FeatureMap { shape: Shape { channels: 1, ..values.shape }, values: sums.collect() }
}

fn total(layers: &[(String, FeatureMap)], photo: &Photo, size: ImageSize) -> FeatureMap {
    let mut letterbox = Letterbox::default();
    letterbox.fit(photo.width(), photo.height(), size);
    let Letterbox { rows, columns } = &letterbox;
    let shares = |axis: &Axis, length| Vec::from_iter((0..axis.taps.len()).map(|at| share(axis.margin + at, length)));
    let (down, across) = (shares(rows, size.height()), shares(columns, size.width()));
    let heat = |place| layers.iter().map(|(_, map)| sample(map, place)).sum::<f32>().max(0.0);
    let mut values: Vec<_> = down.iter().flat_map(|&y| across.iter().map(move |&x| heat([x, y]))).collect();
    let largest = values.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    values.iter_mut().for_each(|heat| *heat /= largest);
    FeatureMap { shape: Shape { height: down.len(), width: across.len(), channels: 1 }, values }
}

/// Bilinearly, at shares of the map's width and height.
fn sample(map: &FeatureMap, place: [f32; 2]) -> f32 {
    let sides = [map.shape.width, map.shape.height];
    let [(columns, across), (rows, down)] = [0, 1].map(|axis| {
        let position = (place[axis] * sides[axis] as f32 - 0.5).max(0.0);
        ([0, 1].map(|next| (position as usize + next).min(sides[axis] - 1)), position.fract())
    });
    let blend = |[first, second]: [f32; 2], share: f32| first + share * (second - first);
    blend(rows.map(|row| blend(columns.map(|column| map.values[row * sides[0] + column]), across)), down)
}
