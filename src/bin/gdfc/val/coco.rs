//! The detections and the labels that were scored, as the two files that pycocotools takes.

use std::borrow::Cow;

use anyhow::Result;
use gdfc::data::Split;
use serde::Serialize;
use serde_json::{Value, json};

use super::Run;
use crate::terminal::compact_json;

#[derive(Serialize)]
struct Prediction<'a> {
    image_id: &'a Value,
    file_name: Cow<'a, str>,
    category_id: &'a Value,
    bbox: [f32; 4],
    score: f32,
}

/// A COCO set keeps its ids, and classes that it does not list are left out. Otherwise photos and classes count from 1.
pub fn files(run: &Run, split: &Split, names: &[String]) -> Result<[Vec<u8>; 2]> {
    let own_ids = &split.category_ids;
    let category_id =
        |class: usize| if own_ids.is_empty() { Some(json!(class + 1)) } else { own_ids.get(&class).cloned() };
    let category_ids: Vec<_> = (0..names.len()).map(category_id).collect();
    let image_ids: Vec<_> =
        (1..).zip(&run.photos).map(|(n, (sample, _))| sample.id.clone().unwrap_or(json!(n))).collect();

    let (mut predictions, mut images, mut annotations) = (Vec::new(), Vec::new(), Vec::new());
    for (((sample, [width, height]), outcome), image_id) in run.photos.iter().zip(&run.outcomes).zip(&image_ids) {
        let file_name = sample.photo.file_name().unwrap_or_default().to_string_lossy();
        predictions.extend(outcome.detections.iter().filter_map(|found| {
            let ([left, top, right, bottom], category_id) = (found.bounds, category_ids[found.class].as_ref()?);
            let (bbox, file_name) = ([left, top, right - left, bottom - top], file_name.clone());
            Some(Prediction { image_id, file_name, category_id, bbox, score: found.score })
        }));
        images.push(json!({"id": image_id, "file_name": file_name, "width": width, "height": height}));
        for label in &outcome.labels {
            let [left, top, right, bottom] = label.bounds;
            annotations.push(json!({
                // From 1, since pycocotools takes a match with id 0 for none.
                "id": annotations.len() + 1,
                "image_id": image_id,
                "category_id": category_ids[label.class],
                "bbox": [left, top, right - left, bottom - top],
                "area": label.area,
                "iscrowd": u8::from(label.crowd),
            }));
        }
    }
    let categories =
        names.iter().zip(&category_ids).filter_map(|(name, id)| Some(json!({"id": id.as_ref()?, "name": name})));
    let categories: Vec<_> = categories.collect();
    let labels = json!({"info": {}, "images": images, "annotations": annotations, "categories": categories});
    Ok([compact_json(&predictions)?.into(), compact_json(&labels)?.into()])
}
