//! Pictures of numbers, as SVG: any browser shows it, in the reader's own fonts, so names in any script are legible.
//!
//! [`lines`] and [`panels`] draw curves, [`grids`] shaded cells and [`scatter`] dots. For anything else, [`picture`]
//! gives a titled canvas to plotters.

pub mod grids;
pub mod panels;
pub mod scatter;

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::terminal::printable;

pub type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Paul Tol's muted scheme, which stays distinct to colour-blind readers.
const COLOURS: [RGBColor; 9] = [
    RGBColor(204, 102, 119),
    RGBColor(51, 34, 136),
    RGBColor(221, 204, 119),
    RGBColor(17, 119, 51),
    RGBColor(136, 204, 238),
    RGBColor(136, 34, 85),
    RGBColor(68, 170, 153),
    RGBColor(153, 153, 51),
    RGBColor(170, 68, 153),
];
const FAINT: RGBColor = RGBColor(225, 225, 225);
const TEXT_SIZE: u32 = 16;
const TITLE_HEIGHT: i32 = 64;
const LONGEST_NAME: usize = 40;
/// The side of a square plot, with its axes.
const PLOT_SIDE: u32 = 560;

pub struct Axis<'a> {
    pub label: &'a str,
    pub range: Range<f64>,
}

pub struct Line {
    /// For the legend.
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

/// Text whose given point is put where it is drawn.
pub fn text_style(across: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", TEXT_SIZE)).pos(Pos::new(across, VPos::Center))
}

/// A user's text, safe in SVG and short enough for a legend or an axis.
pub fn short_name(name: &str) -> String {
    let name = printable(name).replace(['\u{fffe}', '\u{ffff}'], "?");
    if name.chars().count() <= LONGEST_NAME {
        name
    } else {
        name.chars().take(LONGEST_NAME - 1).chain(['…']).collect()
    }
}

/// Room for the longest of these texts. We do not know the reader's font, so it errs on the wide side.
fn text_width<'a>(texts: impl IntoIterator<Item = &'a String>) -> u32 {
    let width = |text: &String| text.chars().map(|letter| if letter < '\u{1100}' { 8 } else { 14 }).sum();
    texts.into_iter().map(width).max().unwrap_or(0)
}

/// An SVG file with a title, a smaller line under it, and whatever `draw` puts on a canvas of this size below them.
pub fn picture(
    [title, subtitle]: [&str; 2],
    [width, height]: [u32; 2],
    draw: impl FnOnce(&Canvas) -> Result<()>,
) -> Result<String> {
    let (mut svg, width) = (String::new(), width.max(text_width([&subtitle.into()]) + 16));
    let whole = SVGBackend::with_string(&mut svg, (width, height + TITLE_HEIGHT as u32)).into_drawing_area();
    whole.fill(&WHITE)?;
    whole.draw_text(title, &TextStyle::from(("sans-serif", 24)).pos(Pos::new(HPos::Left, VPos::Center)), (16, 22))?;
    whole.draw_text(subtitle, &text_style(HPos::Left).color(&RGBColor(90, 90, 90)), (16, 48))?;
    draw(&whole.margin(TITLE_HEIGHT, 0, 0, 0))?;
    whole.present()?;
    drop(whole);
    Ok(svg)
}

/// Curves with a legend beside them. `main` is bold and black. Once the colours have been used solid and then dashed,
/// further lines are grey and go unnamed.
pub fn lines(titles: [&str; 2], [x, y]: [Axis; 2], main: &Line, others: &[Line]) -> Result<String> {
    let (named, unnamed) = others.split_at(others.len().min(2 * COLOURS.len()));
    let colours = COLOURS.iter().map(|&colour| (colour, false)).chain(COLOURS.iter().map(|&colour| (colour, true)));
    let coloured = named.iter().zip(colours).map(|(line, (colour, dashed))| (line, colour.stroke_width(2), dashed));
    let styled: Vec<_> = [(main, BLACK.stroke_width(3), false)].into_iter().chain(coloured).collect();
    let legend_width = 60 + text_width(styled.iter().map(|(line, ..)| &line.name));

    picture(titles, [PLOT_SIDE + legend_width, PLOT_SIDE], |canvas| {
        let (plot, legend) = canvas.split_horizontally(PLOT_SIDE);
        let mut chart = ChartBuilder::on(&plot)
            .margin(14)
            .x_label_area_size(48)
            .y_label_area_size(56)
            .build_cartesian_2d(x.range, y.range)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x.label).y_desc(y.label).label_style(("sans-serif", TEXT_SIZE));
        mesh.max_light_lines(0).bold_line_style(FAINT).draw()?;
        for line in unnamed {
            chart.draw_series(LineSeries::new(line.points.iter().copied(), FAINT))?;
        }
        for (row, &(line, style, dashed)) in styled.iter().enumerate().rev() {
            let (points, level) = (line.points.iter().copied(), 24 + 26 * row as i32);
            if dashed {
                chart.draw_series(DashedLineSeries::new(points, 7, 5, style))?;
            } else {
                chart.draw_series(LineSeries::new(points, style))?;
            }
            for (from, to) in if dashed { vec![(4, 14), (20, 30)] } else { vec![(4, 30)] } {
                legend.draw(&PathElement::new([(from, level), (to, level)], style))?;
            }
            legend.draw_text(&line.name, &text_style(HPos::Left), (38, level))?;
        }
        Ok(())
    })
}
