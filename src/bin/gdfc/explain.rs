//! `gdfc explain`: a heat map of where a model finds its evidence.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use gdfc::explain::{ExplainOptions, HeatMap};
use gdfc::{ImageSize, Model, Photo, Thresholds};
use serde_json::json;

use crate::files::{ReportOptions, create_folder, ensure_free, is_same_file, write_atomically};
use crate::options::{DeviceOptions, TrainedOptions, WrongUsage};
use crate::terminal::{self, printable};

/// Draw a HiResCAM heat map of where a model finds a class in a photo
#[derive(Args)]
#[command(after_help = "Examples:\n  gdfc explain leaf.jpg --out heat/\n  \
                        gdfc explain leaf.jpg --class Beans_Rust --layer 10 --out heat/")]
pub struct Explain {
    /// A JPEG, PNG, WebP, TIFF or BMP photo
    photo: PathBuf,

    #[command(flatten)]
    model: TrainedOptions,

    /// A class's name or number [default: the one with the best score]
    #[arg(long)]
    class: Option<String>,

    /// A layer as gdfc info lists it, such as 16 or model.16.cv1. The heat of several is added [default: the neck's
    /// three outputs]
    #[arg(long, value_delimiter = ',')]
    layer: Vec<String>,

    /// Explain the anchors whose score exceeds this, or else the best one
    #[arg(long, default_value_t = Thresholds::default().confidence)]
    conf: f32,

    #[command(flatten)]
    device: DeviceOptions,

    /// Print JSON, with each layer's heat as numbers
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    report: ReportOptions,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        let thresholds = Thresholds { confidence: self.conf, ..Thresholds::default() };
        thresholds.check().map_err(|error| WrongUsage(error.to_string()))?;
        let model = self.model.load()?;
        let size = self.model.imgsz.unwrap_or(model.image_size());
        let options = ExplainOptions {
            class: self.class.as_deref().map(|class| find_class(class, model.names())).transpose()?,
            layers: find_layers(&self.layer, &model, size)?,
            device: self.device.resolve()?,
            threads: self.device.threads,
            image_size: Some(size),
            confidence: self.conf,
        };
        let photo = Photo::open(&self.photo)?;
        self.report.out.as_deref().map(create_folder).transpose()?;
        let map = HeatMap::of(&model, &photo, &options)?;

        let picture = self.report.out.as_ref().map(|folder| {
            let mut name = self.photo.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-class-{}.jpg", map.class));
            folder.join(name)
        });
        match &picture {
            Some(path) => {
                let refusal = format!("{} is the photo being read: choose another --out", path.display());
                ensure!(!is_same_file(path, &self.photo), WrongUsage(refusal));
                ensure_free(path, self.report.overwrite)?;
                write_atomically(path, &map.over(&photo).to_jpeg()?, self.report.overwrite)?;
                terminal::note(format_args!("saved as {}", path.display()));
            }
            None if self.json => {}
            None => terminal::note("add --out DIR to save the picture"),
        }

        let name = &model.names()[map.class];
        let peak = map.peak().map(|[x, y]| [x * photo.width() as f32, y * photo.height() as f32]);
        if self.json {
            let layers = map.layers.iter().map(
                |(name, heat)| json!({"name": name, "heat": Vec::from_iter(heat.values.chunks(heat.shape.width))}),
            );
            return terminal::print(terminal::compact_json(&json!({
                "image": self.photo.to_string_lossy(),
                "imgsz": [size.height(), size.width()],
                "class": map.class,
                "name": name,
                "score": map.score,
                "anchors": map.anchors,
                "peak": peak,
                "picture": picture.as_ref().map(|path| path.to_string_lossy()),
                "layers": Vec::from_iter(layers),
            }))?);
        }
        let layers = Vec::from_iter(map.layers.iter().map(|(name, _)| name.as_str())).join(", ");
        let place = peak.map_or("adds nothing to it".into(), |[x, y]| format!("peaks at x {x:.0}, y {y:.0}"));
        let (score, anchors) = (map.score, map.anchors);
        terminal::print(printable(&format!("{name} {score:.2}, anchors: {anchors}; the heat of {layers} {place}")))
    }
}

/// A name comes before a number, as a class may be named `2`.
fn find_class(given: &str, names: &[String]) -> Result<usize, WrongUsage> {
    let found = names.iter().position(|name| name == given).or(given.parse().ok().filter(|&class| class < names.len()));
    found.ok_or_else(|| WrongUsage(format!("the model has no class {given:?}: gdfc info lists its {}", names.len())))
}

fn find_layers(given: &[String], model: &Model, size: ImageSize) -> Result<Vec<String>, WrongUsage> {
    let graph = model.graph(size);
    let labels = || graph.labels().iter().map(|(label, _)| label.as_str());
    let mut layers = Vec::<String>::new();
    for name in given {
        let found = labels().find(|&label| label == name || label.strip_prefix("model.") == Some(name));
        let found = found.ok_or_else(|| {
            let blocks = labels().filter_map(|label| label.strip_prefix("model.")).filter(|rest| !rest.contains('.'));
            let blocks = Vec::from_iter(blocks).join(", ");
            WrongUsage(format!("no layer {name:?} has a map of its own: take {blocks}, or a part of one such as 2.cv1"))
        })?;
        if !layers.iter().any(|layer| layer == found) {
            layers.push(found.into());
        }
    }
    Ok(layers)
}
