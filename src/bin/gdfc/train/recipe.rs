//! [`Settings`] as options. Each is optional, so that a resumed run can tell what was given from what was not.

use anyhow::{Result, ensure};
use clap::{Arg, Args};
use gdfc::gradient::BoxLoss;
use gdfc::train::{Best, Method, Settings};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::options::WrongUsage;

const OPTIMIZER: &str = "Optimizer";
const LOSS: &str = "Loss";
const AUGMENTATION: &str = "Augmentation";
/// Far more than any model has.
const MOST_LAYERS: usize = 1000;

#[derive(Args, Clone, Serialize)]
#[command(mut_args = with_default)]
pub struct Recipe {
    /// Passes over the training photos. With --resume, it may be changed
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// Stop after this many epochs without a new best; 0 never does. With --resume, it may be changed
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
    /// Photos a step
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Decides the first weights, the order of photos and their augmentation
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Mixed precision. On a CPU, BF16 products if it has them; a GPU always uses FP16
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = word::<bool>)]
    amp: Option<bool>,
    /// Keep the first N layers as they are, or a list of them such as 0,1,5 or 5,
    #[arg(long, value_name = "LAYERS", value_parser = layers)]
    freeze: Option<Layers>,
    /// Train on this share of the photos
    #[arg(long, value_name = "SHARE", value_parser = finite)]
    fraction: Option<f64>,
    /// Validate after every N epochs, and after the last
    #[arg(long, value_name = "N")]
    val_period: Option<usize>,
    /// What picks best.safetensors: map for mAP50-95, or loss for the validation loss
    #[arg(long, value_name = "RULE", value_parser = word::<Best>)]
    best: Option<Best>,

    /// sgd, adamw, or auto: AdamW for up to 10,000 updates, else SGD
    #[arg(long, value_name = "NAME", value_parser = word::<Method>, help_heading = OPTIMIZER)]
    optimizer: Option<Method>,
    /// Add up gradients over about N photos before each update
    #[arg(long, value_name = "N", help_heading = OPTIMIZER)]
    nbs: Option<usize>,
    /// The first learning rate [default: 0.01 for SGD, 0.01 / (4 + classes) for AdamW]
    #[arg(long, value_name = "RATE", value_parser = finite, help_heading = OPTIMIZER)]
    lr0: Option<f64>,
    /// The last learning rate, as a share of the first
    #[arg(long, value_name = "SHARE", value_parser = finite, help_heading = OPTIMIZER)]
    lrf: Option<f64>,
    /// Let the rate fall along a cosine, not a line
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = word::<bool>)]
    #[arg(help_heading = OPTIMIZER)]
    cos_lr: Option<bool>,
    /// SGD's momentum, or AdamW's first beta [default: 0.937, or 0.9]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = OPTIMIZER)]
    momentum: Option<f64>,
    /// On weights of two or more dimensions, for an update of --nbs photos
    #[arg(long, value_name = "X", value_parser = finite, help_heading = OPTIMIZER)]
    weight_decay: Option<f64>,
    /// The warm-up's length [default: 3, and at least 100 steps]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = OPTIMIZER)]
    warmup_epochs: Option<f64>,
    /// The same, in steps
    #[arg(long, value_name = "N", conflicts_with = "warmup_epochs", help_heading = OPTIMIZER)]
    warmup_steps: Option<usize>,
    /// Where SGD's momentum starts [default: 0.8]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = OPTIMIZER)]
    warmup_momentum: Option<f64>,
    /// Where the biases' learning rate starts [default: 0.1 for SGD, 0 for AdamW]
    #[arg(long, value_name = "RATE", value_parser = finite, help_heading = OPTIMIZER)]
    warmup_bias_lr: Option<f64>,
    /// Shrink the gradients to this L2 norm
    #[arg(long, value_name = "NORM", value_parser = finite, help_heading = OPTIMIZER)]
    clip: Option<f64>,
    /// The share of itself that the weights' average keeps at an update
    #[arg(long, value_name = "SHARE", value_parser = finite, help_heading = OPTIMIZER)]
    ema_decay: Option<f64>,
    /// That share rises from 0 over about this many updates
    #[arg(long, value_name = "N", value_parser = finite, help_heading = OPTIMIZER)]
    ema_ramp: Option<f64>,

    /// piou2, piou, ciou, giou, diou, eiou or siou [default: piou2 for GDFC-YOLO, else ciou]
    #[arg(long, value_name = "NAME", value_parser = word::<BoxLoss>, help_heading = LOSS)]
    box_loss: Option<BoxLoss>,
    /// PIoUv2's lambda [default: 1.3]
    #[arg(long, value_name = "X", value_parser = finite, help_heading = LOSS)]
    piou_lambda: Option<f64>,
    /// The box term's gain
    #[arg(long, value_name = "GAIN", value_parser = finite, help_heading = LOSS)]
    r#box: Option<f64>,
    /// The class term's gain
    #[arg(long, value_name = "GAIN", value_parser = finite, help_heading = LOSS)]
    cls: Option<f64>,
    /// The distribution term's gain
    #[arg(long, value_name = "GAIN", value_parser = finite, help_heading = LOSS)]
    dfl: Option<f64>,

    /// The chance of a mosaic of four photos
    #[arg(long, value_name = "CHANCE", value_parser = finite, help_heading = AUGMENTATION)]
    mosaic: Option<f64>,
    /// No mosaics in the last N epochs
    #[arg(long, value_name = "N", help_heading = AUGMENTATION)]
    close_mosaic: Option<usize>,
    /// Grow or shrink by up to this share
    #[arg(long, value_name = "SHARE", value_parser = finite, help_heading = AUGMENTATION)]
    scale: Option<f64>,
    /// Move by up to this share of the input
    #[arg(long, value_name = "SHARE", value_parser = finite, help_heading = AUGMENTATION)]
    translate: Option<f64>,
    /// The chance of a flip from left to right
    #[arg(long, value_name = "CHANCE", value_parser = finite, help_heading = AUGMENTATION)]
    fliplr: Option<f64>,
    /// The chance of a flip from top to bottom
    #[arg(long, value_name = "CHANCE", value_parser = finite, help_heading = AUGMENTATION)]
    flipud: Option<f64>,
    /// Turn the hue by up to this share of its circle
    #[arg(long, value_name = "SHARE", value_parser = finite, help_heading = AUGMENTATION)]
    hsv_h: Option<f64>,
    /// Change the saturation by up to this share
    #[arg(long, value_name = "SHARE", value_parser = finite, help_heading = AUGMENTATION)]
    hsv_s: Option<f64>,
    /// Change the brightness by up to this share
    #[arg(long, value_name = "SHARE", value_parser = finite, help_heading = AUGMENTATION)]
    hsv_v: Option<f64>,
}

#[derive(Clone, Serialize)]
struct Layers(Vec<usize>);

fn layers(text: &str) -> Result<Layers> {
    let numbers = text.split_terminator(',').map(|number| number.trim().parse());
    let numbers: std::collections::BTreeSet<usize> = numbers.collect::<Result<_, _>>()?;
    ensure!(numbers.last().is_some_and(|&last| last <= MOST_LAYERS), "no model has such a layer");
    Ok(Layers(match numbers.first() {
        Some(&count) if !text.contains(',') => (0..count).collect(),
        _ => numbers.into_iter().collect(),
    }))
}

/// JSON would turn any other number into one that was not given.
pub fn finite(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number.is_finite(), "it is not a finite number");
    Ok(number)
}

/// In any case, as Ultralytics writes `AdamW` and `True`.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    let text = text.to_lowercase();
    serde_json::from_value(text.parse().map_or(Value::String(text), Value::Bool))
}

/// The fields that are set, by name.
fn fields(of: &impl Serialize) -> Map<String, Value> {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(of) else { unreachable!("it is a plain struct") };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Adds the library's default to an option's help.
fn with_default(option: Arg) -> Arg {
    match (fields(&Settings::default()).get(option.get_id().as_str()), option.get_help()) {
        (Some(default), Some(help)) if !default.is_array() => {
            let help = format!("{help} [default: {}]", plain(default));
            option.help(help)
        }
        _ => option,
    }
}

impl Recipe {
    /// `base` with what was given in its place. What is given takes effect, or is refused.
    pub fn over(&self, base: &Settings) -> Result<Settings> {
        let mut settings = self.merged(base)?;
        if self.mosaic.is_some_and(|chance| chance > 0.0) && settings.close_mosaic >= settings.epochs {
            let refusal = "--close-mosaic leaves no epoch for --mosaic: make it less than --epochs";
            ensure!(self.close_mosaic.is_none(), WrongUsage(refusal.into()));
            settings.close_mosaic = 0;
        }
        let has_no_warmup = settings.warmup_epochs == Some(0.0) || matches!(settings.warmup_steps, Some(0 | 1));
        let idle = WrongUsage("--warmup-momentum and --warmup-bias-lr have no effect without a warm-up".into());
        ensure!(!has_no_warmup || self.warmup_momentum.or(self.warmup_bias_lr).is_none(), idle);
        Ok(settings)
    }

    fn merged(&self, base: &Settings) -> Result<Settings> {
        let mut merged = fields(base);
        merged.extend(fields(self));
        let settings: Settings = serde_json::from_value(merged.into())?;
        settings.check().map_err(|error| WrongUsage(error.to_string()))?;
        Ok(settings)
    }

    /// A resumed run keeps its settings, apart from its length.
    pub fn resuming(&self, saved: &Settings) -> Result<Settings> {
        let optimizer = self.optimizer.filter(|&method| method != Method::Auto);
        let (given, own) = (Self { optimizer, ..self.clone() }, fields(saved));
        for (name, value) in fields(&Self { epochs: None, patience: None, ..given.clone() }) {
            let had = own.get(&name).map_or("none".into(), plain);
            let conflict = || contradiction(&name.replace('_', "-"), plain(&value), had);
            ensure!(own.get(&name) == Some(&value), conflict());
        }
        given.merged(saved)
    }
}

pub fn contradiction(option: &str, given: impl std::fmt::Display, had: impl std::fmt::Display) -> WrongUsage {
    WrongUsage(format!("--{option} {given} contradicts the run being resumed, which has {had}"))
}
