//! The legend, in rows under the chart, where it hides no data.

use super::text;

/// An entry's sample, as a multiple of the font's size, and the gaps after it and after the entry.
pub(super) const SAMPLE: f32 = 1.9;
const GAP: f32 = 0.5;
const SPACING: f32 = 1.6;
const LEADING: f32 = 1.5;

#[derive(Clone, Copy)]
pub(super) enum Sample {
    /// Of the line with this index.
    Line(usize),
    Band,
    Overhang,
    None,
}

pub(super) struct Entry {
    pub sample: Sample,
    pub text: String,
    /// Where its sample and its text start, and the height of their middle.
    pub sample_x: f32,
    pub text_x: f32,
    pub y: f32,
}

pub(super) struct Legend {
    pub entries: Vec<Entry>,
    pub size: f32,
    pub height: f32,
}

impl Legend {
    /// Centres the entries in `width`, in smaller type if they would be taller than `room`. If even
    /// the smallest is too large, the last lines' entries give way to a count.
    pub fn arrange(
        lines: &[String],
        notes: &[(Sample, String)],
        size: f32,
        width: f32,
        room: f32,
    ) -> Self {
        let (mut shrunk, mut shown) = (size, lines.len().min(200));
        loop {
            let entries = lines[..shown]
                .iter()
                .enumerate()
                .map(|(index, text)| (Sample::Line(index), text.clone()));
            let more = (shown < lines.len())
                .then(|| (Sample::None, format!("and {} more", lines.len() - shown)));
            let legend =
                Self::wrap(entries.chain(more).chain(notes.iter().cloned()), shrunk, width);
            if legend.height <= room || shown == 0 {
                return legend;
            }
            if shrunk > 0.6 * size { shrunk *= 0.9 } else { shown -= 1 }
        }
    }

    fn wrap(entries: impl Iterator<Item = (Sample, String)>, size: f32, width: f32) -> Self {
        let mut rows: Vec<(Vec<Entry>, f32)> = Vec::new();
        for (sample, text) in entries {
            let indent = if matches!(sample, Sample::None) { 0.0 } else { (SAMPLE + GAP) * size };
            let text = text::fit(&text, size, width - indent);
            let length = indent + text::width(&text, size);
            if rows.last().is_none_or(|(_, used)| used + SPACING * size + length > width) {
                rows.push((Vec::new(), -SPACING * size));
            }
            let index = rows.len() - 1;
            let (row, used) = &mut rows[index];
            let (sample_x, y) = (*used + SPACING * size, (index as f32 + 0.5) * LEADING * size);
            row.push(Entry { sample, text, sample_x, text_x: sample_x + indent, y });
            *used = sample_x + length;
        }
        let height = rows.len() as f32 * LEADING * size;
        let centre = |(row, used): (Vec<Entry>, f32)| {
            let shift = (width - used) / 2.0;
            row.into_iter().map(move |entry| Entry {
                sample_x: entry.sample_x + shift,
                text_x: entry.text_x + shift,
                ..entry
            })
        };
        Self { entries: rows.into_iter().flat_map(centre).collect(), size, height }
    }
}
