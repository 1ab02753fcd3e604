//! The papers' tables, as lists of what to train.

use anyhow::Result;
use clap::ValueEnum;
use gdfc::gradient::BoxLoss::{self, Ciou, Diou, Eiou, Giou, Piou2, Siou};
use gdfc::{Architecture, ImageSize};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Study {
    /// GDFC-YOLO against YOLO11
    GdfcYolo,
    /// PYOLO against YOLOv8
    Pyolo,
    /// GDFC, DF-Neck and PIoUv2 in every combination (GDFC-YOLO, Table 6)
    GdfcAblation,
    /// The GDFC stages' depth N (GDFC-YOLO, Table 2)
    Depth,
    /// Six box losses on YOLO11 (GDFC-YOLO, Table 5 and Figure 16)
    BoxLoss,
    /// EC2f, MHC2f and BiFPN, added in turn (PYOLO, Table 2)
    PyoloAblation,
}

/// What a row trains. Rows of several studies that agree in it share their runs.
#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    pub architecture: Architecture,
    pub box_loss: BoxLoss,
}

pub struct Row {
    pub label: String,
    pub variant: Variant,
}

impl Variant {
    /// A name for its run that any file system takes.
    pub fn folder(self, seed: u64) -> String {
        format!("{}_{:?}_seed-{seed}", self.architecture, self.box_loss).to_lowercase().replace([':', ','], "_")
    }
}

impl Study {
    pub fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().into()
    }

    pub fn title(self) -> String {
        self.to_possible_value().and_then(|value| value.get_help().map(ToString::to_string)).expect("each has help")
    }

    /// The baseline comes first. Without a `scale`, each paper's own.
    pub fn rows(self, scale: Option<&str>) -> Result<Vec<Row>> {
        let is_pyolo = matches!(self, Self::Pyolo | Self::PyoloAblation);
        let (family, own_scale) = if is_pyolo { ("yolov8", "n") } else { ("yolo11", "s") };
        let build = |switches: &str| {
            let colon = if switches.is_empty() { "" } else { ":" };
            format!("{family}-{}{colon}{switches}", scale.unwrap_or(own_scale)).parse::<Architecture>()
        };
        let parameters = |architecture: Architecture| architecture.graph(1, ImageSize::default()).parameter_count();
        let row = |&(label, switches, box_loss): &(&str, &str, BoxLoss)| {
            let mut architecture = build(switches)?;
            // The scale's own depth is one of the three, and the ablation trains it too.
            if self == Self::Depth && parameters(architecture) == parameters(build("gdfc=on")?) {
                architecture = build("gdfc=on")?;
            }
            Ok(Row { label: label.into(), variant: Variant { architecture, box_loss } })
        };
        self.table().iter().map(row).collect()
    }

    /// Each row's label, its switches on the baseline, and its box loss.
    fn table(self) -> &'static [(&'static str, &'static str, BoxLoss)] {
        const YOLO11: (&str, &str, BoxLoss) = ("YOLO11", "", Ciou);
        const GDFC_YOLO: (&str, &str, BoxLoss) = ("GDFC-YOLO", "gdfc=on,df-neck=on", Piou2);
        const YOLOV8: (&str, &str, BoxLoss) = ("YOLOv8", "", Ciou);
        const PYOLO: (&str, &str, BoxLoss) = ("PYOLO", "ec2f=on,mhc2f=on,bifpn=on", Ciou);
        match self {
            Self::GdfcYolo => &[YOLO11, GDFC_YOLO],
            Self::Pyolo => &[YOLOV8, PYOLO],
            Self::GdfcAblation => &[
                YOLO11,
                ("with GDFC", "gdfc=on", Ciou),
                ("with DF-Neck", "df-neck=on", Ciou),
                ("with PIoUv2", "", Piou2),
                ("with GDFC and DF-Neck", "gdfc=on,df-neck=on", Ciou),
                ("with GDFC and PIoUv2", "gdfc=on", Piou2),
                ("with DF-Neck and PIoUv2", "df-neck=on", Piou2),
                GDFC_YOLO,
            ],
            Self::Depth => &[
                YOLO11,
                ("GDFC, N = 1", "gdfc=on,gdfc-depth=1", Ciou),
                ("GDFC, N = 2", "gdfc=on,gdfc-depth=2", Ciou),
                ("GDFC, N = 3", "gdfc=on,gdfc-depth=3", Ciou),
            ],
            Self::BoxLoss => &[
                ("CIoU", "", Ciou),
                ("EIoU", "", Eiou),
                ("SIoU", "", Siou),
                ("DIoU", "", Diou),
                ("GIoU", "", Giou),
                ("PIoUv2", "", Piou2),
            ],
            Self::PyoloAblation => {
                &[YOLOV8, ("with EC2f", "ec2f=on", Ciou), ("with EC2f and MHC2f", "ec2f=on,mhc2f=on", Ciou), PYOLO]
            }
        }
    }
}
