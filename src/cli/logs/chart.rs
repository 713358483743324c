//! A curve in the terminal, drawn in braille dots.

use crate::terminal::figure;

const COLUMNS: usize = 64;
const ROWS: usize = 10;
/// The bit of each dot in a braille character, by row and column.
const DOTS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// `points` must be finite. Those that share a column of dots are averaged.
pub(super) fn draw(points: &[(f64, f64)]) -> String {
    let (left, right) = range(points.iter().map(|point| point.0));
    let mut columns = [(0.0, 0.0); 2 * COLUMNS];
    for &(x, y) in points {
        let (mean, count) = &mut columns[position(x, left, right, 2 * COLUMNS)];
        *count += 1.0;
        *mean += y / *count - *mean / *count;
    }
    let means = columns.iter().enumerate().filter(|(_, (_, count))| *count > 0.0);
    let means: Vec<(usize, f64)> = means.map(|(x, (mean, _))| (x, *mean)).collect();
    let (low, high) = range(means.iter().map(|(_, mean)| *mean));

    let mut cells = [[0; COLUMNS]; ROWS];
    let dots: Vec<_> = means.iter().map(|&(x, y)| (x, position(y, high, low, 4 * ROWS))).collect();
    for (&(x0, y0), &(x1, y1)) in dots.iter().zip(dots.iter().skip(1).chain(dots.last())) {
        let length = (x1 - x0).max(y0.abs_diff(y1)).max(1);
        for along in 0..=length {
            let between =
                |a: usize, b: usize| (a * (length - along) + b * along + length / 2) / length;
            let (x, y) = (between(x0, x1), between(y0, y1));
            cells[y / 4][x / 2] |= DOTS[y % 4][x % 2];
        }
    }

    let (high, low) = (figure(high), figure(low));
    let margin = high.len().max(low.len()) + 2;
    let mut text = String::new();
    for (index, row) in cells.iter().enumerate() {
        let label = [(0, &*high), (ROWS - 1, &*low)].into_iter().find(|(at, _)| *at == index);
        let (label, axis) = label.map_or(("", '│'), |(_, label)| (label, '┤'));
        let braille = |&dots: &u8| char::from_u32(0x2800 + u32::from(dots)).filter(|_| dots != 0);
        let row: String = row.iter().map(|dots| braille(dots).unwrap_or(' ')).collect();
        text += &format!("{label:>margin$} {axis}{}\n", row.trim_end());
    }
    let (left, right) = (figure(left), figure(right));
    let gap = COLUMNS.saturating_sub(left.len());
    text + &format!("{:margin$} └{}\n{:margin$}  {left}{right:>gap$}", "", "─".repeat(COLUMNS), "")
}

fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

/// Which of `count` places between `from` and `to` is nearest. An empty range gives the first.
fn position(value: f64, from: f64, to: f64, count: usize) -> usize {
    (((value - from) / (to - from) * (count - 1) as f64).round() as usize).min(count - 1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rising_line_runs_from_bottom_left_to_top_right() {
        let chart = super::draw(&[(0.0, -5.0), (1000.0, 5.0)]);
        let lines: Vec<&str> = chart.lines().collect();
        assert!(lines[0].starts_with("   5 ┤  ") && lines[0].chars().count() == 70, "{chart}");
        assert!(lines[9].starts_with("  -5 ┤⣀") && lines[11].ends_with("1,000"), "{chart}");
    }
}
