//! Exact greedy non-maximum suppression, class by class.

use super::decode::{Anchors, Best};
use crate::Detection;
use crate::backend::Found;
use crate::boxes::bounds::iou;
use crate::boxes::selection::Selection;

/// `candidates` is working memory with room for every anchor.
pub fn suppress(anchors: &Anchors, selection: &Selection, candidates: &mut Vec<usize>, found: &mut Found) {
    let Anchors { scores, best, classes, .. } = anchors;
    if selection.thresholds.every_class {
        let candidate =
            |index: usize| (index / classes, Best { score: scores[index], class: (index % classes) as u32 });
        keep_greedily(anchors, scores.len(), |index| scores[index], candidate, selection, candidates, found);
    } else {
        let candidate = |anchor: usize| (anchor, best[anchor]);
        keep_greedily(anchors, best.len(), |anchor| best[anchor].score, candidate, selection, candidates, found);
    }
}

/// `candidate` gives the anchor, class and score of each index below `count`, and `score` the score alone, faster.
fn keep_greedily(
    anchors: &Anchors,
    count: usize,
    score: impl Fn(usize) -> f32,
    candidate: impl Fn(usize) -> (usize, Best),
    selection: &Selection,
    candidates: &mut Vec<usize>,
    found: &mut Found,
) {
    let (thresholds, least) = (&selection.thresholds, selection.least_confidence());
    let passes = |own: Best| own.score > selection.confidence(own.class as usize);
    candidates.clear();
    candidates.extend((0..count).filter(|&index| score(index) > least && passes(candidate(index).1)));
    candidates.sort_unstable_by(|&a, &b| score(b).total_cmp(&score(a)).then(a.cmp(&b)));

    let scores_each = if selection.keeps_class_scores { anchors.classes } else { 0 };
    found.clear(thresholds.max_detections.min(count), scores_each);
    let Found { detections, class_scores } = found;
    for (anchor, Best { score, class }) in candidates.iter().copied().map(candidate) {
        let next = Detection { class: class as usize, score, bounds: anchors.boxes[anchor] };
        let beats = |kept: &Detection| kept.class == next.class && iou(kept.bounds, next.bounds) > thresholds.iou;
        if detections.boxes.iter().any(beats) {
            continue;
        }
        if detections.boxes.len() == thresholds.max_detections {
            detections.truncated = true;
            return;
        }
        detections.boxes.push(next);
        class_scores.extend(&anchors.scores[anchor * scores_each..][..scores_each]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Detections, Thresholds};

    /// Takes the best box left and strikes out what it covers, counting overlap cell by cell on a whole-number grid.
    fn naive(boxes: &[[f32; 4]], best: &[Best], thresholds: &Thresholds) -> Detections {
        let covers = |anchor: usize, cell: usize| {
            let ([left, top, right, bottom], x, y) = (boxes[anchor], (cell % 12) as f32, (cell / 12) as f32);
            (left..right).contains(&x) && (top..bottom).contains(&y)
        };
        let mut left: Vec<_> = (0..boxes.len()).filter(|&anchor| best[anchor].score > thresholds.confidence).collect();
        let mut kept = Vec::new();
        while let Some(top) = left.iter().copied().reduce(|a, b| if best[b].score > best[a].score { b } else { a }) {
            kept.push(Detection { class: best[top].class as usize, score: best[top].score, bounds: boxes[top] });
            left.retain(|&other| {
                let both = (0..144).filter(|&cell| covers(top, cell) && covers(other, cell)).count();
                let either = (0..144).filter(|&cell| covers(top, cell) || covers(other, cell)).count();
                let overlaps = both as f32 / either as f32 > thresholds.iou;
                other != top && !(overlaps && best[other].class == best[top].class)
            });
        }
        let truncated = kept.len() > thresholds.max_detections;
        kept.truncate(thresholds.max_detections);
        Detections { boxes: kept, truncated }
    }

    #[test]
    fn agrees_with_a_naive_suppression_through_ties_empty_boxes_and_caps() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut result, mut truncations) = (Found::default(), 0);
        for _ in 0..500 {
            let count = random.usize(..60);
            let mut draw = |below: u8| f32::from(random.u8(..below));
            let corners = (0..count).map(|_| [draw(5), draw(5), draw(8), draw(8)]);
            let boxes: Vec<_> = corners.map(|[x, y, width, height]| [x, y, x + width, y + height]).collect();
            let best: Vec<_> = (0..count).map(|_| Best { score: draw(9) / 8.0, class: draw(3) as u32 }).collect();
            let thresholds = Thresholds {
                confidence: draw(5) / 8.0,
                iou: draw(5) / 4.0,
                max_detections: 1 + draw(30) as usize,
                every_class: false,
            };
            let expected = naive(&boxes, &best, &thresholds);
            let (boxes, best) = (boxes.into(), best.into());
            let anchors = Anchors { classes: 3, boxes, scores: Box::default(), best, finite: true.into() };
            suppress(&anchors, &thresholds.into(), &mut Vec::new(), &mut result);
            assert_eq!(result.detections, expected);
            truncations += usize::from(expected.truncated);
        }
        assert!((50..450).contains(&truncations));
    }
}
