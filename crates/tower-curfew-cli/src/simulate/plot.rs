//! One scenario as a picture: a column of charts for each stack, on shared scales.

use plotters::coord::Shift;
use plotters::prelude::*;

use super::measures::percentile;
use super::recorder::Second;
use super::run::{PLOTTED_AFTERMATH, Report};
use super::scenario::{FAULT_BEGINS, Millis, SECOND};

const COLUMN_WIDTH: u32 = 460;
const TITLE_HEIGHT: u32 = 34;
const CHART_HEIGHT: u32 = 150;
/// Longer runs put several seconds in a point.
const MOST_POINTS: usize = 200;

// From Okabe and Ito's palette, which colour-blind readers can tell apart.
const GREY: RGBColor = RGBColor(110, 110, 110);
const VERMILION: RGBColor = RGBColor(213, 94, 0);
const GREEN: RGBColor = RGBColor(0, 158, 115);
const BLUE: RGBColor = RGBColor(0, 114, 178);
const SKY: RGBColor = RGBColor(86, 180, 233);
const FAULT_SHADE: RGBColor = RGBColor(253, 243, 222);

pub type PlotError = DrawingAreaErrorKind<std::io::Error>;

/// Seconds and a value. The line breaks where there is none.
type Point = (f64, Option<f64>);

struct Line {
    label: &'static str,
    colour: RGBColor,
    points: Vec<Point>,
}

struct Chart {
    unit: &'static str,
    lines: Vec<Line>,
}

/// `reports` are of one scenario.
pub fn svg(reports: &[Report]) -> Result<String, PlotError> {
    let columns: Vec<_> = reports.iter().map(charts).collect();
    let size = (COLUMN_WIDTH * reports.len() as u32, TITLE_HEIGHT + CHART_HEIGHT * ROWS as u32);
    let mut svg = String::new();
    let picture = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    picture.fill(&WHITE)?;
    let areas = picture.split_evenly((1, reports.len()));
    for ((area, report), column) in areas.into_iter().zip(reports).zip(&columns) {
        let area = area.titled(report.run.stack.name(), ("sans-serif", 24, FontStyle::Bold))?;
        for (row, area) in area.split_evenly((ROWS, 1)).iter().enumerate() {
            let lines = columns.iter().flat_map(|column| &column[row].lines);
            let highest = lines.flat_map(|line| &line.points).filter_map(|point| point.1);
            draw(area, &column[row], highest.fold(1.0, f64::max), report)?;
        }
    }
    picture.present()?;
    drop(picture);
    Ok(svg)
}

const ROWS: usize = 4;

fn plotted_until(report: &Report) -> Millis {
    report.run.scenario.heals_at() + PLOTTED_AFTERMATH
}

fn in_seconds(time: Millis) -> f64 {
    time as f64 / SECOND as f64
}

fn charts(report: &Report) -> [Chart; ROWS] {
    let seconds = &report.record.seconds[..(plotted_until(report) / SECOND) as usize];
    let step = seconds.len().div_ceil(MOST_POINTS);
    let line = |label, colour, value: &dyn Fn(&[Second]) -> Option<f64>| {
        let point = |(index, stretch)| ((index as f64 + 0.5) * step as f64, value(stretch));
        Line { label, colour, points: seconds.chunks_exact(step).enumerate().map(point).collect() }
    };
    let rate = |label, colour, count: fn(&Second) -> u64| {
        line(label, colour, &|all| Some(all.iter().map(count).sum::<u64>() as f64 / step as f64))
    };
    let latency = |label, colour, percent| {
        line(label, colour, &|all| percentile(all, percent).map(f64::from))
    };
    let offered = || rate("offered", GREY, |second| second.requests);
    let attempts = rate("attempts", VERMILION, |second| second.attempts);
    let goodput = rate("goodput", GREEN, |second| second.successes);
    [
        Chart { unit: "load, per s", lines: vec![offered(), attempts] },
        Chart { unit: "served, per s", lines: vec![offered(), goodput] },
        Chart {
            unit: "latency, ms",
            lines: vec![latency("p50", SKY, 50), latency("p99", BLUE, 99)],
        },
        Chart { unit: "breakers", lines: vec![breakers(report)] },
    ]
}

/// How many breakers are open or half-open, as steps.
fn breakers(report: &Report) -> Line {
    let (mut points, mut open, until) = (vec![(0.0, Some(0.0))], 0.0, plotted_until(report));
    for &(time, opened) in report.record.breaker_changes.iter().filter(|change| change.0 < until) {
        points.push((in_seconds(time), Some(open)));
        open += if opened { 1.0 } else { -1.0 };
        points.push((in_seconds(time), Some(open)));
    }
    points.push((in_seconds(until), Some(open)));
    Line { label: "open", colour: VERMILION, points }
}

fn draw(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    chart: &Chart,
    highest: f64,
    report: &Report,
) -> Result<(), PlotError> {
    // The room above the lines is the legend's.
    let top = highest * 1.5;
    let mut axes = ChartBuilder::on(area)
        .margin(6)
        .margin_right(22)
        .x_label_area_size(20)
        .y_label_area_size(62)
        .build_cartesian_2d(0.0..in_seconds(plotted_until(report)), 0.0..top)?;
    let fault =
        [(in_seconds(FAULT_BEGINS), 0.0), (in_seconds(report.run.scenario.heals_at()), top)];
    axes.draw_series([Rectangle::new(fault, FAULT_SHADE.filled())])?;
    axes.configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .x_labels(8)
        .y_labels((top as usize + 1).min(5))
        .x_label_formatter(&|seconds| format!("{seconds:.0} s"))
        .y_label_formatter(&|value| format!("{value:.0}"))
        .y_desc(chart.unit)
        .label_style(("sans-serif", 14))
        .draw()?;
    for &Line { label, colour, ref points } in &chart.lines {
        let style = colour.stroke_width(2);
        let pieces = points.split(|point| point.1.is_none()).filter(|piece| !piece.is_empty());
        let path = |piece: &[Point]| {
            let known = piece.iter().filter_map(|&(time, value)| Some((time, value?)));
            PathElement::new(known.collect::<Vec<_>>(), style)
        };
        axes.draw_series(pieces.map(path))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    axes.configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .margin(2)
        .label_font(("sans-serif", 14))
        .draw()
}
