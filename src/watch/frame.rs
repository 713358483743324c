//! Laying out one frame.

use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget};
use unicode_width::UnicodeWidthStr;

use super::chart::{self, Curve};
use super::panes::{self, Colours};
use super::text::{fitted, span};
use super::view::Focus;
use super::{Board, Outlook, View, Watched};
use crate::run::Status;
use crate::terminal::grouped;

/// The nearest of 256 to Okabe and Ito's, and two more. All show on light and on dark.
const COLOURS: [u8; 8] = [32, 166, 36, 175, 178, 74, 99, 106];
const SEED_COLOUR: Color = Color::Indexed(244);
/// The selected group's own seeds are drawn too, if it has no more than this.
const MAX_SEEDS: usize = 10;
/// From this width on, the ranking stands beside the chart.
const WIDE: u16 = 140;

/// The selected group has a curve, then those that are running, and then the best. Each keeps its
/// colour as the ranking changes.
fn choose_curves(outlook: &Outlook) -> Colours {
    let mut chosen = outlook.peers();
    chosen.sort_by_key(|&at| {
        (Some(at) != outlook.selected_group(), !outlook.ranking[at].is_running())
    });
    chosen.truncate(COLOURS.len());
    chosen.sort_by_key(|&at| outlook.ranking[at].index);
    let mut free = COLOURS.map(Some);
    let colour = |at: usize| {
        let mut tried =
            (0..COLOURS.len()).map(|turn| (outlook.ranking[at].index + turn) % COLOURS.len());
        Some((at, Color::Indexed(tried.find_map(|place| free[place].take())?)))
    };
    chosen.into_iter().filter_map(colour).collect()
}

fn curves(view: &View, outlook: &Outlook, colours: &Colours, area: Rect) -> Vec<Curve> {
    let mut order = Vec::from_iter(colours.keys().copied());
    order.sort_by_key(|&at| (Some(at) == outlook.selected_group(), std::cmp::Reverse(at)));
    let mut curves = Vec::new();
    for at in order {
        let ranked = &outlook.ranking[at];
        let seeds = ranked.runs.iter().map(|run| chart::points(run, &outlook.metric, view.smooth));
        let seeds = Vec::from_iter(seeds);
        let is_chosen = view.selected.is_some() && Some(at) == outlook.selected_group();
        if is_chosen && (2..=MAX_SEEDS).contains(&seeds.len()) {
            let single = |points| Curve { points, colour: SEED_COLOUR, tag: String::new() };
            curves.splice(..0, seeds.iter().cloned().map(single));
        }
        let points = chart::middle(seeds, 2 * usize::from(area.width));
        curves.push(Curve { points, colour: colours[&at], tag: ranked.rank.to_string() });
    }
    curves
}

/// What is drawn on the left, and how many runs stand how on the right.
fn heading(view: &View, outlook: &Outlook, board: &Board, area: Rect, buffer: &mut Buffer) {
    let opened = outlook.selected_run().filter(|_| matches!(view.focus, Focus::Opened(_)));
    let environment = outlook.selected_run().and_then(|run| run.settings.environment());
    let parts = [
        Some(outlook.metric.clone()),
        opened.map(|run| format!("of {}", run.id)),
        environment.map(|environment| format!("on {environment}")),
        (view.smooth > 0.0).then(|| format!("(smoothed {})", view.smooth)),
        (!view.filter.is_empty()).then(|| format!("/{}", view.filter)),
    ];
    let title = span(&Vec::from_iter(parts.into_iter().flatten()).join(" "));
    let statuses =
        [Status::Running, Status::Failed, Status::Killed, Status::Interrupted, Status::Finished];
    let count = |status| outlook.runs.iter().filter(|(run, _)| run.status == status).count();
    let counts = statuses.map(|status| (count(status), status.to_string()));
    let counts = counts
        .into_iter()
        .chain([(board.waiting, "waiting".into())])
        .filter(|(count, _)| *count > 0);
    let mut counts =
        Vec::from_iter(counts.map(|(count, word)| format!("{} {word}", grouped(count as u64))));
    let width = usize::from(area.width);
    while counts.len() > 1 && title.width() + counts.join(", ").len() + 4 > width {
        counts.pop();
    }
    let counts = counts.join(", ") + " ";
    let title = fitted(&title.content, width.saturating_sub(counts.len() + 2));
    Line::from(span(&format!(" {title}")).bold()).render(area, buffer);
    Line::from(span(&counts)).right_aligned().render(area, buffer);
}

fn help(view: &View) -> Line<'static> {
    let keys = match view.focus {
        _ if view.is_typing => &[("enter", "keep"), ("esc", "clear")][..],
        Focus::Opened(_) => {
            &[("q", "quit"), ("m", "metric"), ("s", "smooth"), ("↑↓", "scroll"), ("esc", "back")]
        }
        _ => &[
            ("q", "quit"),
            ("m", "metric"),
            ("/", "filter"),
            ("s", "smooth"),
            ("↑↓", "select"),
            ("tab", "pane"),
            ("enter", "open"),
            ("r", "flip"),
        ],
    };
    let typed = view.is_typing.then(|| span(&format!("filter: {}▏  ", view.filter)));
    let keys = keys
        .iter()
        .flat_map(|(key, effect)| [span(key).bold(), span(&format!(" {effect}  ")).dim()]);
    Line::from_iter([span(" ")].into_iter().chain(typed).chain(keys))
}

/// `board` is `None` until the first reading is done.
pub(super) fn draw(view: &mut View, board: Option<&Board>, buffer: &mut Buffer) {
    let [body, bottom] = Layout::vertical([Fill(1), Length(1)]).areas(buffer.area);
    help(view).render(bottom, buffer);
    match board {
        Some(board) => draw_board(view, board, body, buffer),
        None => Line::from(" reading the logs…").render(body, buffer),
    }
}

fn draw_board(view: &mut View, board: &Board, area: Rect, buffer: &mut Buffer) {
    let outlook = view.of(board);
    let [top, body] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    heading(view, &outlook, board, top, buffer);
    let Some(selected) = outlook.selected_run() else {
        let why = if board.runs.is_empty() {
            " There is no run yet."
        } else {
            " No run passes the filter."
        };
        let lines =
            [Line::default(), why.into()].into_iter().chain(panes::warnings(board, &outlook, 20));
        return Paragraph::new(Vec::from_iter(lines)).render(body, buffer);
    };
    if matches!(view.focus, Focus::Opened(_)) {
        return draw_run(view, selected, &outlook.metric, body, buffer);
    }
    let is_wide = area.width >= WIDE;
    let side = if is_wide { area.width * 2 / 5 } else { area.width };
    let warnings = panes::warnings(board, &outlook, usize::from(body.height / 12));
    let keys = panes::keys(&outlook, side, !is_wide);
    let rows = |count: usize, most: u16| Length(count.min(most.into()) as u16);
    let [body, below] = Layout::vertical([Fill(1), rows(warnings.len(), u16::MAX)]).areas(body);
    let [curve, ranking, differing, runs] = if is_wide {
        let [left, right] = Layout::horizontal([Fill(1), Length(side)]).spacing(1).areas(body);
        let [curve, runs] =
            Layout::vertical([Fill(1), rows(outlook.runs.len() + 1, body.height * 9 / 20)])
                .areas(left);
        let most = body.height - (keys.len() as u16 + 1).min(body.height / 3);
        let [ranking, differing] =
            Layout::vertical([rows(outlook.ranking.len() + 1, most), Fill(1)])
                .spacing(1)
                .areas(right);
        [curve, ranking, differing, runs]
    } else {
        let lists = body.height * 11 / 20;
        let groups = (outlook.ranking.len() + 1).min(usize::from(lists / 2)) as u16;
        let lengths = [
            Fill(1),
            Length(groups),
            rows(keys.len(), 1),
            rows(outlook.runs.len() + 1, lists - groups),
        ];
        Layout::vertical(lengths).areas(body)
    };
    let colours = choose_curves(&outlook);
    chart::draw(&curves(view, &outlook, &colours, curve), &outlook.metric, curve, buffer);
    Paragraph::new(panes::ranking(view, &outlook, &colours, ranking)).render(ranking, buffer);
    Paragraph::new(keys).render(differing, buffer);
    Paragraph::new(panes::runs(view, &outlook, &colours, runs)).render(runs, buffer);
    Paragraph::new(warnings).render(below, buffer);
}

fn draw_run(view: &mut View, run: &Watched, metric: &str, area: Rect, buffer: &mut Buffer) {
    let [above, below] = Layout::vertical([Fill(1); 2]).areas(area);
    let points = chart::points(run, metric, view.smooth);
    let curve = Curve { points, colour: Color::Indexed(COLOURS[0]), tag: String::new() };
    chart::draw(&[curve], metric, above, buffer);
    let lines = panes::details(run, area.width);
    let Focus::Opened(scroll) = &mut view.focus else { return };
    *scroll = (*scroll).min(lines.len().saturating_sub(below.height.into()) as u16);
    Paragraph::new(lines).scroll((*scroll, 0)).render(below, buffer);
}

/// One frame as plain text.
pub(crate) fn still(view: &mut View, board: &Board, (width, height): (u16, u16)) -> String {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width.min(1000), height.min(1000)));
    draw_board(view, board, buffer.area, &mut buffer);
    let line = |cells: &[Cell]| {
        let (mut line, mut column) = (String::new(), 0);
        // A wide character covers the cell after it.
        while let Some(cell) = cells.get(column) {
            line += cell.symbol();
            column += cell.symbol().width().max(1);
        }
        line.trim_end().to_owned() + "\n"
    };
    String::from_iter(buffer.content.chunks(buffer.area.width.into()).map(line)).trim_end().into()
}
