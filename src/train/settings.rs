//! The recipe of a run: with the data and the first weights, all that decides its result.

use std::fmt::Debug;
use std::ops::RangeBounds;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::gradient::{BoxLoss, Loss};
use crate::graph::Op;
use crate::{Model, Result};

/// With more updates than this, [`Method::Auto`] is SGD.
const MOST_AUTO_ADAMW_UPDATES: usize = 10_000;
const WARMUP_EPOCHS: usize = 3;
const LEAST_WARMUP_STEPS: usize = 100;

/// The optimizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// AdamW for up to 10,000 updates, and SGD for more.
    Auto,
    Sgd,
    AdamW,
}

/// What makes an epoch the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Best {
    /// The highest mAP50-95.
    Map,
    /// The lowest validation loss, as in the GDFC-YOLO paper.
    Loss,
}

/// Names and defaults are Ultralytics', where it has the setting. A step is one batch. What is `None` is chosen to
/// suit the model, the set and the optimizer, and what is given holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub epochs: usize,
    /// Stop after this many epochs without a new best. 0 never does.
    pub patience: usize,
    pub batch: usize,
    /// Gradients add up over about this many photos before an update.
    pub nbs: usize,
    pub optimizer: Method,
    /// 0.01 for SGD, and 0.01 / (4 + classes) for AdamW.
    pub lr0: Option<f64>,
    /// The last step's learning rate, as a share of `lr0`.
    pub lrf: f64,
    pub cos_lr: bool,
    /// 0.937 for SGD. For AdamW it is the first beta, 0.9.
    pub momentum: Option<f64>,
    /// For an update of `nbs` photos, and in proportion for one of another size.
    pub weight_decay: f64,
    /// Without either, the warm-up takes 3 epochs, and at least 100 steps.
    pub warmup_epochs: Option<f64>,
    pub warmup_steps: Option<usize>,
    /// Where SGD's momentum starts: 0.8.
    pub warmup_momentum: Option<f64>,
    /// Where the biases' learning rate starts: 0.1 for SGD, and 0 for AdamW.
    pub warmup_bias_lr: Option<f64>,
    /// The largest L2 norm of all gradients together.
    pub clip: f64,
    pub ema_decay: f64,
    /// The average's decay is `ema_decay * (1 - exp(-updates / ema_ramp))`.
    pub ema_ramp: f64,
    /// Numbers of layers that stay as they are.
    pub freeze: Vec<usize>,
    pub seed: u64,
    /// See [`LearnerOptions::amp`](crate::gradient::LearnerOptions::amp).
    pub amp: bool,
    /// PIoUv2 for GDFC-YOLO, and CIoU for the others.
    pub box_loss: Option<BoxLoss>,
    /// PIoUv2's lambda: 1.3.
    pub piou_lambda: Option<f64>,
    /// The gains of the loss's box, class and distribution terms.
    pub r#box: f64,
    pub cls: f64,
    pub dfl: f64,
    /// How far hue may turn, and by what share saturation and value may change.
    pub hsv_h: f64,
    pub hsv_s: f64,
    pub hsv_v: f64,
    /// By what share of the input a picture may move, and grow or shrink.
    pub translate: f64,
    pub scale: f64,
    /// The chances of each flip, and of a mosaic of four photos.
    pub fliplr: f64,
    pub flipud: f64,
    pub mosaic: f64,
    /// So many last epochs have no mosaics.
    pub close_mosaic: usize,
    /// The share of the training photos to use, spread evenly over the split.
    pub fraction: f64,
    /// Validate after every so many epochs, and after the last.
    pub val_period: usize,
    pub best: Best,
}

impl Default for Settings {
    fn default() -> Self {
        let [r#box, cls, dfl] = Loss::default().gains.map(f64::from);
        Self {
            epochs: 100,
            patience: 100,
            batch: 16,
            nbs: 64,
            optimizer: Method::Auto,
            lr0: None,
            lrf: 0.01,
            cos_lr: false,
            momentum: None,
            weight_decay: 0.0005,
            warmup_epochs: None,
            warmup_steps: None,
            warmup_momentum: None,
            warmup_bias_lr: None,
            clip: 10.0,
            ema_decay: 0.9999,
            ema_ramp: 2000.0,
            freeze: Vec::new(),
            seed: 0,
            amp: true,
            box_loss: None,
            piou_lambda: None,
            r#box,
            cls,
            dfl,
            hsv_h: 0.015,
            hsv_s: 0.7,
            hsv_v: 0.4,
            translate: 0.1,
            scale: 0.5,
            fliplr: 0.5,
            flipud: 0.0,
            mosaic: 1.0,
            close_mosaic: 10,
            fraction: 1.0,
            val_period: 1,
            best: Best::Map,
        }
    }
}

/// Each given value must lie in the range, which `words` describe.
fn bound<T: PartialOrd + Debug>(range: impl RangeBounds<T>, words: &str, values: &[(&str, Option<T>)]) -> Result<()> {
    for (name, value) in values.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        require!(range.contains(value), "{name} is {words}, not {value:?}");
    }
    Ok(())
}

impl Settings {
    pub const MAX_COUNT: usize = 1_000_000;

    /// Names the first setting that is out of range.
    pub fn check(&self) -> Result<()> {
        macro_rules! named {
            ($($field:ident),+) => {
                &[$((stringify!($field).trim_start_matches("r#"), Option::from(self.$field))),+]
            };
        }
        crate::backend::check_batch(self.batch)?;
        let most = Self::MAX_COUNT;
        bound::<usize>(1..=most, "1 to a million", named!(epochs, nbs, val_period))?;
        bound::<usize>(0..=most, "0 to a million", named!(patience, close_mosaic))?;
        bound::<f64>(0.0..=1.0, "0 to 1", named!(lrf, hsv_h, hsv_s, hsv_v, translate, fliplr, flipud, mosaic))?;
        bound::<f64>(0.0..1.0, "at least 0 and under 1", named!(momentum, warmup_momentum, ema_decay, scale))?;
        bound::<f64>(f64::MIN_POSITIVE..=1.0, "over 0 and at most 1", named!(fraction))?;
        let (least, most) = (f64::from(f32::MIN_POSITIVE), most as f64);
        bound::<f64>(least..=most, "over 0 and at most a million", named!(lr0, clip, piou_lambda))?;
        let amounts = named!(weight_decay, warmup_epochs, warmup_bias_lr, ema_ramp, r#box, cls, dfl);
        bound::<f64>(0.0..=most, "0 to a million", amounts)
    }

    /// With every choice made, for this model and so many training photos.
    pub fn resolved(&self, model: &Model, photos: usize) -> Result<Self> {
        self.check()?;
        let graph = model.graph(model.image_size());
        let layers = 1 + super::start::head_number(&graph);
        for &layer in &self.freeze {
            require!(
                layer < layers,
                "cannot freeze layer {layer}: {} has layers 0 to {}",
                model.architecture(),
                layers - 1
            );
        }
        require!((0..layers).any(|layer| !self.freeze.contains(&layer)), "with every layer frozen, nothing learns");

        let is_long = photos.div_ceil(self.batch.max(self.nbs)) * self.epochs > MOST_AUTO_ADAMW_UPDATES;
        let is_sgd = self.optimizer == Method::Sgd || (self.optimizer == Method::Auto && is_long);
        require!(is_sgd || self.warmup_momentum.is_none(), "warmup_momentum is SGD's, and the optimizer is AdamW");
        let [lr0, momentum, bias_lr] =
            if is_sgd { [0.01, 0.937, 0.1] } else { [0.01 / (4 + model.names().len()) as f64, 0.9, 0.0] };

        let steps = photos.div_ceil(self.batch);
        let by_epochs = self.warmup_epochs.map(|epochs| (epochs * steps as f64).round() as usize);
        let agree = by_epochs.zip(self.warmup_steps).is_none_or(|(one, other)| one == other);
        require!(agree, "give warmup_epochs or warmup_steps, not both");
        let usual_warmup = (WARMUP_EPOCHS * steps).max(LEAST_WARMUP_STEPS);

        let is_gdfc = graph.nodes().iter().any(|node| matches!(node.op, Op::DynamicConv(_) | Op::DySample(_)));
        let box_loss = self.box_loss.unwrap_or(if is_gdfc { BoxLoss::Piou2 } else { BoxLoss::Ciou });
        let has_lambda = box_loss == BoxLoss::Piou2;
        require!(has_lambda || self.piou_lambda.is_none(), "piou_lambda needs the box loss piou2");
        Ok(Self {
            optimizer: if is_sgd { Method::Sgd } else { Method::AdamW },
            lr0: self.lr0.or(Some(lr0)),
            momentum: self.momentum.or(Some(momentum)),
            warmup_steps: self.warmup_steps.or(by_epochs).or(Some(usual_warmup)),
            warmup_momentum: self.warmup_momentum.or(is_sgd.then_some(0.8)),
            warmup_bias_lr: self.warmup_bias_lr.or(Some(bias_lr)),
            box_loss: Some(box_loss),
            piou_lambda: self.piou_lambda.or(has_lambda.then_some(1.3)),
            ..self.clone()
        })
    }

    pub fn loss(&self) -> Loss {
        let usual = Loss::default();
        Loss {
            boxes: self.box_loss.unwrap_or(usual.boxes),
            focus: self.piou_lambda.map_or(usual.focus, |lambda| lambda as f32),
            gains: [self.r#box, self.cls, self.dfl].map(|gain| gain as f32),
        }
    }
}
