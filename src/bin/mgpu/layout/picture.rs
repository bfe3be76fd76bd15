//! A coloured grid, as text and as SVG.

use mgpu_layout::{Host, unflatten};

/// A shape of rank 1 is wrapped after this many elements.
const WRAP: i64 = 16;

pub struct Cell {
    pub label: String,
    /// From 0 to 11, around the colour wheel.
    pub hue: i64,
    /// From 0, the palest, to 3.
    pub shade: i64,
}

impl Cell {
    /// Red, green and blue, each from 0 to 5 as in a terminal's colour cube, and light enough for black text.
    fn colour(&self) -> [i64; 3] {
        let (high, low) = [(5, 4), (5, 3), (5, 2), (4, 2)][self.shade as usize];
        [0, 4, 8].map(|peak: i64| {
            let distance = (self.hue - peak).rem_euclid(12).min((peak - self.hue).rem_euclid(12));
            low + ((high - low) * (4 - distance).clamp(0, 2) + 1) / 2
        })
    }
}

/// The last dimension runs across, and all others down.
pub struct Picture {
    title: String,
    legend: String,
    rows: Vec<(String, Vec<Cell>)>,
}

impl Picture {
    pub fn new(title: String, legend: String, shape: &[i64], cell: impl Fn(&[i64]) -> Cell) -> Self {
        let (count, outer) = (shape.iter().product::<i64>(), (shape.len() - 1).max(1));
        let columns = if shape.len() == 1 { WRAP } else { shape[outer] };
        let row = |first: i64| {
            let heading: Vec<_> = unflatten(&Host, shape, first)[..outer].iter().map(i64::to_string).collect();
            (
                heading.join(","),
                (first..count.min(first + columns)).map(|n| cell(&unflatten(&Host, shape, n))).collect(),
            )
        };
        Self { title, legend, rows: (0..count).step_by(columns as usize).map(row).collect() }
    }

    fn columns(&self) -> usize {
        self.rows[0].1.len()
    }

    /// In characters: of a row's heading, and of a cell.
    fn widths(&self) -> (usize, usize) {
        let labels = self.rows.iter().flat_map(|(_, cells)| cells).map(|cell| cell.label.len());
        let last_column = (self.columns() - 1).to_string().len();
        (self.rows.iter().map(|(heading, _)| heading.len()).fold(0, usize::max), labels.fold(last_column, usize::max))
    }

    pub fn to_text(&self, coloured: bool) -> String {
        let (margin, width) = self.widths();
        let mut text = format!("{}\n{}\n\n{:margin$}", self.title, self.legend, "");
        text.extend((0..self.columns()).map(|column| format!(" {column:>width$}")));
        for (heading, cells) in &self.rows {
            text += &format!("\n{heading:>margin$}");
            for cell in cells {
                let ([red, green, blue], label) = (cell.colour(), format!(" {:>width$}", cell.label));
                let colour = 16 + 36 * red + 6 * green + blue;
                text += &if coloured { format!("\x1b[38;5;16;48;5;{colour}m{label}\x1b[0m") } else { label };
            }
        }
        text + "\n"
    }

    pub fn to_svg(&self) -> String {
        const CHARACTER: usize = 8;
        const LINE: usize = 20;
        const LEVELS: [u8; 6] = [0, 95, 135, 175, 215, 255];
        let (margin, cell_width) = self.widths();
        let (left, cell_width) = ((margin + 2) * CHARACTER, (cell_width + 1) * CHARACTER);
        let longest_line = self.title.len().max(self.legend.len()) + 1;
        let width = (left + self.columns() * cell_width).max(longest_line * CHARACTER) + CHARACTER;
        let height = (self.rows.len() + 4) * LINE;
        let text = |x: usize, line: usize, anchor: &str, content: &str| {
            let (y, content) = (line * LINE + 14, content.replace('<', "&lt;").replace('>', "&gt;"));
            format!("<text x=\"{x}\" y=\"{y}\" text-anchor=\"{anchor}\">{content}</text>\n")
        };
        let middle = |column: usize| left + column * cell_width + cell_width / 2;
        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             font-family=\"monospace\" font-size=\"12\">\n<rect width=\"{width}\" height=\"{height}\" fill=\"white\"/>\n"
        );
        svg.extend([text(CHARACTER, 0, "start", &self.title), text(CHARACTER, 1, "start", &self.legend)]);
        svg.extend((0..self.columns()).map(|column| text(middle(column), 2, "middle", &column.to_string())));
        for (line, (heading, cells)) in (3..).zip(&self.rows) {
            svg += &text(left - CHARACTER, line, "end", heading);
            for (column, cell) in cells.iter().enumerate() {
                let [red, green, blue] = cell.colour().map(|level| LEVELS[level as usize]);
                let (x, y) = (left + column * cell_width, line * LINE);
                svg += &format!(
                    "<rect x=\"{x}\" y=\"{y}\" width=\"{cell_width}\" height=\"{LINE}\" \
                     fill=\"#{red:02x}{green:02x}{blue:02x}\" stroke=\"white\"/>"
                );
                svg += &text(middle(column), line, "middle", &cell.label);
            }
        }
        svg + "</svg>\n"
    }
}

#[cfg(test)]
mod tests {
    use super::{Cell, Picture};

    #[test]
    fn colour_adds_nothing_but_escapes() {
        let cell = |at: &[i64]| Cell { label: "x".into(), hue: at[0] / 4, shade: at[0] % 4 };
        let picture = Picture::new("title".into(), "legend".into(), &[48], cell);
        let (escape, coloured) = (regex_lite::Regex::new("\x1b\\[[0-9;]*m").unwrap(), picture.to_text(true));
        assert_eq!(escape.find_iter(&coloured).count(), 2 * 48);
        assert_eq!(escape.replace_all(&coloured, ""), picture.to_text(false));
    }
}
