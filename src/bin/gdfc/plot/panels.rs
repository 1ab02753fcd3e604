//! Small plots side by side, for curves that share one axis and not the other.

use anyhow::Result;
use plotters::prelude::*;

use super::{COLOURS, FAINT, Line, TEXT_SIZE, picture};

const ACROSS: usize = 4;
const PANEL: [u32; 2] = [330, 270];
/// With more points than this, dots would only thicken the line.
const MOST_DOTS: usize = 40;

/// One panel a line, under its name. `across` counts from 1.
pub fn panels(titles: [&str; 2], across: &str, lines: &[Line]) -> Result<String> {
    let rows = lines.len().div_ceil(ACROSS);
    let last = lines.iter().flat_map(|line| &line.points).fold(2.0, |last, &(x, _)| x.max(last));
    picture(titles, [ACROSS as u32 * PANEL[0], rows as u32 * PANEL[1]], |canvas| {
        for (panel, Line { name, points }) in canvas.split_evenly((rows, ACROSS)).iter().zip(lines) {
            let [low, high] =
                [f64::min, f64::max].map(|pick| points.iter().map(|&(_, y)| y).reduce(pick).unwrap_or(0.0));
            let room = if high > low { (high - low) / 20.0 } else { high.abs().max(1e-3) / 2.0 };
            let mut chart = ChartBuilder::on(panel)
                .caption(name, ("sans-serif", TEXT_SIZE + 2))
                .margin(12)
                .x_label_area_size(38)
                .y_label_area_size(56)
                .build_cartesian_2d(1..last as u32, low - room..high + room)?;
            let mut mesh = chart.configure_mesh();
            mesh.x_desc(across).x_labels(6).y_labels(6).label_style(("sans-serif", TEXT_SIZE - 1));
            // Asked for no light lines on an axis of integers, plotters never returns.
            mesh.max_light_lines(1).light_line_style(TRANSPARENT).bold_line_style(FAINT).draw()?;
            let line = LineSeries::new(points.iter().map(|&(x, y)| (x as u32, y)), COLOURS[1].filled().stroke_width(2));
            chart.draw_series(line.point_size(if points.len() > MOST_DOTS { 0 } else { 2 }))?;
        }
        Ok(())
    })
}
