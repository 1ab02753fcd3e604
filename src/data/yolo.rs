//! YOLO text: a line a box, `class x y width height`, or a polygon, `class x y x y x y ...`, in shares of the photo.

use std::path::Path;

use super::fault::quoted;
use super::sample::Row;
use super::{Fault, limits, text};

/// `classes` turns the file's numbers into the set's.
pub fn parse(file: &Path, text: &str, classes: &[usize], faults: &mut Vec<Fault>) -> Result<Vec<Row>, Fault> {
    let rows = || text::lines(text).filter(|(_, row)| !row.starts_with('#'));
    limits::check_boxes(rows()).map_err(|problem| Fault::error(file, None, problem))?;
    let rows = rows().filter_map(|(line, row)| {
        let parsed = parse_row(row, classes).map_err(|problem| faults.push(Fault::error(file, line, problem)));
        parsed.ok().map(|(class, bounds)| Row { class, bounds, crowd: false, area: None, line })
    });
    Ok(rows.collect())
}

fn parse_row(row: &str, classes: &[usize]) -> Result<(usize, [f64; 4]), String> {
    let numbers: Vec<_> = row.split_whitespace().map(text::number).collect::<Result<_, _>>()?;
    let bounds = match numbers[1..] {
        [x, y, width, height] => [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0],
        [_, _, _, _, _] => return Err("a row has 5 numbers, not 6: if the last is a score, remove it".into()),
        ref corners if corners.len() >= 6 && corners.len().is_multiple_of(2) => {
            let edge = |axis: usize, pick: fn(f64, f64) -> f64| {
                corners.iter().copied().skip(axis).step_by(2).fold(corners[axis], pick)
            };
            [edge(0, f64::min), edge(1, f64::min), edge(0, f64::max), edge(1, f64::max)]
        }
        _ => {
            return Err(format!("a row is `class x y width height` or a class and a polygon, not {}", quoted(row)));
        }
    };
    let class = classes.get(numbers[0] as usize).filter(|_| numbers[0] >= 0.0 && numbers[0].fract() == 0.0);
    let unknown = || format!("there is no class {}: the classes are numbered 0 to {}", numbers[0], classes.len() - 1);
    Ok((*class.ok_or_else(unknown)?, bounds))
}
