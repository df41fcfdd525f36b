//! Error rates against SNR, as SVG.

use std::fmt::{self, Write};

use super::{Counts, Point, Rate, Report};

const LEFT: f64 = 70.0;
const RIGHT: f64 = 700.0;
const TOP: f64 = 64.0;
const BOTTOM: f64 = 430.0;

/// A name, a colour and what it shows.
type Curve = (&'static str, &'static str, fn(&Counts) -> Rate);

const CURVES: [Curve; 2] = [
    ("block error rate", "#0072b2", Counts::block_rate),
    ("bit error rate", "#d55e00", Counts::bit_rate),
];

struct Plot {
    svg: String,
    /// Those that have counts, by rising SNR.
    points: Vec<Point>,
    snr_db: [f64; 2],
    decades: f64,
}

impl Report {
    /// A plot of both error rates with their 95 % intervals. A point without errors shows its upper
    /// bound, as a triangle.
    pub fn to_svg(&self, title: &str) -> String {
        let mut points = self.points.clone();
        points.retain(|point| point.counts.bits.sent > 0);
        points.sort_by(|a, b| a.snr_db.total_cmp(&b.snr_db));
        let [first, last] =
            [points.first(), points.last()].map(|it| it.map_or(0.0, |it| it.snr_db.into()));
        let margin = f64::max(0.04 * (last - first), 0.1);
        let rates = points.iter().flat_map(|point| CURVES.map(|curve| curve.2(&point.counts)));
        let lowest =
            rates.map(|rate| if rate.low > 0.0 { rate.low } else { rate.high }).fold(0.1, f64::min);
        let (snr_db, decades) = ([first - margin, last + margin], (-lowest.log10()).ceil());
        let mut plot = Plot { svg: String::new(), points, snr_db, decades };
        plot.draw(title).expect("a string takes any text");
        plot.svg
    }
}

impl Plot {
    fn x(&self, snr_db: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * (snr_db - self.snr_db[0]) / (self.snr_db[1] - self.snr_db[0])
    }

    fn y(&self, rate: f64) -> f64 {
        TOP + (BOTTOM - TOP) * (-rate.log10() / self.decades).clamp(0.0, 1.0)
    }

    fn draw(&mut self, title: &str) -> fmt::Result {
        let title: String = title
            .chars()
            .filter(|c| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}'))
            .collect();
        let title = title.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        writeln!(
            self.svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 480" font-family="sans-serif" font-size="13">
<title>{title}</title>
<rect width="720" height="480" fill="white"/>
<text x="{LEFT}" y="26" font-size="16">{title}</text>
<text x="{RIGHT}" y="50" text-anchor="end" fill="gray">bars: 95 % intervals; triangles: upper bounds</text>
<text x="385" y="470" text-anchor="middle">SNR (dB)</text>"#
        )?;
        self.draw_grid()?;
        CURVES
            .into_iter()
            .zip([LEFT, LEFT + 140.0])
            .try_for_each(|(curve, x)| self.draw_curve(curve, x))?;
        writeln!(self.svg, "</svg>")
    }

    fn draw_grid(&mut self) -> fmt::Result {
        for decade in 0..=self.decades as i32 {
            let y = self.y(10_f64.powi(-decade));
            writeln!(
                self.svg,
                r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="gainsboro"/><text x="{}" y="{:.1}" text-anchor="end">10<tspan dy="-6" font-size="10">{}</tspan></text>"#,
                LEFT - 8.0,
                y + 5.0,
                -decade
            )?;
        }
        let [low, high] = self.snr_db;
        let power = 10_f64.powf(((high - low) / 10.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|it| (high - low) / (it * power) <= 10.0)
            .unwrap_or(10.0)
            * power;
        for tick in (low / step).ceil() as i32..=(high / step).floor() as i32 {
            let snr_db = (f64::from(tick) * step * 1e4).round() / 1e4;
            let x = self.x(snr_db);
            writeln!(
                self.svg,
                r#"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="gainsboro"/><text x="{x:.1}" y="{}" text-anchor="middle">{snr_db}</text>"#,
                BOTTOM + 19.0
            )?;
        }
        Ok(())
    }

    fn draw_curve(&mut self, (name, colour, rate_of): Curve, legend_x: f64) -> fmt::Result {
        let (mut line, mut marks) = (String::new(), String::new());
        for point in &self.points {
            let (x, rate) = (self.x(point.snr_db.into()), rate_of(&point.counts));
            let [y, low, high] = [rate.estimate, rate.low, rate.high].map(|rate| self.y(rate));
            if rate.estimate == 0.0 {
                writeln!(marks, r#"<path d="M{x:.1} {high:.1}h5l-5 9l-5 -9z" fill="white"/>"#)?;
                continue;
            }
            write!(line, "{x:.1},{y:.1} ")?;
            writeln!(
                marks,
                r#"<path d="M{x:.1} {low:.1}h4h-8h4V{high:.1}h4h-8" fill="none"/><circle cx="{x:.1}" cy="{y:.1}" r="2.5"/>"#
            )?;
        }
        writeln!(
            self.svg,
            r#"<g stroke="{colour}" fill="{colour}"><text x="{legend_x}" y="50" stroke="none">● {name}</text>
<polyline points="{line}" fill="none" stroke-width="1.5"/>
{marks}</g>"#
        )
    }
}
