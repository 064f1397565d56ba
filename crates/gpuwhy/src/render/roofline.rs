//! A roofline as SVG: memory is the slope, and compute the flat roof.

use std::fmt::Write;

use gpuwhy_analysis::base::units;
use gpuwhy_analysis::kernels::roofline::{Point, Roofline};

use super::text::{printable, truncate};

const LEFT: f64 = 80.0;
const RIGHT: f64 = 700.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = 490.0;
const WIDTH: f64 = 1100.0;
const LEGEND_LINE: f64 = 17.0;
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"];

/// Logarithmic, over whole powers of ten.
struct Axis {
    powers: (f64, f64),
    pixels: (f64, f64),
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, pixels: (f64, f64)) -> Axis {
        let (low, high) = values
            .map(f64::log10)
            .filter(|power| power.is_finite())
            .fold((30.0, -30.0), |(low, high), power| (power.min(low), power.max(high)));
        Axis { powers: ((low - 0.1).floor().max(-30.0), (high + 0.1).ceil().min(30.0)), pixels }
    }

    fn at(&self, value: f64) -> f64 {
        self.pixels.0
            + (value.log10() - self.powers.0) / (self.powers.1 - self.powers.0) * (self.pixels.1 - self.pixels.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.powers.0 as i32..=self.powers.1 as i32).map(|power| format!("1e{power}").parse().unwrap_or(1.0))
    }
}

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

struct Drawing(String);

impl Drawing {
    fn line(&mut self, (x1, y1): (f64, f64), (x2, y2): (f64, f64), style: &str) {
        let _ = writeln!(self.0, r#"<line x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}" {style}/>"#);
    }

    fn text(&mut self, (x, y): (f64, f64), style: &str, text: &str) {
        let _ = writeln!(self.0, r#"<text x="{x:.1}" y="{y:.1}" {style}>{}</text>"#, escaped(text));
    }

    fn dot(&mut self, (x, y): (f64, f64), colour: &str, fill: &str, title: &str) {
        let title = escaped(title);
        let _ = writeln!(
            self.0,
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="4.5" stroke="{colour}" fill="{fill}"><title>{title}</title></circle>"#
        );
    }
}

pub fn svg(roofline: &Roofline) -> String {
    let Roofline { flops_per_s: roofs, bytes_per_s: slopes, .. } = roofline;
    let mut points: Vec<(&Point, f64)> =
        roofline.points.iter().filter_map(|point| Some((point, point.dram_intensity?))).collect();
    points.sort_by(|a, b| b.0.flops_per_s.total_cmp(&a.0.flops_per_s));
    let ridges = roofs.values().flat_map(|roof| slopes.values().map(move |slope| roof / slope));
    let intensities = points.iter().flat_map(|(point, dram)| [Some(*dram), point.l2_intensity]).flatten();
    let x = Axis::new(intensities.chain(ridges), (LEFT, RIGHT));
    let y = Axis::new(points.iter().map(|(point, _)| point.flops_per_s).chain(roofs.values().copied()), (BOTTOM, TOP));
    let mut kinds: Vec<&String> = roofs.keys().chain(points.iter().map(|(point, _)| &point.kind)).collect();
    kinds.sort();
    kinds.dedup();
    let colour = |kind: &String| COLOURS[kinds.iter().position(|known| *known == kind).unwrap_or(0) % COLOURS.len()];

    let mut drawing = Drawing(String::new());
    let grid = r##"stroke="#e4e4e4""##;
    for tick in x.ticks() {
        drawing.line((x.at(tick), TOP), (x.at(tick), BOTTOM), grid);
        drawing.text((x.at(tick), BOTTOM + 16.0), r#"text-anchor="middle""#, &tick.to_string());
    }
    for tick in y.ticks() {
        drawing.line((LEFT, y.at(tick)), (RIGHT, y.at(tick)), grid);
        drawing.text(
            (LEFT - 6.0, y.at(tick) + 4.0),
            r#"text-anchor="end""#,
            units::flops(tick).trim_end_matches("FLOP/s"),
        );
    }
    drawing.text(
        ((LEFT + RIGHT) / 2.0, BOTTOM + 38.0),
        r#"text-anchor="middle""#,
        "operations for each byte: ● of DRAM, ○ of L2",
    );
    drawing.text((LEFT, TOP - 10.0), r#"text-anchor="end""#, "FLOP/s");

    let (lowest, leftmost) = (10f64.powf(y.powers.0), 10f64.powf(x.powers.0));
    let highest = roofs.values().copied().reduce(f64::max).unwrap_or(10f64.powf(y.powers.1));
    for (&name, &slope) in slopes {
        let from = leftmost.max(lowest / slope);
        let (start, end) = ((x.at(from), y.at(from * slope)), (x.at(highest / slope), y.at(highest)));
        drawing.line(
            start,
            end,
            if name == "l2" { r##"stroke="#333" stroke-dasharray="5 4""## } else { r##"stroke="#333""## },
        );
        let (at, angle) =
            ((start.0.midpoint(end.0), start.1.midpoint(end.1)), (end.1 - start.1).atan2(end.0 - start.0).to_degrees());
        let style = format!(
            r#"dy="{}" text-anchor="middle" transform="rotate({angle:.1} {:.1} {:.1})""#,
            if name == "l2" { -5 } else { 14 },
            at.0,
            at.1
        );
        drawing.text(at, &style, &format!("{} {}", name.to_uppercase(), units::rate(slope)));
    }
    let steepest = slopes.values().copied().reduce(f64::max);
    for (kind, &roof) in roofs {
        let from = steepest.map_or(LEFT, |slope| x.at(roof / slope).max(LEFT));
        drawing.line(
            (from, y.at(roof)),
            (RIGHT, y.at(roof)),
            &format!(r#"stroke="{}" stroke-width="1.5""#, colour(kind)),
        );
        let label = format!("{} {}", kind.replace('_', " "), units::flops(roof));
        drawing.text((RIGHT - 4.0, y.at(roof) - 4.0), &format!(r#"text-anchor="end" fill="{}""#, colour(kind)), &label);
    }
    for (index, &(point, dram)) in points.iter().enumerate() {
        let (colour, at) = (colour(&point.kind), (x.at(dram), y.at(point.flops_per_s)));
        let title = format!("{}: {} {}", point.kernel, point.kind.replace('_', " "), units::flops(point.flops_per_s));
        if let Some(l2) = point.l2_intensity {
            drawing.line(at, (x.at(l2), at.1), &format!(r#"stroke="{colour}" opacity="0.4""#));
            drawing.dot((x.at(l2), at.1), colour, "white", &title);
        }
        drawing.dot(at, colour, colour, &title);
        drawing.text((at.0 + 6.0, at.1 + 12.0), "", &(index + 1).to_string());
        let legend = format!("{}  {}  {}", index + 1, truncate(&point.kernel, 38), units::flops(point.flops_per_s));
        drawing.text(
            (RIGHT + 20.0, TOP + 10.0 + LEGEND_LINE * index as f64),
            &format!(r#"fill="{colour}" xml:space="preserve""#),
            &legend,
        );
    }
    let movers = roofline.without_arithmetic.iter();
    let movers = movers.map(|it| format!("{}  {}", truncate(&it.kernel, 41), units::rate(it.dram_bytes_per_s)));
    let heading = ["", "With no arithmetic, by DRAM's rate:"].map(str::to_owned);
    let movers = Vec::from_iter(heading.into_iter().filter(|_| !roofline.without_arithmetic.is_empty()).chain(movers));
    for (index, line) in (points.len()..).zip(&movers) {
        drawing.text((RIGHT + 20.0, TOP + 10.0 + LEGEND_LINE * index as f64), r#"xml:space="preserve""#, line);
    }
    let height = (BOTTOM + 55.0).max(TOP + 20.0 + LEGEND_LINE * (points.len() + movers.len()) as f64);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
        <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
        drawing.0
    )
}
